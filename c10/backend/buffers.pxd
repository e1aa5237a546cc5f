from libc.stdint cimport int64_t

from c10.guts.storage cimport Storage

# A storage that gets its buffer from `backend.allocate` at first use. If `addressable`, the buffer
# must have the buffer protocol, and is read and written through that.
cdef Storage new_buffer_storage(backend, int64_t nbytes, bint addressable)
# What `allocate` returned; for any other storage in this process's memory, a memoryview of it.
cdef object buffer_of(Storage storage)
