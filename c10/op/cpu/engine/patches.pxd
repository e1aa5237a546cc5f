from c10.op.cpu.engine.site cimport Epilogue
from c10.op.cpu.loops.windows cimport Convolution

# Settles the layouts, which start as those of the tensors.
cdef void choose_patches(Convolution* c) noexcept
cdef int convolve_patches(Convolution c, const Epilogue* epilogue) except -1
