"""Which value of a graph each live tensor is. See Note [Marked storages]."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from c10._tensor import Tensor
from c10.ir.node import Buffer, Value
from c10.jit.facts import facts_of, history_number, is_view, new_mark, set_mark
from c10.jit.traces import Untraceable


class _Memory:
    """The values on one storage."""

    __slots__ = ("by_impl", "by_window", "mark")

    def __init__(self, mark: int | None) -> None:
        self.mark = mark  # None if it is kept alive
        self.by_impl: dict[int, tuple[Any, Value]] = {}
        self.by_window: dict[Any, Value] = {}


class Values:
    """Most tensors are known by their impl. Those that autograd saved come back as new impls, and
    are known by their window and history.

    `capture(tensor)` gives the value of a tensor that no op made, or None. `detach(value)` gives
    the same window without history.
    """

    def __init__(
        self, capture: Callable[[Tensor], Value | None], detach: Callable[[Value], Value]
    ) -> None:
        self.capture, self.detach, self.mark = capture, detach, new_mark()
        self.memories: dict[int, _Memory] = {}
        self.origins: dict[Buffer, int] = {}
        self.by_history: dict[int, Value] = {}
        # Tensors that may have history are kept, so that a saved one never takes their address.
        self.kept: dict[int, Tensor] = {}
        self.firsts: dict[Buffer, Value] = {}
        # Values that are made inside an op's definition, which is not always run, go unlisted.
        self.is_inside_op = False
        self.lost_history = False  # some tensor's history could not be told

    def add_root(self, tensor: Tensor, is_fresh: bool, constant: Tensor | None = None) -> Value:
        impl, storage, _, window = facts_of(tensor)
        dtype, shape, strides, offset, version_index = window
        value = Value.root(tensor.device, dtype, shape, strides, constant)
        value.version_index, self.origins[value.buffer] = version_index, offset
        memory = self.memories.get(storage)
        if is_fresh:
            set_mark(tensor, self.mark)
            memory = self.memories[storage] = _Memory(self.mark)
        else:
            self.kept[impl] = tensor
            if memory is None or memory.mark is not None:
                memory = self.memories[storage] = _Memory(None)
        memory.by_impl.setdefault(impl, (window, value))
        self._list(memory, window, value)
        return value

    def add_view(self, tensor: Tensor, buffer: Buffer) -> Value:
        impl, storage, _, window = facts_of(tensor)
        dtype, shape, strides, offset, version_index = window
        value = Value(buffer, dtype, shape, strides, offset - self.origins[buffer], version_index)
        memory = self.memories[storage]
        memory.by_impl[impl] = window, value
        self._list(memory, window, value)
        return value

    def _list(self, memory: _Memory, window: Any, value: Value) -> None:
        if not self.is_inside_op:
            memory.by_window.setdefault(window, value)
            self.firsts.setdefault(value.buffer, value)

    def add_result(self, tensor: Tensor) -> Value:
        """The value of a tensor that an op's definition made, and that the op returns."""
        _, storage, _, window = facts_of(tensor)
        value = self.of(tensor)
        self._list(self.memories[storage], window, value)
        return value

    def keep(self, tensor: Tensor) -> None:
        self.kept[facts_of(tensor)[0]] = tensor

    def of(self, tensor: Tensor) -> Value:
        impl, storage, mark, window = facts_of(tensor)
        memory = self.memories.get(storage)
        if memory is not None and memory.mark is not None and memory.mark != mark:
            memory = None
        history = history_number(tensor)
        known = memory.by_impl.get(impl) if memory else None
        value = known[1] if known is not None and known[0] == window else None
        if value is None and (memory is None or memory.mark is None):
            value = self.capture(tensor)
        if value is None:
            if memory is None or window not in memory.by_window:
                raise Untraceable("it uses a tensor that comes from no argument, variable or op")
            value = memory.by_window[window]
            if not history:
                return self.detach(value)
        elif not history:
            return value
        elif impl in self.kept or (known is not None and is_view(tensor)):
            self.by_history[history] = value
            return value
        return self._saved_with_history(value, history)

    def _saved_with_history(self, value: Value, history: int) -> Value:
        known = self.by_history.get(history)
        if known is not None and known.buffer is value.buffer and known.window == value.window:
            return known
        # No op has taken it yet, so it is an op's own result.
        first = self.firsts.get(value.buffer, value)
        self.lost_history |= first.window != value.window
        return first if first.window == value.window else value
