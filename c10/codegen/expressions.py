"""Each primitive as a C expression, and the C functions that those call.

In the text, T is the type of the values, U the unsigned type in which integers wrap, and `name_T`
a function of `FUNCTIONS`, printed once for each type that it is used with.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from c10.codegen.terms import Term
from c10.guts.dtype import dtype

# What a kernel stores in the device's error word.
BAD_INDEX, DIVISION_BY_ZERO, BAD_VALUE, FAILED_GUARD = 1, 2, 3, 4


class Expression(NamedTuple):
    """`integers` defaults to `floats`, and `bools` to `integers`. `cost` counts in adds."""

    floats: str
    integers: str | None = None
    bools: str | None = None
    cost: int = 1

    def text(self, kind: dtype) -> str:
        if kind.is_floating_point:
            return self.floats
        return (self.bools if kind.name == "bool" else None) or self.integers or self.floats


def _call(name: str, cost: int = 16) -> Expression:
    return Expression(f"{name}({{0}})", cost=cost)


def _dividing(name: str) -> Expression:
    checked = f"({{1}} ? integer_{name}_T({{0}}, {{1}}) : FAIL({DIVISION_BY_ZERO}))"
    return Expression(f"{name}_T({{0}}, {{1}})", checked, cost=40)


PRIMITIVES = {
    "add": Expression("{0} + {1}", "(U){0} + (U){1}", "{0} | {1}"),
    "mul": Expression("{0} * {1}", "(U){0} * (U){1}"),
    "div": Expression("{0} / {1}", cost=8),
    "floor_divide": _dividing("floor_divide"),
    "remainder": _dividing("remainder"),
    "pow": Expression("pow({0}, {1})", "integer_power_T({0}, {1})", cost=60),
    "bitwise_and": Expression("{0} & {1}"),
    "bitwise_xor": Expression("{0} ^ {1}"),
    "eq": Expression("{0} == {1}"),
    "lt": Expression("{0} < {1}"),
    "where": Expression("{0} ? {1} : {2}"),
    "floor": Expression("floor({0})", "{0}"),
    **{name: _call(name) for name in ("sqrt", "exp", "log", "sin", "cos", "erf", "erfc", "lgamma")},
    "atan2": Expression("atan2({0}, {1})", cost=40),
    "gcd": Expression("gcd_T({0}, {1})", cost=100),
    "erfinv": _call("erfinv_T", 100),
    "digamma": Expression("digamma_WIDE({0})", cost=100),
    "polygamma_forward": Expression("polygamma_WIDE({0}, {1})", cost=100),
}
# These have definitions, but the device does each in fewer instructions, or more exactly.
SHORTCUTS = {
    "sub": Expression("{0} - {1}", "(U){0} - (U){1}"),
    "neg": Expression("-{0}", "0 - (U){0}"),
    "abs": Expression("fabs({0})", "{0} < 0 ? 0 - (U){0} : (U){0}"),
    "ne": Expression("{0} != {1}"),
    "le": Expression("{0} <= {1}"),
    "gt": Expression("{0} > {1}"),
    "ge": Expression("{0} >= {1}"),
    "bitwise_or": Expression("{0} | {1}"),
    "bitwise_not": Expression("~{0}", bools="!{0}"),
    "maximum": Expression("{0} < {1} || {1} != {1} ? {1} : {0}", "{0} < {1} ? {1} : {0}"),
    "minimum": Expression("{0} > {1} || {1} != {1} ? {1} : {0}", "{0} > {1} ? {1} : {0}"),
    "assert_within": Expression(
        f"{{1}} <= {{0}} && {{0}} <= {{2}} ? {{0}} : ((void)FAIL({BAD_VALUE}), {{0}})",
        cost=5,
    ),
    "round": Expression("rint({0})", "{0}"),
    "copysign": Expression("copysign({0}, {1})"),
    **{name: _call(name) for name in ("tanh", "expm1", "log1p", "log2", "log10", "tan")},
}
# These stand for no op.
INTERNAL = {
    "multiply_add": Expression("fma({0}, {1}, {2})", "(U){0} * (U){1} + (U){2}"),
    "within": Expression("(u64){0} < (u64){1}"),
    "checked": Expression(f"{{0}} || FAIL({BAD_INDEX})"),
    "guarded": Expression(f"{{0}} || FAIL({FAILED_GUARD})"),
    "uniform": Expression("uniform_T({0}, {1}, {2})", cost=100),
    "normal": Expression("normal_T({0}, {1}, {2})", cost=200),
    "exponential": Expression("exponential_T(words_T({0}, {1}, {2}))", cost=100),
    "word": Expression("word_u32({0}, {1}, {2}, 0)", cost=100),
    "below": Expression("below_u64({0}, {1}, {2}, {3})", cost=200),
}
EXPRESSIONS = PRIMITIVES | SHORTCUTS | INTERNAL


def cost_of(terms: Iterable[Term]) -> int:
    return sum(EXPRESSIONS[term.op].cost for term in set(terms) if term.op in EXPRESSIONS)


FUNCTIONS = {
    "from_bfloat16": "FUNCTION T from_bfloat16_T(u16 bits) { return as_float((u32)bits << 16); }",
    "to_bfloat16": """
