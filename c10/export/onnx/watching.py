"""Sizes that note what they are compared with. See Note [Dynamic axes]."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from c10._tensor import Tensor, install
from c10.guts.size import Size


class Comparisons:
    """For each comparison of a size in the program's own code, by how much its sides differed."""

    def __init__(self) -> None:
        self.gaps: dict[tuple[Any, ...], float] = {}  # by the place, and which time it was reached
        self.counts: dict[tuple[Any, ...], int] = {}
        self.thread: int | None = get_ident()

    def note(self, size: int, other: Any, frame: Any, label: Any = None) -> None:
        if self.thread is not None and isinstance(other, (int, float)) and not _is_c10(frame):
            place = frame.f_code.co_filename, frame.f_lineno, frame.f_lasti, label
            self.counts[place] = self.counts.get(place, 0) + 1
            self.gaps[*place, self.counts[place]] = int.__int__(size) - _plain(other)

    def watched(self, size: Any) -> Any:
        if type(size) is Size:
            return tuple.__new__(_WatchedShape, map(self.watched, size))
        if type(size) is int:
            size = _WatchedSize(size)
            size.comparisons = self
        return size

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Inside this, the sizes that this thread reads from tensors note their comparisons."""
        plain, length = {name: vars(Tensor)[name] for name in ("shape", "size", "numel")}, len

        def reader(read: Callable[..., Any]) -> Callable[..., Any]:
            def watched_read(subject: Any, *args: Any, **kwargs: Any) -> Any:
                found = read(subject, *args, **kwargs)
                is_own = isinstance(subject, Tensor) and get_ident() == self.thread
                return self.watched(found) if is_own and not _is_c10(sys._getframe(1)) else found

            return watched_read

        try:
            builtins.len = reader(length)
            install("shape", property(reader(plain["shape"].__get__)), overridable=False)
            for name in ("size", "numel"):
                install(name, reader(plain[name]), overridable=False)
            yield
        finally:
            builtins.len, self.thread = length, None
            for name, attribute in plain.items():
                install(name, attribute, overridable=False)


def _is_c10(frame: Any) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("c10.")


def _plain(number: Any) -> Any:
    return int.__int__(number) if type(number) is _WatchedSize else number


class _WatchedShape(Size):
    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return tuple.__new__(_WatchedShape, found) if type(key) is slice else found


class _WatchedSize(int):
    comparisons: Comparisons

    def __hash__(self) -> int:
        """`size in {3, 5}` compares only hashes, so take the numbers from the code."""
        frame = sys._getframe(1)
        for constant in frame.f_code.co_consts:
            for item in constant if isinstance(constant, (frozenset, tuple)) else ():
                self.comparisons.note(self, item, frame, item)
        return int.__hash__(self)

    def __bool__(self) -> bool:
        self.comparisons.note(self, 0, sys._getframe(1))
        return int.__bool__(self)

    def __reduce__(self) -> Any:
        return int, (_plain(self),)


def _method(name: str, is_reflected: bool, is_noted: bool) -> Callable[..., Any]:
    def method(self: _WatchedSize, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        if is_noted:
            self.comparisons.note(self, other, sys._getframe(1))
        operands = (_plain(self), _plain(other))[:: -1 if is_reflected else 1]
        return self.comparisons.watched(getattr(operator, name)(*operands))

    return method


# Dividing counts as comparing, so that a size is tried that the divisor goes into exactly.
for _name in ("lt", "le", "eq", "ne", "gt", "ge"):
    setattr(_WatchedSize, f"__{_name}__", _method(_name, False, True))
for _name in ("add", "sub", "mul", "floordiv", "mod", "pow"):
    setattr(_WatchedSize, f"__{_name}__", _method(_name, False, _name in ("floordiv", "mod")))
    setattr(_WatchedSize, f"__r{_name}__", _method(_name, True, False))
