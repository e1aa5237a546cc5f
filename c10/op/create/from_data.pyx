"""Tensors made from numbers, nested sequences and arrays."""

from cpython.buffer cimport PyObject_CheckBuffer
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Check
from libc.stdint cimport int64_t
from libc.string cimport memset

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.cpython cimport items_of
from c10.guts.dtype cimport (
    DType, default_float, dtype as dtype_object, dtype_of, is_complex, is_differentiable, itemsize,
    promote,
)
from c10.guts.geometry cimport Geometry, int_tuple
from c10.guts.scalar cimport (
    PyComplex_CheckExact, Scalar, real_scalar, scalar_fits, store_scalar, unpack_scalar,
)
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport data_of, dim_of, shape_of
from c10.op.binding cimport as_number, read_array
from c10.op.dispatch cimport FACTORY, FUNCTION, METHOD
from c10.op.promotion cimport dtype_of_number
from c10.op.registry cimport BackendBase, allocate, find_backend
from c10.op.state cimport open_modes
from c10.op.tensor.copy cimport check_fits

from c10._tensor import fill_slot
from c10.guts.size import Size
from c10.op.declare import composite, ops
from c10.op.registry import host_device
from c10.op.state import announce


cdef struct Filling:
    char* at
    int dtype
    bint inferring  # an element that needs a wider dtype widens `dtype` and stops the filling
    Geometry geometry
    char* start
    PyObject* later  # NULL, or a list for the tensors that ops are to copy in, with their positions


cdef inline bint is_python_number(value) noexcept:
    return type(value) is float or type(value) is int or type(value) is bool or (
        PyComplex_CheckExact(value)
    )


cdef inline object as_node(value):
    """Part of the data as a Python number, a sequence or a tensor."""
    if is_python_number(value) or isinstance(value, (list, tuple)):
        return value
    return as_other_node(value)


cdef object as_other_node(value):
    if isinstance(value, Tensor):  # as in PyTorch, one of a single element counts as a number
        is_number = (<Tensor>value).impl.numel == 1 and dim_of((<Tensor>value).impl)
        return value.detach().view(()) if is_number else value
    node = read_array(value)
    if node is None:
        node = as_number(value)
    if node is None and PySequence_Check(value) and not isinstance(value, str):
        node = value
    if node is None:
        error = TypeError if isinstance(value, str) else RuntimeError
        raise error(f"tensor: expected numbers or sequences of them, got {type(value).__name__}")
    return node


cdef inline int64_t add_dim(Geometry* geometry, int64_t size) except -1:
    if geometry.dim == MAX_DIMS:
        raise ValueError(f"tensor: expected data nested at most {MAX_DIMS} deep, got more")
    geometry.sizes[geometry.dim] = size
    geometry.dim += 1
    return size


cdef int survey(data, Filling* filling) except -1:
    """Take the shape, and a first guess at the dtype, from the first element at each depth."""
    cdef Geometry* geometry = &filling.geometry
    geometry.dim = 0
    while True:
        data = as_node(data)
        if is_python_number(data):
            return dtype_of_number(data)
        if isinstance(data, Tensor):
            for size in data.shape:
                add_dim(geometry, size)
            return (<Tensor>data).impl.dtype
        if not add_dim(geometry, len(data)):
            return default_float
        data = data[0]


cdef inline bint widens(Filling* filling, int dtype) noexcept:
    if not filling.inferring or <int>promote(filling.dtype, dtype) == filling.dtype:
        return False
    filling.dtype = promote(filling.dtype, dtype)
    return True


cdef inline bint put_number(number, Filling* filling) except -1:
    cdef Scalar scalar
    if widens(filling, dtype_of_number(number)):
        return False
    if PyComplex_CheckExact(number):
        if not is_complex(filling.dtype) and filling.dtype != DType.BOOL:
            raise TypeError(
                f"tensor: expected real numbers for {dtype_of(filling.dtype)}, got {number}"
            )
        unpack_scalar(number, &scalar)
    elif is_differentiable(filling.dtype):
        scalar = real_scalar(number)
    else:
        try:
            unpack_scalar(number, &scalar)
        except OverflowError:
            raise ValueError(
                "tensor: expected integers that fit 64 bits, got a larger"
            ) from None
        if not scalar_fits(scalar, filling.dtype):
            check_fits(number, filling.dtype, "tensor")
    store_scalar(filling.at, filling.dtype, scalar)
    filling.at += itemsize(filling.dtype)
    return True


