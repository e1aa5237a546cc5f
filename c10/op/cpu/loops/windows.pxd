# Loops over windows that slide across dense planes of floats or doubles.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType

# One direction of a plane; see c10.op.window.
cdef struct Axis:
    int64_t size, windows, kernel, stride, padding, dilation

# Any of the three tensors of a convolution can be found from the other two.
cdef enum Role:
    IMAGE
    WEIGHT
    RESPONSE

cdef struct Convolution:
    DType dtype
    Role wanted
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

# A matrix with a row for each channel and tap of the kernel, and a column for each position.
cdef struct Patches:
    DType dtype
    Axis down, across
    int64_t channels
    Region region
    char* data
    int64_t pitch  # between rows; it leaves room after each for a row's padding and a vector

# Fill the patches from an image, with zeros for padding; and the adjoint, which adds to the image.
cdef void unfold(const Patches* patches, const char* image) noexcept nogil
cdef void fold(const Patches* patches, char* image) noexcept nogil

# One plane's convolution with one kernel, whose stride across is 1 or 2.
cdef struct Filter:
    const char* weight  # of the first tap
    int64_t weight_step  # between taps, in bytes
    const char* bias  # may be null
    char* response  # at the start of the region

# Here `data` is the part of the padded plane under the region, with two vectors to spare after it.
cdef void slide(const Patches* patches, Filter filter) noexcept nogil

# Up to a vector's worth of groups from `first`, of one channel on each side, each in its own lane.
# The weight is found from the whole batch. The scratch holds `lanes_scratch` vectors.
cdef void convolve_lanes(
    const Convolution* c, int64_t image, int64_t first, char* scratch
) noexcept nogil

# The part of one window that lies inside the plane, along one axis.
cdef struct Extent:
    int64_t first, taps
    double share  # its factor of an average's divisor

cdef enum Form:
    MAXIMUM
    AVERAGE
    SPREAD  # the adjoint of AVERAGE

cdef struct Pooling:
    DType dtype
    Form form
    Axis down, across
    Extent* rows
    Extent* columns
    # None, or at least a vector's worth of whole windows, 1 or 2 apart, with one more after them.
    int64_t first_even, end_even

# Pool one plane; or, given scratch, up to a vector's worth of planes at once. The scratch holds
# a vector for each element and two for each window. Unless `indices` is null, float planes have
# under 2**31 elements.
cdef void pool(
    const Pooling* pooling, char* planes, char* pooled, int64_t* indices, int64_t count,
    char* scratch,
) noexcept nogil


cdef inline int64_t span(const Axis* axis, int64_t windows) noexcept nogil:
    return (windows - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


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
