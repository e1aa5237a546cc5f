"""A vectorised quicksort of distinct int64s.

NumPy's quicksort partitions with compress-store, which some processors emulate at several times the
cost of the permutation table used here. It also can't stop once a range of ranks is sorted.
"""

from libc.stdint cimport INT64_MAX, int32_t, uint32_t, uint64_t

from c10.cpu.pool cimport parallel_for, thread_count
from c10.op.cpu.loops.lanes cimport int32s, int64s, load_some, splat, store_some

cdef extern from * nogil:
    """
    #if defined(__AVX512F__)
    #define c10_bits_below(a, b) _mm512_cmplt_epi64_mask((__m512i)(a), (__m512i)(b))
    #define c10_count_below(count, a, b) (c10_int64s)_mm512_mask_add_epi64( \\
        (__m512i)(count), c10_bits_below(a, b), (__m512i)(count), _mm512_set1_epi64(1))
    #elif defined(__AVX2__)
    #define c10_bits_below(a, b) _mm256_movemask_pd((__m256d)((a) < (b)))
    #else
    #define c10_bits_below(a, b) (((a)[0] < (b)[0]) | ((a)[1] < (b)[1]) << 1)
    #endif
    #define c10_permute(v, from) ((c10_int64s)c10_shuffle((c10_int32s)(v), (c10_int32s)(v), from))
    #ifndef c10_count_below
    #define c10_count_below(count, a, b) ((count) - (c10_int64s)((a) < (b)))
    #endif
    """
    int bits_below "c10_bits_below" (int64s a, int64s b)  # a bit for each lane where a < b
    int64s count_below "c10_count_below" (int64s count, int64s a, int64s b)  # adds 1 where a < b
    int64s permute "c10_permute" (int64s v, int32s halves)
    enum: WIDTH "(C10_VECTOR_BYTES / 8)"
    int count_bits "__builtin_popcount" (int bits)

cdef enum:
    MAX_LANES = 8
    MAX_RANGES = 64
    SHORTEST_RANGE = 4096

cdef struct Ranges:
    int64_t* words
    int64_t* spare
    int64_t bounds[MAX_RANGES + 1]
    int span  # range i runs from bounds[i * span] to bounds[(i + 1) * span]

# For each result of `bits_below`, the order that brings those lanes first.
cdef int32s orders[1 << MAX_LANES]


cdef void fill_orders() noexcept:
    cdef int bits, lane, side, place
    for bits in range(1 << <int>WIDTH):
        place = 0
        for side in range(1, -1, -1):
            for lane in range(<int>WIDTH):
                if bits >> lane & 1 == side:
                    (<int32_t*>&orders[bits])[place] = 2 * lane
                    (<int32_t*>&orders[bits])[place + 1] = 2 * lane + 1
                    place += 2


cdef inline void rank_words(int64_t* words, int64_t n, int vectors) noexcept nogil:
    """Sort by counting the smaller words, which has no branch to mispredict."""
    cdef int64s[4] held
    cdef int64s[4] ranks
    cdef int64_t[4 * MAX_LANES] unsorted
    cdef int64_t[4 * MAX_LANES] places
    cdef int64s* like = NULL
    cdef int64_t i
    cdef int64s word
    cdef int v
    for v in range(vectors):
        word = splat(like, INT64_MAX)
        held[v] = load_some(<int64s*>(words + v * WIDTH), n - v * WIDTH, word)
        ranks[v] = splat(like, 0)
    for i in range(n):
        word = splat(like, words[i])
        for v in range(vectors):
            ranks[v] = count_below(ranks[v], word, held[v])
    for v in range(vectors):
        (<int64s*>unsorted)[v], (<int64s*>places)[v] = held[v], ranks[v]
    for i in range(n):
        words[places[i]] = unsorted[i]


cdef void sort_few(int64_t* words, int64_t n) noexcept nogil:
    if n > 3 * WIDTH:
        rank_words(words, n, 4)
    elif n > 2 * WIDTH:
        rank_words(words, n, 3)
    elif n > WIDTH:
        rank_words(words, n, 2)
    elif n > 1:
        rank_words(words, n, 1)


