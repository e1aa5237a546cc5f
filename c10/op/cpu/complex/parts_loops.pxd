# The inner loops of c10/op/complex/parts.py, and of other pointwise ops on complex numbers.
# See Note [Tables of loops].
#
# A function gets each operand as its two parts, and stores the parts of its result. One that is
# `guarded` is right only for ordinary values, and C's own function takes the others, so infinities,
# NaNs and the extremes of the range follow Annex G of the C standard.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint32_t, uint64_t

from c10.guts.half cimport bits_float, float_bits
from c10.op.cpu.elementwise.exp_log_pow_loops cimport hypot
from c10.op.cpu.elementwise.trigonometric_loops cimport (
    PI, atan2 as float_atan2, cos, cosh, is_moderate, sin, sinh,
)
from c10.op.cpu.elementwise.where_loops cimport nan_to_num
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.elementary cimport (
    bits_double, double_bits, either, exp, horner, horner3, magnitude, normal_log, with_sign,
)
from c10.op.cpu.loops.rows cimport set_cost
from c10.op.cpu.loops.scalar_math cimport square_root

cdef extern from * nogil:
    """
    typedef double _Complex (*c10_Function)(double _Complex);
    double _Complex cexp(double _Complex), clog(double _Complex), csqrt(double _Complex),
        csin(double _Complex), ccos(double _Complex), ctan(double _Complex),
        csinh(double _Complex), ccosh(double _Complex), ctanh(double _Complex),
        casin(double _Complex), cacos(double _Complex), catan(double _Complex),
        casinh(double _Complex), cacosh(double _Complex), catanh(double _Complex);

    __attribute__((noinline))
    static void c10_by_libm(c10_Function f, void* out, const void* in, int size, int64_t n) {
        for (int64_t i = 0; i < n; i++) {
            if (size == sizeof(float _Complex))
                ((float _Complex*)out)[i] = f(((const float _Complex*)in)[i]);
            else
                ((double _Complex*)out)[i] = f(((const double _Complex*)in)[i]);
        }
    }

    #define c10_begin_pairs(data, n, aux) \
        __typeof__(**data) (**c10_pairs)[2] = (void*)data; \
        c10_begin_table(c10_pairs, n, aux)
    #define C10_PARTS(k) at[k][i][0], at[k][i][1]
    #define C10_PARTS1 C10_PARTS(1)
    #define C10_PARTS2 C10_PARTS1, C10_PARTS(2)
    #define C10_PARTS3 C10_PARTS2, C10_PARTS(3)
    #define C10_PARTS4 C10_PARTS3, C10_PARTS(4)
    #define C10_REALS(k) ((__typeof__(at[0][0][0])*)at[k])[i]
    #define C10_ALL C10_INDEPENDENT C10_EACH

    #define c10_pair_row(name, arity, f) \
        C10_ROW(name, arity, 0, 0, C10_ALL f(at[0][i], C10_PARTS##arity))
    #define c10_pair_predicate_row(name, f) \
        C10_ROW(name, 2, 0, C10_BOOL_RESULT, C10_ALL ((uint8_t*)at[0])[i] = f(C10_PARTS2))
    #define c10_pair_masked_row(name, f) C10_ROW( \
        name, 3, 1, 0, C10_ALL f(at[0][i], ((uint8_t*)at[1])[i], C10_PARTS(2), C10_PARTS(3)))
    #define c10_measure_row(name, f) \
        C10_ROW(name, 1, 0, C10_REAL_RESULT, C10_ALL C10_REALS(0) = f(C10_PARTS1))
    #define c10_pairing_row(name, loop) \
        C10_ROW(name, 2, 0, C10_COMPLEX_RESULT, loop(at[0][0], at[1][0], at[2][0], run))
    #define c10_pairs_loop_row(name, loop) \
        C10_ROW(name, 2, 0, 0, loop(at[0][0], at[1][0], at[2][0], run))
    #define c10_libm_row(name, f) \
        C10_ROW(name, 1, 0, 0, c10_by_libm(f, at[0], at[1], sizeof(*at[0]), run))
    #define c10_guarded_pair_row(name, loop, form, f) \
        C10_ROW(name, 1, 0, 0, c10_call(loop, at[0][0], at[1][0], run, form, f))

    // Hiding the pointer stops the compiler from inlining, so that there is one copy of the loop.
    #define c10_call(loop, ...) \
        { __typeof__(&loop) hidden = loop; __asm__("" : "+r"(hidden)); hidden(__VA_ARGS__); }

    // Stretches of ordinary values go through the vector loop, and the others through `libm`.
    #define c10_guarded(out, in, n, form, libm, guard, f) { \
        int ordinary = 1; \
        for (int64_t i = 0; i < n; i++) ordinary &= guard(in[2 * i], in[2 * i + 1]); \
        for (int64_t start = 0, end; start < n; start = end + 1) { \
            end = ordinary ? n : start; \
            while (end < n && guard(in[2 * end], in[2 * end + 1])) end++; \
            C10_INDEPENDENT for (int64_t i = start; i < end; i++) \
                f(out + 2 * i, in[2 * i], in[2 * i + 1], form); \
            if (end < n) c10_by_libm(libm, out + 2 * end, in + 2 * end, 2 * sizeof(*in), 1); \
        } \
    }
    """
    ctypedef void* Function "c10_Function"
    Function cexp, clog, csqrt, csin, ccos, ctan, csinh, ccosh, ctanh
    Function casin, cacos, catan, casinh, cacosh, catanh

    void begin_pairs "c10_begin_pairs" (...)  # data, n, aux
    void pair_row "c10_pair_row" (const char* name, int arity, ...)
    void pair_predicate_row "c10_pair_predicate_row" (const char* name, ...)
    void pair_masked_row "c10_pair_masked_row" (const char* name, ...)
    void measure_row "c10_measure_row" (const char* name, ...)  # to a real result
    void pairing_row "c10_pairing_row" (const char* name, ...)  # from real operands
    void pairs_loop_row "c10_pairs_loop_row" (const char* name, ...)
    void libm_row "c10_libm_row" (const char* name, Function f)
    void guarded_pair_row "c10_guarded_pair_row" (const char* name, ...)
    void guarded "c10_guarded" (...)
    void call "c10_call" (...)

