# The default allocator's memory. The GIL guards all of it.

from libc.stdint cimport int64_t

from c10.cpu.allocation cimport Allocation

cdef int take_block(Allocation* block, int64_t nbytes) except -1
# Whether `block` is the heap's, and of the size that it would give for `nbytes`.
cdef bint block_suits(const Allocation* block, int64_t nbytes) noexcept
cdef int64_t cached_bytes() noexcept
