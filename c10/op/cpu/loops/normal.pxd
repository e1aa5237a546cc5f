# The standard normal distribution and GELU, inline and branch-free like `elementary`.

from libc cimport math

from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.elementary cimport (
    erf, exp_nonpositive, horner, horner3, magnitude, power_of_two, rounder,
)


cdef inline float normal_tail(float a) noexcept nogil:
    """The probability of exceeding a >= 0, to an absolute error of 1e-7."""
    # Two short chains keep the multipliers busier than one long one.
    cdef float z = a * a
    cdef float odd = horner3(z, <float>2.1400527e-07, 4.5984285e-05, -0.0001655503, -0.05254587)
    cdef float even = horner3(z, <float>-4.9520204e-06, -0.00018829312, 0.0071240994, -0.4591914)
    cdef float log2_tail = multiply_add(horner(z, odd, -1.151107), a, horner(z, even, -1))
    cdef float rounded = log2_tail + rounder(a), r = log2_tail - (rounded - rounder(a))
    cdef float p = horner3(r, <float>0.0013271061, 0.009671361, 0.055507075, 0.24022245)
    cdef float tail = horner(r, horner(r, p, 0.693147), 1) * power_of_two(rounded)
    return <float>0 if a > <float>6 else tail


cdef inline real normal_cdf(real x) noexcept nogil:
    cdef real tail
    if real is float:
        tail = normal_tail(magnitude(x))
        return tail if x < 0 else <real>1 - tail
    else:
        return 0.5 + 0.5 * erf(x * <double>math.M_SQRT1_2)


cdef inline real normal_density(real x) noexcept nogil:
    return exp_nonpositive(<real>-0.5 * x * x) * <real>0.3989422804014327


cdef inline real gelu(real x) noexcept nogil:
    return x * normal_cdf(x)
