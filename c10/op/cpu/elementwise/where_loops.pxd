# The inner loops of c10/op/elementwise/where.py. See Note [Tables of loops].

from libc.stdint cimport int64_t, uint8_t

from c10.op.cpu.elementwise.comparison_loops cimport isinf
from c10.op.cpu.loops.arithmetic cimport number, real
from c10.op.cpu.loops.rows cimport begin_table, masked_row, row, set_cost, wide


cdef inline number where(uint8_t condition, number a, number b) noexcept nogil:
    return a if condition else b


cdef inline number masked_fill(uint8_t mask, number x, number value) noexcept nogil:
    return value if mask else x


cdef inline real nan_to_num(real x, real nan, real posinf, real neginf) noexcept nogil:
    cdef real kept = nan if x != x else x, end = posinf if x > 0 else neginf
    return end if isinf(x) else kept


cdef inline wide heaviside(wide x, wide at_zero) noexcept nogil:
    return at_zero if x == 0 else <wide>1 if x > 0 else <wide>0


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    masked_row("where", 1, where[number])
    masked_row("masked_fill", 2, masked_fill[number])
    if number in wide:
        row("heaviside", 2, heaviside[number])
    if number in real:
        set_cost(60)
        row("nan_to_num", 4, nan_to_num[number])
