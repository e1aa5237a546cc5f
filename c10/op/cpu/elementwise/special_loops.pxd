# The inner loops of c10/op/elementwise/special.py. See Note [Tables of loops].

from libc cimport math
from libc.stdint cimport int64_t

from c10.op.cpu.elementwise.trigonometric_loops cimport sin
from c10.op.cpu.loops.arithmetic cimport number, real
from c10.op.cpu.loops.elementary cimport (
    at_least, at_most, either, erf, exp_nonpositive, horner, horner3, log, log1p, magnitude,
    moderate_expm1, normal_log, rounder, with_sign,
)
from c10.op.cpu.loops.rows cimport begin_table, guarded_row, row, set_cost, staged_row
from c10.op.cpu.loops.scalar_math cimport round_to_even, square_root

cdef extern from "<math.h>" nogil:
    const double PI "M_PI"
    const double ERF_SLOPE "M_2_SQRTPI"
    double lgamma_r(double x, int* sign)


cdef inline real scaled_erfc(real a) noexcept nogil:
    """erfc(a) * e**(a**2), for a from 0 to where erfc underflows."""
    cdef real t = (a - <real>4) / (a + <real>4), p
    if real is float:
        p = horner3(t, <real>0.004460354, -0.018111892, 0.036438085, -0.06581204)
        p = horner3(t, p, 0.094028346, -0.10107796, 0.068067014)
        p = horner3(t, p, 0.015380006, -0.13962047, 1.2329952)
    else:
        p = -8.3893111235488e-09
        p = horner3(t, p, -8.027964931280349e-09, 1.0164815768534895e-07, 5.5281655654271314e-08)
        p = horner3(t, p, -8.204488594282796e-07, 3.1358751152534547e-07, 5.709508638306773e-06)
        p = horner3(t, p, -1.1234066978389168e-05, -2.4400503912037514e-05, 0.0001506262768548307)
        p = horner3(t, p, -0.00019925594750211379, -0.0007577744058032515, 0.005031969777924638)
        p = horner3(t, p, -0.016197733889145537, 0.037167515565919566, -0.06633036582712089)
        p = horner3(t, p, 0.09373283499629836, -0.10103906603562293, 0.06809705425475504)
        p = horner3(t, p, 0.015379652102607333, -0.13962111684056297, 1.2329951186255526)
    return p / (<real>1 + a + a)


cdef inline real erfc(real x) noexcept nogil:
    cdef real a = at_most(magnitude(x), either(x, 10.1, 27.3))
    # a**2 is split into a square that is exact and a small rest, as exp magnifies its error.
    cdef real grid = rounder(x) / <real>128, coarse = (a + grid) - grid
    cdef real rest = exp_nonpositive((coarse - a) * (coarse + a))
    cdef real tail = scaled_erfc(a) * rest * exp_nonpositive(-coarse * coarse)
    return <real>2 - tail if x < 0 else tail


cdef inline double refine_erfinv(double a, double rest, double y) noexcept nogil:
    """One step of Halley's method for erf(y) = a. Near 1 it works with erfc, for accuracy."""
    cdef double growth = exp_nonpositive(y * y)
    cdef double near = (erf(y) - a) * growth, far = rest * growth - scaled_erfc(y)
    cdef double error = near if a < 0.6 else far
    return y - error / (ERF_SLOPE + y * error)


cdef inline real rough_erfinv(real a, real rest) noexcept nogil:
    """To six digits. `rest` is 1 - a: zero, or no less than the spacing of numbers below 1."""
    cdef real w = -log(rest * (<real>1 + a))
    cdef real u = square_root(w) - <real>2, p
    if real is float:
        p = -9.173035e-08
        p = horner3(u, p, -2.0864627e-08, 2.1098917e-06, 2.9714505e-07)
        p = horner3(u, p, -2.2021317e-05, -3.0265414e-07, 0.00014125017)
        p = horner3(u, p, -2.501184e-05, -0.00064440066, 0.00030421827)
        p = horner3(u, p, 0.002301931, -0.0021901592, -0.0066093095)
        p = horner3(u, p, 0.012119863, 0.013407928, -0.0708266)
        p = horner3(u, p, 0.11281912, 0.9134189, 1.8587791)
    else:
        p = 3.95579516507e-10
        p = horner3(u, p, -3.84685007214e-10, -7.50659992805e-08, 6.37138349497e-07)
        p = horner3(u, p, -9.49510432733e-07, -8.72873102655e-06, 3.26327637621e-05)
        p = horner3(u, p, 3.49640911375e-05, -0.000316182322353, 9.90468957738e-05)
        p = horner3(u, p, 0.00170605359394, -0.0018233663481, -0.00597602821092)
        p = horner3(u, p, 0.0117918843046, 0.0130509599781, -0.0707034356069)
        p = horner3(u, p, 0.112901300244, 0.913406852539, 1.8587758671)
    return a * p if rest > 0 else w


