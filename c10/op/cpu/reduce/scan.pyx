"""CPU kernels of running sums, products and extremes."""

from libc.math cimport INFINITY, atan2, cos, exp, fabs, hypot, log, log1p, sin
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport INT64, DType, arithmetic_dtype, is_complex, is_floating, real_dtype
from c10.guts.geometry cimport Geometry
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, new_alias
from c10.op.cpu.engine.lines cimport Lines, add_lines, begin_lines, run_lines, sortable_dtype
from c10.op.cpu.loops.batch cimport LineBatch, LineLoop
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


cdef int run_rows(
    LineLoop loop, DType dtype, int cost, TensorImpl out, TensorImpl input, ReductionCall* call,
    bint takes_grad,
) except -1:
    """The loop's operands are the input, the op's `grad` if it takes one, and the result."""
    cdef Lines lines
    begin_lines(&lines, input, call.axis, 1 + takes_grad)
    add_lines(&lines, input, dtype)
    if takes_grad:
        add_lines(&lines, (<Tensor>call.args[1]).impl, dtype)
    add_lines(&lines, out, dtype)
    lines.rows, lines.cost, lines.settings = loop, cost, &takes_grad
    run_lines(&lines)
    return 0


cdef struct Pair:
    double real, imag

ctypedef fused factor:
    double
    Pair


cdef inline factor times(factor a, factor b) noexcept nogil:
    if factor is Pair:
        return Pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    else:
        return a * b


cdef inline factor plus(factor a, factor b) noexcept nogil:
    if factor is Pair:
        return Pair(a.real + b.real, a.imag + b.imag)
    else:
        return a + b


cdef void complex_product_rows(LineBatch* batch, void* _) noexcept nogil:
    cdef Pair* x
    cdef Pair* out
    cdef Pair product
    cdef int64_t row, i
    for row in range(batch.count):
        x = <Pair*>batch.data[0] + row * batch.pitch[0]
        out = <Pair*>batch.data[1] + row * batch.pitch[1]
        out[0] = product = x[0]
        for i in range(1, batch.n):
            product = times(product, x[i])
            out[i] = product


cdef void product_tangent_rows(LineBatch* batch, factor* like) noexcept nogil:
    cdef factor* x
    cdef factor* tangents
    cdef factor* out
    cdef factor product, tangent
    cdef int64_t row, i
    for row in range(batch.count):
        x = <factor*>batch.data[0] + row * batch.pitch[0]
        tangents = <factor*>batch.data[1] + row * batch.pitch[1]
        out = <factor*>batch.data[2] + row * batch.pitch[2]
        product, tangent, out[0] = x[0], tangents[0], tangents[0]
        for i in range(1, batch.n):
            tangent = plus(times(tangent, x[i]), times(product, tangents[i]))
            product, out[i] = times(product, x[i]), tangent


cdef class ScanKernel(ReductionKernel):
    takes_complex = True
    cdef bint multiplies

    def __init__(self, *, multiplies):
        self.multiplies = multiplies

    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
        if is_complex(out.dtype) and self.multiplies:
            run_rows(complex_product_rows, DType.COMPLEX128, 4, out, input, call, False)
            return True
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


cdef inline Pair ratio_of(Pair low, Pair high) noexcept nogil:
    """exp(low - high)."""
    if high.real == low.real and fabs(high.real) == INFINITY:
        return Pair(1, 0)  # inf - inf would be NaN
    cdef double size = exp(low.real - high.real), angle = low.imag - high.imag
    return Pair(size * cos(angle), size * sin(angle))


cdef inline Pair plus_log1p(Pair total, Pair z) noexcept nogil:
    cdef double re = z.real, im = z.imag
    cdef double size = log1p(re * (2 + re) + im * im) / 2 if re > -0.5 else log(hypot(1 + re, im))
    return Pair(total.real + size, total.imag + atan2(im, 1 + re))


