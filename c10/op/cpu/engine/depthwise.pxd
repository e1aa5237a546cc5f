# Depthwise convolutions (one channel a group), where im2col would use each patch only once.

from c10.op.cpu.loops.windows cimport Convolution

# Returns false, having done nothing, if no depthwise loop suits this convolution.
cdef bint convolve_depthwise(Convolution c) except -1
