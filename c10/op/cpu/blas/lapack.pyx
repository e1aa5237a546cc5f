"""Eigenvalues and singular values.

LAPACK reduces a matrix to tridiagonal or bidiagonal form and solves that problem. The
back-transformation by reflectors is done here, on c10's thread pool. LAPACK's routines are called
by pointer, so one code path serves both precisions.
"""

from libc.math cimport frexp, isfinite, ldexp
from libc.stdint cimport INT32_MAX, int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.blas.blocked cimport (
    BY_Q, NO_MEMORY, NOT_FINITE, TOO_LARGE, clear_below_diagonal, copy, factor_qr, set_diagonal,
    take, take_columns, apply_q,
)
from c10.op.cpu.loops.elimination cimport largest_size
from c10.op.cpu.loops.matrix cimport beyond, get, part, put, transposed

# Fortran takes everything by address, and then the length of each string.
ctypedef const char* flag
ctypedef void (*Sytrd)(
    flag, int*, void*, int*, void*, void*, void*, void*, int*, int*, size_t
) noexcept nogil
ctypedef void (*Stedc)(
    flag, int*, void*, void*, void*, int*, void*, int*, void*, int*, int*, size_t
) noexcept nogil
ctypedef void (*Gebrd)(
    int*, int*, void*, int*, void*, void*, void*, void*, void*, int*, int*
) noexcept nogil
ctypedef void (*Bdsdc)(
    flag, flag, int*, void*, void*, void*, int*, void*, int*, void*, void*, void*, void*, int*,
    size_t, size_t,
) noexcept nogil

cdef enum:
    SYTRD, STEDC, GEBRD, BDSDC, ROUTINES

cdef enum:
    BLOCK = 32  # workspace for each row and column that lets a routine use its blocked form

cdef void* routines[2][ROUTINES]


cdef int prepare_lapack() except -1:
    from c10.cpu import openblas  # Imported late, because ctypes would slow the first tensor.
    if routines[1][ROUTINES - 1] == NULL:
        for precision, letter in enumerate("sd"):
            for i, name in enumerate(("sytrd", "stedc", "gebrd", "bdsdc")):
                routines[precision][i] = <void*><size_t>openblas.address(f"{letter}{name}_")
    openblas.use_one_thread()
    return 0


cdef inline void* routine(int which, Matrix a) noexcept nogil:
    return routines[a.dtype == DType.FLOAT64][which]


cdef void rescale(Matrix a, int exponent) noexcept nogil:
    cdef int i, j
    for j in range(a.n if exponent else 0):
        for i in range(a.m):
            put(a, i, j, ldexp(get(a, i, j), exponent))


cdef bint bring_in_range(Matrix a, bint lower, int* exponent) noexcept nogil:
    """Divide by 2 ** exponent so that squares neither overflow nor underflow.

    Returns false if an element is not finite, since LAPACK's iterations might then never end.
    """
    cdef double size, most = 0
    cdef int j
    for j in range(a.n):
        size = largest_size(beyond(a, j * lower, j))
        if not isfinite(size):
            return False
        most = max(most, size)
    frexp(most, exponent)
    if -30 < exponent[0] < 30:
        exponent[0] = 0
    rescale(a, -exponent[0])
    return True


cdef int find_eigenvalues(
    Scratch* scratch, Matrix lower, Matrix values, Matrix vectors
) noexcept nogil:
    cdef bint wanted = vectors.data != NULL
    cdef int n = lower.n, dtype = lower.dtype, info = 0, exponent
    cdef int64_t needed = 1 + n * (BLOCK + <int64_t>n * wanted)
    if needed > INT32_MAX // 2:
        return TOO_LARGE
    cdef int room = <int>needed, integer_room = 3 + 5 * n
    cdef Matrix a = take_columns(scratch, dtype, n, n)
    cdef Matrix found = take_columns(scratch, dtype, n, n * wanted)
    cdef Matrix beside = take_columns(scratch, dtype, n, 1)
    cdef Matrix scales = take_columns(scratch, dtype, n, 1)
    cdef char* work = take(scratch, dtype, 1, room).data
    cdef char* integers = take(scratch, DType.INT32, 1, integer_room).data
    cdef int pitch = <int>a.column
    if scratch.failed:
        return NO_MEMORY
    copy(a, lower)
    if not bring_in_range(a, True, &exponent):
        return NOT_FINITE
    (<Sytrd>routine(SYTRD, a))(
        "L", &n, a.data, &pitch, values.data, beside.data, scales.data, work, &room, &info, 1
    )
    (<Stedc>routine(STEDC, a))(
        <flag>"I" if wanted else <flag>"N", &n, values.data, beside.data, found.data, &pitch, work,
        &room, integers, &integer_room, &info, 1,
    )
    rescale(values, exponent)
    copy(vectors, found)
    if wanted and not apply_q(scratch, beyond(a, 1, 0), scales, beyond(vectors, 1, 0), BY_Q):
        return NO_MEMORY
    return info


