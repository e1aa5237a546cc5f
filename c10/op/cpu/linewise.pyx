"""CPU kernels of the ops that work line by line: softmax, scans, sorting and resampling."""

from libc.math cimport INFINITY, exp, log1p
from libc.stdint cimport int64_t, uint64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport INT32, INT64, DType, arithmetic_dtype, is_floating
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.driver cimport copy_strided
from c10.op.cpu.lines cimport Lines, Operand, add_lines, begin_lines, run_lines
from c10.op.cpu.loops.batch cimport Batch
from c10.op.cpu.loops.indexed cimport resample_loop
from c10.op.cpu.loops.ordering cimport (
    MEDIAN, MEDIAN_OF_NUMBERS, MODE, NO_MIDDLE, SEARCHES, Middle, Ordering, Search, ordering_loop,
    run_search,
)
from c10.op.cpu.loops.scans cimport cumprod_backward_loop, running_extreme_loop, scan_loop
from c10.op.cpu.loops.softmax cimport (
    LOG_SOFTMAX, LOG_SOFTMAX_BACKWARD, LOGSUMEXP, SOFTMAX, SOFTMAX_BACKWARD, Form, softmax_loop,
)
from c10.op.cpu.loops.taps cimport Taps
from c10.op.cpu.staging cimport dense
from c10.op.reduction cimport Call, ReductionKernel

from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    TALL = 1 << 18
    MOST_COPIED = 1 << 22  # a definition's intermediates would be too large to recycle


cdef inline int run_softmax(Lines* lines, Form form, DType dtype) except -1:
    lines.rows, lines.columns = softmax_loop(dtype, False), softmax_loop(dtype, True)
    lines.settings = &form
    run_lines(lines)
    return 0


cdef int add_reduced(Lines* lines, TensorImpl out, DType loop_dtype, int64_t* strides) except -1:
    """Add a dense output with one element for each line, keeping its strides in `strides`."""
    cdef int64_t step = 1
    cdef int i
    for i in range(lines.dim - 1, -1, -1):
        strides[i] = step
        step *= 1 if i == lines.axis else lines.sizes[i]
    lines.operands[lines.count] = Operand(data_of(out), <DType>out.dtype, loop_dtype, strides, 1)
    lines.count += 1
    return 0


cdef inline bint has_tall_columns(TensorImpl input, int axis) noexcept:
    """Whether a band of columns would outgrow the cache between the passes over it. A definition's
    passes then cost less, as they read whole rows in order, and share those among threads."""
    if not input.contiguous or not TALL <= input.numel <= MOST_COPIED:
        return False
    cdef int64_t length = sizes_of(input)[axis], step = strides_of(input)[axis]
    return step > 1 and length >= 256 and length * step >= TALL


cdef class SoftmaxKernel(ReductionKernel):
    cdef Form form

    def __init__(self, Form form):
        self.form = form

    cdef bint launch(self, TensorImpl out, TensorImpl _, TensorImpl input, Call* call) except -1:
        cdef DType dtype = arithmetic_dtype(out.dtype)
        cdef bint backward = self.form >= SOFTMAX_BACKWARD
        cdef Lines lines
        if dtype == out.dtype and has_tall_columns(input, call.axis):
            return False
        begin_lines(&lines, input, call.axis, 1 + backward)
        if backward:
            add_lines(&lines, (<Tensor>call.args[1]).impl, dtype)
        add_lines(&lines, input, dtype)
        add_lines(&lines, out, dtype)
        run_softmax(&lines, self.form, dtype)
        return True


cdef class LogSumExpKernel(ReductionKernel):
    cdef bint launch(self, TensorImpl out, TensorImpl _, TensorImpl input, Call* call) except -1:
        cdef DType dtype = arithmetic_dtype(out.dtype)
        cdef int64_t strides[MAX_DIMS]
        cdef int i, axis = 0, reduced = 0
        cdef Lines lines
        for i in range(dim_of(input)):
            if call.axes >> i & 1:
                axis, reduced = i, reduced + 1
        if reduced != 1 or call.length == 0:
            return False
        begin_lines(&lines, input, axis, 1)
        add_lines(&lines, input, dtype)
        add_reduced(&lines, out, dtype, strides)
        run_softmax(&lines, LOGSUMEXP, dtype)
        return True


