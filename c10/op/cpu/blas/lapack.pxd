# Eigenvalues and singular values of one matrix, which is not modified.

from c10.op.cpu.blas.blocked cimport Scratch
from c10.op.cpu.loops.matrix cimport Matrix

# Load LAPACK. Must be called, with the GIL, before the functions below.
cdef int prepare_lapack() except -1

# Each returns LAPACK's `info` or one of the codes in blocked.pxd. `values` is a dense column, and
# other outputs have dense rows, or no data if they are not wanted.
cdef int find_eigenvalues(
    Scratch* scratch, Matrix lower, Matrix values, Matrix vectors
) noexcept nogil
cdef int find_singular_values(
    Scratch* scratch, Matrix a, Matrix values, Matrix u, Matrix vh
) noexcept nogil
