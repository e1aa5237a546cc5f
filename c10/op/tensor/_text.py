"""Tensors as text, laid out as PyTorch lays them out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from c10._tensor import Tensor
from c10.guts.dtype import get_default_dtype
from c10.op.registry import get_default_device

_DEFAULTS: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_PROFILES = {
    "default": _DEFAULTS,
    "short": {**_DEFAULTS, "precision": 2, "edgeitems": 2},
    "full": {**_DEFAULTS, "threshold": math.inf},
}
_options: dict[str, Any] = {**_DEFAULTS, "sci_mode": None}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print.

    A tensor of more than `threshold` elements shows `edgeitems` at each end of each dimension.
    `profile` ("default", "short" or "full") sets the first four options at once. `sci_mode` forces
    scientific notation on or off; None leaves the choice to the values.
    """
    given = dict(zip(_DEFAULTS, (precision, threshold, edgeitems, linewidth), strict=True))
    _options.update(_PROFILES.get(profile or "", {}), sci_mode=sci_mode)
    _options.update({name: value for name, value in given.items() if value is not None})


def get_printoptions() -> dict[str, Any]:
    """The current options, as keywords for `set_printoptions`."""
    return dict(_options)


@contextmanager
def printoptions(**options: Any) -> Iterator[None]:
    """Apply `set_printoptions` for the length of a `with` block."""
    previous = get_printoptions()
    set_printoptions(**options)
    try:
        yield
    finally:
        set_printoptions(**previous)


def _edges(tensor: Tensor, count: int) -> list[Any]:
    """Nested lists of the ends of each dimension, with `...` for what is left unread."""

    def items(part: Tensor) -> list[Any]:
        return part.tolist() if part.dim() == 1 else [_edges(row, count) for row in part]

    length = len(tensor)
    if length <= 2 * count:
        return items(tensor)
    return [*items(tensor[:count]), ..., *items(tensor[length - count :])]


def _numbers(nested: Any) -> Iterator[Any]:
    if isinstance(nested, list):
        for item in nested:
            yield from _numbers(item)
    elif nested is not ...:
        yield nested


def _notation(numbers: list[Any], floating: bool) -> tuple[Callable[[Any], str], int]:
    """One way to write all the numbers, and the width of their column."""
    write: Callable[[Any], str] = str
    if floating:
        # Zeros, infinities and NaNs affect neither.
        numbers = [number for number in numbers if number and math.isfinite(number)]
        least, most = min(map(abs, numbers), default=1), max(map(abs, numbers), default=1)
        scientific = _options["sci_mode"]
        if scientific is None:
            scientific = most / least > 1000 or most > 1e8 or least < 1e-4
        if scientific and numbers:
            write = f"{{:.{_options['precision']}e}}".format
        elif all(number.is_integer() for number in numbers):
            write = "{:#.0f}".format
        else:
            write = f"{{:.{_options['precision']}f}}".format
    return write, max((len(write(number)) for number in numbers), default=1)


def _complex_notation(numbers: list[Any], floating: bool) -> tuple[Callable[[Any], str], int]:
    real, real_width = _notation([number.real for number in numbers], floating)
    imag, imag_width = _notation([number.imag for number in numbers], floating)

    def write(number: complex) -> str:
        second = imag(number.imag)
        sign = "" if second.startswith("-") else "+"
        return f"{real(number.real).rjust(real_width)}{sign}{second}j"

    return write, real_width + imag_width + 1


def _values(tensor: Tensor, indent: int) -> str:
    abbreviated = tensor.dim() and tensor.numel() > _options["threshold"]
    shown = _edges(tensor, _options["edgeitems"]) if abbreviated else tensor.tolist()
    numbers = list(_numbers(shown))
    notation = _complex_notation if tensor.is_complex() else _notation
    write, width = notation(numbers, tensor.dtype.is_differentiable)

    def block(items: Any, dim: int, indent: int) -> str:
        if items is ...:
            return " ..." if dim == 0 and _options["edgeitems"] else "..."
        if dim == 0:
            return write(items) if tensor.is_complex() else write(items).rjust(width)
        parts = [block(item, dim - 1, indent + 1) for item in items]
        if dim == 1:
            step = max(1, int((_options["linewidth"] - indent) // (width + 2)))
            parts = [", ".join(parts[at : at + step]) for at in range(0, len(parts), step)]
        separator = "," + "\n" * max(1, dim - 1) + " " * (indent + 1)
        return f"[{separator.join(parts)}]"

    return block(shown, tensor.dim(), indent)


def _notes(tensor: Tensor, has_values: bool) -> Iterator[str]:
    """The suffixes after the values, such as the dtype, the device and `grad_fn`."""
    if tensor.device.type != get_default_device().type:
        yield f"device='{tensor.device}'"
    shape_shows = _options["edgeitems"] if has_values else tensor.dim() == 1 and not tensor.is_meta
    if not shape_shows:
        yield f"size={tuple(tensor.shape)}"
    evident = has_values and str(tensor.dtype).endswith((".int64", ".bool"))
    evident |= has_values and tensor.dtype is get_default_dtype().to_complex()
    if tensor.dtype != get_default_dtype() and not evident:
        yield f"dtype={tensor.dtype}"
    if tensor.grad_fn is not None:
        yield f"grad_fn=<{tensor.grad_fn.name().rpartition('::')[2]}>"
    elif tensor.requires_grad:
        yield "requires_grad=True"


def tensor_repr(tensor: Tensor, name: str = "tensor") -> str:
    """The text of a defined tensor, written as a call of `name`."""
    indent = len(name) + 1
    meta = tensor.is_meta
    has_values = tensor.numel() > 0 and not meta
    body = _values(tensor.detach(), indent) if has_values else "..." if meta else "[]"
    text = f"{name}({body}"
    column = len(text) - text.rfind("\n") + 1
    for note in _notes(tensor, has_values):
        column += len(note) + 2
        if column > _options["linewidth"]:
            text, column = f"{text},\n{' ' * indent}{note}", indent + len(note)
        else:
            text = f"{text}, {note}"
    return text + ")"
