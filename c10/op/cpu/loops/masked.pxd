# The set positions of a dense mask of bytes. It is counted chunk by chunk, then visited.

from libc.stdint cimport int64_t, uint8_t

cdef enum:
    MASK_CHUNK = 16384  # a longer mask uses the pool, so it must be scanned without the GIL


cdef enum MaskUse:
    LIST_COORDINATES  # into `plain`, as int64
    READ_ROWS  # from `indexed` into `plain`
    WRITE_ROWS


cdef struct MaskScan:
    const uint8_t* mask
    int64_t length
    int64_t* starts  # for each chunk and one more: how many are set before it
    MaskUse use
    char* plain  # has a row for each set position
    int64_t plain_step
    # For coordinates:
    int dim
    const int64_t* sizes
    # For rows:
    char* indexed  # has a row for each position
    int64_t indexed_step
    int64_t row_bytes

# Fill `starts`, and return the number set.
cdef int64_t count_mask(MaskScan* scan) noexcept nogil
# Touches exactly the rows of `plain` that were counted, even if the mask has changed since.
cdef void visit_mask(MaskScan* scan) noexcept nogil
