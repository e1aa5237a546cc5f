"""CPU kernels of the ops that index by tensors. See Note [Indexed copies]."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, arithmetic_dtype, itemsize
from c10.guts.geometry cimport Geometry
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, load_geometry, sizes_of, strides_of
from c10.op.cpu.loops.indexed cimport (
    FIRST_INDEX, INDEXED, PLAIN, Axis, Index, IndexedCopy, copy_indexed, is_long,
)
from c10.op.cpu.loops.moves cimport Action, copy_bytes
from c10.op.cpu.staging cimport byte_stride, copy_elements, dense, in_dtype
from c10.op.indexing cimport Block, indexed_sizes, size_at
from c10.op.registry cimport allocate, backend_of

from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    FEW = 256  # elements


class OutOfRange(IndexError, RuntimeError):
    """For ops in which PyTorch raises one or the other, depending on the layout."""


cdef inline int64_t step_at(TensorImpl impl, int dim) noexcept:
    return strides_of(impl)[dim] * itemsize(impl.dtype) if dim_of(impl) else 0


cdef inline TensorImpl summable(TensorImpl impl, Action action, str op):
    """The 16-bit floats are combined in float32, and rounded once."""
    if action == Action.READ or action == Action.WRITE:
        return impl
    return in_dtype(impl, arithmetic_dtype(impl.dtype), op)


cdef inline int begin(IndexedCopy* job, Action action, TensorImpl indexed, char* plain) except -1:
    job.action, job.dtype, job.index_count, job.dim = action, indexed.dtype, 0, 0
    job.indexed, job.plain = data_of(indexed), plain
    return 0


cdef inline int add_index(
    IndexedCopy* job, TensorImpl index, TensorImpl indexed, int dim, bint from_end
) except -1:
    cdef Index* entry = &job.indices[job.index_count]
    entry.data, entry.narrow = data_of(index), index.dtype == DType.INT32
    entry.extent, entry.stride = size_at(indexed, dim), step_at(indexed, dim)
    entry.least = -entry.extent if from_end else 0
    job.index_count += 1
    return 0


cdef inline void add_axis(
    IndexedCopy* job, int64_t size, int64_t plain, int64_t indexed, int64_t index
) noexcept:
    """For a job with one index."""
    cdef Axis* axis = &job.axes[job.dim]
    axis.size, axis.steps[FIRST_INDEX] = size, index
    axis.steps[PLAIN], axis.steps[INDEXED] = plain, indexed
    job.dim += 1


cdef int finish(IndexedCopy* job, error, str op) except -1:
    cdef bint done
    cdef int d
    for d in range(job.dim):
        if not job.axes[d].size:
            return 0
    if is_long(job):
        with nogil:
            done = copy_indexed(job)
    else:
        done = copy_indexed(job)
    if not done:
        raise error(
            f"{op}: expected an index into a dimension of size {job.indices[job.failed].extent}, "
            f"got {job.culprit}"
        )
    return 0


cdef bint read_few_rows(
    TensorImpl out, TensorImpl table, TensorImpl index, bint from_end
) except -1:
    """The commonest small read, with no planning. False for any other, and for a bad index."""
    if not (0 < out.numel <= FEW and table.numel and dim_of(table) and index.dtype == DType.INT64):
        return False
    if not (out.contiguous and table.contiguous and index.contiguous):
        return False
    cdef int64_t rows = sizes_of(table)[0], i, row
    cdef int64_t row_bytes = out.numel // index.numel * itemsize(out.dtype)
    cdef const int64_t* wanted = <int64_t*>data_of(index)
    cdef const char* source = data_of(table)
    cdef char* into = data_of(out)
    for i in range(index.numel):
        row = wanted[i]
        row += rows if from_end and row < 0 else 0
        if not 0 <= row < rows:
            return False
        copy_bytes(into + i * row_bytes, source + row * row_bytes, row_bytes)
    return True


cdef int by_indices(
    Action action, TensorImpl target, tuple indices, TensorImpl plain, str op
) except -1:
    cdef TensorImpl indexed = summable(target, action, op), index
    cdef IndexedCopy job
    cdef Geometry shape
    cdef Block block
    cdef int d, k, at = 0
    plain = summable(plain, action, op)
    indexed_sizes(indexed, indices, &shape, &block, op)
    cdef int end = block.start + block.dim
    begin(&job, action, indexed, data_of(plain))
    job.dim = shape.dim
    for d in range(job.dim):
        job.axes[d].size = shape.sizes[d]
        job.axes[d].steps[PLAIN], job.axes[d].steps[INDEXED] = byte_stride(plain, job.dim - d), 0
    for d in range(dim_of(indexed)):
        if d >= len(indices) or indices[d] is None:
            k = at if at < block.start else at + block.dim
            job.axes[k].steps[INDEXED] = step_at(indexed, d)
            at += 1
            continue
        index = (<Tensor>indices[d]).impl
        for k in range(job.dim):
            job.axes[k].steps[FIRST_INDEX + job.index_count] = (
                byte_stride(index, end - k) if k < end else 0
            )
        add_index(&job, index, indexed, d, True)
    finish(&job, IndexError, op)
    return copy_elements(target, indexed)


@kernel("index")
def index(Tensor out not None, Tensor input not None, tuple indices not None):
    if len(indices) == 1 and read_few_rows(out.impl, input.impl, (<Tensor?>indices[0]).impl, True):
        return
    by_indices(Action.READ, input.impl, indices, out.impl, "index")


@kernel("index_put")
def index_put(Tensor input not None, tuple indices not None, Tensor values not None, bint add):
    by_indices(Action.ADD if add else Action.WRITE, input.impl, indices, values.impl, "index_put")


cdef int by_elements(
    Action action, TensorImpl target, int dim, TensorImpl index, values, str op
) except -1:
    """`values` is a tensor, or to write, a number."""
    cdef TensorImpl indexed = summable(target, action, op), plain = None
    cdef IndexedCopy job
    cdef Scalar scalar
    cdef int64_t element
    cdef int d
    if not index.numel:
        return 0
    if isinstance(values, Tensor):
        plain = summable((<Tensor>values).impl, action, op)
    else:
        unpack_scalar(values, &scalar)
        store_scalar(&element, indexed.dtype, scalar)
    begin(&job, action, indexed, <char*>&element if plain is None else data_of(plain))
    add_index(&job, index, indexed, dim, False)
    for d in range(dim_of(index)):
        add_axis(
            &job, sizes_of(index)[d], 0 if plain is None else step_at(plain, d),
            0 if d == dim else step_at(indexed, d), step_at(index, d),
        )
    finish(&job, RuntimeError, op)
    return copy_elements(target, indexed)


@kernel("gather")
def gather(Tensor out not None, Tensor input not None, int dim, Tensor index not None):
    by_elements(Action.READ, input.impl, dim, index.impl, out, "gather")


@kernel("scatter")
def scatter(Tensor input not None, int dim, Tensor index not None, src):
    by_elements(Action.WRITE, input.impl, dim, index.impl, src, "scatter")


@kernel("scatter_add")
def scatter_add(Tensor input not None, int dim, Tensor index not None, src):
    by_elements(Action.ADD, input.impl, dim, index.impl, src, "scatter_add")


cdef dict ACTIONS = {"prod": Action.MULTIPLY, "amax": Action.MAXIMUM, "amin": Action.MINIMUM}


@kernel("scatter_combine")
def scatter_combine(Tensor input not None, int dim, Tensor index not None, src, reduce):
    by_elements(ACTIONS[reduce], input.impl, dim, index.impl, src, "scatter_reduce")


cdef int by_slices(
    Action action, TensorImpl target, int dim, TensorImpl index, TensorImpl plain, error, str op
) except -1:
    """`plain` has the dimensions of `index` in place of `dim`."""
    cdef TensorImpl indexed = summable(target, action, op)
    cdef IndexedCopy job
    cdef int d, k
    plain = summable(plain, action, op)
    begin(&job, action, indexed, data_of(plain))
    add_index(&job, index, indexed, dim, False)
    for d in range(max(dim_of(indexed), 1)):
        if d != dim:
            add_axis(&job, size_at(indexed, d), step_at(plain, job.dim), step_at(indexed, d), 0)
            continue
        for k in range(dim_of(index)):
            add_axis(&job, sizes_of(index)[k], step_at(plain, job.dim), 0, step_at(index, k))
        if not dim_of(index) and dim_of(plain) == dim_of(indexed):
            add_axis(&job, 1, 0, 0, 0)
    finish(&job, error, op)
    return copy_elements(target, indexed)


@kernel("index_select")
def index_select(Tensor out not None, Tensor input not None, int dim, Tensor index not None):
    if dim or not read_few_rows(out.impl, input.impl, index.impl, False):
        by_slices(Action.READ, input.impl, dim, index.impl, out.impl, OutOfRange, "index_select")


@kernel("embedding")
def embedding(Tensor out not None, Tensor input not None, Tensor weight not None):
    if not read_few_rows(out.impl, weight.impl, input.impl, False):
        by_slices(Action.READ, weight.impl, 0, input.impl, out.impl, IndexError, "embedding")


@kernel("index_add")
def index_add(Tensor input not None, int dim, Tensor index not None, Tensor source not None):
    by_slices(Action.ADD, input.impl, dim, index.impl, source.impl, OutOfRange, "index_add")


@kernel("index_copy")
def index_copy(Tensor input not None, int dim, Tensor index not None, Tensor source not None):
    by_slices(Action.WRITE, input.impl, dim, index.impl, source.impl, IndexError, "index_copy")


@kernel("exchanged_rows")
def exchanged_rows(Tensor pivots not None, int64_t count):
    """Refusals are left to the definition."""
    cdef Geometry shape
    load_geometry(&shape, pivots.impl)
    if not (shape.dim and 0 < shape.sizes[shape.dim - 1] <= count):
        return ops.exchanged_rows.definition(pivots, count)
    cdef int64_t line, row, other, length = shape.sizes[shape.dim - 1]
    cdef TensorImpl source = dense(pivots.impl, DType.INT64, "lu_unpack")
    shape.sizes[shape.dim - 1] = count
    cdef Tensor out = allocate(backend_of(source), DType.INT64, &shape, "lu_unpack")
    cdef int64_t* order = <int64_t*>data_of(out.impl)
    cdef const int64_t* others = <int64_t*>data_of(source)
    for line in range(source.numel // length):
        for row in range(count):
            order[row] = row
        for row in range(length):
            other = others[line * length + row] - 1
            if not 0 <= other < count:
                return ops.exchanged_rows.definition(pivots, count)
            order[row], order[other] = order[other], order[row]
        order += count
    return out
