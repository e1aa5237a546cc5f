# The transforms of Winograd's convolution, on float32, with a channel in each vector lane.
# See Note [Winograd's convolution].

from libc.stdint cimport int64_t

from c10.op.cpu.loops.windows cimport WeightLayout

cdef enum:
    POINTS = 36  # the 6 by 6 values that stand for one tile or one filter

# Dense images, cut into tiles that are 4 apart and numbered row by row through the whole batch.
cdef struct TiledImages:
    float* data
    int64_t channels, height, width
    int64_t top, left  # the padding: how far before the image its first tile starts
    int64_t down, across  # the tiles of one image
    bint channels_last

# A matrix for each point. Rows are dense, with room for a whole number of vectors.
cdef struct PointMatrices:
    char* data
    int64_t point_stride, row_stride  # in bytes

# The filters of a convolution. If `is_reversed`, they are those of its transpose.
cdef struct Filters:
    float* data
    int64_t inputs, outputs
    bint is_reversed
    WeightLayout layout

cdef struct Stretch:
    int64_t start, count

# Each tile gives a row, with a column for each channel. The tiles are 6 by 6, or with `is_response`
# 4 by 4.
cdef void transform_tiles(
    const TiledImages* images, Stretch tiles, Stretch channels, bint is_response,
    PointMatrices points,
) noexcept nogil

# Each input gives a row, with a column for each output. The outputs are those of one panel.
cdef void transform_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil

# The adjoints of `transform_tiles` for a response, and of `transform_filters`. They return whether
# all that they wrote is finite. `bias` may be null.
cdef bint restore_tiles(
    const TiledImages* images, Stretch tiles, Stretch channels, const float* bias,
    PointMatrices points,
) noexcept nogil
cdef bint restore_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil
