"""CPU kernels of the ops that work line by line: softmax, scans, sorting and searching."""

from libc.stdint cimport int64_t, uint64_t

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport INT32, INT64, DType, arithmetic_dtype, is_floating
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.lines cimport Lines, Operand, add_lines, begin_lines, run_lines
from c10.op.cpu.loops.ordering cimport (
    SEARCHES, SHORT_LINE, Ordering, Search, cumprod_backward_loop, ordering_loop, scan_loop,
    search_task,
)
from c10.op.cpu.loops.softmax cimport (
    LOG_SOFTMAX, LOG_SOFTMAX_BACKWARD, LOGSUMEXP, SOFTMAX, SOFTMAX_BACKWARD, Form, softmax_loop,
)
from c10.op.cpu.staging cimport dense
from c10.op.cpu.tile cimport pieces
from c10.op.cpu.word_sort cimport bind_word_sort, sort_words
from c10.op.reduction cimport Call, ReductionKernel

from c10.op.cpu.backend import kernel


cdef inline int run_softmax(Lines* lines, Form form, DType dtype) except -1:
    lines.rows, lines.columns = softmax_loop(dtype, False), softmax_loop(dtype, True)
    lines.settings = &form
    run_lines(lines)
    return 0


cdef class SoftmaxKernel(ReductionKernel):
    cdef Form form

    def __init__(self, Form form):
        self.form = form

    cdef bint launch(self, TensorImpl out, TensorImpl _, TensorImpl input, Call* call) except -1:
        cdef DType dtype = arithmetic_dtype(out.dtype)
        cdef bint backward = self.form >= SOFTMAX_BACKWARD
        cdef Lines lines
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
        cdef int64_t step = 1
        cdef int i, axis = 0, reduced = 0
        cdef Lines lines
        for i in range(dim_of(input) - 1, -1, -1):
            strides[i] = step
            if call.axes >> i & 1:
                axis, reduced = i, reduced + 1
            else:
                step *= sizes_of(input)[i]
        if reduced != 1 or call.length == 0:
            return False
        begin_lines(&lines, input, axis, 1)
        add_lines(&lines, input, dtype)
        lines.operands[1] = Operand(data_of(out), <DType>out.dtype, dtype, &strides[0], 1)
        lines.count = 2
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


cdef class OrderingKernel(ReductionKernel):
    """`descending` is the index of the parameter that says so, or for a scan the answer itself."""

    cdef bint sorts
    cdef int descending

    def __init__(self, *, sorts, descending):
        self.sorts, self.descending = sorts, descending

    cdef bint launch(self, TensorImpl first, TensorImpl second, TensorImpl input, Call* call) except -1:
        cdef DType dtype = INT32 if input.dtype < INT64 else arithmetic_dtype(input.dtype)
        cdef Ordering how = Ordering(self.descending, 1, second is not None, sort_words)
        cdef Lines lines
        begin_lines(&lines, input, call.axis, 1)
        add_lines(&lines, input, dtype)
        add_lines(&lines, first if second is None else second, INT64)
        if second is not None:
            add_lines(&lines, first, dtype)
        lines.rows, lines.settings, lines.cost = ordering_loop(dtype, self.sorts), &how, 2
        if self.sorts:
            how.descending, how.k = <object>call.args[self.descending], lines.operands[1].length
            lines.cost = 1 if call.length >= 64 * how.k else 8
            if how.k < call.length:
                lines.scratch_bytes = 16 * <uint64_t>call.length
            if call.length > SHORT_LINE:
                bind_word_sort()
        run_lines(&lines)
        return True


@kernel("binary_search")
def binary_search(Tensor out, Tensor boundaries, Tensor values, bint right):
    cdef DType dtype = arithmetic_dtype(values.impl.dtype) if is_floating(values.impl.dtype) else INT64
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
        search_task(&search, 0)
        return
    with nogil:
        parallel_for(search_task, &search, pieces(count, SEARCHES))


kernel("softmax")(SoftmaxKernel(SOFTMAX))
kernel("log_softmax")(SoftmaxKernel(LOG_SOFTMAX))
kernel("softmax_backward")(SoftmaxKernel(SOFTMAX_BACKWARD))
kernel("log_softmax_backward")(SoftmaxKernel(LOG_SOFTMAX_BACKWARD))
kernel("logsumexp")(LogSumExpKernel())
kernel("cumsum")(ScanKernel(multiplies=False))
kernel("cumprod")(ScanKernel(multiplies=True))
kernel("cumprod_backward")(CumprodBackwardKernel())
kernel("cummax")(OrderingKernel(sorts=False, descending=True))
kernel("cummin")(OrderingKernel(sorts=False, descending=False))
kernel("argsort")(OrderingKernel(sorts=True, descending=2))
kernel("sort")(OrderingKernel(sorts=True, descending=2))
kernel("topk")(OrderingKernel(sorts=True, descending=3))
