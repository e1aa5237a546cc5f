# Loops over windows that slide across dense planes of floats or doubles.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType

# The windows along one spatial axis; see op/nn/sliding_window.pyx.
cdef struct Axis:
    int64_t size, windows, kernel, stride, padding, dilation

# The tensors of a convolution: its input (the image), its weight and its output (the response). The
# forward pass and the two gradients each compute one of them from the other two.
cdef enum ConvTensor:
    IMAGE
    WEIGHT
    RESPONSE

cdef enum WeightLayout:
    TAPS_LAST  # (outputs, channels, taps)
    CHANNELS_LAST  # (outputs, taps, channels)
    PANELS  # the transpose of TAPS_LAST, as `pack` in tiles.pxd leaves it
    NARROW_PANELS  # the same in panels of one vector

# See Note [Two layouts].
cdef struct Convolution:
    DType dtype
    ConvTensor wanted
    bint image_last, response_last  # whether their channels are last
    WeightLayout weight_layout
    Axis down, across
    int64_t batch, groups
    int64_t channels, outputs  # of one group, in the image and in the response
    char* image
    char* weight
    char* response
    char* bias  # of the result; may be null

# A rectangle of window positions.
cdef struct Region:
    int64_t top, rows, left, columns

# The im2col matrix: a row for each channel and tap (kernel element), a column for each window.
cdef struct Patches:
    DType dtype
    Axis down, across
    int64_t channels
    Region region
    char* data
    int64_t pitch  # between rows; with room after each for a row's padding and a vector

# im2col, with zeros for padding; and col2im, which adds the patches to the image.
cdef void unfold(const Patches* patches, const char* image) noexcept nogil
cdef void fold(const Patches* patches, char* image) noexcept nogil

# One plane's convolution with one kernel, whose stride across is 1 or 2.
cdef struct Filter:
    const char* weight  # of the first tap
    int64_t weight_step  # between taps, in bytes
    const char* bias  # may be null
    char* response  # at the start of the region

# Convolve one plane. `patches.data` is the padded input under the region, plus two spare vectors.
cdef void slide(const Patches* patches, Filter filter) noexcept nogil

# Depthwise convolution of the channels from `first`, one in each vector lane. The weight's gradient
# is summed over the whole batch. The scratch holds `lanes_scratch` vectors.
cdef void convolve_lanes(
    const Convolution* c, int64_t image, int64_t first, char* scratch
) noexcept nogil

# A gradient of depthwise convolution with the channels last, and the weight as (taps, channels).
# The part's rows are the response's, counted through the batch, and its columns are channels. The
# gradient is added to what the image or the weight holds.
cdef void convolve_pixels(const Convolution* c, Region part) noexcept nogil

# The part of one window that lies inside the plane, along one axis.
cdef struct Extent:
    int64_t first, taps
    double share  # an average divides by the product of the two axes' shares
    int64_t layers  # for a row of windows in a volume, its taps in depth; otherwise 1

cdef enum PoolKind:
    MAXIMUM
    AVERAGE
    SPREAD  # the gradient of AVERAGE

# A volume counts as one plane, whose rows and rows of windows run on through its depth.
cdef struct Pooling:
    DType dtype
    PoolKind form
    Axis down, across
    Extent* rows
    Extent* columns  # Of the even columns, only the first has an entry.
    int64_t layer_step  # elements between a window's taps in depth
    # The range of columns that are pooled a vector at a time. It is empty, or has at least a
    # vector's worth of unclipped windows, of stride 1 or 2, with one more such window after it.
    int64_t first_even, end_even
    int64_t channels  # of a pixel, for `pool_pixels`

# Pool one plane; or, given scratch, up to a vector's worth of planes at once. The scratch holds
# a vector for each element and two for each window. Unless `indices` is null, float planes have
# under 2**31 elements.
cdef void pool(
    const Pooling* pooling, char* planes, char* pooled, int64_t* indices, int64_t count,
    char* scratch,
) noexcept nogil

# Pool `rows` rows of windows, from row `top`, of one image whose channels are last. They fill at
# least one vector. SPREAD needs whole vectors, and adds to what the image holds.
cdef void pool_pixels(
    const Pooling* pooling, char* image, char* pooled, int64_t* indices, int64_t top, int64_t rows
) noexcept nogil


cdef inline int64_t span(const Axis* axis, int64_t windows) noexcept nogil:
    return (windows - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


cdef inline bint is_inside(const Axis* axis) noexcept nogil:
    return not axis.padding and span(axis, axis.windows) <= axis.size


cdef inline int64_t padded_size(const Axis* axis) noexcept nogil:
    return max(span(axis, axis.windows), axis.padding + axis.size)


cdef inline double lanes_scratch(const Convolution* c) noexcept nogil:
    cdef double padded = <double>padded_size(&c.down) * padded_size(&c.across)
    return padded + c.down.windows * c.across.windows + 2 * c.down.kernel * c.across.kernel


cdef inline int64_t steps_before(int64_t start, int64_t step, int64_t limit) noexcept nogil:
    """How many of start, start + step, ... are below the limit."""
    if start >= limit:
        return 0
    return limit - start if step == 1 else (limit - start - 1) // step + 1
