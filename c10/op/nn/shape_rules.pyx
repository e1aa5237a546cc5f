"""Shape rules of layers and the classification losses, compiled to keep small calls fast."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor, defined_impl, wrap
from c10.guts.dtype cimport INT64, UINT8, arithmetic_dtype, dtype_of, is_floating
from c10.guts.geometry cimport Geometry, set_dense_strides
from c10.guts.tensor_impl cimport TensorImpl, dim_of, same_sizes, shape_of, sizes_of, strides_of
from c10.op.registry cimport allocate, allocate_like, allocate_strided, backend_of
from c10.op.shapes cimport load_sizes

REDUCTIONS = ("mean", "sum", "none")


cdef bint ends_in(TensorImpl tensor, tuple shape) except -1:
    cdef Py_ssize_t lead = dim_of(tensor) - len(shape), i
    for i in range(len(shape) if lead >= 0 else 0):
        if sizes_of(tensor)[lead + i] != <int64_t>shape[i]:
            return False
    return lead >= 0


cdef inline bint has_shape(TensorImpl tensor, tuple shape) except -1:
    return dim_of(tensor) == len(shape) and ends_in(tensor, shape)


cdef Tensor allocate_shape(TensorImpl like, tuple shape, str op):
    cdef Geometry geometry
    load_sizes(&geometry, shape, op)
    return allocate(backend_of(like), like.dtype, &geometry, op)


cpdef bint suggests_channels_last(Tensor tensor) except -1:
    """As in PyTorch, the strides must grow from the channels to the width, height and batch.

    Those of dimensions of size 1 count too. Only the CPU's kernels write that layout.
    """
    cdef TensorImpl impl = defined_impl(tensor, "channels_last")
    cdef int dims = dim_of(impl), dim
    cdef const int64_t* strides = strides_of(impl)
    if not 4 <= dims <= 5 or strides[1] <= 0 or not impl.numel:
        return False
    cdef double least = <double>strides[1] * sizes_of(impl)[1]
    for dim in range(dims - 1, 1, -1):
        if strides[dim] < least:
            return False
        least = <double>strides[dim] * sizes_of(impl)[dim]
    return strides[1] < least <= strides[0] and backend_of(impl).is_host


cdef Tensor allocate_last(TensorImpl model, int dtype, const int64_t* sizes, int dim, str op):
    cdef Geometry geometry
    cdef int i
    geometry.dim, geometry.offset = dim, 0
    for i in range(dim):
        geometry.sizes[i] = sizes[i]
    set_dense_strides(&geometry)
    geometry.strides[1] = 1
    for i in range(2, dim):
        geometry.strides[i] *= max(sizes[1], 1)
    return wrap(allocate_strided(backend_of(model), dtype, &geometry, False, op))


def allocate_result(Tensor input not None, shape, Tensor other=None) -> Tensor:
    """A layer's result, whose channels are last if those of `input` or of `other` are."""
    cdef Geometry geometry
    if not (
        (suggests_channels_last(input) or other is not None and suggests_channels_last(other))
        and len(shape) == dim_of(input.impl) and backend_of(input.impl).is_host
    ):
        return input.new_empty(shape)
    load_sizes(&geometry, tuple(shape), "empty")
    return allocate_last(input.impl, input.impl.dtype, geometry.sizes, geometry.dim, "empty")


cdef inline int check_floating(str op, TensorImpl input) except -1:
    if not is_floating(input.dtype):
        raise NotImplementedError(f"{op}: expected a floating dtype, got {dtype_of(input.dtype)}")
    return 0


cpdef int check_parameters(
    str op, Tensor input, tuple shape, tuple parameters, bint any_dtype=False
) except -1:
    """Check that each parameter is None, or has `shape` and the input's (or its compute) dtype."""
    cdef int code = input.impl.dtype
    cdef Tensor parameter
    check_floating(op, input.impl)
    for parameter in parameters:
        if parameter is None:
            continue
        if not has_shape(parameter.impl, shape):
            raise RuntimeError(
                f"{op}: expected parameters of shape {shape}, got {shape_of(parameter.impl)}"
            )
        if not any_dtype and parameter.impl.dtype not in (code, <int>arithmetic_dtype(code)):
            raise RuntimeError(f"{op}: expected parameters of {input.dtype}, got {parameter.dtype}")
    return 0


