"""Loops that reduce a tile along or across its rows."""

from libc.math cimport fabs, isnan, sqrt, sqrtf

from c10.guts.dtype cimport (
    BOOL, DTYPE_COUNT, FLOAT32, FLOAT64, INT32, INT64, UINT8, arithmetic_dtype, is_floating,
)
from c10.guts.geometry cimport magnitude
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.cpu.loops.fold cimport (
    Magnitudes, Max, Min, Numbers, Peak, Prod, Squares, Sum, extreme, fold_row, identity, join,
    join_four, join_lanes, operation, term,
)
from c10.op.cpu.loops.lanes cimport (
    at, int32s, int64s, iota, first_lane, lanes, load_some, reals, set_first, splat,
    store_some, uint8s, vector, where_equal, where_greater, widen,
)
from c10.op.cpu.loops.squares cimport (
    are_in_range, has_roots, is_in_range, merge_by_roots, merged_norm, merges_plainly, negated_norm,
    rescale_moments,
)
from c10.op.cpu.loops.vector cimport doubles, floats, prefetch

ctypedef fused wide:
    double
    int64_t

# The types that can hold a position.
ctypedef fused ranked:
    floats
    doubles
    int32s
    int64s

cdef enum:
    STREAMS = 8
    SEARCH = 32  # vectors in the stretch of a row that is searched for its extreme
    RECHECKED = 128  # results whose elements are tested together for being all zero


cdef FoldLoop loops[MOMENTS + 1][<int>DTYPE_COUNT][2]  # along, across


cdef inline int64_t band_of(vector* like, int64_t pitch) noexcept nogil:
    """How many rows to fold at once: as many as fit L1, or as the prefetcher can follow."""
    cdef int64_t step = magnitude(pitch) * <int64_t>sizeof(vector) // lanes(like)
    return NARROW_BLOCK if step <= 128 else 32 if step <= 512 else STREAMS


cdef inline void fold_along(
    vector* x, int64_t pitch, int64_t rows, int64_t n, vector* out, operation* how
) noexcept nogil:
    cdef int64_t row
    for row in range(rows):
        set_first(at(out, row), fold_row(how, at(x, row * pitch), n))


