"""CPU kernels of sorting, top-k and order statistics."""

from libc.stdint cimport int64_t, uint64_t

from c10._tensor cimport Tensor, wrap
from c10.guts.dtype cimport INT64, DType, itemsize
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.driver cimport copy_strided
from c10.op.cpu.engine.lines cimport (
    LineOperand, Lines, add_lines, add_reduced, begin_lines, run_lines, sortable_dtype,
)
from c10.op.cpu.engine.staging cimport FEW, copy_elements
from c10.op.cpu.loops.ordering cimport (
    MEDIAN, MEDIAN_OF_NUMBERS, MODE, NO_MIDDLE, Middle, Ordering, ordering_loop,
)
from c10.op.reduction cimport ReductionCall, ReductionKernel

from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    # Sorting takes 16 bytes of scratch for each element of a line, so `topk` cuts a long line into
    # segments, of at least SEGMENT elements and at least SEGMENT_FACTOR times k.
    LONG_LINE = 1 << 21
    SEGMENT = 1 << 17
    SEGMENT_FACTOR = 256


cdef int run_once_along(Lines* lines, int dim) except -1:
    """For an input that is broadcast along `dim`: order its first slice, and copy the results."""
    cdef int64_t sizes[MAX_DIMS]
    cdef int64_t steps[MAX_DIMS]
    cdef LineOperand* out
    cdef int i, d
    cdef int64_t copies = lines.sizes[dim] - 1
    for d in range(lines.dim):
        sizes[d] = 1 if d == dim else lines.sizes[d]
    lines.sizes = sizes
    run_lines(lines)
    for i in range(1, lines.count):
        out = &lines.operands[i]
        sizes[dim], sizes[lines.axis] = copies, out.length
        for d in range(lines.dim):
            steps[d] = 0 if d == dim else out.strides[d]
        copy_strided(
            out.data + out.strides[dim] * itemsize(out.dtype), out.dtype, out.strides,
            out.data, out.dtype, steps, sizes, lines.dim,
        )
    return 0


cdef int run_ordering(
    Ordering* how, TensorImpl values, TensorImpl indices, TensorImpl input, ReductionCall* call
) except -1:
    """Choose one element of each line if `how.k` is 1; if it is 0, as many as the results hold."""
    cdef DType dtype = sortable_dtype(input)
    cdef int64_t strides[MAX_DIMS]
    cdef Lines lines
    begin_lines(&lines, input, call.axis, 1)
    add_lines(&lines, input, dtype)
    if how.k:
        add_reduced(&lines, indices, INT64, strides)
        add_reduced(&lines, values, dtype, strides)
    else:
        add_lines(&lines, indices, INT64)
        if values is not None:
            add_lines(&lines, values, dtype)
        how.k = lines.operands[1].length
    how.wants_values, how.unsigned_words = values is not None, input.dtype == DType.UINT64
    lines.rows, lines.settings = ordering_loop(dtype), how
    lines.cost = 8 if how.k == call.length or how.middle == MODE else 2
    lines.scratch_bytes = <uint64_t>call.length * 16
    cdef int d, repeated = -1
    for d in range(lines.dim):
        if d != lines.axis and lines.sizes[d] > 1 and strides_of(input)[d] == 0:
            repeated = d
    if repeated >= 0 and input.numel > FEW:
        return run_once_along(&lines, repeated)
    run_lines(&lines)
    return 0


cdef int keep_order(TensorImpl values, TensorImpl indices, TensorImpl input, int axis) except -1:
    """Sort lines that are broadcast from one element."""
    cdef int64_t steps[MAX_DIMS]
    cdef int64_t* sizes = sizes_of(indices)
    cdef int d, dim = dim_of(indices)
    cdef Tensor order = ops.arange(sizes[axis], device="cpu")
    for d in range(dim):
        steps[d] = d == axis
    copy_strided(
        data_of(indices), INT64, strides_of(indices), data_of(order.impl), INT64, steps, sizes, dim
    )
    if values is not None:
        copy_strided(
            data_of(values), values.dtype, strides_of(values),
            data_of(input), input.dtype, strides_of(input), sizes, dim,
        )
    return 0


cdef tuple top_of_segments(Tensor input, int64_t k, int dim, bint largest, int64_t length):
    """`topk` among the best of each segment of a line. Ties still go to the earliest position."""
    cdef int64_t total = sizes_of(input.impl)[dim], whole = total - total % length
    lines = input.movedim(dim, -1)
    values, indices = lines[..., :whole].unflatten(-1, (-1, length)).topk(k, -1, largest)
    indices = indices + ops.arange(0, whole, length, device="cpu").unsqueeze(1)
    last_values, last_indices = lines[..., whole:].topk(min(k, total - whole), -1, largest)
    values, chosen = ops.cat((values.flatten(-2), last_values), -1).topk(k, -1, largest)
    indices = ops.cat((indices.flatten(-2), last_indices + whole), -1).gather(-1, chosen)
    return values.movedim(-1, dim), indices.movedim(-1, dim)


cdef class SortKernel(ReductionKernel):
    orders_uint64 = True
    cdef int direction  # the index of the parameter that asks for a descending order

    def __init__(self, direction):
        self.direction = direction

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, ReductionCall* call
    ) except -1:
        cdef Ordering how = Ordering(<object>call.args[self.direction], 0, 0, NO_MIDDLE, 0, 0)
        if second is None:
            first, second = None, first
        cdef int64_t k = sizes_of(second)[call.axis] if dim_of(second) else 1
        if second.numel > 256 and strides_of(input)[call.axis] == 0:
            keep_order(first, second, input, call.axis)
        elif call.length > LONG_LINE and call.length // 2 // SEGMENT_FACTOR >= k > 0:
            length = max(<int64_t>SEGMENT, k * SEGMENT_FACTOR)
            values, indices = top_of_segments(wrap(input), k, call.axis, how.descending, length)
            copy_elements(first, (<Tensor>values).impl)
            copy_elements(second, (<Tensor>indices).impl)
        else:
            run_ordering(&how, first, second, input, call)
        return True


cdef class RankKernel(ReductionKernel):
    orders_uint64 = True
    cdef Middle middle

    def __init__(self, Middle middle):
        self.middle = middle

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, ReductionCall* call
    ) except -1:
        cdef int64_t skip = <object>call.args[1] - 1 if self.middle == NO_MIDDLE else 0
        cdef Ordering how = Ordering(False, skip, 1, self.middle, 0, 0)
        if input.numel <= 8 * FEW or strides_of(input)[call.axis]:
            run_ordering(&how, first, second, input, call)
            return True
        # Each line repeats one element, and so is in order. A NaN ties with nothing.
        values, indices = wrap(first), wrap(second)
        values.copy_(wrap(input).detach().select(call.axis, 0).view_as(values))
        if self.middle == NO_MIDDLE:
            indices.fill_(skip)
        else:
            indices.copy_(values == values).mul_((call.length - 1) >> (self.middle != MODE))
        return True


kernel("argsort")(SortKernel(2))
kernel("sort")(SortKernel(2))
kernel("topk")(SortKernel(3))
kernel("kthvalue")(RankKernel(NO_MIDDLE))
kernel("mode")(RankKernel(MODE))
kernel("median_dim")(RankKernel(MEDIAN))
kernel("nanmedian_dim")(RankKernel(MEDIAN_OF_NUMBERS))
