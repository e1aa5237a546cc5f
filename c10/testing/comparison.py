"""Assertions on values. NumPy does the arithmetic, so that no op vouches for itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import c10

# (rtol, atol), as in PyTorch. Other dtypes must match exactly.
TOLERANCES = {
    c10.float16: (1e-3, 1e-5),
    c10.bfloat16: (1.6e-2, 1e-5),
    c10.float32: (1.3e-6, 1e-5),
    c10.float64: (1e-7, 1e-7),
    c10.complex64: (1.3e-6, 1e-5),
    c10.complex128: (1e-7, 1e-7),
}
_NUMBERS = (bool, int, float, complex, np.bool_, np.number)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` throughout.

    Each side is a tensor, an array, a number or None, or a sequence or mapping of them. The
    tolerances default to those of the coarser dtype.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: expected both rtol and atol or neither, got one")
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    standard = _Standard(
        tolerances, equal_nan, allow_subclasses, check_device, check_dtype, check_stride
    )
    fault = next(standard.faults(actual, expected, ""), None)
    if fault is not None:
        raise AssertionError(msg(fault) if callable(msg) else msg or fault)


@dataclass
class _Standard:
    tolerances: tuple[float, float] | None
    equal_nan: bool
    allow_subclasses: bool
    check_device: bool
    check_dtype: bool
    check_stride: bool

    def faults(self, actual: Any, expected: Any, path: str) -> Iterator[str]:
        where = f"\n\nThe failure occurred for item {path}" if path else ""
        if _both(actual, expected, Sequence) and not isinstance(actual, str):
            if len(actual) != len(expected):
                yield f"The lengths differ: {len(actual)} != {len(expected)}{where}"
            for index, pair in enumerate(zip(actual, expected, strict=False)):
                yield from self.faults(*pair, f"{path}[{index}]")
        elif _both(actual, expected, Mapping):
            if actual.keys() != expected.keys():
                yield f"The keys differ: {actual.keys() ^ expected.keys()} are in one alone{where}"
            for key in actual:
                yield from self.faults(actual[key], expected[key], f"{path}[{key!r}]")
        elif actual is None or expected is None:
            if actual is not expected:
                yield f"None mismatch: {actual} is not {expected}{where}"
        else:
            yield from (fault + where for fault in self.leaf_faults(actual, expected))

    def leaf_faults(self, actual: Any, expected: Any) -> Iterator[str]:
        related = type(actual) is type(expected) or (
            self.allow_subclasses
            and (isinstance(actual, type(expected)) or isinstance(expected, type(actual)))
        )
        if _both(actual, expected, _NUMBERS):
            actual, expected = (_number_as_tensor(number) for number in (actual, expected))
        elif related and isinstance(actual, c10.Tensor | np.ndarray):
            actual, expected = (_as_tensor(side) for side in (actual, expected))
        else:
            raise TypeError(
                "assert_close: expected two tensors, arrays or numbers, or containers of them, "
                f"got {type(actual).__name__} and {type(expected).__name__}"
            )
        for name, checked, ours, theirs in (
            ("shape", True, actual.shape, expected.shape),
            ("stride()", self.check_stride, actual.stride(), expected.stride()),
            ("device", self.check_device, actual.device, expected.device),
            ("dtype", self.check_dtype, actual.dtype, expected.dtype),
        ):
            if checked and ours != theirs:
                yield f"The values for attribute '{name}' do not match: {ours} != {theirs}."
                return
        if actual.is_meta or expected.is_meta:
            return
        rtol, atol = self.tolerances or max(
            TOLERANCES.get(side.dtype, (0.0, 0.0)) for side in (actual, expected)
        )
        yield from _value_faults(as_array(actual), as_array(expected), rtol, atol, self.equal_nan)


def _both(actual: Any, expected: Any, kind: Any) -> bool:
    return isinstance(actual, kind) and isinstance(expected, kind)


def _number_as_tensor(number: Any) -> c10.Tensor:
    number = number.item() if isinstance(number, np.generic) else number
    dtype: Any = type(number) if isinstance(number, float | complex) else None
    return c10.tensor(number, dtype=dtype, device="cpu")


def _as_tensor(value: Any) -> c10.Tensor:
    return value if isinstance(value, c10.Tensor) else c10.as_tensor(value, device="cpu")


def as_array(tensor: c10.Tensor) -> np.ndarray:
    """A copy of a tensor of any device, with the floats that NumPy lacks widened to float32."""
    tensor = tensor.detach().cpu()
    is_lacking = tensor.dtype.name.startswith(("bfloat", "float8"))
    return np.array((tensor.float() if is_lacking else tensor).numpy())


def _value_faults(
    actual: np.ndarray, expected: np.ndarray, rtol: float, atol: float, equal_nan: bool
) -> Iterator[str]:
    close = actual == expected
    if close.all():
        return
    # Python's integers keep a difference that 64 bits, or a double, would lose.
    kinds = actual.dtype.kind + expected.dtype.kind
    wide = np.complex128 if "c" in kinds else np.float64 if "f" in kinds else object
    ours, theirs = (side[~close].astype(wide) for side in (actual, expected))
    with np.errstate(all="ignore"):
        absolute, scale = (abs(side).astype(np.float64) for side in (ours - theirs, theirs))
        wrong = ~(np.isfinite(absolute) & (absolute <= atol + rtol * scale))
        if equal_nan:
            wrong &= (ours == ours) | (theirs == theirs)
        relative = absolute / scale
    if not wrong.any():
        return
    places = np.argwhere(~close)[wrong]
    count, verdict = len(places), "close" if rtol or atol else "equal"
    lines = [
        f"Tensor-likes are not {verdict}!\n",
        f"Mismatched elements: {count} / {actual.size} ({count / actual.size:.1%})",
    ]
    if not actual.ndim:
        lines = [f"Scalars are not {verdict}!\n", f"Expected {expected} but got {actual}."]
    for name, errors, limit in (("absolute", absolute, atol), ("relative", relative, rtol)):
        worst = errors[wrong].argmax()
        lines.append(
            f"Greatest {name} difference: {errors[wrong][worst]} at index "
            f"{tuple(places[worst].tolist())} (up to {limit} allowed)"
        )
    yield "\n".join(lines)
