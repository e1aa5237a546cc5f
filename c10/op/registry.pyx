"""Devices and the backends behind them."""

from cpython.ref cimport Py_INCREF

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport defined_impl, wrap
from c10.guts.cpython cimport steal
from c10.guts.dtype cimport dtype as dtype_object, dtype_of, itemsize
from c10.guts.geometry cimport (
    Span, count_elements, int_tuple, measure_span, mul_overflows, order_by_stride,
    set_dense_strides,
)
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport dim_of, new_impl, sizes_of, strides_of, unsafe_new_dense_impl
from c10.guts.type_id cimport UNDEFINED_ID
from c10.op.state cimport open_inference_scopes, thread_state

import sys
from importlib import import_module

from c10.guts.dtype import dtypes as all_dtypes

backends = [None]
off_fast_path[UNDEFINED_ID] = True
cdef dict backends_by_name = {}  # of several devices with one name, the current one
cdef dict by_index = {}
cdef dict optional = {}  # the module of each device that another package may provide instead
cdef dict announced = {}  # the module that registers each device
cdef dict loading = {}  # the same, while it is being imported
cdef str host_name = None
cdef device default_device = None
cdef BackendBase default_backend = None
cdef list outer_devices = []


cdef class device:
    """Where a tensor lives: `device(name)`, `device("name:0")` or `device(name, 0)`."""

    def __cinit__(self, type, index=None):
        if isinstance(type, device):
            type = str(type)
        if not isinstance(type, str):
            raise TypeError(f"device: expected a device or its name, got {type!r}")
        name, colon, number = type.partition(":")
        if not name.isidentifier() or colon and (index is not None or not number.isdecimal()):
            raise RuntimeError(f"device: expected 'name' or 'name:index', got {type!r}")
        if index is not None and not (isinstance(index, int) and index >= 0):
            raise RuntimeError(f"device: expected an index of zero or more, got {index!r}")
        self.type, self.index = name, int(number) if colon else index

    def __eq__(self, other):
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self):
        return hash((self.type, self.index))

    def __str__(self):
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self):
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __reduce__(self):
        return device, (self.type, self.index)

    def __enter__(self):
        """Be the default device, of the whole process, until the block ends."""
        outer_devices.append(default_device)
        set_default_device(self)
        return self

    def __exit__(self, *exception):
        set_default_device(outer_devices.pop())


cdef device as_device(name):
    if isinstance(name, device):
        return <device>name
    backend = backends_by_name.get(name) if type(name) is str else None
    return device(name) if backend is None else <device?>backend.device


cdef class BackendBase:
    """A device's storage and the type id that its kernels are registered under."""

    def __init__(
        self, str name not None, type_id, *, dtypes=None, index=None, type impl_type=TensorImpl
    ):
        check_new_name(name, index)
        if not issubclass(impl_type, TensorImpl):
            raise TypeError(f"Backend: expected a subclass of TensorImpl, got {impl_type}")
        backends.extend([None] * (type_id + 1 - len(backends)))
        if type_id <= 0 or backends[type_id] is not None:
            raise RuntimeError(f"Backend: expected a type id that is free, got {type_id!r}")
        self.name, self.device, self.is_host = name, device(name, index), name == host_name
        self.type_id, self.dense_id, self.impl_type = type_id, type_id, impl_type
        for dtype in all_dtypes.values() if dtypes is None else dtypes:
            self.dtypes_mask |= 1 << (<dtype_object?>dtype).code
        for dtype in all_dtypes.values():  # A complex tensor is stored and computed as its parts.
            if dtype.is_complex and self.supports(dtype.to_real()):
                self.dtypes_mask |= 1 << (<dtype_object>dtype).code
        backends[type_id] = by_index[name, index or 0] = self
        backends_by_name.setdefault(name, self)

    cdef Storage new_storage(self, int64_t nbytes, bint defer):
        raise NotImplementedError(f"backend {self.name!r} has no storage")

    def supports(self, dtype_object dtype not None) -> bool:
        """Whether this backend's tensors can have the dtype."""
        return self.dtypes_mask >> dtype.code & 1 != 0

    def device_count(self) -> int:
        """How many devices have this name."""
        return 1

    def address_of(self, tensor) -> int:
        """Where a tensor's storage starts in the device's memory, or 0 if it has no addresses."""
        return 0

    def dlpack_device(self):
        """DLPack's (device type, index) for this memory, or None if it can't be shared."""

    def fallback(self, op):
        """A kernel for an op that has none registered, or None to use the op's definition."""

    def intercept(self, op, args: tuple):
        """The result of an op on this backend's tensors, once `set_intercept_rank` is called."""
        raise NotImplementedError(f"backend {self.name!r} does not intercept ops")

    def show(self, tensor):
        """The repr of a tensor whose values can't be read as one array, or None for the usual."""

    def set_intercept_rank(self, unsigned int rank) -> None:
        """Send every op on this backend's tensors to `intercept`, before modes. Zero stops that."""
        self.intercept_rank, off_fast_path[self.dense_id] = rank, rank > 0 or not self.dense_id


