"""NumPy arrays in and out. NumPy is imported when the first of them is."""

from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Check

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DTYPE_COUNT, DTYPES, dtype as dtype_object, itemsize
from c10.guts.geometry cimport Geometry
from c10.interop.borrowing cimport adopt, strides_in_elements
from c10.interop.lending cimport Pin, export, stride_in_bytes
from c10.op.lent cimport mark_lent
from c10.op.state cimport thread_state

import sys

# `cimport numpy` would import it with this module.
cdef extern from *:
    """
    #define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
    #define NPY_TARGET_VERSION NPY_2_0_API_VERSION
    #include <numpy/arrayobject.h>
    """
    ctypedef struct PyArrayObject:
        pass
    ctypedef Py_ssize_t npy_intp
    enum: NPY_ARRAY_WRITEABLE, NPY_MAXDIMS, NPY_LONGLONG, NPY_NOTYPE, NPY_BOOL, NPY_UINT8, NPY_INT8
    enum: NPY_INT16, NPY_INT32, NPY_INT64, NPY_HALF, NPY_FLOAT32, NPY_FLOAT64
    enum: NPY_COMPLEX64, NPY_COMPLEX128, NPY_UINT16, NPY_UINT32, NPY_UINT64, NPY_ULONGLONG
    PyTypeObject PyArray_Type
    int _import_array() except -1
    bint PyArray_Check(object)
    int PyArray_TYPE(PyArrayObject*)
    int PyArray_NDIM(PyArrayObject*)
    npy_intp* PyArray_DIMS(PyArrayObject*)
    npy_intp* PyArray_STRIDES(PyArrayObject*)
    char* PyArray_BYTES(PyArrayObject*)
    bint PyArray_ISWRITEABLE(PyArrayObject*)
    bint PyArray_ISBYTESWAPPED(PyArrayObject*)
    int PyArray_SetBaseObject(PyArrayObject*, PyObject* stolen) except -1
    object PyArray_New(
        PyTypeObject* cls, int dim, npy_intp* sizes, int type_number, npy_intp* strides,
        void* data, int itemsize, int flags, PyObject* model,
    )

cdef object np = None
cdef int TYPE_NUMBERS[<int>DTYPE_COUNT]
for _dtype in DTYPES:
    TYPE_NUMBERS[<int>(<dtype_object>_dtype).code] = dict(
        bool=NPY_BOOL, uint8=NPY_UINT8, int8=NPY_INT8, int16=NPY_INT16, int32=NPY_INT32,
        int64=NPY_INT64, float16=NPY_HALF, float32=NPY_FLOAT32, float64=NPY_FLOAT64,
        complex64=NPY_COMPLEX64, complex128=NPY_COMPLEX128, uint16=NPY_UINT16, uint32=NPY_UINT32,
        uint64=NPY_UINT64,
    ).get(_dtype.name, NPY_NOTYPE)


cdef inline int load_numpy() except -1:
    global np
    if np is None:
        _import_array()
        np = sys.modules["numpy"]
    return 0


cdef inline bint is_array(value) except -1:
    if np is None and "numpy" not in sys.modules:
        return False
    load_numpy()
    return PyArray_Check(value)


cdef inline int dtype_code(PyArrayObject* array) noexcept:
    cdef int number = PyArray_TYPE(array), code
    if number == NPY_LONGLONG:
        number = NPY_INT64
    elif number == NPY_ULONGLONG:
        number = NPY_UINT64
    for code in range(<int>DTYPE_COUNT - 1, -1, -1):
        if TYPE_NUMBERS[code] == number:
            return code
    return -1


cdef object share(value, str op):
    """A tensor on the array's memory, or the reason why there can't be one."""
    cdef PyArrayObject* array = <PyArrayObject*>value
    cdef int dtype = dtype_code(array), i
    cdef Geometry geometry
    if dtype < 0:
        raise TypeError(
            f"{op}: expected an array of bool, integers, or floats or complex numbers of up to 64 "
            f"bits a part, got one of {value.dtype}"
        )
    if PyArray_ISBYTESWAPPED(array):
        return "the other byte order"
    geometry.dim = PyArray_NDIM(array)
    for i in range(geometry.dim):
        geometry.sizes[i], geometry.strides[i] = PyArray_DIMS(array)[i], PyArray_STRIDES(array)[i]
    return strides_in_elements(&geometry, PyArray_BYTES(array), dtype) or adopt(
        value, PyArray_BYTES(array), dtype, &geometry, not PyArray_ISWRITEABLE(array), op
    )


def from_numpy(ndarray, /) -> Tensor:
    """A tensor on the memory of a NumPy array. It is read-only if the array is, and can't grow."""
    if not is_array(ndarray):
        raise TypeError(f"from_numpy: expected a numpy.ndarray, got {type(ndarray).__name__}")
    shared = share(ndarray, "from_numpy")
    if type(shared) is str:
        raise ValueError(
            f"from_numpy: expected an array that a tensor can share, got one with {shared}; "
            "c10.tensor() copies it"
        )
    return shared


cdef bint is_like_array(value) except -1:
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return True
    # As in PyTorch, bytes and the like are sequences of Python numbers.
    return type(value) is memoryview or PyObject_CheckBuffer(value) and not PySequence_Check(value)


