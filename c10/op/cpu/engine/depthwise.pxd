# Depthwise convolutions (one channel a group), where im2col would use each patch only once.

from c10.op.cpu.engine.site cimport Epilogue
from c10.op.cpu.loops.windows cimport Convolution

# Whether a depthwise loop suits. Also settles the layouts, which start as those of the tensors.
cdef bint choose_depthwise(Convolution* c) noexcept
cdef int convolve_depthwise(Convolution c, const Epilogue* epilogue) except -1
