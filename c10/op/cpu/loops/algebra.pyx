"""Pointwise arithmetic, comparisons, selection, rounding and bits. See Note [Tables of loops]."""

from libc cimport math
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.arithmetic cimport integer, multiply_add, number, real
from c10.op.cpu.loops.division cimport (
    div_trunc, divides_quickly, floor_divide, fmod, gcd, lcm, remainder,
)
from c10.op.cpu.loops.elementary cimport magnitude, with_sign
from c10.op.cpu.loops.rows cimport (
    begin_table, guarded_row, masked_row, predicate_row, row, wide, wide_integer,
)
from c10.op.cpu.loops.scalar_math cimport floor, round_to_even, square_root, truncate


# Every type

cdef inline number add(number a, number b) noexcept nogil:
    return a + b


cdef inline number sub(number a, number b) noexcept nogil:
    return a - b


cdef inline number mul(number a, number b) noexcept nogil:
    return a * b


cdef inline number neg(number x) noexcept nogil:
    return -x


cdef inline number absolute(number x) noexcept nogil:
    if number in real:
        return magnitude(x)
    else:
        return x if x > 0 else -x


cdef inline bint isnan(number x) noexcept nogil:
    if number in real:
        return x != x
    else:
        return False


cdef inline number maximum(number a, number b) noexcept nogil:
    return b if (a < b) | isnan(b) else a


cdef inline number minimum(number a, number b) noexcept nogil:
    return b if (a > b) | isnan(b) else a


cdef inline number clamp(number x, number low, number high) noexcept nogil:
    cdef number raised = low if x < low else x, capped = high if raised > high else raised
    if number in real:  # One test serves both bounds.
        return <number>math.NAN if isnan(low) | isnan(high) else capped
    else:
        return capped


cdef inline number where(uint8_t condition, number a, number b) noexcept nogil:
    return a if condition else b


cdef inline number masked_fill(uint8_t mask, number x, number value) noexcept nogil:
    return value if mask else x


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


cdef void number_table(number** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 0)
    row("add", 2, add[number])
    row("sub", 2, sub[number])
    row("mul", 2, mul[number])
    row("neg", 1, neg[number])
    row("abs", 1, absolute[number])
    row("maximum", 2, maximum[number])
    row("minimum", 2, minimum[number])
    row("clamp", 3, clamp[number])
    masked_row("where", 1, where[number])
    masked_row("masked_fill", 2, masked_fill[number])
    predicate_row("eq", 2, eq[number])
    predicate_row("ne", 2, ne[number])
    predicate_row("lt", 2, lt[number])
    predicate_row("le", 2, le[number])
    predicate_row("gt", 2, gt[number])
    predicate_row("ge", 2, ge[number])


# Bools, where any byte but 0 is true

cdef inline uint8_t logical_and(uint8_t a, uint8_t b) noexcept nogil:
    return (a != 0) & (b != 0)


cdef inline uint8_t logical_or(uint8_t a, uint8_t b) noexcept nogil:
    return (a | b) != 0


cdef inline uint8_t logical_xor(uint8_t a, uint8_t b) noexcept nogil:
    return (a != 0) ^ (b != 0)


cdef inline uint8_t logical_not(uint8_t x) noexcept nogil:
    return x == 0


cdef void bool_table(uint8_t** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 0)
    row("bitwise_and", 2, logical_and)
    row("bitwise_or", 2, logical_or)
    row("bitwise_xor", 2, logical_xor)
    row("bitwise_not", 1, logical_not)


# The 16-bit floats, where only the sign bit changes

cdef inline uint16_t flip_sign(uint16_t bits) noexcept nogil:
    return bits ^ 0x8000


cdef inline uint16_t clear_sign(uint16_t bits) noexcept nogil:
    return bits & 0x7fff


cdef inline uint16_t take_sign(uint16_t bits, uint16_t other) noexcept nogil:
    return clear_sign(bits) | other & 0x8000


cdef void half_table(uint16_t** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 0)
    row("neg", 1, flip_sign)
    row("abs", 1, clear_sign)
    row("copysign", 2, take_sign)


# Integers

cdef inline integer bitwise_and(integer a, integer b) noexcept nogil:
    return a & b


cdef inline integer bitwise_or(integer a, integer b) noexcept nogil:
    return a | b


cdef inline integer bitwise_xor(integer a, integer b) noexcept nogil:
    return a ^ b