def read_array(value):
    """A tensor on an array or a buffer, or on a copy if it must be; None for anything else."""
    if not is_array(value):
        if isinstance(value, Tensor) or not is_like_array(value):
            return None
        load_numpy()
        value = np.asarray(value)
        if not PyArray_Check(value):
            return None
    shared = share(value, "tensor")
    if type(shared) is str:
        return from_numpy(np.array(value, value.dtype.newbyteorder("=")))
    return shared


def numpy(Tensor self not None, *, force=False):
    """A NumPy array on this tensor's memory. With `force`, `detach().cpu()` comes first."""
    cdef Geometry geometry
    cdef npy_intp sizes[NPY_MAXDIMS]
    cdef npy_intp strides[NPY_MAXDIMS]
    cdef int i
    load_numpy()
    if force:
        self = self.detach().cpu()
    elif thread_state().no_grad and self.requires_grad:  # as in the forward of a Function
        self = self.detach()
    cdef Pin pin = export(self, &geometry, "numpy", None)
    if TYPE_NUMBERS[pin.dtype] == NPY_NOTYPE:
        name = self.dtype.name
        raise TypeError(f"numpy: expected a dtype that NumPy has, got {name}; call float() first")
    for i in range(geometry.dim):
        sizes[i], strides[i] = geometry.sizes[i], stride_in_bytes(&geometry, i, itemsize(pin.dtype))
    array = PyArray_New(
        &PyArray_Type, geometry.dim, sizes, TYPE_NUMBERS[pin.dtype], strides, pin.data, 0,
        0 if pin.storage.readonly else NPY_ARRAY_WRITEABLE, NULL,
    )
    Py_INCREF(pin)
    PyArray_SetBaseObject(<PyArrayObject*>array, <PyObject*>pin)
    return array


def as_array(self, dtype=None, copy=None):
    """This tensor as NumPy's functions take it."""
    if isinstance(dtype, (tuple, list, dict)):  # NumPy would walk any tensor inside, however long
        raise TypeError(f"__array__: expected a dtype or its name, got a {type(dtype).__name__}")
    array = numpy(self)
    return array if dtype is None and not copy else np.array(array, dtype, copy=copy)


def wrap_array(self, array, context=None, return_scalar=False):
    """The result of a NumPy ufunc on a tensor, as a tensor if it has a dtype of c10's."""
    if is_array(array) and dtype_code(<PyArrayObject*>array) >= 0:
        tensor = read_array(array)
        mark_lent((<Tensor>tensor).impl)  # `tensor @ array` comes this way too
        return tensor
    return array


cdef dict OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "remainder": "mod",
    "floor_divide": "floordiv", "power": "pow", "matmul": "matmul", "bitwise_and": "and",
    "bitwise_or": "or", "bitwise_xor": "xor", "left_shift": "lshift", "right_shift": "rshift",
}
cdef dict COMPARISONS = {
    "less": "gt", "less_equal": "ge", "equal": "eq", "not_equal": "ne", "greater": "lt",
    "greater_equal": "le",
}
# For each ufunc that an operator of NumPy's calls, the method of a tensor on its right.
cdef dict REFLECTED = {ufunc: f"__r{name}__" for ufunc, name in OPERATORS.items()} | {
    ufunc: f"__{name}__" for ufunc, name in COMPARISONS.items()
}
cdef dict reflected_by_ufunc = {}  # the same, once NumPy is loaded


def run_ufunc(self, ufunc, method, *inputs, **options):
    """`array + tensor` is the tensor's to compute. Other ufuncs, and `+=`, are NumPy's."""
    if not reflected_by_ufunc:
        load_numpy()
        reflected_by_ufunc.update({getattr(np, name): REFLECTED[name] for name in REFLECTED})
    name = reflected_by_ufunc.get(ufunc)
    if name is not None and method == "__call__" and not options and is_numeric(inputs[0]):
        result = getattr(self, name)(inputs[0])
        if result is not NotImplemented:
            return result
    out = options.get("out", ())
    for written in inputs[:1] if method == "at" else out:
        if isinstance(written, Tensor):
            raise TypeError(f"{ufunc.__name__}: expected an array to write to, got a Tensor")
    options = {key: as_operand(value) for key, value in options.items()}
    results = getattr(ufunc, method)(*[as_operand(value) for value in inputs], **options)
    if out or results is None:
        return results
    if type(results) is tuple:
        return tuple([wrap_array(self, np.asanyarray(result)) for result in results])
    return wrap_array(self, np.asanyarray(results))


cdef class OnClassOnly:
    """A method that instances seem to lack."""

    cdef object function

    def __init__(self, function):
        self.function = function

    def __get__(self, instance, owner):
        if instance is not None:
            raise AttributeError("only the class Tensor has this attribute")
        return self.function


# Ufuncs look for `__array_ufunc__` on the class. A masked array's operators look on the instance,
# and give way to a tensor only if they find none.
array_ufunc = OnClassOnly(run_ufunc)


cdef inline bint is_numeric(value) except -1:
    if isinstance(value, float):  # np.float64 is a subclass of float
        return type(value) is not float
    return isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc"


cdef inline object as_operand(value):
    return numpy(value) if isinstance(value, Tensor) else value
