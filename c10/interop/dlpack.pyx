"""DLPack 1.x in both directions, with versioned and legacy capsules."""

cimport cython
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_SetName
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from c10._tensor cimport Tensor, defined_impl
from c10.guts.dtype cimport (
    DTYPE_COUNT, UINT8, DType, dtype_of, is_complex, is_floating, is_signed, itemsize,
)
from c10.guts.geometry cimport (
    Geometry, count_elements, insert_dim, mul_overflows, set_dense_strides,
)
from c10.guts.small_vector cimport MAX_DIMS
from c10.interop.borrowing cimport adopt
from c10.interop.dlpack_abi cimport (
    BFLOAT, BOOL, COMPLEX, CPU, CUDA, CUDA_HOST, FLOAT, FLOAT8_E4M3FN, FLOAT8_E5M2, INT, IS_COPIED,
    MAJOR_VERSION, MINOR_VERSION, READ_ONLY, ROCM_HOST, UINT, DLManagedTensor,
    DLManagedTensorVersioned, DLTensor,
)
from c10.interop.lending cimport Pin, export
from c10.op.registry cimport as_device, backend_of, find_backend

from c10.op.registry import all_backends

cdef extern from "Python.h":
    """
    #if PY_VERSION_HEX < 0x030d0000
    #define Py_IsFinalizing _Py_IsFinalizing
    #endif
    """
    bint Py_IsFinalizing() nogil
    bint Py_IsInitialized() nogil
    object PyCapsule_New(void* pointer, const char* name, void (*destructor)(PyObject*) noexcept)
    bint is_capsule "PyCapsule_IsValid"(PyObject* capsule, const char* name)
    void* capsule_pointer "PyCapsule_GetPointer"(PyObject* capsule, const char* name)

cdef const char* VERSIONED = b"dltensor_versioned"
cdef const char* LEGACY = b"dltensor"
cdef tuple VERSION = (MAJOR_VERSION, MINOR_VERSION)


cdef uint8_t type_code(int dtype) noexcept:
    if is_complex(dtype):
        return COMPLEX
    if is_floating(dtype) and itemsize(dtype) == 1:
        return FLOAT8_E5M2 if dtype == DType.FLOAT8_E5M2 else FLOAT8_E4M3FN
    if is_floating(dtype):
        return BFLOAT if dtype == DType.BFLOAT16 else FLOAT
    return BOOL if dtype == DType.BOOL else INT if is_signed(dtype) else UINT


# Export

cdef union Managed:
    DLManagedTensor legacy
    DLManagedTensorVersioned versioned


cdef struct Export:
    Managed managed
    PyObject* pin
    int64_t numbers[1]  # the shape, then the strides


cdef void drop_pin(PyObject* pin) noexcept with gil:
    Py_DECREF(<object>pin)


cdef void delete_exported(void* exported) noexcept nogil:
    # A consumer may call this from any thread, and even after the interpreter has shut down.
    if Py_IsInitialized() and not Py_IsFinalizing():
        drop_pin((<Export*>exported).pin)
    free(exported)


cdef void delete_legacy(DLManagedTensor* managed) noexcept nogil:
    delete_exported(managed)


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    delete_exported(managed)


cdef void delete_unless_imported(PyObject* capsule) noexcept:
    if is_capsule(capsule, VERSIONED):
        delete_exported(capsule_pointer(capsule, VERSIONED))
    elif is_capsule(capsule, LEGACY):
        delete_exported(capsule_pointer(capsule, LEGACY))


cdef bint runs_backwards(Geometry* geometry) noexcept:
    """Whether any stride is negative, after setting to 1 those that can't matter."""
    cdef bint found = False, empty = count_elements(geometry.sizes, geometry.dim) == 0
    for i in range(geometry.dim):
        if geometry.strides[i] < 0 and (empty or geometry.sizes[i] == 1):
            geometry.strides[i] = 1
        found |= geometry.strides[i] < 0
    return found


