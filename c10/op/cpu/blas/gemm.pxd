# Matrix products on raw pointers. Functions that return a bint return false if memory ran out.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.tiles cimport BatchDim, RawMatrix, Product

# out = alpha * a @ b + addend. With `threads` of 1, this may be called from a task of the pool.
cdef bint multiply(
    DType dtype, int threads, int64_t m, int64_t n, int64_t k, double alpha, RawMatrix a,
    RawMatrix b, RawMatrix addend, RawMatrix out,
) noexcept nogil

# Must be called from a Python thread, because it takes the GIL to load OpenBLAS.
cdef bint multiply_batch(const Product* first, const BatchDim* dims, int ndim) noexcept nogil

cdef RawMatrix NO_ADDEND

# What the products of one kernel call have in common.
cdef struct Products:
    DType dtype
    int threads  # for each product
    bint failed  # memory ran out


cdef inline void run_product(
    Products* products, int64_t m, int64_t n, int64_t k, double alpha, RawMatrix a, RawMatrix b,
    RawMatrix addend, RawMatrix out,
) noexcept nogil:
    if not multiply(products.dtype, products.threads, m, n, k, alpha, a, b, addend, out):
        products.failed = True