cdef enum:
    BLOCK = 128

# Flags that let related functions share one loop.
cdef enum:
    CIRCULAR = 1  # the real and imaginary parts change roles, as in sin beside sinh
    EVEN = 2  # cosh, not sinh
    RATIO = 4  # tanh


cdef inline void add(real* out, real a, real b, real c, real d) noexcept nogil:
    out[0], out[1] = a + c, b + d


cdef inline void sub(real* out, real a, real b, real c, real d) noexcept nogil:
    out[0], out[1] = a - c, b - d


cdef inline void neg(real* out, real a, real b) noexcept nogil:
    out[0], out[1] = -a, -b


cdef inline void conjugate(real* out, real a, real b) noexcept nogil:
    out[0], out[1] = a, -b


cdef inline void finite_parts(
    real* out, real a, real b, real nan, real _nan, real high, real _high, real low, real _low
) noexcept nogil:
    """The replacements are real numbers, whose imaginary parts go unused."""
    out[0], out[1] = nan_to_num(a, nan, high, low), nan_to_num(b, nan, high, low)


cdef inline void mul(real* out, real a, real b, real c, real d) noexcept nogil:
    out[0], out[1] = a * c - b * d, a * d + b * c


cdef inline void square(real* out, real a, real b) noexcept nogil:
    mul(out, a, b, a, b)


cdef inline void add_scaled(
    real* out, real a, real b, real c, real d, real e, real f
) noexcept nogil:
    out[0], out[1] = a + (c * e - d * f), b + (c * f + d * e)


cdef inline void lerp(real* out, real a, real b, real c, real d, real e, real f) noexcept nogil:
    """Measured from the nearer end, as for real numbers."""
    cdef bint early = e * e + f * f < <real>0.25
    add_scaled(
        out, a if early else c, b if early else d, c - a, d - b, e if early else e - <real>1, f
    )


cdef inline void div(real* out, real a, real b, real c, real d) noexcept nogil:
    """Smith's method: dividing through by the larger part of the divisor avoids overflow."""
    cdef bint upright = magnitude(c) >= magnitude(d)
    cdef real x = a if upright else b, y = b if upright else -a
    cdef real longer = c if upright else d, shorter = d if upright else -c
    cdef real ratio = shorter / (<real>1 if longer == 0 else longer)
    # Near the top of the range the sums below would still overflow, so their terms are halved.
    cdef bint is_huge = magnitude(x) + magnitude(y) + magnitude(longer) > either(x, 1e38, 1e307)
    cdef real scale = <real>0.5 if is_huge & (magnitude(longer) > <real>0.25) else <real>1
    cdef real size = longer * scale + shorter * scale * ratio
    x, y = x * scale, y * scale
    out[0], out[1] = (x + y * ratio) / size, (y - x * ratio) / size


cdef inline void reciprocal(real* out, real a, real b) noexcept nogil:
    div(out, <real>1, <real>0, a, b)


cdef inline void direction(real* out, real a, real b) noexcept nogil:
    cdef real size = hypot(a, b)
    size = <real>1 if size == 0 else size
    out[0], out[1] = a / size, b / size


cdef inline bint equal(real a, real b, real c, real d) noexcept nogil:
    return (a == c) & (b == d)


cdef inline bint unequal(real a, real b, real c, real d) noexcept nogil:
    return (a != c) | (b != d)


