# Convolutions of one channel a group, which would use each patch only once.

from c10.op.cpu.loops.windows cimport Convolution

# Returns whether it had a loop for this one.
cdef bint convolve_depthwise(Convolution c) except -1