cdef object give(
    Tensor tensor, bint versioned, copy, bint copied=False, bint to_c10=False, stream=None
):
    cdef Geometry geometry
    cdef int device_type = CPU, device_id = 0
    if not backend_of(defined_impl(tensor, "__dlpack__")).is_host:
        device_type, device_id = dlpack_device(tensor)
    cdef Pin pin = export(tensor, &geometry, "__dlpack__", BufferError, device_type != CPU)
    # DLPack has signed strides, but PyTorch aborts the process on a negative one.
    if not to_c10 and runs_backwards(&geometry) or copy and not copied:
        if copy is False:
            raise BufferError(
                f"__dlpack__: expected no negative strides with copy=False, got {tensor.stride()}; "
                "numpy() and memoryview() share such a tensor"
            )
        dense = tensor.new_empty(tensor.shape).copy_(tensor)
        return give(dense, versioned, copy, True, False, stream)
    if device_type != CPU:
        backend_of(tensor.impl).lend(tensor, stream)
    cdef size_t nbytes = geometry.dim * sizeof(int64_t)
    if pin.storage.readonly and not versioned:
        raise BufferError(
            "__dlpack__: expected max_version=(1, 0) or later for read-only memory, which a legacy "
            "capsule cannot mark"
        )
    cdef Export* exported = <Export*>malloc(sizeof(Export) + 2 * nbytes)
    if exported == NULL:
        raise MemoryError
    cdef int64_t* shape = exported.numbers
    memcpy(shape, geometry.sizes, nbytes)
    memcpy(shape + geometry.dim, geometry.strides, nbytes)
    cdef DLTensor described = DLTensor(
        pin.data, device_type, device_id, geometry.dim, type_code(pin.dtype),
        8 * itemsize(pin.dtype), 1, shape, shape + geometry.dim, 0,
    )
    if not count_elements(geometry.sizes, geometry.dim):
        described.data = NULL
    cdef int flags = READ_ONLY * pin.storage.readonly | IS_COPIED * copied
    if versioned:
        exported.managed.versioned = DLManagedTensorVersioned(
            MAJOR_VERSION, MINOR_VERSION, exported, delete_versioned, flags, described
        )
    else:
        exported.managed.legacy = DLManagedTensor(described, exported, delete_legacy)
    Py_INCREF(pin)
    exported.pin = <PyObject*>pin
    try:
        return PyCapsule_New(exported, VERSIONED if versioned else LEGACY, delete_unless_imported)
    except MemoryError:
        delete_exported(exported)
        raise


def dlpack(Tensor self not None, *, stream=None, max_version=None, dl_device=None, copy=None):
    """A DLPack capsule on this tensor's memory: a versioned one if `max_version` allows."""
    cdef bint moved = False
    copy = None if copy is None else bool(copy)
    backend = backend_of(defined_impl(self, "__dlpack__"))
    if not backend.is_host and (dl_device is None or tuple(dl_device) != (CPU, 0)):
        if dl_device is not None and tuple(dl_device) != dlpack_device(self):
            raise BufferError(f"__dlpack__: expected its own device or the CPU, got {dl_device}")
        versioned = max_version is not None and max_version[0] >= MAJOR_VERSION
        return give(self, versioned, copy, False, False, stream)
    if stream is not None and stream != -1:
        raise BufferError(f"__dlpack__: expected no stream for CPU memory, got {stream!r}")
    if dl_device is not None:
        if tuple(dl_device) != (CPU, 0):
            raise BufferError(f"__dlpack__: expected the CPU, (1, 0), as device, got {dl_device}")
        if copy is not False and self.device.type != "cpu":
            self, moved = self.cpu(), True
    return give(self, max_version is not None and max_version[0] >= MAJOR_VERSION, copy, moved)


def dlpack_device(Tensor self not None) -> tuple:
    """DLPack's device type and index for this tensor."""
    backend = backend_of(defined_impl(self, "__dlpack_device__"))
    if (found := (CPU, 0) if backend.is_host else backend.dlpack_device()) is None:
        raise BufferError(
            f"__dlpack_device__: expected a CPU tensor, or one on a device that can share its "
            f"memory, got one on {self.device}"
        )
    return tuple(found)


def to_dlpack(Tensor tensor not None):
    """A legacy DLPack capsule on a tensor's memory, to be consumed once."""
    return dlpack(tensor.detach())


# Import

@cython.final
cdef class Imported:
    """A producer's tensor. Its deleter is called when the storage that borrows it is freed."""

    cdef DLManagedTensor* legacy
    cdef DLManagedTensorVersioned* versioned

    def __dealloc__(self):
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)


cdef int read_description(const DLTensor* described, Geometry* geometry) except -1:
    """Fill the geometry and return the dtype."""
    cdef int i
    if not 0 <= described.ndim <= MAX_DIMS or (described.ndim and described.shape == NULL):
        raise BufferError(
            f"from_dlpack: expected the sizes of up to {MAX_DIMS} dimensions, got {described.ndim}"
        )
    geometry.dim = described.ndim
    for i in range(geometry.dim):
        geometry.sizes[i] = described.shape[i]
    set_dense_strides(geometry)
    for i in range(geometry.dim if described.strides != NULL else 0):
        geometry.strides[i] = described.strides[i]
    if described.data == NULL and count_elements(geometry.sizes, geometry.dim):
        raise BufferError("from_dlpack: expected the address of the elements, got none")
    for i in range(<int>DTYPE_COUNT):
        if described.code == type_code(i) and described.bits == 8 * itemsize(i):
            if described.lanes == 1:
                return i
    raise BufferError(
        f"from_dlpack: expected one of c10's dtypes, got type code {described.code} with "
        f"{described.bits} bits and {described.lanes} lanes"
    )


cdef Tensor copy_unaligned(Imported source, char* data, int dtype, Geometry* geometry):
    """Read each element as a row of bytes, which need no alignment."""
    cdef bint fits = geometry.dim < MAX_DIMS
    for i in range(geometry.dim):
        fits &= not mul_overflows(geometry.strides[i], itemsize(dtype), &geometry.strides[i])
    if not fits:
        raise BufferError("from_dlpack: expected aligned elements, got unaligned ones")
    insert_dim(geometry, geometry.dim, itemsize(dtype), 1)
    rows = adopt(source, data, UINT8, geometry, True, "from_dlpack")
    return rows.new_empty(rows.shape).copy_(rows).view(dtype_of(dtype)).squeeze(-1).detach()