cdef inline void choose(real* out, bint first, real a, real b, real c, real d) noexcept nogil:
    out[0], out[1] = a if first else c, b if first else d


cdef inline real angle(real x, real y) noexcept nogil:
    cdef real rise = magnitude(y), run = magnitude(x), low, high, r, z, p, found
    cdef bint is_wide
    if real is float:
        return float_atan2(y, x)
    else:
        # The angle from the nearer axis or, beyond a sixteenth of a turn, from the diagonal.
        low, high = (run, rise) if rise > run else (rise, run)
        low, high = (low * 0.5, high * 0.5) if high > 1e300 else (low, high)
        is_wide = low > 0.41421356237309503 * high
        r = (low - high if is_wide else low) / (low + high if is_wide else high)
        z = r * r
        p = horner(z, -0.019162068915902577, 0.03921955253255129)
        p = horner3(z, p, -0.05085030492810941, 0.058580687568615106, -0.06664502215671447)
        p = horner3(z, p, 0.07692182535116648, -0.09090904549884611, 0.11111111014561013)
        p = horner3(z, p, -0.14285714284657894, 0.1999999999999548, -0.3333333333333333)
        found = multiply_add(r * z, p, r) + (PI / 4 if is_wide else 0)
        found = PI / 2 - found if rise > run else found
        found = (0 if y == 0 else PI / 4) if rise == run else found  # 0 / 0 and inf / inf
        return with_sign(PI - found if with_sign(<real>1, x) < 0 else found, y)


cdef inline bint has_moderate_size(real x, real y) noexcept nogil:
    """Whether the sum of the squares is far from overflow and underflow."""
    cdef real size = magnitude(x) + magnitude(y)
    return (size > either(x, 1e-15, 1e-140)) & (size < either(x, 1e15, 1e140))


cdef inline bint has_moderate_parts(real x, real y) noexcept nogil:
    cdef real size = magnitude(x) + magnitude(y)
    return (size < <real>500_000) & (magnitude(x) < either(x, 88.0, 709.0))


cdef inline bint has_small_parts(real x, real y) noexcept nogil:
    return (magnitude(x) < <real>40) & (magnitude(y) < <real>40)


cdef inline void exp_of(real* out, real x, real y, int form) noexcept nogil:
    cdef real size = exp(x)
    out[0], out[1] = size * cos(y, True), size * sin(y, True)


cdef inline void log_of(real* out, real x, real y, int form) noexcept nogil:
    cdef real a = magnitude(x), b = magnitude(y)
    cdef real longer = a if a > b else b, shorter = b if a > b else a
    cdef real total = multiply_add(longer, longer, shorter * shorter)
    # Near 1, rounding the sum loses digits that the logarithm needs.
    cdef real excess = multiply_add(longer - <real>1, longer + <real>1, shorter * shorter)
    cdef real lost = (excess - (total - <real>1)) / total
    lost = lost if magnitude(excess) < <real>0.25 else <real>0
    out[0], out[1] = <real>0.5 * normal_log(total, <real>0, lost), angle(x, y)


cdef inline void sqrt_of(real* out, real x, real y, int form) noexcept nogil:
    cdef real longer = square_root(<real>0.5 * (magnitude(x) + square_root(x * x + y * y)))
    cdef real shorter = magnitude(y) / (longer + longer)
    out[0], out[1] = shorter if x < 0 else longer, with_sign(longer if x < 0 else shorter, y)


cdef inline real pick(int flag, real a, real b) noexcept nogil:
    """`a if flag else b`. Tests of related flags would become branches, which don't vectorise."""
    cdef uint64_t mask = -<uint64_t>(flag != 0)
    if real is float:
        return bits_float(float_bits(a) & <uint32_t>mask | float_bits(b) & ~<uint32_t>mask)
    else:
        return bits_double(double_bits(a) & mask | double_bits(b) & ~mask)


cdef inline void hyperbolic_of(real* out, real a, real b, int form) noexcept nogil:
    cdef int circular = form & CIRCULAR, even = form & EVEN, ratio = form & RATIO
    cdef real x = pick(circular, b, a), y = pick(circular, a, b)
    cdef real s = sinh(x), c = cosh(x), sine = sin(y, True), cosine = cos(y, True)
    cdef real size = pick(ratio, s * s + cosine * cosine, <real>1)
    cdef real first = pick(even, c, s) * pick(ratio, c, cosine) / size
    cdef real second = pick(ratio, cosine, pick(even, s, c)) * sine / size
    out[0] = pick(circular, pick(even, first, second), first)
    out[1] = pick(circular, pick(even, -second, first), second)


cdef inline void exp_loop(real* out, real* z, int64_t n, int form, Function f) noexcept nogil:
    guarded(out, z, n, form, f, has_moderate_parts[real], exp_of[real])


