"""The CPU kernels of attention.

They take a block of one head's queries at a time, so the scores stay in cache and never exist in
full. The backward pass computes them again.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.pool cimport Task, parallel_for, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating, itemsize
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.blas.gemm cimport (
    NO_ADDEND, Products, SettledProduct, multiply_settled, run_product, settle,
)
from c10.op.cpu.blas.gemm_plan cimport round_up
from c10.op.cpu.engine.staging cimport byte_stride, copy_elements, dense_room, in_dtype
from c10.op.cpu.loops.arithmetic cimport ceil_div, real
from c10.op.cpu.loops.batch cimport LineBatch
from c10.op.cpu.loops.softmax cimport SOFTMAX, SOFTMAX_BACKWARD, Form, softmax_loop
from c10.op.cpu.loops.tiles cimport Product, RawMatrix, element, pack, panel_bytes, transposed
from c10.op.cpu.shape.join cimport for_reading

from c10.op.cpu.backend import kernel

cdef enum:
    BLOCK = 96  # queries
    CAUSAL_BLOCK = 48  # A smaller block skips more of the masked half.
    MIN_SHARING_BLOCKS = 3  # With so many, a head's keys and values are packed once for several.
    PARALLEL_WORK = 100_000  # multiply-adds

cdef enum Slot:
    QUERY
    KEY
    VALUE
    MASK
    RESULT  # or its gradient
    QUERY_GRAD
    KEY_GRAD
    VALUE_GRAD
    SLOTS

cdef struct AttentionJob:
    DType dtype
    int64_t queries, keys, depth, width  # `depth` of a query or a key, `width` of a value
    int64_t heads, block, blocks
    int64_t groups  # of a head's blocks in the forward pass; a group takes every so many
    int64_t key_bytes, value_bytes  # when packed; 0 if they are not to be
    double scale
    bint causal
    Products products
    RawMatrix first[<int>SLOTS]
    int dim
    int64_t sizes[MAX_DIMS]  # of the batch, from the last
    int64_t strides[MAX_DIMS][<int>SLOTS]

# A block of one head's queries, with the keys that they can attend to.
cdef struct QueryBlock:
    int64_t top, rows, keys
    RawMatrix parts[<int>SLOTS]
    RawMatrix weights, spare
    char* key_panels  # NULL, or the head's keys and then its values


cdef bint find_block(
    QueryBlock* block, AttentionJob* job, int64_t head, int64_t index
) noexcept nogil:
    cdef int64_t size = itemsize(job.dtype), pitch, position
    cdef int slot, d
    block.top = index * job.block
    block.rows = min(job.block, job.queries - block.top)
    block.keys = min(job.keys, block.top + block.rows) if job.causal else job.keys
    for slot in range(<int>SLOTS):
        block.parts[slot] = job.first[slot]
        if slot == QUERY or slot == MASK or slot == RESULT or slot == QUERY_GRAD:
            block.parts[slot].data = element(&job.first[slot], block.top, 0)
    for d in range(job.dim):
        position, head = head % job.sizes[d], head // job.sizes[d]
        for slot in range(<int>SLOTS):
            block.parts[slot].data += position * job.strides[d][slot]
    pitch = (job.keys * size + 63) & -64 | 64
    cdef int64_t packed = job.key_bytes + job.value_bytes
    cdef char* memory = workspace(KERNEL, packed + 2 * min(job.block, job.queries) * pitch)
    block.key_panels = memory if packed else NULL
    block.weights = RawMatrix(memory + packed, pitch, size)
    block.spare = RawMatrix(element(&block.weights, block.rows, 0), pitch, size)
    if not memory:
        job.products.failed = True
    return memory != NULL


cdef void run_packed(AttentionJob* job, Product p, char* panels, int64_t depth) noexcept nogil:
    """`panels` is NULL, or has `p.b` as the start of a packed matrix of `depth` rows."""
    cdef SettledProduct settled
    if not panels:
        run_product(&job.products, p.m, p.n, p.k, p.alpha, p.a, p.b, p.addend, p.out)
        return
    settle(&settled, &p, True)
    settled.product.b.column_stride = depth * itemsize(job.dtype)
    if not multiply_settled(&settled, p.a.data, panels, p.addend.data, p.out.data, NULL):
        job.products.failed = True


cdef void run_rows(AttentionJob* job, QueryBlock* block, Form form, RawMatrix rows) noexcept nogil:
    """Softmax, or its backward pass, in place."""
    cdef LineBatch batch
    batch.data[0], batch.data[1], batch.data[2] = rows.data, block.weights.data, rows.data
    batch.pitch[0] = batch.pitch[1] = batch.pitch[2] = rows.row_stride // rows.column_stride
    batch.count, batch.n, batch.settings = block.rows, block.keys, &form
    if block.keys:
        softmax_loop(job.dtype, False)(&batch, NULL)


cdef inline bint hide_keys(real* scores, int64_t visible, int64_t keys) noexcept nogil:
    """Apply the causal mask to a row. Returns whether every key of the row is now masked."""
    cdef int64_t j
    for j in range(visible, keys):
        scores[j] = -INFINITY
    for j in range(visible):
        if scores[j] != -INFINITY:
            return False
    return True


cdef void find_weights(AttentionJob* job, QueryBlock* block) noexcept nogil:
    cdef bint blind[BLOCK]
    cdef int64_t i, visible
    cdef char* row
    cdef Product scores = Product(
        job.dtype, block.rows, block.keys, job.depth, block.parts[<int>QUERY],
        transposed(block.parts[<int>KEY]), block.parts[<int>MASK], block.weights, job.scale, 1,
    )
    run_packed(job, scores, block.key_panels, job.depth)
    for i in range(block.rows):
        row = element(&block.weights, i, 0)
        visible = min(block.top + i + 1, block.keys) if job.causal else block.keys
        if job.dtype == DType.FLOAT32:
            blind[i] = hide_keys(<float*>row, visible, block.keys)
        else:
            blind[i] = hide_keys(<double*>row, visible, block.keys)
    run_rows(job, block, SOFTMAX, block.weights)
    for i in range(block.rows):
        if blind[i]:
            memset(element(&block.weights, i, 0), 0, block.weights.row_stride)


cdef void forward_group(void* context, int64_t item) noexcept nogil:
    cdef AttentionJob* job = <AttentionJob*>context
    cdef QueryBlock b
    cdef Product mixing
    cdef int64_t index = item % job.groups
    cdef char* value_panels
    while index < job.blocks and find_block(&b, job, item // job.groups, index):
        value_panels = b.key_panels + job.key_bytes
        if b.key_panels and index < job.groups:
            pack(
                job.dtype, transposed(b.parts[<int>KEY]), job.depth, job.keys, panel_bytes,
                b.key_panels,
            )
            pack(job.dtype, b.parts[<int>VALUE], job.keys, job.width, panel_bytes, value_panels)
        find_weights(job, &b)
        mixing = Product(
            job.dtype, b.rows, job.width, b.keys, b.weights, b.parts[<int>VALUE], NO_ADDEND,
            b.parts[<int>RESULT], 1, 1,
        )
        run_packed(job, mixing, value_panels, job.keys)
        index += job.groups


cdef void backward_head(void* context, int64_t head) noexcept nogil:
    """The last block runs first and covers every key, so it initialises the gradients' sums."""
    cdef AttentionJob* job = <AttentionJob*>context
    cdef QueryBlock b
    cdef RawMatrix grad, key_grad, value_grad
    cdef int64_t index
    cdef bint first
    for index in range(job.blocks - 1, -1, -1):
        if not find_block(&b, job, head, index):
            return
        first = index == job.blocks - 1
        if first:
            b.keys = job.keys
        grad, key_grad = b.parts[<int>RESULT], b.parts[<int>KEY_GRAD]
        value_grad = b.parts[<int>VALUE_GRAD]
        find_weights(job, &b)
        run_product(
            &job.products, b.keys, job.width, b.rows, 1, transposed(b.weights), grad,
            NO_ADDEND if first else value_grad, value_grad,
        )
        run_product(
            &job.products, b.rows, b.keys, job.width, 1, grad, transposed(b.parts[<int>VALUE]),
            NO_ADDEND, b.spare,
        )
        run_rows(job, &b, SOFTMAX_BACKWARD, b.spare)
        run_product(
            &job.products, b.rows, job.depth, b.keys, job.scale, b.spare, b.parts[<int>KEY],
            NO_ADDEND, b.parts[<int>QUERY_GRAD],
        )
        run_product(
            &job.products, b.keys, job.depth, b.rows, job.scale, transposed(b.spare),
            b.parts[<int>QUERY], NO_ADDEND if first else key_grad, key_grad,
        )