FUNCTION u16 to_bfloat16_T(T x) {
    u32 bits = as_uint(x);
    return x == x ? (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16 : 0x7fc0u;
}""",
    "remainder": """
FUNCTION T remainder_T(T a, T b) {
    T rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    # floor(a / b) would be one too many when the division rounds up to an integer.
    "floor_divide": """
FUNCTION T floor_divide_T(T a, T b) {
    T rest = fmod(a, b), borrow = rest != 0 && (rest < 0) != (b < 0);
    return b != 0 ? copysign(rint((a - rest) / b) - borrow, a / b) : a / b;
}""",
    # Dividing the least integer by -1 may trap.
    "integer_remainder": """
FUNCTION T integer_remainder_T(T a, T b) {
    T rest = b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "integer_floor_divide": """
FUNCTION T integer_floor_divide_T(T a, T b) {
    return b == -1 ? (T)(0 - (U)a) : (T)(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}""",
    "integer_power": """
FUNCTION T integer_power_T(T base, T exponent) {
    U result = 1, factor = base;
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    for (; exponent; exponent >>= 1, factor *= factor) result *= exponent & 1 ? factor : 1;
    return result;
}""",
    "gcd": """
FUNCTION T gcd_T(T a, T b) {
    U x = a < 0 ? 0 - (U)a : (U)a, y = b < 0 ? 0 - (U)b : (U)b;
    while (y) { U rest = x % y; x = y; y = rest; }
    return x;
}""",
    # A first guess from erf(x)**2 ~ 1 - exp(-x**2 (4 / pi + a x**2) / (1 + a x**2)), then Halley's
    # method, on erfc where erf would cancel.
    "erfinv": """
FUNCTION T erfinv_T(T y) {
    T p = fabs(y), gap = log1p(-p * p), middle = (T)4.3307467508 + gap / 2;
    if (!(p < 1)) return p == 1 ? y / (1 - p) : (y - y) / (y - y);
    T x = p < (T)0.1 ? p * (T)0.886 : sqrt(sqrt(middle * middle - gap / (T)0.147) - middle);
    for (int i = 0; i < 4; i++) {
        T miss = p < (T)0.5 ? erf(x) - p : (1 - p) - erfc(x);
        T step = miss * (T)0.88622692545275801 * exp(x * x);
        x -= step / (1 + x * step);
    }
    return copysign(x, y);
}""",
    # Reflection, then the recurrence up to 10, then the asymptotic series.
    "digamma": """
FUNCTION T digamma_T(T x) {
    T pi = (T)3.14159265358979324, total = 0;
    if (x == 0) return -1 / x;
    if (x < 0) {
        T offset = x - rint(x);
        total = offset != 0 ? -pi / tan(pi * offset) : offset / offset;
        x = 1 - x;
    }
    for (; x < 10; x += 1) total -= 1 / x;
    T w = 1 / (x * x), series = (T)1 / 132 - w * ((T)691 / 32760 - w / 12);
    series = (T)1 / 12 - w * ((T)1 / 120 - w * ((T)1 / 252 - w * ((T)1 / 240 - w * series)));
    return total + log(x) - (T)0.5 / x - w * series;
}""",
    # The sum of (a + k)**-s over k >= 0, for a > 0, by the Euler-Maclaurin formula.
    "zeta": """
FUNCTION T zeta_T(T s, T a) {
    T total = 0, bernoulli[8] = {
        (T)1 / 12, (T)-1 / 720, (T)1 / 30240, (T)-1 / 1209600, (T)1 / 47900160,
        (T)-691 / 1307674368000, (T)1 / 74724249600, (T)-3617 / 10670622842880000};
    for (; a < 10 + s; a += 1) total += pow(a, -s);
    T term = pow(a, -s);
    total += pow(a, 1 - s) / (s - 1) + term / 2;
    term *= s / a;
    for (int k = 0; k < 8; k++) {
        total += bernoulli[k] * term;
        term *= (s + 2 * k + 1) * (s + 2 * k + 2) / (a * a);
    }
    return total;
}""",
    # The terms on the negative side of 0 are a difference of two sums on the positive side.
    "polygamma": """
FUNCTION T polygamma_T(T x, T order) {
    int n = order >= 1 && order <= 171 ? (int)order : 171;
    T factor = 1, s = n + 1, offset = x - floor(x);
    for (int k = 2; k <= n; k++) factor *= -k;
    if (!(x <= 0)) return factor * zeta_T(s, x);
    if (!(offset > 0)) return factor / offset;
    T negative = zeta_T(s, floor(x) + 1 - x) - zeta_T(s, 1 - x);
    return factor * (zeta_T(s, offset) + (n & 1 ? negative : -negative));
}""",
}