cdef inline integer bitwise_not(integer x) noexcept nogil:
    return ~x


cdef void integer_table(integer** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 0)
    row("bitwise_and", 2, bitwise_and[integer])
    row("bitwise_or", 2, bitwise_or[integer])
    row("bitwise_xor", 2, bitwise_xor[integer])
    row("bitwise_not", 1, bitwise_not[integer])


cdef inline wide_integer left_shift(wide_integer x, wide_integer count) noexcept nogil:
    cdef wide_integer last = 8 * sizeof(x) - 1
    cdef wide_integer shifted = <wide_integer>(<uint64_t>x << (count & last))
    return 0 if count & ~last else shifted


cdef inline wide_integer right_shift(wide_integer x, wide_integer count) noexcept nogil:
    cdef wide_integer last = 8 * sizeof(x) - 1
    return x >> (last if count & ~last else count)


cdef inline wide_integer unchanged(wide_integer x) noexcept nogil:
    return x


cdef inline bint never(wide_integer x) noexcept nogil:
    return False


cdef inline bint always(wide_integer x) noexcept nogil:
    return True


cdef void wide_integer_table(wide_integer** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 100)
    row("bitwise_left_shift", 2, left_shift[wide_integer])
    row("bitwise_right_shift", 2, right_shift[wide_integer])
    row("unchanged", 1, unchanged[wide_integer])
    predicate_row("never", 1, never[wide_integer])
    predicate_row("always", 1, always[wide_integer])


# Wide types

cdef inline wide add_scaled(wide a, wide b, wide alpha) noexcept nogil:
    return a + alpha * b


cdef inline wide sub_scaled(wide a, wide b, wide alpha) noexcept nogil:
    return a - alpha * b


cdef inline wide mul_scaled(wide a, wide b, wide value) noexcept nogil:
    return a * (value * b)


cdef inline wide times_sum(wide x, wide a, wide b) noexcept nogil:
    return x * (a + b)


cdef inline wide times_difference(wide x, wide a, wide b) noexcept nogil:
    return x * (a - b)


cdef inline wide plus_sum(wide x, wide a, wide b) noexcept nogil:
    return x + (a + b)


cdef inline wide times_scaled_sum(wide x, wide a, wide b, wide alpha) noexcept nogil:
    return x * add_scaled(a, b, alpha)


cdef inline wide plus_times_sum(wide x, wide y, wide a, wide b) noexcept nogil:
    return x + times_sum(y, a, b)


cdef inline wide plus_times_difference(wide x, wide y, wide a, wide b) noexcept nogil:
    return x + times_difference(y, a, b)


cdef inline wide addcmul(wide x, wide a, wide b, wide value) noexcept nogil:
    return x + value * a * b


cdef inline wide sign(wide x) noexcept nogil:
    return (<wide>1 if x > 0 else <wide>0) - (<wide>1 if x < 0 else <wide>0)


cdef inline wide square(wide x) noexcept nogil:
    return x * x


cdef inline wide cube(wide x) noexcept nogil:
    return x * x * x


cdef inline wide relu(wide x) noexcept nogil:
    return <wide>0 if x < 0 else x


cdef inline wide threshold(wide x, wide limit, wide value) noexcept nogil:
    return value if x <= limit else x


cdef inline wide heaviside(wide x, wide at_zero) noexcept nogil:
    return at_zero if x == 0 else <wide>1 if x > 0 else <wide>0


cdef inline wide fmax(wide a, wide b) noexcept nogil:
    return b if (a < b) | isnan(a) else a


cdef inline wide fmin(wide a, wide b) noexcept nogil:
    return b if (a > b) | isnan(a) else a


cdef void wide_table(wide** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 0)
    row("add_scaled", 3, add_scaled[wide])
    row("sub_scaled", 3, sub_scaled[wide])
    row("mul_scaled", 3, mul_scaled[wide])
    row("addcmul", 4, addcmul[wide])
    row("sign", 1, sign[wide])
    row("square", 1, square[wide])
    row("cube", 1, cube[wide])
    row("heaviside", 2, heaviside[wide])
    row("relu", 1, relu[wide])
    row("threshold", 3, threshold[wide])
    row("fmax", 2, fmax[wide])
    row("fmin", 2, fmin[wide])
    if wide in real:  # No op has these names: plans use them for several ops at once.
        row("times_sum", 3, times_sum[wide])
        row("times_difference", 3, times_difference[wide])
        row("plus_sum", 3, plus_sum[wide])
        row("times_scaled_sum", 4, times_scaled_sum[wide])
        row("plus_times_sum", 4, plus_times_sum[wide])
        row("plus_times_difference", 4, plus_times_difference[wide])