cdef inline real finished_erfinv(real x, real rest, real rough) noexcept nogil:
    if real is double:
        rough = refine_erfinv(magnitude(x), rest, rough) if rest > 0 else rough
    return with_sign(rough, x)


cdef inline real begin_erfinv(real x) noexcept nogil:
    return rough_erfinv(magnitude(x), <real>1 - magnitude(x))


cdef inline real end_erfinv(real x, real rough) noexcept nogil:
    return finished_erfinv(x, <real>1 - magnitude(x), rough)


cdef inline real ndtr(real x) noexcept nogil:
    return erfc(x * <real>-math.M_SQRT1_2) / <real>2


cdef inline real positive_erfcx(real a) noexcept nogil:
    """Past the range of `scaled_erfc`, the asymptotic series is exact."""
    cdef real limit = either(a, 10, 27), near = scaled_erfc(at_most(a, limit))
    cdef real w = <real>-0.5 / (a * a), series = horner3(w, <real>135135, 10395, 945, 105)
    series = horner(w, horner3(w, series, 15, 3, 1), 1) * <real>(ERF_SLOPE / 2) / a
    return series if a > limit else near


cdef inline real log_ndtr(real x) noexcept nogil:
    cdef real a = magnitude(x) * <real>math.M_SQRT1_2
    cdef real below = log(positive_erfcx(a) / <real>2) - a * a, above = log1p(-ndtr(-x))
    return below if x < 0 else above


cdef inline bint suits_erfinv(real p) noexcept nogil:
    return (p <= 0) | (p >= either(p, 2.0 ** -24, 2.0 ** -53)) | (p != p)


cdef inline real ndtri(real p, bint quick) noexcept nogil:
    cdef real rest = <real>2 * (p if p < <real>0.5 else <real>1 - p)
    if quick:
        p = <real>2 * p - <real>1
        return finished_erfinv(p, rest, rough_erfinv(magnitude(p), rest)) * <real>math.M_SQRT2
    # Newton's method on log_ndtr.
    cdef double log_p = math.log(p), x = -math.sqrt(-2 * log_p - math.log(-4 * PI * log_p))
    for _ in range(3):
        x -= (log_ndtr(x) - log_p) * positive_erfcx(-x * math.M_SQRT1_2) * math.sqrt(PI / 2)
    return <real>x


# The gamma functions use their recurrences to raise the argument until the asymptotic series is
# exact.

cdef inline bint suits_stirling(real x) noexcept nogil:
    """Near the zeros at 1 and 2 the recurrence loses digits, which only a float can spare."""
    return (x > either(x, 0, 4)) & (x < <real>1e30)


cdef inline double stirling_rest(double z) noexcept nogil:
    """lgamma(z) - ((z - 1/2) log(z) - z), for a z of 8 or more."""
    cdef double w = 1 / (z * z)
    cdef double series = horner3(w, <double>(1.0 / 156), -691.0 / 360360, 1.0 / 1188, -1.0 / 1680)
    return 0.9189385332046728 + horner3(w, series, 1.0 / 1260, -1.0 / 360, 1.0 / 12) * z * w


cdef inline double rising_eight(double a) noexcept nogil:
    """a (a + 1) ... (a + 7)."""
    cdef double pair = a * (a + 7)
    return pair * (pair + 6) * (pair + 10) * (pair + 12)


cdef inline real lgamma(real x, bint quick) noexcept nogil:
    cdef int sign
    if real is double:
        if not quick:
            return lgamma_r(x, &sign)
    cdef double a = x if quick | (x > 0) else 1.0 - x, z = a + 8, sine
    cdef double result = (z - 0.5) * positive_log(z) - z + stirling_rest(z)
    result -= positive_log(rising_eight(a))
    if not quick:  # gamma(x) gamma(1 - x) = pi / sin(pi x)
        sine = sin(PI * <double>magnitude(x - round_to_even(x)), True)
        result = result if x > 0 else positive_log(PI / sine) - result
        result = math.INFINITY if (x <= 0) & (sine == 0) | (a == math.INFINITY) else result
    return <real>0 if (x == 1) | (x == 2) else <real>result


