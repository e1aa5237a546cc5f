# Eigenvalues, singular values and L D L^T of one matrix, which is not modified.

from libc.stdint cimport int32_t

from c10.op.cpu.blas.blocked cimport Scratch
from c10.op.cpu.loops.matrix cimport Matrix

# Each returns LAPACK's `info` or one of the codes in blocked.pxd. `values` is a dense column, and
# other outputs have dense rows, or no data if they are not wanted. Call `prepare_lapack` first.
cdef int find_eigenvalues(
    Scratch* scratch, Matrix lower, Matrix values, Matrix vectors
) noexcept nogil
cdef int find_singular_values(
    Scratch* scratch, Matrix a, Matrix values, Matrix u, Matrix vh
) noexcept nogil
cdef int factor_ldl(
    Scratch* scratch, Matrix lower, bint hermitian, Matrix packed, int32_t* pivots
) noexcept nogil
cdef int solve_ldl(
    Scratch* scratch, Matrix packed, bint hermitian, Matrix pivots, Matrix b, Matrix x
) noexcept nogil
