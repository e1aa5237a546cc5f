"""What a trace at another size needs: no arithmetic, and a note of each comparison of a size."""

from __future__ import annotations

import builtins
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from c10._tensor import Tensor, install
from c10.export.capturing import tensors_in
from c10.export.onnx.program import Unsupported
from c10.guts.size import Size
from c10.guts.tree import map_tree
from c10.jit.facts import facts_of
from c10.op import ops
from c10.op.binding import map_tensors
from c10.op.dispatch import Op
from c10.op.modes import DispatchMode
from c10.op.roles import Empty, Fill
from c10.op.tensor.resize import window

MAX_COMPUTED = 1 << 24  # the most elements of a tensor, such as a mask, that a probe computes


class TooLarge(BaseException):
    """A probe would need too much memory. The function must not catch this."""


def hollow(shape: Any, strides: Any, dtype: Any, device: Any) -> Tensor:
    """A tensor whose memory is not allocated."""
    extent = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True) if size)
    return window(
        ops.empty(extent, dtype=dtype, device=device, defer=True), dtype, shape, strides, 0
    )


class ShapesOnly(DispatchMode):
    """Gives a hollow result for each op on hollow tensors.

    The other ops run, because a model may keep what they give, as in a table of positions.
    """

    def __init__(self, inputs: list[Tensor]) -> None:
        self.hollow = {facts_of(tensor)[1]: tensor for tensor in inputs}  # by storage

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        if op.is_view or op.changes_geometry:
            return op.apply(args)
        tensors = tensors_in(args)
        sources = [tensor for tensor in tensors if facts_of(tensor)[1] in self.hollow]
        if op.dynamic:
            if sources:
                raise Unsupported(f"what it does depends on its inputs' values, through {op.name}")
            return op.apply(args)
        if not op.is_built_in:
            raise Unsupported(f"{op.name}: it is a custom op")
        originals: dict[int, tuple[Tensor, Tensor]] = {}

        def stand_in(tensor: Tensor) -> Tensor:
            strides = tuple(map(abs, tensor.stride()))
            made = ops.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device="meta")
            originals[id(made)] = tensor, made
            return made

        given, names = list(map_tensors(args, stand_in)), op.signature.names
        device = max((t.device for t in sources), key=lambda d: d.type != "cpu", default=None)
        if "device" in names:
            device, given[names.index("device")] = args[names.index("device")] or device, "meta"
        if not sources or isinstance(op.role, (Empty, Fill)):
            most = max([MAX_COMPUTED, *[t.numel() for t in tensors if not sources]])
            if any(t.numel() > most for t in _results_or_none(op, given)):
                raise TooLarge
            return op.apply(args)

        def result(made: Any) -> Any:
            if not isinstance(made, Tensor):
                return made
            if id(made) in originals:
                return originals[id(made)][0]
            return hollow(made.shape, made.stride(), made.dtype, device)

        results = map_tree(result, op.apply(tuple(given)))
        written = [args[names.index(name)] for name in op.mutates]
        self.hollow.update((facts_of(t)[1], t) for t in tensors_in((results, written)))
        return results


def _results_or_none(op: Op, args: list[Any]) -> list[Tensor]:
    try:
        return tensors_in(op.apply(tuple(args)))
    except NotImplementedError:  # Its definition reads data.
        return []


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