cdef int check_layer(str op, Tensor input, tuple shape, tuple parameters, bint centered) except -1:
    if not shape or not ends_in(input.impl, shape):
        raise RuntimeError(
            f"{op}: expected a shape that ends in normalized_shape, "
            f"got {shape_of(input.impl)} and {shape}"
        )
    return check_parameters(op, input, shape, parameters, not centered)  # as PyTorch's rms_norm


def layer_rule(str op, Tensor input not None, tuple shape, weight, bias, eps, centered) -> tuple:
    check_layer(op, input, shape, (weight, bias), centered)
    result = allocate_like(input.impl, input.impl.dtype, op)
    return result, input, len(shape), weight, bias, eps, centered


def layer_backward_rule(
    Tensor grad not None, Tensor input not None, tuple shape, Tensor weight, eps, centered,
    of_parameters,
) -> tuple:
    op = "layer_norm_backward"
    check_layer(op, input, shape, (weight,), centered)
    if not same_sizes(grad.impl, input.impl):
        raise RuntimeError(f"{op}: expected a gradient of {input.shape}, got {grad.shape}")
    results = (allocate_like(input.impl, input.impl.dtype, op),)
    if of_parameters:
        like = input.impl if weight is None else weight.impl
        if like.dense_id != input.impl.dense_id and weight.device != input.device:
            raise RuntimeError(f"{op}: expected a weight on {input.device}, got {weight.device}")
        results += (allocate_shape(like, shape, op), allocate_shape(like, shape, op))
    return results, grad, input, len(shape), weight, eps, centered, of_parameters


cdef int check_classes(tuple shape, TensorImpl target, Tensor weight, str reduction) except -1:
    if len(shape) != 2 or not has_shape(target, shape[:1]) or reduction not in REDUCTIONS:
        raise ValueError(
            "nll_loss: expected scores (N, C), a target (N,) and a reduction, "
            f"got {shape}, {shape_of(target)} and {reduction!r}"
        )
    if target.dtype != INT64 and target.dtype != UINT8:
        raise RuntimeError(
            f"nll_loss: expected a target of c10.int64, got {dtype_of(target.dtype)}"
        )
    if weight is not None and not has_shape(weight.impl, shape[1:]):
        raise RuntimeError(
            f"nll_loss: expected a weight for each of {shape[1]} classes, "
            f"got {shape_of(weight.impl)}"
        )
    return 0


def class_rule(
    Tensor input not None, Tensor target not None, Tensor weight, str reduction, ignore, logits
) -> tuple:
    op = "cross_entropy" if logits else "nll_loss"
    shape = shape_of(input.impl)
    check_classes(shape, target.impl, weight, reduction)
    check_floating(op, input.impl)
    if weight is not None and weight.impl.dtype != input.impl.dtype:
        raise RuntimeError(f"{op}: expected a weight of {input.dtype}, got {weight.dtype}")
    result = allocate_shape(input.impl, shape[:1] if reduction == "none" else (), op)
    return result, input, target, weight, reduction, ignore, logits


def class_backward_rule(
    Tensor grad not None, Tensor logits, tuple shape, Tensor target not None, Tensor weight,
    str reduction, ignore,
) -> tuple:
    op = "nll_loss_backward"
    check_classes(shape, target.impl, weight, reduction)
    check_floating(op, grad.impl)
    if not has_shape(grad.impl, shape[:1] if reduction == "none" else ()):
        raise RuntimeError(f"{op}: expected a gradient of the loss's shape, got {grad.shape}")
    if logits is not None and not has_shape(logits.impl, shape):
        raise RuntimeError(f"{op}: expected logits of {shape}, got {logits.shape}")
    result = allocate_shape(grad.impl, shape, op)
    return result, grad, logits, shape, target, weight, reduction, ignore
