# The loops of blocked factorisations that are not matrix products.

from libc.math cimport copysign, frexp, ldexp, sqrt
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t
from libc.string cimport memcpy

from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.matrix cimport TRIANGLE_ROWS, Matrix
from c10.op.cpu.loops.vector cimport (
    VECTOR_BYTES, doubles, floats, interleave, lane_bytes, lanes, load, load_first, load_splat,
    multiply_add_lanes, splat, store, store_first, vector,
)

cdef enum:
    CHAINS = 4  # independent sums, to cover the latency of a multiply-add
    SHORT = 8  # Shorter columns use scalar code: a vector load stalls on freshly stored scalars.


# Columns

cdef inline vector folded(vector x, int run) noexcept nogil:
    """The sums of neighbouring runs of lanes."""
    if run >= lanes(&x):
        return x
    return interleave(x, x, run, False) + interleave(x, x, run, True)


cdef inline double dot_lanes(
    const vector* kind, const char* x, const char* y, int64_t count
) noexcept nogil:
    cdef vector sums[CHAINS]
    cdef vector total
    cdef int64_t at = 0, end = count * lane_bytes(kind)
    cdef int c
    for c in range(CHAINS):
        sums[c] = splat(kind, 0)
    while at + CHAINS * VECTOR_BYTES <= end:
        for c in range(CHAINS):
            sums[c] = multiply_add_lanes(load(kind, x + at), load(kind, y + at), sums[c])
            at += VECTOR_BYTES
    total = (sums[0] + sums[1]) + (sums[2] + sums[3])
    while at < end:
        count = min((end - at) // lane_bytes(kind), lanes(kind))
        total = multiply_add_lanes(
            load_first(kind, x + at, count), load_first(kind, y + at, count), total
        )
        at += VECTOR_BYTES
    total = folded(folded(folded(folded(total, 8), 4), 2), 1)
    return (<float*>&total)[0] if lane_bytes(kind) == 4 else (<double*>&total)[0]


cdef inline real dot(real* x, real* y, int count) noexcept nogil:
    cdef real total = 0
    cdef int i
    if count < SHORT:
        for i in range(count):
            total = multiply_add(x[i], y[i], total)
        return total
    if real is float:
        return <real>dot_lanes[floats](NULL, <char*>x, <char*>y, count)
    else:
        return dot_lanes[doubles](NULL, <char*>x, <char*>y, count)


cdef inline real largest(real* x, int count) noexcept nogil:
    """The largest magnitude. Comparing the bits as integers ranks NaN above every number."""
    cdef int32_t narrow, narrow_best = 0
    cdef int64_t wide, wide_best = 0
    cdef real found
    cdef int i
    for i in range(count):
        if real is float:
            memcpy(&narrow, x + i, 4)
            narrow_best = max(narrow_best, <int32_t>(narrow & INT32_MAX))
        else:
            memcpy(&wide, x + i, 8)
            wide_best = max(wide_best, <int64_t>(wide & INT64_MAX))
    memcpy(&found, <void*>&narrow_best if real is float else <void*>&wide_best, sizeof(real))
    return found


cdef inline void subtract_lanes(
    const vector* kind, char* x, const char* y, double factor, int64_t count
) noexcept nogil:
    """x -= factor * y. The last vector overlaps the one before it, so it is loaded first."""
    cdef vector by = splat(kind, -factor)
    cdef int64_t at = 0, last = count * lane_bytes(kind) - VECTOR_BYTES
    cdef vector end = multiply_add_lanes(by, load(kind, y + last), load(kind, x + last))
    while at < last:
        store(multiply_add_lanes(by, load(kind, y + at), load(kind, x + at)), x + at)
        at += VECTOR_BYTES
    store(end, x + last)


cdef inline void subtract_multiple(real* x, real* y, real factor, int count) noexcept nogil:
    cdef int i
    if count < VECTOR_BYTES // <int>sizeof(real):
        for i in range(count):
            x[i] = multiply_add(-factor, y[i], x[i])
    elif real is float:
        subtract_lanes[floats](NULL, <char*>x, <char*>y, factor, count)
    else:
        subtract_lanes[doubles](NULL, <char*>x, <char*>y, factor, count)


cdef inline void divide_all(real* x, real divisor, int count) noexcept nogil:
    cdef int i
    for i in range(count):
        x[i] = x[i] / divisor


# LU

cdef inline int first_of_size(real* x, int count, real size) noexcept nogil:
    cdef int i, first = count
    for i in range(count):
        first = min(first, i if (x[i] == size) | (-x[i] == size) | (x[i] != x[i]) else count)
    return first


cdef inline void eliminate_columns(real* data, Matrix a, int* swaps) noexcept nogil:
    cdef real* column
    cdef real* other
    cdef int j, k, below, at
    for k in range(min(a.m, a.n)):
        column, below = data + k * a.column + k, a.m - k - 1
        at = first_of_size(column, below + 1, largest(column, below + 1))
        swaps[k] = k + at
        for j in range(a.n):
            other = data + j * a.column + k
            other[0], other[at] = other[at], other[0]
        if column[0] == 0:  # The whole column is zero.
            continue
        divide_all(column + 1, column[0], below)
        for j in range(1, a.n - k):
            other = column + j * a.column
            subtract_multiple(other + 1, column + 1, other[0], below)


# QR

cdef inline real make_reflector(real* x, int below) noexcept nogil:
    """Find I - s v v^T that clears x[1:]. Returns s, and leaves v[1:] there; v[0] is 1."""
    cdef double safe = 1e25 if real is float else 1e250, rest, first, length, unit = 1
    cdef int exponent = 0, limit = 100 if real is float else 1000
    cdef bint scaled = False
    while True:
        first, rest = x[0], dot(x + 1, x + 1, below)
        if scaled or 1 / safe < first * first + rest < safe:
            break
        frexp(largest(x, below + 1), &exponent)
        unit, scaled = ldexp(1, min(max(exponent, -limit), limit)), True
        divide_all(x, <real>unit, below + 1)
    if rest == 0:
        x[0] = <real>(first * unit)
        return 0
    length = -copysign(sqrt(first * first + rest), first)
    divide_all(x + 1, <real>(first - length), below)
    x[0] = <real>(length * unit)
    return <real>((length - first) / length)


cdef inline void reflect_columns(real* data, Matrix a, real* scales) noexcept nogil:
    cdef real* column
    cdef real* other
    cdef real along
    cdef int j, k, below
    for k in range(min(a.m, a.n)):
        column, below = data + k * a.column + k, a.m - k - 1
        scales[k] = make_reflector(column, below)
        for j in range(1, a.n - k if scales[k] != 0 else 0):
            other = column + j * a.column
            along = scales[k] * (other[0] + dot(column + 1, other + 1, below))
            other[0] -= along
            subtract_multiple(other + 1, column + 1, along, below)


# Triangular systems

cdef inline void substitute_strip(
    const vector* kind, Matrix a, const char* reciprocals, char* x, int64_t pitch, int chains,
    int count,
) noexcept nogil:
    """Forward substitution on CHAINS whole vectors of each row, or on `count` lanes of one."""
    cdef vector solved[TRIANGLE_ROWS * CHAINS]
    cdef vector sums[CHAINS]
    cdef vector factor
    cdef int size = lane_bytes(kind), c, i, j
    cdef char* row
    for i in range(a.m):
        row = x + i * pitch
        for c in range(chains):
            if chains > 1:
                sums[c] = load(kind, row + c * VECTOR_BYTES)
            else:
                sums[c] = load_first(kind, row, count)
        for j in range(i):
            factor = -load_splat(kind, a.data + (i * a.row + j * a.column) * size)
            for c in range(chains):
                sums[c] = multiply_add_lanes(factor, solved[j * chains + c], sums[c])
        for c in range(chains):
            solved[i * chains + c] = sums[c] * load_splat(kind, reciprocals + i * size)
    for i in range(a.m):
        for c in range(chains):
            if chains > 1:
                store(solved[i * chains + c], x + i * pitch + c * VECTOR_BYTES)
            else:
                store_first(solved[i], x + i * pitch, count)


cdef inline void substitute_lanes(
    const vector* kind, Matrix a, const char* reciprocals, Matrix x
) noexcept nogil:
    cdef int64_t size = lane_bytes(kind), pitch = x.row * size
    cdef int j = 0, width = lanes(kind)
    while j + CHAINS * width <= x.n:
        substitute_strip(kind, a, reciprocals, x.data + j * size, pitch, CHAINS, width)
        j += CHAINS * width
    while j < x.n:
        substitute_strip(kind, a, reciprocals, x.data + j * size, pitch, 1, min(x.n - j, width))
        j += width


cdef inline void substitute_strips(real* data, Matrix a, Matrix x, bint unit) noexcept nogil:
    cdef real reciprocals[TRIANGLE_ROWS]
    cdef int i
    for i in range(a.m):
        reciprocals[i] = 1 if unit else 1 / data[i * (a.row + a.column)]
    if real is float:
        substitute_lanes[floats](NULL, a, <char*>reciprocals, x)
    else:
        substitute_lanes[doubles](NULL, a, <char*>reciprocals, x)
