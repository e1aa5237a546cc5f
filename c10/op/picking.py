"""The less common ways to read or replace chosen elements."""

from __future__ import annotations

from c10.guts.dtype import dtypes
from c10.op.annotations import Operand, Tensor
from c10.op.declare import FUNCTION, INPLACE, METHOD, NN, OUT, composite, ops
from c10.op.indexing import sample_indices
from c10.op.shapes import broadcast_shapes, wrap_dim

BOOL, INT64 = dtypes["bool"], dtypes["int64"]


def _need_dtype(tensor: Tensor, wanted: object, role: str, op: str) -> None:
    if tensor.dtype is not wanted:
        raise RuntimeError(f"{op}: expected {role} of {wanted}, got {tensor.dtype}")


@composite(forms=NN, sample=lambda make, n: (sample_indices(make, n, n), n), group="nn")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """For each class index, a row of zeros with a one there. By default the last class is seen."""
    _need_dtype(tensor, INT64, "classes", "one_hot")
    if num_classes == -1 and not tensor.numel():
        raise RuntimeError("one_hot: expected a number of classes for an empty tensor, got none")
    if num_classes == -1:
        num_classes = tensor.max().item() + 1
    if num_classes <= 0:
        raise RuntimeError(f"one_hot: expected a positive number of classes, got {num_classes}")
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter_(-1, tensor.unsqueeze(-1), 1)


@composite(sample=lambda make, n: (make(n, n) > 0,), group="wide")
def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each nonzero element."""
    return input.nonzero()


@composite(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    sample=lambda make, n: (make(n, n), make(n, n) > 0),
    group="wide",
)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements at which the mask is set. The two broadcast."""
    _need_dtype(mask, BOOL, "a mask", "masked_select")
    if mask.shape != input.shape or not mask.ndim:
        shape = broadcast_shapes(input.shape, mask.shape) or (1,)
        input, mask = input.expand(shape), mask.expand(shape)
    return ops.select_masked(input, mask)


@composite(
    forms=FUNCTION | METHOD | INPLACE,
    sample=lambda make, n: (make(n, n), make(n, n) > 0, make(n, n)),
    group="wide",
)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source` written, in order, where the mask is set."""
    _need_dtype(mask, BOOL, "a mask", "masked_scatter")
    _need_dtype(source, input.dtype, "a source", "masked_scatter")
    shape = input.shape
    if mask.shape != shape:
        shape = broadcast_shapes(shape, mask.shape)
        input, mask = input.expand(shape), mask.expand(shape)
    places = mask.flatten().nonzero().view(-1)
    if places.numel() > source.numel():
        raise RuntimeError(f"masked_scatter: expected {len(places)} values, got {source.numel()}")
    return input.flatten().scatter(0, places, source.flatten()).view(shape)


@composite(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    sample=lambda make, n: (make(n, n), sample_indices(make, n, n, n), 1),
    group="wide",
)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, broadcasting the other dimensions. Without `dim`, both are flattened."""
    _need_dtype(indices, INT64, "indices", "take_along_dim")
    if dim is None:
        return input.reshape(-1).gather(0, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: expected {input.ndim}-d indices, got {indices.ndim}-d")
    size = input.size(dim)
    dim %= input.ndim
    shape, chosen = input.shape, indices.shape
    before = broadcast_shapes(shape[:dim], chosen[:dim])
    after = broadcast_shapes(shape[dim + 1 :], chosen[dim + 1 :])
    indices = ops.where(indices < 0, indices + size, indices).expand(*before, -1, *after)
    return input.expand(*before, -1, *after).gather(dim, indices)


@composite(
    forms=FUNCTION | METHOD | INPLACE,
    sample=lambda make, n: (make(n, n), 0, sample_indices(make, n, 2), 1.0),
    group="wide",
)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with the slices that `index` names set to a number or to a 0-d tensor."""
    dim = wrap_dim(dim, input.ndim, "index_fill")
    none = input.new_zeros(input.shape[dim] if input.ndim else 1, dtype=BOOL)
    chosen = none.index_put((index,), none.new_ones(()))
    shape = (*input.shape[dim : dim + 1], *[1] * (input.ndim - dim - 1))
    value = value.to(input.dtype) if isinstance(value, Tensor) else input.new_full((), value)
    return ops.where(chosen.view(shape), value, input)


@index_fill.overload(always=True)
def _index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> tuple:
    dim = wrap_dim(dim, input.ndim, "index_fill")
    if index.dtype not in (INT64, dtypes["int32"]):
        raise IndexError(f"index_fill: expected indices of int64 or int32, got {index.dtype}")
    if index.ndim > 1 or (isinstance(value, Tensor) and value.ndim):
        raise RuntimeError("index_fill: expected a vector of indices and one value, got more")
    # A few slices are written directly, so that the in-place form need not visit the rest. That
    # would count a repeated index twice in the gradient of a tensor's value.
    is_little = input.ndim and (input.numel() <= 1024 or 8 * index.numel() <= input.size(dim))
    if is_little and not isinstance(value, Tensor):
        return ops.index_put, input, (*[None] * dim, index), input.new_full((), value), False
    return index_fill, input, dim, index, value


def _replace(part: Tensor, src: Tensor, op: str) -> None:
    if part.shape != src.shape:
        raise RuntimeError(f"{op}: expected shape {tuple(part.shape)}, got {tuple(src.shape)}")
    part.copy_(src)


def _part_of_slice(tensor: Tensor, dim: int, *bounds: int | None) -> Tensor:
    whole = [slice(None)] * wrap_dim(dim, tensor.ndim, "slice_scatter")
    return tensor[(*whole, slice(*bounds))]


@composite(
    derivative={
        "input": lambda grad, src_shape, dim, index: ops.select_scatter(
            grad, grad.new_zeros(src_shape), dim, index
        ),
        "src": lambda grad, dim, index: grad.select(dim, index),
    },
    sample=lambda make, n: (make(n, n), make(n), 1, 0),
    group="wide",
)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in place of what `select` gives."""
    result = input.clone()
    _replace(result.select(dim, index), src, "select_scatter")
    return result


@composite(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    derivative={
        "input": lambda grad, src_shape, dim, start, end, step: ops.slice_scatter(
            grad, grad.new_zeros(src_shape), dim, start, end, step
        ),
        "src": lambda grad, dim, start, end, step: _part_of_slice(grad, dim, start, end, step),
    },
    sample=lambda make, n: (make(n, n), make(n - 1, n), 0, 1),
    group="wide",
)
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in place of a slice of one dimension."""
    result = input.clone()
    _replace(_part_of_slice(result, dim, start, end, step), src, "slice_scatter")
    return result
