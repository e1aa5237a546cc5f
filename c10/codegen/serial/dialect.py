"""The prelude of plain C, and the functions that only plain C needs."""

from __future__ import annotations

import re

from c10.codegen import printer
from c10.codegen.target import Dialect

C99 = Dialect(
    r"""
#include <math.h>
#include <string.h>

#ifdef __GNUC__
/* The expressions suit every dtype, so some of their tests are constant for some. */
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Woverlength-strings"
#define FUNCTION static inline __attribute__((unused))
#define INLINE FUNCTION __attribute__((always_inline))
#define ALIGNED __attribute__((aligned(64)))
#else
#define FUNCTION static inline
#define INLINE FUNCTION
#define ALIGNED
#endif

/* Products are fused only where the source says so, which keeps random numbers exact. The marks on
   loops stop a compiler from unrolling those that it would then fail to vectorise. */
#if defined __clang__
#pragma STDC FP_CONTRACT OFF
#define KERNEL static __attribute__((noinline))
#define LANES _Pragma("clang loop unroll(disable)")
#define TILE_LANES
#define TILE_ROWS LANES
#elif defined __GNUC__ && __GNUC__ >= 8
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#pragma GCC diagnostic ignored "-Wbool-compare"
#ifdef __AVX512F__
#pragma GCC target("prefer-vector-width=512")
#endif
#define KERNEL static __attribute__((noipa))
#define LANES _Pragma("GCC unroll 1")
#define TILE_LANES LANES
#define TILE_ROWS
#else
#define KERNEL static
#define LANES
#define TILE_LANES
#define TILE_ROWS
#endif

#if defined FP_FAST_FMAF || defined __FP_FAST_FMAF || defined __FMA__ || defined __aarch64__
#define FMAF fmaf
#else
#define FMAF(a, b, c) ((a) * (b) + (c))
#endif
#if defined FP_FAST_FMA || defined __FP_FAST_FMA || defined __FMA__ || defined __aarch64__
#define FMA fma
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#endif
#if defined __AVX512F__ || defined __clang__ /* GCC's tiles need loops of exactly one vector. */
#define WIDE_TILES
#endif
/* Where vectors are wide, functions without branches beat libm's. They need exact rounding. */
#if (defined __FMA__ || defined __aarch64__) && !defined __FAST_MATH__
#define VECTORS
#endif

typedef int8_t i8; typedef int16_t i16; typedef int32_t i32; typedef int64_t i64;
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
#define UNROLL
#define min(a, b) ((a) < (b) ? (a) : (b))
INLINE float as_float(u32 bits) { float x; memcpy(&x, &bits, 4); return x; }
INLINE u32 as_uint(float x) { u32 bits; memcpy(&bits, &x, 4); return bits; }
""",
    warp=1,
    passes_buffers=False,
)

# What the GPUs' preludes define too. Each is printed only if it is called.
BUILT_INS = {
    "as_double": "INLINE double as_double(u64 bits) { double x; memcpy(&x, &bits, 8); return x; }",
    "as_ulong": "INLINE u64 as_ulong(double x) { u64 bits; memcpy(&bits, &x, 8); return bits; }",
    "high_u32": "INLINE u32 high_u32(u32 a, u32 b) { return (u32)((u64)a * b >> 32); }",
    "high_u64": """
FUNCTION u64 high_u64(u64 a, u64 b) {
    u64 a0 = (u32)a, a1 = a >> 32, b0 = (u32)b, b1 = b >> 32, middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + (((u32)middle + a0 * b1) >> 32);
}""",
    # Multiplying by 2**112 moves the exponent's bias, and normalises subnormals.
    "from_float16": """
INLINE float from_float16(u16 bits) {
    u32 rest = (u32)(bits & 0x7fff) << 13;
    rest = rest < 0x0f800000 ? as_uint(as_float(rest) * 0x1p112f) : rest | 0x7f800000;
    return as_float(rest | (u32)(bits & 0x8000) << 16);
}""",
    # Adding 0.5 rounds a subnormal, and leaves it in the low bits.
    "to_float16": """
INLINE u16 to_float16(float x) {
    u32 size = as_uint(fabsf(x)), bits = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    bits = size < 0x38800000 ? as_uint(fabsf(x) + 0.5f) - 0x3f000000 : bits;
    bits = size < 0x47800000 ? bits : size > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (u16)(bits | (as_uint(x) >> 16 & 0x8000));
}""",
    # C leaves the cast undefined for NaN and for what is out of range.
    "to_integer": """
INLINE i64 to_integer(double x) { return fabs(x) < 0x1p63 ? (i64)x : INT64_MIN; }""",
    "to_integerf": """
INLINE i64 to_integerf(float x) { return fabsf(x) < 0x1p63f ? (i64)x : INT64_MIN; }""",
}

