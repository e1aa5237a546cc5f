"""Files mapped into memory. Unlike Python's `mmap`, a map keeps no descriptor open."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.errno cimport errno
from libc.stdint cimport int64_t
from posix.mman cimport (
    MADV_DONTNEED, MAP_FAILED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, madvise, mmap,
    munmap,
)

cimport c10.cpu.prepared
from c10._tensor cimport Tensor, wrap
from c10.cpu.prepared cimport Lender, copy_pages, note_unseen_write
from c10.cpu.storage cimport CPUStorage, count_in, new_storage
from c10.guts.dtype cimport DType
from c10.guts.geometry cimport Geometry
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport new_impl
from c10.interop.borrowing cimport adopt
from c10.op.registry cimport BackendBase, find_backend
from c10.op.shapes cimport load_sizes
from c10.op.state cimport open_inference_scopes, thread_state

import os
from weakref import WeakSet

cdef int64_t PAGE = os.sysconf("SC_PAGE_SIZE")
# Every FileMap that is alive.
live = WeakSet()


cdef class FileMap:
    """The first `nbytes` of an open file. Writes reach the file only if `shared`."""

    cdef char* data
    cdef readonly int64_t nbytes
    cdef readonly bint shared
    cdef readonly tuple file  # its device and inode
    cdef PyObject* last_part  # of those that are lent, or NULL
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

    def offset_of(self, size_t address) -> int | None:
        """Where in the file the byte at an address is from, or None if it is not in this map."""
        offset = <int64_t>(address - <size_t>self.data)
        return offset if 0 <= offset < self.nbytes else None

    def copy_pages(self, int64_t nbytes) -> None:
        """Take private copies of the first `nbytes`, so that writes to the file don't show."""
        with nogil:
            copy_pages(self.data, min(nbytes, self.nbytes))

    def lend(self, int64_t start, int64_t nbytes) -> Tensor:
        """A uint8 tensor that borrows these bytes."""
        if not 0 <= start <= start + nbytes <= self.nbytes:
            raise ValueError(f"mmap: expected a part of the map, got {nbytes} bytes at {start}")
        cdef Geometry geometry
        geometry.dim, geometry.sizes[0], geometry.strides[0] = 1, nbytes, 1
        cdef MapPart part = MapPart(self, start, start + nbytes)
        return adopt(part, self.data + start, DType.UINT8, &geometry, False, "mmap")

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


@cython.final
@cython.no_gc
cdef class MapPart(Lender):
    """Lent bytes of a map. Its rivals are the parts that overlap it, and the file if shared."""

    cdef FileMap map
    cdef int64_t start, end
    cdef PyObject* previous

    def __cinit__(self, FileMap map not None, int64_t start, int64_t end):
        self.map, self.start, self.end, self.rivals = map, start, end, map.shared
        self.previous, map.last_part = map.last_part, <PyObject*>self
        self.count_rivals(1)

    def __dealloc__(self):
        if self.map is None:
            return
        cdef PyObject** link = &self.map.last_part
        while link[0] != <PyObject*>self:
            link = &(<MapPart>link[0]).previous
        link[0] = self.previous
        self.count_rivals(-1)

    cdef void count_rivals(self, int change) noexcept:
        cdef PyObject* other = self.map.last_part
        while other != NULL:
            if other != <PyObject*>self and (
                (<MapPart>other).start < self.end and self.start < (<MapPart>other).end
            ):
                (<MapPart>other).rivals += change
                self.rivals += change
            other = (<MapPart>other).previous


def lend_again(Tensor data not None) -> Tensor | None:
    """Another tensor on these dense bytes, if they came from `FileMap.lend`."""
    cdef Storage storage = data.impl.storage
    part = storage.lender if type(storage) is CPUStorage else None
    if type(part) is not MapPart or not data.impl.numel or storage.readonly:
        return None
    note_unseen_write(storage)
    return (<MapPart>part).map.lend((<MapPart>part).start + data.impl.offset, data.impl.numel)


cdef void give_back(void* data, void* part) noexcept:
    """Free the pages that lie wholly in a part. The map goes with its last part."""
    cdef size_t start = (<size_t>data + PAGE - 1) & -PAGE
    cdef size_t end = (<size_t>data + <size_t>(<tuple>part)[1]) & -PAGE
    if start < end:
        madvise(<void*>start, end - start, MADV_DONTNEED)
    Py_DECREF(<object>part)


c10.cpu.prepared.unmapper = give_back
