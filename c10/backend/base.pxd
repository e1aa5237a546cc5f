# The base class for backends. One written in Cython overrides `new_storage` to return a subclass
# of Storage of its own, in place of `allocate`, `copy_in` and `copy_out`.

from c10.op.registry cimport BackendBase


cdef class Backend(BackendBase):
    cdef dict __dict__
    cdef Backend inherited  # the parent, or None
    cdef bint allocates  # its class has an `allocate`
    cdef bint addressable  # its buffers are this process's memory
    cdef bint falls_back
    cdef readonly dict fallback_counts
