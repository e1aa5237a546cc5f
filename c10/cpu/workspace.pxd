# Scratch memory that each thread keeps between kernels, so that it stays mapped and in cache.

cdef enum Use:  # A kernel may hold one block for each use at once.
    PACKING
    PARTIAL_SUMS
    KERNEL
    USES

# At least `size` bytes, 64-byte aligned, or NULL. Valid until this thread next asks for that use.
cdef char* workspace(Use use, size_t size) noexcept nogil
