from c10.op.cpu.loops.windows cimport Convolution

# False if the method does not suit the convolution, whose result is then still to be computed.
cdef bint convolve_winograd(const Convolution* c) except -1
