"""CPU kernels of indexing by tensors and by masks. See Note [Indexed copies]."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from c10._tensor cimport Tensor
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport DType, itemsize
from c10.guts.geometry cimport Geometry, insert_dim, remove_dim
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport (
    TensorImpl, data_of, dim_of, load_geometry, same_sizes, sizes_of, strides_of,
)
from c10.op.cpu.engine.indexed cimport (
    FEW, add_index, begin, finish, read_few_rows, step_at, summable,
)
from c10.op.cpu.engine.staging cimport byte_stride, copy_elements, dense
from c10.op.cpu.loops.indexed cimport FIRST_INDEX, INDEXED, PLAIN, IndexedCopy
from c10.op.cpu.loops.masked cimport MASK_CHUNK, MaskScan, count_mask, visit_mask
from c10.op.cpu.loops.moves cimport Action
from c10.op.index.advanced cimport IndexedDims, indexed_sizes
from c10.op.registry cimport allocate, allocate_dense, allocate_like, backend_of

from c10.op.cpu.backend import kernel

cdef int by_indices(
    Action action, TensorImpl target, tuple indices, TensorImpl plain, str op
) except -1:
    cdef TensorImpl indexed = summable(target, action, op), index
    cdef IndexedCopy job
    cdef Geometry shape
    cdef IndexedDims block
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


@kernel("index", takes_complex=True)
def index(Tensor out not None, Tensor input not None, tuple indices not None):
    if len(indices) == 1 and read_few_rows(out.impl, input.impl, (<Tensor?>indices[0]).impl, True):
        return
    by_indices(Action.READ, input.impl, indices, out.impl, "index")


@kernel("index_put", takes_complex=True)
def index_put(Tensor input not None, tuple indices not None, Tensor values not None, bint add):
    by_indices(Action.ADD if add else Action.WRITE, input.impl, indices, values.impl, "index_put")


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


cdef inline Tensor select_few(TensorImpl source, TensorImpl mask, int size):
    """Fast path for a small dense tensor: copy every element, but advance only past kept ones."""
    cdef int64_t kept[FEW]
    cdef const char* values = data_of(source)
    cdef const uint8_t* flags = <uint8_t*>data_of(mask)
    cdef int64_t i, count = 0
    for i in range(source.numel):
        memcpy(<char*>kept + count * size, values + i * size, size)
        count += flags[i] != 0
    cdef Tensor out = allocate_dense(backend_of(source), source.dtype, &count, 1, "index")
    if count:
        memcpy(data_of(out.impl), kept, count * size)
    return out


@kernel("index_by_mask", takes_complex=True)
def index_by_mask(out, Tensor input not None, Tensor mask not None):
    cdef TensorImpl source = input.impl
    cdef MaskScan scan
    cdef Geometry row
    cdef int covered = dim_of(mask.impl), size = itemsize(source.dtype)
    if covered == dim_of(source) and 0 < source.numel <= FEW and 4 <= size <= 8:
        if source.contiguous and mask.impl.contiguous:
            if size == 4:
                return select_few(source, mask.impl, 4)
            return select_few(source, mask.impl, 8)
    if dim_of(source) > covered and (not source.contiguous or source.numel > 64 * mask.impl.numel):
        return NotImplemented  # The definition's gather shares long rows among threads.
    if dim_of(source) > 1:
        source = dense(source, source.dtype, "index")
    load_geometry(&row, source)
    for _ in range(covered):
        remove_dim(&row, 0)
    scan.source = data_of(source)
    scan.source_step = strides_of(source)[0] * size
    if source.contiguous and source.numel:
        scan.source_step = source.numel // mask.impl.numel * size
    return scanned(&scan, mask.impl, &row, source.dtype, "index")


@kernel("masked_scatter")
def masked_scatter(Tensor input not None, Tensor mask not None, Tensor source not None):
    """For small tensors. Broadcasting and invalid arguments go to the op's definition."""
    cdef TensorImpl old = input.impl, flags = mask.impl, new = source.impl
    if not (0 < old.numel <= FEW and 0 < new.numel <= 4 * FEW and same_sizes(old, flags)):
        return NotImplemented
    if flags.dtype != DType.BOOL or new.dtype != old.dtype or not (
        old.dense_id == flags.dense_id == new.dense_id
    ):
        return NotImplemented
    flags, new = dense(flags, DType.BOOL, "masked_scatter"), dense(new, new.dtype, "masked_scatter")
    cdef Tensor out = allocate_like(old, old.dtype, "masked_scatter")
    copy_elements(out.impl, old)
    cdef const uint8_t* is_set = <uint8_t*>data_of(flags)
    cdef const char* values = data_of(new)
    cdef char* into = data_of(out.impl)
    cdef int64_t i, used = 0, size = itemsize(old.dtype)
    for i in range(old.numel):
        if is_set[i]:
            if used == new.numel:
                return NotImplemented
            memcpy(into + i * size, values + used * size, size)
            used += 1
    return out
