# One block of a matrix product, by OpenBLAS.

from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t

from c10.guts.dtype cimport FLOAT32, itemsize
from c10.op.cpu.loops.tiles cimport RawMatrix, Product, add_terms, transposed

cdef enum:  # CBLAS's constants
    ROW_MAJOR = 101
    AS_IS = 111
    TRANSPOSED = 112

ctypedef void (*Sgemm)(
    int, int, int, int, int, int, float, char*, int, char*, int, float, char*, int
) noexcept nogil
ctypedef void (*Dgemm)(
    int, int, int, int, int, int, double, char*, int, char*, int, double, char*, int
) noexcept nogil

cdef struct Blas:
    Sgemm sgemm
    Dgemm dgemm


cdef inline int leading_dimension(
    RawMatrix x, int64_t rows, int64_t columns, int size
) noexcept nogil:
    """The leading dimension for BLAS, or 0 unless the matrix has dense rows or dense columns."""
    if x.column_stride != size:
        x, columns = transposed(x), rows
    if x.column_stride == size and columns <= x.row_stride // size <= INT_MAX:
        return <int>(x.row_stride // size)
    return 0


cdef inline bint suits_blas(const Product* p) noexcept nogil:
    cdef int size = itemsize(p.dtype)
    return (
        p.alpha != 0  # BLAS would skip the product, and with it any NaN.
        and leading_dimension(p.a, p.m, p.k, size) and leading_dimension(p.b, p.k, p.n, size)
        and leading_dimension(p.out, p.m, p.n, size)
    )


cdef inline bint bind_blas(Blas* blas) noexcept with gil:
    try:
        from c10.cpu import openblas
        if not blas.dgemm:
            blas.sgemm = <Sgemm><size_t>openblas.address("cblas_sgemm")
            blas.dgemm = <Dgemm><size_t>openblas.address("cblas_dgemm")
        openblas.use_one_thread()
    except (ImportError, OSError):
        return False  # c10's own tiles then do the work, more slowly.
    return True


cdef inline void blas_block(const Blas* blas, const Product* p) noexcept nogil:
    """The product's sizes must fit an int."""
    cdef int size = itemsize(p.dtype), m = <int>p.m, n = <int>p.n, k = <int>p.k
    cdef int a_form = AS_IS if p.a.column_stride == size else TRANSPOSED
    cdef int b_form = AS_IS if p.b.column_stride == size else TRANSPOSED
    cdef int lda = leading_dimension(p.a, m, k, size), ldb = leading_dimension(p.b, k, n, size)
    cdef int ldc = leading_dimension(p.out, m, n, size), beta = p.addend.data != NULL
    if beta and (p.addend.data != p.out.data or p.beta != 1):
        add_terms(p, NULL, 0)
    if p.dtype == FLOAT32:
        blas.sgemm(
            ROW_MAJOR, a_form, b_form, m, n, k, <float>p.alpha, p.a.data, lda, p.b.data, ldb, beta,
            p.out.data, ldc,
        )
    else:
        blas.dgemm(
            ROW_MAJOR, a_form, b_form, m, n, k, p.alpha, p.a.data, lda, p.b.data, ldb, beta,
            p.out.data, ldc,
        )
