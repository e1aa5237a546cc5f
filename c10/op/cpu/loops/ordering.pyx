"""Scans, sorting and searching.

Note [Sorting words]
Each element becomes one int64: a key that orders as the element does, above its position. Words
are distinct, so any integer sort, however unstable, gives the one stable order. Where key and
position need more than 63 bits, the key is cut short, and each run of words that then tie is sorted
again on the bits that it differs in.
"""

from libc.math cimport sqrt
from libc.stdint cimport INT32_MAX, INT64_MAX, INT64_MIN, int32_t, uint64_t

from c10.guts.dtype cimport FLOAT32, FLOAT64, INT32
from c10.guts.half cimport float_bits
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.cpu.loops.batch cimport MAX_COLUMNS, Batch
from c10.op.cpu.loops.elementary cimport double_bits
from c10.op.cpu.loops.word_sort cimport sort_words

cdef extern from * nogil:
    int leading_zeros "__builtin_clzll" (uint64_t value)

cdef enum:
    SIDE_BY_SIDE = 8  # binary searches

ctypedef fused summand:
    float
    double
    int64_t

ctypedef fused sortable:
    float
    double
    int32_t
    int64_t

ctypedef fused running:
    double
    int64_t


cdef inline void scan_some(
    Batch* batch, summand* like, int64_t first, int lines, bint columns, running start
) noexcept nogil:
    cdef running totals[4]
    cdef int64_t apart = 1 if columns else batch.pitch[0], step = batch.pitch[0] if columns else 1
    cdef int64_t out_apart = 1 if columns else batch.pitch[1]
    cdef int64_t out_step = batch.pitch[1] if columns else 1, i
    cdef summand* x = <summand*>batch.data[0] + first * apart
    cdef summand* out = <summand*>batch.data[1] + first * out_apart
    cdef running value
    cdef int line
    for line in range(lines):
        totals[line] = start
    for i in range(batch.n):
        for line in range(lines):
            value = <running>x[line * apart + i * step]
            totals[line] = totals[line] * value if start == 1 else totals[line] + value
            out[line * out_apart + i * out_step] = <summand>totals[line]


cdef inline void scan_lines(
    Batch* batch, summand* like, bint columns, running start
) noexcept nogil:
    """One line would wait on each addition, so up to four run side by side."""
    cdef int64_t first = 0
    while first + 4 <= batch.count:
        scan_some(batch, like, first, 4, columns, start)
        first += 4
    if batch.count - first == 3:
        scan_some(batch, like, first, 3, columns, start)
    elif batch.count - first == 2:
        scan_some(batch, like, first, 2, columns, start)
    elif batch.count - first == 1:
        scan_some(batch, like, first, 1, columns, start)


cdef inline void scan_columns_from(Batch* batch, summand* like, running start) noexcept nogil:
    cdef running totals[MAX_COLUMNS]
    cdef int64_t width = batch.count, row, j
    cdef summand* x
    cdef summand* out
    if width < 8:
        scan_lines(batch, like, True, start)
        return
    for j in range(width):
        totals[j] = start
    for row in range(batch.n):
        x = <summand*>batch.data[0] + row * batch.pitch[0]
        out = <summand*>batch.data[1] + row * batch.pitch[1]
        for j in range(width):
            totals[j] = totals[j] * <running>x[j] if start == 1 else totals[j] + <running>x[j]
            out[j] = <summand>totals[j]


cdef inline void scan_rows(Batch* batch, summand* like) noexcept nogil:
    if summand is int64_t:
        scan_lines(batch, like, False, <int64_t>((<bint*>batch.settings)[0] != 0))
    else:
        scan_lines(batch, like, False, <double>1 if (<bint*>batch.settings)[0] else <double>0)


cdef inline void scan_columns(Batch* batch, summand* like) noexcept nogil:
    if summand is int64_t:
        scan_columns_from(batch, like, <int64_t>((<bint*>batch.settings)[0] != 0))
    else:
        scan_columns_from(batch, like, <double>1 if (<bint*>batch.settings)[0] else <double>0)


cdef LineLoop scan_loop(DType dtype, bint columns) noexcept nogil:
    if dtype == FLOAT32:
        return <LineLoop>scan_columns[float] if columns else <LineLoop>scan_rows[float]
    if dtype == FLOAT64:
        return <LineLoop>scan_columns[double] if columns else <LineLoop>scan_rows[double]
    return <LineLoop>scan_columns[int64_t] if columns else <LineLoop>scan_rows[int64_t]


cdef inline void cumprod_backward_rows(Batch* batch, real* like) noexcept nogil:
    """Nothing is divided, so zeros need no care."""
    cdef int64_t row, i
    cdef real* x
    cdef real* grad
    cdef real* out
    cdef double before, after
    for row in range(batch.count):
        x = <real*>batch.data[0] + row * batch.pitch[0]
        grad = <real*>batch.data[1] + row * batch.pitch[1]
        out = <real*>batch.data[2] + row * batch.pitch[2]
        before, after = 1, 0
        for i in range(batch.n):
            out[i] = before
            before *= x[i]
        for i in range(batch.n - 1, -1, -1):
            after += grad[i]
            out[i] *= after
            after *= x[i]