cdef void division_table(wide** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 700)
    guarded_row("div_trunc", 2, div_trunc[wide], divides_quickly[wide])
    guarded_row("floor_divide", 2, floor_divide[wide], divides_quickly[wide])
    guarded_row("fmod", 2, fmod[wide], divides_quickly[wide])
    guarded_row("remainder", 2, remainder[wide], divides_quickly[wide])


cdef void divisor_table(wide_integer** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 5000)
    row("gcd", 2, gcd[wide_integer])
    row("lcm", 2, lcm[wide_integer])


# Floats

cdef inline real div(real a, real b) noexcept nogil:
    return a / b


cdef inline real div_backward(real grad, real a, real b) noexcept nogil:
    return -grad * (a / b / b)


cdef inline real abs_backward(real grad, real x) noexcept nogil:
    return grad * sign(x)


cdef inline real reciprocal(real x) noexcept nogil:
    return <real>1 / x


cdef inline real rsqrt(real x) noexcept nogil:
    return <real>1 / square_root(x)


cdef inline real addcdiv(real x, real a, real b, real value) noexcept nogil:
    return x + value * a / b


cdef inline real lerp(real start, real end, real weight) noexcept nogil:
    """Measured from the nearer end, so that both are hit exactly."""
    cdef bint early = magnitude(weight) < <real>0.5
    cdef real back = weight - <real>1
    return multiply_add(weight if early else back, end - start, start if early else end)


cdef inline real ceil(real x) noexcept nogil:
    return -floor(-x)


cdef inline real frac(real x) noexcept nogil:
    return x - truncate(x)


cdef inline real nan_to_num(real x, real nan, real posinf, real neginf) noexcept nogil:
    cdef real kept = nan if x != x else x, end = posinf if x > 0 else neginf
    return end if isinf(x) else kept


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


cdef void real_table(real** data, int64_t n, void* aux) noexcept nogil:
    begin_table(data, n, aux, 60)
    row("div", 2, div[real])
    row("div_backward", 3, div_backward[real])
    row("abs_backward", 2, abs_backward[real])
    row("reciprocal", 1, reciprocal[real])
    row("sqrt", 1, square_root[real])
    row("rsqrt", 1, rsqrt[real])
    row("addcdiv", 4, addcdiv[real])
    row("lerp", 3, lerp[real])
    row("floor", 1, floor[real])
    row("ceil", 1, ceil[real])
    row("round", 1, round_to_even[real])
    row("trunc", 1, truncate[real])
    row("frac", 1, frac[real])
    row("copysign", 2, with_sign[real])
    row("nan_to_num", 4, nan_to_num[real])
    predicate_row("isnan", 1, isnan[real])
    predicate_row("isinf", 1, isinf[real])
    predicate_row("isposinf", 1, isposinf[real])
    predicate_row("isneginf", 1, isneginf[real])
    predicate_row("isfinite", 1, isfinite[real])
    predicate_row("signbit", 1, signbit[real])
    predicate_row("isclose", 5, isclose[real])


cdef list tables_of(number* type):
    found = [<size_t>number_table[number]]
    if number in integer:
        found += [<size_t>integer_table[number]]
    if number in wide_integer:
        found += [<size_t>wide_integer_table[number], <size_t>divisor_table[number]]
    if number in wide:
        found += [<size_t>wide_table[number], <size_t>division_table[number]]
    if number in real:
        found += [<size_t>real_table[number]]
    return found


cdef list tables(int dtype):
    if dtype == DType.BOOL:
        return [<size_t>bool_table]
    if dtype == DType.FLOAT16 or dtype == DType.BFLOAT16:
        return [<size_t>half_table]
    if dtype == DType.UINT8:
        return tables_of(<uint8_t*>NULL)
    if dtype == DType.INT8:
        return tables_of(<int8_t*>NULL)
    if dtype == DType.INT16:
        return tables_of(<int16_t*>NULL)
    if dtype == DType.INT32:
        return tables_of(<int32_t*>NULL)
    if dtype == DType.INT64:
        return tables_of(<int64_t*>NULL)
    if dtype == DType.FLOAT32:
        return tables_of(<float*>NULL)
    return tables_of(<double*>NULL)
