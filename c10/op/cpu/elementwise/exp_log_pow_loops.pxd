# The inner loops of c10/op/elementwise/exp_log_pow.py. See Note [Tables of loops].

from libc cimport math
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from c10.guts.half cimport bits_float, float_bits
from c10.op.cpu.loops.arithmetic cimport multiply_add, number, real
from c10.op.cpu.loops.elementary cimport (
    LN2, LOG2E, at_most, bits_double, double_bits, either, exp, exp_nonpositive, expm1,
    horner, horner3, log, log1p, log_or_limit, magnitude, power_of_two, rounder, small_expm1,
    split_exponent, split_log, with_sign,
)
from c10.op.cpu.loops.rows cimport begin_table, binary_loop_row, row, set_cost, wide
from c10.op.cpu.loops.scalar_math cimport floor, square_root

cdef enum:
    POWER_BLOCK = 256


cdef inline wide square(wide x) noexcept nogil:
    return x * x


cdef inline wide cube(wide x) noexcept nogil:
    return x * x * x


cdef inline real rsqrt(real x) noexcept nogil:
    return <real>1 / square_root(x)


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


cdef inline float special_power(
    float base, float exponent, float result, float rough
) noexcept nogil:
    """Mend the `result` of |base| ** exponent, whose logarithm is `rough`, in the special cases."""
    cdef float size = magnitude(base), half = exponent * <float>0.5
    cdef bint extreme = (size == 0) | (size == <float>math.INFINITY) | (magnitude(rough) > 200)
    cdef float limit = <float>math.INFINITY if (size > 1) == (exponent > 0) else <float>0
    result = limit if extreme else result
    result = base + exponent if (base != base) | (exponent != exponent) else result
    cdef bint whole = floor(exponent) == exponent
    result = <float>1 if (exponent == 0) | (size == 1) else result
    result = with_sign(result, base if whole & (floor(half) != half) else <float>1)
    return <float>math.NAN if (base < 0) & (size < <float>math.INFINITY) & (not whole) else result


cdef inline void powers(float* out, float* bases, float* exponents, int64_t n) noexcept nogil:
    """Rounding once from doubles makes a result exact wherever a float can hold it.

    In one loop the chain of dependent steps would be too long for the processor to overlap.
    """
    cdef double logs[POWER_BLOCK]
    cdef float results[POWER_BLOCK]
    cdef int64_t i, count
    cdef bint ordinary
    while n:
        count, ordinary = min(n, POWER_BLOCK), True
        for i in range(count):
            logs[i] = exponents[i] * coarse_log2(magnitude(bases[i]))
        for i in range(count):
            results[i] = <float>coarse_exp2(logs[i])
            ordinary &= (bases[i] > 0) & (bases[i] < <float>math.INFINITY)
            ordinary &= magnitude(<float>logs[i]) <= 200
        for i in range(0 if ordinary else count):
            results[i] = special_power(bases[i], exponents[i], results[i], <float>logs[i])
        memcpy(out, results, count * sizeof(float))
        out, bases, exponents, n = out + count, bases + count, exponents + count, n - count


cdef inline real exp2(real x) noexcept nogil:
    cdef real bounded = at_most(x, either(x, 129, 1025)), rounded = bounded + rounder(x)
    cdef real q = small_expm1((bounded - (rounded - rounder(x))) * <real>LN2)
    # As in `exp`, 2**64 is moved out of 2**n or into it, which may be out of range.
    cdef real scale = power_of_two(rounded + (<real>64 if x < <real>0 else <real>-64))
    cdef real rest = <real>(2.0 ** -64) if x < <real>0 else <real>(2.0 ** 64)
    return <real>0 if x < either(x, -152, -1077) else multiply_add(q, scale, scale) * rest


cdef inline real log2(real x) noexcept nogil:
    cdef real n, rest = split_log(x, &n)
    return log_or_limit(x, multiply_add(rest, <real>LOG2E, n))


cdef inline real log10(real x) noexcept nogil:
    # log10(2) is split in two, so that its product with n is exact and log10(10**k) is k.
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
    cdef real gap = <real>0 if a == b else magnitude(a - b)  # inf - inf would be NaN
    return (a if a > b else b) + log1p(exp_nonpositive(-gap))


cdef inline real xlogy(real x, real y) noexcept nogil:
    cdef real product = x * log(y)
    return <real>0 if (x == 0) & (y == y) else product


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    if number is int64_t:
        set_cost(2000)
        row("pow", 2, integer_power)
    if number in wide:
        set_cost(0)
        row("square", 1, square[number])
        row("cube", 1, cube[number])
    if number in real:
        set_cost(60)
        row("sqrt", 1, square_root[number])
        row("rsqrt", 1, rsqrt[number])
        set_cost(90 * sizeof(number))
        row("exp", 1, exp[number])
        row("expm1", 1, expm1[number])
        row("log", 1, log[number])
        row("log1p", 1, log1p[number])
        row("exp2", 1, exp2[number])
        row("log2", 1, log2[number])
        row("log10", 1, log10[number])
        row("logaddexp", 2, logaddexp[number])
        row("xlogy", 2, xlogy[number])
        row("hypot", 2, hypot[number])
    if number is float:
        binary_loop_row("pow", powers)
