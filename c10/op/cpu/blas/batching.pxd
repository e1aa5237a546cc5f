# From the shapes and strides of a matmul's operands to a batch of matrix products. Eager kernels
# and plans both use it, so they add the same numbers in the same order.

from libc.stdint cimport int64_t

from c10.guts.small_vector cimport MAX_DIMS
from c10.op.cpu.loops.tiles cimport BatchDim, RawMatrix, Product, transposed

cdef enum:
    LONG_WORK = 500_000  # multiply-adds; below this, releasing the GIL costs more than the work

# An operand or a result. A missing addend has `dim` 0 and no data.
cdef struct Strided:
    char* data
    const int64_t* sizes
    const int64_t* strides  # in elements
    int dim
    int itemsize


cdef inline int64_t step_back(const Strided* x, int back) noexcept:
    """The stride in bytes of dimension `-back`; 0 if that is broadcast."""
    cdef int dim = x.dim - back
    return 0 if dim < 0 or x.sizes[dim] == 1 else x.strides[dim] * x.itemsize


cdef inline RawMatrix matrix(const Strided* x, bint rows, bint columns) noexcept:
    """The last dimensions of an operand; a vector lacks rows or columns."""
    return RawMatrix(
        x.data, step_back(x, 1 + columns) if rows else 0, step_back(x, 1) if columns else 0
    )


cdef inline bint absorb(Product* p, const BatchDim* dim) noexcept:
    """Make a batch dimension more rows or more columns of one product, if the strides allow."""
    if dim.b == 0:
        if p.m == 1:
            p.a.row_stride, p.addend.row_stride, p.out.row_stride = dim.a, dim.addend, dim.out
        if (
            dim.a == p.m * p.a.row_stride and dim.addend == p.m * p.addend.row_stride
            and dim.out == p.m * p.out.row_stride
        ):
            p.m *= dim.size
            return True
    elif dim.a == 0 and p.n == 1:
        p.n, p.b.column_stride = dim.size, dim.b
        p.addend.column_stride, p.out.column_stride = dim.addend, dim.out
        return True
    return False


cdef inline int fold_batch(
    Product* p, BatchDim* dims, const Strided* out, const Strided* a, const Strided* b,
    bint flip_b, const Strided* addend,
) noexcept:
    """Set the sizes and matrices of `p`. Return how many batch dimensions could not be absorbed.

    The remaining dimensions are written to the end of `dims`, which has room for MAX_DIMS.
    """
    cdef bint rows = a.dim > 1, columns = b.dim > 1
    cdef int matrix_dims = rows + columns, first = MAX_DIMS, back
    cdef BatchDim dim
    p.m = out.sizes[out.dim - 1 - columns] if rows else 1
    p.n, p.k = out.sizes[out.dim - 1] if columns else 1, a.sizes[a.dim - 1]
    p.a, p.b, p.out = matrix(a, rows, True), matrix(b, True, columns), matrix(out, rows, columns)
    p.addend = matrix(addend, rows, columns)
    if flip_b and columns:
        p.b = transposed(p.b)
    for back in range(1, out.dim - matrix_dims + 1):
        dim = BatchDim(
            out.sizes[out.dim - matrix_dims - back], step_back(a, 2 + back), step_back(b, 2 + back),
            step_back(addend, matrix_dims + back), step_back(out, matrix_dims + back),
        )
        if dim.size > 1 and not absorb(p, &dim):
            first -= 1
            dims[first] = dim
    return MAX_DIMS - first


cdef inline bint is_long_product(int64_t k, int64_t out, int64_t a, int64_t b) noexcept:
    """Whether to release the GIL, given the inner size and each tensor's number of elements."""
    return <double>out * k + 8.0 * (a + b + out) >= LONG_WORK
