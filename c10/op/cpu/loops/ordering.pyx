"""Sorting and searching.

Note [Sorting words]
Each element becomes one int64 word: the high bits are a key that orders as the element does, and
the low bits its position. Words are distinct, so even an unstable integer sort gives the stable
order. Where key and position need more than 63 bits, the key is truncated, and each run of words
that then tie is sorted again on the remaining bits.
"""

from libc.math cimport sqrt
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int32_t, uint64_t
from libc.string cimport memset

from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport FLOAT32, FLOAT64, INT32
from c10.guts.half cimport float_bits
from c10.op.cpu.loops.batch cimport LineBatch, sortable
from c10.op.cpu.loops.elementary cimport double_bits
from c10.op.cpu.loops.word_sort cimport SHORT, TOGETHER, rank_lines, sort_words

cdef extern from * nogil:
    """
    #define c10_keep_scalar() __asm__ volatile("")
    """
    # Stops the compiler from vectorising a loop of scattered accesses, which only adds code.
    void keep_scalar "c10_keep_scalar" ()
    int leading_zeros "__builtin_clzll" (uint64_t value)

cdef enum:
    SIDE_BY_SIDE = 8  # binary searches that are interleaved
    MAX_COUNTS = 2048  # the widest range of integers that is sorted by counting


cdef inline int64_t key(sortable x, int64_t flip) noexcept nogil:
    """An integer that orders as x does, with the bits of `flip` inverted. Zeros have one key."""
    cdef int32_t narrow
    cdef int64_t wide
    if sortable is float:
        narrow = float_bits(x + <float>0)
        narrow = narrow ^ (narrow >> 31 & INT32_MAX)
        return (narrow if x == x else <int32_t>INT32_MAX) ^ <int32_t>flip
    elif sortable is double:
        wide = double_bits(x + 0.0)
        wide = wide ^ (wide >> 63 & INT64_MAX)
        return (wide if x == x else INT64_MAX) ^ flip
    else:
        return x ^ <sortable>flip


cdef inline int bit_length(uint64_t value) noexcept nogil:
    return 64 - leading_zeros(value) if value else 0


cdef void sort_positions(
    sortable* x, int64_t flip, int64_t* words, int64_t* spare, int64_t n, int position_bits,
    bint whole, int64_t first, int64_t last,
) noexcept nogil:
    """Sort n positions by their elements, or if `whole` the positions 0 to n - 1.

    Only the places from `first` to just before `last` are settled.
    """
    cdef int64_t low = INT64_MAX, high = INT64_MIN, mask = (<int64_t>1 << position_bits) - 1
    cdef int64_t i, position, start
    cdef int dropped = 0
    if sizeof(sortable) == 4 and position_bits < 32:
        low = -<int64_t>INT32_MAX - 1
    else:
        for i in range(n):
            position = i if whole else words[i]
            low, high = min(low, key(x[position], flip)), max(high, key(x[position], flip))
        dropped = max(0, bit_length(<uint64_t>high - <uint64_t>low) + position_bits - 63)
    for i in range(n):
        position = i if whole else words[i]
        words[i] = <uint64_t>(key(x[position], flip) - low) >> dropped << position_bits | position
    sort_words(words, spare, n, first, last)
    if dropped:  # Words outside the range may tie with those at its ends.
        for i in range(first - 1, -1, -1):
            if words[i] ^ words[first] <= mask:
                first -= 1
                words[i], words[first] = words[first], words[i]
        for i in range(last, n):
            if words[i] ^ words[last - 1] <= mask:
                words[i], words[last] = words[last], words[i]
                last += 1
        start = first
        for i in range(first + 1, last + 1):
            if i == last or words[i] ^ words[i - 1] > mask:
                if i - start > 1:
                    for position in range(start, i):
                        words[position] &= mask
                    sort_positions(
                        x, flip, words + start, spare, i - start, position_bits, False, 0, i - start
                    )
                start = i
    for i in range(first, last):
        words[i] &= mask


cdef void sort_by_counting(
    const int64_t* keys, int64_t low, int64_t n, int64_t span, int64_t* positions
) noexcept nogil:
    cdef int64_t starts[MAX_COUNTS + 1]
    cdef int64_t i, place
    memset(starts, 0, (span + 1) * sizeof(int64_t))
    for i in range(n):
        starts[keys[i] - low + 1] += 1
    for i in range(1, span):
        starts[i] += starts[i - 1]
    for i in range(n):
        place = starts[keys[i] - low]
        positions[place], starts[keys[i] - low] = i, place + 1


