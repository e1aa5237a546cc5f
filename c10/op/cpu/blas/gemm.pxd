# Matrix products on raw pointers. Functions that return a bint return false if memory ran out.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.blas.gemm_plan cimport GemmPlan
from c10.op.cpu.engine.site cimport Epilogue
from c10.op.cpu.loops.tiles cimport BatchDim, RawMatrix, Product

# out = alpha * a @ b + addend. With `threads` of 1, this may be called from a task of the pool.
cdef bint multiply(
    DType dtype, int threads, int64_t m, int64_t n, int64_t k, double alpha, RawMatrix a,
    RawMatrix b, RawMatrix addend, RawMatrix out,
) noexcept nogil

# Must be called from a Python thread, because it takes the GIL to load OpenBLAS.
cdef bint multiply_batch(const Product* first, const BatchDim* dims, int ndim) noexcept nogil

# Whether a product gains from a `b` that was packed beforehand, and then has the same sums.
cdef bint suits_panels(const Product* p) noexcept nogil

# A product whose method is chosen once, for many runs at different addresses.
cdef struct SettledProduct:
    Product product
    GemmPlan plan

# With `has_panels`, each run is given `b` as `tiles.pack` leaves it. It may load OpenBLAS.
cdef void settle(SettledProduct* settled, const Product* p, bint has_panels) noexcept nogil
# `addend` and `epilogue` may be NULL.
cdef bint multiply_settled(
    const SettledProduct* settled, char* a, char* b, char* addend, char* out,
    const Epilogue* epilogue,
) noexcept nogil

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
