# One vector register, for the loops that a compiler can't be trusted to keep in registers.
# Cython is told that a vector is a number, which gives it the arithmetic operators.

from libc.stdint cimport int64_t

cdef extern from * nogil:
    """
    #if defined(__AVX512F__)
    #include <immintrin.h>
    enum { C10_VECTOR_BYTES = 64, C10_REGISTERS = 32 };
    #define C10_PICK(v, op) _Generic((v)[0], float: _mm512_##op##_ps, double: _mm512_##op##_pd)
    #define c10_fma_lanes(a, b, c) C10_PICK(a, fmadd)(a, b, c)
    #define c10_load_first(v, at, n) C10_PICK(v, maskz_loadu)((1u << (n)) - 1, at)
    #define c10_store_first(v, at, n) C10_PICK(v, mask_storeu)(at, (1u << (n)) - 1, v)
    #elif defined(__AVX2__)
    #include <immintrin.h>
    enum { C10_VECTOR_BYTES = 32, C10_REGISTERS = 16 };
    #define C10_PICK(v, op) _Generic((v)[0], float: _mm256_##op##_ps, double: _mm256_##op##_pd)
    #define c10_fma_lanes(a, b, c) C10_PICK(a, fmadd)(a, b, c)
    #define c10_load_first(v, at, n) C10_PICK(v, maskload)( \\
        (const void*)(at), (__m256i)(C10_IOTA(v) < (__typeof__(C10_IOTA(v)[0]))(n)))
    #elif defined(__aarch64__)
    #include <arm_neon.h>
    enum { C10_VECTOR_BYTES = 16, C10_REGISTERS = 32 };
    #define c10_fma_lanes(a, b, c) _Generic((a)[0], float: vfmaq_f32, double: vfmaq_f64)(c, a, b)
    #else
    enum { C10_VECTOR_BYTES = 16, C10_REGISTERS = 16 };
    #define c10_fma_lanes(a, b, c) ((a) * (b) + (c))
    #endif

    #define C10_VECTOR __attribute__((vector_size(C10_VECTOR_BYTES), aligned(1)))
    typedef float c10_floats C10_VECTOR;
    typedef double c10_doubles C10_VECTOR;
    typedef int c10_words C10_VECTOR;
    typedef unsigned short c10_shorts
        __attribute__((vector_size(C10_VECTOR_BYTES / 2), aligned(1)));
    #if defined(__AVX512F__)
    #define c10_load_halves(at) _mm512_cvtph_ps(_mm256_loadu_si256((const void*)(at)))
    #define c10_load_shorts(at) \\
        (c10_words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void*)(at)))
    /* In assembly, so that one build serves processors with and without the instruction. */
    #define c10_fma_pairs(a, b, c) ({ __typeof__((c) + (c)) added = (c); \
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(added) : "v"(a), "v"(b)); added; })
    #elif defined(__AVX2__)
    #define c10_load_halves(at) _mm256_cvtph_ps(_mm_loadu_si128((const void*)(at)))
    #define c10_load_shorts(at) (c10_words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void*)(at)))
    #else
    #define c10_load_halves(at) (c10_floats){0}
    #define c10_load_shorts(at) __builtin_convertvector(*(const c10_shorts*)(at), c10_words)
    #endif
    #ifndef c10_fma_pairs
    #define c10_fma_pairs(a, b, c) (c)
    #endif
    #define c10_load_bfloats(at) (c10_floats)(c10_load_shorts(at) << 16)
    #define c10_pair_up(a, b) (c10_floats)(((c10_words)(a) >> 16 & 0xFFFF) | (c10_words)(b))
    #define C10_LANES(v) (int)(sizeof(v) / sizeof((v)[0]))
    #define C10_EACH(v) for (int lane = 0; lane < C10_LANES(v); lane++)
    #define C10_IOTA(v) ({ __typeof__((v) < (v)) iota; C10_EACH(v) iota[lane] = lane; iota; })
    #define c10_splat(v, x) (__typeof__((v)[0]))(x) - (__typeof__(v)){0}
    #ifndef c10_load_first
    #define c10_load_first(v, at, n) ({ __typeof__((v) + (v)) got = {0}; \\
        C10_EACH(v) { if (lane < (n)) got[lane] = ((const __typeof__(got[0])*)(at))[lane]; } got; })
    #endif
    #ifndef c10_store_first
    #define c10_store_first(v, at, n) \\
        C10_EACH(v) { if (lane >= (n)) break; ((volatile __typeof__(v[0])*)(at))[lane] = v[lane]; }
    #endif
    #ifdef __AVX2__
    #define c10_hold(v) __asm__("" : "+v"(v))
    #else
    #define c10_hold(v)
    #endif
    #ifdef __clang__
    #define c10_shuffle(a, b, from) ({ __typeof__(a + b) picked; C10_EACH(a) { \\
        picked[lane] = (from[lane] < C10_LANES(a) ? a : b)[from[lane] % C10_LANES(a)]; } picked; })
    #else
    #define c10_shuffle __builtin_shuffle
    #endif
    #define c10_interleave(a, b, run, odd) ({ __typeof__(a < b) from; C10_EACH(a) { \\
        from[lane] = lane + (odd) * (run) + (lane & (run) ? C10_LANES(a) - (run) : 0); } \\
        c10_shuffle(a, b, from); })

    /* Tile shapes are arguments, and must become constants for the tile to live in registers. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline, unused))
    """
    enum:
        VECTOR_BYTES "C10_VECTOR_BYTES"
        REGISTERS "C10_REGISTERS"

    ctypedef float floats "c10_floats"
    ctypedef double doubles "c10_doubles"

    void prefetch "__builtin_prefetch" (const void* at)
    # These take either kind of vector; use them through the typed functions below.
    # `like` is never evaluated.
    double c10_fma_lanes(double a, double b, double c)
    double c10_interleave(double a, double b, int run, int odd)
    double c10_splat(double like, double value)
    double c10_load_first(double like, const char* at, int64_t count)
    double c10_fma_pairs(double a, double b, double c)
    # Half a vector of 16-bit floats, widened. `load_halves` needs AVX2.
    floats load_bfloats "c10_load_bfloats" (const char* at)
    floats load_halves "c10_load_halves" (const char* at)
    floats pair_up "c10_pair_up" (floats first, floats second)  # of widened bfloat16
    void c10_hold(double value)
    void c10_store_first(double source, char* at, int64_t count)