cdef class ScanKernel(ReductionKernel):
    cdef bint multiplies

    def __init__(self, *, multiplies):
        self.multiplies = multiplies

    cdef bint launch(self, TensorImpl out, TensorImpl _, TensorImpl input, Call* call) except -1:
        cdef DType dtype = arithmetic_dtype(out.dtype) if is_floating(out.dtype) else INT64
        cdef Lines lines
        begin_lines(&lines, input, call.axis, 1)
        add_lines(&lines, input, dtype)
        add_lines(&lines, out, dtype)
        lines.rows, lines.columns = scan_loop(dtype, False), scan_loop(dtype, True)
        lines.settings, lines.min_columns = &self.multiplies, 2
        run_lines(&lines)
        return True


cdef void log_sum_rows(Batch* batch, void* _) noexcept nogil:
    """The sum of exponentials so far is exp(top) * (1 + rest), where `top` is the largest."""
    cdef const double* x
    cdef double* out
    cdef double top, rest
    cdef int64_t row, i
    for row in range(batch.count):
        x = <double*>batch.data[0] + row * batch.pitch[0]
        out = <double*>batch.data[1] + row * batch.pitch[1]
        top, rest = -INFINITY, -1
        for i in range(batch.n):
            if x[i] > top:
                top, rest = x[i], (1 + rest) * exp(top - x[i])
            else:
                rest += 1 if x[i] == top else exp(x[i] - top)  # infinities have no difference
            out[i] = top + log1p(rest)


cdef class LogCumSumExpKernel(ReductionKernel):
    cdef bint launch(self, TensorImpl out, TensorImpl _, TensorImpl input, Call* call) except -1:
        cdef Lines lines
        begin_lines(&lines, input, call.axis, 1)
        add_lines(&lines, input, DType.FLOAT64)
        add_lines(&lines, out, DType.FLOAT64)
        lines.rows, lines.cost = log_sum_rows, 16
        run_lines(&lines)
        return True


cdef class CumprodBackwardKernel(ReductionKernel):
    cdef bint launch(self, TensorImpl out, TensorImpl _, TensorImpl input, Call* call) except -1:
        cdef DType dtype = arithmetic_dtype(out.dtype)
        cdef Lines lines
        begin_lines(&lines, input, call.axis, 2)
        add_lines(&lines, input, dtype)
        add_lines(&lines, (<Tensor>call.args[1]).impl, dtype)
        add_lines(&lines, out, dtype)
        lines.rows, lines.cost = cumprod_backward_loop(dtype), 4
        run_lines(&lines)
        return True


cdef inline DType sortable_dtype(TensorImpl input) noexcept:
    return INT32 if input.dtype < INT64 else arithmetic_dtype(input.dtype)


cdef int run_ordering(
    Ordering* how, TensorImpl values, TensorImpl indices, TensorImpl input, Call* call
) except -1:
    """With `how.k` at 0, it is the length of the results' lines."""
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
    how.wants_values = values is not None
    lines.rows, lines.settings = ordering_loop(dtype), how
    lines.cost = 8 if how.k == call.length or how.middle == MODE else 2
    lines.scratch_bytes = <uint64_t>call.length * 16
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


cdef class SortKernel(ReductionKernel):
    cdef int direction  # the index of the parameter that asks for a descending order

    def __init__(self, direction):
        self.direction = direction

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, Call* call
    ) except -1:
        cdef Ordering how = Ordering(<object>call.args[self.direction], 0, 0, NO_MIDDLE, False)
        if second is None:
            first, second = None, first
        if second.numel > 256 and strides_of(input)[call.axis] == 0:
            keep_order(first, second, input, call.axis)
        else:
            run_ordering(&how, first, second, input, call)
        return True


