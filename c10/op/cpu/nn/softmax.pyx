"""CPU kernels of softmax, log-softmax and log-sum-exp."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, arithmetic_dtype
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.lines cimport Lines, add_lines, add_reduced, begin_lines, run_lines
from c10.op.cpu.loops.softmax cimport (
    LOG_SOFTMAX, LOG_SOFTMAX_BACKWARD, LOGSUMEXP, SOFTMAX, SOFTMAX_BACKWARD, Form, softmax_loop,
)
from c10.op.reduction cimport ReductionCall, ReductionKernel

from c10.op.cpu.backend import kernel

cdef enum:
    TALL = 1 << 18
    MOST_COPIED = 1 << 22  # beyond this, the definition's temporaries are too large to cache


cdef inline int run_softmax(Lines* lines, Form form, DType dtype) except -1:
    lines.rows, lines.columns = softmax_loop(dtype, False), softmax_loop(dtype, True)
    lines.settings = &form
    run_lines(lines)
    return 0


cdef inline bint has_tall_columns(TensorImpl input, int axis) noexcept:
    """Whether a band of columns would outgrow the cache between the kernel's passes.

    The op's definition is then faster, because it reads whole rows in order.
    """
    if not input.contiguous or not TALL <= input.numel <= MOST_COPIED:
        return False
    cdef int64_t length = sizes_of(input)[axis], step = strides_of(input)[axis]
    return step > 1 and length >= 256 and length * step >= TALL


cdef class SoftmaxKernel(ReductionKernel):
    cdef Form form

    def __init__(self, Form form):
        self.form = form

    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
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
    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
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


kernel("softmax")(SoftmaxKernel(SOFTMAX))
kernel("log_softmax")(SoftmaxKernel(LOG_SOFTMAX))
kernel("softmax_backward")(SoftmaxKernel(SOFTMAX_BACKWARD))
kernel("log_softmax_backward")(SoftmaxKernel(LOG_SOFTMAX_BACKWARD))
kernel("logsumexp")(LogSumExpKernel())
