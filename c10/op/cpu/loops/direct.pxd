# The register tiles of convolutions whose result has the channels last: a row for each window, and
# an output channel in each lane.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.normalization cimport PixelNorm
from c10.op.cpu.loops.windows cimport Axis

# Row i of `out` is the sum over p of the element at image + corners[i] + steps[p], times row p of
# the weight. If it is depthwise, each output has an element of its own, and there are no steps:
# `corners` has the offset of the first for each strip of TILE_ROWS windows, each p and each window.
# Whole vectors are read from there. The same goes for groups that share a vector, each with as many
# outputs as channels: `corners` covers the taps, and they are gone through for each channel.
cdef struct WindowBlock:
    DType dtype
    bint is_depthwise
    int64_t group  # If it is depthwise, the channels in a group: a power of two.
    bint adds  # to what `out` holds, in place of the bias
    int64_t windows, outputs, depth  # The outputs lie in one panel.
    const char* image
    const int64_t* corners  # in bytes, with valid ones to the end of the last strip
    const int64_t* steps
    const char* weight  # rows of a panel
    const char* next_weight  # as many rows, to prefetch
    int64_t image_pace  # for each window, cache lines of the image to prefetch
    const char* next_image  # For `convolve_row`: where to prefetch the image and the response.
    const char* next_out
    const char* bias  # may be null
    char* out
    int64_t pitch  # of `out`, in bytes
    const PixelNorm* norm  # for the sums, or NULL
    int64_t channel, element  # the indices of out's first element in the norm's terms and residual

cdef void convolve_windows(const WindowBlock* block) noexcept nogil

# One row of windows of a 3x3 depthwise convolution, whose taps stay in registers. Across, it has a
# stride of 1 or 2 and no dilation. `rows` are the three rows of pixels under it, and `weight` is
# the first of all panels. The outputs are whole vectors, in any number of panels. `next_weight` is
# null, or the block's own panels to prefetch.
cdef void convolve_row(
    const WindowBlock* block, const char** rows, const Axis* across
) noexcept nogil
