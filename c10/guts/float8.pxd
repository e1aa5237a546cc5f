# Branch-free conversions of the 8-bit floats. e5m2 is the upper byte of a float16. e4m3fn has no
# infinity, so that its last exponent holds numbers up to 448, and larger ones saturate.

from libc.math cimport fabsf
from libc.stdint cimport uint8_t, uint16_t, uint32_t

from c10.guts.half cimport bits_float, float_bits, from_float16


cdef inline float from_float8(uint8_t bits, bint is_e5m2) noexcept nogil:
    cdef uint16_t magnitude = bits & 0x7fU, sign = (bits & 0x80U) << 8
    if is_e5m2:
        return from_float16(<uint16_t>(bits << 8))
    # Shifted into a float16, whose exponent has a bias that is 8 larger.
    return from_float16(sign | (0x7e00U if magnitude == 0x7fU else magnitude << 7)) * <float>256


cdef inline uint8_t to_float8(float value, bint is_e5m2) noexcept nogil:
    cdef uint32_t fraction = 2 if is_e5m2 else 3, bias = 15 if is_e5m2 else 7
    cdef uint32_t dropped = 23 - fraction, most = 0x7cU if is_e5m2 else 0x7eU
    cdef uint32_t magnitude = float_bits(value) & 0x7fffffffU
    cdef uint32_t half_to_even = (1U << dropped - 1U) - 1U + (magnitude >> dropped & 1U)
    cdef uint32_t normal = (magnitude - (127U - bias << 23) + half_to_even) >> dropped
    # The last place of this power of two is the least subnormal, so adding it rounds to their grid.
    cdef uint32_t power = 128U - bias + dropped << 23
    cdef uint32_t subnormal = float_bits(fabsf(value) + bits_float(power)) - power
    cdef uint32_t size = subnormal if magnitude < 128U - bias << 23 else min(normal, most)
    return <uint8_t>((0x7fU if magnitude > 0x7f800000U else size) | float_bits(value) >> 24 & 0x80U)
