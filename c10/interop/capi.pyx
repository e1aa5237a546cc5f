"""The function table behind c10/include/c10/c10.h, which documents each entry."""

cimport cython
from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor, defined_impl, wrap
from c10.guts.dtype cimport DTYPE_COUNT, itemsize
from c10.guts.geometry cimport Geometry, set_dense_strides
from c10.guts.iter_args cimport items_of
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, dim_of, same_window, sizes_of, strides_of
from c10.interop.borrowing cimport adopt
from c10.interop.lending cimport Pin, export
from c10.op.dispatch cimport args_tuple
from c10.op.registry cimport find_backend
from c10.op.writing cimport begin_write

from c10.op.table import find_spelling

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    bint PyGILState_Check() nogil
    void PyErr_WriteUnraisable(PyObject* place)
    PyObject* call_method "PyObject_CallMethod"(PyObject* owner, const char* name, const char* none)

cdef extern from "c10/c10.h":
    const int C10_API_MAJOR, C10_API_MINOR
    const char* C10_API_CAPSULE
    ctypedef struct c10_tensor
    ctypedef enum c10_dtype:
        pass
    ctypedef struct c10_pin:
        void* data
        void* owner
    ctypedef void (*c10_deleter)(void* data, void* context) noexcept
    ctypedef PyObject* const_object "PyObject* const"
    ctypedef object (*c10_kernel)(void* context, const_object* args, Py_ssize_t count)

    ctypedef struct c10_api:
        int major
        int minor
        c10_tensor* (*from_python)(object) except NULL
        object (*to_python)(c10_tensor*)
        int (*retain)(c10_tensor*) except -1
        int (*release)(c10_tensor*) noexcept nogil
        int (*dim)(c10_tensor*) noexcept
        const int64_t* (*sizes)(c10_tensor*) noexcept
        const int64_t* (*strides)(c10_tensor*) noexcept
        c10_dtype (*dtype)(c10_tensor*) noexcept
        int (*pin)(c10_tensor*, int, c10_pin*) except -1
        void (*unpin)(c10_pin*) noexcept nogil
        object (*wrap)(
            void*, c10_dtype, int, const int64_t*, const int64_t*, int, c10_deleter, void*
        )
        object (*call)(const char*, const_object*, Py_ssize_t, PyObject*)
        int (*register_kernel)(const char*, const char*, c10_kernel, void*) except -1


cdef c10_tensor* from_python(value) except NULL:
    if not isinstance(value, Tensor):
        raise TypeError(f"from_python: expected a Tensor, got {type(value).__name__}")
    cdef TensorImpl impl = defined_impl(<Tensor>value, "from_python")
    return <c10_tensor*><PyObject*>impl


cdef object to_python(c10_tensor* tensor):
    return wrap(<TensorImpl>tensor)


cdef int retain(c10_tensor* tensor) except -1:
    (<TensorImpl>tensor).retain()
    return 0


cdef int release_with_gil(c10_tensor* tensor, bint caller_has_gil) noexcept with gil:
    # It is called on error paths too, where an exception is already set.
    cdef PyObject* error[3]
    PyErr_Fetch(&error[0], &error[1], &error[2])
    cdef PyObject* done = call_method(<PyObject*>tensor, "release", NULL)
    Py_XDECREF(done)
    if done == NULL and (error[0] != NULL or not caller_has_gil):
        PyErr_WriteUnraisable(NULL)
    if error[0] != NULL:
        PyErr_Restore(error[0], error[1], error[2])
    return -1 if done == NULL else 0


cdef int release(c10_tensor* tensor) noexcept nogil:
    return release_with_gil(tensor, PyGILState_Check()) if Py_IsInitialized() else 0


cdef int dim(c10_tensor* tensor) noexcept:
    return dim_of(<TensorImpl>tensor)


cdef const int64_t* sizes(c10_tensor* tensor) noexcept:
    return sizes_of(<TensorImpl>tensor)


