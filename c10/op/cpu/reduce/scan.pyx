"""CPU kernels of running sums, products and extremes."""

from libc.math cimport INFINITY, exp, log1p
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport INT64, DType, arithmetic_dtype, is_complex, is_floating, real_dtype
from c10.guts.geometry cimport Geometry
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, new_alias
from c10.op.cpu.engine.lines cimport Lines, add_lines, begin_lines, run_lines, sortable_dtype
from c10.op.cpu.loops.batch cimport LineBatch
from c10.op.cpu.loops.scans cimport cumprod_backward_loop, running_extreme_loop, scan_loop
from c10.op.reduction cimport ReductionCall, ReductionKernel

from c10.op.cpu.backend import kernel


cdef TensorImpl parts_of(TensorImpl impl):
    """`view_as_real`, which no dispatch mode sees."""
    cdef Geometry parts
    load_geometry(&parts, impl)
    for i in range(parts.dim):
        parts.strides[i] *= 2 if parts.sizes[i] > 1 else 0
    parts.sizes[parts.dim], parts.strides[parts.dim] = 2, 1
    parts.dim, parts.offset = parts.dim + 1, 2 * parts.offset
    return new_alias(impl, real_dtype(impl.dtype), &parts, "cumsum")


cdef class ScanKernel(ReductionKernel):
    cdef bint multiplies

    def __init__(self, *, multiplies):
        self.multiplies = multiplies

    @property
    def takes_complex(self) -> bool:
        return not self.multiplies

    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
        if is_complex(out.dtype):
            if not 0 < dim_of(input) < MAX_DIMS:
                return False
            out, input = parts_of(out), parts_of(input)
        cdef DType dtype = arithmetic_dtype(out.dtype) if is_floating(out.dtype) else INT64
        cdef Lines lines
        begin_lines(&lines, input, call.axis, 1)
        add_lines(&lines, input, dtype)
        add_lines(&lines, out, dtype)
        lines.rows, lines.columns = scan_loop(dtype, False), scan_loop(dtype, True)
        lines.settings, lines.min_columns = &self.multiplies, 2
        run_lines(&lines)
        return True


cdef void log_sum_rows(LineBatch* batch, void* _) noexcept nogil:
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
                rest += 1 if x[i] == top else exp(x[i] - top)  # inf - inf would be NaN
            out[i] = top + log1p(rest)


cdef class LogCumSumExpKernel(ReductionKernel):
    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
        cdef Lines lines
        begin_lines(&lines, input, call.axis, 1)
        add_lines(&lines, input, DType.FLOAT64)
        add_lines(&lines, out, DType.FLOAT64)
        lines.rows, lines.cost = log_sum_rows, 16
        run_lines(&lines)
        return True


cdef class CumprodBackwardKernel(ReductionKernel):
    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
        cdef DType dtype = arithmetic_dtype(out.dtype)
        cdef Lines lines
        begin_lines(&lines, input, call.axis, 2)
        add_lines(&lines, input, dtype)
        add_lines(&lines, (<Tensor>call.args[1]).impl, dtype)
        add_lines(&lines, out, dtype)
        lines.rows, lines.cost = cumprod_backward_loop(dtype), 4
        run_lines(&lines)
        return True


cdef class RunningKernel(ReductionKernel):
    cdef bint largest

    def __init__(self, *, largest):
        self.largest = largest

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, ReductionCall* call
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


kernel("cumsum")(ScanKernel(multiplies=False))
kernel("cumprod")(ScanKernel(multiplies=True))
kernel("cumprod_backward")(CumprodBackwardKernel())
kernel("logcumsumexp")(LogCumSumExpKernel())
kernel("cummax")(RunningKernel(largest=True))
kernel("cummin")(RunningKernel(largest=False))
