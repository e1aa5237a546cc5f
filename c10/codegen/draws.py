"""The CPU's random numbers, computed on a device. See Note [Random streams].

The CPU makes words in blocks of 64, as four rows of 16 counters. Here each element works out which
counter it needs. The floating-point steps are the CPU's own, in its order, so the bits agree.
"""

from __future__ import annotations

from math import ldexp
from typing import Any

from c10.codegen.terms import BOOL, INT64, Term, arithmetic_dtype, cast, constant
from c10.guts.dtype import dtype, dtypes
from c10.guts.limits import finfo
from c10.op import ops
from c10.op.registry import host_device


def drawn(
    kind: dtype, distribution: str, first: Any, second: Any, stream: tuple[Term, Term, Term]
) -> Term:
    """The elements of a draw. `stream` is the seed, the number of the draw, and their positions."""
    real = arithmetic_dtype(kind)

    def scaled(shift: float, scale: float) -> Term:
        spread = Term("mul", real, (constant(scale, real), Term(distribution, real, stream)))
        return Term("add", real, (constant(shift, real), spread))

    if distribution == "uniform":
        ceiling = constant(max(_value_below(second, kind), first), real)
        value = Term("minimum", real, (scaled(first, second - first), ceiling))
    elif distribution == "normal":
        value = scaled(first, second)
    elif distribution == "exponential":
        value = scaled(0, 1 / first)
    elif distribution == "bernoulli":
        favourable = constant(int(ldexp(first, 32) + 0.5), INT64)
        succeeds = Term("lt", BOOL, (Term("word", INT64, stream), favourable))
        if not kind.is_floating_point:
            real, second = BOOL, second != 0
        value = Term("where", real, (succeeds, constant(second, real), constant(0, real)))
    else:
        span = constant(second - first + 1, INT64)
        value = Term("add", INT64, (constant(first, INT64), Term("below", INT64, (*stream, span))))
    return cast(value, kind)


def _value_below(bound: float, kind: dtype) -> float:
    """The greatest number of a floating dtype that is less than `bound` is, once rounded to it."""
    rounded = ops.scalar_tensor(bound, dtype=kind, device=host_device())
    if not rounded.item():
        return -finfo(kind).tiny * finfo(kind).eps
    bits = rounded.view(dtypes[f"int{8 * kind.itemsize}"])
    return (bits - 1 if bound > 0 else bits + 1).view(kind).item()


