"""LAPACK's routines, bound by pointer. The two precisions differ only in the size of an element."""

from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from c10.guts.dtype cimport DType, itemsize
from c10.guts.scalar cimport load_scalar, real_scalar, store_scalar
from c10.op.cpu.driver cimport copy_strided
from c10.op.cpu.loops.elimination cimport GENERAL, UNIT_UPPER


# Fortran takes everything by address, and then the length of each string.
ctypedef const char* flag
ctypedef void (*Getrf)(int*, int*, void*, int*, int*, int*) noexcept nogil
ctypedef void (*Getrs)(
    flag, int*, int*, void*, int*, int*, void*, int*, int*, size_t
) noexcept nogil
ctypedef void (*Trsm)(
    flag, flag, flag, flag, int*, int*, void*, void*, int*, void*, int*,
    size_t, size_t, size_t, size_t,
) noexcept nogil
ctypedef void (*Potrf)(flag, int*, void*, int*, int*, size_t) noexcept nogil
ctypedef void (*Syevd)(
    flag, flag, int*, void*, int*, void*, void*, int*, int*, int*, int*, size_t, size_t
) noexcept nogil
ctypedef void (*Gesdd)(
    flag, int*, int*, void*, int*, void*, void*, int*, void*, int*, void*, int*, int*, int*, size_t
) noexcept nogil
ctypedef void (*Geqrf)(int*, int*, void*, int*, void*, void*, int*, int*) noexcept nogil
ctypedef void (*Orgqr)(int*, int*, int*, void*, int*, void*, void*, int*, int*) noexcept nogil

cdef enum:
    GETRF, GETRS, TRSM, POTRF, SYEVD, GESDD, GEQRF, ORGQR, ROUTINES

cdef enum:
    BLOCK = 64  # workspace for each column that lets a routine use its blocked form

cdef void* routines[2][ROUTINES]


cdef int prepare_lapack() except -1:
    from c10.cpu import openblas  # It needs ctypes, which the first tensor should not wait for.
    if routines[1][ROUTINES - 1] == NULL:
        for precision, letter in enumerate("sd"):
            for i, name in enumerate("getrf getrs trsm potrf syevd gesdd geqrf orgqr".split()):
                routines[precision][i] = <void*><size_t>openblas.address(f"{letter}{name}_")
    openblas.use_one_thread()
    return 0


cdef inline void* routine(int which, int dtype) noexcept nogil:
    return routines[dtype == DType.FLOAT64][which]


cdef struct Scratch:
    char* block
    char* next
    int size


cdef bint reserve(Scratch* scratch, int dtype, int64_t elements) noexcept nogil:
    """Zeroed room for elements, an int counting as one."""
    scratch.size = itemsize(dtype)
    scratch.block = scratch.next = <char*>calloc(elements + 1, scratch.size)
    return scratch.block != NULL


cdef inline char* take(Scratch* scratch, int64_t elements) noexcept nogil:
    scratch.next += elements * scratch.size
    return scratch.next - elements * scratch.size


cdef inline Matrix take_matrix(Scratch* scratch, int m, int n) noexcept nogil:
    return Matrix(take(scratch, <int64_t>m * n), 1, m, 0)


cdef void copy(int dtype, const Matrix* into, const Matrix* source, int m, int n) noexcept nogil:
    cdef int64_t[2] sizes = [m, n]
    if into.data != NULL:
        copy_strided(into.data, dtype, &into.row, source.data, dtype, &source.row, sizes, 2)


cdef inline char* element(int dtype, const Matrix* matrix, int64_t i, int64_t j) noexcept nogil:
    return matrix.data + (i * matrix.row + j * matrix.column) * itemsize(dtype)


cdef void clear_below_diagonal(int dtype, const Matrix* dense, int m, int n) noexcept nogil:
    cdef int j
    for j in range(min(n, m - 1)):
        memset(element(dtype, dense, j + 1, j), 0, <size_t>(m - j - 1) * itemsize(dtype))


