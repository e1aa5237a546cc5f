# Factorisations in place. Functions that return a bint return false if memory ran out.

from libc.stdint cimport int32_t, int64_t

from c10.op.cpu.blas.routines cimport Routine
from c10.op.cpu.loops.matrix cimport Matrix

cdef enum:  # errors, which share a return value with LAPACK's `info` (0 or positive)
    NO_MEMORY = -1000
    NOT_FINITE = -1001
    TOO_LARGE = -1002  # for a workspace that is counted in 32 bits
    BAD_SWAP = -1003

# Room for temporary matrices: the thread's workspace while that lasts, then blocks from malloc.
cdef struct Scratch:
    char* next
    int64_t left
    void* blocks  # a linked list: each block starts with the address of the previous one
    bint failed

cdef Scratch new_scratch() noexcept nogil
cdef void release(Scratch* scratch) noexcept nogil
# Allocate a temporary matrix with dense rows. Check `scratch.failed` before using it.
cdef Matrix take(Scratch* scratch, int dtype, int m, int n) noexcept nogil

# Load LAPACK. Must be called, with the GIL, before `routine` and any work on a complex matrix.
cdef int prepare_lapack() except -1
cdef void* routine(Routine which, int dtype) noexcept nogil
# A workspace that lets a routine use its blocked form on n columns. Its length is its `n`.
cdef Matrix take_work(Scratch* scratch, int dtype, int n) noexcept nogil

# Copy as many rows and columns as `into` has. Does nothing if `into` has no data.
cdef void copy(Matrix into, Matrix source) noexcept nogil
# The matrix of these two functions must have dense rows or dense columns.
cdef void set_diagonal(Matrix a, double value) noexcept nogil  # and set the other elements to zero
cdef void clear_below_diagonal(Matrix a) noexcept nogil
cdef void conjugate(Matrix a) noexcept nogil  # in place, if it is complex
# out = a @ b, or if `subtracts`, out -= a @ b, all real. The sizes are those of `out`, and `a.n`.
cdef bint product(Matrix out, Matrix a, Matrix b, bint subtracts) noexcept nogil

# The solvers overwrite `x`, which must have dense rows. Swaps count rows from 1, as in LAPACK.
cdef bint solve_triangle(Matrix a, Matrix x, bint lower, bint unit) noexcept nogil
cdef bint solve_lu(Matrix factors, const int32_t* swaps, Matrix x, bint adjoint) noexcept nogil
# LU and Cholesky return 0, NO_MEMORY, or the position (from 1) of the first pivot that failed.
cdef int factor_lu(Scratch* scratch, Matrix a, int32_t* swaps) noexcept nogil
# The elements below the diagonal are left undefined.
cdef int factor_cholesky(Matrix a) noexcept nogil

# As LAPACK's geqrf: leaves R, with Q's Householder vectors below it. `a` has dense columns.
cdef bint factor_qr(Scratch* scratch, Matrix a, Matrix scales) noexcept nogil

cdef enum QProduct:
    BY_Q
    BY_Q_TRANSPOSED  # and conjugated
    IDENTITY_BY_Q  # `x` is the identity, whose zeros can be skipped

cdef bint apply_q(
    Scratch* scratch, Matrix reflectors, Matrix scales, Matrix x, QProduct how
) noexcept nogil


cdef inline Matrix take_columns(Scratch* scratch, int dtype, int m, int n) noexcept nogil:
    cdef Matrix rows = take(scratch, dtype, n, m)
    return Matrix(rows.data, dtype, m, n, 1, rows.row, 0)


cdef inline int pitch_of(Matrix a) noexcept nogil:
    """LAPACK's leading dimension, for a matrix with dense columns."""
    return <int>max(a.column, <int64_t>a.m)