FUNCTIONS = {
    # Word number `at` of a draw, by Threefry-4x32 with 13 rounds.
    "word": """
#define MIX(first, second) \\
    a += b; c += d; t = (d << second | d >> (32 - second)) ^ c; \\
    d = (b << first | b >> (32 - first)) ^ a; b = t;
#define KEY(p, q, r, s) a += p; b += q; c += r; d += s;
FUNCTION u32 word_u32(u64 seed, u64 draws, u64 at, u32 attempt) {
    u64 counter = at / 64 * 16 + at % 16;
    u32 k0 = seed, k1 = seed >> 32, parity = 0x1BD11BDAu ^ k0 ^ k1 ^ attempt;
    u32 a = counter, b = counter >> 32, c = draws, d = draws >> 32, t, row = at / 16 % 4;
    KEY(k0, k1, attempt, 0) MIX(10, 26) MIX(11, 21) MIX(13, 27) MIX(23, 5)
    KEY(k1, attempt, 0, parity + 1) MIX(6, 20) MIX(17, 11) MIX(25, 10) MIX(18, 20)
    KEY(attempt, 0, parity, k0 + 2) MIX(10, 26) MIX(11, 21) MIX(13, 27) MIX(23, 5)
    KEY(0, parity, k0, k1 + 3) MIX(6, 20)
    return row == 0 ? a : row == 1 ? d : row == 2 ? c : b;
}""",
    "pair": """
FUNCTION u64 pair_u64(u64 seed, u64 draws, u64 at, u32 attempt) {
    u64 low = word_u32(seed, draws, 2 * at, attempt);
    return low | (u64)word_u32(seed, draws, 2 * at + 1, attempt) << 32;
}""",
    # As many bits as a T has.
    "words": """
FUNCTION u64 words_T(u64 seed, u64 draws, u64 at) {
    return sizeof(T) == 4 ? word_u32(seed, draws, at, 0) : pair_u64(seed, draws, at, 0);
}""",
    "unit": """
FUNCTION T unit_T(u64 bits) {
    return sizeof(T) == 4 ? (T)((u32)bits >> 8) / 16777216 : (T)(bits >> 12) / 4503599627370496;
}""",
    "uniform": """
FUNCTION T uniform_T(u64 seed, u64 draws, u64 at) { return unit_T(words_T(seed, draws, at)); }""",
    # -log(u), with u = mantissa * 2**exponent and log(m) = 2 atanh((m - 1) / (m + 1)) as a series.
    "exponential": """
FUNCTION T exponential_T(u64 bits) {
#if BYTES_OF_T == 4
    u32 u = min(as_uint((float)(i32)((u32)bits >> 1 | 1u)), 0x4effffffu) + 0x004afb0du;
    T exponent = (i32)(u >> 23) - (127 + 31), mantissa = as_float((u & 0x007fffffu) + 0x3f3504f3u);
#else
    u64 u = as_ulong(unit_T(bits) + 1.0 / 9007199254740992.0) + 0x00095f619980c433ul;
    T exponent = (i32)(u >> 52) - 1023;
    T mantissa = as_double((u & 0x000ffffffffffffful) + 0x3fe6a09e667f3bcdul);
#endif
    T s = (mantissa - 1) / (mantissa + 1), series = 0;
    UNROLL
    for (int term = sizeof(T) == 4 ? 9 : 19; term > 0; term -= 2)
        series = series * (s * s) + (T)2 / term;
    return -(exponent * (T)0.693147180559945309417 + s * series);
}""",
    # cos x if `last` is even and sin(x) / x if it is odd, up to the power `last` of x.
    "series": """
FUNCTION T series_T(T square, int last) {
    T total = 1;
    for (int power = last; power > 1; power -= 2)
        total = 1 - total * (square * ((T)1 / (power * (power - 1))));
    return total;
}""",
    # Box-Muller: elements 16 apart share a radius and an angle.
    "normal": """
FUNCTION T normal_T(u64 seed, u64 draws, u64 at) {
    u64 quarter = words_T(seed, draws, at | 16);
    T radius = sqrt(2 * exponential_T(words_T(seed, draws, at & ~(u64)16)));
    T angle = (unit_T(quarter) - (T)0.5) * (T)1.57079632679489661923;
    T cosine = series_T(angle * angle, sizeof(T) == 4 ? 8 : 16);
    T sine = angle * series_T(angle * angle, sizeof(T) == 4 ? 9 : 15);
    return (quarter & 2 ? -radius : radius) * ((quarter ^ at >> 4) & 1 ? sine : cosine);
}""",
    # An unbiased integer below `span`, where 0 stands for 2**64.
    "below": """
FUNCTION u64 below_u64(u64 seed, u64 draws, u64 at, u64 span) {
    if (span - 1 < 1 << 26) {
        u32 word = word_u32(seed, draws, at, 0), bound = span;
        if (word * bound >= (0 - bound) % bound) return high_u32(word, bound);
    } else {
        u64 word = pair_u64(seed, draws, at, ~0u);
        if (span == 0) return word;
        if (word * span >= (0 - span) % span) return high_u64(word, span);
    }
    for (u32 tries = 0;; tries++) {
        u64 word = pair_u64(seed, draws, 32 * at + tries % 32, 1 + tries / 32);
        if (word * span >= (0 - span) % span) return high_u64(word, span);
    }
}""",
}
