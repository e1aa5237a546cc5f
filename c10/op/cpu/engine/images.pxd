# Staging for the kernels of convolution, pooling and batch norm.
#
# Note [Two layouts]
# These kernels take a batch of images as dense planes, or dense with the channels last, and stage
# any other through a copy. The result of each forward op has the same bits in either layout, which
# lets a plan choose. Gradients and batch statistics may be summed in another order.

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.staging cimport copy_elements, dense_room
from c10.op.nn.shape_rules cimport allocate_last


cdef inline bint has_channels_last(TensorImpl impl) noexcept:
    """Whether channels are neighbours in memory. A tensor that is in both layouts has planes."""
    return (
        not impl.contiguous and dim_of(impl) >= 4 and sizes_of(impl)[1] > 1
        and strides_of(impl)[1] == 1
    )


cdef inline bint is_dense_last(TensorImpl impl) noexcept:
    cdef int64_t stride = 1
    cdef int i, dim
    for i in range(dim_of(impl)):
        dim = 1 if i == 0 else dim_of(impl) - i if i < dim_of(impl) - 1 else 0
        if sizes_of(impl)[dim] > 1 and strides_of(impl)[dim] != stride:
            return False
        stride *= sizes_of(impl)[dim]
    return True


cdef inline TensorImpl room_in(TensorImpl impl, int dtype, bint last, str op):
    """The tensor if it has this dtype and layout; else a new one that has, of its shape."""
    if not last:
        return dense_room(impl, dtype, op)
    if impl.dtype == dtype and is_dense_last(impl):
        return impl
    return (<Tensor>allocate_last(impl, dtype, sizes_of(impl), dim_of(impl), op)).impl


cdef inline TensorImpl dense_in(TensorImpl impl, int dtype, bint last, str op):
    cdef TensorImpl result = room_in(impl, dtype, last, op)
    copy_elements(result, impl)
    return result
