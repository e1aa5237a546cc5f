from libc.stdint cimport int64_t

from c10.op.cpu.engine.site cimport Epilogue
from c10.op.cpu.loops.windows cimport Convolution

# These two fix the order of a response's sums. The first says that a 1x1 response is left to gemm,
# which has methods for thin products. Otherwise each block of channels is summed from zero.
cdef bint has_few_pixels(const Convolution* c) noexcept
cdef int64_t channels_in_block(const Convolution* c) noexcept

# Settles the layouts, which start as those of the tensors.
cdef void choose_patches(Convolution* c) noexcept
# See Note [Convolution in pairs]. The layout is then planes, and there is no epilogue. For the
# response, the weight's rows are padded to an even length; for the image, each group is transposed.
cdef bint suits_pairs(const Convolution* c) noexcept
cdef int convolve_patches(Convolution c, bint in_pairs, const Epilogue* epilogue) except -1
