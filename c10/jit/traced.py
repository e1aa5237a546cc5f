"""`trace`, and the functions that it makes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

from c10._tensor import Tensor
from c10.ir.graph import Graph
from c10.jit.recorder import Recorder, Unsettled
from c10.jit.replay import Replayer
from c10.jit.spec import ArgumentSpec, spec_of_call
from c10.jit.traces import Untraceable
from c10.jit.watcher import Seen
from c10.jit.wrapping import is_module, wrap_module


class Traced(Replayer):
    """A function that replays its ops without running its Python, whenever that gives the same."""

    def __init__(self, function: Callable[..., Any], optimize: bool) -> None:
        super().__init__(function)
        update_wrapper(self, function, updated=())
        self._optimize = optimize
        self._known: Seen = {}
        self._graph: Graph | None = None
        self._reason: str | None = None

    def record(self, spec: ArgumentSpec, tensors: list[Tensor], args: Any, kwargs: Any) -> Any:
        with closing(Recorder(self.function, spec, tensors, self._known)) as recorder:
            result = recorder.call(args, kwargs)
            self._known = recorder.watcher.seen
            try:
                self.store(spec, recorder.recording(result, self._optimize))
                self._reason = None
            except Untraceable as reason:
                self._reason = str(reason)
                if not isinstance(reason, Unsettled) and recorder.watcher.snapshot.holds():
                    self.store(spec, recorder.refusal())
            self._graph = recorder.trace or self._graph
        return result

    @property
    def graph(self) -> Graph | None:
        """The graph that was recorded last, before any pass; None if none could be."""
        return self._graph

    def graph_for(self, *args: Any, **kwargs: Any) -> Graph | None:
        """The graph that such a call runs, after the passes; None if it runs eagerly.

        If no recording suits the arguments, the function is called to make one.
        """
        for may_call in (True, False):
            arguments: list[Tensor] = []
            for recording in self.candidates(spec_of_call(args, kwargs, arguments)):
                tensors = recording.gather(arguments)
                if tensors is not None and recording.runner is not None:
                    recording.runner.prepare(tensors)
                    return recording.runner.graph
            if may_call:
                self(*args, **kwargs)
        return None

    @property
    def stats(self) -> dict[str, Any]:
        """Counts of calls and of recordings held, and why the last recording failed, if it did."""
        return {
            "hits": self.hits,
            "misses": self.misses,
            "eager_calls": self.eager_calls,
            "guard_failures": self.guard_failures,
            "recordings": self.size,
            "reason": self._reason,
        }

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Traced, (self.function, self._optimize)

    def __repr__(self) -> str:
        return f"<traced {self.function!r}>"


def trace(
    func: Callable[..., Any],
    example_inputs: Any = None,
    optimize: bool | None = True,
    *,
    example_kwarg_inputs: dict[str, Any] | None = None,
    check_trace: bool = True,
    strict: bool = True,
) -> Any:
    """A function or Module that gives what `func` gives, replaying recorded plans where it can.

    `func` is called on `example_inputs`, a tuple of arguments or a single one, if there are any.
    `check_trace` and `strict` are accepted, and change nothing: every replay is checked.
    """
    if not callable(func):
        raise TypeError(f"trace: expected a function or a Module, got {type(func).__name__}")
    traced = Traced(func, optimize is not False)
    if example_inputs is not None or example_kwarg_inputs is not None:
        is_spread = type(example_inputs) in (tuple, list)
        args = example_inputs if is_spread else () if example_inputs is None else (example_inputs,)
        traced(*args, **(example_kwarg_inputs or {}))
    return (
        wrap_module(func, traced, partial(trace, optimize=optimize)) if is_module(func) else traced
    )