cdef inline real gamma_log_density(real shape, real x) noexcept nogil:
    cdef double a = shape, y = x, excess = y - a, log_y = log(y)
    cdef double z = a + 8 if (a >= 0.005) & (a < 10) else a
    cdef double log_z = log(z), rest = stirling_rest(z), near = log1p(excess / a)
    cdef double of_shape = (z - 0.5) * log_z - z + rest - positive_log(rising_eight(at_most(a, 10)))
    cdef double small = (a - 1) * (0 if a == 1 else log_y) - y - (0 if a == 1 else of_shape)
    cdef double log_ratio = near if magnitude(excess) < a / 2 else log_y - log_z
    cdef double large = (a - 1) * log_ratio - excess - log_z / 2 - rest
    # lgamma(1 + a) / a, by its Taylor series.
    cdef double slope = horner(a, horner(a, <double>0.16955718, -0.207385551029), 0.270580808427785)
    slope = horner3(a, slope, -0.40068563438653143, 0.8224670334241132, -0.5772156649015329)
    cdef double tiny = (a - 1) * log_ratio + a * (log_z - slope) - y
    cdef real found = <real>(tiny if a < 0.005 else small if a < 10 else large)
    cdef real none = -math.INFINITY
    return none if (x == -none) | (shape <= 0) else found


cdef inline real series_terms(
    real total, real* power, real shape, real x, real offset, int first, int count
) noexcept nogil:
    cdef real share
    cdef int n
    for n in range(first, first + count):
        share = <real>1 / (shape + <real>n)
        total -= power[0] * share * (shape * offset + <real>n * share)
        power[0] *= x * <real>(-1.0 / (n + 1))
    return total


cdef inline real gamma_series_slope(real shape, real x, real offset) noexcept nogil:
    """In two parts, each short enough for the compiler to unroll."""
    cdef real power = -x, total = series_terms(-offset, &power, shape, x, offset, 1, 13)
    if real is double:
        total = series_terms(total, &power, shape, x, offset, 14, 9)
    return total * exp_nonpositive(x)


cdef inline real gamma_tail_term(real node, real reach, real x, real gap) noexcept nogil:
    cdef real v = node * reach, bend = moderate_expm1(at_least(at_most(v, 80), -80)) - v
    cdef real series = horner(v, horner3(v, <real>(1.0 / 720), 1.0 / 120, 1.0 / 24, 1.0 / 6), 0.5)
    bend = v * v * series if magnitude(v) < either(v, 0.2, 0.004) else bend
    return exp_nonpositive(-gap * v - x * bend)


cdef inline real gamma_slope_term(
    real node, real reach, real x, real gap, real offset
) noexcept nogil:
    return gamma_tail_term(node, reach, x, gap) * (node * reach + offset)


cdef inline double positive_log(double x) noexcept nogil:
    return normal_log(x, <double>0, <double>0)


cdef inline bint is_positive(real x) noexcept nogil:
    return x > 0


cdef inline real digamma(real x, bint quick) noexcept nogil:
    cdef double a = x, reflection = 0, offset
    if not quick:
        if x == 0:
            return -<real>1 / x
        offset = a - round_to_even(a)
        a, reflection = 1 - a, PI / math.tan(PI * offset) if offset != 0 else math.NAN
    # 1 / (a + k) + 1 / (a + 9 - k) = (2 a + 9) / (a (a + 9) + k (9 - k))
    cdef double low = at_most(a, 1e20), pair = low * (low + 9), z = a + 10, w = 1 / (z * z)
    cdef double inner = (pair + 8) * (pair + 20), outer = (pair + 14) * (pair + 18)
    cdef double others = (2 * pair + 28) * outer + (2 * pair + 32) * inner
    cdef double climb = (2 * low + 9) * (inner * outer + pair * others) / (pair * inner * outer)
    cdef double series = horner3(w, <double>(1.0 / 12), -691.0 / 32760, 1.0 / 132, -1.0 / 240)
    series = horner3(w, series, 1.0 / 252, -1.0 / 120, 1.0 / 12) * w
    return <real>(log(z) - 0.5 / z - series - climb - reflection)


cdef inline double inverse_power(double x, int64_t exponent) noexcept nogil:
    cdef double result = 1
    while exponent:
        result *= x if exponent & 1 else 1
        x, exponent = x * x, exponent >> 1
    return 1 / result