cdef inline int64_t size_from_end(TensorImpl impl, int back) noexcept:
    return sizes_of(impl)[dim_of(impl) - back] if back <= dim_of(impl) else 1


cdef int place(AttentionJob* job, int slot, TensorImpl impl) except -1:
    """Add a tensor to the job, checking that it broadcasts to the shape expected in its slot."""
    cdef int64_t rows = job.keys if slot in (KEY, VALUE, KEY_GRAD, VALUE_GRAD) else job.queries
    cdef int64_t columns = job.width if slot in (VALUE, RESULT, VALUE_GRAD) else job.depth, wanted
    cdef int back
    if slot == MASK:
        columns = job.keys
    for back in range(1, dim_of(impl) + 1):
        wanted = columns if back == 1 else rows if back == 2 else 1
        if 2 < back <= job.dim + 2:
            wanted = job.sizes[back - 3]
            job.strides[back - 3][slot] = byte_stride(impl, back)
        if size_from_end(impl, back) != wanted and size_from_end(impl, back) != 1:
            raise RuntimeError("fused_attention: expected operands whose shapes agree")
    job.first[slot] = RawMatrix(data_of(impl), byte_stride(impl, 2), byte_stride(impl, 1))
    return 0


cdef inline bint is_worth_packing(const AttentionJob* job) noexcept:
    """Narrow heads would leave the panels mostly empty. A causal block sees no later key."""
    return (
        min(job.depth, job.width) >= 16 and job.keys >= 64
        and not (job.causal and job.keys > job.queries)
    )


