"""Storage in buffers that a backend's Python methods manage, and its mirrors on the host."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from libc.string cimport memcpy

from c10._tensor cimport Tensor, wrap
from c10.guts.dtype cimport itemsize
from c10.guts.geometry cimport Geometry, Span
from c10.guts.hold cimport is_pinned
from c10.guts.tensor_impl cimport TensorImpl, load_geometry, span_of
from c10.op.registry cimport allocate_strided, find_backend

from c10.op.registry import host_device


@cython.final
@cython.no_gc
cdef class BufferStorage(Storage):
    """Deferred until first use, so a result that a definition replaces costs no memory."""

    cdef object backend
    cdef object buffer
    cdef object export  # the memoryview that keeps `data` valid
    cdef bint addressable

    cdef int materialize(self) except -1:
        cdef int64_t nbytes
        while self.deferred:  # `allocate` may let another thread at this storage
            nbytes = self.nbytes
            buffer = self.backend.allocate(nbytes)
            export = self.exported(buffer, nbytes)
            if self.deferred and self.nbytes == nbytes:
                self.adopt(buffer, export, nbytes)
        return 0

    cdef int free(self) except -1:
        self.check_movable()
        self.deferred, self.data = True, NULL
        self.buffer, self.export = None, None
        return 0

    cdef int reallocate(self, int64_t nbytes, int64_t keep) except -1:
        self.check_movable()
        if self.deferred:
            self.nbytes = nbytes
            return 0
        cdef int64_t old_nbytes = self.nbytes
        # Meanwhile nobody else may move the buffer, or open a window on a part that is going.
        self.pins += 1
        self.nbytes = min(nbytes, old_nbytes)
        try:
            buffer = self.backend.reallocate(self.buffer, nbytes, min(keep, self.nbytes))
            export = self.exported(buffer, nbytes)
        finally:
            self.pins -= 1
            self.nbytes = old_nbytes
        self.check_movable()
        return self.adopt(buffer, export, nbytes)

    cdef int read(self, int64_t start, void* into, int64_t nbytes) except -1:
        cdef Py_buffer view
        if self.addressable or not nbytes:
            return Storage.read(self, start, into, nbytes)
        self.backend.tally["downloads"] += 1
        data = self.backend.copy_out(buffer_of(self), start, nbytes)
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        try:
            if view.len != nbytes:
                raise RuntimeError(f"copy_out: expected {nbytes} bytes, got {view.len}")
            memcpy(into, view.buf, nbytes)
        finally:
            PyBuffer_Release(&view)
        return 0

    cdef int write(self, int64_t start, const void* source, int64_t nbytes) except -1:
        if self.addressable or not nbytes:
            return Storage.write(self, start, source, nbytes)
        # A copy, which the backend may keep for as long as an upload takes.
        data = PyBytes_FromStringAndSize(<const char*>source, nbytes)
        self.backend.tally["uploads"] += 1
        self.backend.copy_in(buffer_of(self), start, data)
        return 0

    cdef object exported(self, buffer, int64_t nbytes):
        if not self.addressable:
            return None
        try:
            export = memoryview(buffer)
        except TypeError:
            raise TypeError(
                f"allocate: expected host memory with the buffer protocol, got "
                f"{type(buffer).__name__}; other memory needs copy_in and copy_out"
            ) from None
        address = <size_t>PyMemoryView_GET_BUFFER(export).buf if nbytes else 0
        if export.readonly or not export.c_contiguous or export.nbytes < nbytes or address % 8:
            raise RuntimeError(
                f"allocate: expected {nbytes} dense, writable bytes aligned to 8, got {buffer!r}"
            )
        return export

    cdef int adopt(self, buffer, export, int64_t nbytes) except -1:
        _outlived = self.buffer, self.export  # dropping them may run Python
        self.buffer, self.export, self.nbytes, self.deferred = buffer, export, nbytes, False
        self.data = NULL if export is None else <char*>PyMemoryView_GET_BUFFER(export).buf
        return 0

    cdef int check_movable(self) except -1:
        if is_pinned(self):
            raise RuntimeError("storage: expected a buffer that can move, got one that is in use")
        return 0


cdef Storage new_buffer_storage(backend, int64_t nbytes, bint addressable):
    cdef BufferStorage storage = BufferStorage.__new__(BufferStorage)
    storage.backend, storage.addressable = backend, addressable
    storage.nbytes, storage.deferred = nbytes, True
    return storage


@cython.final
@cython.internal
cdef class Bytes:
    """Exports the bytes of a storage, pinning it meanwhile."""

    cdef Storage storage

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.storage is None or self.storage.data == NULL:
            raise BufferError("buffer: expected a storage that this process can address")
        PyBuffer_FillInfo(
            view, self, self.storage.data, self.storage.nbytes, self.storage.readonly, flags
        )
        self.storage.pins += 1

    def __releasebuffer__(self, Py_buffer* view):
        self.storage.pins -= 1


cdef object buffer_of(Storage storage):
    if storage.deferred:
        storage.materialize()
    if type(storage) is BufferStorage:
        return (<BufferStorage>storage).buffer
    cdef Bytes exporter = Bytes.__new__(Bytes)
    exporter.storage = storage
    return memoryview(exporter)


def mirror(Tensor tensor not None, bint blank) -> Tensor:
    """A host tensor with the same sizes, strides and, unless `blank` allows otherwise, values.

    It is filled by a copy of bytes, for which the backend needs no kernel.
    """
    cdef TensorImpl impl = tensor.impl
    cdef Geometry geometry
    cdef Span span = span_of(impl)
    load_geometry(&geometry, impl)
    geometry.offset = geometry.offset - span.low if impl.numel else 0
    cdef TensorImpl copy = allocate_strided(
        find_backend(host_device()), impl.dtype, &geometry, False, "cpu_fallback"
    )
    if impl.numel and not (blank and impl.storage.deferred):
        impl.storage.read(span.low * itemsize(impl.dtype), copy.storage.data, copy.storage.nbytes)
    return wrap(copy)


def write_back(Tensor tensor not None, Tensor mirror not None) -> None:
    """Copy the bytes of a mirror to the tensor that it was made of."""
    cdef TensorImpl impl = tensor.impl
    cdef Span span = span_of(impl)
    cdef int64_t size = itemsize(impl.dtype), nbytes = (span.high - span.low) * size
    if not impl.numel or impl.storage.readonly:
        return
    if mirror.impl.storage.data == NULL or mirror.impl.storage.nbytes != nbytes:
        raise RuntimeError("cpu_fallback: expected the tensor's mirror, got another tensor")
    impl.storage.write(span.low * size, mirror.impl.storage.data, nbytes)
