"""The CPU kernel that finds the slices for `repeat_interleave`."""

from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType
from c10.guts.geometry cimport add_overflows
from c10.guts.tensor_impl cimport TensorImpl, dim_of
from c10.op.cpu.engine.staging cimport dense, integers
from c10.op.registry cimport allocate_dense, backend_of

from c10.op.cpu.backend import kernel


@kernel("repeat_interleave_indices")
def repeat_interleave_indices(Tensor counts not None):
    if dim_of(counts.impl) != 1:
        return NotImplemented
    cdef TensorImpl source = dense(counts.impl, DType.INT64, "repeat_interleave")
    cdef const int64_t* times = integers(source)
    cdef int64_t i, end, at = 0, total = 0
    for i in range(source.numel):
        if times[i] < 0 or add_overflows(total, times[i], &total):
            return NotImplemented
    out = allocate_dense(backend_of(source), DType.INT64, &total, 1, "repeat_interleave")
    cdef int64_t* positions = integers(out.impl)
    for i in range(source.numel):
        end = at + max(0, min(times[i], total - at))
        if at + 4 <= total:  # Most counts are small, and a loop's end would be mispredicted.
            positions[at] = positions[at + 1] = positions[at + 2] = positions[at + 3] = i
            at += 4
        while at < end:
            positions[at] = i
            at += 1
        at = end
    return out
