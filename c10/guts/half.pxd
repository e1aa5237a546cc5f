# Branch-free conversions of the 16-bit floats, so that loops over them vectorise.

from libc.math cimport fabsf
from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memcpy


cdef inline uint32_t float_bits(float value) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &value, 4)
    return bits


cdef inline float bits_float(uint32_t bits) noexcept nogil:
    cdef float value
    memcpy(&value, &bits, 4)
    return value


cdef inline float from_bfloat16(uint16_t bits) noexcept nogil:
    return bits_float(<uint32_t>bits << 16)


cdef inline uint16_t to_bfloat16(float value) noexcept nogil:
    cdef uint32_t bits = float_bits(value)
    cdef uint32_t nearest_even = (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16
    return <uint16_t>(nearest_even if value == value else 0x7fc0U)


cdef inline float from_float16(uint16_t bits) noexcept nogil:
    cdef uint32_t magnitude = bits & 0x7fffU
    cdef uint32_t normal = (magnitude << 13) + (
        0x70000000U if magnitude >= 0x7c00U else 0x38000000U
    )
    cdef uint32_t subnormal = float_bits(<float><int>magnitude * bits_float(0x33800000U))  # 2**-24
    return bits_float((subnormal if magnitude < 0x400U else normal) | <uint32_t>(bits >> 15) << 31)


cdef inline uint16_t to_float16(float value) noexcept nogil:
    cdef uint32_t magnitude = float_bits(value) & 0x7fffffffU
    cdef uint32_t normal = (magnitude - 0x38000000U + 0xfffU + (magnitude >> 13 & 1U)) >> 13
    # The last place of 0.5 is 2**-24, so this addition rounds to the subnormal grid.
    cdef uint32_t subnormal = float_bits(fabsf(value) + <float>0.5) - 0x3f000000U
    cdef uint32_t beyond = 0x7e00U if magnitude > 0x7f800000U else 0x7c00U
    cdef uint32_t finite = subnormal if magnitude < 0x38800000U else normal
    cdef uint32_t sign = float_bits(value) >> 16 & 0x8000U
    return <uint16_t>((beyond if magnitude >= 0x47800000U else finite) | sign)
