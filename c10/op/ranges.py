"""Tensors of evenly spaced values, and the identity matrix."""

from __future__ import annotations

from math import ceil, isfinite

from c10.guts.dtype import dtypes, get_default_dtype
from c10.op.annotations import Device, Launch, Number, Tensor, dtype
from c10.op.declare import CONSTANT, FACTORY, FUNCTION, OUT, composite, ops, structured
from c10.op.registry import find_backend

FORMS = FUNCTION | OUT | FACTORY
INT64, FLOAT64 = dtypes["int64"], dtypes["float64"]


@structured(forms=FORMS, derivative=CONSTANT, sample=lambda make, n: (n * n,))
def arange(
    start: Number | None = None,
    end: Number | None = None,
    step: Number = 1,
    *,
    dtype: dtype | None = None,
    device: Device | None = None,
) -> Launch:
    """The values from `start` (or 0) in steps of `step`, stopping short of `end`.

    Its kernel is `kernel(out, start, step)`, and works in int64 if both are ints, else in float64.
    """
    if end is None:
        if start is None:
            raise TypeError("arange: expected an end, got none")
        start, end = 0, start
    elif start is None:
        start = 0
    whole = not (type(start) is float or type(end) is float or type(step) is float)
    if not (whole or (isfinite(start) and isfinite(end) and step == step)):
        raise RuntimeError(f"arange: expected finite bounds, got {start} to {end} by {step}")
    if not step or (end < start if step > 0 else end > start):
        raise RuntimeError(f"arange: expected a step from {start} towards {end}, got {step}")
    count = -((start - end) // step) if whole else (end - start) / step
    if not count < 1 << 62:
        raise RuntimeError(f"arange: expected a count that fits 64 bits, got {count}")
    if dtype is None:
        dtype = INT64 if whole else get_default_dtype()
    elif dtype is dtypes["bool"]:
        raise NotImplementedError("arange: expected a numeric dtype, got c10.bool")
    elif dtype is INT64:
        start, step = int(start), int(step)  # as PyTorch does
    return ops.empty.apply(((ceil(count),), dtype, device, None, False)), start, step


def _spaced(start: float, end: float, steps: int, device: Device | None, op: str) -> Tensor:
    if steps < 0:
        raise RuntimeError(f"{op}: expected a number of steps of zero or more, got {steps}")
    widest = FLOAT64 if find_backend(device).supports(FLOAT64) else dtypes["float32"]
    values = ops.arange(steps, dtype=widest, device=device)
    step = (end - start) / max(steps - 1, 1)
    # Each half counts from its own end, so that both ends are exact.
    half = max(steps // 2, 1)
    values[:half].mul_(step).add_(start)
    values[half:].sub_(steps - 1).mul_(step).add_(end)
    return values


@composite(forms=FORMS, derivative=CONSTANT, sample=lambda make, n: (-1.0, 2.0, n * n))
def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: dtype | None = None,
    device: Device | None = None,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    dtype = dtype or get_default_dtype()
    if not dtype.is_floating_point:
        start, end = int(start), int(end)
    return _spaced(start, end, steps, device, "linspace").to(dtype)


@composite(
    forms=FORMS, derivative=CONSTANT, sample=lambda make, n: (-1.0, 2.0, n * n), group="wide"
)
def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: dtype | None = None,
    device: Device | None = None,
) -> Tensor:
    """`base` to the power of each of `steps` evenly spaced values from `start` to `end`."""
    dtype = dtype or get_default_dtype()
    if not dtype.is_floating_point:
        start, end = int(start), int(end)
    return (base ** _spaced(start, end, steps, device, "logspace")).to(dtype)


@composite(forms=FORMS, derivative=CONSTANT, sample=lambda make, n: (n,))
def eye(
    n: int, m: int | None = None, *, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    m = n if m is None else m
    if n < 0 or m < 0:
        raise RuntimeError(f"eye: expected sizes of zero or more, got {(n, m)}")
    matrix = ops.zeros((n, m), dtype=dtype, device=device)
    matrix.as_strided((min(n, m),), (m + 1,)).fill_(1)
    return matrix
