"""The CPU kernels of matrix products: from tensors to a batch of raw products."""

from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, wrap
from c10.cpu.pool cimport parallel_for, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport DType, arithmetic_dtype, dtype_of, is_complex, is_floating, itemsize
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.blas.batching cimport Strided, fold_batch, is_long_product
from c10.op.cpu.blas.gemm cimport multiply, multiply_batch
from c10.op.cpu.engine.staging cimport copy_elements, dense, dense_room, in_dtype
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.tiles cimport (
    WIDENED_SUMS, BatchDim, Product, RawMatrix, element, even_share, transposed, vector_bytes,
    widening_tiles,
)
from c10.op.cpu.shape.join cimport for_reading

from c10.cpu.capability import features
from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    FEW_ROWS = 32
    LARGE_WEIGHT = 1 << 15  # elements

# A product of floats whose `b` is still in 16 bits, and the size of the blocks that are widened.
cdef struct Widening:
    Product product
    int dtype
    int64_t depth, columns
    bint failed

cdef bint has_pairs = vector_bytes == 64 and "avx512_bf16" in features()


cdef inline Strided strided(TensorImpl impl) except *:
    if impl is None:
        return Strided(NULL, NULL, NULL, 0, 0)
    return Strided(
        data_of(impl), sizes_of(impl), strides_of(impl), dim_of(impl), itemsize(impl.dtype)
    )


cdef TensorImpl widened(TensorImpl impl, int dtype):
    """Convert to `dtype`. Keeping a transposed layout makes the copy several times as fast."""
    if impl.dtype != dtype and impl.numel >= LARGE_WEIGHT and not impl.contiguous:
        if dim_of(impl) > 1 and strides_of(impl)[dim_of(impl) - 2] == 1:
            return (<Tensor>wrap(impl).to(dtype_of(dtype))).impl
    return in_dtype(impl, dtype, "matmul")


cdef inline bint widens_in_registers(const Product* p) noexcept nogil:
    if p.b.row_stride == 2:
        return vector_bytes > 16 and p.a.column_stride == 4 and p.m <= FEW_ROWS
    return vector_bytes > 16 and p.b.column_stride == 2 and p.m <= 8


cdef void widen_columns(void* context, int64_t chunk) noexcept nogil:
    cdef Widening* job = <Widening*>context
    cdef Product p = job.product
    cdef int64_t left = chunk * job.columns, n = min(job.columns, p.n - left), top = 0, k, line
    cdef bint by_columns = p.b.row_stride == 2
    cdef int64_t pitch = (4 * (job.depth if by_columns else n) + 63) & -64 | 64
    cdef RawMatrix wide = RawMatrix(
        workspace(KERNEL, pitch * (n if by_columns else job.depth)), pitch, 4
    )
    cdef RawMatrix narrow = p.b, a = p.a
    p.out.data = element(&p.out, 0, left)
    if p.addend.data:
        p.addend.data = element(&p.addend, 0, left)
    if widens_in_registers(&p):
        p.n, p.b.data = n, element(&p.b, 0, left)
        widening_tiles(&p, <DType>job.dtype)
        return
    if by_columns:
        narrow = transposed(narrow)
    while top < p.k and wide.data:
        k = min(job.depth, p.k - top)
        a.data, narrow.data = element(&p.a, 0, top), element(&p.b, top, left)
        for line in range(n if by_columns else k):
            convert(
                element(&wide, line, 0), p.dtype, 1, element(&narrow, line, 0), job.dtype,
                narrow.column_stride // 2, k if by_columns else n,
            )
        if not multiply(
            p.dtype, 1, p.m, n, k, p.alpha, a, transposed(wide) if by_columns else wide, p.addend,
            p.out,
        ):
            break
        top, p.addend = top + k, p.out
    if top < p.k:
        job.failed = True


