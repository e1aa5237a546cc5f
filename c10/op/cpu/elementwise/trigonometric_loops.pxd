# The inner loops of c10/op/elementwise/trigonometric.py. See Note [Tables of loops].
#
# `quick` is what `is_moderate` says of the argument. If it is true, the function has no branch.

from libc cimport math
from libc.stdint cimport int64_t

from c10.op.cpu.loops.arithmetic cimport multiply_add, number, real
from c10.op.cpu.loops.elementary cimport (
    LN2, at_most, bits_double, double_bits, either, horner, horner3, log1p, magnitude, power_of_two,
    reduced_expm1, rounder, tanh, with_sign,
)
from c10.op.cpu.loops.rows cimport begin_table, guarded_row, row, set_cost
from c10.op.cpu.loops.scalar_math cimport square_root

cdef extern from "<math.h>" nogil:
    const double PI "M_PI"


cdef inline bint is_moderate(real x) noexcept nogil:
    return not magnitude(x) > <real>500_000


cdef inline real angle_after(real x, double half_turns, double sign) noexcept nogil:
    """x - half_turns * pi, negated if the lowest bit of `sign` is set."""
    # Each of the first two parts of pi is short enough for an exact product.
    cdef double rest = multiply_add(half_turns, -3.1415926534682512, <double>x)
    rest = multiply_add(half_turns, -1.2154201012607932e-10, rest)
    if real is double:
        rest = multiply_add(half_turns, -4.044532497591901e-21, rest)
    return <real>bits_double(double_bits(rest) ^ double_bits(sign) << 63)


cdef inline real reduced_sin(real r) noexcept nogil:
    cdef real z = r * r, p  # |r| <= pi / 2
    if real is float:
        p = horner3(z, <real>2.605099e-06, -0.00019809432, 0.0083330665, -0.1666666)
    else:
        p = horner(z, 2.7206476579248384e-15, -7.642950095816982e-13)
        p = horner3(z, p, 1.6058938524971865e-10, -2.5052106859647815e-08, 2.755731921114338e-06)
        p = horner3(z, p, -0.0001984126984121049, 0.008333333333333203, -0.16666666666666666)
    return multiply_add(r * z, p, r)


cdef inline real sin(real x, bint quick) noexcept nogil:
    if not quick:
        return <real>math.sin(x)
    cdef double rounded = multiply_add(<double>x, 1 / PI, rounder(PI))
    cdef real result = reduced_sin(angle_after(x, rounded - rounder(PI), rounded))
    return x if x == 0 else result


cdef inline real cos(real x, bint quick) noexcept nogil:
    if not quick:
        return <real>math.cos(x)
    cdef double rounded = multiply_add(<double>x, 1 / PI, 0.5) + rounder(PI)
    return reduced_sin(angle_after(x, rounded - rounder(PI) - 0.5, rounded))


cdef inline float tan(float x, bint quick) noexcept nogil:
    if not quick:
        return <float>math.tan(x)
    cdef double rounded = multiply_add(<double>x, 2 / PI, rounder(PI))
    cdef float r = angle_after(x, 0.5 * (rounded - rounder(PI)), rounded), z = r * r
    cdef float p = horner3(z, <float>0.00943904, 0.00303016, 0.024485629, 0.053395823)
    p = multiply_add(r * z, horner(z, horner(z, p, 0.13338986), 0.3333315), r)  # |r| <= pi / 4
    cdef float inverse = <float>1 / p
    return with_sign(inverse if <int>double_bits(rounded) & 1 else p, r if x != 0 else x)


cdef inline float reduced_asin(float x) noexcept nogil:
    """asin(|x|) up to a half. Beyond, asin(sqrt((1 - |x|) / 2)), which is half of acos(|x|)."""
    cdef float a = magnitude(x), far = multiply_add(a, <float>-0.5, <float>0.5)
    cdef float root = square_root(far)
    cdef float z = far if a > <float>0.5 else a * a, r = root if a > <float>0.5 else a
    cdef float p = horner3(z, <float>0.042210512, 0.024152815, 0.04547591, 0.07495253)
    return multiply_add(r * z, horner(z, p, 0.16666754), r)


cdef inline float asin(float x) noexcept nogil:
    cdef float angle = reduced_asin(x), far = multiply_add(angle, <float>-2, <float>(PI / 2))
    return with_sign(far if magnitude(x) > <float>0.5 else angle, x)


cdef inline float acos(float x) noexcept nogil:
    cdef float angle = with_sign(reduced_asin(x), x), near = <float>(PI / 2) - angle
    cdef float far = angle + angle + (<float>PI if x < 0 else <float>0)
    return far if magnitude(x) > <float>0.5 else near


cdef inline float quadrant_angle(float rise, float run) noexcept nogil:
    """atan(rise / run) for two magnitudes."""
    cdef bint steep = rise > run
    cdef float r = (run if steep else rise) / (rise if steep else run), z = r * r
    cdef float p = horner3(z, <float>0.00292025, -0.016366132, 0.043208886, -0.07551957)
    p = horner(z, horner3(z, p, 0.10665881, -0.14211023, 0.19993769), -0.33333153)
    cdef float angle = multiply_add(r * z, p, r), complement = <float>(PI / 2) - angle
    return complement if steep else angle


cdef inline float atan(float x) noexcept nogil:
    return with_sign(quadrant_angle(magnitude(x), 1), x)


cdef inline float atan2(float y, float x) noexcept nogil:
    cdef float angle = quadrant_angle(magnitude(y), magnitude(x))
    cdef float diagonal = <float>0 if y == 0 else <float>(PI / 4)
    angle = diagonal if magnitude(y) == magnitude(x) else angle  # 0 / 0 and inf / inf
    cdef float opposite = <float>PI - angle
    return with_sign(opposite if with_sign(<float>1, x) < 0 else angle, y)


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
    """log(1 + excess). For a huge x, where `excess` may have overflowed, log(2 x) instead."""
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


cdef inline real tanh_backward(real grad, real result) noexcept nogil:
    return grad * multiply_add(-result, result, <real>1)


cdef inline real real_angle(real x) noexcept nogil:
    return <real>PI if x < 0 else <real>0 if x == x else x


cdef inline void table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux)
    if number in real:
        set_cost(30)
        row("tanh_backward", 2, tanh_backward[number])
        row("angle", 1, real_angle[number])
        set_cost(90 * sizeof(number))
        guarded_row("sin", 1, sin[number], is_moderate[number])
        guarded_row("cos", 1, cos[number], is_moderate[number])
        guarded_row("sinc", 1, sinc[number], is_moderate_turn[number])
        row("cosh", 1, cosh[number])
        row("sinh", 1, sinh[number])
        row("asinh", 1, asinh[number])
        row("acosh", 1, acosh[number])
        row("atanh", 1, atanh[number])
        set_cost(100 * sizeof(number))
        row("tanh", 1, tanh[number])
    if number is float:
        set_cost(90 * sizeof(number))
        guarded_row("tan", 1, tan, is_moderate[float])
        row("asin", 1, asin)
        row("acos", 1, acos)
        row("atan", 1, atan)
        row("atan2", 2, atan2)
