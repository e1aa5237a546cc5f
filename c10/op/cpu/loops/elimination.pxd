# Factorisations of matrices so small that a call into LAPACK would cost more than the arithmetic.

from libc.stdint cimport int64_t

cdef enum:
    SMALL = 16  # the most rows and columns

cdef enum Form:  # of a system's matrix
    GENERAL
    UPPER
    UNIT_UPPER


cdef struct Matrix:
    char* data
    int64_t row  # strides, in elements
    int64_t column

# Each takes float32 or float64, and returns 0 or the position, from 1, of the pivot that failed.

# Solve a @ x = b for k columns. A `b` with no data is the identity.
cdef int small_solve(
    int dtype, Form form, const Matrix* a, const Matrix* b, const Matrix* x, int n, int k
) noexcept nogil
# The pivots of an LU factorisation, signed so that their product is the determinant.
cdef int small_pivots(int dtype, const Matrix* a, double* pivots, int n) noexcept nogil
# The upper factor, from the upper triangle.
cdef int small_cholesky(int dtype, const Matrix* a, const Matrix* factor, int n) noexcept nogil
