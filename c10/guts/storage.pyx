"""The base of every backend's storage."""

cimport cython
from libc.string cimport memcpy


@cython.no_gc
cdef class Storage(Retainable):
    """A block of bytes that tensors view."""

    cdef int materialize(self) except -1:
        raise RuntimeError(f"{type(self).__name__} cannot allocate memory")

    cdef int free(self) except -1:
        raise RuntimeError(f"{type(self).__name__} cannot give up its memory")

    cdef int reallocate(self, int64_t nbytes, int64_t keep) except -1:
        raise RuntimeError(f"{type(self).__name__} cannot be resized")

    cdef bint keeps_slack(self, int64_t slack) except -1:
        return True

    cdef int read(self, int64_t start, void* into, int64_t nbytes) except -1:
        if nbytes:
            memcpy(into, address(self) + start, nbytes)
        return 0

    cdef int write(self, int64_t start, const void* source, int64_t nbytes) except -1:
        if nbytes:
            memcpy(address(self) + start, source, nbytes)
        return 0


cdef inline char* address(Storage storage) except NULL:
    if storage.deferred:
        storage.materialize()
    if storage.data == NULL:
        raise RuntimeError(f"{type(storage).__name__} has no data that this process can address")
    return storage.data
