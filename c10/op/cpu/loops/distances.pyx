"""Distances, from the points' differences or, for long points and p = 2, from a matrix product.

|a|**2 - 2 a.b + |b|**2 cancels where two points are much nearer to each other than to the origin,
and its terms may be out of range. Such pairs are few, and are measured again by their differences.
"""

from libc.math cimport sqrt, sqrtf

from c10.guts.dtype cimport FLOAT32
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.elementary cimport magnitude, with_sign
from c10.op.cpu.loops.reduction cimport NORM, finish, fold_loop
from c10.op.cpu.loops.squares cimport is_in_range

cdef enum:
    CANCELLATION = 32  # the most by which the terms may exceed their sum
    STRETCH = 64  # pairs that are searched together for those to measure again


cdef inline bint take_root(real* out, real square, bint holds) noexcept nogil:
    """Return whether the pair must be measured again, in which case it gets -1."""
    cdef real root = sqrtf(square) if real is float else sqrt(square)
    holds &= is_in_range(square)
    out[0] = root if holds else <real>-1
    return not holds


cdef inline bint from_products(real* out, real own, const real* others, int64_t n) noexcept nogil:
    cdef real terms, square
    cdef int64_t i
    cdef int doubtful = 0
    for i in range(n):
        terms = own + others[i]
        square = terms - (out[i] + out[i])
        doubtful |= take_root(out + i, square, square * <real>CANCELLATION > terms)
    return doubtful


cdef inline bint from_columns(
    const Distances* job, real* out, const real* point, const real* others, int64_t n
) noexcept nogil:
    cdef real squares[STRETCH]
    cdef real d
    cdef int64_t i, k
    cdef int doubtful = 0
    for k in range(job.length):
        for i in range(n):
            d = point[k] - others[k * job.columns + i]
            squares[i] = squares[i] + d * d if k else d * d
    for i in range(n):
        doubtful |= take_root(out + i, squares[i], True)
    return doubtful


cdef inline void fold_columns(
    const Distances* job, real* out, const real* point, const real* others, int64_t n, bint adds
) noexcept nogil:
    """The sum or the largest of the sizes of the differences."""
    cdef real folded[STRETCH]
    cdef real d
    cdef int64_t i, k
    for i in range(n):
        folded[i] = 0
    for k in range(job.length):
        for i in range(n):
            d = magnitude(point[k] - others[k * job.columns + i])
            folded[i] = folded[i] + d if adds else d if (d > folded[i]) | (d != d) else folded[i]
    for i in range(n):
        out[i] = folded[i]


cdef inline void by_differences(
    const Distances* job, real* out, const real* a, const real* b, real* scratch
) noexcept nogil:
    cdef int64_t i, n = job.length
    for i in range(n):
        scratch[i] = a[i] - b[i]
    fold_loop(NORM, job.dtype, False)(scratch, n, 1, n, out, NULL)
    finish(NORM, out, job.dtype, 1, n, 1, True)


cdef inline void finish_row(const Distances* job, int64_t row, real* scratch) noexcept nogil:
    cdef real* out = <real*>job.out + row * job.columns
    cdef const real* point = <const real*>job.first + row * job.length
    cdef bint doubtful
    cdef int64_t start = 0, n, i
    while start < job.columns:
        n = min(<int64_t>STRETCH, job.columns - start)
        doubtful = False
        if job.p == 1:
            fold_columns(job, out + start, point, <real*>job.transposed + start, n, True)
        elif job.p != 2:
            fold_columns(job, out + start, point, <real*>job.transposed + start, n, False)
        elif job.transposed == NULL:
            doubtful = from_products(
                out + start, (<const real*>job.first_squares)[row],
                <const real*>job.second_squares + start, n,
            )
        elif n == STRETCH:  # With a constant count, the sums stay in registers.
            doubtful = from_columns(job, out + start, point, <real*>job.transposed + start, STRETCH)
        else:
            doubtful = from_columns(job, out + start, point, <real*>job.transposed + start, n)
        if doubtful:
            for i in range(start, start + n):
                if out[i] < 0:
                    by_differences(
                        job, out + i, point, <const real*>job.second + i * job.length, scratch
                    )
        start += n


cdef void finish_distances(
    const Distances* job, int64_t begin, int64_t end, void* scratch
) noexcept nogil:
    cdef int64_t row
    for row in range(begin, end):
        if job.dtype == FLOAT32:
            finish_row(job, row, <float*>scratch)
        else:
            finish_row(job, row, <double*>scratch)


cdef inline void add_row(
    const Distances* job, real* into, const char* grads, int64_t row, int64_t start, int64_t n,
    bint all_count,
) noexcept nogil:
    cdef const real* grad = <const real*>grads + row * job.columns + start
    cdef const real* distance = <const real*>job.out + row * job.columns + start
    cdef const real* others = <const real*>job.transposed + start
    cdef real d, own, sign
    cdef int64_t i, k, columns = job.columns
    for k in range(job.length):
        own = (<const real*>job.first)[row * job.length + k]
        for i in range(n):
            d = others[i] - own
            sign = with_sign(<real>1, d) if magnitude(d) > 0 else <real>0
            if not all_count:
                sign = sign if magnitude(d) == distance[i] else <real>0
            into[i] = multiply_add(grad[i], sign, into[i])
        into, others = into + <int>STRIPE, others + columns


cdef inline void add_rows(
    const Distances* job, real* into, const char* grad, int64_t rows, int64_t start, int64_t n
) noexcept nogil:
    cdef int64_t row
    for row in range(rows):
        if job.p == 1:
            add_row(job, into, grad, row, start, n, True)
        else:
            add_row(job, into, grad, row, start, n, False)


cdef void add_gradients(
    const Distances* job, char* into, const char* grad, int64_t rows, int64_t start, int64_t n
) noexcept nogil:
    if job.dtype == FLOAT32:
        add_rows(job, <float*>into, grad, rows, start, n)
    else:
        add_rows(job, <double*>into, grad, rows, start, n)
