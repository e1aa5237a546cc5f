# The inner loops of c10/op/nn/activation.py. See Note [Tables of loops].

from libc cimport math
from libc.stdint cimport int64_t

from c10.op.cpu.loops.arithmetic cimport multiply_add, number, real
from c10.op.cpu.loops.elementary cimport (
    at_least, at_most, erf, exp, exp_nonpositive, expm1, horner, horner3, log1p, magnitude,
    power_of_two, rounder, sigmoid,
)
from c10.op.cpu.loops.rows cimport begin_table, row, set_cost, wide

cdef enum:
    SATURATED = 1000  # See Note [Saturated gates].


cdef inline wide relu(wide x) noexcept nogil:
    return <wide>0 if x < 0 else x


cdef inline wide threshold(wide x, wide limit, wide value) noexcept nogil:
    return value if x <= limit else x


cdef inline float normal_tail(float a) noexcept nogil:
    """The probability of exceeding a >= 0, to an absolute error of 1e-7."""
    # Two short chains keep the multipliers busier than one long one.
    cdef float z = a * a
    cdef float odd = horner3(z, <float>2.1400527e-07, 4.5984285e-05, -0.0001655503, -0.05254587)
    cdef float even = horner3(z, <float>-4.9520204e-06, -0.00018829312, 0.0071240994, -0.4591914)
    cdef float log2_tail = multiply_add(horner(z, odd, -1.151107), a, horner(z, even, -1))
    cdef float rounded = log2_tail + rounder(a), r = log2_tail - (rounded - rounder(a))
    cdef float p = horner3(r, <float>0.0013271061, 0.009671361, 0.055507075, 0.24022245)
    cdef float tail = horner(r, horner(r, p, 0.693147), 1) * power_of_two(rounded)
    return <float>0 if a > <float>6 else tail


cdef inline real normal_cdf(real x) noexcept nogil:
    cdef real tail
    if real is float:
        tail = normal_tail(magnitude(x))
        return tail if x < 0 else <real>1 - tail
    else:
        return 0.5 + 0.5 * erf(x * <double>math.M_SQRT1_2)


cdef inline real normal_density(real x) noexcept nogil:
    return exp_nonpositive(<real>-0.5 * x * x) * <real>0.3989422804014327


cdef inline real gated(real x, real gate) noexcept nogil:
    return at_least(x, -<double>SATURATED) * gate


cdef inline real gelu(real x) noexcept nogil:
    return gated(x, normal_cdf(x))


cdef inline real threshold_backward(real grad, real x, real limit) noexcept nogil:
    return <real>0 if x <= limit else grad


cdef inline real relu_backward(real grad, real result) noexcept nogil:
    return threshold_backward(grad, result, <real>0)


cdef inline real leaky_relu(real x, real slope) noexcept nogil:
    return leaky_relu_backward(x, x, slope)


cdef inline real leaky_relu_backward(real grad, real x, real slope) noexcept nogil:
    return grad * (<real>1 if x > 0 else slope)


cdef inline real hardtanh_backward(real grad, real x, real low, real high) noexcept nogil:
    return <real>0 if (x <= low) | (x >= high) else grad


cdef inline real hardsigmoid(real x) noexcept nogil:
    return at_most(at_least(x + <real>3, 0), 6) / <real>6


cdef inline real hardsigmoid_backward(real grad, real x) noexcept nogil:
    return hardtanh_backward(grad / <real>6, x, <real>-3, <real>3)


cdef inline real hardswish(real x) noexcept nogil:
    return gated(x, hardsigmoid(x))


cdef inline real hardswish_backward(real grad, real x) noexcept nogil:
    cdef real between = grad * multiply_add(x, <real>(1.0 / 3), <real>0.5)
    return threshold_backward(between if x < <real>3 else grad, x, <real>-3)


cdef inline real softsign(real x) noexcept nogil:
    return x / (<real>1 + magnitude(x))


cdef inline real sigmoid_backward(real grad, real result) noexcept nogil:
    return grad * (<real>1 - result) * result


cdef inline real clipped(real x, real limit) noexcept nogil:
    cdef real capped = limit if x > limit else x
    return -limit if capped < -limit else capped


cdef inline real hardshrink(real x, real limit) noexcept nogil:
    return <real>0 if magnitude(x) <= limit else x


cdef inline real softshrink(real x, real limit) noexcept nogil:
    return x - clipped(x, limit)


cdef inline real silu(real x) noexcept nogil:
    return gated(x, sigmoid(x))


