"""CPU kernels of the ops that index by tensors. See Note [Indexed copies]."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating, itemsize
from c10.guts.geometry cimport Geometry, add_overflows, insert_dim, remove_dim
from c10.guts.scalar cimport Scalar, store_scalar, unpack_scalar
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, load_geometry, sizes_of, strides_of
from c10.op.cpu.loops.indexed cimport (
    FIRST_INDEX, INDEXED, PLAIN, Axis, Index, IndexedCopy, copy_indexed, is_long,
)
from c10.op.cpu.loops.masked cimport MASK_CHUNK, MaskScan, count_mask, visit_mask
from c10.op.cpu.loops.moves cimport Action
from c10.op.cpu.staging cimport byte_stride, copy_elements, dense, in_dtype
from c10.op.indexing cimport Block, indexed_sizes, size_at
from c10.op.registry cimport allocate, allocate_dense, backend_of

from c10.op.cpu.backend import kernel
from c10.op.table import ops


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
    by_slices(Action.READ, input.impl, dim, index.impl, out.impl, OutOfRange, "index_select")


@kernel("embedding")
def embedding(Tensor out not None, Tensor input not None, Tensor weight not None):
    by_slices(Action.READ, weight.impl, 0, input.impl, out.impl, IndexError, "embedding")


@kernel("index_add")
def index_add(Tensor input not None, int dim, Tensor index not None, Tensor source not None):
    by_slices(Action.ADD, input.impl, dim, index.impl, source.impl, OutOfRange, "index_add")


@kernel("index_copy")
def index_copy(Tensor input not None, int dim, Tensor index not None, Tensor source not None):
    by_slices(Action.WRITE, input.impl, dim, index.impl, source.impl, IndexError, "index_copy")


cdef Tensor scanned(MaskScan* scan, TensorImpl mask, Geometry* row, int dtype, str op):
    """A tensor with a row of the given sizes for each set position, filled as `scan` says."""
    cdef int64_t one_chunk[2]
    cdef int64_t count
    cdef Storage starts
    mask = dense(mask, DType.BOOL, op)
    scan.mask, scan.length, scan.starts = <unsigned char*>data_of(mask), mask.numel, one_chunk
    if scan.length <= MASK_CHUNK:
        count = count_mask(scan)
    else:
        starts = new_storage((scan.length // MASK_CHUNK + 2) * sizeof(int64_t), False)
        scan.starts = <int64_t*>starts.data
        with nogil:
            count = count_mask(scan)
    insert_dim(row, 0, count, 0)
    cdef Tensor out = allocate(backend_of(mask), dtype, row, op)
    scan.out, scan.row_bytes = data_of(out.impl), row.strides[0] * itemsize(dtype)
    if not out.impl.numel:
        return out
    if scan.length <= MASK_CHUNK:
        visit_mask(scan)
    else:
        with nogil:
            visit_mask(scan)
    return out


@kernel("nonzero")
def nonzero(out, Tensor input not None):
    cdef MaskScan scan
    cdef Geometry row
    scan.source, scan.dim, scan.sizes = NULL, dim_of(input.impl), sizes_of(input.impl)
    row.dim, row.sizes[0] = 1, scan.dim
    return scanned(&scan, input.impl, &row, DType.INT64, "nonzero")


@kernel("select_masked")
def select_masked(out, Tensor input not None, Tensor mask not None):
    cdef TensorImpl source = input.impl
    cdef MaskScan scan
    cdef Geometry row
    cdef int covered = dim_of(mask.impl)
    if dim_of(source) > covered and (not source.contiguous or source.numel > 64 * mask.impl.numel):
        return ops.select_masked.definition(input, mask)  # few or long rows are better shared out
    if dim_of(source) > 1:
        source = dense(source, source.dtype, "index")
    load_geometry(&row, source)
    for _ in range(covered):
        remove_dim(&row, 0)
    scan.source, scan.source_step = data_of(source), step_at(source, 0)
    if source.contiguous and source.numel:
        scan.source_step = source.numel // mask.impl.numel * itemsize(source.dtype)
    return scanned(&scan, mask.impl, &row, source.dtype, "index")


cdef inline int64_t* integers(TensorImpl impl) except? NULL:
    return <int64_t*>data_of(impl)


@kernel("count_nonzero")
def count_nonzero(Tensor input not None, dim):
    cdef int64_t one_chunk[2]
    cdef MaskScan scan
    if dim is not None or input.impl.numel > MASK_CHUNK:
        return ops.count_nonzero.definition(input, dim)
    cdef TensorImpl mask = dense(input.impl, DType.BOOL, "count_nonzero")
    cdef Tensor out = allocate_dense(backend_of(mask), DType.INT64, one_chunk, 0, "count_nonzero")
    scan.mask, scan.length, scan.starts = <unsigned char*>data_of(mask), mask.numel, one_chunk
    integers(out.impl)[0] = count_mask(&scan)
    return out


# The next three leave refusals to the definition. They check each value again as they use it, since
# another thread may be writing to the input.

@kernel("bincount")
def bincount(Tensor input not None, weights, int64_t minlength):
    cdef TensorImpl source = input.impl
    cdef bint is_integral = source.dtype != DType.BOOL and not is_floating(source.dtype)
    if weights is not None or minlength < 0 or dim_of(source) != 1 or not is_integral:
        return ops.bincount.definition(input, weights, minlength)
    source = dense(source, DType.INT64, "bincount")
    cdef const int64_t* bins = integers(source)
    cdef int64_t i, least = 0, most = minlength - 1, count = source.numel
    for i in range(count):
        least, most = min(least, bins[i]), max(most, bins[i])
    cdef int64_t length = most + 1
    if least < 0 or length < 0:
        return ops.bincount.definition(input, weights, minlength)
    cdef Tensor out = allocate_dense(backend_of(source), DType.INT64, &length, 1, "bincount")
    cdef int64_t* tallies = integers(out.impl)
    cdef uint64_t place
    if length:
        memset(tallies, 0, length * sizeof(int64_t))
    for i in range(count):
        place = bins[i]
        if place < <uint64_t>length:
            tallies[place] += 1
    return out


@kernel("repeated_positions")
def repeated_positions(Tensor counts not None):
    if dim_of(counts.impl) != 1:
        return ops.repeated_positions.definition(counts)
    cdef TensorImpl source = dense(counts.impl, DType.INT64, "repeat_interleave")
    cdef const int64_t* times = integers(source)
    cdef int64_t i, end, at = 0, total = 0
    for i in range(source.numel):
        if times[i] < 0 or add_overflows(total, times[i], &total):
            return ops.repeated_positions.definition(counts)
    out = allocate_dense(backend_of(source), DType.INT64, &total, 1, "repeat_interleave")
    cdef int64_t* positions = integers(out.impl)
    for i in range(source.numel):
        end = at + min(times[i], total - at)
        while at < end:
            positions[at] = i
            at += 1
    return out


@kernel("exchanged_rows")
def exchanged_rows(Tensor pivots not None, int64_t count):
    cdef Geometry shape
    load_geometry(&shape, pivots.impl)
    if not (shape.dim and 0 < shape.sizes[shape.dim - 1] <= count):
        return ops.exchanged_rows.definition(pivots, count)
    cdef int64_t line, row, other, length = shape.sizes[shape.dim - 1]
    cdef TensorImpl source = dense(pivots.impl, DType.INT64, "lu_unpack")
    shape.sizes[shape.dim - 1] = count
    cdef Tensor out = allocate(backend_of(source), DType.INT64, &shape, "lu_unpack")
    cdef int64_t* order = integers(out.impl)
    cdef const int64_t* others = integers(source)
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
