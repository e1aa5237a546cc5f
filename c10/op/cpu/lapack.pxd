# LAPACK on one strided matrix at a time, float32 or float64. Inputs are copied to column-major
# scratch, so they are left as they were.

from libc.stdint cimport int32_t

from c10.op.cpu.loops.elimination cimport Form, Matrix

cdef enum:
    NO_MEMORY = -1000
    NOT_FINITE = -1001
    TOO_LARGE = -1002  # for a workspace that is counted in 32 bits

# Call it, with the GIL, before the others.
cdef int prepare_lapack() except -1

# Each returns LAPACK's `info` or one of the values above. An output with no data is not computed.
cdef int lapack_solve(
    int dtype, Form form, const Matrix* a, const Matrix* b, const Matrix* x, int n, int k
) noexcept nogil
cdef int lapack_lu(
    int dtype, const Matrix* a, const Matrix* factors, int32_t* swaps, int m, int n
) noexcept nogil
cdef int lapack_pivots(int dtype, const Matrix* a, double* pivots, int n) noexcept nogil
cdef int lapack_cholesky(int dtype, const Matrix* a, const Matrix* factor, int n) noexcept nogil
# From the lower triangle.
cdef int lapack_eigh(
    int dtype, const Matrix* a, char* values, const Matrix* vectors, int n
) noexcept nogil
cdef int lapack_svd(
    int dtype, const Matrix* a, const Matrix* u, char* values, const Matrix* vh, int m, int n,
    bint full,
) noexcept nogil
# `r` has `rank` rows, and `q` as many columns.
cdef int lapack_qr(
    int dtype, const Matrix* a, const Matrix* q, const Matrix* r, int m, int n, int rank
) noexcept nogil