cdef LineLoop cumprod_backward_loop(DType dtype) noexcept nogil:
    if dtype == FLOAT32:
        return <LineLoop>cumprod_backward_rows[float]
    return <LineLoop>cumprod_backward_rows[double]


cdef inline int64_t key(sortable x, int32_t flip) noexcept nogil:
    """An integer that orders as x does, or in reverse if `flip` is -1. Both zeros have one key."""
    cdef int32_t narrow
    cdef int64_t wide
    if sortable is float:
        narrow = float_bits(x + <float>0)
        narrow = narrow ^ (narrow >> 31 & INT32_MAX)
        return (narrow if x == x else <int32_t>INT32_MAX) ^ flip
    elif sortable is double:
        wide = double_bits(x + 0.0)
        wide = wide ^ (wide >> 63 & INT64_MAX)
        return (wide if x == x else INT64_MAX) ^ flip
    else:
        return x ^ flip


cdef inline int bit_length(uint64_t value) noexcept nogil:
    return 64 - leading_zeros(value) if value else 0


cdef void sort_positions(
    sortable* x, int32_t flip, int64_t* words, int64_t* spare, int64_t n, int position_bits,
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


cdef inline int64_t least_key(sortable* x, int64_t n, int32_t flip) noexcept nogil:
    cdef int32_t narrow = INT32_MAX
    cdef int64_t wide = INT64_MAX, i
    for i in range(n):
        if sizeof(sortable) == 4:
            narrow = min(narrow, <int32_t>key(x[i], flip))
        else:
            wide = min(wide, key(x[i], flip))
    return narrow if sizeof(sortable) == 4 else wide


cdef inline int64_t shortlist(
    sortable* x, int32_t flip, int64_t n, int64_t k, int64_t* words, int64_t* spare
) noexcept nogil:
    """List, in order, a few positions that include the first k of the sort. Returns how many.

    The line is cut into stretches. At least k elements are as good as the k-th best of the
    stretches' best, so no worse element, and no worse stretch, need be looked at again.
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
        run = (run + 1) * (x[order[i]] == x[order[i - 1]])
        if run > longest:
            best, longest = i, run
    return best


cdef inline void sort_rows(Batch* batch, sortable* like) noexcept nogil:
    cdef Ordering* how = <Ordering*>batch.settings
    cdef int64_t n = batch.n, k = how.k, first, last, row, i, found
    cdef int32_t flip = -how.descending
    cdef int64_t* spare = <int64_t*>batch.scratch
    cdef sortable* x
    cdef sortable* values
    cdef int64_t* positions
    cdef int64_t* words = spare + n  # not the result, to which another thread might write
    cdef bint listed
    for row in range(batch.count):
        x = <sortable*>batch.data[0] + row * batch.pitch[0]
        positions = <int64_t*>batch.data[1] + row * batch.pitch[1]
        first, last = how.skip, how.skip + k
        if how.middle == MODE:
            last = n
        elif how.middle != NO_MIDDLE:
            first = middle_rank(x, n, how.middle)
            last = first + 1
        found = shortlist(x, flip, n, last, words, spare) if n >= 128 * last else 0
        listed = found >= last  # A list is too short only if another thread writes to the line.
        sort_positions(
            x, flip, words, spare, found if listed else n, bit_length(n), not listed, first, last
        )
        if how.middle == MODE:
            first = mode_rank(x, words, n)
        for i in range(k):
            positions[i] = words[first + i]
        if how.wants_values:
            values = <sortable*>batch.data[2] + row * batch.pitch[2]
            for i in range(k):
                values[i] = x[words[first + i]]


cdef inline void running_extreme_rows(Batch* batch, sortable* like) noexcept nogil:
    cdef bint largest = (<Ordering*>batch.settings).descending, wins
    cdef int64_t row, i, position
    cdef sortable* x
    cdef sortable* values
    cdef int64_t* positions
    cdef sortable best
    for row in range(batch.count):
        x = <sortable*>batch.data[0] + row * batch.pitch[0]
        positions = <int64_t*>batch.data[1] + row * batch.pitch[1]
        values = <sortable*>batch.data[2] + row * batch.pitch[2]
        best, position = x[0], 0
        for i in range(batch.n):
            wins = x[i] >= best if largest else x[i] <= best
            if sortable is float or sortable is double:
                wins |= x[i] != x[i]
            if wins:
                best, position = x[i], i
            values[i], positions[i] = best, position


cdef inline LineLoop loop_of(sortable* like, bint sorts) noexcept nogil:
    return <LineLoop>sort_rows[sortable] if sorts else <LineLoop>running_extreme_rows[sortable]


cdef LineLoop ordering_loop(DType dtype, bint sorts) noexcept nogil:
    if dtype == FLOAT32:
        return loop_of(<float*>NULL, sorts)
    if dtype == FLOAT64:
        return loop_of(<double*>NULL, sorts)
    return loop_of(<int32_t*>NULL, sorts) if dtype == INT32 else loop_of(<int64_t*>NULL, sorts)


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
        out[i] = found[i]
        if sortable is float or sortable is double:
            out[i] = found[i] if values[i] == values[i] else length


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