cdef inline void log_loop(real* out, real* z, int64_t n, int form, Function f) noexcept nogil:
    guarded(out, z, n, form, f, has_moderate_size[real], log_of[real])


cdef inline void sqrt_loop(real* out, real* z, int64_t n, int form, Function f) noexcept nogil:
    guarded(out, z, n, form, f, has_moderate_size[real], sqrt_of[real])


cdef inline void hyperbolic_loop(
    real* out, real* z, int64_t n, int form, Function f
) noexcept nogil:
    guarded(out, z, n, form, f, has_small_parts[real], hyperbolic_of[real])


cdef inline void power_loop(real* out, real* z, real* w, int64_t n) noexcept nogil:
    """exp(w log z), a block at a time. The logarithm of 0 would turn 0 ** 0 and 0 ** 2 to NaN."""
    cdef real block[2 * BLOCK]
    cdef real a, b
    cdef int64_t i, count
    while n:
        count = min(n, BLOCK)
        call(log_loop[real], block, z, count, 0, clog)
        for i in range(0, 2 * count, 2):
            a = block[i] * w[i] - block[i + 1] * w[i + 1]
            b = block[i] * w[i + 1] + block[i + 1] * w[i]
            if (w[i] == 0) & (w[i + 1] == 0):
                a = b = 0
            elif (z[i] == 0) & (z[i + 1] == 0) & (w[i] > 0):
                a, b = -INFINITY, 0
            block[i], block[i + 1] = a, b
        call(exp_loop[real], out, block, count, 0, cexp)
        out, z, w, n = out + 2 * count, z + 2 * count, w + 2 * count, n - count


cdef inline void pairing_loop(real* out, real* x, real* y, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        out[2 * i], out[2 * i + 1] = x[i], y[i]


cdef inline void polar_loop(real* out, real* size, real* y, int64_t n) noexcept nogil:
    cdef int64_t i
    cdef bint ordinary = True
    for i in range(n):
        ordinary &= is_moderate(y[i])
        out[2 * i], out[2 * i + 1] = size[i] * cos(y[i], True), size[i] * sin(y[i], True)
    for i in range(0 if ordinary else n):
        if not is_moderate(y[i]):
            out[2 * i], out[2 * i + 1] = size[i] * cos(y[i], False), size[i] * sin(y[i], False)


cdef inline void pairing_table(real** data, int64_t n, void* aux) noexcept nogil:
    begin_pairs(data, n, aux)
    pairing_row("from_parts", pairing_loop[real])
    set_cost(180 * sizeof(real))
    pairing_row("from_polar", polar_loop[real])


cdef inline void table(real** data, int64_t n, void* aux) noexcept nogil:
    begin_pairs(data, n, aux)
    pair_row("add", 2, add[real])
    pair_row("sub", 2, sub[real])
    pair_row("neg", 1, neg[real])
    pair_row("conj_forward", 1, conjugate[real])
    pair_row("mul", 2, mul[real])
    pair_row("square", 1, square[real])
    pair_row("add_scaled", 3, add_scaled[real])
    pair_predicate_row("eq", equal[real])
    pair_predicate_row("ne", unequal[real])
    pair_masked_row("where", choose[real])
    set_cost(40 * sizeof(real))
    pair_row("nan_to_num", 4, finite_parts[real])
    pair_row("lerp", 3, lerp[real])
    pair_row("div", 2, div[real])
    pair_row("reciprocal", 1, reciprocal[real])
    pair_row("direction", 1, direction[real])
    measure_row("abs", hypot[real])
    set_cost(100 * sizeof(real))
    measure_row("angle", angle[real])
    guarded_pair_row("sqrt", sqrt_loop[real], 0, csqrt)
    set_cost(250 * sizeof(real))
    guarded_pair_row("exp", exp_loop[real], 0, cexp)
    guarded_pair_row("log", log_loop[real], 0, clog)
    guarded_pair_row("sinh", hyperbolic_loop[real], 0, csinh)
    guarded_pair_row("cosh", hyperbolic_loop[real], EVEN, ccosh)
    guarded_pair_row("tanh", hyperbolic_loop[real], RATIO, ctanh)
    guarded_pair_row("sin", hyperbolic_loop[real], CIRCULAR, csin)
    guarded_pair_row("cos", hyperbolic_loop[real], CIRCULAR | EVEN, ccos)
    guarded_pair_row("tan", hyperbolic_loop[real], CIRCULAR | RATIO, ctan)
    set_cost(500 * sizeof(real))
    pairs_loop_row("pow", power_loop[real])
    set_cost(40_000)
    libm_row("asin", casin)
    libm_row("acos", cacos)
    libm_row("atan", catan)
    libm_row("asinh", casinh)
    libm_row("acosh", cacosh)
    libm_row("atanh", catanh)
