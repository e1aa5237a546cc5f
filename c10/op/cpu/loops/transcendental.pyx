"""Powers, logarithms and waves. See Note [Tables of loops]."""

from libc cimport math
from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.elementary cimport (
    bits_double, double_bits, erf, exp, exp_nonpositive, expm1, horner, horner3, log, log1p,
    log_or_limit, magnitude, normal_log, rounder, with_sign,
)
from c10.op.cpu.loops.rows cimport begin_table, guarded_row, row
from c10.op.cpu.loops.scalar_math cimport floor

cdef extern from "<math.h>" nogil:
    const double PI "M_PI"


cdef inline int64_t integer_power(int64_t base, int64_t exponent) noexcept nogil:
    cdef int64_t result = 1
    if exponent < 0 and base != 1 and base != -1:
        return 0
    if exponent < 0:
        exponent &= 1
    while exponent:
        result *= base if exponent & 1 else 1
        base *= base
        exponent >>= 1
    return result


cdef inline float power(float base, float exponent) noexcept nogil:
    # The exponential magnifies the error of its argument, so that is found in double.
    cdef double size = magnitude(base)
    cdef double wide = exponent * log_or_limit(size, normal_log(size, <double>0, <double>0))
    cdef float high = <float>wide, low = <float>(wide - high)
    cdef float result = exp(high) * (<float>1 + (low if magnitude(high) < <float>200 else <float>0))
    cdef float half = exponent * <float>0.5
    cdef bint whole = floor(exponent) == exponent, unit = (size == 1) & (whole | (base > 0))
    result = <float>1 if (exponent == 0) | unit else result
    result = with_sign(result, base if whole & (floor(half) != half) else <float>1)
    return <float>math.NAN if (base < 0) & (size < math.INFINITY) & (not whole) else result


cdef inline real logaddexp(real a, real b) noexcept nogil:
    cdef real gap = <real>0 if a == b else magnitude(a - b)  # Equal infinities have none.
    return (a if a > b else b) + log1p(exp_nonpositive(-gap))


cdef inline real xlogy(real x, real y) noexcept nogil:
    cdef real product = x * log(y)
    return <real>0 if (x == 0) & (y == y) else product


cdef inline bint is_moderate(real x) noexcept nogil:
    return not magnitude(x) > <real>500_000


cdef inline real sine_after(real x, double half_turns, double sign) noexcept nogil:
    """sin(x - half_turns * pi), negated if the lowest bit of `sign` is set."""
    # Each of the first two parts of pi is short enough for an exact product.
    cdef double rest = multiply_add(half_turns, -3.1415926534682512, <double>x)
    rest = multiply_add(half_turns, -1.2154201012607932e-10, rest)
    if real is double:
        rest = multiply_add(half_turns, -4.044532497591901e-21, rest)
    cdef real r = <real>bits_double(double_bits(rest) ^ double_bits(sign) << 63), z = r * r, p
    if real is float:
        p = horner3(z, <real>2.605099e-06, -0.00019809432, 0.0083330665, -0.1666666)
    else:
        p = horner(z, 2.7206476579248384e-15, -7.642950095816982e-13)
        p = horner3(z, p, 1.6058938524971865e-10, -2.5052106859647815e-08, 2.755731921114338e-06)
        p = horner3(z, p, -0.0001984126984121049, 0.008333333333333203, -0.16666666666666666)
    return with_sign(multiply_add(r * z, p, r), r)


cdef inline real sin(real x, bint quick) noexcept nogil:
    if not quick:
        return <real>math.sin(x)
    cdef double rounded = multiply_add(<double>x, 1 / PI, rounder(PI))
    cdef real result = sine_after(x, rounded - rounder(PI), rounded)
    return x if x == 0 else result


cdef inline real cos(real x, bint quick) noexcept nogil:
    if not quick:
        return <real>math.cos(x)
    cdef double rounded = multiply_add(<double>x, 1 / PI, 0.5) + rounder(PI)
    return sine_after(x, rounded - rounder(PI) - 0.5, rounded)


cdef void elementary_table(real** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 90 * sizeof(real))
    row("exp", 1, exp[real])
    row("expm1", 1, expm1[real])
    row("log", 1, log[real])
    row("log1p", 1, log1p[real])
    row("erf", 1, erf[real])
    row("logaddexp", 2, logaddexp[real])
    row("xlogy", 2, xlogy[real])
    guarded_row("sin", 1, sin[real], is_moderate[real])
    guarded_row("cos", 1, cos[real], is_moderate[real])
    if real is float:
        row("pow", 2, power)


cdef void integer_table(int64_t** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 2000)
    row("pow", 2, integer_power)


cdef list tables(int dtype):
    if dtype == DType.FLOAT32:
        return [<size_t>elementary_table[float]]
    if dtype == DType.FLOAT64:
        return [<size_t>elementary_table[double]]
    return [<size_t>integer_table] if dtype == DType.INT64 else []
