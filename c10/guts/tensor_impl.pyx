"""Tensor impls, and the one routine that keeps every window inside its storage."""

cimport cython
from cpython.object cimport Py_TYPE, PyTypeObject

from c10.guts.array_ref cimport array_ref
from c10.guts.dtype cimport FLOAT32
from c10.guts.geometry cimport count_elements, mul_overflows
from c10.guts.small_vector cimport assign, destroy, reserve
from c10.guts.type_id cimport UNDEFINED_ID, strided_ids

cdef extern from "Python.h":
    """
    #define c10_instantiate(cls, no_args) (cls)->tp_new(cls, no_args, NULL)
    """
    object instantiate "c10_instantiate"(PyTypeObject* cls, tuple no_args)


@cython.no_gc
cdef class TensorImpl(Retainable):
    """The body that one or more Tensor handles share."""

    def __init__(self, *args, **kwargs):
        raise TypeError("TensorImpl: impls come from tensors; use t.get_impl()")

    def __dealloc__(self):
        leave_ring(self)
        destroy(&self.sizes)
        destroy(&self.strides)


@cython.no_gc
cdef class UndefinedTensorImpl(TensorImpl):
    """What `Tensor()` holds in place of a null."""

    def retain(self) -> None:
        """Do nothing: the singleton never goes."""

    def release(self) -> None:
        """Do nothing: the singleton never goes."""

    def __repr__(self):
        return "UndefinedTensorImpl"


cdef inline void leave_ring(TensorImpl impl) noexcept:
    if impl.next_sharer != NULL:
        (<TensorImpl>impl.next_sharer).previous_sharer = impl.previous_sharer
        (<TensorImpl>impl.previous_sharer).next_sharer = impl.next_sharer


cdef inline void join_ring(TensorImpl impl, TensorImpl sharer) noexcept:
    impl.previous_sharer, impl.next_sharer = <PyObject*>sharer, sharer.next_sharer
    (<TensorImpl>sharer.next_sharer).previous_sharer = <PyObject*>impl
    sharer.next_sharer = <PyObject*>impl


cdef int refuse(const Geometry* geometry, int dtype, Storage storage, str op) except -1:
    sizes = int_tuple(geometry.sizes, geometry.dim)
    if count_elements(geometry.sizes, geometry.dim) < 0:
        raise RuntimeError(
            f"{op}: expected sizes of zero or more whose product fits 64 bits, got {sizes}"
        )
    raise RuntimeError(
        f"{op}: expected a window inside a storage of {storage.nbytes // itemsize(dtype)} "
        f"elements, got sizes {sizes} and strides {int_tuple(geometry.strides, geometry.dim)} "
        f"at offset {geometry.offset}"
    )


cdef inline int commit(TensorImpl impl, Storage storage, const Geometry* geometry, str op) except -1:
    cdef int64_t numel = count_elements(geometry.sizes, geometry.dim)
    cdef int64_t dense_stride = 1, nbytes
    cdef bint contiguous = True
    cdef Span span
    cdef int i
    if numel < 0 or geometry.offset < 0 or numel and (
        not measure_span(geometry.sizes, geometry.strides, geometry.dim, geometry.offset, &span)
        or span.low < 0
        or mul_overflows(span.high, itemsize(impl.dtype), &nbytes)
        or nbytes > storage.nbytes
    ):
        refuse(geometry, impl.dtype, storage, op)
    for i in range(geometry.dim - 1, -1, -1):
        contiguous &= geometry.sizes[i] == 1 or geometry.strides[i] == dense_stride
        dense_stride *= geometry.sizes[i]

    reserve(&impl.strides, geometry.dim)  # so that the second assignment cannot fail
    assign(&impl.sizes, array_ref(geometry.sizes, geometry.dim))
    assign(&impl.strides, array_ref(geometry.strides, geometry.dim))
    impl.offset, impl.numel, impl.contiguous = geometry.offset, numel, contiguous or not numel
    impl.type_id = impl.dense_id if impl.contiguous else strided_ids[impl.dense_id]
    return 0


cdef TensorImpl new_impl(
    type cls, int dense_id, int dtype, Storage storage, const Geometry* geometry, str op
):
    cdef TensorImpl impl = <TensorImpl>instantiate(<PyTypeObject*>cls, ())
    impl.dense_id, impl.dtype = dense_id, dtype
    commit(impl, storage, geometry, op)
    impl.storage = storage
    impl.next_sharer = impl.previous_sharer = <PyObject*>impl
    return impl


cdef TensorImpl new_alias(TensorImpl source, int dtype, const Geometry* geometry, str op):
    if source.dense_id == UNDEFINED_ID:
        raise RuntimeError(f"{op}: expected a defined tensor, got an undefined one")
    cdef TensorImpl impl = <TensorImpl>instantiate(Py_TYPE(source), ())
    impl.dense_id, impl.dtype = source.dense_id, dtype
    impl.lane, impl.inference = source.lane, source.inference
    commit(impl, source.storage, geometry, op)
    impl.storage = source.storage
    join_ring(impl, source)
    return impl


cdef TensorImpl same_window(TensorImpl source):
    cdef Geometry geometry
    load_geometry(&geometry, source)
    return new_alias(source, source.dtype, &geometry, "alias")


cdef int set_window(TensorImpl impl, TensorImpl source, const Geometry* geometry, str op) except -1:
    if impl.dense_id != source.dense_id or impl.dense_id == UNDEFINED_ID:
        raise RuntimeError(f"{op}: expected defined tensors on one device")
    commit(impl, source.storage, geometry, op)
    if impl.storage is not source.storage:
        # Dropping either can run a deleter, so they go only once the impl is whole again.
        _outlived = impl.storage, impl.base
        leave_ring(impl)
        join_ring(impl, source)
        impl.storage, impl.base, impl.lane = source.storage, None, source.lane
    return 0


cdef UndefinedTensorImpl make_undefined():
    # It has an empty geometry on an empty storage, so that no reader ever meets a null.
    cdef Geometry geometry
    geometry.dim, geometry.offset, geometry.sizes[0], geometry.strides[0] = 1, 0, 0, 1
    return new_impl(UndefinedTensorImpl, UNDEFINED_ID, FLOAT32, Storage(), &geometry, "Tensor")


UNDEFINED = make_undefined()
