"""Tensor impls, and the one routine that keeps every window inside its storage."""

cimport cython
from cpython.object cimport Py_TPFLAGS_HEAPTYPE, PyTypeObject
from cpython.ref cimport Py_INCREF, Py_XDECREF

cimport c10.guts.inlining  # no-cython-lint
from c10.guts.cpython cimport RECYCLES, new_object, revive, set_dealloc, steal, type_of
from c10.guts.dtype cimport FLOAT32
from c10.guts.geometry cimport add_overflows, count_elements, mul_overflows
from c10.guts.small_vector cimport INLINE_SIZE, assign, destroy, reserve
from c10.guts.type_id cimport UNDEFINED_ID, strided_ids

cdef enum:
    MAX_SPARE = 256


@cython.no_gc
cdef class TensorImpl(Retainable):
    """The body that one or more Tensor handles share."""

    def __init__(self, *args, **kwargs):
        raise TypeError("TensorImpl: impls come from tensors; use t.get_impl()")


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


# Every op makes an impl and drops one. So impls whose class adds no fields to TensorImpl skip
# Cython's constructors and destructors, and their memory goes on a free list.

cdef PyObject* spare[MAX_SPARE]
cdef int spare_count = 0


cdef inline bint adds_nothing(PyTypeObject* cls) noexcept:
    return cls.tp_basicsize == sizeof(TensorImpl) and not cls.tp_flags & Py_TPFLAGS_HEAPTYPE


cdef inline TensorImpl instantiate(PyTypeObject* cls, int dense_id, int dtype, Storage storage):
    """An impl with no geometry yet, in a ring of its own."""
    global spare_count
    cdef PyObject* made
    cdef TensorImpl impl
    if not adds_nothing(cls):
        impl = (<type>cls).__new__(<type>cls)
        impl.storage = storage
    else:
        if spare_count:
            spare_count -= 1
            made = spare[spare_count]
            revive(made, cls)
        else:
            made = new_object(cls)
        impl = <TensorImpl>steal(made)
        initialise(<PyObject**>&impl.numel + 1, storage)
        initialise(<PyObject**>&impl.numel + 2, None)
        initialise(<PyObject**>&impl.numel + 3, None)
        impl.sizes.size = impl.sizes.heap_capacity = 0
        impl.strides.size = impl.strides.heap_capacity = 0
        impl.version_index = impl.inference = 0
    impl.dense_id, impl.dtype = dense_id, dtype
    impl.next_sharer = impl.previous_sharer = <PyObject*>impl
    return impl


cdef inline void initialise(PyObject** field, value) noexcept:
    """Set `storage`, `base` or `autograd`, which follow `numel`, in memory that holds no object."""
    Py_INCREF(value)
    field[0] = <PyObject*>value


cdef void dispose(PyObject* impl) noexcept:
    global spare_count
    cdef PyObject* storage = <PyObject*>(<TensorImpl>impl).storage
    cdef PyObject* base = <PyObject*>(<TensorImpl>impl).base
    cdef PyObject* autograd = <PyObject*>(<TensorImpl>impl).autograd
    leave_ring(<TensorImpl>impl)
    destroy(&(<TensorImpl>impl).sizes)
    destroy(&(<TensorImpl>impl).strides)
    if RECYCLES and spare_count < MAX_SPARE and adds_nothing(type_of(impl)):
        spare[spare_count] = impl
        spare_count += 1
    else:
        type_of(impl).tp_free(impl)
    Py_XDECREF(autograd)
    Py_XDECREF(base)
    Py_XDECREF(storage)


set_dealloc(<PyTypeObject*>TensorImpl, dispose)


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


cdef inline int make_room(TensorImpl impl, int dim) except -1:
    if dim > INLINE_SIZE:
        reserve(&impl.sizes, dim)
        reserve(&impl.strides, dim)
    impl.sizes.size = impl.strides.size = dim
    return 0


