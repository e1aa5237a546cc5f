"""Eigenvalues, singular values and L D L^T.

LAPACK reduces a matrix to tridiagonal or bidiagonal form and solves that problem, which is real
even for a complex matrix. `apply_q` does the back-transformation by reflectors. LAPACK's routines
are called by pointer, so one code path serves every dtype.
"""

from libc.math cimport frexp, isfinite, ldexp
from libc.stdint cimport INT32_MAX, int64_t

from c10.guts.dtype cimport DType, is_complex
from c10.op.cpu.blas.blocked cimport (
    BAD_SWAP, BY_Q, NO_MEMORY, NOT_FINITE, TOO_LARGE, apply_q, clear_below_diagonal, conjugate,
    copy, factor_qr, routine, set_diagonal, take, take_columns, take_work,
)
from c10.op.cpu.blas.routines cimport (
    BDSDC, GEBRD, HETRD, HETRF, HETRS, STEDC, SYTRF, SYTRS, Bdsdc, Gebrd, Hetrd, Stedc, Sytrf,
    Sytrs, flag,
)
from c10.op.cpu.loops.elimination cimport largest_size
from c10.op.cpu.loops.matrix cimport as_real, beyond, get, part, put, transposed

cdef enum:
    BLOCK = 32  # workspace for each row and column that lets a routine use its blocked form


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
        size = largest_size(as_real(beyond(a, j * lower, j)))
        if not isfinite(size):
            return False
        most = max(most, size)
    frexp(most, exponent)
    if -30 < exponent[0] < 30:
        exponent[0] = 0
    rescale(as_real(a), -exponent[0])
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
    cdef Matrix found = take_columns(scratch, values.dtype, n, n * wanted)
    cdef Matrix beside = take_columns(scratch, values.dtype, n, 1)
    cdef Matrix scales = take_columns(scratch, dtype, n, 1)
    cdef char* work = take(scratch, dtype, 1, room).data
    cdef char* integers = take(scratch, DType.INT32, 1, integer_room).data
    cdef int pitch = <int>a.column, found_pitch = <int>found.column
    if scratch.failed:
        return NO_MEMORY
    copy(a, lower)
    if not bring_in_range(a, True, &exponent):
        return NOT_FINITE
    (<Hetrd>routine(HETRD, dtype))(
        "L", &n, a.data, &pitch, values.data, beside.data, scales.data, work, &room, &info, 1
    )
    (<Stedc>routine(STEDC, values.dtype))(
        <flag>"I" if wanted else <flag>"N", &n, values.data, beside.data, found.data,
        &found_pitch, work, &room, integers, &integer_room, &info, 1,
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
    cdef Matrix left = take_columns(scratch, values.dtype, k, k * wanted)
    cdef Matrix right = take_columns(scratch, values.dtype, k, k * wanted)
    cdef Matrix beside = take_columns(scratch, values.dtype, k, 1)
    cdef Matrix of_u = take_columns(scratch, dtype, k, 1), of_v = take_columns(scratch, dtype, k, 1)
    cdef int room = <int>needed, pitch = <int>a.column, inner_pitch = <int>left.column
    cdef char* work = take(scratch, dtype, 1, room).data
    cdef char* integers = take(scratch, DType.INT32, 1, 8 * k).data
    if scratch.failed:
        return NO_MEMORY
    (<Gebrd>routine(GEBRD, dtype))(
        &a.m, &a.n, a.data, &pitch, values.data, beside.data, of_u.data, of_v.data, work, &room,
        &info,
    )
    (<Bdsdc>routine(BDSDC, values.dtype))(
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
    conjugate(of_v)  # These reflectors act on the transpose of Vh.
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
        by_qr = max(m, n) >= 17LL * min(m, n) // 9 if is_complex(source.dtype) else m > n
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


cdef int factor_ldl(
    Scratch* scratch, Matrix lower, bint hermitian, Matrix packed, int32_t* pivots
) noexcept nogil:
    cdef Matrix a = take_columns(scratch, lower.dtype, lower.n, lower.n)
    cdef Matrix work = take_work(scratch, a.dtype, a.n)
    cdef int info, pitch = <int>a.column
    if scratch.failed:
        return NO_MEMORY
    copy(a, lower)
    (<Sytrf>routine(HETRF if hermitian else SYTRF, a.dtype))(
        "L", &a.n, a.data, &pitch, pivots, work.data, &work.n, &info, 1
    )
    copy(packed, a)
    clear_below_diagonal(transposed(packed))
    return info


cdef int solve_ldl(
    Scratch* scratch, Matrix packed, bint hermitian, Matrix pivots, Matrix b, Matrix x
) noexcept nogil:
    cdef int i, info, n = packed.n
    cdef Matrix a = take_columns(scratch, x.dtype, n, n)
    cdef Matrix found = take_columns(scratch, x.dtype, n, x.n)
    cdef int32_t* own = <int32_t*>take(scratch, DType.INT32, 1, n).data
    cdef int pitch = <int>a.column
    cdef bint is_half = False  # whether the last pivot was the first of a block of two
    if scratch.failed:
        return NO_MEMORY
    # LAPACK trusts the pivots, so they are checked in a copy that no other thread can change.
    for i in range(n):
        own[i] = (<int32_t*>pivots.data)[i * pivots.row]
        if not (own[i] and -n <= own[i] <= n) or is_half and own[i] != own[i - 1]:
            return BAD_SWAP
        is_half = own[i] < 0 and not is_half
    if is_half:
        return BAD_SWAP
    copy(a, packed)
    copy(found, b)
    (<Sytrs>routine(HETRS if hermitian else SYTRS, x.dtype))(
        "L", &n, &x.n, a.data, &pitch, own, found.data, &pitch, &info, 1
    )
    copy(x, found)
    return 0
