cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from c10.guts.retainable cimport Retainable

cdef enum StorageMarks:
    RESERVED = 1  # shrinking keeps the block
    ADDRESSED = 2  # `data_ptr` has told a program where the bytes are


# A block of bytes on some backend. Backends subclass it and override the methods.
@cython.no_gc
cdef class Storage(Retainable):
    cdef char* data  # NULL unless the bytes are allocated and this process can address them
    cdef readonly int64_t nbytes
    cdef uint32_t versions[2]  # version counters; TensorImpl.version_index chooses one
    cdef int32_t pins  # live exports; a pinned block must not move
    cdef uint8_t deferred  # `nbytes` are promised but not yet allocated
    cdef uint8_t readonly
    cdef uint8_t borrowed  # someone else owns the bytes, so other storages may cover them too
    cdef uint8_t marks  # StorageMarks, in one byte so that the object needs no more padding

    # Allocate a deferred block.
    cdef int materialize(self) except -1
    # Give the block up and become deferred.
    cdef int free(self) except -1
    # Move to a block of `nbytes` that starts with the first `keep` bytes of this one.
    cdef int reallocate(self, int64_t nbytes, int64_t keep) except -1
    # Whether to keep the block when a tensor shrinks and leaves `slack` bytes of it unused.
    cdef bint keeps_slack(self, int64_t slack) except -1
    # Copy bytes to and from this process's memory. The caller has checked the range.
    cdef int read(self, int64_t start, void* into, int64_t nbytes) except -1
    cdef int write(self, int64_t start, const void* source, int64_t nbytes) except -1


cdef inline bint is_exposed(Storage storage) noexcept:
    """Whether code outside c10 has the address of the bytes."""
    return storage.pins or storage.marks & ADDRESSED
