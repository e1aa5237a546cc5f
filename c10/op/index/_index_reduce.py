"""Folding slices into the slices that a vector of indices names."""

from __future__ import annotations

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.declare import ALL_FORMS, deferred, ops
from c10.op.shapes import wrap_dim

INT64 = dtypes["int64"]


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
