# The inner loops of c10/op/nn/loss.py. See Note [Tables of loops].

from libc.stdint cimport int64_t

from c10.op.cpu.loops.arithmetic cimport number, real
from c10.op.cpu.loops.elementary cimport at_least, log, log1p, magnitude, sigmoid
from c10.op.cpu.loops.rows cimport begin_table, row, set_cost
from c10.op.cpu.nn.activation_loops cimport clipped, logsigmoid


cdef inline real mul_no_nan(real x, real weight) noexcept nogil:
    return <real>0 if weight == 0 else x * weight


cdef inline real huber(real x, real target, real delta, real scale) noexcept nogil:
    cdef real slope = clipped(x - target, delta)
    return slope * scale * (x - target - slope * <real>0.5)


cdef inline real huber_backward(
    real grad, real x, real target, real delta, real scale
) noexcept nogil:
    return clipped(x - target, delta) * scale * grad


cdef inline real bce_loss(real x, real target) noexcept nogil:
    return (target - <real>1) * at_least(log1p(-x), -100) - target * at_least(log(x), -100)


cdef inline real bce_loss_backward(real grad, real x, real target) noexcept nogil:
    return grad * (x - target) / at_least(x * (<real>1 - x), 1e-12)


cdef inline real bce_with_logits(real x, real target) noexcept nogil:
    return mul_no_nan(x, (<real>1 if x > 0 else <real>0) - target) - logsigmoid(magnitude(x))


cdef inline real bce_with_logits_backward(real grad, real x, real target) noexcept nogil:
    cdef real small = sigmoid(-magnitude(x))
    return (<real>1 - target - small if x > 0 else small - target) * grad


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    if number in real:
        set_cost(30)
        row("mul_no_nan", 2, mul_no_nan[number])
        row("huber_loss_forward", 4, huber[number])
        row("huber_loss_backward", 5, huber_backward[number])
        row("bce_loss_backward", 3, bce_loss_backward[number])
        set_cost(100 * sizeof(number))
        row("bce_loss_unchecked", 2, bce_loss[number])
        row("bce_with_logits", 2, bce_with_logits[number])
        row("bce_with_logits_backward", 3, bce_with_logits_backward[number])