cdef inline real silu_backward(real grad, real x) noexcept nogil:
    cdef real gate = sigmoid(x)
    return grad * gate * multiply_add(clipped(x, <real>SATURATED), <real>1 - gate, <real>1)


cdef inline real gelu_backward(real grad, real x) noexcept nogil:
    return grad * multiply_add(clipped(x, <real>SATURATED), normal_density(x), normal_cdf(x))


cdef inline real tanh_gate(real x) noexcept nogil:
    """(1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2, which is a sigmoid."""
    return sigmoid(x * multiply_add(x * x, <real>0.07135481627260025, <real>1.5957691216057308))


cdef inline real gelu_tanh(real x) noexcept nogil:
    return gated(x, tanh_gate(x))


cdef inline real gelu_tanh_backward(real grad, real x) noexcept nogil:
    x = clipped(x, <real>SATURATED)
    cdef real gate = tanh_gate(x)
    cdef real slope = multiply_add(x * x, <real>0.21406444881780073, <real>1.5957691216057308)
    return grad * gate * multiply_add(x * (<real>1 - gate), slope, <real>1)


cdef inline real elu(real x, real alpha, real scale, real input_scale) noexcept nogil:
    cdef real below = alpha * expm1(x * input_scale)
    return scale * (x if x > 0 else below)


cdef inline real elu_backward(
    real grad, real x, real alpha, real scale, real input_scale
) noexcept nogil:
    cdef real below = alpha * input_scale * exp(x * input_scale)
    return grad * scale * (<real>1 if x > 0 else below)


cdef inline real logsigmoid(real x) noexcept nogil:
    return at_most(x, 0) - log1p(exp_nonpositive(-magnitude(x)))


cdef inline real logsigmoid_backward(real grad, real x) noexcept nogil:
    return grad * sigmoid(-x)


cdef inline real softplus(real x, real beta, real limit) noexcept nogil:
    cdef real curve = -logsigmoid(-x * beta) / beta
    return x if x * beta > limit else curve


cdef inline real softplus_backward(real grad, real x, real beta, real limit) noexcept nogil:
    cdef real slope = sigmoid(x * beta)
    return grad * (<real>1 if x * beta > limit else slope)


cdef inline real mish_gate(real x) noexcept nogil:
    """tanh(log(1 + e**x)), which is rational in e**x and rounds to 1 from 20 on."""
    cdef real grown = exp_nonpositive(at_most(x, 20)), square = grown * (grown + <real>2)
    return square / (square + <real>2)


cdef inline real mish(real x) noexcept nogil:
    return gated(x, mish_gate(x))


cdef inline real mish_backward(real grad, real x) noexcept nogil:
    x = clipped(x, <real>SATURATED)
    cdef real gate = mish_gate(x)
    return grad * multiply_add(x * sigmoid(x), multiply_add(-gate, gate, <real>1), gate)


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    if number in wide:
        row("relu", 1, relu[number])
        row("threshold", 3, threshold[number])
    if number in real:
        set_cost(30)
        row("hardshrink", 2, hardshrink[number])
        row("softshrink", 2, softshrink[number])
        row("relu_backward", 2, relu_backward[number])
        row("leaky_relu", 2, leaky_relu[number])
        row("leaky_relu_backward", 3, leaky_relu_backward[number])
        row("hardtanh_backward", 4, hardtanh_backward[number])
        row("hardsigmoid", 1, hardsigmoid[number])
        row("hardsigmoid_backward", 2, hardsigmoid_backward[number])
        row("hardswish", 1, hardswish[number])
        row("hardswish_backward", 2, hardswish_backward[number])
        row("softsign", 1, softsign[number])
        row("sigmoid_backward", 2, sigmoid_backward[number])
        set_cost(100 * sizeof(number))
        row("sigmoid", 1, sigmoid[number])
        row("silu", 1, silu[number])
        row("silu_backward", 2, silu_backward[number])
        row("gelu", 1, gelu[number])
        row("gelu_backward", 2, gelu_backward[number])
        row("gelu_tanh", 1, gelu_tanh[number])
        row("gelu_tanh_backward", 2, gelu_tanh_backward[number])
        row("elu", 4, elu[number])
        row("elu_backward", 5, elu_backward[number])
        row("logsigmoid", 1, logsigmoid[number])
        row("logsigmoid_backward", 2, logsigmoid_backward[number])
        row("softplus", 3, softplus[number])
        row("softplus_backward", 4, softplus_backward[number])
        row("mish", 1, mish[number])
        row("mish_backward", 2, mish_backward[number])
