"""Powers, logarithms, and circular and hyperbolic functions. See Note [Tables of loops]."""

from libc cimport math
from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.guts.half cimport bits_float, float_bits
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.circular cimport PI, acos, asin, atan, atan2, cos, is_moderate, sin, tan
from c10.op.cpu.loops.elementary cimport (
    LN2, LOG2E, at_least, at_most, bits_double, double_bits, either, erf, exp, exp_nonpositive,
    expm1, horner, horner3, log, log1p, log_or_limit, magnitude, power_of_two, reduced_expm1,
    rounder, small_expm1, split_exponent, split_log, with_sign,
)
from c10.op.cpu.loops.rows cimport begin_table, guarded_row, row
from c10.op.cpu.loops.scalar_math cimport floor, square_root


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


cdef inline double coarse_log2(double x) noexcept nogil:
    """To 11 digits, for a positive, normal x."""
    cdef double n, f = split_exponent(x, &n), s = f / (2 + f)
    cdef double p = horner(s * s, 0.34074027137825, 0.41167211923813)
    p = horner3(s * s, p, 0.57708359602528, 0.96179667327652, 2.8853900817901)
    return multiply_add(s, p, n)


cdef inline double coarse_exp2(double x) noexcept nogil:
    """To 10 digits, for |x| <= 1000."""
    cdef double rounded = x + rounder(x), r = x - (rounded - rounder(x))
    cdef double p = 1.5196142356785e-05
    p = horner3(r, p, 0.0001546675726987, 0.0013333935121197, 0.0096180381284949)
    p = horner3(r, p, 0.055504103659028, 0.24022651066592, 0.69314718070456)
    return horner(r, p, 1) * power_of_two(rounded)


cdef inline float power(float base, float exponent) noexcept nogil:
    # Rounding once from doubles makes the result exact wherever a float can hold it.
    cdef float size = magnitude(base), half = exponent * <float>0.5
    cdef double log2_result = exponent * coarse_log2(size)
    cdef float result = <float>coarse_exp2(log2_result), rough = <float>log2_result
    cdef bint extreme = (size == 0) | (size == <float>math.INFINITY) | (magnitude(rough) > 200)
    cdef float limit = <float>math.INFINITY if (size > 1) == (exponent > 0) else <float>0
    result = limit if extreme else result
    result = base + exponent if (base != base) | (exponent != exponent) else result
    cdef bint whole = floor(exponent) == exponent
    result = <float>1 if (exponent == 0) | (size == 1) else result
    result = with_sign(result, base if whole & (floor(half) != half) else <float>1)
    return <float>math.NAN if (base < 0) & (size < <float>math.INFINITY) & (not whole) else result


cdef inline real exp2(real x) noexcept nogil:
    cdef real bounded = at_least(at_most(x, either(x, 129, 1025)), either(x, -152, -1077))
    cdef real rounded = bounded + rounder(x), n = rounded - rounder(x)
    # 2**n is applied in halves, as it may be out of range.
    cdef real half = multiply_add(n, <real>0.5, rounder(x)), scale = power_of_two(half)
    cdef real q = small_expm1((bounded - n) * <real>LN2)
    return multiply_add(q, scale, scale) * power_of_two(rounded - (half - rounder(x)))


cdef inline real log2(real x) noexcept nogil:
    cdef real n, rest = split_log(x, &n)
    return log_or_limit(x, multiply_add(rest, <real>LOG2E, n))


cdef inline real log10(real x) noexcept nogil:
    # With log10(2) in two parts, the first short, powers of ten give whole numbers.
    cdef real n, rest = split_log(x, &n)
    rest = multiply_add(rest, <real>0.4342944819032518, n * <real>4.605038981195214e-06)
    return log_or_limit(x, multiply_add(n, <real>0.301025390625, rest))


cdef inline real hypot(real a, real b) noexcept nogil:
    cdef real x = magnitude(a), y = magnitude(b), longer = x if x > y else y
    # A power of two that keeps the squares in range.
    cdef real huge = either(a, 1.2676506002282294e30, 4.149515568880993e180)  # 2**100, 2**600
    cdef real scale = <real>1 / huge if longer > either(a, 1e15, 1e150) else <real>1
    scale = huge if longer < either(a, 1e-15, 1e-140) else scale
    x, y = x * scale, y * scale
    cdef real length = square_root(multiply_add(x, x, y * y)) * inverse_of_power(scale)
    cdef real infinity = math.INFINITY
    return infinity if (x == infinity) | (y == infinity) else length


cdef inline real inverse_of_power(real x) noexcept nogil:
    if real is float:
        return bits_float(0x7f000000U - float_bits(x))
    else:
        return bits_double(0x7fe0000000000000ULL - double_bits(x))


