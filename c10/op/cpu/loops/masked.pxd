# The set positions of a dense mask of bytes. They are counted in chunks, then visited.

from libc.stdint cimport int64_t, uint8_t

cdef enum:
    MASK_CHUNK = 16384  # a longer mask uses the pool, so it must be scanned without the GIL


cdef struct MaskScan:
    const uint8_t* mask
    int64_t length
    int64_t* starts  # for each chunk and one more: how many are set before it
    char* out  # dense, with a row for each set position
    int64_t row_bytes
    # The rows to copy, one for each position of the mask.
    char* source
    int64_t source_step
    # If `source` is NULL, each row is instead the int64 coordinates of its position in this shape.
    int dim
    const int64_t* sizes

# Fill `starts`, and return the number set.
cdef int64_t count_mask(MaskScan* scan) noexcept nogil
# Touches exactly the rows of `out` that were counted, even if the mask has changed since.
cdef void visit_mask(MaskScan* scan) noexcept nogil
