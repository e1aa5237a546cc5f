from c10.op.cpu.engine.site cimport Epilogue
from c10.op.cpu.loops.windows cimport Convolution

# For a convolution that is not depthwise. `is_kept` says that a plan may keep the weight in panels.
cdef bint suits_direct(const Convolution* c, bint is_kept) noexcept
# Whether groups are so narrow that several share a vector. They then count as depthwise below.
cdef bint shares_vectors(const Convolution* c) noexcept
# The response must have its channels last, and the weight must be in panels: those of each group,
# or for a depthwise convolution those of all channels as one group. Such a pixel must fill
# half a vector.
cdef int convolve_directly(Convolution c, bint is_depthwise, const Epilogue* epilogue) except -1
