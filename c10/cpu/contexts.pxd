from libc.stdint cimport int64_t

from c10.cpu.allocator cimport CPUAllocator


cdef class CPUContext:
    cdef CPUAllocator source  # never None
    cdef public bint keep_on_shrink
    cdef int64_t max_slack  # -1 for no limit

cdef CPUContext global_context
cdef bint ever_scoped  # whether any thread has ever entered a `with CPUContext()` block

cdef CPUContext current_context()