def check_new_name(name: str, index=None) -> None:
    """Raise unless a new backend may take this name."""
    if not name.isidentifier():
        raise ValueError(f"Backend: expected a name that is an identifier, got {name!r}")
    if (name, index or 0) in by_index or name in announced and announced[name] not in sys.modules:
        raise RuntimeError(f"Backend: expected a new device name, got {name!r}, which is taken")


def announce_backend(name: str, module: str, *, host: bool = False, yields: bool = False) -> None:
    """Say which module registers a device, to be imported when the device is first named."""
    global host_name
    (optional if yields else announced)[name] = module
    if host:
        host_name = name
        set_default_device(name)


def announced_backends() -> list:
    """The names of the devices that come with c10, loaded or not."""
    return [*announced, *optional]


def host_device() -> device:
    """The device whose memory this process can address."""
    return device(host_name)


def get_default_device() -> device:
    """The device that factories use when given none."""
    return default_device


def set_default_device(device) -> None:
    """Set the device that factories use when given none. None restores the host."""
    global default_device, default_backend
    default_device, default_backend = as_device(host_name if device is None else device), None


def loaded_backends() -> dict:
    """The backends registered so far, by name."""
    return dict(backends_by_name)


def all_backends() -> list:
    """The backend of every device so far, those that are not current included."""
    return list(by_index.values())


cpdef BackendBase find_backend(name):
    global default_backend
    if name is None:
        if default_backend is not None:
            return default_backend
        asked = default_device
        found = find_backend(asked)
        if not loading and asked is default_device:
            default_backend = found
        return found
    if isinstance(name, BackendBase):
        return <BackendBase>name
    cdef device wanted = as_device(name)
    if wanted.type not in backends_by_name or loading:
        load_backend(wanted.type)
    cdef BackendBase backend = backends_by_name[wanted.type]
    return backend if wanted.index is None or wanted is backend.device else sibling(backend, wanted)


cdef BackendBase sibling(BackendBase backend, device wanted):
    key = wanted.type, wanted.index
    if key not in by_index:
        if wanted.index >= (count := backend.device_count()):
            raise RuntimeError(f"device: expected an index below {count}, got '{wanted}'")
        backend.make_device(wanted.index)
    return by_index[key]


def set_current_device(BackendBase backend not None) -> None:
    """Make the backend's name, without an index, stand for it."""
    global default_backend
    backends_by_name[backend.name], default_backend = backend, None


cdef int load_backend(str name) except -1:
    # A backend is registered before its kernels are, so other threads wait on its module's import.
    if name in loading:
        import_module(loading[name])
    if name in backends_by_name:
        return 0
    entry = None if name in announced else entry_point(name)
    loading[name] = (announced | optional)[name] if entry is None else entry.module
    try:
        loaded = import_module(loading[name]) if entry is None else entry.load()
        if name not in backends_by_name and callable(loaded):
            loaded()
    finally:
        loading.pop(name, None)
    if name not in backends_by_name:
        raise RuntimeError(f"device: expected {loaded!r} to add a backend {name!r}, got none")
    return 0


cdef object entry_point(str name):
    from importlib.metadata import entry_points
    installed = entry_points(group="c10.backends")
    if name not in installed.names:
        if name in optional:
            return None
        known = sorted({*backends_by_name, *announced, *optional, *installed.names})
        raise RuntimeError(f"device: expected one of {', '.join(known)}, got {name!r}")
    return installed[name]


