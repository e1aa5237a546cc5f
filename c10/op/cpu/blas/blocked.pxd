# Factorisations in place. A function that gives a bint gives false if memory ran out.

from libc.stdint cimport int32_t, int64_t

from c10.op.cpu.loops.matrix cimport Matrix

cdef enum:  # beside 0 and the positive codes of LAPACK's `info`
    NO_MEMORY = -1000
    NOT_FINITE = -1001
    TOO_LARGE = -1002  # for a workspace that is counted in 32 bits
    BAD_SWAP = -1003

# Room for temporary matrices: the thread's workspace while that lasts, then blocks from malloc.
cdef struct Scratch:
    char* next
    int64_t left
    void* blocks  # each begins with the address of the one before
    bint failed

cdef Scratch new_scratch() noexcept nogil
cdef void release(Scratch* scratch) noexcept nogil
# With dense rows. Check `failed` before using it.
cdef Matrix take(Scratch* scratch, int dtype, int m, int n) noexcept nogil

# Of the shape of `into`, which may have no data.
cdef void copy(Matrix into, Matrix source) noexcept nogil
# These two take dense rows or dense columns.
cdef void set_diagonal(Matrix a, double value) noexcept nogil  # and clear the rest
cdef void clear_below_diagonal(Matrix a) noexcept nogil
# out = a @ b, or if `subtracts`, out -= a @ b. The sizes are those of `out`, and `a.n`.
cdef bint product(Matrix out, Matrix a, Matrix b, bint subtracts) noexcept nogil

# These write matrices with dense rows. Swaps count rows from 1, as LAPACK's do.
cdef bint solve_triangle(Matrix a, Matrix x, bint lower, bint unit) noexcept nogil
cdef bint solve_lu(Matrix factors, const int32_t* swaps, Matrix x, bint adjoint) noexcept nogil
# Each returns NO_MEMORY, 0 or the position, from 1, of the first pivot that failed.
cdef int factor_lu(Scratch* scratch, Matrix a, int32_t* swaps) noexcept nogil
cdef int factor_cholesky(Matrix a) noexcept nogil  # leaves rubbish below the diagonal

# Leaves R, and beneath it the reflectors whose product is Q, in a matrix with dense columns.
cdef bint factor_qr(Scratch* scratch, Matrix a, Matrix scales) noexcept nogil

cdef enum Turn:
    BY_Q
    BY_Q_TRANSPOSED
    IDENTITY_BY_Q  # whose zeros need no work

cdef bint turn(
    Scratch* scratch, Matrix reflectors, Matrix scales, Matrix x, Turn how
) noexcept nogil


cdef inline Matrix take_columns(Scratch* scratch, int dtype, int m, int n) noexcept nogil:
    cdef Matrix rows = take(scratch, dtype, n, m)
    return Matrix(rows.data, dtype, m, n, 1, rows.row, 0)