cdef inline void fold_narrow(
    vector* x, int64_t rows, int64_t n, vector* out, operation* how
) noexcept nogil:
    """Dense rows that are shorter than half a vector are taken several to a vector."""
    cdef int64_t span = lanes(x) // n * n, left = rows * n, i
    cdef vector start = identity(how, x), total = start
    cdef vector[2] spilled
    while left >= 3 * span + lanes(x):
        total = join(how, total, join_four(how, x, span))
        x, left = at(x, 4 * span), left - 4 * span
    while left > 0:
        total = join(how, total, term(how, load_some(x, left, start)))
        x, left = at(x, span), left - span
    spilled[0], spilled[1] = total, start
    for i in range(1, span // n):
        total = join(how, total, at(&spilled[0], i * n)[0])
    store_some(out, n, total)


cdef inline void fold_band(
    operation* how, vector* x, int64_t pitch, int64_t rows, int64_t n, vector* out, bint fresh
) noexcept nogil:
    cdef int64_t width = lanes(x), j = 0, row
    cdef vector start = identity(how, x), total, pair, other
    while j + width <= n:
        total, row = start if fresh else at(out, j)[0], 0
        while row + 4 <= rows:
            total = join(how, total, join_four(how, at(x, row * pitch + j), pitch))
            row += 4
        for row in range(row, rows):
            total = join(how, total, term(how, at(x, row * pitch + j)[0]))
        at(out, j)[0] = total
        j += width
    if j < n:
        total, row = start if fresh else load_some(at(out, j), n - j, start), 0
        while row < rows:
            pair = term(how, load_some(at(x, row * pitch + j), n - j, start))
            if row + 1 < rows:
                other = load_some(at(x, (row + 1) * pitch + j), n - j, start)
                pair = join(how, pair, term(how, other))
            total = join(how, total, pair)
            row += 2
        store_some(at(out, j), n - j, total)


cdef inline void fold_across(
    vector* x, int64_t pitch, int64_t rows, int64_t n, vector* out, operation* how
) noexcept nogil:
    cdef int64_t band = band_of(x, pitch), top = 0, apart = 0
    if pitch == n and 2 * n <= lanes(x) and rows >= 32:
        fold_narrow(x, rows, n, out, how)
        return
    # The prefetcher follows one stream in each page, so a band takes rows that are far apart. The
    # distance is odd so that the rows don't compete for the same cache sets.
    if band == STREAMS and rows >= 4 * STREAMS:
        apart = rows // STREAMS - 1 | 1
    while top < rows:
        fold_band(
            how, at(x, top * pitch), pitch * apart if top < apart else pitch, min(band, rows - top),
            n, out, top == 0,
        )
        top = top + 1 if top + 1 < apart else apart * STREAMS if top < apart else top + band


cdef inline ranked where_beats(
    extreme* how, ranked x, ranked best, ranked then, ranked otherwise
) noexcept nogil:
    """`then` where x beats `best`, else `otherwise`. A tie doesn't win, and nothing beats NaN."""
    cdef ranked unless_nan
    if extreme is Max:
        unless_nan = where_greater(x, best, then, otherwise)
    else:
        unless_nan = where_greater(best, x, then, otherwise)
    return where_equal(x, x, unless_nan, where_equal(best, best, then, otherwise))


cdef inline int64_t first_nan(ranked* x, int64_t n) noexcept nogil:
    cdef int64_t i = 0
    while i + 1 < n and not isnan((<float*>x)[i] if ranked is floats else (<double*>x)[i]):
        i += 1
    return i


cdef inline void find_along(
    ranked* x, int64_t pitch, int64_t rows, int64_t n, ranked* out, extreme* how
) noexcept nogil:
    """Find the stretch that holds the extreme, then search that stretch alone, without branches."""
    cdef int64_t width = lanes(x), stretch = SEARCH * width, row, i, first, count
    cdef ranked start = identity(how, x), last = splat(x, 1), best, v, found, position
    cdef ranked* line
    for row in range(rows):
        line, first = at(x, row * pitch), 0
        best = fold_row(how, line, min(n, stretch))
        if n > stretch:
            i, found = stretch, splat(x, 0)
            while i < n:
                v = fold_row(how, at(line, i), min(n - i, stretch))
                found = where_beats(how, v, best, splat(x, i), found)
                best = join(how, best, v)
                i += stretch
            first = <int64_t>first_lane(found)
        set_first(at(out, row), best)
        line, count = at(line, first), min(n - first, stretch)
        if ranked in reals and isnan(first_lane(best)):
            set_first(at(out, rows + row), splat(x, first + first_nan(line, count)))
            continue
        # Counted from the end, the first position is the largest.
        i = (count - 1) & -width
        position = splat(x, n - first - i) - iota(x)
        found = where_equal(load_some(at(line, i), count - i, start), best, position, last)
        while i:
            i -= width
            position = position + splat(x, width)
            found = where_equal(at(line, i)[0], best, position, found)
        set_first(at(out, rows + row), splat(x, n) - join_lanes(<Peak*>NULL, found, count))


cdef inline void find_across(
    ranked* x, int64_t pitch, int64_t rows, int64_t n, ranked* out, extreme* how
) noexcept nogil:
    cdef int64_t width = lanes(x), band = band_of(x, pitch), top = 0, row, j, count
    cdef ranked start = identity(how, x), best, found, position, v
    while top < rows:
        j = 0
        while j < n:
            count = n - j
            best, found, position = start, splat(x, 0), splat(x, top)
            if top:
                best = load_some(at(out, j), count, start)
                found = load_some(at(out, n + j), count, start)
            for row in range(top, min(rows, top + band)):
                prefetch(at(x, (row + band) * pitch + j))
                v = load_some(at(x, row * pitch + j), count, start)
                found = where_beats(how, v, best, position, found)
                best = join(how, best, v)
                position = position + splat(x, 1)
            store_some(at(out, j), count, best)
            store_some(at(out, n + j), count, found)
            j += width
        top += band


cdef inline bint is_doubtful(Fold fold, real* out, int64_t count) noexcept nogil:
    if is_in_range(out[0]):
        return False
    # Deviations from a mean of ordinary size are 0, or large enough to square.
    return out[0] == out[0] if fold == NORM else not (out[0] < 1 and fabs(out[count]) > 1e-110)


cdef void mend(
    Fold fold, real* x, int64_t pitch, int64_t rows, int64_t n, real* out, bint across
) noexcept nogil:
    """Replace the sums that are out of range, unless of zeros. See Note [Negated roots]."""
    cdef FoldLoop magnitudes = fold_loop(MAGNITUDES, FLOAT32 if real is float else FLOAT64, across)
    cdef int64_t count = n if across else rows, length = rows if across else n, i = 0, j, some
    cdef int64_t apart = 1 if across else pitch, step = pitch if across else 1
    cdef real sizes[RECHECKED]
    while i < count:
        if not is_doubtful(fold, out + i, count):
            i += 1
            continue
        some = min(count - i, <int64_t>RECHECKED if across or n < 16 else 1)
        magnitudes(
            x + i * apart, pitch, rows if across else some, some if across else n, sizes, NULL
        )
        for j in range(i, i + some):
            if sizes[j - i] == 0 or not is_doubtful(fold, out + j, count):
                continue
            if fold == NORM:
                out[j] = negated_norm(x + j * apart, step, length, out[j])
            elif real is double:
                rescale_moments(x + j * apart, step, length, out + j, out + count + j)
        i += some


cdef inline void norms(
    real* x, int64_t pitch, int64_t rows, int64_t n, real* out, bint across
) noexcept nogil:
    fold_loop(SQUARES, FLOAT32 if real is float else FLOAT64, across)(x, pitch, rows, n, out, NULL)
    if not are_in_range(out, n if across else rows):
        mend(NORM, x, pitch, rows, n, out, across)


cdef inline void norms_along(
    real* x, int64_t pitch, int64_t rows, int64_t n, real* out, void* unused
) noexcept nogil:
    norms(x, pitch, rows, n, out, False)


cdef inline void norms_across(
    real* x, int64_t pitch, int64_t rows, int64_t n, real* out, void* unused
) noexcept nogil:
    norms(x, pitch, rows, n, out, True)


# Note [Shifted moments]
# Sums of d = x - x[0] and of d**2 give the variance in one pass. The subtraction at the end
# cancels at most log2(n) bits however far the data lie from zero, and n is a block's length.

cdef inline doubles load_wide(reals* x, int64_t count, reals rest) noexcept nogil:
    if reals is doubles:
        return load_some(x, count, rest)
    elif count >= lanes(x) // 2:
        return widen(x)
    else:
        rest = load_some(x, count, rest)
        return widen(&rest)


cdef inline void add_deviation(doubles d, doubles* sums, doubles* squares) noexcept nogil:
    sums[0] = sums[0] + d
    squares[0] = squares[0] + d * d


cdef inline void finish_moments(
    doubles shift, int64_t count, doubles* sums, doubles* squares
) noexcept nogil:
    cdef doubles offset = sums[0] * splat(sums, 1.0 / count), zero = splat(sums, 0)
    squares[0] = join(<Max*>NULL, zero, squares[0] - sums[0] * offset)
    sums[0] = shift + offset


cdef inline void moments_along(
    reals* x, int64_t pitch, int64_t rows, int64_t n, doubles* out, void* unused
) noexcept nogil:
    cdef int64_t width = lanes(out), row, i
    cdef doubles shift, sums, squares, odd_sums, odd_squares
    cdef reals first
    cdef reals* line
    for row in range(rows):
        line, i = at(x, row * pitch), 0
        first = splat(x, (<float*>line)[0] if reals is floats else (<double*>line)[0])
        shift = splat(out, first_lane(first))
        sums = squares = odd_sums = odd_squares = splat(out, 0)
        while n - i > 2 * width:
            add_deviation(load_wide(at(line, i), width, first) - shift, &sums, &squares)
            i += width
            add_deviation(load_wide(at(line, i), width, first) - shift, &odd_sums, &odd_squares)
            i += width
        if n - i > width:
            add_deviation(load_wide(at(line, i), width, first) - shift, &odd_sums, &odd_squares)
            i += width
        add_deviation(load_wide(at(line, i), n - i, first) - shift, &sums, &squares)
        sums = join_lanes(<Sum*>NULL, sums + odd_sums, n)
        squares = join_lanes(<Sum*>NULL, squares + odd_squares, n)
        finish_moments(shift, n, &sums, &squares)
        set_first(at(out, row), squares)
        set_first(at(out, rows + row), sums)
    if reals is doubles and not are_in_range(<double*>out, rows):
        mend(MOMENTS, <double*>x, pitch, rows, n, <double*>out, False)


cdef inline void moments_across(
    reals* x, int64_t pitch, int64_t rows, int64_t n, doubles* out, void* unused
) noexcept nogil:
    cdef int64_t band = band_of(x, pitch), top = 0, row, j
    cdef reals rest = splat(x, 0)
    cdef doubles zero = splat(out, 0), shift, sums, squares, v
    while top < rows:
        j = 0
        while j < n:
            shift, sums, squares = load_wide(at(x, j), n - j, rest), zero, zero
            if top:
                squares = load_some(at(out, j), n - j, zero)
                sums = load_some(at(out, n + j), n - j, zero)
            for row in range(top, min(rows, top + band)):
                prefetch(at(x, (row + band) * pitch + j))
                v = load_wide(at(x, row * pitch + j), n - j, rest)
                add_deviation(v - shift, &sums, &squares)
            if top + band >= rows:
                finish_moments(shift, rows, &sums, &squares)
            store_some(at(out, j), n - j, squares)
            store_some(at(out, n + j), n - j, sums)
            j += lanes(out)
        top += band
    if reals is doubles and not are_in_range(<double*>out, n):
        mend(MOMENTS, <double*>x, pitch, rows, n, <double*>out, True)


cdef inline void add_moments(
    double* totals, int64_t seen, const double* more, int64_t count, int64_t n
) noexcept nogil:
    """The pairwise update of Chan, Golub and LeVeque, for one of n results."""
    cdef double share = <double>count / (seen + count), step = more[n] - totals[n]
    totals[0] += more[0] + step * step * (seen * share)
    totals[n] += step * share


cdef inline void merge_moments(
    double* totals, int64_t seen, const double* more, int64_t count, int64_t n
) noexcept nogil:
    cdef int64_t i
    cdef int unusual = 0
    for i in range(n):
        unusual |= not merges_plainly(totals[i], more[i], more[n + i] - totals[n + i])
    for i in range(n):
        if not unusual or merges_plainly(totals[i], more[i], more[n + i] - totals[n + i]):
            add_moments(totals + i, seen, more + i, count, n)
        else:
            merge_by_roots(totals + i, totals + n + i, seen, more[i], more[n + i], count)


cdef inline void merge_as(
    Fold fold, wide* totals, int64_t seen, wide* more, int64_t count, int64_t n
) noexcept nogil:
    cdef wide old, new, kept, offered
    cdef bint wins, largest = fold == MAX or fold == ARGMAX
    cdef int64_t i
    if fold < MAX and fold != PRODUCT:
        for i in range(n):
            totals[i] += more[i]
    elif fold == PRODUCT:
        for i in range(n):
            totals[i] *= more[i]
    else:
        for i in range(n):
            old, new = totals[i], more[i]
            wins = new > old if largest else new < old
            if wide is double:
                wins |= (new != new) & (old == old)
            totals[i] = new if wins else old
            if fold >= ARGMAX:
                kept, offered = totals[n + i], more[n + i] + seen
                totals[n + i] = offered if wins else kept


cdef void merge(
    Fold fold, DType dtype, void* totals, int64_t seen, void* more, int64_t count, int64_t n
) noexcept nogil:
    cdef int64_t i
    if fold == MOMENTS:
        merge_moments(<double*>totals, seen, <double*>more, count, n)
    elif fold == NORM and has_roots(<double*>totals, <double*>more, n):
        for i in range(n):
            (<double*>totals)[i] = merged_norm((<double*>totals)[i], (<double*>more)[i])
    elif dtype == FLOAT64:
        merge_as(fold, <double*>totals, seen, <double*>more, count, n)
    else:
        merge_as(fold, <int64_t*>totals, seen, <int64_t*>more, count, n)


cdef inline void finish_as(
    Fold fold, real* x, int64_t n, int64_t length, real divisor, bint root
) noexcept nogil:
    cdef real gain = <real>length / divisor if fold == MOMENTS else 1, value
    cdef int64_t i
    if fold == MOMENTS and not root:
        for i in range(n):
            value = x[i] / divisor
            x[i] = x[i] * gain * x[i] if x[i] < 0 else value
        return
    if root and gain != 1:
        gain = sqrt(gain)
    if divisor != 1 and not root:
        for i in range(n):
            x[i] /= divisor
    elif divisor != 1:
        for i in range(n):
            value = sqrtf(x[i] / divisor) if real is float else sqrt(x[i] / divisor)
            x[i] = -x[i] * gain if x[i] < 0 else value
    elif root:
        for i in range(n):
            value = sqrtf(x[i]) if real is float else sqrt(x[i])
            x[i] = -x[i] * gain if x[i] < 0 else value


cdef void finish(
    Fold fold, void* x, DType dtype, int64_t n, int64_t length, double divisor, bint root
) noexcept nogil:
    if dtype == FLOAT32:
        finish_as(fold, <float*>x, n, length, <float>divisor, root)
    else:
        finish_as(fold, <double*>x, n, length, divisor, root)


cdef DType fold_dtype(Fold fold, DType dtype) noexcept nogil:
    if is_floating(dtype):
        return arithmetic_dtype(dtype)
    if SQUARES <= fold <= NUMBERS or fold == MOMENTS:
        return FLOAT64
    if fold < MAX or dtype == INT64 or dtype == DType.UINT32:
        return INT64
    return dtype if fold < ARGMAX and dtype in (BOOL, UINT8) else INT32


cdef FoldLoop fold_loop(Fold fold, DType dtype, bint across) noexcept nogil:
    return loops[<int>fold][<int>dtype][across]


cdef void enter(int fold, int dtype, void* along, void* across) noexcept:
    loops[fold][dtype][0], loops[fold][dtype][1] = <FoldLoop>along, <FoldLoop>across


cdef inline void enter_fold(int fold, int dtype, vector* like, operation* how) noexcept:
    enter(fold, dtype, <void*>fold_along[vector, operation], <void*>fold_across[vector, operation])


cdef inline void enter_folds(int dtype, vector* like) noexcept:
    enter_fold(MAX, dtype, like, <Max*>NULL)
    enter_fold(MIN, dtype, like, <Min*>NULL)
    if vector in ranked:
        enter(ARGMAX, dtype, <void*>find_along[vector, Max], <void*>find_across[vector, Max])
        enter(ARGMIN, dtype, <void*>find_along[vector, Min], <void*>find_across[vector, Min])
    if vector in reals or vector is int64s:
        enter_fold(SUM, dtype, like, <Sum*>NULL)
        enter_fold(PRODUCT, dtype, like, <Prod*>NULL)
    if vector in reals:
        enter_fold(SQUARES, dtype, like, <Squares*>NULL)
        enter_fold(MAGNITUDES, dtype, like, <Magnitudes*>NULL)
        enter_fold(NUMBERS, dtype, like, <Numbers*>NULL)
        enter(MOMENTS, dtype, <void*>moments_along[vector], <void*>moments_across[vector])


enter_folds(BOOL, <uint8s*>NULL)
enter_folds(UINT8, <uint8s*>NULL)
enter_folds(INT32, <int32s*>NULL)
enter_folds(INT64, <int64s*>NULL)
enter_folds(FLOAT32, <floats*>NULL)
enter_folds(FLOAT64, <doubles*>NULL)
enter(NORM, FLOAT32, <void*>norms_along[float], <void*>norms_across[float])
enter(NORM, FLOAT64, <void*>norms_along[double], <void*>norms_across[double])