def backend_of_tensor(Tensor tensor not None) -> BackendBase:
    """The backend that holds a tensor."""
    return backend_of(defined_impl(tensor, "device"))


def device_of(Tensor tensor not None) -> device:
    """Where a tensor lives."""
    return backend_of(defined_impl(tensor, "device")).device


cdef int refuse_sizes(const int64_t* sizes, int dim, str op) except -1:
    raise RuntimeError(
        f"{op}: expected sizes of zero or more whose bytes can be counted in 64 bits, "
        f"got {int_tuple(sizes, dim)}"
    )


cdef inline Storage storage_for(BackendBase backend, int dtype, int64_t nbytes, bint defer, str op):
    if not backend.dtypes_mask >> dtype & 1:
        raise TypeError(
            f"{op}: expected a dtype that device {backend.name!r} has, got {dtype_of(dtype)}"
        )
    return backend.new_storage(nbytes, defer)


cdef TensorImpl allocate_strided(
    BackendBase backend, int dtype, const Geometry* geometry, bint defer, str op
):
    cdef int64_t numel = count_elements(geometry.sizes, geometry.dim), nbytes = 0
    cdef Span span
    if numel < 0 or numel and (
        not measure_span(geometry.sizes, geometry.strides, geometry.dim, geometry.offset, &span)
        or mul_overflows(span.high, itemsize(dtype), &nbytes)
    ):
        refuse_sizes(geometry.sizes, geometry.dim, op)
    cdef Storage storage = storage_for(backend, dtype, nbytes, defer, op)
    cdef TensorImpl impl = new_impl(
        backend.impl_type, backend.dense_id, dtype, storage, geometry, op
    )
    impl.inference = open_inference_scopes and thread_state().inference
    return impl


cdef PyObject* new_dense_impl(
    BackendBase backend, int dtype, const int64_t* sizes, int dim, str op
) except NULL:
    cdef int64_t own_sizes[MAX_DIMS]  # an allocator may run code that changes the caller's
    cdef int64_t nbytes = count_elements(sizes, dim)
    cdef int i
    if nbytes < 0 or mul_overflows(nbytes, itemsize(dtype), &nbytes):
        refuse_sizes(sizes, dim, op)
    for i in range(dim):
        own_sizes[i] = sizes[i]
    cdef Storage storage = storage_for(backend, dtype, nbytes, False, op)
    cdef TensorImpl impl = unsafe_new_dense_impl(
        backend.impl_type, backend.dense_id, dtype, storage, own_sizes, dim
    )
    Py_INCREF(impl)
    return <PyObject*>impl


cdef Tensor allocate_dense(BackendBase backend, int dtype, const int64_t* sizes, int dim, str op):
    cdef PyObject* impl = NULL if backend.reuse == NULL else backend.reuse(dtype, sizes, dim)
    if impl == NULL:
        impl = new_dense_impl(backend, dtype, sizes, dim, op)
    (<TensorImpl>impl).inference = open_inference_scopes and thread_state().inference
    return wrap(<TensorImpl>steal(impl))


cdef Tensor allocate(BackendBase backend, int dtype, Geometry* geometry, str op):
    set_dense_strides(geometry)
    return allocate_dense(backend, dtype, geometry.sizes, geometry.dim, op)


cdef Tensor allocate_like(TensorImpl model, int dtype, str op):
    return allocate_dense(backend_of(model), dtype, sizes_of(model), dim_of(model), op)


cdef void set_strides_like(Geometry* geometry, TensorImpl model) noexcept:
    cdef const int64_t* strides = strides_of(model)
    cdef int order[MAX_DIMS]
    cdef int64_t stride = 1
    cdef int i
    set_dense_strides(geometry)
    for i in range(geometry.dim):
        if model.contiguous or strides[i] == 0 and geometry.sizes[i] > 1:
            return  # an expanded tensor has no order to keep
    order_by_stride(strides, geometry.dim, order)
    for i in range(geometry.dim - 1, -1, -1):
        geometry.strides[order[i]] = stride
        stride *= max(geometry.sizes[order[i]], 1)