cdef object backend_for(int device_type, int device_id):
    """The backend of a DLPack device, or None for host memory."""
    if device_type in (CPU, CUDA_HOST, ROCM_HOST):
        return None
    for backend in all_backends():
        if backend.dlpack_device() == (device_type, device_id):
            return backend
    wanted = "from_dlpack: expected host memory or that of one of c10's devices, got device type"
    if device_type != CUDA:
        raise BufferError(f"{wanted} {device_type}")
    try:
        return find_backend(f"cuda:{device_id}")
    except RuntimeError as error:
        raise BufferError(f"{wanted} {device_type}: {error}") from None


cdef Tensor on_device(backend, Tensor layout, Imported source, size_t data, bint readonly):
    """`layout` is a host tensor that claims to be at `data`, and only has its geometry read."""
    cdef int64_t size = layout.element_size(), offset = layout.storage_offset()
    if data % size:
        raise BufferError("from_dlpack: expected aligned elements, got unaligned ones")
    memory = backend.borrow(data - offset * size, layout.impl.storage.nbytes, source, readonly)
    return memory.view(layout.dtype).as_strided(layout.shape, layout.stride(), offset).detach()


cdef Tensor take(capsule, copy):
    cdef Imported source = Imported.__new__(Imported)
    cdef DLTensor* described
    cdef int flags = 0
    # Renaming the capsule makes its tensor ours to delete, whether or not we can use it.
    if is_capsule(<PyObject*>capsule, VERSIONED):
        source.versioned = <DLManagedTensorVersioned*>capsule_pointer(<PyObject*>capsule, VERSIONED)
        PyCapsule_SetName(capsule, b"used_dltensor_versioned")
        if source.versioned.major != MAJOR_VERSION:
            raise BufferError(f"from_dlpack: expected DLPack 1.x, got {source.versioned.major}.x")
        described, flags = &source.versioned.tensor, source.versioned.flags
    elif is_capsule(<PyObject*>capsule, LEGACY):
        source.legacy = <DLManagedTensor*>capsule_pointer(<PyObject*>capsule, LEGACY)
        PyCapsule_SetName(capsule, b"used_dltensor")
        described = &source.legacy.tensor
    else:
        raise RuntimeError(
            "from_dlpack: expected an object with __dlpack__, or a DLPack capsule that has not "
            f"been consumed, got {capsule!r:.80}"
        )

    cdef Geometry geometry
    backend = backend_for(described.device_type, described.device_id)
    cdef int dtype = read_description(described, &geometry)
    cdef char* data = <char*>(<size_t>described.data + described.byte_offset)
    cdef bint is_unaligned = backend is None and <size_t>data % itemsize(dtype)
    if is_unaligned and count_elements(geometry.sizes, geometry.dim):
        if copy is False:
            raise BufferError("from_dlpack: expected aligned elements to share, got unaligned ones")
        return copy_unaligned(source, data, dtype, &geometry)
    tensor = adopt(source, data, dtype, &geometry, flags & READ_ONLY, "from_dlpack")
    if backend is not None:
        tensor = on_device(backend, tensor, source, <size_t>data, flags & READ_ONLY)
    return tensor.clone() if copy else tensor


cdef object ask(producer, bint to_host, copy):
    if isinstance(producer, Tensor) and producer.defined() and producer.device.type == "cpu":
        return give(producer, True, None, False, True)
    device = (CPU, 0) if to_host else None
    try:  # For a device, None asks that its default stream wait for the data.
        if device is None and copy is None:
            return producer.__dlpack__(stream=None, max_version=VERSION)
        return producer.__dlpack__(stream=None, max_version=VERSION, dl_device=device, copy=copy)
    except TypeError:  # a producer from before these keywords
        return producer.__dlpack__()


def from_dlpack(ext_tensor, *, device=None, copy=None) -> Tensor:
    """A tensor on the memory of an object that has `__dlpack__`, or of a capsule.

    `copy=True` always copies, `copy=False` never does, and None does only if it must.
    """
    copy = None if copy is None else bool(copy)
    cdef bint moves = device is not None and as_device(device).type != "cpu"
    if moves and hasattr(ext_tensor, "__dlpack_device__"):
        if tuple(ext_tensor.__dlpack_device__()) == find_backend(device).dlpack_device():
            moves, device = False, None
    if device is None and isinstance(ext_tensor, Tensor) and ext_tensor.device.type != "cpu":
        dlpack(ext_tensor, stream=-1)  # for its checks; on one storage, ops can see the overlap
        return ext_tensor.clone() if copy else ext_tensor.detach()
    if moves and copy is False:
        raise ValueError(f"from_dlpack: expected to be allowed a copy to reach {device}")
    if not PyCapsule_CheckExact(ext_tensor) and hasattr(ext_tensor, "__dlpack__"):
        ext_tensor = ask(ext_tensor, device is not None, copy)
    return take(ext_tensor, None).to(device) if moves else take(ext_tensor, copy)