cdef int refuse_shape(Filling* filling, int depth, found) except -1:
    wanted = int_tuple(filling.geometry.sizes + depth, filling.geometry.dim - depth)
    raise ValueError(f"tensor: expected an element of shape {wanted} at depth {depth}, got {found}")


cdef bint put_tensor(Tensor tensor, Filling* filling, int depth) except -1:
    cdef Scalar scalar
    if widens(filling, tensor.impl.dtype):
        return False
    if depth == filling.geometry.dim and not dim_of(tensor.impl) and not open_modes:
        if tensor.impl.dtype == filling.dtype:
            unpack_scalar(tensor.item(), &scalar)
            store_scalar(filling.at, filling.dtype, scalar)
            filling.at += itemsize(filling.dtype)
            return True
    wanted = int_tuple(filling.geometry.sizes + depth, filling.geometry.dim - depth)
    # A private copy, so that no other thread can change it between the check and the read.
    tensor = tensor.detach().to(host_device(), dtype_of(filling.dtype), copy=True).contiguous()
    if shape_of(tensor.impl) != wanted:
        refuse_shape(filling, depth, f"one of shape {shape_of(tensor.impl)}")
    cdef int64_t nbytes = tensor.impl.numel * itemsize(filling.dtype)
    if filling.later != NULL:
        position = (filling.at - filling.start) // itemsize(filling.dtype)
        (<list>filling.later).append((position, tensor.view(-1)))
        memset(filling.at, 0, nbytes)
    else:
        ops.expose(tensor)
        tensor.impl.storage.read(0, filling.at, nbytes)
    filling.at += nbytes
    return True


cdef inline Py_ssize_t put_floats(list row, Filling* filling) noexcept:
    """Fast path: store a row's leading Python floats as float32, and return how many they are."""
    cdef PyObject** items = items_of(<PyObject*>row)
    cdef float* into = <float*>filling.at
    cdef Py_ssize_t count = 0, length = len(row)
    if filling.dtype != DType.FLOAT32 or filling.inferring and default_float != DType.FLOAT32:
        return 0
    while count < length and type(<object>items[count]) is float:
        into[count] = <float>PyFloat_AS_DOUBLE(<object>items[count])
        count += 1
    filling.at += count * sizeof(float)
    return count


cdef bint put(data, Filling* filling, int depth) except -1:
    """Store the elements in order. False if the dtype had to widen."""
    cdef bint innermost = depth + 1 == filling.geometry.dim
    cdef Py_ssize_t i
    data = as_node(data)
    if isinstance(data, Tensor):
        return put_tensor(<Tensor>data, filling, depth)
    if is_python_number(data):
        if depth != filling.geometry.dim:
            refuse_shape(filling, depth, "a number")
        return put_number(data, filling)
    if depth == filling.geometry.dim or len(data) != filling.geometry.sizes[depth]:
        refuse_shape(filling, depth, f"a sequence of length {len(data)}")
    cdef bint is_list = type(data) is list
    cdef Py_ssize_t start = put_floats(<list>data, filling) if is_list and innermost else 0
    for i in range(start, filling.geometry.sizes[depth]):
        item = (<list>data)[i] if is_list and i < len(<list>data) else data[i]
        if innermost and is_python_number(item):
            if not put_number(item, filling):
                return False
        elif not put(item, filling, depth + 1):
            return False
    return True


