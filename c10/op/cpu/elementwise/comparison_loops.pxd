# The inner loops of c10/op/elementwise/comparison.py. See Note [Tables of loops].

from libc cimport math
from libc.stdint cimport int64_t

from c10.op.cpu.loops.arithmetic cimport number, real
from c10.op.cpu.loops.elementary cimport magnitude, with_sign
from c10.op.cpu.loops.rows cimport begin_table, predicate_row, set_cost, wide_integer


cdef inline bint eq(number a, number b) noexcept nogil:
    return a == b


cdef inline bint ne(number a, number b) noexcept nogil:
    return a != b


cdef inline bint lt(number a, number b) noexcept nogil:
    return a < b


cdef inline bint le(number a, number b) noexcept nogil:
    return a <= b


cdef inline bint gt(number a, number b) noexcept nogil:
    return a > b


cdef inline bint ge(number a, number b) noexcept nogil:
    return a >= b


cdef inline bint isnan(number x) noexcept nogil:
    if number in real:
        return x != x
    else:
        return False


cdef inline bint isinf(real x) noexcept nogil:
    return magnitude(x) == <real>math.INFINITY


cdef inline bint isposinf(real x) noexcept nogil:
    return x == <real>math.INFINITY


cdef inline bint isneginf(real x) noexcept nogil:
    return x == <real>-math.INFINITY


cdef inline bint isfinite(real x) noexcept nogil:
    return magnitude(x) < <real>math.INFINITY


cdef inline bint signbit(real x) noexcept nogil:
    return with_sign(<real>1, x) < 0


cdef inline bint isclose(real a, real b, real rtol, real atol, real equal_nan) noexcept nogil:
    cdef bint near = isfinite(a - b) & (magnitude(a - b) <= atol + magnitude(rtol * b))
    return (a == b) | near | ((a != a) & (b != b) & (equal_nan != 0))


cdef inline bint never(wide_integer x) noexcept nogil:
    return False


cdef inline bint always(wide_integer x) noexcept nogil:
    return True


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    predicate_row("eq", 2, eq[number])
    predicate_row("ne", 2, ne[number])
    predicate_row("lt", 2, lt[number])
    predicate_row("le", 2, le[number])
    predicate_row("gt", 2, gt[number])
    predicate_row("ge", 2, ge[number])
    if number in wide_integer:
        set_cost(100)
        predicate_row("never", 1, never[number])
        predicate_row("always", 1, always[number])
    if number in real:
        set_cost(60)
        predicate_row("isnan", 1, isnan[number])
        predicate_row("isinf", 1, isinf[number])
        predicate_row("isposinf", 1, isposinf[number])
        predicate_row("isneginf", 1, isneginf[number])
        predicate_row("isfinite", 1, isfinite[number])
        predicate_row("signbit", 1, signbit[number])
        predicate_row("isclose", 5, isclose[number])