cdef void complex_log_sum_rows(LineBatch* batch, void* _) noexcept nogil:
    """Each total is the larger term plus log1p of the ratio of the two, as in `logaddexp`.

    If `settings` points to true, the second operand holds tangents, and the third gets the totals'.
    """
    cdef bint takes_grad = (<bint*>batch.settings)[0]
    cdef Pair* x
    cdef Pair* tangents
    cdef Pair* out
    cdef Pair total, low, of_total, of_low, ratio
    cdef double square
    cdef int64_t row, i
    for row in range(batch.count):
        x = <Pair*>batch.data[0] + row * batch.pitch[0]
        tangents = <Pair*>batch.data[takes_grad] + row * batch.pitch[takes_grad]
        out = <Pair*>batch.data[1 + takes_grad] + row * batch.pitch[1 + takes_grad]
        total, of_total, out[0] = x[0], tangents[0], tangents[0]
        for i in range(1, batch.n):
            low, of_low = x[i], tangents[i]
            if not total.real > low.real:
                total, low, of_total, of_low = low, total, of_low, of_total
            ratio = ratio_of(low, total)
            total = plus_log1p(total, ratio)
            if takes_grad:  # The mean of the two tangents, with the weights 1 and `ratio`.
                square = (1 + ratio.real) * (1 + ratio.real) + ratio.imag * ratio.imag
                of_total = plus(of_total, times(ratio, of_low))
                of_total = times(of_total, Pair((1 + ratio.real) / square, -ratio.imag / square))
            out[i] = of_total if takes_grad else total


cdef void weighted_mean_rows(LineBatch* batch, void* _) noexcept nogil:
    """The running mean of tangents with the weights exp(x - top), where `top` is the largest x."""
    cdef const double* x
    cdef const double* tangents
    cdef double* out
    cdef double top, weight, weights, total
    cdef int64_t row, i
    for row in range(batch.count):
        x = <double*>batch.data[0] + row * batch.pitch[0]
        tangents = <double*>batch.data[1] + row * batch.pitch[1]
        out = <double*>batch.data[2] + row * batch.pitch[2]
        top, weights, total, out[0] = x[0], 1, tangents[0], tangents[0]
        for i in range(1, batch.n):
            if x[i] > top:
                top, weight = x[i], exp(top - x[i])
                weights, total = weights * weight + 1, total * weight + tangents[i]
            elif top == -INFINITY and x[i] == top:
                total = 0  # as for logaddexp, a sum of no terms does not move
            else:
                weight = 1 if x[i] == top else exp(x[i] - top)
                weights, total = weights + weight, total + weight * tangents[i]
            out[i] = total / weights


cdef class LogCumSumExpKernel(ReductionKernel):
    takes_complex = True
    cdef bint takes_grad

    def __init__(self, *, takes_grad):
        self.takes_grad = takes_grad

    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
        cdef LineLoop loop = weighted_mean_rows if self.takes_grad else log_sum_rows
        if is_complex(out.dtype):
            run_rows(complex_log_sum_rows, DType.COMPLEX128, 64, out, input, call, self.takes_grad)
        else:
            run_rows(loop, DType.FLOAT64, 16, out, input, call, self.takes_grad)
        return True


cdef class CumprodBackwardKernel(ReductionKernel):
    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
        cdef DType dtype = arithmetic_dtype(out.dtype)
        run_rows(cumprod_backward_loop(dtype), dtype, 4, out, input, call, True)
        return True


cdef class CumprodTangentKernel(ReductionKernel):
    takes_complex = True

    cdef bint launch(
        self, TensorImpl out, TensorImpl _, TensorImpl input, ReductionCall* call
    ) except -1:
        cdef LineLoop loop = <LineLoop>product_tangent_rows[double]
        cdef DType dtype = DType.FLOAT64
        if is_complex(out.dtype):
            loop, dtype = <LineLoop>product_tangent_rows[Pair], DType.COMPLEX128
        run_rows(loop, dtype, 4, out, input, call, True)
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
        lines.settings, lines.cost, lines.min_columns = &self.largest, 2, 2
        run_lines(&lines)
        return True


kernel("cumsum")(ScanKernel(multiplies=False))
kernel("cumprod")(ScanKernel(multiplies=True))
kernel("cumprod_backward")(CumprodBackwardKernel())
kernel("cumprod_tangent")(CumprodTangentKernel())
kernel("logcumsumexp")(LogCumSumExpKernel(takes_grad=False))
kernel("logcumsumexp_tangent")(LogCumSumExpKernel(takes_grad=True))
kernel("cummax")(RunningKernel(largest=True))
kernel("cummin")(RunningKernel(largest=False))