cdef inline real logaddexp(real a, real b) noexcept nogil:
    cdef real gap = <real>0 if a == b else magnitude(a - b)  # Equal infinities have none.
    return (a if a > b else b) + log1p(exp_nonpositive(-gap))


cdef inline real xlogy(real x, real y) noexcept nogil:
    cdef real product = x * log(y)
    return <real>0 if (x == 0) & (y == y) else product


cdef inline real logit(real x, real eps) noexcept nogil:
    cdef real top = <real>1 - eps, below = top if x > top else x, within = eps if x < eps else below
    x = x if eps < 0 else within
    return log(x / (<real>1 - x))


cdef inline real logit_backward(real grad, real x, real eps) noexcept nogil:
    cdef real low = at_least(eps, 0), outside = <real>math.NAN if eps < 0 else <real>0
    cdef real inside = grad / (x * (<real>1 - x))
    return inside if (x >= low) & (x <= <real>1 - low) else outside


cdef inline real quarter_growth(real x, real* less_one) noexcept nogil:
    """e**|x| / 4, which overflows later than cosh; and (e**|x| - 1) / 4."""
    cdef real rounded, q = reduced_expm1(at_most(magnitude(x), either(x, 89.5, 710.6)), &rounded)
    cdef real scale = power_of_two(rounded - <real>2)
    less_one[0] = multiply_add(q, scale, scale - <real>0.25)
    return multiply_add(q, scale, scale)


cdef inline real cosh(real x) noexcept nogil:
    cdef real less_one, quarter = quarter_growth(x, &less_one)
    return multiply_add(quarter, <real>2, <real>0.125 / quarter)


cdef inline real sinh(real x) noexcept nogil:
    cdef real less_one, quarter = quarter_growth(x, &less_one)
    cdef real size = multiply_add(less_one / quarter, <real>0.5, less_one + less_one)
    return x if magnitude(x) < <real>1e-10 else with_sign(size, x)


cdef inline real log_of_sum(real excess, real x) noexcept nogil:
    """log(1 + excess), where that sum tends to 2 x and is not to be trusted for a huge x."""
    cdef bint huge = x > <real>1e9
    return log1p(x - <real>1 if huge else excess) + (<real>LN2 if huge else <real>0)


cdef inline real asinh(real x) noexcept nogil:
    cdef real a = magnitude(x), root = square_root(multiply_add(a, a, <real>1))
    return with_sign(log_of_sum(a + a * a / (<real>1 + root), a), x)


cdef inline real acosh(real x) noexcept nogil:
    cdef real excess = x - <real>1
    cdef real result = log_of_sum(excess + square_root(excess * (x + <real>1)), x)
    return <real>math.NAN if x < <real>1 else result


cdef inline real atanh(real x) noexcept nogil:
    cdef real a = magnitude(x)
    return with_sign(<real>0.5 * log1p((a + a) / (<real>1 - a)), x)


cdef inline bint is_moderate_turn(real x) noexcept nogil:
    return is_moderate(<real>PI * x)


cdef inline real sinc(real x, bint quick) noexcept nogil:
    cdef real angle = <real>PI * x, ratio = sin(angle, quick) / angle
    return <real>1 if x == 0 else ratio


cdef void elementary_table(real** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 90 * sizeof(real))
    row("exp", 1, exp[real])
    row("expm1", 1, expm1[real])
    row("log", 1, log[real])
    row("log1p", 1, log1p[real])
    row("exp2", 1, exp2[real])
    row("log2", 1, log2[real])
    row("log10", 1, log10[real])
    row("erf", 1, erf[real])
    row("logaddexp", 2, logaddexp[real])
    row("xlogy", 2, xlogy[real])
    row("hypot", 2, hypot[real])
    row("logit", 2, logit[real])
    row("logit_backward", 3, logit_backward[real])
    row("cosh", 1, cosh[real])
    row("sinh", 1, sinh[real])
    row("asinh", 1, asinh[real])
    row("acosh", 1, acosh[real])
    row("atanh", 1, atanh[real])
    guarded_row("sin", 1, sin[real], is_moderate[real])
    guarded_row("cos", 1, cos[real], is_moderate[real])
    guarded_row("sinc", 1, sinc[real], is_moderate_turn[real])
    if real is float:
        row("pow", 2, power)
        row("asin", 1, asin)
        row("acos", 1, acos)
        row("atan", 1, atan)
        row("atan2", 2, atan2)
        guarded_row("tan", 1, tan, is_moderate[float])


cdef void integer_table(int64_t** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 2000)
    row("pow", 2, integer_power)


cdef list tables(int dtype):
    if dtype == DType.FLOAT32:
        return [<size_t>elementary_table[float]]
    if dtype == DType.FLOAT64:
        return [<size_t>elementary_table[double]]
    return [<size_t>integer_table] if dtype == DType.INT64 else []