cdef class RankKernel(ReductionKernel):
    cdef Middle middle

    def __init__(self, Middle middle):
        self.middle = middle

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, Call* call
    ) except -1:
        cdef int64_t skip = <object>call.args[1] - 1 if self.middle == NO_MIDDLE else 0
        cdef Ordering how = Ordering(False, skip, 1, self.middle, False)
        run_ordering(&how, first, second, input, call)
        return True


cdef class RunningKernel(ReductionKernel):
    cdef bint largest

    def __init__(self, *, largest):
        self.largest = largest

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, Call* call
    ) except -1:
        cdef DType dtype = sortable_dtype(input)
        cdef Lines lines
        begin_lines(&lines, input, call.axis, 1)
        add_lines(&lines, input, dtype)
        add_lines(&lines, second, INT64)
        add_lines(&lines, first, dtype)
        lines.rows = running_extreme_loop(dtype, False)
        lines.columns = running_extreme_loop(dtype, True)
        lines.settings, lines.cost = &self.largest, 2
        run_lines(&lines)
        return True


@kernel("binary_search")
def binary_search(Tensor out, Tensor boundaries, Tensor values, bint right):
    cdef DType dtype = <DType>max(arithmetic_dtype(values.impl.dtype), INT64)
    cdef int last = dim_of(boundaries.impl) - 1
    cdef int64_t count = out.impl.numel
    cdef TensorImpl edges = dense(boundaries.impl, dtype, "searchsorted")
    cdef TensorImpl sought = dense(values.impl, dtype, "searchsorted")
    cdef Search search = Search(
        data_of(edges), data_of(sought), <int64_t*>data_of(out.impl),
        sizes_of(edges)[last], sizes_of(out.impl)[last] if last else count, count, right,
        dtype,
    )
    if count <= SEARCHES:
        run_search(&search)
        return
    with nogil:
        run_search(&search)


@kernel("resample")
def resample(
    Tensor out, Tensor input, int dim, Tensor sources, Tensor weights, int64_t size, bint spreads
):
    cdef DType dtype = arithmetic_dtype(out.impl.dtype)
    cdef TensorImpl places = dense(sources.impl, INT64, "resample")
    cdef TensorImpl shares = dense(weights.impl, dtype, "resample")
    cdef Taps taps = Taps(
        <int64_t*>data_of(places), data_of(shares), sizes_of(places)[0], sizes_of(places)[1], size,
        spreads,
    )
    cdef Lines lines
    begin_lines(&lines, input.impl, dim, 1)
    add_lines(&lines, input.impl, dtype)
    add_lines(&lines, out.impl, dtype)
    lines.rows, lines.columns = resample_loop(dtype, False), resample_loop(dtype, True)
    lines.settings, lines.transposes = &taps, True
    lines.cost = min(places.numel // lines.operands[0].length // 2 + 1, 64)
    run_lines(&lines)


kernel("softmax")(SoftmaxKernel(SOFTMAX))
kernel("log_softmax")(SoftmaxKernel(LOG_SOFTMAX))
kernel("softmax_backward")(SoftmaxKernel(SOFTMAX_BACKWARD))
kernel("log_softmax_backward")(SoftmaxKernel(LOG_SOFTMAX_BACKWARD))
kernel("logsumexp")(LogSumExpKernel())
kernel("cumsum")(ScanKernel(multiplies=False))
kernel("cumprod")(ScanKernel(multiplies=True))
kernel("cumprod_backward")(CumprodBackwardKernel())
kernel("logcumsumexp")(LogCumSumExpKernel())
kernel("cummax")(RunningKernel(largest=True))
kernel("cummin")(RunningKernel(largest=False))
kernel("argsort")(SortKernel(2))
kernel("sort")(SortKernel(2))
kernel("topk")(SortKernel(3))
kernel("kthvalue")(RankKernel(NO_MIDDLE))
kernel("mode")(RankKernel(MODE))
kernel("median_along")(RankKernel(MEDIAN))
kernel("nanmedian_along")(RankKernel(MEDIAN_OF_NUMBERS))