cdef Tensor parse(data, dtype_object wanted, BackendBase backend, list later):
    cdef Filling filling
    cdef Tensor parsed
    cdef bytearray staged
    filling.dtype, filling.inferring = survey(data, &filling), wanted is None
    if wanted is not None:
        filling.dtype = wanted.code
    while True:
        parsed = allocate(backend, filling.dtype, &filling.geometry, "tensor")
        staged = None if backend.is_host else bytearray(parsed.impl.storage.nbytes)
        filling.at = data_of(parsed.impl) if staged is None else <char*>staged
        filling.start, filling.later = filling.at, NULL if later is None else <PyObject*>later
        if put(data, &filling, 0):
            break
        if later:
            later.clear()
    if staged:
        parsed.impl.storage.write(0, <char*>staged, len(staged))
    return parsed


cdef Tensor tensor_from(data, dtype_object dtype, device, bint copy):
    if isinstance(data, Tensor):
        return (data.detach() if copy else data).to(device, dtype, False, copy)
    cdef BackendBase backend = find_backend(device)
    array = None if is_python_number(data) or type(data) is list else read_array(data)
    if array is not None:
        copy = copy or open_modes and not dim_of((<Tensor>array).impl)  # as for a number, below
        return array.to(backend.device, dtype, False, copy)
    cdef list later = [] if open_modes else None  # so that a tracer follows tensors in the data
    cdef Tensor parsed = parse(data, dtype, backend, later)
    if later is None:
        return parsed
    # A dispatch mode did not see this tensor being made, and would mistake it for a constant that
    # outlives the call.
    announce("literal", parsed)
    parsed = parsed.to(backend.device, copy=True)
    for position, part in later:
        parsed.view(-1).narrow(0, position, len(part)).copy_(part)
    return parsed


def _nested_lists(make, n):
    return (make(n, n).tolist(),)


@composite(forms=FUNCTION | FACTORY, sample=_nested_lists)
def tensor(data, *, dtype: dtype | None = None, device: Device | None = None) -> Tensor:
    """A new tensor holding a copy of a number, a nested sequence, an array or a tensor."""
    return tensor_from(data, dtype, device, True)


@composite(forms=FUNCTION, sample=_nested_lists)
def as_tensor(data, dtype: dtype | None = None, device: Device | None = None) -> Tensor:
    """As `tensor`, but sharing the memory of a tensor or an array where it can."""
    return tensor_from(data, dtype, device, False)


cdef Tensor storage_as(storage, dtype):
    data = storage._bytes()
    return data if dtype is None or dtype is data.dtype else data.view(dtype)


@composite(forms=FUNCTION | FACTORY, sample=_nested_lists)
def asarray(
    obj, *, dtype: dtype | None = None, device: Device | None = None, copy: bool | None = None
) -> Tensor:
    """As `as_tensor`, or with `copy=True` as `tensor`. A buffer's bytes are read as `dtype`."""
    if hasattr(obj, "_anchor"):
        obj = storage_as(obj, dtype)
    elif PyObject_CheckBuffer(obj) and not hasattr(obj, "__array__"):
        obj = read_array(memoryview(obj).cast("B")).view(dtype or dtype_of(default_float))
    made = tensor_from(obj, dtype, device, copy is True)
    if copy is False and made is not obj and not made.impl.storage.borrowed:
        raise ValueError("asarray: expected data that can be shared, as copy=False, got other")
    return made


@composite(forms=METHOD | FACTORY, sample=lambda make, n: (make(1), *_nested_lists(make, n)))
def new_tensor(
    input: Tensor, data, *, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """As `tensor`, with this tensor's dtype and device."""
    return tensor_from(data, dtype or input.dtype, device or input.device, True)


def construct(dtype_object dtype not None, *args, device=None) -> Tensor:
    """The legacy constructors `Tensor(...)` and `LongTensor(...)`, given sizes or data."""
    if len(args) == 1 and hasattr(args[0], "_anchor"):
        return storage_as(args[0], dtype)
    if len(args) == 1 and not isinstance(args[0], Size) and as_number(args[0]) is None:
        return tensor_from(args[0], dtype, device, False)
    return ops.empty(*(args or (0,)), dtype=dtype, device=device)


fill_slot(
    "new", lambda *args, device=None: construct(dtype_of(default_float), *args, device=device)
)
