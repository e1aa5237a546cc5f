from c10.op.cpu.engine.site cimport Epilogue
from c10.op.cpu.loops.windows cimport Convolution

cdef bint suits_winograd(const Convolution* c) noexcept
# It takes every layout. False if a result was not finite, so that all are still to be computed.
cdef bint convolve_winograd(const Convolution* c, const Epilogue* epilogue) except -1
