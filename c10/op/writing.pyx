"""Writing results to existing tensors."""

from c10._tensor cimport defined_impl
from c10.guts.dtype cimport dtype_of, kind_of
from c10.guts.overlap cimport overlaps_itself
from c10.guts.tensor_impl cimport bump_version, dim_of, same_sizes, shape_of, sizes_of, strides_of
from c10.op.state cimport thread_state

from c10.op.table import ops


cdef int check_writable(TensorImpl target, str op) except -1:
    if target.storage.readonly:
        raise RuntimeError(f"{op}: expected a writable tensor, got one on read-only memory")
    if target.inference and not thread_state().inference:
        raise RuntimeError(
            f"{op}: expected a normal tensor to write to outside inference mode, got an inference "
            "tensor; clone() it first"
        )
    if not target.contiguous and overlaps_itself(target):
        raise RuntimeError(
            f"{op}: expected a tensor to write to whose elements are distinct, got one in which "
            "several share a memory location; clone() it first"
        )
    return 0


cdef int begin_write(TensorImpl target, str op) except -1:
    check_writable(target, op)
    bump_version(target)
    return 0


cdef int check_castable(int dtype, TensorImpl target, str op) except -1:
    if kind_of(dtype) > kind_of(target.dtype):
        raise RuntimeError(
            f"{op}: expected a tensor that can hold a result of {dtype_of(dtype)}, "
            f"got one of {dtype_of(target.dtype)}"
        )
    return 0


cdef Tensor deliver_in_place(result, Tensor target, str op):
    cdef TensorImpl source = (<Tensor?>result).impl
    if not same_sizes(source, target.impl):
        raise RuntimeError(
            f"{op}: expected a result of the tensor's own shape {shape_of(target.impl)}, "
            f"got {shape_of(source)}"
        )
    check_castable(source.dtype, target.impl, op)
    check_writable(target.impl, op)
    return ops.copy_(target, result)


cdef bint is_strided_view(TensorImpl impl) noexcept:
    """Whether it is a view with gaps between its elements, which hold others of its base."""
    cdef Py_ssize_t span = 1, dim
    for dim in range(dim_of(impl)):
        span += (sizes_of(impl)[dim] - 1) * strides_of(impl)[dim]
    return impl.base is not None and span > impl.numel > 0


cdef inline bint fills(TensorImpl result, TensorImpl out) noexcept:
    """A vector, such as a range, may fill any shape that has as many elements."""
    return same_sizes(result, out) or dim_of(result) == 1 and result.numel == out.numel


cpdef bint are_alike(out, result):
    """Whether both are tensors of one shape, dtype and device, as an op's `into` may require."""
    if type(out) is not Tensor or type(result) is not Tensor:
        return False
    cdef TensorImpl a = (<Tensor>out).impl, b = (<Tensor>result).impl
    return a.dense_id == b.dense_id and a.dtype == b.dtype and same_sizes(a, b)


cdef object deliver_out(result, out, str op):
    cdef Tensor source, target
    if are_alike(out, result):
        check_writable((<Tensor>out).impl, op)
        ops.copy_(out, result)
        return out
    single = isinstance(result, Tensor)
    if not single and not (isinstance(out, (tuple, list)) and len(out) == len(result)):
        raise TypeError(
            f"{op}: expected 'out' to be {len(result)} Tensors, got {type(out).__name__}"
        )
    if type(out) is tuple and not single:
        for i in range(len(out)):
            if not are_alike(out[i], result[i]):
                break
            check_writable((<Tensor>out[i]).impl, op)
        else:
            for i in range(len(out)):
                ops.copy_(out[i], result[i])
            return out
    pairs = [(result, out)] if single else list(zip(result, out))
    for source, given in pairs:
        if not isinstance(given, Tensor):
            raise TypeError(f"{op}: expected 'out' to be a Tensor, got {type(given).__name__}")
        target = <Tensor>given
        if defined_impl(target, op).dense_id != source.impl.dense_id and (
            target.device != source.device
        ):
            raise RuntimeError(f"{op}: expected 'out' on {source.device}, got {target.device}")
        if not single and target.impl.dtype != source.impl.dtype:
            raise RuntimeError(f"{op}: expected 'out' of {source.dtype}, got {target.dtype}")
        check_castable(source.impl.dtype, target.impl, op)
        check_writable(target.impl, op)
        if is_strided_view(target.impl) and not fills(source.impl, target.impl):
            raise RuntimeError(
                f"{op}: expected 'out' of shape {shape_of(source.impl)}, got a strided view of "
                f"shape {shape_of(target.impl)}, which can't be resized without writing outside it"
            )
    for source, target in pairs:
        if is_strided_view(target.impl):
            source = source if same_sizes(source.impl, target.impl) else source.reshape_as(target)
        elif not same_sizes(source.impl, target.impl):
            ops.resize_(target, source.shape)
        ops.copy_(target, source)
    return out if single else tuple(out)
