# The innermost work of factorisations: whole small matrices, and narrow panels of large ones.

from c10.op.cpu.loops.matrix cimport Matrix

cdef enum:
    SMALL = 16  # the most rows and columns of a small matrix
    GROUP = 16  # the most matrices in one call

cdef enum Structure:  # of a system's matrix
    GENERAL
    UPPER
    UNIT_UPPER

cdef enum Goal:
    SOLVE  # a @ out = b, for k columns; a `b` with no data is the identity
    PIVOTS  # of an LU factorisation, signed so that their product is the determinant
    LU  # of square matrices; `b` gets the row exchanges
    CHOLESKY  # the upper factor, from the upper triangle

cdef struct Problem:
    Goal goal
    Structure form
    int k
    int count
    const Matrix* a
    const Matrix* b
    const Matrix* out
    double* pivots  # n for each matrix
    int* infos  # for each matrix, 0 or the position, from 1, of the pivot that failed

cdef void eliminate_small(const Problem* problem) noexcept nogil

# x = a^-1 x for the lower triangle of `a`, of at most TRIANGLE_ROWS rows. Rows of `x` are dense.
cdef void substitute_rows(Matrix a, Matrix x, bint unit) noexcept nogil

# LAPACK's getrf and geqrf for a panel with dense columns, except that swaps count rows from 0.
cdef void eliminate_panel(Matrix a, int* swaps) noexcept nogil
cdef void reflect_panel(Matrix a, Matrix scales) noexcept nogil

# The sum of the squares in a dense column.
cdef double squared_norm(Matrix column) noexcept nogil
# The largest magnitude in a dense column, or NaN if it has one.
cdef double largest_size(Matrix column) noexcept nogil
