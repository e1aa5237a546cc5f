cimport cython
from libc.stdint cimport int64_t

from c10.cpu.allocation cimport Deleter
from c10.cpu.contexts cimport CPUContext
from c10.guts.storage cimport Storage


@cython.final
@cython.no_gc
cdef class CPUStorage(Storage):
    cdef void* deleter_context
    cdef Deleter deleter
    cdef CPUContext context  # None if borrowed

# `nbytes` uninitialised bytes from the current context. It is also a kernel's scratch memory:
# keep the storage in a local variable and use its `data`.
cdef Storage new_storage(int64_t nbytes, bint defer)
# Someone else's bytes. `deleter(data, context)`, unless NULL, is called with the GIL when the
# storage goes; it is not called if this raises.
cdef Storage borrow(void* data, int64_t nbytes, bint readonly, Deleter deleter, void* context)
# Bytes that stay valid while `owner` lives.
cdef Storage borrow_from(owner, void* data, int64_t nbytes, bint readonly)