cdef int launch(Task task, tuple tensors, bint causal, double scale) except -1:
    """`tensors` are in the order of Slot; the forward pass has none after RESULT."""
    cdef TensorImpl result = (<Tensor>tensors[<int>RESULT]).impl, impl
    cdef int slot, d, threads = thread_count()
    cdef int first_output = RESULT if task == forward_group else QUERY_GRAD
    cdef AttentionJob job
    if not is_floating(result.dtype):
        raise RuntimeError("fused_attention: expected operands of a floating dtype")
    job.dtype = arithmetic_dtype(result.dtype)
    job.scale, job.causal = scale, causal
    job.queries, job.width = size_from_end(result, 2), size_from_end(result, 1)
    impl = (<Tensor>tensors[<int>KEY]).impl
    job.keys, job.depth = size_from_end(impl, 2), size_from_end(impl, 1)
    job.dim, job.heads = dim_of(result) - 2, 1
    for d in range(job.dim):
        job.sizes[d] = size_from_end(result, d + 3)
        job.heads *= job.sizes[d]
        memset(job.strides[d], 0, sizeof(job.strides[d]))
    job.block = CAUSAL_BLOCK if causal and job.queries <= 4 * BLOCK else BLOCK
    job.blocks = max((job.queries + job.block - 1) // job.block, 1)
    job.groups, job.key_bytes, job.value_bytes = job.blocks, 0, 0
    if task == forward_group and job.blocks >= MIN_SHARING_BLOCKS and is_worth_packing(&job):
        job.groups = min(job.blocks, ceil_div(6 * threads, job.heads))
        job.key_bytes = job.depth * round_up(job.keys * itemsize(job.dtype), panel_bytes)
        job.value_bytes = job.keys * round_up(job.width * itemsize(job.dtype), panel_bytes)
    memset(job.first, 0, sizeof(job.first))

    staged = []
    for slot in range(len(tensors)):
        if tensors[slot] is None:
            staged.append(None)
            continue
        impl = (<Tensor?>tensors[slot]).impl
        if slot < first_output:
            impl = in_dtype(for_reading(impl), job.dtype, "fused_attention")
        elif impl.dtype != job.dtype:
            impl = dense_room(impl, job.dtype, "fused_attention")
        staged.append(impl)
        place(&job, slot, impl)

    cdef int64_t item, items = job.heads * (job.groups if task == forward_group else 1)
    cdef double work = (job.queries + 4.0) * job.keys * (job.depth + job.width + 32) + 4000
    job.products = Products(job.dtype, threads if items < threads else 1, False)
    if work * job.heads < PARALLEL_WORK:
        for item in range(items):
            task(&job, item)
    else:
        with nogil:
            if items < threads:
                for item in range(items):
                    task(&job, item)
            else:
                parallel_for(task, &job, items)
    if job.products.failed:
        raise MemoryError("fused_attention: no memory is left for scratch space")
    for slot in range(first_output, len(tensors)):
        copy_elements((<Tensor>tensors[slot]).impl, staged[slot])
    return 0


@kernel("fused_attention", takes_site=True)
def fused_attention(
    Tensor out not None, Tensor query not None, Tensor key not None, Tensor value not None,
    Tensor mask, bint causal, double scale, site=None,
):
    if out.impl.numel:
        launch(forward_group, (query, key, value, mask, out), causal, scale)


@kernel("fused_attention_backward")
def fused_attention_backward(
    tuple out not None, Tensor grad not None, Tensor query not None, Tensor key not None,
    Tensor value not None, Tensor mask, bint causal, double scale,
):
    launch(backward_head, (query, key, value, mask, grad) + out, causal, scale)
