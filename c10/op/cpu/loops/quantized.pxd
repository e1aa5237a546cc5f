# The loops of quantised products. See Note [Quantised weights].

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

cdef enum:
    BLOCK_OUTPUTS = 16
    PANEL_OUTPUTS = 64
    RUN_INPUTS = 32

# Neighbouring inputs of one row, rounded to 8 bits.
cdef struct InputRun:
    int8_t codes[RUN_INPUTS]
    float scale
    int32_t offset  # added to the sums, to cancel the 128 added to each weight

# The rows lie in strips of a tile's height: the first run of each row, then the second, and so on.
cdef struct QuantizedRows:
    int64_t count, length  # the rows, and the runs in each
    InputRun* runs
    float* overlaps  # of each row with the direction that the weight's rows have in common

cdef struct QuantizedWeight:
    const char* codes
    const char* scales
    const float* columns
    const uint8_t* levels  # what each 4-bit code stands for, plus 128; null for 8 bits
    const float* bias  # may be null
    int64_t outputs, inputs
    float norm_limit  # see Note [Sums in 16 bits]

# Fill `rows` from dense rows of floats.
cdef void quantize_rows(
    const QuantizedRows* rows, const QuantizedWeight* weight, const float* data
) noexcept nogil

# Write the columns from `left` to `right` of the dense matrix `out`. `left` starts a panel.
cdef void quantized_tiles(
    const QuantizedRows* rows, const QuantizedWeight* weight, int64_t left, int64_t right,
    float* out,
) noexcept nogil
