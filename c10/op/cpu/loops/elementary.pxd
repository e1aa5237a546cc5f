# Elementary functions of a float or a double, within 3 ULP. They have no branches and no tables,
# so they inline into any loop and vectorise with it.
#
# The polynomials are minimax fits, weighted for the relative error of the whole function.

from libc cimport math
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy

from c10.guts.half cimport bits_float, float_bits
from c10.op.cpu.loops.arithmetic cimport multiply_add, real

cdef extern from "<math.h>" nogil:
    const double LN2 "M_LN2"
    const double LOG2E "M_LOG2E"


cdef inline uint64_t double_bits(double value) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &value, 8)
    return bits


cdef inline double bits_double(uint64_t bits) noexcept nogil:
    cdef double value
    memcpy(&value, &bits, 8)
    return value


cdef inline real magnitude(real x) noexcept nogil:
    return math.fabsf(x) if real is float else math.fabs(x)


cdef inline real with_sign(real x, real sign) noexcept nogil:
    return math.copysignf(x, sign) if real is float else math.copysign(x, sign)


cdef inline real either(real x, double for_float, double for_double) noexcept nogil:
    """The constant that suits the type of x."""
    return <real>(for_float if real is float else for_double)


cdef inline real at_most(real x, double limit) noexcept nogil:
    """NaN stays NaN, here and in `at_least`."""
    return <real>limit if x > <real>limit else x


cdef inline real at_least(real x, double limit) noexcept nogil:
    return <real>limit if x < <real>limit else x


cdef inline real horner(real x, real p, double a) noexcept nogil:
    """Extend the polynomial p, whose coefficients come highest first, by one more."""
    return multiply_add(p, x, <real>a)


cdef inline real horner3(real x, real p, double a, double b, double c) noexcept nogil:
    return horner(x, horner(x, horner(x, p, a), b), c)


cdef inline real rounder(real x) noexcept nogil:
    """The constant whose addition rounds x to an integer, held in the low bits of the sum."""
    return either(x, 12582912.0, 6755399441055744.0)


cdef inline real power_of_two(real rounded) noexcept nogil:
    """2**n from n + rounder, for n in the range of normal numbers."""
    if real is float:
        return bits_float((float_bits(rounded) << 23) + 0x3f800000U)
    else:
        return bits_double((double_bits(rounded) << 52) + 0x3ff0000000000000ULL)


cdef inline real small_expm1(real r) noexcept nogil:
    """e**r - 1 for |r| <= ln(2) / 2."""
    cdef real p
    if real is float:
        p = horner3(r, <real>0.0013870304, 0.008366259, 0.04166744, 0.16666546)
        p = horner(r, p, 0.49999997)
    else:
        p = 2.5061421866980772e-08
        p = horner3(r, p, 2.7626125565889387e-07, 2.7557380996666306e-06, 2.4801504988470157e-05)
        p = horner3(r, p, 0.00019841269752499073, 0.0013888888931911536, 0.008333333333371482)
        p = horner3(r, p, 0.04166666666657489, 0.16666666666666624, 0.5000000000000006)
    return multiply_add(r * r, p, r)


cdef inline real reduced_expm1(real x, real* rounded) noexcept nogil:
    """Split e**x into 2**n * (1 + q): return q and store n + rounder."""
    rounded[0] = multiply_add(x, <real>LOG2E, rounder(x))
    # The first part of ln 2 is short enough for its product with n to be exact.
    cdef real n = rounded[0] - rounder(x)
    cdef real r = multiply_add(n, either(x, -0.693145751953125, -0.693147180559663), x)
    return small_expm1(multiply_add(n, either(x, -1.4286068e-06, -2.8235290563031577e-13), r))


cdef inline real exp_nonpositive(real x) noexcept nogil:
    """e**x for x <= 0 (or up to 40), as in softmax. A little cheaper than `exp`."""
    cdef real rounded, q = reduced_expm1(x, &rounded)
    # Scaling by 2**64 and back gives subnormal results a single rounding.
    cdef real scale = power_of_two(rounded + <real>64)
    cdef real result = multiply_add(q, scale, scale) * <real>5.421010862427522e-20
    return <real>0 if x < either(x, -104.0, -746.0) else result


cdef inline real exp(real x) noexcept nogil:
    cdef real rounded, q = reduced_expm1(at_most(x, either(x, 89.0, 710.0)), &rounded)
    # At both ends 2**n is out of range, so 2**64 is moved out of it or into it.
    cdef real scale = power_of_two(rounded + (<real>64 if x < <real>0 else <real>-64))
    cdef real rest = <real>5.421010862427522e-20 if x < <real>0 else <real>18446744073709551616.0
    cdef real result = multiply_add(q, scale, scale) * rest
    return <real>0 if x < either(x, -104.0, -746.0) else result


cdef inline real moderate_expm1(real x) noexcept nogil:
    """e**x - 1 for |x| <= 80."""
    cdef real rounded, q = reduced_expm1(x, &rounded)
    cdef real scale = power_of_two(rounded)
    return multiply_add(q, scale, scale - <real>1)


