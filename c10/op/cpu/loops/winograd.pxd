# The transforms of Winograd's convolution, on float32, with a channel in each vector lane.
# See Note [Winograd's convolution].

from libc.stdint cimport int64_t

from c10.op.cpu.loops.normalization cimport PixelNorm
from c10.op.cpu.loops.windows cimport WeightLayout

cdef extern from * nogil:
    void builtin_prefetch "__builtin_prefetch" (const void* at, int writes, int locality)

cdef enum:
    POINTS = 36  # the 6 by 6 values that stand for one tile or one filter
    FEW_INPUTS = 32  # the width of the matrices that `multiply_few` takes

# Dense images, cut into tiles that are 4 apart and numbered row by row through the whole batch.
cdef struct TiledImages:
    char* data
    int64_t channels, height, width
    int64_t top, left  # the padding: how far before the image its first tile starts
    int64_t down, across  # the tiles of one image
    bint channels_last
    bint is_bfloat  # The elements are bfloat16, and not float32.

# A matrix for each point. Rows are dense, with room for a whole number of vectors.
cdef struct PointMatrices:
    char* data
    int64_t point_stride, row_stride  # in bytes

# The filters of a convolution. If `is_reversed`, they are those of its transpose.
cdef struct Filters:
    char* data
    int64_t inputs, outputs
    bint is_reversed
    WeightLayout layout
    bint is_bfloat

cdef struct Stretch:
    int64_t start, count

# Evenly spaced runs of memory that will be needed soon. They are prefetched a few lines at a time
# between products, so that reading memory overlaps with arithmetic.
cdef struct Upcoming:
    const char* run
    int64_t runs, stride, length, done  # the last three in bytes
    int64_t pace  # cache lines for each turn


cdef inline int64_t element_bytes(bint is_bfloat) noexcept nogil:
    return 2 if is_bfloat else 4


cdef inline Upcoming upcoming(
    const void* first, int64_t runs, int64_t stride, int64_t length, int64_t turns
) noexcept nogil:
    if length == stride:
        runs, length = 1, runs * length
    length += <size_t>first % 64
    cdef int64_t lines = runs * ((length + 63) // 64)
    return Upcoming(<const char*>first, runs, stride, length, 0, (lines + turns - 1) // turns)


cdef inline void fetch_some(Upcoming* soon) noexcept nogil:
    cdef Upcoming u = soon[0]
    for _ in range(u.pace):
        if u.done >= u.length:
            u.run, u.runs, u.done = u.run + u.stride, u.runs - 1, 0
        if u.runs <= 0:
            break
        builtin_prefetch(u.run + u.done, 0, 2)
        u.done += 64
    soon[0] = u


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

# The products at all points, for so few tiles that storing mapped filters would cost more than
# using them. `tiles` has a column for each input, and room for `few_tiles` rows at a time. Unless
# the inputs are the first, the products are added to the sums. There are 6 turns for each vector.
cdef int few_tiles
cdef void multiply_few(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices tiles, int64_t count,
    PointMatrices sums, Upcoming* soon,
) noexcept nogil

# The adjoints of `transform_tiles` for a response, and of `transform_filters`. They return whether
# all their results are finite. `bias` may be null; so may `norm`, which needs float32 with the
# channels last.
cdef bint restore_tiles(
    const TiledImages* images, Stretch tiles, Stretch channels, const float* bias,
    const PixelNorm* norm, PointMatrices points,
) noexcept nogil
cdef bint restore_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil
