"""Forward mode by dual tensors. `c10.func.jvp` is the same as a transform of functions."""

from __future__ import annotations

from _thread import get_ident
from contextlib import ContextDecorator
from typing import NamedTuple

from c10._tensor import Tensor
from c10.autograd import tangents
from c10.autograd.batching.level import level_of
from c10.autograd.forward_rules import check_tangent
from c10.autograd.tangents import ForwardLevel

__all__ = [
    "UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual",
    "unpack_dual",
]  # fmt: skip

# By number, each open level and the thread that opened it.
_levels: dict[int, tuple[ForwardLevel, int]] = {}


class UnpackedDualTensor(NamedTuple):
    """What `unpack_dual` returns."""

    primal: Tensor
    tangent: Tensor | None


def _current() -> int | None:
    """This thread's innermost level. A thread that has opened none works in another's."""
    opened = dict(_levels)
    if len(opened) < 2:
        return next(iter(opened), None)
    own = [number for number, (_, thread) in opened.items() if thread == get_ident()]
    return next(reversed(own or opened), None)


def _open_level(number: int | None, op: str) -> ForwardLevel:
    if number not in _levels:
        got = "none" if number is None else f"level {number}"
        raise RuntimeError(f"{op}: expected a level that dual_level() has opened, got {got}")
    return _levels[number][0]


def enter_dual_level() -> int:
    """Open a level, inside any that are open, and return its number."""
    entry, number = (ForwardLevel().__enter__(), get_ident()), 0
    while _levels.setdefault(number, entry) is not entry:
        number += 1
    return number


def exit_dual_level(*, level: int | None = None) -> None:
    """Close the innermost level, and drop its tangents."""
    number = _current()
    closing = _open_level(number if level is None else level, "exit_dual_level")
    if number is None or level not in (None, number):
        raise RuntimeError(f"exit_dual_level: expected the innermost level {number}, got {level}")
    del _levels[number]
    closing.__exit__()


class dual_level(ContextDecorator):
    """A block, or a decorated function, in which tensors can have tangents. Levels nest."""

    def __init__(self) -> None:
        self._numbers: list[int] = []

    def __enter__(self) -> int:
        self._numbers.append(number := enter_dual_level())
        return number

    def __exit__(self, *exception: object) -> None:
        exit_dual_level(level=self._numbers.pop())

    def _recreate_cm(self) -> dual_level:
        return dual_level()  # Threads may run one decorated function at once.


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A view of `tensor` that carries `tangent`. Ops on it give their results tangents too."""
    found = _open_level(_current() if level is None else level, "make_dual")
    check_tangent(tensor, tangent, "make_dual")
    return tangents.make_dual(tensor, tangent, found)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """A view of the tensor that has no tangent, and the tangent or None."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"unpack_dual: expected a Tensor, got {type(tensor).__name__}")
    number = _current() if level is None else level
    if number is None:
        return UnpackedDualTensor(tensor, None)
    found = _open_level(number, "unpack_dual")
    tangent = tangents.tangent_for_user(tensor, found)
    if tangent is None:
        return UnpackedDualTensor(tensor, None)
    vmap = level_of(tensor)
    if vmap is not None and vmap.intercept_rank > found.rank and tensor.requires_grad:
        raise RuntimeError(
            "unpack_dual: expected dual_level() inside the vmap in which a gradient is taken, "
            "got it outside"
        )
    return UnpackedDualTensor(tangents.primal_of(tensor, found), tangent)
