# Devices, the backends behind them, and the allocation of tensors on those.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t

from c10._tensor cimport Tensor
from c10.guts.geometry cimport Geometry
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl
from c10.guts.type_id cimport MAX_TYPE_IDS


cdef class device:
    cdef readonly str type
    cdef readonly object index


# What the dispatcher needs of a backend. `c10.backend.Backend` is the class to derive from.
cdef class BackendBase:
    cdef readonly str name
    cdef public object device  # what its tensors report
    cdef readonly object type_id
    cdef int dense_id
    cdef type impl_type
    cdef unsigned int dtypes_mask
    cdef readonly bint is_host  # its 0-d tensors mix with any device, as Python numbers do
    # Positive if `intercept` takes every op on its tensors. Among several, the highest wins.
    cdef readonly int intercept_rank
    # An optional fast allocator. It returns a new reference to a recycled dense impl, or NULL.
    cdef PyObject* (*reuse)(int dtype, const int64_t* sizes, int dim) noexcept

    cdef Storage new_storage(self, int64_t nbytes, bint defer)

cdef list backends  # by type id
# By dense id: whether such a tensor is undefined, or of a backend that intercepts.
cdef uint8_t off_fast_path[MAX_TYPE_IDS]


cdef inline BackendBase backend_of(TensorImpl impl):
    return <BackendBase>backends[impl.dense_id]


cdef inline bint is_intercepted(TensorImpl impl) noexcept:
    return off_fast_path[impl.dense_id] and backend_of(impl) is not None


cdef device as_device(name)
# The backend of a device or its name, loaded if need be. None is the default device.
cpdef BackendBase find_backend(name)

# A tensor with the given strides on a storage that just covers them.
cdef TensorImpl allocate_strided(
    BackendBase backend, int dtype, const Geometry* geometry, bint defer, str op
)
# A dense tensor of these sizes.
cdef Tensor allocate_dense(BackendBase backend, int dtype, const int64_t* sizes, int dim, str op)
# A dense tensor of the geometry's sizes. Overwrites the geometry's strides.
cdef Tensor allocate(BackendBase backend, int dtype, Geometry* geometry, str op)
# A dense tensor with the sizes and backend of `model`.
cdef Tensor allocate_like(TensorImpl model, int dtype, str op)
# Strides without gaps for the geometry's sizes, in the same order as those of `model`.
cdef void set_strides_like(Geometry* geometry, TensorImpl model) noexcept
