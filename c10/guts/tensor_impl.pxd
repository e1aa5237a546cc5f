# What a tensor is: a dtype, sizes, strides and an offset into a storage. The last three together
# are its geometry, or its window on the storage.
#
# Note [An impl is small]
# A live one-element tensor is a handle, an impl, a storage and a block, and stays under 400 bytes.
# So TensorImpl has no cdef methods, which would add a vtable pointer; use the functions below.
#
# Note [The ring of sharers]
# The impls on one storage are linked in a circular list of borrowed pointers. A resize walks it to
# learn which bytes the other impls use.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from c10.guts.array_ref cimport ArrayRef, equals
from c10.guts.dtype cimport itemsize
from c10.guts.geometry cimport Geometry, Span, int_tuple, measure_span
from c10.guts.retainable cimport Retainable
from c10.guts.small_vector cimport SmallVector, as_array_ref, elements
from c10.guts.storage cimport Storage


@cython.no_gc
cdef class TensorImpl(Retainable):
    cdef uint16_t type_id
    cdef uint16_t dense_id  # the type id while dense, which identifies the backend
    cdef uint8_t dtype
    cdef uint8_t contiguous
    cdef uint8_t version_index  # into the storage's version counters: 0, or 1 for `.data`
    cdef uint8_t inference  # made in inference mode
    cdef int64_t offset
    cdef int64_t numel
    cdef Storage storage
    cdef TensorImpl base  # the tensor that this one is a view of, itself never a view; or None
    cdef object autograd  # None, or whatever autograd keeps here
    cdef PyObject* next_sharer
    cdef PyObject* previous_sharer
    cdef SmallVector sizes
    cdef SmallVector strides


@cython.no_gc
cdef class UndefinedTensorImpl(TensorImpl):
    pass

cdef UndefinedTensorImpl UNDEFINED

# Each of the next three checks the geometry against the storage, and changes nothing if it fails.
# `op` names the caller in the error.

# The first impl on a storage that no other impl is on.
cdef TensorImpl new_impl(
    type cls, int dense_id, int dtype, Storage storage, const Geometry* geometry, str op
)
# Another impl on the storage of `source`. It is no view of `source` until its `base` is set.
cdef TensorImpl new_alias(TensorImpl source, int dtype, const Geometry* geometry, str op)
# Move `impl` onto the storage of `source`, which may be `impl` itself, with a new geometry.
cdef int set_window(TensorImpl impl, TensorImpl source, const Geometry* geometry, str op) except -1
# As `new_impl`, dense, for a caller that has counted the elements and sized the storage by them.
cdef TensorImpl unsafe_new_dense_impl(
    type cls, int dense_id, int dtype, Storage storage, const int64_t* sizes, int dim
)
# `new_alias` with the same dtype and geometry.
cdef TensorImpl same_window(TensorImpl source)


cdef inline int dim_of(TensorImpl impl) noexcept:
    return impl.sizes.size


cdef inline int64_t* sizes_of(TensorImpl impl) noexcept:
    return elements(&impl.sizes)


cdef inline int64_t* strides_of(TensorImpl impl) noexcept:
    return elements(&impl.strides)


cdef inline ArrayRef sizes_ref(TensorImpl impl) noexcept:
    return as_array_ref(&impl.sizes)


cdef inline ArrayRef strides_ref(TensorImpl impl) noexcept:
    return as_array_ref(&impl.strides)


cdef inline bint same_sizes(TensorImpl a, TensorImpl b) noexcept:
    return equals(sizes_ref(a), sizes_ref(b))


cdef inline void load_geometry(Geometry* geometry, TensorImpl impl) noexcept:
    cdef const int64_t* sizes = sizes_of(impl)
    cdef const int64_t* strides = strides_of(impl)
    cdef int i
    geometry.dim, geometry.offset = dim_of(impl), impl.offset
    for i in range(geometry.dim):
        geometry.sizes[i], geometry.strides[i] = sizes[i], strides[i]


cdef inline void unsafe_set_dense(TensorImpl impl, const int64_t* sizes, int dim) noexcept:
    """For a caller that has made room for the sizes, and a storage that holds the elements."""
    cdef int64_t* own_sizes = sizes_of(impl)
    cdef int64_t* strides = strides_of(impl)
    cdef int64_t size, stride = 1, numel = 1
    cdef Py_ssize_t i
    for i in range(dim - 1, -1, -1):
        size = sizes[i]
        own_sizes[i], strides[i] = size, stride
        numel *= size
        stride *= max(size, 1)
    impl.sizes.size = impl.strides.size = dim
    impl.offset, impl.numel, impl.contiguous, impl.type_id = 0, numel, True, impl.dense_id


cdef inline tuple shape_of(TensorImpl impl):
    cdef Geometry geometry  # a copy, since making the tuple can run another thread
    load_geometry(&geometry, impl)
    return int_tuple(geometry.sizes, geometry.dim)


cdef inline Span span_of(TensorImpl impl) noexcept:
    cdef Span span
    span.low, span.high = impl.offset, impl.offset + impl.numel
    if not impl.contiguous:
        measure_span(sizes_of(impl), strides_of(impl), dim_of(impl), impl.offset, &span)
    return span


cdef inline char* data_of(TensorImpl impl) except? NULL:
    """The address of the first element, allocating it if that was deferred."""
    if impl.storage.deferred:
        impl.storage.materialize()
    if impl.storage.data == NULL:
        return NULL
    return impl.storage.data + (impl.offset * itemsize(impl.dtype) if impl.numel else 0)


cdef inline uint32_t version_of(TensorImpl impl) noexcept:
    return impl.storage.versions[impl.version_index]


cdef inline void bump_version(TensorImpl impl) noexcept:
    impl.storage.versions[impl.version_index] += 1


cdef inline bint is_tracked(TensorImpl impl) noexcept:
    """Whether autograd sees its ops: it or its base requires grad or has a tangent."""
    return impl.autograd is not None or (impl.base is not None and impl.base.autograd is not None)