cdef const int64_t* strides(c10_tensor* tensor) noexcept:
    return strides_of(<TensorImpl>tensor)


cdef c10_dtype dtype(c10_tensor* tensor) noexcept:
    return <c10_dtype>(<TensorImpl>tensor).dtype


cdef int pin(c10_tensor* tensor, int writable, c10_pin* pinned) except -1:
    cdef Geometry geometry
    cdef TensorImpl impl = <TensorImpl>tensor
    pinned.data = pinned.owner = NULL
    # An alias has no autograd slot, so a kernel can read a tensor that requires grad.
    cdef Pin owner = export(wrap(same_window(impl)), &geometry, "pin", None)
    if writable:
        begin_write(impl, "pin")
    Py_INCREF(owner)
    pinned.data, pinned.owner = owner.data, <PyObject*>owner
    return 0


cdef void unpin(c10_pin* pinned) noexcept nogil:
    cdef void* owner = pinned.owner
    pinned.data = pinned.owner = NULL
    if owner != NULL and Py_IsInitialized():
        with gil:
            Py_DECREF(<object>owner)


@cython.final
@cython.internal
cdef class ForeignMemory:
    cdef void* data
    cdef void* context
    cdef c10_deleter deleter

    def __dealloc__(self):
        if self.deleter != NULL:
            self.deleter(self.data, self.context)


cdef object wrap_memory(
    void* data, c10_dtype dtype, int dim, const int64_t* sizes, const int64_t* strides,
    int readonly, c10_deleter deleter, void* context,
):
    cdef Geometry geometry
    cdef int i, code = <int>dtype
    if not 0 <= code < DTYPE_COUNT:
        raise ValueError(f"wrap: expected a c10_dtype, got {code}")
    if not 0 <= dim <= MAX_DIMS or dim and sizes == NULL:
        raise ValueError(f"wrap: expected the sizes of at most {MAX_DIMS} dimensions, got {dim}")
    if <size_t>data % itemsize(code):
        raise ValueError("wrap: expected an address aligned for the dtype, got an unaligned one")
    geometry.dim = dim
    for i in range(dim):
        geometry.sizes[i], geometry.strides[i] = sizes[i], strides[i] if strides != NULL else 0
    if strides == NULL:
        set_dense_strides(&geometry)
    cdef ForeignMemory owner = ForeignMemory.__new__(ForeignMemory)
    tensor = adopt(owner, <char*>data, code, &geometry, readonly != 0, "wrap")
    owner.data, owner.context, owner.deleter = data, context, deleter
    return tensor


cdef object call(const char* name, const_object* args, Py_ssize_t count, PyObject* keywords):
    op = find_spelling(name.decode(), "call")
    kwargs = {} if keywords == NULL else <object>keywords
    return op(*args_tuple(<PyObject**>args, count), **kwargs)


@cython.final
@cython.internal
cdef class Kernel:
    cdef c10_kernel function
    cdef void* context

    def __call__(self, *args, **kwargs):
        if self.function == NULL:
            raise TypeError("register_kernel: expected a function, got NULL")
        cdef tuple values = args + tuple(kwargs.values())
        return self.function(self.context, <const_object*>items_of(<PyObject*>values), len(values))


cdef int register_kernel(
    const char* op, const char* device, c10_kernel function, void* context
) except -1:
    cdef Kernel kernel = Kernel.__new__(Kernel)
    kernel.function, kernel.context = function, context
    find_backend(device.decode()).register(op.decode(), kernel)
    return 0


cdef c10_api api
api.major, api.minor = C10_API_MAJOR, C10_API_MINOR
api.from_python, api.to_python = from_python, to_python
api.retain, api.release = retain, release
api.dim, api.sizes, api.strides, api.dtype = dim, sizes, strides, dtype
api.pin, api.unpin, api.wrap = pin, unpin, wrap_memory
api.call, api.register_kernel = call, register_kernel

table = PyCapsule_New(&api, C10_API_CAPSULE, NULL)
