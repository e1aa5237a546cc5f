"""Elements as Python values. Every read of a tensor's data is an op, so that modes see it."""

from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, Element, is_differentiable, itemsize
from c10.guts.geometry cimport Geometry
from c10.guts.scalar cimport PyComplex_CheckExact, load_scalar, pack_scalar
from c10.guts.storage cimport ADDRESSED
from c10.guts.tensor_impl cimport TensorImpl, data_of, load_geometry, shape_of
from c10.op.dispatch cimport FUNCTION, METHOD, Op, dispatch
from c10.op.registry cimport backend_of
from c10.op.state cimport open_modes

from c10._tensor import fill_slot, install
from c10.op.declare import CONSTANT, composite, declarer
from c10.op.registry import host_device
from c10.op.roles import Memory

reader = declarer(Op, forms=METHOD, derivative=CONSTANT, dynamic=True, any_dtype=True)


cdef object only_element(TensorImpl impl, str op):
    cdef Element element
    if impl.numel != 1:
        raise RuntimeError(f"{op}: expected a tensor of one element, got shape {shape_of(impl)}")
    impl.storage.read(impl.offset * itemsize(impl.dtype), &element, itemsize(impl.dtype))
    return pack_scalar(load_scalar(&element, impl.dtype))


def _one_element(make, n):
    return (make(1),)


@reader(sample=_one_element)
def item(input: Tensor) -> Number:
    """The value of a tensor of one element."""
    return only_element(input.impl, "item")


cdef Op item_op = item


@reader(forms=FUNCTION | METHOD, operator="bool", sample=_one_element)
def is_nonzero(input: Tensor) -> bool:
    """Whether a tensor of one element is true."""
    return only_element(input.impl, "bool") != 0


cdef inline list flat_list(const char* data, int64_t count, int64_t stride, int dtype):
    cdef list values = PyList_New(count)
    cdef int64_t i
    for i in range(count):
        value = pack_scalar(load_scalar(data + i * stride * itemsize(dtype), dtype))
        Py_INCREF(value)
        PyList_SET_ITEM(values, i, value)
    return values


cdef object nested_list(const char* data, const Geometry* geometry, int dim, int dtype):
    if dim == geometry.dim:
        return pack_scalar(load_scalar(data, dtype))
    cdef int64_t i, count = geometry.sizes[dim], stride = geometry.strides[dim]
    if dim + 1 == geometry.dim:
        if dtype == DType.FLOAT32:  # as a constant, which takes every test out of the loop
            return flat_list(data, count, stride, DType.FLOAT32)
        return flat_list(data, count, stride, dtype)
    cdef list values = PyList_New(count)
    for i in range(count):
        value = nested_list(data + i * stride * itemsize(dtype), geometry, dim + 1, dtype)
        Py_INCREF(value)
        PyList_SET_ITEM(values, i, value)
    return values


@reader
def tolist(input: Tensor) -> object:
    """The elements as nested lists of Python numbers."""
    cdef Geometry geometry
    if not backend_of(input.impl).is_host:
        input = input.to(host_device())
    load_geometry(&geometry, input.impl)
    return nested_list(data_of(input.impl), &geometry, 0, input.impl.dtype)


@reader(forms=0)
def expose(input: Tensor) -> None:
    """Announce that a tensor's memory is about to be read or written outside any op."""


@composite(forms=METHOD, role=Memory())
def data_ptr(input: Tensor) -> int:
    """The address of the first element, or 0 if there is none or its device has no addresses."""
    address = unsafe_address(input)
    input.impl.storage.marks |= ADDRESSED
    return address


def unsafe_address(Tensor input not None) -> int:
    """`data_ptr`, for a caller that never writes through it while ops on the tensor may wait."""
    expose(input)
    if not input.impl.numel or data_of(input.impl) != NULL:
        return <size_t>data_of(input.impl) if input.impl.numel else 0
    start = backend_of(input.impl).address_of(input)
    return start and start + input.impl.offset * itemsize(input.impl.dtype)


cdef object as_python_number(Tensor tensor, str op):
    if tensor.impl.numel != 1:
        raise ValueError(f"{op}: expected a tensor of one element, got shape {tuple(tensor.shape)}")
    if not open_modes and backend_of(tensor.impl).is_host:
        return only_element(tensor.impl, op)
    cdef PyObject* arg = <PyObject*>tensor
    return dispatch(item_op, &arg)


cdef inline object as_real_number(Tensor tensor, str op):
    value = as_python_number(tensor, op)
    if not PyComplex_CheckExact(value):
        return value
    if value.imag:
        raise RuntimeError(f"{op}: expected a value with no imaginary part, got {value}")
    return value.real


def _as_complex(Tensor tensor not None):
    return type(1j)(as_python_number(tensor, "complex"))


def _as_int(Tensor tensor not None) -> int:
    return int(as_real_number(tensor, "int"))


def _as_float(Tensor tensor not None):
    value = as_real_number(tensor, "float")
    return value if type(value) is float else float(value)


def _as_index(Tensor tensor not None) -> int:
    if tensor.impl.numel != 1 or is_differentiable(tensor.impl.dtype):
        raise TypeError(
            f"index: expected an integer tensor of one element, got {tensor.dtype} of shape "
            f"{tuple(tensor.shape)}"
        )
    return int(item(tensor))


fill_slot("int", _as_int)
fill_slot("float", _as_float)
fill_slot("index", _as_index)
install("__complex__", _as_complex)