cdef inline double positive_zeta(int64_t s, double a) noexcept nogil:
    """The sum of (a + k)**-s over k >= 0, for s >= 2 and a > 0, by the Euler-Maclaurin formula."""
    cdef double total = 0, offset, term
    cdef double[8] bernoulli
    cdef int k
    bernoulli[:] = [  # B(2k) / (2k)!
        1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600, 1.0 / 47900160, -691.0 / 1307674368000.0,
        1.0 / 74724249600.0, -3617.0 / 10670622842880000.0,
    ]
    while a < 10 + s:
        total += inverse_power(a, s)
        a += 1
    term = inverse_power(a, s)
    total += inverse_power(a, s - 1) / (s - 1) + term / 2
    term, offset = term * s / a, 1 / (a * a)
    for k in range(8):
        total += bernoulli[k] * term
        term *= (s + 2 * k + 1) * (s + 2 * k + 2) * offset
    return total


cdef inline double zeta(int64_t s, double a) noexcept nogil:
    """For a <= 0, the terms on the negative side are a difference of two sums on the other."""
    cdef double total = 0, start = a - math.floor(a) if a <= 0 else a
    if a <= 0:
        if not start > 0:
            return math.INFINITY if start == 0 else start
        total = positive_zeta(s, math.floor(a) + 1 - a) - positive_zeta(s, 1 - a)
    return positive_zeta(s, start) + (-total if s & 1 else total)


cdef inline double two_inverse_squares(double a, double b) noexcept nogil:
    return (a * a + b * b) / (a * a * (b * b))


cdef inline double trigamma(double a) noexcept nogil:
    cdef double r = 1 / (a + 12), w = r * r, climb = two_inverse_squares(a + 10, a + 11)
    climb += two_inverse_squares(a + 8, a + 9) + two_inverse_squares(a + 6, a + 7)
    climb += two_inverse_squares(a + 4, a + 5) + two_inverse_squares(a + 2, a + 3)
    cdef double series = horner3(w, <double>(7.0 / 6), -691.0 / 2730, 5.0 / 66, -1.0 / 30)
    series = horner3(w, series, 1.0 / 42, -1.0 / 30, 1.0 / 6)
    return r + w * (0.5 + r * series) + climb + two_inverse_squares(a, a + 1)


cdef inline bint suits_trigamma(real x, real order) noexcept nogil:
    return (order == 1) & (x > <real>1e-30) & (x < <real>1e30)


cdef inline real polygamma(real x, real order, bint quick) noexcept nogil:
    """For an order of 1 or more. Beyond 170 its factorial overflows."""
    if quick:
        return <real>trigamma(x)
    cdef int64_t n = <int64_t>order if 1 <= order <= 171 else 171, k
    cdef double factor = 1
    for k in range(2, n + 1):
        factor *= -k
    return <real>(factor * zeta(n + 1, x))


cdef inline real logit(real x, real eps) noexcept nogil:
    cdef real top = <real>1 - eps, below = top if x > top else x, within = eps if x < eps else below
    x = x if eps < 0 else within
    return log(x / (<real>1 - x))


cdef inline real logit_backward(real grad, real x, real eps) noexcept nogil:
    cdef real low = at_least(eps, 0), outside = <real>math.NAN if eps < 0 else <real>0
    cdef real inside = grad / (x * (<real>1 - x))
    return inside if (x >= low) & (x <= <real>1 - low) else outside


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    if number in real:
        set_cost(90 * sizeof(number))
        row("erf", 1, erf[number])
        row("logit", 2, logit[number])
        row("logit_backward", 3, logit_backward[number])
        set_cost(300 * sizeof(number))
        row("erfc", 1, erfc[number])
        staged_row("erfinv", begin_erfinv[number], end_erfinv[number])
        row("special_ndtr", 1, ndtr[number])
        row("special_log_ndtr", 1, log_ndtr[number])
        guarded_row("special_ndtri", 1, ndtri[number], suits_erfinv[number])
        row("gamma_series_slope", 3, gamma_series_slope[number])
        row("gamma_tail_term", 4, gamma_tail_term[number])
        row("gamma_slope_term", 5, gamma_slope_term[number])
        set_cost(3000)
        row("gamma_log_density", 2, gamma_log_density[number])
        guarded_row("lgamma", 1, lgamma[number], suits_stirling[number])
        guarded_row("digamma", 1, digamma[number], is_positive[number])
        guarded_row("polygamma_forward", 2, polygamma[number], suits_trigamma[number])
