# The inner loops of c10/op/elementwise/round_remainder.py. See Note [Tables of loops].

from libc cimport math
from libc.stdint cimport INT32_MIN, int32_t, int64_t, uint64_t

from c10.op.cpu.loops.arithmetic cimport multiply_add, number, real
from c10.op.cpu.loops.elementary cimport either, magnitude, with_sign
from c10.op.cpu.loops.rows cimport begin_table, guarded_row, row, set_cost, wide, wide_integer
from c10.op.cpu.loops.scalar_math cimport floor, round_to_even, truncate

cdef extern from *:
    """
    #if defined(__FMA__) || defined(__aarch64__)
    #define HAS_FMA 1
    #else
    #define HAS_FMA 0
    #endif
    """
    const bint HAS_FMA


cdef inline bint divides_quickly(wide a, wide b) noexcept nogil:
    """Whether a floating-point division finds the quotient, or for floats at most one too many."""
    if wide is int32_t:
        return (b != 0) & (a != INT32_MIN)
    elif wide is int64_t:
        return (b != 0) & (<uint64_t>a + (1ULL << 52) < 1ULL << 53)
    else:
        return HAS_FMA & (magnitude(a) < magnitude(b) * either(a, 4e6, 2e15)) & (b - b == 0)


cdef inline wide div_trunc(wide a, wide b, bint quick) noexcept nogil:
    if wide in real:
        return truncate(a / b)
    else:
        if quick:
            return <wide>(<double>a / <double>b)
        return a // b if b != 0 and b != -1 else a * b  # 0 and -1 can trap


cdef inline wide fmod(wide a, wide b, bint quick) noexcept nogil:
    cdef wide rest
    if wide in real:
        if not quick:
            return <wide>math.fmod(a, b)
        rest = multiply_add(-magnitude(truncate(a / b)), magnitude(b), magnitude(a))
        return with_sign(rest + (magnitude(b) if rest < 0 else <wide>0), a)
    else:
        return a - div_trunc(a, b, quick) * b


cdef inline wide remainder(wide a, wide b, bint quick) noexcept nogil:
    cdef wide rest = fmod(a, b, quick), moved = rest + b
    return moved if (rest != 0) & ((rest < 0) != (b < 0)) else rest


cdef inline wide floor_divide(wide a, wide b, bint quick) noexcept nogil:
    cdef wide rest = fmod(a, b, quick), quotient
    cdef wide borrow = <wide>1 if (rest != 0) & ((rest < 0) != (b < 0)) else <wide>0
    if wide in real:
        # floor(a / b) is one too many when the division rounds up to an integer.
        quotient = round_to_even((a - rest) / b) - borrow
        return with_sign(quotient, a / b) if b != 0 else a / b
    else:
        return div_trunc(a, b, quick) - borrow


cdef inline real ceil(real x) noexcept nogil:
    return -floor(-x)


cdef inline real frac(real x) noexcept nogil:
    return x - truncate(x)


cdef inline wide_integer unchanged(wide_integer x) noexcept nogil:
    return x


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    if number in wide_integer:
        set_cost(100)
        row("unchanged", 1, unchanged[number])
    if number in wide:
        set_cost(700)
        guarded_row("div_trunc", 2, div_trunc[number], divides_quickly[number])
        guarded_row("floor_divide", 2, floor_divide[number], divides_quickly[number])
        guarded_row("fmod", 2, fmod[number], divides_quickly[number])
        guarded_row("remainder", 2, remainder[number], divides_quickly[number])
    if number in real:
        set_cost(60)
        row("floor", 1, floor[number])
        row("ceil", 1, ceil[number])
        row("round", 1, round_to_even[number])
        row("trunc", 1, truncate[number])
        row("frac", 1, frac[number])