ctypedef fused vector:
    floats
    doubles


cdef inline int lane_bytes(const vector* kind) noexcept nogil:
    return 4 if vector is floats else 8


cdef inline int lanes(const vector* kind) noexcept nogil:
    return VECTOR_BYTES // lane_bytes(kind)


cdef inline vector splat(const vector* kind, double value) noexcept nogil:
    return c10_splat(kind[0], value)


cdef inline vector load_splat(const vector* kind, const char* at) noexcept nogil:
    return splat(kind, (<const float*>at)[0] if vector is floats else (<const double*>at)[0])


cdef inline vector load(const vector* kind, const char* at) noexcept nogil:
    return (<const vector*>at)[0]


cdef inline vector load_first(const vector* kind, const char* at, int64_t count) noexcept nogil:
    """The first `count` lanes, then zeros. Memory beyond them is not touched."""
    if VECTOR_BYTES == 16 and count == lanes(kind):
        return load(kind, at)
    return c10_load_first(kind[0], at, count)


cdef inline vector held(vector value) noexcept nogil:
    """The value in a register. Otherwise GCC loads it again for each use."""
    c10_hold(value)
    return value


cdef inline void store(vector value, char* at) noexcept nogil:
    (<vector*>at)[0] = value


cdef inline void store_first(vector value, char* at, int64_t count) noexcept nogil:
    if VECTOR_BYTES < 64 and count == lanes(&value):
        store(value, at)
    else:
        c10_store_first(value, at, count)


cdef inline vector multiply_add_lanes(vector a, vector b, vector c) noexcept nogil:
    return c10_fma_lanes(a, b, c)


cdef inline vector multiply_add_words(vector a, vector b, vector c, bint pairs) noexcept nogil:
    """With `pairs`, which needs AVX512_BF16, each lane of `a` and `b` holds two bfloat16."""
    if pairs:
        return c10_fma_pairs(a, b, c)
    return c10_fma_lanes(a, b, c)


cdef inline vector interleave(vector a, vector b, int run, bint odd) noexcept nogil:
    """Cut both into runs of lanes; take the even (or odd) runs from `a` and `b` in turn."""
    return c10_interleave(a, b, run, odd)
