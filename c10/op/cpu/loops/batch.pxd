# The argument of a line kernel: `count` lines of each operand, inputs first, already in its types.

from libc.stdint cimport int32_t, int64_t

# For a row kernel a line is contiguous and lines are `pitch` elements apart. For a column kernel
# it is the other way round, and `count` is at most MAX_COLUMNS.
cdef struct LineBatch:
    void* data[3]
    int64_t pitch[3]
    int64_t count
    int64_t n  # elements in a line of the first operand
    int64_t chunk  # batches of one chunk run in order, on one thread
    void* scratch
    void* settings

# The second argument, always NULL, lets a fused function be a loop.
ctypedef void (*LineLoop)(LineBatch* batch, void* like) noexcept nogil

cdef enum:
    MAX_COLUMNS = 512

ctypedef fused sortable:
    float
    double
    int32_t
    int64_t