cdef inline bint sort_if_narrow(
    sortable* x, int64_t flip, int64_t n, int64_t* positions, int64_t* keys
) noexcept nogil:
    """Sort a line of integers by counting, if they span a range that is much shorter than it."""
    cdef int64_t low = INT64_MAX, high = INT64_MIN, i, done = 0, end = 16
    cdef uint64_t most = min(n // 4, <int64_t>MAX_COUNTS)
    if n < 64 or sortable is float or sortable is double:
        return False
    while done < n:  # The first few elements rule out most lines.
        for i in range(done, end):
            keys[i] = key(x[i], flip)
            low, high = min(low, keys[i]), max(high, keys[i])
        if <uint64_t>high - <uint64_t>low >= most:
            return False
        done, end = end, min(n, 64 * end)
    sort_by_counting(keys, low, n, high - low + 1, positions)
    return True


cdef inline int64_t least_key(sortable* x, int64_t n, int64_t flip) noexcept nogil:
    cdef int32_t narrow = INT32_MAX
    cdef int64_t wide = INT64_MAX, i
    for i in range(n):
        if sizeof(sortable) == 4:
            narrow = min(narrow, <int32_t>key(x[i], flip))
        else:
            wide = min(wide, key(x[i], flip))
    return narrow if sizeof(sortable) == 4 else wide


cdef inline int64_t shortlist(
    sortable* x, int64_t flip, int64_t n, int64_t k, int64_t* words, int64_t* spare
) noexcept nogil:
    """List, in order, a few positions that include the first k of the sort. Returns how many.

    The line is cut into stretches, and the k-th smallest of their minima is a bound: at least k
    elements don't exceed it, so larger elements, and stretches with a larger minimum, are skipped.
    """
    cdef int64_t length = max(32, <int64_t>sqrt(n // k) & -32), count = (n - 1) // length + 1
    cdef int64_t* bests = spare + count
    cdef int64_t s, i, bound, found = 0, ties = 0, own
    for s in range(count):
        bests[s] = least_key(x + s * length, min(length, n - s * length), flip)
    sort_positions(bests, 0, words, spare, count, bit_length(count), True, k - 1, k)
    bound = bests[words[k - 1]]
    for s in range(count):
        if bests[s] < bound or (bests[s] == bound and ties < k):
            for i in range(s * length, min(n, (s + 1) * length)):
                own = key(x[i], flip)
                words[found] = i
                found += own <= bound
                ties += own == bound
    return found


cdef inline int64_t middle_rank(sortable* x, int64_t n, Middle middle) noexcept nogil:
    cdef int64_t numbers = n, i
    if sortable is float or sortable is double:
        for i in range(n):
            numbers -= x[i] != x[i]
    return numbers if numbers < n and middle == MEDIAN else max(numbers - 1, 0) // 2


cdef inline int64_t mode_rank(sortable* x, int64_t* order, int64_t n) noexcept nogil:
    cdef int64_t best = 0, longest = 0, run = 0, i
    for i in range(1, n):
        keep_scalar()
        run = (run + 1) * (x[order[i]] == x[order[i - 1]])
        if run > longest:
            best, longest = i, run
    return best


cdef void sort_together(
    sortable* x, int64_t flip, int64_t n, int64_t pitch, int64_t lines, int64_t[SHORT]* orders
) noexcept nogil:
    cdef int64_t keys[SHORT][TOGETHER]
    cdef int64_t i, line
    cdef sortable columns[SHORT * TOGETHER]
    memset(columns, 0, n * TOGETHER * sizeof(sortable))
    for line in range(lines):
        for i in range(n):
            keep_scalar()
            columns[i * TOGETHER + line] = x[line * pitch + i]
    for i in range(n):
        for line in range(TOGETHER):
            keys[i][line] = key(columns[i * TOGETHER + line], flip)
    rank_lines(keys, n, orders)


cdef inline void sort_rows(LineBatch* given, sortable* like) noexcept nogil:
    cdef LineBatch batch = given[0]  # A local copy can't alias the stores.
    cdef Ordering how = (<Ordering*>batch.settings)[0]
    cdef int64_t n = batch.n, k = how.k, first, last, row, i, found, lines
    cdef int64_t flip = -<int64_t>how.descending ^ (INT64_MIN if how.unsigned_words else 0)
    cdef int64_t* spare = <int64_t*>batch.scratch
    cdef sortable* x
    cdef sortable* values
    cdef int64_t* positions
    cdef int64_t* words = spare + n  # scratch, since another thread might write to the result
    cdef int64_t orders[TOGETHER][SHORT]
    cdef bint listed, together = n <= SHORT and batch.count >= TOGETHER
    for row in range(batch.count):
        x = <sortable*>batch.data[0] + row * batch.pitch[0]
        positions = <int64_t*>batch.data[1] + row * batch.pitch[1]
        first, last = how.skip, how.skip + k
        if how.middle == MODE:
            last = n
        elif how.middle != NO_MIDDLE:
            first = middle_rank(x, n, how.middle)
            last = first + 1
        if together:
            if row % TOGETHER == 0:
                lines = min(batch.count - row, <int64_t>TOGETHER)
                sort_together(x, flip, n, batch.pitch[0], lines, orders)
            words = orders[row % TOGETHER]
        elif n >= 128 * last or not sort_if_narrow(x, flip, n, words, spare):
            found = shortlist(x, flip, n, last, words, spare) if n >= 128 * last else 0
            listed = found >= last  # fewer only if another thread wrote to the line meanwhile
            found = found if listed else n
            sort_positions(x, flip, words, spare, found, bit_length(n), not listed, first, last)
        if how.middle == MODE:
            first = mode_rank(x, words, n)
        if how.wants_values:
            values = <sortable*>batch.data[2] + row * batch.pitch[2]
            for i in range(k):
                positions[i], values[i] = words[first + i], x[words[first + i]]
        else:
            for i in range(k):
                positions[i] = words[first + i]


cdef LineLoop ordering_loop(DType dtype) noexcept nogil:
    if dtype == FLOAT32:
        return <LineLoop>sort_rows[float]
    if dtype == FLOAT64:
        return <LineLoop>sort_rows[double]
    return <LineLoop>sort_rows[int32_t] if dtype == INT32 else <LineLoop>sort_rows[int64_t]


cdef inline void search_some(
    sortable* boundaries, int64_t length, sortable* values, int64_t* out, int count, bint right
) noexcept nogil:
    """The searches go in step and without branches, so that their loads overlap."""
    cdef int64_t found[SIDE_BY_SIDE]
    cdef int64_t half, left = length + 1  # the number of answers still possible
    cdef sortable boundary
    cdef int64_t below
    cdef int i
    for i in range(count):
        found[i] = 0
    while left > 1:
        half = left >> 1
        for i in range(count):
            boundary = boundaries[found[i] + half - 1]
            below = boundary <= values[i] if right else boundary < values[i]
            found[i] += half & -below
        left -= half
    for i in range(count):
        if sortable is float or sortable is double:
            found[i] = found[i] if values[i] == values[i] else length
        out[i] = found[i]


cdef inline void search_chunk(Search* search, int64_t chunk, sortable* like) noexcept nogil:
    cdef int64_t at = chunk * SEARCHES, end = min(search.count, at + SEARCHES), line, stop
    cdef sortable* values = <sortable*>search.values
    cdef sortable* boundaries
    while at < end:
        line = at // search.each
        boundaries = <sortable*>search.boundaries + line * search.length
        stop = min(end, (line + 1) * search.each)
        while at + SIDE_BY_SIDE <= stop:
            search_some(
                boundaries, search.length, values + at, search.out + at, SIDE_BY_SIDE, search.right
            )
            at += SIDE_BY_SIDE
        for at in range(at, stop):
            search_some(boundaries, search.length, values + at, search.out + at, 1, search.right)
        at = stop


cdef void search_task(void* context, int64_t chunk) noexcept nogil:
    cdef Search* search = <Search*>context
    if search.dtype == FLOAT32:
        search_chunk(search, chunk, <float*>NULL)
    elif search.dtype == FLOAT64:
        search_chunk(search, chunk, <double*>NULL)
    else:
        search_chunk(search, chunk, <int64_t*>NULL)


cdef void run_search(Search* search) noexcept nogil:
    if search.count <= SEARCHES:
        search_task(search, 0)
    else:
        parallel_for(search_task, search, (search.count - 1) // SEARCHES + 1)