cdef bint is_finite(int dtype, const Matrix* dense, int m, int n, bint lower) noexcept nogil:
    """The iterative routines may never finish on a NaN."""
    cdef int i, j
    for j in range(n):
        for i in range(j if lower else 0, m):
            if not isfinite(load_scalar(element(dtype, dense, i, j), dtype).real):
                return False
    return True


cdef int lapack_solve(
    int dtype, Form form, const Matrix* a, const Matrix* b, const Matrix* x, int n, int k
) noexcept nogil:
    cdef Scratch scratch
    cdef int i, info = 0, unused
    cdef double one
    if not reserve(&scratch, dtype, <int64_t>n * (<int64_t>n + k + 1)):
        return NO_MEMORY
    cdef Matrix factors = take_matrix(&scratch, n, n), solution = take_matrix(&scratch, n, k)
    cdef int* swaps = <int*>take(&scratch, n)
    store_scalar(&one, dtype, real_scalar(1))
    copy(dtype, &factors, a, n, n)
    if b.data != NULL:
        copy(dtype, &solution, b, n, k)
    else:
        for i in range(n):
            store_scalar(element(dtype, &solution, i, i), dtype, real_scalar(1))
    if form == GENERAL:
        (<Getrf>routine(GETRF, dtype))(&n, &n, factors.data, &n, swaps, &info)
        (<Getrs>routine(GETRS, dtype))(
            "N", &n, &k, factors.data, &n, swaps, solution.data, &n, &unused, 1
        )
    else:
        (<Trsm>routine(TRSM, dtype))(
            "L", "U", "N", <flag>"U" if form == UNIT_UPPER else <flag>"N", &n, &k, &one,
            factors.data, &n, solution.data, &n, 1, 1, 1, 1,
        )
    copy(dtype, x, &solution, n, k)
    free(scratch.block)
    return info


cdef int lapack_lu(
    int dtype, const Matrix* a, const Matrix* factors, int32_t* swaps, int m, int n
) noexcept nogil:
    cdef Scratch scratch
    cdef int info = 0
    if not reserve(&scratch, dtype, <int64_t>m * n):
        return NO_MEMORY
    cdef Matrix dense = take_matrix(&scratch, m, n)
    copy(dtype, &dense, a, m, n)
    (<Getrf>routine(GETRF, dtype))(&m, &n, dense.data, &m, <int*>swaps, &info)
    copy(dtype, factors, &dense, m, n)
    free(scratch.block)
    return info


cdef int lapack_pivots(int dtype, const Matrix* a, double* pivots, int n) noexcept nogil:
    cdef Scratch scratch
    cdef int i, info = 0
    if not reserve(&scratch, dtype, <int64_t>n * (n + 1)):
        return NO_MEMORY
    cdef Matrix dense = take_matrix(&scratch, n, n)
    cdef int* swaps = <int*>take(&scratch, n)
    copy(dtype, &dense, a, n, n)
    (<Getrf>routine(GETRF, dtype))(&n, &n, dense.data, &n, swaps, &info)
    for i in range(n):
        pivots[i] = load_scalar(element(dtype, &dense, i, i), dtype).real
        pivots[i] *= 1 if swaps[i] == i + 1 else -1
    free(scratch.block)
    return info


cdef int lapack_cholesky(int dtype, const Matrix* a, const Matrix* factor, int n) noexcept nogil:
    cdef Scratch scratch
    cdef int i, info = 0
    if not reserve(&scratch, dtype, <int64_t>n * n):
        return NO_MEMORY
    cdef Matrix dense = take_matrix(&scratch, n, n)
    copy(dtype, &dense, a, n, n)
    (<Potrf>routine(POTRF, dtype))("U", &n, dense.data, &n, &info, 1)
    for i in range(n):  # OpenBLAS lets a NaN pass for positive
        if not info and not load_scalar(element(dtype, &dense, i, i), dtype).real > 0:
            info = i + 1
    clear_below_diagonal(dtype, &dense, n, n)
    copy(dtype, factor, &dense, n, n)
    free(scratch.block)
    return info


