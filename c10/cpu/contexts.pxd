from libc.stdint cimport int64_t

from c10.cpu.allocator cimport CPUAllocator


cdef class CPUContext:
    cdef CPUAllocator source  # never None
    cdef public bint keep_on_shrink
    cdef int64_t max_slack  # -1 for no limit

cdef CPUContext global_context
cdef bint ever_scoped  # until a `with` makes it true, the global context is every thread's

cdef CPUContext current_context()
