"""Gathers and scatters in terms of `index` and `index_put`, and their longer derivatives."""

from __future__ import annotations

from math import inf

from c10.guts.dtype import dtypes
from c10.guts.limits import iinfo
from c10.op.annotations import Ints, Number, Operand, Tensor
from c10.op.declare import ALL_FORMS, FUNCTION, composite, ops
from c10.op.gathering import (
    embedding,
    gather,
    index_add,
    index_copy,
    index_select,
    sample_scatter,
    scatter,
    scatter_add,
    scatter_combine,
)
from c10.op.indexing import sample_indices, select_masked


def _with_dims(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim else tensor.view(1)


def _from_front(index: Tensor, input: Tensor, dim: int) -> Tensor:
    """These ops refuse a negative index, which `ops.index` counts from the end: so move it past."""
    return ops.where(index < 0, index - _with_dims(input).shape[dim], index)


def _coordinates(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, ...]:
    """Indices for every dimension: `index` along `dim`, and its own positions along the rest."""
    index = _with_dims(_from_front(index, input, dim))
    return tuple(
        index
        if d == dim
        else ops.arange(size, device=index.device).view(-1, *[1] * (index.ndim - 1 - d))
        for d, size in enumerate(index.shape)
    )


def _corner(src: Tensor, index: Tensor) -> Tensor:
    """The part of `src` that a scatter reads."""
    if src.shape == index.shape:
        return src
    return _with_dims(src)[tuple(map(slice, _with_dims(index).shape))].reshape(index.shape)


def _from_corner(grad: Tensor, src_shape: Ints) -> Tensor | None:
    if not grad.numel():
        return grad.new_zeros(src_shape)
    if grad.shape == src_shape or not src_shape:
        return grad.reshape(src_shape)
    grad = _with_dims(grad)
    missing = [whole - part for whole, part in zip(src_shape, grad.shape, strict=True)]
    return ops.constant_pad_nd(grad, [width for after in missing[::-1] for width in (0, after)])


def _put(input: Tensor, indices: tuple[Tensor | None, ...], values: Tensor, add: bool) -> Tensor:
    return _with_dims(input).index_put(indices, values, add).reshape(input.shape)


def _scattered(input: Tensor, dim: int, index: Tensor, src: Operand, add: bool = False) -> Tensor:
    if not index.numel():
        return input.clone()
    values = _corner(src, index) if isinstance(src, Tensor) else input.new_full((), src)
    return _put(input, _coordinates(input, dim, index), values, add)


def _along(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor | None, ...]:
    return (*[None] * dim, _with_dims(_from_front(index, input, dim)))


scatter.define(_scattered)
scatter_add.define(lambda input, dim, index, src: _scattered(input, dim, index, src, True))
index_add.define(
    lambda input, dim, index, source: _put(input, _along(input, dim, index), source, True)
)
index_copy.define(
    lambda input, dim, index, source: _put(input, _along(input, dim, index), source, False)
)
embedding.define(lambda input, weight: ops.index(weight, (_from_front(input, weight, 0),)))
select_masked.define(lambda input, mask: ops.index(input, mask.nonzero().unbind(1)))


@gather.define
def _(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.index(_with_dims(input), _coordinates(input, dim, index)).reshape(index.shape)


@index_select.define
def _(input: Tensor, dim: int, index: Tensor) -> Tensor:
    slices = ops.index(_with_dims(input), _along(input, dim, index))
    return slices if input.ndim else slices.view(())


def _src_gradient(grad: Tensor, dim: int, index: Tensor, src_shape: Ints) -> Tensor | None:
    return _from_corner(grad.gather(dim, index), src_shape)


scatter.differentiate(
    {"input": lambda grad, dim, index: grad.scatter(dim, index, 0), "src": _src_gradient}
)
scatter_add.differentiate({"input": lambda grad: grad, "src": _src_gradient})


@scatter.overload
def _(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> tuple:
    if src is None:
        src, value = value, None
    if src is None or value is not None:
        raise TypeError("scatter: expected one of src and value, got both or neither")
    if reduce is None:
        return scatter, input, dim, index, src
    if reduce not in ("add", "multiply"):
        raise RuntimeError(f"scatter: expected reduce to be add or multiply, got {reduce}")
    if not isinstance(src, Tensor):
        src = ops.new_full(input, (), src).expand(index.shape)
    if reduce == "add":
        return scatter_add, input, dim, index, src
    return scatter_combine, input, dim, index, src, "prod"


@scatter_combine.define
def _(input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str) -> Tensor:
    result = input.flatten().clone()
    if not index.numel():
        return result.view(input.shape)
    combine = {"prod": ops.mul, "amax": ops.maximum, "amin": ops.minimum}[reduce]
    places = ops.arange(input.numel(), device=input.device)
    targets = places.view(input.shape).gather(dim, index).flatten()
    values = _corner(src, index).flatten()
    # In each round, one of the values that are still bound for an element is combined with it.
    while len(targets):
        tickets = ops.arange(len(targets), device=input.device)
        won = places.index_put((targets,), tickets)[targets] == tickets
        result = result.index_put((targets[won],), combine(result[targets[won]], values[won]))
        targets, values = targets[~won], values[~won]
    return result.view(input.shape)


def _combine_gradients(
    grad: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, result: Tensor
) -> tuple[Tensor, Tensor | None]:
    if not index.numel():
        return grad, ops.zeros_like(src)
    shape, src = src.shape, _corner(src, index)

    def total(values: Tensor) -> Tensor:
        return ops.zeros_like(grad).scatter_add(dim, index, values.to(grad.dtype))

    if reduce != "prod":
        kept, chosen = input == result, src == result.gather(dim, index)
        share = grad / (total(chosen) + kept)
        return share * kept, _from_corner(share.gather(dim, index) * chosen, shape)
    # The product of the other factors. With one zero among them, it is linear in that zero.
    zero = src == 0
    nonzero = src.masked_fill(zero, 1)
    rest = (grad * scatter_combine(input, dim, index, nonzero, "prod")).gather(dim, index) / nonzero
    other_zeros = total(zero).gather(dim, index) - zero.to(grad.dtype)
    zeros = src.masked_fill(~zero, 0)
    lone_zero = (total(zeros).gather(dim, index) - zeros) * (other_zeros == 1)
    return (
        grad * scatter_combine(ops.ones_like(input), dim, index, src, "prod"),
        _from_corner(rest * (lone_zero + (other_zeros == 0)), shape),
    )


scatter_combine.differentiate({("input", "src"): _combine_gradients})


def _identity(reduce: str, input: Tensor) -> Number:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if input.is_floating_point():
        return -inf if reduce == "amax" else inf
    if input.dtype is dtypes["bool"]:
        return reduce == "amin"
    return iinfo(input.dtype).min if reduce == "amax" else iinfo(input.dtype).max


@composite(forms=ALL_FORMS, sample=lambda make, n: (*sample_scatter(make, n), "amax"), group="wide")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """A copy in which each element is the "sum", "prod", "mean", "amax" or "amin" of the elements
    of `src` that `index` sends to it along `dim`, and with `include_self` of itself."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if not include_self:
        input = input.scatter(dim, index, _identity(reduce, input))
    if reduce not in ("sum", "mean"):
        return scatter_combine(input, dim, index, src, reduce)
    total = input.scatter_add(dim, index, src)
    if reduce == "sum":
        return total
    counts = ops.full_like(
        input, include_self, dtype=dtypes["int64" if index.numel() >> 30 else "int32"]
    )
    counts = counts.scatter(dim, index, 1, reduce="add").clamp(min=1)
    return (total / counts if total.is_floating_point() else total // counts).to(total.dtype)


def _embedding_gradient(
    grad: Tensor,
    input: Tensor,
    weight_shape: Ints,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
) -> Tensor:
    if scale_grad_by_freq:
        counts = input.new_zeros(weight_shape[0]).index_put_((input,), input.new_ones(()), True)
        grad = grad / counts[input].unsqueeze(-1)
    rows = grad.new_zeros(weight_shape).index_put_((input,), grad, True)
    if padding_idx is not None and weight_shape[0]:
        rows[padding_idx] = 0
    return rows


embedding.differentiate({"weight": _embedding_gradient})


@composite(
    forms=FUNCTION, sample=lambda make, n: (make(n, n), sample_indices(make, n, n), 1.0, 2.0)
)
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Scale down the rows that `indices` names to at most a norm, unseen by autograd."""
    weight = input.detach()
    rows = embedding(indices, weight, None, False)
    norms = rows.norm(norm_type, -1, True)
    weight.index_put_(
        (indices,), ops.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    )
    return input
