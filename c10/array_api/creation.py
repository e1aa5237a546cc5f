"""The functions that make tensors."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import c10
from c10 import Tensor


def arange(
    start: float, /, stop: float | None = None, step: float = 1, *, dtype: Any = None,
    device: Any = None,
) -> Tensor:  # fmt: skip
    start, stop = (0, start) if stop is None else (start, stop)
    if (stop < start and step > 0) or (stop > start and step < 0):
        start = stop = type(start + stop)(0)
    return c10.arange(start, stop, step, dtype=dtype, device=device)


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Tensor:
    """A tensor stays in its graph. Buffers are read by their format, and not as raw bytes."""
    if not (hasattr(obj, "__array__") or isinstance(obj, int | float | complex | list | tuple)):
        import numpy

        with suppress(TypeError):
            obj = numpy.asarray(memoryview(obj))
    if copy and isinstance(obj, Tensor):
        return obj.to(device=device or obj.device, dtype=dtype or obj.dtype, copy=True)
    return c10.asarray(obj, dtype=dtype, device=device, copy=copy)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    return c10.from_dlpack(x, device=device, copy=copy)


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.empty(shape, dtype=dtype, device=device)


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.zeros(shape, dtype=dtype, device=device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.ones(shape, dtype=dtype, device=device)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.full(shape, fill_value, dtype=dtype, device=device)


def empty_like(x: Tensor, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.empty_like(x, dtype=dtype, device=device)


def zeros_like(x: Tensor, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.zeros_like(x, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.ones_like(x, dtype=dtype, device=device)


def full_like(x: Tensor, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.full_like(x, fill_value, dtype=dtype, device=device)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Tensor:
    found = c10.zeros(n_rows, n_rows if n_cols is None else n_cols, dtype=dtype, device=device)
    found.diagonal(max(-n_rows, min(k, found.shape[1]))).fill_(1)
    return found


def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Any = None,
    endpoint: bool = True,
) -> Tensor:  # fmt: skip
    if num < 0:
        raise ValueError(f"linspace: expected a count of 0 or more, got {num}")
    return c10.linspace(start, stop, num + (not endpoint), dtype=dtype, device=device)[:num]


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    return tuple(c10.meshgrid(*arrays, indexing=indexing)) if arrays else ()


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    return x.tril(k)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    return x.triu(k)
