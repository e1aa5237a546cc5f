# The arithmetic of reductions, inline, for every loop that reduces a row.

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, int64_t

from c10.op.cpu.loops.lanes cimport (
    above, at, below, either, exchange, int32s, int64s, lanes, load_some, reals, splat, uint8s,
    vector, where_equal, where_greater,
)

# A null pointer to one of these types chooses the operation at compile time.
cdef struct Sum:
    char unused
cdef struct Prod:
    char unused
cdef struct Squares:
    char unused
cdef struct Magnitudes:
    char unused
cdef struct Numbers:  # a Sum that leaves out NaNs
    char unused
cdef struct Max:
    char unused
cdef struct Min:
    char unused
cdef struct Peak:  # a cheaper Max, which may overlook a NaN
    char unused

ctypedef fused addition:
    Sum
    Squares
    Magnitudes
    Numbers

ctypedef fused operation:
    Sum
    Squares
    Magnitudes
    Numbers
    Prod
    Max
    Min
    Peak

ctypedef fused extreme:
    Max
    Min


cdef inline vector identity(operation* how, vector* like) noexcept nogil:
    if operation in addition:
        return splat(like, 0)
    elif operation is Prod:
        return splat(like, 1)
    elif vector is uint8s:
        return splat(like, 255 if operation is Min else 0)
    elif vector is int32s:
        return splat(like, INT32_MAX if operation is Min else INT32_MIN)
    elif vector is int64s:
        return splat(like, INT64_MAX if operation is Min else INT64_MIN)
    else:
        return splat(like, INFINITY if operation is Min else -INFINITY)


cdef inline vector term(operation* how, vector x) noexcept nogil:
    if operation is Squares:
        return x * x
    elif operation is Magnitudes and vector in reals:
        return above(-x, x)
    elif operation is Numbers:
        return where_equal(x, x, x, splat(&x, 0))
    else:
        return x


cdef inline vector join(operation* how, vector a, vector b) noexcept nogil:
    """Combine two partial results."""
    if operation is Prod:
        return a * b
    elif operation in addition:
        return a + b
    elif vector not in reals:
        return where_greater(a, b, b, a) if operation is Min else where_greater(a, b, a, b)
    elif operation is Peak:
        return above(a, b)
    elif operation is Max:  # max(a, b) and max(b, a) agree unless one is NaN, which `or` keeps.
        return either(above(a, b), above(b, a))
    else:
        return either(below(a, b), below(b, a))


cdef inline vector join_lanes(operation* how, vector v, int64_t n) noexcept nogil:
    """Combine the first n lanes and leave the result in each. The rest must hold the identity."""
    cdef int step
    for step in range(6):
        if 1 << step >= lanes(&v) or 1 << step >= n:
            break
        v = join(how, v, exchange(v, 1 << step))
    return v


cdef inline vector join_four(operation* how, vector* x, int64_t step) noexcept nogil:
    """Combine four vectors, `step` elements apart, as a tree: its branches run side by side."""
    cdef vector a = join(how, term(how, x[0]), term(how, at(x, step)[0]))
    cdef vector b = join(how, term(how, at(x, 2 * step)[0]), term(how, at(x, 3 * step)[0]))
    return join(how, a, b)


cdef inline vector fold_row(operation* how, vector* x, int64_t n) noexcept nogil:
    """Reduce n contiguous elements, leaving the result in the first n lanes.

    Three levels of partial sums keep the rounding error of 32K floats to a few ULP.
    """
    cdef int64_t width = lanes(x), i = 0, stop
    cdef vector start = identity(how, x), total = start, part
    if n <= width:
        return join_lanes(how, term(how, load_some(x, n, start)), n)
    while n - i >= 8 * width:
        stop = min(n, i + 128 * width) - 8 * width
        part = start
        while i <= stop:
            part = join(how, part, join(
                how, join_four(how, at(x, i), width), join_four(how, at(x, i + 4 * width), width)
            ))
            i += 8 * width
        total = join(how, total, part)
    if n - i >= 4 * width:
        total = join(how, total, join_four(how, at(x, i), width))
        i += 4 * width
    while n - i >= width:
        total = join(how, total, term(how, at(x, i)[0]))
        i += width
    if i < n:
        total = join(how, total, term(how, load_some(at(x, i), n - i, start)))
    return join_lanes(how, total, width)
