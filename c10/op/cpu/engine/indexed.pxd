# Describes a copy by index tensors to its inner loops, and runs it. See Note [Indexed copies].

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType, arithmetic_dtype, is_complex, itemsize, real_dtype
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.staging cimport FEW, in_dtype
from c10.op.cpu.loops.indexed cimport (
    FIRST_INDEX, INDEXED, PLAIN, CopyAxis, Index, IndexedCopy, copy_indexed, is_long,
)
from c10.op.cpu.loops.moves cimport Action, copy_bytes
from c10.op.index.advanced cimport size_at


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
    """Append an axis, with each operand's step in bytes, to a job that has one index tensor."""
    cdef CopyAxis* axis = &job.axes[job.dim]
    axis.size, axis.steps[FIRST_INDEX] = size, index
    axis.steps[PLAIN], axis.steps[INDEXED] = plain, indexed
    job.dim += 1


cdef inline void take_apart(IndexedCopy* job) noexcept:
    """The loops know no complex dtype, so an element moves as one word or as a row of two parts."""
    cdef int i, size = itemsize(real_dtype(job.dtype))
    if size == 4 and job.action in (Action.READ, Action.WRITE):
        job.dtype = DType.INT64
        return
    job.dtype = real_dtype(job.dtype)
    add_axis(job, 2, size, size, 0)
    for i in range(job.index_count):
        job.axes[job.dim - 1].steps[FIRST_INDEX + i] = 0


cdef inline int finish(IndexedCopy* job, error, str op) except -1:
    cdef bint done
    cdef int d
    for d in range(job.dim):
        if not job.axes[d].size:
            return 0
    if is_complex(job.dtype):
        take_apart(job)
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


cdef inline bint read_few_rows(
    TensorImpl out, TensorImpl table, TensorImpl index, bint from_end
) except -1:
    """Fast path of a small `table[index]`. False if it doesn't apply or an index is invalid."""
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
