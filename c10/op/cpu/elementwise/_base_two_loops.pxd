# The inner loops of c10/op/elementwise/_base_two.py. See Note [Tables of loops].

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from c10.guts.half cimport bits_float, float_bits
from c10.op.cpu.loops.arithmetic cimport number, real
from c10.op.cpu.loops.elementary cimport bits_double, double_bits, either, magnitude
from c10.op.cpu.loops.rows cimport begin_table, row, set_cost, wide_integer


cdef inline bint has_exponent(real x) noexcept nogil:
    return (x != 0) & (magnitude(x) < <real>INFINITY)


cdef inline bint is_subnormal(real x) noexcept nogil:
    return magnitude(x) < either(x, 1.1754943508222875e-38, 2.2250738585072014e-308)


cdef inline real normalised(real x) noexcept nogil:
    return x * (<real>18446744073709551616.0 if is_subnormal(x) else <real>1)  # 2**64


cdef inline int32_t whole_exponent(real x) noexcept nogil:
    cdef int32_t found
    if real is float:
        found = <int32_t>(float_bits(normalised(x)) >> 23 & 0xff) - 126
    else:
        found = <int32_t>(double_bits(normalised(x)) >> 52 & 0x7ff) - 1022
    found -= 64 if is_subnormal(x) else 0
    return found if has_exponent(x) else 0


cdef inline real binary_exponent(real x) noexcept nogil:
    return whole_exponent(x)


cdef inline real mantissa(real x) noexcept nogil:
    cdef real found
    if real is float:
        found = bits_float(float_bits(normalised(x)) & ~(0xffU << 23) | 126U << 23)
    else:
        found = bits_double(double_bits(normalised(x)) & ~(0x7ffULL << 52) | 1022ULL << 52)
    return found if has_exponent(x) else x


cdef inline void split_floats(real** data, int64_t n, void* aux) noexcept nogil:
    cdef real* mantissas = data[0]
    cdef int32_t* exponents = <int32_t*>data[1]
    cdef real* inputs = data[2]
    cdef real x
    cdef int64_t i
    for i in range(n):
        x = inputs[i]
        mantissas[i], exponents[i] = mantissa(x), whole_exponent(x)


cdef inline wide_integer next_bits(
    wide_integer x, wide_integer goal, wide_integer infinity
) noexcept nogil:
    cdef wide_integer mask = infinity | infinity - 1, size = x & mask, goal_size = goal & mask
    cdef wide_integer found = x + 1 if ((x ^ goal) >= 0) & (goal_size > size) else x - 1
    found = found if size else goal & ~mask | 1
    found = goal if (x == goal) | (size | goal_size == 0) | (goal_size > infinity) else found
    return x if size > infinity else found


cdef inline real next_float(real x, real goal) noexcept nogil:
    if real is float:
        return bits_float(next_bits[int32_t](float_bits(x), float_bits(goal), 0xff << 23))
    else:
        return bits_double(next_bits[int64_t](double_bits(x), double_bits(goal), 0x7ffLL << 52))


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    set_cost(60)
    if number is int32_t:
        row("next_bits", 3, next_bits[number])
    if number in real:
        row("binary_exponent", 1, binary_exponent[number])
        row("mantissa", 1, mantissa[number])
        row("next_float", 2, next_float[number])
