# The default allocator's memory. The GIL guards all of it.

from libc.stdint cimport int64_t

from c10.cpu.allocation cimport ALIGNMENT, Allocation, Deleter

cdef enum:
    SMALL_CLASSES = 16
    MAX_SMALL = SMALL_CLASSES * ALIGNMENT

cdef int take_block(Allocation* block, int64_t nbytes) except -1
# Whether `block` came from this heap, in the size class of `nbytes`.
cdef bint block_suits(const Allocation* block, int64_t nbytes) noexcept
# The deleter of blocks of up to MAX_SMALL bytes.
cdef void give_small(void* data, void* context) noexcept
# For the deleter of a large block, one that gives it back to the system. Any other is returned.
cdef Deleter uncached(Deleter deleter) noexcept
cdef int64_t cached_bytes() noexcept
cdef void release_cached() noexcept
cdef int64_t cache_limit() noexcept
cdef void limit_cache(int64_t nbytes) noexcept


cdef inline size_t small_class(int64_t nbytes) noexcept:
    """The size class of a small block. SMALL_CLASSES or more if `nbytes` is 0 or too large."""
    return <size_t>(nbytes - 1) // ALIGNMENT
