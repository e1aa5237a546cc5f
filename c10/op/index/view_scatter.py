"""Copies of a tensor with the part that a view would show replaced."""

from __future__ import annotations

from operator import mul

from c10.guts.checks import check
from c10.op.annotations import Ints, Tensor
from c10.op.declare import FUNCTION, METHOD, OUT, composite, ops
from c10.op.shapes import wrap_dim
from c10.op.transforms import LINEAR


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
    any_dtype=True,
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
    any_dtype=True,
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


@composite(
    derivative={
        "input": lambda grad, src_shape, offset, dim1, dim2: ops.diagonal_scatter(
            grad, grad.new_zeros(src_shape), offset, dim1, dim2
        ),
        "src": lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2),
    },
    tangent=LINEAR,
    sample=lambda make, n: (make(n, n), make(n)),
    group="wide",
    any_dtype=True,
)
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in place of what `diagonal` gives."""
    result = input.clone()
    _replace(result.diagonal(offset, dim1, dim2), src, "diagonal_scatter")
    return result


@composite(
    sample=lambda make, n: (make(n, n), make(2, 2), (2, 2), (n, 1)), group="wide", any_dtype=True
)
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None
) -> Tensor:
    """A copy with `src` in place of what `as_strided` gives of a contiguous copy."""
    start = storage_offset or 0
    reach = min(max(start, 0) + 1 + sum(map(abs, map(mul, size, stride))), input.numel())
    places = ops.arange(reach, device=input.device).as_strided(size, stride, start)
    message = "as_strided_scatter: expected a source of shape {}, got {}"
    check(size == src.shape, message, size, tuple(src.shape))
    return ops.put(input, places, src.to(input.dtype))
