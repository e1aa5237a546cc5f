from c10.op.cpu.engine.site cimport Epilogue
from c10.op.cpu.loops.windows cimport Convolution

cdef bint suits_winograd(const Convolution* c) noexcept
# It takes every layout. False if a result was not finite, so that all are still to be computed.
# With `is_bfloat`, the tensors are bfloat16, except for panels, and there is no epilogue.
cdef bint convolve_winograd(
    const Convolution* c, bint is_bfloat, const Epilogue* epilogue
) except -1
