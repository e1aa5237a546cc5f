# The loops of `grid_sample`. The definitions in c10/op/nn/_warp.py explain the steps.

from libc.stdint cimport int64_t

cdef enum:
    ZEROS, BORDER, REFLECTION

cdef enum:
    MAX_TAPS = 16
    MAX_PIXELS = 1 << 29  # so that the offsets along three axes add up in an int
    BLOCK = 64  # points whose taps are worked out together, and then used for every channel

cdef struct Warp:
    int dtype, dims, taps, padding  # `taps` is along one axis
    bint align_corners
    int sizes[3]  # in the order of a point's coordinates: x first
    int64_t channels, pixels, points, chunks  # in each image
    char* input
    char* grid
    char* response  # the result or, going backward, its gradient
    char* of_input  # NULL going forward
    char* of_grid

# Sample the planes of one image at up to BLOCK points, from point `first`.
cdef void warp_block(const Warp* warp, int64_t image, int64_t first) noexcept nogil
