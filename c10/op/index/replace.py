"""Copies of a tensor with some slices replaced."""

from __future__ import annotations

from c10.guts.dtype import dtypes
from c10.op.annotations import Operand, Tensor
from c10.op.declare import FUNCTION, INPLACE, METHOD, OUT, composite, ops
from c10.op.index.advanced import sample_indices
from c10.op.shapes import wrap_dim
from c10.op.transforms import DEFINITION, LINEAR

BOOL, INT64 = dtypes["bool"], dtypes["int64"]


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
    # A few slices are written by index, so that the in-place form need not visit the rest. That
    # path would count a repeated index twice in the gradient of `value`, so it is only for
    # constants.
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
    tangent=LINEAR,
    sample=lambda make, n: (make(n, n), make(n), 1, 0),
    group="wide",
    complex=DEFINITION,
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
    tangent=LINEAR,
    sample=lambda make, n: (make(n, n), make(n - 1, n), 0, 1),
    group="wide",
    complex=DEFINITION,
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
