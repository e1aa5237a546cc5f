"""Reductions and scans. An empty tuple of axes reduces nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor
from c10.array_api.manipulation import Axes, axes_of


def reduced(
    op: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool, **more: Any
) -> Tensor:
    if axes := axes_of(axis, x.ndim, op.__name__):
        return op(x, dim=axes, keepdim=keepdims, **more)
    return op(x.unsqueeze(0), dim=0, **more)


def _total_dtype(x: Tensor, dtype: Any) -> Any:
    return c10.uint64 if dtype is None and x.dtype.name.startswith("uint") else dtype


def _product(x: Tensor, dim: Any, keepdim: bool = False, dtype: Any = None) -> Tensor:
    for each in sorted(dim, reverse=True) if isinstance(dim, tuple) else (dim,):
        x = x.prod(each, keepdim, dtype=dtype)
    return x


def sum(x: Tensor, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return reduced(c10.sum, x, axis, keepdims, dtype=_total_dtype(x, dtype))


def prod(x: Tensor, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    return reduced(_product, x, axis, keepdims, dtype=_total_dtype(x, dtype))


def _floating(x: Tensor) -> Tensor:
    return x.to(c10.result_type(x, 1.0))


def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduced(c10.mean, _floating(x), axis, keepdims)


def std(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
) -> Tensor:
    return reduced(c10.std, _floating(x), axis, keepdims, correction=correction)


def var(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
) -> Tensor:
    return reduced(c10.var, _floating(x), axis, keepdims, correction=correction)


def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduced(c10.amax, x, axis, keepdims)


def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduced(c10.amin, x, axis, keepdims)


def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduced(c10.all, x.bool(), axis, keepdims)


def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduced(c10.any, x.bool(), axis, keepdims)


def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return reduced(c10.sum, x.bool(), axis, keepdims)


def _ordered(x: Tensor) -> Tensor:
    return x.byte() if x.dtype is c10.bool else x


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _ordered(x).argmax(axis, keepdims)


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _ordered(x).argmin(axis, keepdims)


def _scanned(op: Any, x: Tensor, axis: int | None, dtype: Any, initial: int | None) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ValueError(f"{op.name}: expected an axis for a tensor of shape {tuple(x.shape)}")
    found = op(c10.atleast_1d(x), axis or 0, dtype=_total_dtype(x, dtype))
    if initial is None:
        return found
    shape = list(found.shape)
    shape[axis or 0] = 1
    return c10.cat([found.new_full(shape, initial), found], axis or 0)


def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    return _scanned(c10.cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    return _scanned(c10.cumprod, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: Tensor, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Tensor:
    return x.diff(n, axis, prepend, append)
