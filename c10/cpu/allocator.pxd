# Where CPU blocks come from. A Cython allocator overrides `allocate_raw`, and may override
# `reallocate_raw`. Both are called with the GIL held.

from libc.stdint cimport int64_t

from c10.cpu.allocation cimport Allocation


cdef class CPUAllocator:
    # Fill `block` with `nbytes` bytes, never 0, at a multiple of ALIGNMENT.
    cdef int allocate_raw(self, Allocation* block, int64_t nbytes) except -1
    # Make `block` one of `nbytes` with the same leading bytes, or return False and leave it alone.
    # `block` may come from another allocator: check its deleter. Keep the GIL while freeing it.
    cdef bint reallocate_raw(self, Allocation* block, int64_t nbytes) except -1