cdef inline real expm1(real x) noexcept nogil:
    cdef real bounded = at_least(at_most(x, either(x, 89.0, 710.0)), -40)
    cdef real rounded, q = reduced_expm1(bounded, &rounded)
    cdef real half_scale = power_of_two(rounded - <real>1)  # 2**n itself may overflow.
    cdef real half = multiply_add(q, half_scale, half_scale - <real>0.5)
    return with_sign(q if rounded == rounder(x) else half + half, x)


cdef inline real tanh(real x) noexcept nogil:
    cdef real grown = moderate_expm1(<real>2 * at_most(magnitude(x), 20))
    return with_sign(grown / (grown + <real>2), x)


cdef inline real sigmoid(real x) noexcept nogil:
    cdef real small = exp_nonpositive(-magnitude(x))
    return (small if x < <real>0 else <real>1) / (<real>1 + small)


cdef inline real erf(real x) noexcept nogil:
    # erf(a) = 1 - e**(-a * (1 + p)), where p is smooth from 0 to where erf rounds to 1.
    cdef real a = at_most(magnitude(x), either(x, 4.0, 6.0)), u, p
    if real is float:
        p = horner3(a, <real>-9.389188e-06, 0.00011887061, -0.00063738966, 0.0016757104)
        p = horner3(a, p, -0.00016952379, -0.019147819, 0.102776304)
        p = horner(a, horner(a, p, 0.63661957), 0.12837917)
    else:
        u = a / (a + 6)
        p = horner(u, horner(u, 1379.3315661403385, -4541.555584877183), 6852.478724193988)
        p = horner3(u, p, -5881.567438975025, 2923.967902677022, -605.2926722801473)
        p = horner3(u, p, -122.34455771961935, 63.931312562266875, 55.115682186746184)
        p = horner3(u, p, -24.15291587538221, -1.481946844941955, 16.70555845392772)
        p = horner3(u, p, 5.933748344772241, 2.25280967927716, 7.087601520346936)
        p = horner3(u, p, 7.519532353060501, 3.819718634205525, 0.12837916709551256)
    return with_sign(moderate_expm1(-multiply_add(a, p, a)), x)


cdef inline real split_exponent(real x, real* n) noexcept nogil:
    """A positive, normal x is 2**n * (1 + f), with 1 + f within a factor of sqrt(2) of 1."""
    cdef uint32_t bits32
    cdef uint64_t bits64
    if real is float:
        bits32 = float_bits(x) - 0x3f3504f3U
        n[0] = <real>(<int32_t>bits32 >> 23)
        return bits_float((bits32 & 0x7fffffU) + 0x3f3504f3U) - <real>1
    else:
        bits64 = double_bits(x) + (0x3ff0000000000000ULL - 0x3fe6a09e667f3bcdULL)
        n[0] = bits_double(bits64 >> 52 | 0x4330000000000000ULL) - 4503599627371519.0
        return bits_double((bits64 & 0xfffffffffffffULL) + 0x3fe6a09e667f3bcdULL) - 1


cdef inline real reduced_log1p(real f, real correction) noexcept nogil:
    """log(1 + f) + correction, for the f of `split_exponent` and a tiny correction."""
    cdef real s, p
    if real is float:
        p = horner3(f, <real>0.087384455, -0.14309154, 0.14917079, -0.16570127)
        p = horner(f, horner3(f, p, 0.19962145, -0.25001782, 0.33333948), -0.4999999)
        return multiply_add(f * f, p, correction) + f
    else:
        s = f / (2 + f)  # log(1 + f) = 2 atanh(s) = f - s * (f - s**2 * p)
        p = 0.1479570146399282
        p = horner3(s * s, p, 0.1531407910556289, 0.18183563030788583, 0.22222198602517154)
        p = horner3(s * s, p, 0.28571428742043536, 0.39999999999416613, 0.6666666666666734)
        return multiply_add(s, multiply_add(s * s, p, -f), correction) + f


cdef inline real normal_log(real x, real shift, real correction) noexcept nogil:
    """log(x * 2**shift) + correction, for a positive, normal x."""
    cdef real n, f = split_exponent(x, &n)
    return multiply_add(n + shift, <real>LN2, reduced_log1p(f, correction))


cdef inline real split_log(real x, real* n) noexcept nogil:
    """log(x / 2**n), for a positive x that may be subnormal."""
    cdef real tiny = 1e-30, scaled = x * <real>18446744073709551616.0
    cdef real f = split_exponent(scaled if x < tiny else x, n)
    n[0] -= <real>64 if x < tiny else <real>0
    return reduced_log1p(f, <real>-0.0)


cdef inline real log_or_limit(real x, real logarithm) noexcept nogil:
    """`logarithm` if x is positive and finite; else log(x), which is inf, -inf or NaN."""
    cdef real limit = <real>-math.INFINITY if x == <real>0 else <real>math.NAN
    cdef real positive = logarithm if x < <real>math.INFINITY else x
    return positive if x > <real>0 else limit


cdef inline real log(real x) noexcept nogil:
    cdef real n, rest = split_log(x, &n)
    return log_or_limit(x, multiply_add(n, <real>LN2, rest))


cdef inline real log1p(real x) noexcept nogil:
    cdef real total = <real>1 + x
    cdef real lost = (x - (total - <real>1)) / total
    return with_sign(log_or_limit(total, normal_log(total, <real>0, lost)), x)
