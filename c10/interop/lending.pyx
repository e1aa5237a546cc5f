"""Lending a tensor's memory to others, and the buffer protocol."""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS, PyBUF_FORMAT, PyBUF_ND,
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_IsContiguous,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF

cimport c10._tensor
from c10._tensor cimport defined_impl
from c10.guts.dtype cimport dtype_of, itemsize
from c10.guts.geometry cimport count_elements, mul_overflows
from c10.guts.tensor_impl cimport TensorImpl, data_of, is_tracked, load_geometry
from c10.op.registry cimport backend_of, is_intercepted
from c10.op.state cimport open_modes

from sys import modules

from c10.op.tensor.item import expose, unsafe_address


@cython.final
@cython.no_gc
cdef class Pin:
    """Keeps a tensor's memory alive and in place for whoever it was exported to."""

    def __dealloc__(self):
        if self.storage is not None:
            self.storage.pins -= 1

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        # NumPy asks this of an array's base before it lets the array be made writable again.
        if self.storage is None:
            raise BufferError("Pin: expected one that came from an export")
        PyBuffer_FillInfo(
            buffer, self, self.storage.data, self.storage.nbytes, self.storage.readonly, flags
        )


cdef Pin export(Tensor tensor, Geometry* geometry, str op, type error, bint any_device=False):
    if is_tracked(defined_impl(tensor, op)) and tensor._is_differentiated:
        raise (error or RuntimeError)(
            f"{op}: expected a tensor that does not require grad and has no tangent; "
            "call detach() first"
        )
    cdef Pin pin = Pin.__new__(Pin)
    if open_modes or is_intercepted(tensor.impl):
        expose(tensor)
    cdef TensorImpl impl = defined_impl(tensor, op)
    # Allocating a deferred block can let other threads in; nothing after it does.
    while backend_of(impl).is_host and impl.storage.deferred:
        storage = impl.storage
        storage.materialize()
    if not (backend_of(impl).is_host or any_device):
        raise (error or TypeError)(
            f"{op}: expected a CPU tensor, got one on {backend_of(impl).name}; call cpu() first"
        )
    pin.storage, pin.data, pin.dtype = impl.storage, data_of(impl), impl.dtype
    pin.storage.pins += 1
    # See Note [Prepared weights]. There are none until their module has been loaded.
    prepared = modules.get("c10.cpu.prepared")
    if prepared is not None and (note := getattr(prepared, "note_unseen_write", None)) is not None:
        note(pin.storage)
    load_geometry(geometry, impl)
    if any_device:
        pin.data = <char*><size_t>unsafe_address(tensor)
    return pin


# The `struct` format of each dtype that has one. NumPy's int64 is C's long.
cdef dict FORMATS = dict(
    bool=b"?", uint8=b"B", int8=b"b", int16=b"h", int32=b"i", int64=b"l", float16=b"e",
    float32=b"f", float64=b"d", complex64=b"Zf", complex128=b"Zd", uint16=b"H", uint32=b"I",
    uint64=b"L",
)


cdef struct Description:
    PyObject* pin
    Py_ssize_t numbers[1]  # the shape, then the strides


cdef inline bint asks(int flags, int request) noexcept:
    return flags & request == request


cdef int check_request(Py_buffer* buffer, int flags) except -1:
    if asks(flags, PyBUF_WRITABLE) and buffer.readonly:
        raise BufferError("buffer: expected a writable tensor, got one on read-only memory")
    cdef char order = 0
    if asks(flags, PyBUF_C_CONTIGUOUS) or not asks(flags, PyBUF_STRIDES):
        order = b"C"
    elif asks(flags, PyBUF_F_CONTIGUOUS):
        order = b"F"
    elif asks(flags, PyBUF_ANY_CONTIGUOUS):
        order = b"A"
    if order and not PyBuffer_IsContiguous(buffer, order):
        raise BufferError("buffer: expected a contiguous tensor, got a strided one")
    return 0


cdef int get_buffer(Tensor tensor, Py_buffer* buffer, int flags) except -1:
    cdef Geometry geometry
    cdef Pin pin = export(tensor, &geometry, "buffer", BufferError)
    cdef int size = itemsize(pin.dtype), dim = geometry.dim, i
    cdef int64_t nbytes
    cdef bytes format = FORMATS.get(dtype_of(pin.dtype).name)
    if format is None and asks(flags, PyBUF_FORMAT):
        raise BufferError(f"buffer: expected a dtype that has a format, got {dtype_of(pin.dtype)}")
    if mul_overflows(count_elements(geometry.sizes, dim), size, &nbytes):
        raise BufferError("buffer: expected a tensor whose bytes can be counted in 64 bits")
    cdef Description* description = <Description*>PyMem_Malloc(
        sizeof(Description) + 2 * dim * sizeof(Py_ssize_t)
    )
    if description == NULL:
        raise MemoryError
    buffer.shape = description.numbers
    buffer.strides = buffer.shape + dim
    for i in range(dim):
        buffer.shape[i], buffer.strides[i] = geometry.sizes[i], stride_in_bytes(&geometry, i, size)
    buffer.buf, buffer.len, buffer.readonly = pin.data, nbytes, pin.storage.readonly
    buffer.itemsize, buffer.ndim, buffer.suboffsets = size, dim, NULL
    buffer.format = <char*>format if asks(flags, PyBUF_FORMAT) else NULL
    try:
        check_request(buffer, flags)
    except BaseException:
        PyMem_Free(description)
        raise
    if not (dim and asks(flags, PyBUF_STRIDES)):
        buffer.strides = NULL
    if not (dim and asks(flags, PyBUF_ND)):
        buffer.shape = NULL
    if not asks(flags, PyBUF_ND):
        buffer.ndim = 1
    Py_INCREF(pin)
    description.pin, buffer.internal, buffer.obj = <PyObject*>pin, description, tensor
    return 0


cdef void release_buffer(Py_buffer* buffer) noexcept:
    cdef PyObject* pin = (<Description*>buffer.internal).pin
    PyMem_Free(buffer.internal)
    Py_DECREF(<object>pin)


c10._tensor.get_buffer = get_buffer
c10._tensor.release_buffer = release_buffer
