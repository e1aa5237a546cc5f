# The inner loops of c10/op/elementwise/clamp_maximum.py. See Note [Tables of loops].

from libc cimport math
from libc.stdint cimport int64_t, uint16_t, uint32_t

from c10.op.cpu.elementwise.comparison_loops cimport isnan
from c10.op.cpu.loops.arithmetic cimport number, real
from c10.op.cpu.loops.rows cimport begin_table, row, set_cost

ctypedef fused natural:
    uint16_t
    uint32_t


cdef inline number maximum(number a, number b) noexcept nogil:
    return b if (a < b) | isnan(b) else a


cdef inline number minimum(number a, number b) noexcept nogil:
    return b if (a > b) | isnan(b) else a


cdef inline real fmax(real a, real b) noexcept nogil:
    return b if (a < b) | isnan(a) else a


cdef inline real fmin(real a, real b) noexcept nogil:
    return b if (a > b) | isnan(a) else a


cdef inline number clamp(number x, number low, number high) noexcept nogil:
    cdef number raised = low if x < low else x, capped = high if raised > high else raised
    if number in real:  # One test serves both bounds.
        return <number>math.NAN if isnan(low) | isnan(high) else capped
    else:
        return capped


cdef inline real clamp_backward(real grad, real x, real low, real high) noexcept nogil:
    return grad if (x >= low) & (x <= high) else <real>0


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    row("maximum", 2, maximum[number])
    row("minimum", 2, minimum[number])
    row("clamp", 3, clamp[number])
    if number in real:
        row("fmax", 2, fmax[number])
        row("fmin", 2, fmin[number])
        set_cost(30)
        row("clamp_backward", 4, clamp_backward[number])


# For unsigned integers, which would otherwise be widened at several times the cost of the op

cdef inline natural greater(natural a, natural b) noexcept nogil:
    return max(a, b)


cdef inline natural lesser(natural a, natural b) noexcept nogil:
    return min(a, b)


cdef inline natural at_most_one(natural x) noexcept nogil:
    return x != 0


cdef inline void unsigned_table(natural** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    row("maximum", 2, greater[natural])
    row("minimum", 2, lesser[natural])
    row("sign", 1, at_most_one[natural])
