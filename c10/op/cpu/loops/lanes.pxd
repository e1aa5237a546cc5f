# Vectors of any element type, with the comparisons and lane exchanges that reductions need: a
# compiler may not reorder a sum to vectorise it, and short rows can't afford a scalar tail.
#
# A `vector*` points at any element, aligned or not. Cython's own comparisons don't work on vectors.

from libc.stdint cimport int32_t, int64_t, uint8_t

from c10.op.cpu.loops.vector cimport doubles, floats

cdef extern from * nogil:
    """
    typedef int32_t c10_int32s C10_VECTOR;
    typedef int64_t c10_int64s C10_VECTOR;
    typedef uint8_t c10_uint8s C10_VECTOR;
    #define C10_LANE_BYTES(p) (int64_t)sizeof((*(p))[0])
    #define c10_lanes(p) C10_LANES(*(p))
    #define c10_at(p, i) ((__typeof__(p))((char*)(p) + (i) * C10_LANE_BYTES(p)))
    #define c10_fill(p, x) (c10_splat(*(p), x))
    #define c10_iota(p) ({ __typeof__(+*(p)) r_; C10_EACH(r_) { r_[lane] = lane; } r_; })
    #define c10_first(v) ((v)[0])
    #define c10_set_first(p, v) (*(__typeof__((*(p))[0])*)(p) = (v)[0])
    #define c10_blend(mask, x, y) ({ __auto_type m_ = (mask); \\
        (__typeof__(x))((m_ & (__typeof__(m_))(x)) | (~m_ & (__typeof__(m_))(y))); })
    #define c10_where_greater(a, b, x, y) c10_blend((a) > (b), x, y)
    #define c10_where_equal(a, b, x, y) c10_blend((a) == (b), x, y)
    #define c10_exchange(v, distance) ({ __typeof__(_Generic((v)[0], \\
        float: (c10_int32s){0}, double: (c10_int64s){0}, default: (v))) from_; \\
        C10_EACH(v) { from_[lane] = lane ^ (distance); } c10_shuffle(v, v, from_); })
    typedef float c10_few_floats __attribute__((vector_size(C10_VECTOR_BYTES / 2), aligned(1)));
    #if defined(__AVX512F__)
    #define c10_widen_at(p) _mm512_cvtps_pd(*(c10_few_floats*)(p))
    #elif defined(__AVX2__)
    #define c10_widen_at(p) _mm256_cvtps_pd(*(c10_few_floats*)(p))
    #else
    #define c10_widen_at(p) __builtin_convertvector(*(c10_few_floats*)(p), c10_doubles)
    #endif
    #if defined(__AVX2__)
    #define c10_above(a, b) C10_PICK(a, max)(a, b)
    #define c10_below(a, b) C10_PICK(a, min)(a, b)
    #elif defined(__SSE2__)
    #define C10_SSE(v, op) \\
        _Generic((v)[0], float: __builtin_ia32_##op##ps, double: __builtin_ia32_##op##pd)
    #define c10_above(a, b) C10_SSE(a, max)(a, b)
    #define c10_below(a, b) C10_SSE(a, min)(a, b)
    #else
    #define c10_above(a, b) c10_where_greater(a, b, a, b)
    #define c10_below(a, b) c10_where_greater(b, a, a, b)
    #endif
    #define c10_either(a, b) ((__typeof__(a))((c10_int64s)(a) | (c10_int64s)(b)))

    #define C10_WORDS(bytes) (c10_iota((c10_int32s*)0) < (int32_t)((bytes) >> 2))
    static inline c10_int64s c10_load_bytes(const void* p, int64_t bytes, c10_int64s rest) {
        if (bytes >= C10_VECTOR_BYTES) return *(const c10_int64s*)p;
    #if defined(__AVX512F__)
        return (c10_int64s)_mm512_mask_loadu_epi8((__m512i)rest, _bzhi_u64(-1, bytes), p);
    #elif defined(__AVX2__)
        if (bytes % 4 == 0) return (c10_int64s)_mm256_blendv_epi8((__m256i)rest,
            _mm256_maskload_epi32(p, (__m256i)C10_WORDS(bytes)), (__m256i)C10_WORDS(bytes));
    #endif
        c10_int64s staged = rest;
        __builtin_memcpy(&staged, p, bytes);
        return staged;
    }
    static inline void c10_store_bytes(void* p, int64_t bytes, c10_int64s v) {
        if (bytes >= C10_VECTOR_BYTES) *(c10_int64s*)p = v;
    #if defined(__AVX512F__)
        else _mm512_mask_storeu_epi8(p, _bzhi_u64(-1, bytes), (__m512i)v);
    #else
    #if defined(__AVX2__)
        else if (bytes % 4 == 0) _mm256_maskstore_epi32(p, (__m256i)C10_WORDS(bytes), (__m256i)v);
    #endif
        else { c10_int64s staged = v; __builtin_memcpy(p, &staged, bytes); }
    #endif
    }
    #define c10_load_some(p, n, rest) \\
        ((__typeof__(rest))c10_load_bytes(p, (n) * C10_LANE_BYTES(p), (c10_int64s)(rest)))
    #define c10_store_some(p, n, v) c10_store_bytes(p, (n) * C10_LANE_BYTES(p), (c10_int64s)(v))

    /* Cython prefixes the C name of each specialisation. The macros serve every type, so below a
       space parts the prefix from the name, and here the prefix is defined away. */
    #define __pyx_fuse_0
    #define __pyx_fuse_1
    #define __pyx_fuse_2
    #define __pyx_fuse_3
    #define __pyx_fuse_4
    """
    ctypedef int32_t int32s "c10_int32s"
    ctypedef int64_t int64s "c10_int64s"
    ctypedef uint8_t uint8s "c10_uint8s"

ctypedef fused vector:
    floats
    doubles
    int32s
    int64s
    uint8s

ctypedef fused reals:
    floats
    doubles

cdef extern from * nogil:
    int64_t lanes " c10_lanes" (vector* like)
    vector* at " c10_at" (vector* start, int64_t elements)
    vector splat " c10_fill" (vector* like, ...)
    vector iota " c10_iota" (vector* like)  # 0, 1, 2, ...
    double first_lane " c10_first" (vector v)
    void set_first " c10_set_first" (vector* to, vector v)  # stores one element
    # These touch no more than `count` elements, and no more than a vector's worth.
    vector load_some " c10_load_some" (vector* start, int64_t count, vector rest)
    void store_some " c10_store_some" (vector* to, int64_t count, vector v)
    vector where_greater " c10_where_greater" (vector a, vector b, vector then, vector otherwise)
    vector where_equal " c10_where_equal" (vector a, vector b, vector then, vector otherwise)
    # The larger or the smaller; b if they are equal or one is NaN.
    reals above " c10_above" (reals a, reals b)
    reals below " c10_below" (reals a, reals b)
    reals either " c10_either" (reals a, reals b)  # bitwise or
    doubles widen "c10_widen_at" (floats* start)  # half a vector's worth
    vector exchange " c10_exchange" (vector v, int distance)  # lane i gets lane i ^ distance
