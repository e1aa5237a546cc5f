"""Elimination on small matrices. A row is padded to a constant width, and so is a few vectors."""

from libc.math cimport fabs, sqrt

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.arithmetic cimport multiply_add, real

cdef extern from *:
    """
    /* The width is an argument, and must become a constant. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """

cdef enum Job:
    SOLVE
    PIVOTS
    CHOLESKY


cdef struct Problem:
    Job job
    Form form
    int n
    int k
    const Matrix* a
    const Matrix* b
    const Matrix* out
    double* pivots


cdef inline void load(
    real* rows, const Matrix* matrix, int count, int length, bint upper, int width
) noexcept nogil:
    cdef const real* data = <const real*>matrix.data
    cdef int i, j
    for i in range(count):
        for j in range(width):
            rows[i * width + j] = 0
    for i in range(count):
        if data == NULL:
            rows[i * width + i] = 1
        else:
            for j in range(i if upper else 0, length):
                rows[i * width + j] = data[i * matrix.row + j * matrix.column]


cdef inline void store(
    const real* rows, const Matrix* matrix, int count, int length, bint upper, int width
) noexcept nogil:
    cdef real* data = <real*>matrix.data
    cdef int i, j
    for i in range(count):
        for j in range(length):
            data[i * matrix.row + j * matrix.column] = 0 if upper and j < i else rows[i * width + j]


cdef inline void take_row(real* copy, real* row, real factor, int width) noexcept nogil:
    """Scale a row, and keep a copy that the compiler knows to overlap no other."""
    cdef int j
    for j in range(width):
        copy[j] = row[j] * factor
    for j in range(width):
        row[j] = copy[j]


cdef inline void subtract_row(real* row, const real* other, real factor, int width) noexcept nogil:
    cdef int j
    for j in range(width):
        row[j] = multiply_add(-factor, other[j], row[j])


cdef inline void exchange(real* rows, int i, int k, real* new_k, int width) noexcept nogil:
    cdef real old_k[SMALL]
    cdef int j
    take_row(&old_k[0], rows + k * width, 1, width)
    take_row(new_k, rows + i * width, 1, width)
    for j in range(width):
        rows[i * width + j] = old_k[j]
    for j in range(width):
        rows[k * width + j] = new_k[j]


cdef inline int eliminate(real* a, real* b, const Problem* problem, int width) noexcept nogil:
    """Make `a` upper triangular, with partial pivoting, and do the same to the rows of `b`."""
    cdef real a_row[SMALL]
    cdef real b_row[SMALL]
    cdef real largest, size, pivot, factor
    cdef int i, k, best, info = 0, n = problem.n
    for k in range(n):
        best, largest = k, fabs(a[k * width + k])
        for i in range(k + 1, n):
            size = fabs(a[i * width + k])
            best, largest = i if size > largest else best, size if size > largest else largest
        pivot = a[best * width + k]
        exchange(a, best, k, &a_row[0], width)
        if b != NULL:
            exchange(b, best, k, &b_row[0], width)
        else:
            problem.pivots[k] = pivot if best == k else -pivot
        if pivot == 0:
            info = info or k + 1
            continue
        for i in range(k + 1, n):
            factor = a[i * width + k] / pivot
            subtract_row(a + i * width, &a_row[0], factor, width)
            if b != NULL:
                subtract_row(b + i * width, &b_row[0], factor, width)
    return info


cdef inline void substitute(const real* a, real* b, const Problem* problem, int width) noexcept nogil:
    cdef real solved[SMALL]
    cdef real scale = 1
    cdef int i, k
    for k in range(problem.n - 1, -1, -1):
        if problem.form != UNIT_UPPER:
            scale = 1 / a[k * width + k]
        take_row(&solved[0], b + k * width, scale, width)
        for i in range(k):
            subtract_row(b + i * width, &solved[0], a[i * width + k], width)


cdef inline int factor_symmetric(real* a, int n, int width) noexcept nogil:
    cdef real row[SMALL]
    cdef real root
    cdef int i, k
    for k in range(n):
        if not a[k * width + k] > 0:
            return k + 1
        root = sqrt(a[k * width + k])
        take_row(&row[0], a + k * width, 1 / root, width)
        for i in range(k + 1, n):
            subtract_row(a + i * width, &row[0], a[k * width + i], width)
        a[k * width + k] = root
    return 0


cdef inline int run_at_width(real* a, real* b, const Problem* problem, int width) noexcept nogil:
    cdef int n = problem.n, info = 0
    load(a, problem.a, n, n, problem.form != GENERAL, width)
    if problem.job == PIVOTS:
        return eliminate(a, <real*>NULL, problem, width)
    if problem.job == CHOLESKY:
        info = factor_symmetric(a, n, width)
        store(a, problem.out, n, n, True, width)
        return info
    load(b, problem.b, n, problem.k, False, width)
    if problem.form == GENERAL:
        info = eliminate(a, b, problem, width)
    substitute(a, b, problem, width)
    store(b, problem.out, n, problem.k, False, width)
    return info


cdef int run_typed(real* unused, const Problem* problem) noexcept nogil:
    cdef real a[SMALL * SMALL]
    cdef real b[SMALL * SMALL]
    cdef int size = max(problem.n, problem.k)
    if size <= 4:
        return run_at_width(&a[0], &b[0], problem, 4)
    if size <= 8:
        return run_at_width(&a[0], &b[0], problem, 8)
    return run_at_width(&a[0], &b[0], problem, SMALL)


cdef inline int run(int dtype, Problem problem) noexcept nogil:
    if dtype == DType.FLOAT32:
        return run_typed(<float*>NULL, &problem)
    return run_typed(<double*>NULL, &problem)


cdef int small_solve(
    int dtype, Form form, const Matrix* a, const Matrix* b, const Matrix* x, int n, int k
) noexcept nogil:
    return run(dtype, Problem(SOLVE, form, n, k, a, b, x, NULL))


cdef int small_pivots(int dtype, const Matrix* a, double* pivots, int n) noexcept nogil:
    return run(dtype, Problem(PIVOTS, GENERAL, n, 0, a, NULL, NULL, pivots))


cdef int small_cholesky(int dtype, const Matrix* a, const Matrix* factor, int n) noexcept nogil:
    return run(dtype, Problem(CHOLESKY, UPPER, n, 0, a, NULL, factor, NULL))
