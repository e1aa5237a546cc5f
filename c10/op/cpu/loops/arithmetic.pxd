# What the inner loops and their drivers share: element types and a little arithmetic.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t

ctypedef fused real:
    float
    double

ctypedef fused integer:
    uint8_t
    int8_t
    int16_t
    int32_t
    int64_t

ctypedef fused number:
    uint8_t
    int8_t
    int16_t
    int32_t
    int64_t
    float
    double

cdef extern from * nogil:
    """
    #if defined(__FMA__) || defined(__aarch64__)
    #define c10_fmaf __builtin_fmaf
    #define c10_fma __builtin_fma
    #else
    #define c10_fmaf(a, b, c) ((a) * (b) + (c))
    #define c10_fma c10_fmaf
    #endif
    """
    float c10_fmaf(float a, float b, float c)
    double c10_fma(double a, double b, double c)


cdef inline real multiply_add(real a, real b, real c) noexcept nogil:
    """a * b + c, in one instruction where the instruction set has one."""
    if real is float:
        return c10_fmaf(a, b, c)
    else:
        return c10_fma(a, b, c)


cdef inline int64_t ceil_div(int64_t total, int64_t each) noexcept nogil:
    """How many parts of size `each` cover `total`, but at least one."""
    return 1 if total <= each else (total - 1) // each + 1