# Functions of a float, within 3 ULP. The polynomials are those of c10/op/cpu/loops/elementary.pxd.
_BRANCH_FREE = {
    "exp": """
    float n, q = reduced_expm1_T(x > 89 ? 89 : x < -104 ? -104 : x, &n);
    float scale = power_of_two_T(n + (x < 0 ? 64 : -64)); /* 2**n itself may be out of range */
    return fmaf(q, scale, scale) * (x < 0 ? 0x1p-64f : 0x1p64f);""",
    "expm1": """
    float n, q = reduced_expm1_T(x > 89 ? 89 : x < -40 ? -40 : x, &n);
    float scale = power_of_two_T(n - 1), half = fmaf(q, scale, scale - 0.5f);
    return copysignf(n == 0 ? q : half + half, x);""",
    # Its time is the latency of its chain of steps. tanh is flat where a rough reduction errs.
    "tanh": """
    float size = fabsf(x) > 10 ? 10 : fabsf(x), n = fmaf(size, 2.88539008f, 0x1.8p23f + 127);
    float scale = as_float(as_uint(n) << 23);
    float r = fmaf(n - (0x1.8p23f + 127), -0.34657359f, size), z = r * r;
    float p = fmaf(fmaf(0.044384973f, z, fmaf(0.13386014f, r, 0.33333952f)), z,
                   fmaf(0.66666184f, r, 0.99999994f));
    float half = fmaf(fmaf(p, z, r), scale, fmaf(scale, 0.5f, -0.5f)); /* expm1(2 * size) / 2 */
    return copysignf(half / (half + 1), x);""",
    "erf": """
    float a = fabsf(x) > 4 ? 4 : fabsf(x), p = fmaf(-9.389188e-06f, a, 0.00011887061f);
    p = fmaf(fmaf(fmaf(p, a, -0.00063738966f), a, 0.0016757104f), a, -0.00016952379f);
    p = fmaf(fmaf(fmaf(p, a, -0.019147819f), a, 0.102776304f), a, 0.63661957f);
    return copysignf(moderate_expm1_T(-fmaf(a, fmaf(p, a, 0.12837917f), a)), x);""",
    "log": """
    return corrected_log_T(x, 0);""",
    "log1p": """
    float total = 1 + x;
    return copysignf(corrected_log_T(total, (x - (total - 1)) / total), x);""",
    "sin": """
    return as_float(as_uint(shifted_sin_T(fabsf(x), 0)) ^ (as_uint(x) & 0x80000000u));""",
    "cos": """
    return shifted_sin_T(fabsf(x), 0.5);""",
    # Compilers don't vectorise sqrtf, as it sets errno. This is Newton's method on 1 / sqrt(x).
    "sqrt": """
    float a = x < 0x1p-60f ? x * 0x1p96f : x, y = as_float(0x5f375a86u - (as_uint(a) >> 1));
    float root = a * y, half = 0.5f * y, miss = fmaf(-root, half, 0.5f);
    root = fmaf(root, miss, root), half = fmaf(half, miss, half), miss = fmaf(-root, half, 0.5f);
    root = fmaf(root, miss, root), half = fmaf(half, miss, half), miss = fmaf(-root, half, 0.5f);
    root = fmaf(root, miss, root), half = fmaf(half, miss, half);
    root = fmaf(fmaf(-root, root, a), half, root) * (x < 0x1p-60f ? 0x1p-48f : 1);
    return x < 0 ? NAN : x == 0 || x == INFINITY ? x : root;""",
}
_PARTS = {
    "power_of_two": """
INLINE T power_of_two_T(T n) { return as_float((as_uint(n + 0x1.8p23f) << 23) + 0x3f800000u); }""",
    "reduced_expm1": """
/* The q and n for which e**x = 2**n * (1 + q). */
INLINE T reduced_expm1_T(T x, T* n) {
    *n = fmaf(x, 1.44269504f, 0x1.8p23f) - 0x1.8p23f;
    float r = fmaf(*n, -1.4286068e-06f, fmaf(*n, -0.693145751953125f, x));
    float p = fmaf(fmaf(0.0013870304f, r, 0.008366259f), r, 0.04166744f);
    return fmaf(r * r, fmaf(fmaf(p, r, 0.16666546f), r, 0.49999997f), r);
}""",
    "moderate_expm1": """
INLINE T moderate_expm1_T(T x) {
    float n, q = reduced_expm1_T(x, &n), scale = power_of_two_T(n);
    return fmaf(q, scale, scale - 1);
}""",
    "corrected_log": """
/* log(x) + tiny, from x = 2**n * (1 + f). */
INLINE T corrected_log_T(T x, T tiny) {
    u32 bits = as_uint(x < 0x1p-60f ? x * 0x1p64f : x) + 0x004afb0du;
    float n = (float)(i32)(bits >> 23) - (x < 0x1p-60f ? 191 : 127);
    float f = as_float((bits & 0x7fffffu) + 0x3f3504f3u) - 1;
    float p = fmaf(fmaf(fmaf(0.087384455f, f, -0.14309154f), f, 0.14917079f), f, -0.16570127f);
    p = fmaf(fmaf(fmaf(fmaf(p, f, 0.19962145f), f, -0.25001782f), f, 0.33333948f), f, -0.4999999f);
    p = fmaf(n, 0.693147181f, fmaf(f * f, p, tiny) + f);
    return x > 0 ? (x < INFINITY ? p : x) : x == 0 ? -INFINITY : NAN;
}""",
    "shifted_sin": """
/* sin(x + shift * pi) for x >= 0. 1 / pi comes in parts of 28 bits, whose products with x are
   exact. The parts that would give a large x whole turns are skipped. */
INLINE T shifted_sin_T(T size, double shift) {
    double x = size, a = 0x1.45f306cp-2, b = 0x1.c9c8828p-30, c = 0x1.29fc2757d1f53p-57;
    if (x >= 0x1p52) a = b, b = 0x1.29fc274p-57, c = 0x1.7d1f534ddc0dbp-85;
    if (x >= 0x1p80) a = b, b = 0x1.7d1f534p-85, c = 0x1.bb81b6c52b328p-114;
    if (x >= 0x1p108) a = b, b = 0x1.bb81b6cp-114, c = 0x1.4acc9e21c821p-144;
    double turns = x * a - ((x * a + 0x1p53) - 0x1p53) + x * b;
    double rounded = (fma(x, c, turns) + shift) + 0x1.8p52;
    turns = fma(x, c, turns - (rounded - 0x1.8p52 - shift)) * 3.14159265358979324;
    float r = (float)as_double(as_ulong(turns) ^ as_ulong(rounded) << 63), z = r * r;
    float p = fmaf(fmaf(fmaf(2.605099e-06f, z, -0.00019809432f), z, 0.0083330665f), z, -0.1666666f);
    return fmaf(r * z, p, r);
}""",
}
LIBRARY = printer.LIBRARY | _PARTS | {
    name: f"\n#ifdef VECTORS\nINLINE T {name}_T(T x) {{{body}\n}}\n#else\n"
    f"#define {name}_T {name}f\n#endif"
    for name, body in _BRANCH_FREE.items()
}  # fmt: skip

