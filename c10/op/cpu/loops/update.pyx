"""The inner loops of optimisers."""

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.each cimport each
from c10.op.cpu.loops.scalar_math cimport square_root


cdef inline real descent(real** at, int64_t i, const Settings* s) noexcept nogil:
    cdef real grad = <real>s.sign * at[1][i]
    cdef real decayed = multiply_add(<real>s.weight_decay, at[0][i], grad)
    return decayed if <real>s.weight_decay != 0 else grad


cdef inline real average(real* mean, real value, const Settings* s) noexcept nogil:
    mean[0] = multiply_add(<real>s.gain, value - mean[0], mean[0])
    return mean[0]


cdef inline real average_square(real* square, real value, const Settings* s) noexcept nogil:
    square[0] = multiply_add(<real>(1 - s.decay) * value, value, <real>s.decay * square[0])
    return square[0]


cdef inline void move(real* param, real direction, const Settings* s) noexcept nogil:
    param[0] = multiply_add(<real>-s.rate, direction, <real>s.shrink * param[0])


cdef inline void sgd(real** at, int64_t i, const Settings* s, bint has_velocity) noexcept nogil:
    cdef real direction = descent(at, i, s), velocity, ahead
    if has_velocity:
        velocity = multiply_add(<real>s.gain, direction, <real>s.momentum * at[2][i])
        at[2][i] = velocity
        ahead = multiply_add(<real>s.momentum, velocity, direction)
        direction = ahead if s.nesterov else velocity
    move(&at[0][i], direction, s)


cdef inline void adam(real** at, int64_t i, const Settings* s, bint has_peak) noexcept nogil:
    cdef real grad = descent(at, i, s)
    cdef real mean = average(&at[2][i], grad, s), square = average_square(&at[3][i], grad, s)
    if has_peak:
        square = at[4][i] if at[4][i] > square else square
        at[4][i] = square
    move(&at[0][i], mean / multiply_add(square_root(square), <real>s.scale, <real>s.eps), s)


cdef inline void rmsprop(
    real** at, int64_t i, const Settings* s, bint has_mean, bint has_velocity
) noexcept nogil:
    cdef real grad = descent(at, i, s), mean, direction
    cdef real variance = average_square(&at[2][i], grad, s)
    cdef int last = 4 if has_mean else 3
    if has_mean:
        mean = average(&at[3][i], grad, s)
        variance = multiply_add(-mean, mean, variance)
    direction = grad / (square_root(variance) + <real>s.eps)
    if has_velocity:
        direction = multiply_add(<real>s.momentum, at[last][i], direction)
        at[last][i] = direction
    move(&at[0][i], direction, s)


cdef inline void adadelta(real** at, int64_t i, const Settings* s) noexcept nogil:
    cdef real grad = descent(at, i, s), eps = <real>s.eps
    cdef real square = average_square(&at[2][i], grad, s)
    cdef real delta = grad * square_root((at[3][i] + eps) / (square + eps))
    average_square(&at[3][i], delta, s)
    move(&at[0][i], delta, s)


# Each choice of operands gets a loop of its own, since a branch would not vectorise.

cdef void sgd_loop(real** data, int64_t n, void* aux) noexcept nogil:
    cdef Settings s = (<Settings*>aux)[0]
    if s.has_velocity:
        each(sgd[real], data, 3, n, &s, True)
    else:
        each(sgd[real], data, 2, n, &s, False)


cdef void adam_loop(real** data, int64_t n, void* aux) noexcept nogil:
    cdef Settings s = (<Settings*>aux)[0]
    if s.has_extra:
        each(adam[real], data, 5, n, &s, True)
    else:
        each(adam[real], data, 4, n, &s, False)


cdef void rmsprop_loop(real** data, int64_t n, void* aux) noexcept nogil:
    cdef Settings s = (<Settings*>aux)[0]
    if s.has_extra and s.has_velocity:
        each(rmsprop[real], data, 5, n, &s, True, True)
    elif s.has_extra:
        each(rmsprop[real], data, 4, n, &s, True, False)
    elif s.has_velocity:
        each(rmsprop[real], data, 4, n, &s, False, True)
    else:
        each(rmsprop[real], data, 3, n, &s, False, False)


cdef void adadelta_loop(real** data, int64_t n, void* aux) noexcept nogil:
    cdef Settings s = (<Settings*>aux)[0]
    each(adadelta[real], data, 4, n, &s)


cdef Loop update_loop(Rule rule, int dtype) noexcept nogil:
    cdef bint wide = dtype == DType.FLOAT64
    if rule == SGD:
        return <Loop>sgd_loop[double] if wide else <Loop>sgd_loop[float]
    if rule == ADAM:
        return <Loop>adam_loop[double] if wide else <Loop>adam_loop[float]
    if rule == RMSPROP:
        return <Loop>rmsprop_loop[double] if wide else <Loop>rmsprop_loop[float]
    return <Loop>adadelta_loop[double] if wide else <Loop>adadelta_loop[float]