cdef int commit(TensorImpl impl, Storage storage, const Geometry* geometry, str op) except -1:
    cdef int64_t size, stride, reach, product = 1, low = geometry.offset, high = low
    cdef bint contiguous = True, empty = False, uncountable = low < 0, unreachable = False
    cdef int i, dim = geometry.dim
    for i in range(dim - 1, -1, -1):
        size, stride = geometry.sizes[i], geometry.strides[i]
        if size > 1:
            contiguous &= stride == product
            uncountable |= mul_overflows(product, size, &product)
            unreachable |= mul_overflows(size - 1, stride, &reach)
            if reach < 0:
                unreachable |= add_overflows(low, reach, &low)
            else:
                unreachable |= add_overflows(high, reach, &high)
        elif size < 1:
            empty = True
            uncountable |= size < 0
    unreachable |= low < 0 or mul_overflows(high, itemsize(impl.dtype), &high)
    if uncountable or not empty and (unreachable or high > storage.nbytes - itemsize(impl.dtype)):
        refuse(geometry, impl.dtype, storage, op)

    make_room(impl, dim)
    cdef int64_t* sizes = sizes_of(impl)
    cdef int64_t* strides = strides_of(impl)
    for i in range(dim):
        sizes[i], strides[i] = geometry.sizes[i], geometry.strides[i]
    impl.offset, impl.numel = geometry.offset, 0 if empty else product
    impl.contiguous = contiguous or empty
    impl.type_id = impl.dense_id if contiguous or empty else strided_ids[impl.dense_id]
    return 0


cdef TensorImpl new_impl(
    type cls, int dense_id, int dtype, Storage storage, const Geometry* geometry, str op
):
    cdef TensorImpl impl = instantiate(<PyTypeObject*>cls, dense_id, dtype, storage)
    commit(impl, storage, geometry, op)
    return impl


cdef TensorImpl unsafe_new_dense_impl(
    type cls, int dense_id, int dtype, Storage storage, const int64_t* sizes, int dim
):
    cdef TensorImpl impl = instantiate(<PyTypeObject*>cls, dense_id, dtype, storage)
    make_room(impl, dim)
    unsafe_set_dense(impl, sizes, dim)
    return impl


cdef inline TensorImpl new_sharer(TensorImpl source, int dtype, str op):
    if source.dense_id == UNDEFINED_ID:
        raise RuntimeError(f"{op}: expected a defined tensor, got an undefined one")
    cdef TensorImpl impl = instantiate(
        type_of(<PyObject*>source), source.dense_id, dtype, source.storage
    )
    impl.version_index, impl.inference = source.version_index, source.inference
    join_ring(impl, source)
    return impl


cdef TensorImpl new_alias(TensorImpl source, int dtype, const Geometry* geometry, str op):
    cdef TensorImpl impl = new_sharer(source, dtype, op)
    commit(impl, impl.storage, geometry, op)
    return impl


cdef TensorImpl same_window(TensorImpl source):
    cdef TensorImpl impl = new_sharer(source, source.dtype, "alias")
    assign(&impl.sizes, sizes_ref(source))
    assign(&impl.strides, strides_ref(source))
    impl.offset, impl.numel = source.offset, source.numel
    impl.contiguous, impl.type_id = source.contiguous, source.type_id
    return impl


cdef int set_window(TensorImpl impl, TensorImpl source, const Geometry* geometry, str op) except -1:
    if impl.dense_id != source.dense_id or impl.dense_id == UNDEFINED_ID:
        raise RuntimeError(f"{op}: expected defined tensors on one device")
    commit(impl, source.storage, geometry, op)
    if impl.storage is not source.storage:
        # Releasing the old storage or base can run a deleter, which must see a consistent impl.
        _outlived = impl.storage, impl.base
        leave_ring(impl)
        join_ring(impl, source)
        impl.storage, impl.base, impl.version_index = source.storage, None, source.version_index
    return 0


cdef UndefinedTensorImpl make_undefined():
    # It has an empty geometry on an empty storage, so that no reader ever meets a null.
    cdef Geometry geometry
    geometry.dim, geometry.offset, geometry.sizes[0], geometry.strides[0] = 1, 0, 0, 1
    return new_impl(UndefinedTensorImpl, UNDEFINED_ID, FLOAT32, Storage(), &geometry, "Tensor")


UNDEFINED = make_undefined()
