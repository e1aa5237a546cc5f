"""Activations and their fused derivatives. See Note [Tables of loops]."""

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.elementary cimport (
    at_least, at_most, exp, exp_nonpositive, expm1, log, log1p, magnitude, sigmoid, tanh,
)
from c10.op.cpu.loops.normal cimport gelu, normal_cdf, normal_density
from c10.op.cpu.loops.rows cimport begin_table, row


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


cdef inline real clamp_backward(real grad, real x, real low, real high) noexcept nogil:
    return grad if (x >= low) & (x <= high) else <real>0


cdef inline real hardsigmoid(real x) noexcept nogil:
    return at_most(at_least(x + <real>3, 0), 6) / <real>6


cdef inline real hardsigmoid_backward(real grad, real x) noexcept nogil:
    return hardtanh_backward(grad / <real>6, x, <real>-3, <real>3)


cdef inline real hardswish(real x) noexcept nogil:
    return x * hardsigmoid(x)


cdef inline real hardswish_backward(real grad, real x) noexcept nogil:
    cdef real between = grad * multiply_add(x, <real>(1.0 / 3), <real>0.5)
    return threshold_backward(between if x < <real>3 else grad, x, <real>-3)


cdef inline real softsign(real x) noexcept nogil:
    return x / (<real>1 + magnitude(x))


cdef inline real tanh_backward(real grad, real result) noexcept nogil:
    return grad * multiply_add(-result, result, <real>1)


cdef inline real sigmoid_backward(real grad, real result) noexcept nogil:
    return grad * (<real>1 - result) * result


cdef inline real clipped(real x, real limit) noexcept nogil:
    cdef real capped = limit if x > limit else x
    return -limit if capped < -limit else capped


cdef inline real hardshrink(real x, real limit) noexcept nogil:
    return <real>0 if magnitude(x) <= limit else x


cdef inline real softshrink(real x, real limit) noexcept nogil:
    return x - clipped(x, limit)


cdef inline real huber(real x, real target, real delta, real scale) noexcept nogil:
    cdef real slope = clipped(x - target, delta)
    return slope * scale * (x - target - slope * <real>0.5)


cdef inline real huber_backward(
    real grad, real x, real target, real delta, real scale
) noexcept nogil:
    return clipped(x - target, delta) * scale * grad


cdef inline real bernoulli_loss_backward(real grad, real x, real target) noexcept nogil:
    return grad * (x - target) / at_least(x * (<real>1 - x), 1e-12)


cdef void cheap_table(real** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 30)
    row("huber_loss_forward", 4, huber[real])
    row("huber_loss_backward", 5, huber_backward[real])
    row("bce_loss_backward", 3, bernoulli_loss_backward[real])
    row("hardshrink", 2, hardshrink[real])
    row("softshrink", 2, softshrink[real])
    row("relu_backward", 2, relu_backward[real])
    row("leaky_relu", 2, leaky_relu[real])
    row("leaky_relu_backward", 3, leaky_relu_backward[real])
    row("hardtanh_backward", 4, hardtanh_backward[real])
    row("clamp_backward", 4, clamp_backward[real])
    row("hardsigmoid", 1, hardsigmoid[real])
    row("hardsigmoid_backward", 2, hardsigmoid_backward[real])
    row("hardswish", 1, hardswish[real])
    row("hardswish_backward", 2, hardswish_backward[real])
    row("softsign", 1, softsign[real])
    row("tanh_backward", 2, tanh_backward[real])
    row("sigmoid_backward", 2, sigmoid_backward[real])


cdef inline real silu(real x) noexcept nogil:
    return x * sigmoid(x)


cdef inline real silu_backward(real grad, real x) noexcept nogil:
    cdef real gate = sigmoid(x)
    return grad * gate * multiply_add(x, <real>1 - gate, <real>1)


cdef inline real gelu_backward(real grad, real x) noexcept nogil:
    return grad * multiply_add(x, normal_density(x), normal_cdf(x))


cdef inline real tanh_gate(real x) noexcept nogil:
    """(1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2, which is a sigmoid."""
    return sigmoid(x * multiply_add(x * x, <real>0.07135481627260025, <real>1.5957691216057308))


cdef inline real gelu_tanh(real x) noexcept nogil:
    return x * tanh_gate(x)


cdef inline real gelu_tanh_backward(real grad, real x) noexcept nogil:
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
    return x * mish_gate(x)


cdef inline real mish_backward(real grad, real x) noexcept nogil:
    cdef real gate = mish_gate(x)
    return grad * multiply_add(x * sigmoid(x), multiply_add(-gate, gate, <real>1), gate)


cdef inline real logistic_loss(real x, real target) noexcept nogil:
    return (<real>1 - target) * x - logsigmoid(x)


cdef inline real logistic_loss_backward(real grad, real x, real target) noexcept nogil:
    return (sigmoid(x) - target) * grad


cdef inline real bernoulli_loss(real x, real target) noexcept nogil:
    return (target - <real>1) * at_least(log1p(-x), -100) - target * at_least(log(x), -100)


cdef void curved_table(real** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 100 * sizeof(real))
    row("tanh", 1, tanh[real])
    row("sigmoid", 1, sigmoid[real])
    row("silu", 1, silu[real])
    row("silu_backward", 2, silu_backward[real])
    row("gelu", 1, gelu[real])
    row("gelu_backward", 2, gelu_backward[real])
    row("gelu_tanh", 1, gelu_tanh[real])
    row("gelu_tanh_backward", 2, gelu_tanh_backward[real])
    row("elu", 4, elu[real])
    row("elu_backward", 5, elu_backward[real])
    row("logsigmoid", 1, logsigmoid[real])
    row("logsigmoid_backward", 2, logsigmoid_backward[real])
    row("bce_with_logits", 2, logistic_loss[real])
    row("bce_with_logits_backward", 3, logistic_loss_backward[real])
    row("bce_loss_unchecked", 2, bernoulli_loss[real])
    row("softplus", 3, softplus[real])
    row("softplus_backward", 4, softplus_backward[real])
    row("mish", 1, mish[real])
    row("mish_backward", 2, mish_backward[real])


cdef list tables(int dtype):
    if dtype == DType.FLOAT32:
        return [<size_t>cheap_table[float], <size_t>curved_table[float]]
    if dtype == DType.FLOAT64:
        return [<size_t>cheap_table[double], <size_t>curved_table[double]]
    return []
