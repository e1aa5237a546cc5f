"""For each view, a function `NAME_copy` whose results have dense memory of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from c10.op.annotations import Tensor
from c10.op.formats import contiguous_format
from c10.op.table import find_spelling, ops


def _sliced(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return input.movedim(dim, 0)[start:end:step].movedim(0, dim)


def _copied_into(out: Tensor, view: Tensor) -> Tensor:
    return ops.cat([view], out=out) if view.ndim else out.resize_(()).copy_(view)


def __getattr__(name: str) -> Callable[..., Any]:
    if not name.endswith("_copy"):
        raise AttributeError(name)
    own: dict[str, Any] = {"slice_copy": _sliced, "alias_copy": lambda input: input}
    view = own.get(name) or find_spelling(name.removesuffix("_copy"), name)

    def copy(*args: Any, out: Any = None, **keywords: Any) -> Any:
        found = view(*args, **keywords)
        if isinstance(out, Tensor):
            return _copied_into(out, found)
        if out is not None:
            return tuple(_copied_into(*pair) for pair in zip(out, found, strict=True))
        if isinstance(found, Tensor):
            return found.clone(memory_format=contiguous_format)
        return tuple(part.clone(memory_format=contiguous_format) for part in found)

    copy.__name__ = copy.__qualname__ = name
    copy.__doc__ = f"A dense copy of what `{name.removesuffix('_copy')}` gives."
    return globals().setdefault(name, copy)