cdef int lapack_eigh(
    int dtype, const Matrix* a, char* values, const Matrix* vectors, int n
) noexcept nogil:
    cdef Scratch scratch
    cdef bint wanted = vectors.data != NULL
    cdef int64_t needed = 1 + <int64_t>n * (6 + BLOCK + 2 * <int64_t>n * wanted)
    cdef int info = NOT_FINITE, room = <int>needed, integer_room = 3 + 5 * n
    if needed > INT32_MAX:
        return TOO_LARGE
    if not reserve(&scratch, dtype, <int64_t>n * n + needed + integer_room):
        return NO_MEMORY
    cdef Matrix dense = take_matrix(&scratch, n, n)
    cdef char* work = take(&scratch, room)
    copy(dtype, &dense, a, n, n)
    if is_finite(dtype, &dense, n, n, True):
        (<Syevd>routine(SYEVD, dtype))(
            <flag>"V" if wanted else <flag>"N", "L", &n, dense.data, &n, values, work, &room,
            <int*>take(&scratch, integer_room), &integer_room, &info, 1, 1,
        )
        copy(dtype, vectors, &dense, n, n)
    free(scratch.block)
    return info


cdef int lapack_svd(
    int dtype, const Matrix* a, const Matrix* u, char* values, const Matrix* vh, int m, int n,
    bint full,
) noexcept nogil:
    cdef Scratch scratch
    cdef bint wanted = u.data != NULL
    cdef int64_t least = min(m, n)
    cdef int columns = (m if full else least) * wanted, rows = (n if full else least) * wanted
    cdef int64_t needed = least * (4 * least * wanted + 10) + (<int64_t>m + n) * BLOCK
    cdef int info = NOT_FINITE, room = <int>needed, leading = max(rows, 1)
    if needed > INT32_MAX:
        return TOO_LARGE
    if not reserve(
        &scratch, dtype, <int64_t>m * (
            <int64_t>n + columns
        ) + <int64_t>rows * n + needed + 8 * least
    ):
        return NO_MEMORY
    cdef Matrix dense = take_matrix(&scratch, m, n)
    cdef Matrix left = take_matrix(&scratch, m, columns), right = take_matrix(&scratch, rows, n)
    cdef char* work = take(&scratch, room)
    copy(dtype, &dense, a, m, n)
    if is_finite(dtype, &dense, m, n, False):
        (<Gesdd>routine(GESDD, dtype))(
            <flag>"N" if not wanted else <flag>"A" if full else <flag>"S", &m, &n, dense.data, &m,
            values, left.data, &m, right.data, &leading, work, &room,
            <int*>take(&scratch, 8 * least), &info, 1,
        )
        copy(dtype, u, &left, m, columns)
        copy(dtype, vh, &right, rows, n)
    free(scratch.block)
    return info


cdef int lapack_qr(
    int dtype, const Matrix* a, const Matrix* q, const Matrix* r, int m, int n, int rank
) noexcept nogil:
    cdef Scratch scratch
    cdef int info = 0, least = min(m, n), width = max(n, rank)
    cdef int room = <int>min(<int64_t>width * BLOCK, INT32_MAX)
    if not reserve(&scratch, dtype, <int64_t>m * width + <int64_t>rank * n + least + room):
        return NO_MEMORY
    cdef Matrix dense = take_matrix(&scratch, m, width), upper = take_matrix(&scratch, rank, n)
    cdef char* scales = take(&scratch, least)
    cdef char* work = take(&scratch, room)
    copy(dtype, &dense, a, m, n)
    (<Geqrf>routine(GEQRF, dtype))(&m, &n, dense.data, &m, scales, work, &room, &info)
    copy(dtype, &upper, &dense, rank, n)
    clear_below_diagonal(dtype, &upper, rank, n)
    copy(dtype, r, &upper, rank, n)
    if q.data != NULL:
        (<Orgqr>routine(ORGQR, dtype))(
            &m, &rank, &least, dense.data, &m, scales, work, &room, &info
        )
        copy(dtype, q, &dense, m, rank)
    free(scratch.block)
    return info
