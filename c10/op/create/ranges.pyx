"""Tensors of evenly spaced values, and the identity matrix."""

from libc.math cimport ceil, isfinite
from libc.stdint cimport int64_t, uint64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, default_float, dtype as dtype_object, is_floating
from c10.guts.geometry cimport magnitude
from c10.op.dispatch cimport FACTORY, FUNCTION, OUT
from c10.op.registry cimport allocate_dense, find_backend
from c10.op.state cimport open_modes

from c10.guts.dtype import dtypes, get_default_dtype
from c10.op.declare import CONSTANT, composite, ops, structured
from c10.op.transforms import BY_FUNCTION, GENERAL

FORMS = FUNCTION | OUT | FACTORY
FLOAT64 = dtypes["float64"]


# The number of values in a range whose step points towards its end, or -1 if there are too many.

cdef inline int64_t count_whole(int64_t start, int64_t end, int64_t step) noexcept:
    cdef uint64_t length = <uint64_t>end - start if step > 0 else <uint64_t>start - end
    cdef uint64_t count = (length - 1) // <uint64_t>magnitude(step) + 1 if length else 0
    return -1 if count >> 62 else <int64_t>count


cdef inline int64_t count_real(double length, double step) noexcept:
    return <int64_t>ceil(length / step) if length / step < 2.0 ** 62 else -1


@structured(
    forms=FUNCTION | OUT | FACTORY, derivative=CONSTANT, kernel_parameters="out start step",
    sample=lambda make, n: (n * n,),
    uints=BY_FUNCTION,
)
def arange(
    start: Number | None = None, end: Number | None = None, step: Number = 1, *,
    dtype: dtype | None = None, device: Device | None = None,
) -> Launch:
    """The values from `start` (or 0) in steps of `step`, stopping short of `end`.

    Its kernel works in int64 if `start` and `step` are ints, else in float64.
    """
    if end is None and start is None:
        raise TypeError("arange: expected an end, got none")
    start, end = (0, start) if end is None else (0 if start is None else start, end)
    cdef bint whole = not (type(start) is float or type(end) is float or type(step) is float)
    cdef int code = (
        (<dtype_object>dtype).code if dtype is not None else DType.INT64 if whole else default_float
    )
    if not (whole or isfinite(start) and isfinite(end) and step == step):
        raise RuntimeError(f"arange: expected finite bounds, got {start} to {end} by {step}")
    if not step or (end < start if step > 0 else end > start):
        raise RuntimeError(f"arange: expected a step from {start} towards {end}, got {step}")
    if code == DType.BOOL:
        raise NotImplementedError("arange: expected a numeric dtype, got c10.bool")
    if code == DType.INT64 and not whole:  # as in PyTorch, for this dtype alone
        if not (isfinite(step) and int(step)):
            raise ValueError(f"arange: expected a step of 1 or more in size for int64, got {step}")
        start, end, step, whole = int(start), int(end), int(step), True
    cdef int64_t count = count_whole(start, end, step) if whole else count_real(end - start, step)
    if count < 0:
        raise RuntimeError(f"arange: expected fewer than 2**62 values, got {start} to {end}")
    if not whole and not is_floating(code) and count:
        start, step = int(start), int(step)
    return allocate_dense(find_backend(device), code, &count, 1, "arange"), start, step


def _checked(
    str op, start, end, steps, dtype
) -> tuple:
    if steps < 0:
        raise RuntimeError(f"{op}: expected a number of steps of zero or more, got {steps}")
    dtype = dtype or get_default_dtype()
    return (start, end, dtype) if dtype.is_floating_point else (int(start), int(end), dtype)


def _widest_float(device: Device | None) -> dtype:
    return FLOAT64 if find_backend(device).supports(FLOAT64) else dtypes["float32"]


@composite(
    forms=FORMS, derivative=CONSTANT, sample=lambda make, n: (-1.0, 2.0, n * n), complex=GENERAL,
)
def linspace(
    start: Number,
    end: Number,
    steps: int,
    *,
    dtype: dtype | None = None,
    device: Device | None = None,
) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    start, end, dtype = _checked("linspace", start, end, steps, dtype)
    return _spaced(start, end, steps, device).to(dtype)


def _spaced(start, end, steps, device) -> Tensor:
    values = ops.arange(steps, dtype=_widest_float(device), device=device)
    step = (end - start) / max(steps - 1, 1)
    if isinstance(step, Tensor):  # which vmap may have batched
        values = values + ops.zeros_like(step)
    # Each half counts from its own end, so that both ends are exact.
    half = max(steps // 2, 1)
    values[:half].mul_(step).add_(start)
    values[half:].sub_(steps - 1).mul_(step).add_(end)
    return values


@composite(
    forms=FORMS, derivative=CONSTANT, sample=lambda make, n: (-1.0, 2.0, n * n), group="wide",
    complex=GENERAL,
)
def logspace(
    start: Number,
    end: Number,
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


def _bounds(make, n):
    start = make()
    return start, make(), n * n, None, None, start.device


@composite(forms=OUT, sample=_bounds)
def spaced_between(
    start: Operand, end: Operand, steps: int, base: float | None, dtype: dtype | None = None,
    device: Device | None = None,
) -> Tensor:
    """`linspace`, or with a `base` `logspace`, which reads no bound, so graphs need no guard."""
    name = "linspace" if base is None else "logspace"
    if any(isinstance(bound, Tensor) and bound.is_complex() for bound in (start, end)):
        raise TypeError(f"{name}: expected real bounds, got complex ones")
    kind = _checked(name, 0, 0, steps, dtype)[2]
    wide = _widest_float(device)
    place = find_backend(device).device
    bounds = [ops.as_tensor(bound, dtype=wide, device=place).detach() for bound in (start, end)]
    if not kind.is_floating_point:
        bounds = [bound.trunc() for bound in bounds]
    values = _spaced(*bounds, steps, device)
    return (values if base is None else base**values).to(kind)


cdef bint is_traced_bound(start, end, dtype) except -1:
    if not (open_modes and (isinstance(start, Tensor) or isinstance(end, Tensor))):
        return False
    for bound in start, end:
        if isinstance(bound, complex) or (
            isinstance(bound, Tensor) and (bound.ndim or bound.is_complex())
        ):
            return False
    return dtype is None or dtype.is_basic


def _eye_into(
    out: Tensor, n: int, m: int | None, *, dtype: dtype | None, device: Device | None
) -> bool:
    fits = out.shape == (n, n if m is None else m) and out.dtype is dtype and out.is_contiguous()
    if not fits or find_backend(device) is not find_backend(out.device):
        return False
    out.zero_().diagonal().fill_(1)
    return True


@composite(
    forms=FORMS, derivative=CONSTANT, into=_eye_into, sample=lambda make, n: (n,), any_dtype=True
)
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


def _bound(value: Operand, op: str) -> Number:
    """A bound as a number. It may be a tensor that requires grad, but no gradient flows to it."""
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"{op}: expected a 0-d bound, got shape {tuple(value.shape)}")
        value = value.item()
    return value * 1.0


@linspace.overload
def _(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: dtype | None = None,
    device: Device | None = None,
) -> tuple:
    if is_traced_bound(start, end, dtype):
        return spaced_between, start, end, steps, None, dtype, device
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
    if is_traced_bound(start, end, dtype):
        return spaced_between, start, end, steps, base, dtype, device
    return logspace, _bound(start, "logspace"), _bound(end, "logspace"), steps, base, dtype, device