cdef bint multiply_widening(const Product* p, int dtype) noexcept nogil:
    """Widen `b` in blocks: if `a` has few rows, a full copy would cost more than the product."""
    cdef int64_t elements = 6 << 10 if p.m <= 2 else 64 << 10  # to fit L1, or L2
    cdef Widening job
    job.product, job.dtype, job.failed = p[0], dtype, False
    if widens_in_registers(p):
        job.depth, job.columns = 0, ceil_div(p.n, thread_count())
        if p.b.row_stride != 2:
            job.columns = even_share(job.columns, WIDENED_SUMS // p.m & -16)
        job.columns = (job.columns + 15) & -16
    elif p.b.row_stride == 2:
        job.depth = even_share(p.k, 1024)
        job.columns = (even_share(p.n, min(elements // job.depth, p.n // 2 + 1)) + 3) & -4
    else:
        job.columns = (even_share(p.n, min(768, p.n // 2 + 1)) + 15) & -16
        job.depth = even_share(p.k, elements // job.columns)
    parallel_for(widen_columns, &job, ceil_div(p.n, job.columns))
    return not job.failed


cdef int multiply_tensors(
    TensorImpl out, TensorImpl a, TensorImpl b, bint flip_b, TensorImpl addend, double beta,
    double alpha,
) except -1:
    """All have one dtype that gemm takes, but `b` may be 16-bit, or both `in_pairs`.

    `addend` may be None.
    """
    cdef Strided[4] parts = [strided(out), strided(a), strided(b), strided(addend)]
    cdef BatchDim dims[MAX_DIMS]
    cdef Product p
    cdef bint done
    p.dtype, p.alpha, p.beta = <DType>out.dtype, alpha, beta
    cdef int count = fold_batch(&p, dims, &parts[0], &parts[1], &parts[2], flip_b, &parts[3])
    if count and dim_of(b) == 2 and p.m < FEW_ROWS < p.n and not a.contiguous:
        # A dense copy of `a` merges the batch into one product, so that `b` is read only once.
        a = dense(a, a.dtype, "matmul")
        return multiply_tensors(out, a, b, flip_b, addend, beta, alpha)
    if p.dtype == DType.INT64 and min(p.m, p.n, p.k) >= 8 and p.b.column_stride != 8:
        # The integer loops are vectorised only along dense rows of `b`, or along k in both.
        if not (a.contiguous and (b.contiguous or p.b.row_stride == 8)):
            a, b = dense(a, a.dtype, "matmul"), dense(b, b.dtype, "matmul")
            return multiply_tensors(out, a, b, flip_b, addend, beta, alpha)
    if a.dtype != out.dtype:
        p.dtype, p.k, p.a.column_stride = DType.BFLOAT16, p.k // 2, 4
        p.b.row_stride *= 2
    if b.dtype != a.dtype:
        if count or p.m > 2 * FEW_ROWS or beta != 1:
            b = widened(b, out.dtype)
            return multiply_tensors(out, a, b, flip_b, addend, beta, alpha)
        with nogil:
            done = multiply_widening(&p, b.dtype)
    elif not is_long_product(p.k, out.numel, a.numel, b.numel):
        done = multiply_batch(&p, dims + MAX_DIMS - count, count)
    else:
        with nogil:
            done = multiply_batch(&p, dims + MAX_DIMS - count, count)
    if not done:
        raise MemoryError("matmul: no memory is left for scratch space")
    return 0


cdef bint has_aligned_pairs(TensorImpl impl, int along) noexcept:
    cdef int d
    for d in range(dim_of(impl)):
        if d != along and sizes_of(impl)[d] > 1 and strides_of(impl)[d] % 2:
            return False
    return strides_of(impl)[along] == 1 and <size_t>data_of(impl) % 4 == 0


cdef bint has_dense_rows(TensorImpl b, int along) noexcept:
    cdef int across = 2 * dim_of(b) - 3 - along
    return across >= 0 and strides_of(b)[across] == 1 and sizes_of(b)[across] > 1


cdef TensorImpl in_pairs(Tensor factor, int along):
    """A bfloat16 factor, copied if need be so that neighbours along k make aligned words."""
    if has_aligned_pairs(factor.impl, along):
        return factor.impl
    factor = factor.transpose(along, -1)
    return (<Tensor>factor.new_empty(factor.shape).copy_(factor).transpose(along, -1)).impl


cdef object complex_product = None


cdef inline object complex_kernel():
    global complex_product
    if complex_product is None:
        from c10.op.cpu.complex._products import multiply as complex_product
    return complex_product


cdef int launch_complex(out, a, b, bint flip_b, addend, beta, alpha) except -1:
    complex_kernel()(out, a, b, flip_b, False)
    if alpha != 1:
        ops.mul_(out, alpha)
    if addend is not None:
        ops.add_(out, addend, alpha=beta)
    return 0


cdef int launch(Tensor out, Tensor a, Tensor b, bint flip_b, Tensor addend, beta, alpha) except -1:
    """The 16-bit floats are summed as float32, and integers as int64, which wraps the same."""
    cdef int dtype = out.impl.dtype
    cdef bint floating = is_floating(dtype)
    cdef TensorImpl left, right
    if not out.impl.numel:
        return 0
    if dtype == DType.FLOAT32 or dtype == DType.FLOAT64:
        # A batch of columns can become one matrix, whose strides choose the order of the sums.
        right = for_reading(b.impl) if sizes_of(b.impl)[dim_of(b.impl) - 1] > 1 else b.impl
        return multiply_tensors(
            out.impl, a.impl, right, flip_b, None if addend is None else addend.impl, beta, alpha
        )
    if is_complex(dtype):
        return launch_complex(out, a, b, flip_b, addend, beta, alpha)
    dtype = arithmetic_dtype(dtype) if floating else DType.INT64
    cdef TensorImpl result = dense_room(out.impl, dtype, "matmul")
    if dim_of(a.impl) == 2 and dim_of(b.impl) == 1 and dtype != out.impl.dtype:
        a, b, flip_b = b, a, True
    cdef bint in_blocks = floating and b.impl.numel >= LARGE_WEIGHT and dim_of(b.impl) == 2
    cdef int along = max(dim_of(b.impl) - 2 + flip_b, 0)
    cdef int64_t k = sizes_of(b.impl)[along]
    cdef bint by_rows = has_dense_rows(b.impl, along)
    if has_pairs and out.impl.dtype == DType.BFLOAT16 and k and k % 2 == 0 and (
        a.impl.numel > 4 * k or not by_rows
    ):
        left, right = in_pairs(a, dim_of(a.impl) - 1), b.impl if by_rows else in_pairs(b, along)
    else:
        left, right = widened(a.impl, dtype), b.impl if in_blocks else widened(b.impl, dtype)
    multiply_tensors(
        result, left, right, flip_b,
        in_dtype(addend.impl, dtype, "matmul") if floating and addend is not None else None,
        beta, alpha,
    )
    copy_elements(out.impl, result)
    if not floating and alpha != 1:
        ops.mul_(out, alpha)
    if not floating and addend is not None:
        ops.add_(out, addend * beta)
    return 0


def product(Tensor out not None, Tensor a not None, Tensor b not None):
    launch(out, a, b, False, None, 1.0, 1.0)


def added_product(
    Tensor out not None, Tensor a not None, Tensor b not None, Tensor addend, beta, alpha
):
    launch(out, a, b, False, addend, beta, alpha)


@kernel("linear", takes_complex=True)
def linear(Tensor out not None, Tensor input not None, Tensor weight not None, Tensor bias):
    launch(out, input, weight, True, bias, 1, 1)


@kernel("conjugate_dot", takes_complex=True)
def conjugate_dot(Tensor out not None, Tensor a not None, Tensor b not None):
    if not is_complex(out.impl.dtype):
        return NotImplemented
    complex_kernel()(out, a, b, False, True)


for name in "bmm", "matmul", "mm", "mv", "dot":
    kernel(name, takes_complex=True)(product)
for name in "addmm", "addmv", "baddbmm":
    kernel(name, takes_complex=True)(added_product)
