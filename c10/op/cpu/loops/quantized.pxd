# The loops of quantised products. See Note [Quantised weights].

from libc.stdint cimport int8_t, int32_t, int64_t

cdef enum:
    BLOCK_OUTPUTS = 16
    PANEL_OUTPUTS = 64

# What turns one group of a row's codes back into numbers.
cdef struct GroupScale:
    float scale
    int32_t total  # the sum of the codes

# Rows of inputs, rounded to 8 bits.
cdef struct QuantizedRows:
    int64_t count
    int64_t depth, group  # multiples of 32; the last group may be shorter
    int8_t* codes  # count by depth
    GroupScale* scales  # count by groups
    float* overlaps  # of each row with the direction that the weight's rows have in common

cdef struct QuantizedWeight:
    const char* codes
    const char* scales
    const int8_t* levels  # what each 4-bit code stands for; null for 8 bits
    const float* bias  # may be null
    int64_t outputs

# Fill `rows` from dense rows of `length` floats. `columns` has two such rows.
cdef void quantize_rows(
    const QuantizedRows* rows, const float* data, const float* columns, int64_t length
) noexcept nogil

# Write the columns from `left` to `right` of the dense matrix `out`. `left` starts a panel.
cdef void quantized_tiles(
    const QuantizedRows* rows, const QuantizedWeight* weight, int64_t left, int64_t right,
    float* out,
) noexcept nogil
