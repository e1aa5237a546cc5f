"""Random tensors for tests."""

from __future__ import annotations

import math
from typing import Any

import c10


def make_tensor(
    *shape: Any,
    dtype: c10.dtype,
    device: str | c10.device,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: c10.memory_format | None = None,
) -> c10.Tensor:
    """A tensor of values drawn evenly from `[low, high)`, which is cut to the dtype's range.

    The bounds default to -9 and 9, or 10 for integers.
    """
    if len(shape) == 1 and not isinstance(shape[0], int):
        shape = tuple(shape[0])
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: expected noncontiguous or memory_format, got both")
    if dtype.is_complex:
        options: Any = {"low": low, "high": high, "exclude_zero": exclude_zero, "device": "cpu"}
        parts = (make_tensor(shape, dtype=dtype.to_real(), **options) for _ in range(2))
        return _laid_out(c10.complex(*parts), device, noncontiguous, memory_format, requires_grad)
    if requires_grad and not dtype.is_floating_point:
        raise ValueError(f"make_tensor: expected a floating dtype to require grad, got {dtype}")
    low, high = _bounds(dtype, low, high)

    if dtype.is_floating_point:
        # A weighted mean of the bounds, since `high - low` may overflow.
        weights = c10.rand(shape, dtype=c10.float64, device="cpu")
        values = ((1 - weights) * low + weights * high).to(dtype)
        if low < high:
            values.masked_fill_(values.double() >= high, low)  # those that rounded up
    else:
        values = c10.randint(low, high, shape, device="cpu").to(dtype)
    if exclude_zero:
        values.masked_fill_(values == 0, c10.finfo(dtype).tiny if dtype.is_floating_point else 1)
    return _laid_out(values, device, noncontiguous, memory_format, requires_grad)


def _laid_out(
    values: c10.Tensor, device: Any, noncontiguous: bool, memory_format: Any, requires_grad: bool
) -> c10.Tensor:
    if noncontiguous and values.numel() > 1:
        values = c10.stack([values, values], -1).to(device)[..., 0].detach()
    else:
        values = values.to(device, memory_format=memory_format)
    return values.requires_grad_(requires_grad)


def _bounds(dtype: c10.dtype, low: float | None, high: float | None) -> tuple[Any, Any]:
    floating = dtype.is_floating_point
    low = -9 if low is None else low
    high = (9 if floating else 10) if high is None else high
    if not (low <= high if floating else low < high):
        raise ValueError(f"make_tensor: expected low to be less than high, got {low} and {high}")
    if floating:
        least, most = c10.finfo(dtype).min, c10.finfo(dtype).max
    elif dtype is c10.bool:
        least, most = 0, 2
    else:
        least, most = c10.iinfo(dtype).min, min(c10.iinfo(dtype).max + 1, 2**63 - 1)
    if high < least or low > most:
        raise ValueError(f"make_tensor: expected bounds that {dtype} meets, got {low} and {high}")
    low, high = max(low, least), min(high, most)
    return (low, high) if floating else (math.ceil(low), math.ceil(high))
