# Matrix products on raw pointers. Both return false if scratch memory ran out.

from libc.stdint cimport int64_t

from c10.op.cpu.loops.tiles cimport Product

# One dimension of a batch of products: its size, and the operands' strides in bytes.
cdef struct BatchDim:
    int64_t size, a, b, addend, out

# With `threads` of 1, this may be called from a task of the pool.
cdef bint multiply(const Product* product, int threads) noexcept nogil

cdef bint multiply_batch(const Product* first, const BatchDim* dims, int ndim) noexcept nogil
