"""Files mapped into memory. Unlike Python's `mmap`, a map keeps no descriptor open."""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.errno cimport errno
from libc.stdint cimport int64_t
from posix.mman cimport (
    MADV_DONTNEED, MAP_FAILED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, madvise, mmap,
    munmap,
)

from c10._tensor cimport Tensor, wrap
from c10.cpu.storage cimport CPUStorage, count_in, new_storage
from c10.guts.dtype cimport DType
from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport new_impl
from c10.op.registry cimport BackendBase, find_backend
from c10.op.shapes cimport load_sizes
from c10.op.state cimport open_inference_scopes, thread_state

import os
from weakref import WeakSet

cdef extern from * nogil:
    void atomic_or "__sync_fetch_and_or" (char* address, char bits)

cdef int64_t PAGE = os.sysconf("SC_PAGE_SIZE")
# Every FileMap that is alive.
live = WeakSet()


cdef class FileMap:
    """The first `nbytes` of an open file, as a buffer. Writes reach the file only if `shared`."""

    cdef char* data
    cdef readonly int64_t nbytes
    cdef readonly bint shared
    cdef readonly tuple file  # its device and inode
    cdef object __weakref__

    def __cinit__(self, int descriptor, int64_t nbytes, bint shared=False):
        status = os.fstat(descriptor)
        if not 0 < nbytes <= status.st_size:
            raise RuntimeError(f"mmap: expected from 1 to {status.st_size} bytes, got {nbytes}")
        cdef int sharing = MAP_SHARED if shared else MAP_PRIVATE
        cdef void* data = mmap(NULL, nbytes, PROT_READ | PROT_WRITE, sharing, descriptor, 0)
        if data == MAP_FAILED:
            raise OSError(errno, os.strerror(errno))
        self.data, self.nbytes, self.shared = <char*>data, nbytes, shared
        self.file = status.st_dev, status.st_ino
        live.add(self)

    def __dealloc__(self):
        if self.data != NULL:
            munmap(self.data, self.nbytes)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.nbytes, False, flags)

    def offset_of(self, size_t address) -> int | None:
        """Where in the file the byte at an address is from, or None if it is not in this map."""
        offset = <int64_t>(address - <size_t>self.data)
        return offset if 0 <= offset < self.nbytes else None

    def copy_pages(self, int64_t nbytes) -> None:
        """Take private copies of the first `nbytes`, so that writes to the file don't show."""
        cdef int64_t page
        with nogil:
            for page in range((min(nbytes, self.nbytes) + PAGE - 1) // PAGE):
                atomic_or(self.data + page * PAGE, 0)

    def give(self, int64_t start, int64_t nbytes) -> Tensor:
        """A uint8 tensor that owns these bytes as any other does, so it can grow and free them.

        Nothing else may use them afterwards.
        """
        if self.shared or not 0 <= start < start + nbytes <= self.nbytes:
            raise ValueError(f"mmap: expected a part of a private map, got {nbytes} at {start}")
        cdef Geometry geometry
        load_sizes(&geometry, (nbytes,), "mmap")
        geometry.strides[0], geometry.offset = 1, 0
        cdef BackendBase cpu = find_backend("cpu")
        cdef CPUStorage storage = new_storage(nbytes, True)
        part = self, nbytes
        Py_INCREF(part)
        storage.data, storage.deferred = self.data + start, False
        storage.deleter, storage.deleter_context = give_back, <void*>part
        count_in(storage.data, nbytes)
        impl = new_impl(cpu.impl_type, cpu.dense_id, DType.UINT8, storage, &geometry, "mmap")
        if open_inference_scopes:
            impl.inference = thread_state().inference
        return wrap(impl)


cdef void give_back(void* data, void* part) noexcept:
    """Free the pages that lie wholly in a part. The map goes with its last part."""
    cdef size_t start = (<size_t>data + PAGE - 1) & -PAGE
    cdef size_t end = (<size_t>data + <size_t>(<tuple>part)[1]) & -PAGE
    if start < end:
        madvise(<void*>start, end - start, MADV_DONTNEED)
    Py_DECREF(<object>part)
