# Matrix products on raw pointers. Both return false if scratch memory ran out.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.tiles cimport BatchDim, Matrix, Product

# out = alpha * a @ b + addend. With `threads` of 1, this may be called from a task of the pool.
cdef bint multiply(
    DType dtype, int threads, int64_t m, int64_t n, int64_t k, double alpha, Matrix a, Matrix b,
    Matrix addend, Matrix out,
) noexcept nogil

# Call it from a Python thread: it takes the GIL if it has to load OpenBLAS.
cdef bint multiply_batch(const Product* first, const BatchDim* dims, int ndim) noexcept nogil
