# The inner loops of c10/op/elementwise/clamp_maximum.py. See Note [Tables of loops].

from libc cimport math
from libc.stdint cimport int64_t

from c10.op.cpu.elementwise.comparison_loops cimport isnan
from c10.op.cpu.loops.arithmetic cimport number, real
from c10.op.cpu.loops.rows cimport begin_table, row, set_cost, wide


cdef inline number maximum(number a, number b) noexcept nogil:
    return b if (a < b) | isnan(b) else a


cdef inline number minimum(number a, number b) noexcept nogil:
    return b if (a > b) | isnan(b) else a


cdef inline wide fmax(wide a, wide b) noexcept nogil:
    return b if (a < b) | isnan(a) else a


cdef inline wide fmin(wide a, wide b) noexcept nogil:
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
    if number in wide:
        row("fmax", 2, fmax[number])
        row("fmin", 2, fmin[number])
    if number in real:
        set_cost(30)
        row("clamp_backward", 4, clamp_backward[number])
