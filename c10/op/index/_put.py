"""The less common ways to copy a tensor with some elements replaced."""

from __future__ import annotations

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Tensor
from c10.op.declare import ALL_FORMS, FUNCTION, INPLACE, METHOD, deferred, ops
from c10.op.shapes import wrap_dim

INT64 = dtypes["int64"]


@deferred(
    forms=FUNCTION | METHOD | INPLACE,
    sample=lambda make, n: (make(n, n), make(n, low=0, high=n, dtype=INT64), make(n), True),
)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written, or added, at indices into the flattened input."""
    check(
        index.dtype is INT64 and source.dtype is input.dtype,
        "put: expected int64 indices and a source of {}, got {} and {}",
        input.dtype, index.dtype, source.dtype,
    )  # fmt: skip
    message = "put: expected a value for each of {} indices, got {}"
    check(index.numel() == source.numel(), message, index.numel(), source.numel(), error=IndexError)
    flat = input.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate)
    return flat.view(input.shape)


@deferred(
    forms=ALL_FORMS,
    casts_out=False,
    sample=lambda make, n: (make(n, n), 0, make(3, low=0, high=n, dtype=INT64), make(3, n), "mean"),
)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *,
    include_self: bool = True,
) -> Tensor:  # fmt: skip
    """A copy with the slices of `source` folded into those that `index` names.

    `reduce` is "prod", "mean", "amax" or "amin".
    """
    choices = "prod", "mean", "amax", "amin"
    check(reduce in choices, "index_reduce: expected one of {}, got {!r}", choices, reduce)
    dim = wrap_dim(dim, input.ndim, "index_reduce")
    whole, slices = ops.atleast_1d(input), ops.atleast_1d(source)
    shape = (*whole.shape[:dim], index.numel(), *whole.shape[dim + 1 :])
    check(
        index.ndim <= 1 and slices.shape == shape,
        "index_reduce: expected a vector of indices and a source of shape {}, got {} and {}",
        shape, tuple(index.shape), tuple(source.shape),
    )  # fmt: skip
    spread = index.reshape(index.numel(), *[1] * (whole.ndim - dim - 1)).expand(shape)
    found = whole.scatter_reduce(dim, spread, slices, reduce, include_self=include_self)
    return found.view(input.shape)


@deferred(sample=lambda make, n: (make(n, n), make(n)))
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in place of what `diagonal` gives."""
    places = _places(input).view(input.shape).diagonal(offset, dim1, dim2)
    return _with_part(input, places, src, "diagonal_scatter")


@deferred(sample=lambda make, n: (make(n, n), make(2, 2), (2, 2), (n, 1)))
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None
) -> Tensor:
    """A copy with `src` in place of what `as_strided` gives of a contiguous copy."""
    places = _places(input).as_strided(size, stride, storage_offset or 0)
    return _with_part(input, places, src, "as_strided_scatter")


def _places(input: Tensor) -> Tensor:
    return ops.arange(input.numel(), device=input.device)


def _with_part(input: Tensor, places: Tensor, src: Tensor, op: str) -> Tensor:
    message = "{}: expected a source of shape {}, got {}"
    check(places.shape == src.shape, message, op, tuple(places.shape), tuple(src.shape))
    return put(input, places, src.to(input.dtype))