cdef inline int64_t choose_pivot(int64_t* words, int64_t* sample, int64_t n) noexcept nogil:
    """The median of a sample. Its positions vary with the address, so no input is always slow."""
    cdef int64_t count = 4 * WIDTH - 1 if n > 1024 else 7 if n > 128 else 3
    cdef int64_t step = n // count, i
    cdef uint64_t state = <uint64_t>words + n
    for i in range(count):
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        sample[i] = words[i * step + ((state >> 40) * <uint32_t>step >> 24)]
    if count == 3:
        return max(min(sample[0], sample[1]), min(max(sample[0], sample[1]), sample[2]))
    sort_few(sample, count)
    return sample[count // 2]


cdef int64_t partition(int64_t* words, int64_t* spare, int64_t n) noexcept nogil:
    """Bring the words below a pivot first, and return how many they are: from 1 to n - 1."""
    cdef int64s* like = NULL
    cdef int64_t pivot = choose_pivot(words, spare, n), low = 0, high = n, i = 0
    cdef int64s pivots = splat(like, pivot), v
    cdef int bits
    # Each vector goes whole to both sides; what doesn't belong there is overwritten by the next.
    while i + WIDTH <= n:
        v = (<int64s*>(words + i))[0]
        bits = bits_below(v, pivots)
        v = permute(v, orders[bits])
        (<int64s*>(words + low))[0] = (<int64s*>(spare + high - WIDTH))[0] = v
        low += count_bits(bits)
        high -= WIDTH - count_bits(bits)
        i += WIDTH
    v = load_some(<int64s*>(words + i), n - i, pivots)
    bits = bits_below(v, pivots)
    store_some(<int64s*>(words + low), n - i, permute(v, orders[bits]))
    while high < n:
        v = load_some(<int64s*>(spare + high), n - high, v)
        store_some(<int64s*>(words + high), n - high, v)
        high += WIDTH
    return low + count_bits(bits)


cdef void quicksort(
    int64_t* words, int64_t* spare, int64_t n, int64_t first, int64_t last
) noexcept nogil:
    cdef int64_t low
    while n > 4 * WIDTH and first < n and last > 0:
        low = partition(words, spare, n)
        if 2 * low < n:  # Only the shorter side recurses, so the stack stays shallow.
            quicksort(words, spare, low, first, last)
            words, n, first, last = words + low, n - low, first - low, last - low
        else:
            quicksort(words + low, spare, n - low, first - low, last - low)
            n = low
    if first < n and last > 0:
        sort_few(words, n)


cdef void run_range(void* context, int64_t index, bint halves) noexcept nogil:
    cdef Ranges* ranges = <Ranges*>context
    cdef int64_t* bounds = ranges.bounds + index * ranges.span
    cdef int64_t start = bounds[0], n = bounds[ranges.span] - start
    if not halves:
        quicksort(ranges.words + start, ranges.spare + start, n, 0, n)
    elif n > 4 * WIDTH:
        bounds[ranges.span // 2] = start + partition(ranges.words + start, ranges.spare + start, n)
    else:
        bounds[ranges.span // 2] = start


cdef void halve_range(void* context, int64_t index) noexcept nogil:
    run_range(context, index, True)


cdef void sort_range(void* context, int64_t index) noexcept nogil:
    run_range(context, index, False)


cdef void sort_words(
    int64_t* words, int64_t* spare, int64_t n, int64_t first, int64_t last
) noexcept nogil:
    # The cuts may follow the thread count, since distinct words have only one order.
    cdef Ranges ranges
    cdef int count = 1
    cdef int64_t in_order = 1
    while 4 * WIDTH < n and in_order < n and words[in_order - 1] < words[in_order]:
        in_order += 1
    if in_order >= n:
        return
    if n < 2 * SHORTEST_RANGE or last - first < n or thread_count() == 1:
        quicksort(words, spare, n, first, last)
        return
    ranges.words, ranges.spare, ranges.span = words, spare, MAX_RANGES
    ranges.bounds[0], ranges.bounds[MAX_RANGES] = 0, n
    while count < min(8 * thread_count(), MAX_RANGES) and n >= count * SHORTEST_RANGE:
        parallel_for(halve_range, &ranges, count)
        count, ranges.span = 2 * count, ranges.span // 2
    parallel_for(sort_range, &ranges, count)


cdef void rank_lines(int64_t[TOGETHER]* keys, int64_t n, int64_t[SHORT]* orders) noexcept nogil:
    """An element's place is the number of smaller ones, and of equal ones before it."""
    cdef int64_t ranks[TOGETHER]
    cdef int64_t i, j, line
    for i in range(n):
        for line in range(TOGETHER):
            ranks[line] = i
        for j in range(i):
            for line in range(TOGETHER):
                ranks[line] -= keys[j][line] > keys[i][line]
        for j in range(i + 1, n):
            for line in range(TOGETHER):
                ranks[line] += keys[j][line] < keys[i][line]
        for line in range(TOGETHER):
            orders[line][ranks[line]] = i


fill_orders()
