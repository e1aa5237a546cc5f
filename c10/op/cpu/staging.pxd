# For kernels that work on dense tensors of a few dtypes: copies into that form and back out of it.

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport itemsize
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.driver cimport copy_strided
from c10.op.registry cimport allocate_like


cdef inline int copy_elements(TensorImpl target, TensorImpl source) except -1:
    """Between tensors of one shape. Nothing happens if they are the same."""
    if target is not source and target.numel:
        copy_strided(
            data_of(target), target.dtype, strides_of(target),
            data_of(source), source.dtype, strides_of(source), sizes_of(target), dim_of(target),
        )
    return 0


cdef inline TensorImpl dense_room(TensorImpl impl, int dtype, str op):
    """The tensor if it is dense and of this dtype; else a new one that is, of its shape."""
    if impl.contiguous and impl.dtype == dtype:
        return impl
    return (<Tensor>allocate_like(impl, dtype, op)).impl


cdef inline TensorImpl dense(TensorImpl impl, int dtype, str op):
    cdef TensorImpl result = dense_room(impl, dtype, op)
    copy_elements(result, impl)
    return result


cdef inline TensorImpl in_dtype(TensorImpl impl, int dtype, str op):
    return impl if impl.dtype == dtype else dense(impl, dtype, op)


cdef inline int64_t byte_stride(TensorImpl impl, int back) noexcept:
    """Along the dimension that is `back` from the end (the last is 1); 0 if it is broadcast."""
    cdef int dim = dim_of(impl) - back
    if dim < 0 or sizes_of(impl)[dim] == 1:
        return 0
    return strides_of(impl)[dim] * itemsize(impl.dtype)