_OF_LIBM = "atan2 copysign erfc fabs floor fmod lgamma log10 log2 pow rint tan"
_CALL_OF_LIBM = re.compile(rf"\b({'|'.join([*_OF_LIBM.split(), *_BRANCH_FREE])})\(")


def spelled(text: str, kind: str, is_in_loop: bool = False) -> str:
    """C has no overloads, so calls of libm get the names that suit the type `kind`."""
    text = text.replace("fma(", "FMAF(" if kind == "float" else "FMA(")

    def renamed(call: re.Match[str]) -> str:
        return call[1] + ("_float(" if is_in_loop and call[1] in _BRANCH_FREE else "f(")

    return _CALL_OF_LIBM.sub(renamed, text) if kind == "float" else text


def functions_for(source: str, more: dict[str, str]) -> str:
    """The definitions of all that the source calls, from the library and from `more`."""
    found: dict[tuple[str, str], str] = {}
    printer.add_functions(source, LIBRARY | more, found)
    shared = printer.LIBRARY | more
    texts = [
        spelled(text, kind) if name in shared else text for (name, kind), text in found.items()
    ]
    calls = set(re.findall(r"\w+(?=\()", "".join([source, *texts])))
    needed = [text for name, text in BUILT_INS.items() if name in calls]
    return "\n\n".join(text.strip() for text in (*needed, *texts))
