# Convolutions of one channel a group, which would use each patch only once.

from libc.stdint cimport int64_t

from c10.op.cpu.loops.windows cimport Convolution

# Returns whether it had a loop for this one.
cdef bint convolve_depthwise(Convolution c) except -1


cdef inline int64_t even_share(int64_t count, int64_t most) noexcept nogil:
    """The size of the fewest equal parts that have at most so many each."""
    cdef int64_t parts = (count + most - 1) // most
    return (count + parts - 1) // parts
