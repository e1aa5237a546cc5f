# For kernels that work on dense tensors of a few dtypes: copies into that form and back out of it.

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, is_floating, itemsize
from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.driver cimport Access, LoopJob, add_operand, begin_job, copy_strided, run_job
from c10.op.registry cimport allocate_like

cdef enum:
    FEW = 256  # up to this many elements, a plain loop beats setting up a vectorised one
    CHUNK_BYTES = 1 << 17  # the shortest copy that is worth a thread


cdef inline int copy_elements(TensorImpl target, TensorImpl source) except -1:
    """Copy between tensors of one shape. Nothing happens if they are the same tensor."""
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
    """The stride in bytes of dimension `-back`, or 0 if that dimension is broadcast."""
    cdef int dim = dim_of(impl) - back
    if dim < 0 or sizes_of(impl)[dim] == 1:
        return 0
    return strides_of(impl)[dim] * itemsize(impl.dtype)


cdef inline int64_t* integers(TensorImpl impl) except? NULL:
    return <int64_t*>data_of(impl)


cdef inline bint is_integral(TensorImpl impl) noexcept:
    return impl.dtype != DType.BOOL and not is_floating(impl.dtype)


cdef inline void copy_region(
    TensorImpl out, const Geometry* region, const char* source, int dtype,
    const int64_t* strides, int dim,
) except *:
    """Copy to part of `out`, from a source of that shape or, if `dim` is 0, from one element."""
    cdef LoopJob job
    cdef char* into = data_of(out) + (region.offset - out.offset) * itemsize(out.dtype)
    begin_job(&job, NULL, NULL, 0, region.sizes, region.dim)
    add_operand(
        &job, Access.WRITE, into, out.dtype, out.dtype, region.sizes, region.strides, region.dim
    )
    add_operand(&job, Access.READ, source, dtype, out.dtype, region.sizes, strides, dim)
    run_job(&job)
