"""Tensors of evenly spaced values, and the identity matrix."""

from __future__ import annotations

from c10.guts.dtype import dtypes, get_default_dtype
from c10.op.annotations import Device, Operand, Tensor, dtype
from c10.op.declare import CONSTANT, FACTORY, FUNCTION, OUT, composite, ops
from c10.op.registry import find_backend

FORMS = FUNCTION | OUT | FACTORY
FLOAT64 = dtypes["float64"]


def _checked(
    op: str, start: float, end: float, steps: int, dtype: dtype | None
) -> tuple[float, float, dtype]:
    if steps < 0:
        raise RuntimeError(f"{op}: expected a number of steps of zero or more, got {steps}")
    dtype = dtype or get_default_dtype()
    return (start, end, dtype) if dtype.is_floating_point else (int(start), int(end), dtype)


def _widest_float(device: Device | None) -> dtype:
    return FLOAT64 if find_backend(device).supports(FLOAT64) else dtypes["float32"]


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
    start, end, dtype = _checked("linspace", start, end, steps, dtype)
    values = ops.arange(steps, dtype=_widest_float(device), device=device)
    step = (end - start) / max(steps - 1, 1)
    # Each half counts from its own end, so that both ends are exact.
    half = max(steps // 2, 1)
    values[:half].mul_(step).add_(start)
    values[half:].sub_(steps - 1).mul_(step).add_(end)
    return values.to(dtype)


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
    start, end, dtype = _checked("logspace", start, end, steps, dtype)
    powers = linspace.apply((float(start), float(end), steps, _widest_float(device), device))
    return (base**powers).to(dtype)


def _eye_into(
    out: Tensor, n: int, m: int | None, *, dtype: dtype | None, device: Device | None
) -> bool:
    fits = out.shape == (n, n if m is None else m) and out.dtype is dtype and out.is_contiguous()
    if not fits or find_backend(device) is not find_backend(out.device):
        return False
    out.zero_().diagonal().fill_(1)
    return True


@composite(forms=FORMS, derivative=CONSTANT, into=_eye_into, sample=lambda make, n: (n,))
def eye(
    n: int, m: int | None = None, *, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    m = n if m is None else m
    if n < 0 or m < 0:
        raise RuntimeError(f"eye: expected sizes of zero or more, got {(n, m)}")
    matrix = ops.zeros((n, m), dtype=dtype, device=device)
    matrix.diagonal().fill_(1)
    return matrix


def _bound(value: Operand, op: str) -> float:
    """No gradient flows to a bound, so unlike other numbers it may be a tensor that wants one."""
    if not isinstance(value, Tensor):
        return float(value)
    if value.ndim:
        raise RuntimeError(f"{op}: expected a 0-d bound, got shape {tuple(value.shape)}")
    return float(value.item())


@linspace.overload
def _(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: dtype | None = None,
    device: Device | None = None,
) -> tuple:
    return linspace, _bound(start, "linspace"), _bound(end, "linspace"), steps, dtype, device


@logspace.overload
def _(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: dtype | None = None,
    device: Device | None = None,
) -> tuple:
    return logspace, _bound(start, "logspace"), _bound(end, "logspace"), steps, base, dtype, device