cdef int bidiagonalize(
    Scratch* scratch, Matrix a, Matrix values, Matrix u, Matrix vh
) noexcept nogil:
    """The SVD of a matrix with dense columns, which is overwritten."""
    cdef bint wanted = u.data != NULL, wide = a.m < a.n
    cdef int k = min(a.m, a.n), dtype = a.dtype, info = 0
    cdef int64_t needed = max((<int64_t>a.m + a.n) * min(k, BLOCK), k * (4 + 3LL * k * wanted))
    if needed > INT32_MAX - 64:
        return TOO_LARGE
    cdef Matrix left = take_columns(scratch, dtype, k, k * wanted)
    cdef Matrix right = take_columns(scratch, dtype, k, k * wanted)
    cdef Matrix beside = take_columns(scratch, dtype, k, 1)
    cdef Matrix of_u = take_columns(scratch, dtype, k, 1), of_v = take_columns(scratch, dtype, k, 1)
    cdef int room = <int>needed, pitch = <int>a.column, inner_pitch = <int>left.column
    cdef char* work = take(scratch, dtype, 1, room).data
    cdef char* integers = take(scratch, DType.INT32, 1, 8 * k).data
    if scratch.failed:
        return NO_MEMORY
    (<Gebrd>routine(GEBRD, a))(
        &a.m, &a.n, a.data, &pitch, values.data, beside.data, of_u.data, of_v.data, work, &room,
        &info,
    )
    (<Bdsdc>routine(BDSDC, a))(
        <flag>"L" if wide else <flag>"U", <flag>"I" if wanted else <flag>"N", &k, values.data,
        beside.data, left.data, &inner_pitch, right.data, &inner_pitch, NULL, NULL, work, integers,
        &info, 1, 1,
    )
    if not wanted:
        return info
    set_diagonal(u, 1)
    set_diagonal(vh, 1)
    copy(part(u, 0, 0, k, k), left)
    copy(part(vh, 0, 0, k, k), right)
    # The reflectors of the shorter side leave its first coordinate alone.
    if apply_q(scratch, beyond(a, wide, 0), of_u, beyond(u, wide, 0), BY_Q) and apply_q(
        scratch, beyond(transposed(a), not wide, 0), of_v, beyond(transposed(vh), not wide, 0), BY_Q
    ):
        return info
    return NO_MEMORY


cdef int through_triangle(
    Scratch* scratch, Matrix tall, bint wide, Matrix values, Matrix u, Matrix vh
) noexcept nogil:
    """The SVD by way of a QR factorisation. If `wide`, `tall` is the matrix's transpose."""
    cdef int k = tall.n
    cdef Matrix core = take_columns(scratch, tall.dtype, k, k)
    cdef Matrix scales = take_columns(scratch, tall.dtype, k, 1)
    cdef Matrix triangle = transposed(core) if wide else core
    cdef Matrix longer = transposed(vh) if wide else u
    if scratch.failed or not factor_qr(scratch, tall, scales):
        return NO_MEMORY
    copy(triangle, tall)
    clear_below_diagonal(triangle)
    if u.data == NULL:
        return bidiagonalize(scratch, core, values, u, vh)
    set_diagonal(longer, 1)
    cdef int info = bidiagonalize(scratch, core, values, part(u, 0, 0, k, k), part(vh, 0, 0, k, k))
    return info if info or apply_q(scratch, tall, scales, longer, BY_Q) else NO_MEMORY


cdef int find_singular_values(
    Scratch* scratch, Matrix source, Matrix values, Matrix u, Matrix vh
) noexcept nogil:
    cdef int m = source.m, n = source.n, info, exponent
    # Taking QR first is cheaper for a matrix far from square. With full_matrices, the two methods
    # complete U or V with different bases, so the method that matches PyTorch's result is used.
    cdef bint by_qr = 2 * <int64_t>max(m, n) > 3 * <int64_t>min(m, n)
    if u.data != NULL and max(u.n, vh.m) > min(m, n):
        by_qr = m > n
    if by_qr and m < n:
        source = transposed(source)
    cdef Matrix a = take_columns(scratch, source.dtype, source.m, source.n)
    if scratch.failed:
        return NO_MEMORY
    copy(a, source)
    if not bring_in_range(a, False, &exponent):
        return NOT_FINITE
    if by_qr:
        info = through_triangle(scratch, a, m < n, values, u, vh)
    else:
        info = bidiagonalize(scratch, a, values, u, vh)
    rescale(values, exponent)
    return info
