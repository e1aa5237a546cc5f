# The functions of libm that compile to one instruction, for either floating type.

from libc cimport math

from c10.op.cpu.loops.arithmetic cimport real


cdef inline real square_root(real x) noexcept nogil:
    return math.sqrtf(x) if real is float else math.sqrt(x)


cdef inline real floor(real x) noexcept nogil:
    return math.floorf(x) if real is float else math.floor(x)


cdef inline real truncate(real x) noexcept nogil:
    return math.truncf(x) if real is float else math.trunc(x)


cdef inline real round_to_even(real x) noexcept nogil:
    return math.nearbyintf(x) if real is float else math.nearbyint(x)
