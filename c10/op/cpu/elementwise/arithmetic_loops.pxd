# The inner loops of c10/op/elementwise/arithmetic.py. See Note [Tables of loops].

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint16_t

from c10.op.cpu.loops.arithmetic cimport multiply_add, number, real
from c10.op.cpu.loops.elementary cimport magnitude, with_sign
from c10.op.cpu.loops.rows cimport begin_table, row, set_cost, wide

# Every type

cdef inline number add(number a, number b) noexcept nogil:
    return a + b


cdef inline number sub(number a, number b) noexcept nogil:
    return a - b


cdef inline number mul(number a, number b) noexcept nogil:
    return a * b


cdef inline number neg(number x) noexcept nogil:
    return -x


# Wide types

cdef inline wide add_scaled(wide a, wide b, wide alpha) noexcept nogil:
    return a + alpha * b


cdef inline wide sub_scaled(wide a, wide b, wide alpha) noexcept nogil:
    return a - alpha * b


cdef inline wide mul_scaled(wide a, wide b, wide value) noexcept nogil:
    return a * (value * b)


cdef inline wide addcmul(wide x, wide a, wide b, wide value) noexcept nogil:
    return x + value * a * b


cdef inline wide sign(wide x) noexcept nogil:
    return (<wide>1 if x > 0 else <wide>0) - (<wide>1 if x < 0 else <wide>0)


# Floats

cdef inline real div(real a, real b) noexcept nogil:
    return a / b


cdef inline real div_backward(real grad, real a, real b) noexcept nogil:
    return -grad * (a / b / b)


cdef inline real norm_backward(real grad, real x, real length) noexcept nogil:
    return x / (<real>INFINITY if length == 0 else length) * grad


cdef inline real abs_backward(real grad, real x) noexcept nogil:
    return grad * sign(x)


cdef inline real reciprocal(real x) noexcept nogil:
    return <real>1 / x


cdef inline real addcdiv(real x, real a, real b, real value) noexcept nogil:
    return x + value * a / b


cdef inline real lerp(real start, real end, real weight) noexcept nogil:
    """Measured from the nearer end, so that weights 0 and 1 give the ends exactly."""
    cdef bint early = magnitude(weight) < <real>0.5
    cdef real back = weight - <real>1
    return multiply_add(weight if early else back, end - start, start if early else end)


cdef inline number absolute(number x) noexcept nogil:
    if number in real:
        return magnitude(x)
    else:
        return x if x > 0 else -x


# The next six are not ops: each is a fused loop that plans use in place of several ops.
cdef inline wide times_sum(wide x, wide a, wide b) noexcept nogil:
    return x * (a + b)


cdef inline wide times_difference(wide x, wide a, wide b) noexcept nogil:
    return x * (a - b)


cdef inline wide plus_sum(wide x, wide a, wide b) noexcept nogil:
    return x + (a + b)


cdef inline wide times_scaled_sum(wide x, wide a, wide b, wide alpha) noexcept nogil:
    return x * add_scaled(a, b, alpha)


cdef inline wide plus_times_sum(wide x, wide y, wide a, wide b) noexcept nogil:
    return x + times_sum(y, a, b)


cdef inline wide plus_times_difference(wide x, wide y, wide a, wide b) noexcept nogil:
    return x + times_difference(y, a, b)


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    row("add", 2, add[number])
    row("sub", 2, sub[number])
    row("mul", 2, mul[number])
    row("neg", 1, neg[number])
    row("abs", 1, absolute[number])
    if number in wide:
        row("add_scaled", 3, add_scaled[number])
        row("sub_scaled", 3, sub_scaled[number])
        row("mul_scaled", 3, mul_scaled[number])
        row("addcmul", 4, addcmul[number])
        row("sign", 1, sign[number])
    if number in real:
        row("times_sum", 3, times_sum[number])
        row("times_difference", 3, times_difference[number])
        row("plus_sum", 3, plus_sum[number])
        row("times_scaled_sum", 4, times_scaled_sum[number])
        row("plus_times_sum", 4, plus_times_sum[number])
        row("plus_times_difference", 4, plus_times_difference[number])
        set_cost(60)
        row("div", 2, div[number])
        row("div_backward", 3, div_backward[number])
        row("norm_backward", 3, norm_backward[number])
        row("abs_backward", 2, abs_backward[number])
        row("reciprocal", 1, reciprocal[number])
        row("addcdiv", 4, addcdiv[number])
        row("lerp", 3, lerp[number])
        row("copysign", 2, with_sign[number])


# The 16-bit floats, where only the sign bit changes

cdef inline uint16_t flip_sign(uint16_t bits) noexcept nogil:
    return bits ^ 0x8000


cdef inline uint16_t clear_sign(uint16_t bits) noexcept nogil:
    return bits & 0x7fff


cdef inline uint16_t take_sign(uint16_t bits, uint16_t other) noexcept nogil:
    return clear_sign(bits) | other & 0x8000


cdef inline void half_table(uint16_t** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    row("neg", 1, flip_sign)
    row("abs", 1, clear_sign)
    row("copysign", 2, take_sign)
