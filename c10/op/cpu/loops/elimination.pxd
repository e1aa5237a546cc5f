# Factorisations of matrices so small that a call into LAPACK would cost more than the arithmetic.

from libc.stdint cimport int64_t

cdef enum:
    SMALL = 16  # the most rows and columns
    GROUP = 16  # the most matrices in one call

cdef enum Form:  # of a system's matrix
    GENERAL
    UPPER
    UNIT_UPPER

cdef enum Task:
    SOLVE  # a @ out = b, for k columns; a `b` with no data is the identity
    PIVOTS  # of an LU factorisation, signed so that their product is the determinant
    CHOLESKY  # the upper factor, from the upper triangle


cdef struct Matrix:
    char* data
    int64_t row  # strides, in elements
    int64_t column
    int64_t step  # to the next matrix of a batch


cdef struct Problem:
    Task task
    Form form
    int dtype  # float32 or float64
    int n
    int k
    int count
    const Matrix* a
    const Matrix* b
    const Matrix* out
    double* pivots  # n for each matrix
    int* infos  # for each matrix, 0 or the position, from 1, of the pivot that failed

cdef void eliminate_small(const Problem* problem) noexcept nogil
