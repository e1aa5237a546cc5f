"""Where the time and the memory go, op by op."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from dataclasses import dataclass
from operator import sub
from time import perf_counter_ns
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.backend import Backend
from c10.op.dispatch import Op
from c10.op.modes import DispatchMode
from c10.op.registry import all_backends
from c10.op.state import active_modes

__all__ = ["Event", "Total", "profile", "record_function"]


class Event(NamedTuple):
    """One op, or one labelled block. `nbytes` counts new results, so not views or writes.

    `launches` and `copies` count kernels on devices, and transfers to and from them.
    """

    name: str
    start_ns: int
    duration_ns: int
    nbytes: int
    shapes: tuple[tuple[int, ...], ...]
    thread: int
    is_op: bool
    launches: int = 0
    copies: int = 0


@dataclass
class Total:
    """The sum of the events of one name."""

    name: str
    is_op: bool
    calls: int = 0
    time_ns: int = 0
    nbytes: int = 0
    launches: int = 0
    copies: int = 0


def _tensors(values: Any) -> list[Tensor]:
    if isinstance(values, tuple | list):
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, Tensor) and values.defined() else []


def _device_counts() -> tuple[int, int]:
    counts = [backend.counts() for backend in all_backends() if isinstance(backend, Backend)]
    return sum(c["launches"] for c in counts), sum(c["uploads"] + c["downloads"] for c in counts)


class profile(DispatchMode):
    """Records the ops that this thread runs inside `with profile() as recorded:`."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        inputs = _tensors(args)
        shapes = tuple([tuple(tensor.shape) for tensor in inputs])
        before, start = _device_counts(), perf_counter_ns()
        result = op.apply(args)
        duration = perf_counter_ns() - start
        work = map(sub, _device_counts(), before)
        made = [] if op.is_view else _tensors(result)
        nbytes = sum(tensor.nbytes for tensor in made if all(tensor is not t for t in inputs))
        thread = threading.get_native_id()
        self.events.append(Event(op.name, start, duration, nbytes, shapes, thread, True, *work))
        return result

    def totals(self, sort_by: str = "time") -> list[Total]:
        """One total for each name, the largest in "time", "calls" or "bytes" first."""
        fields = {"time": "time_ns", "calls": "calls", "bytes": "nbytes"}
        if sort_by not in fields:
            raise ValueError(f"profile: expected to sort by one of {list(fields)}, got {sort_by!r}")
        totals: dict[tuple[str, bool], Total] = {}
        for event in self.events:
            total = totals.setdefault((event.name, event.is_op), Total(event.name, event.is_op))
            total.calls += 1
            total.time_ns += event.duration_ns
            total.nbytes += event.nbytes
            total.launches += event.launches
            total.copies += event.copies
        return sorted(totals.values(), key=lambda total: -getattr(total, fields[sort_by]))

    def table(self, sort_by: str = "time", row_limit: int | None = None) -> str:
        """The totals as text. Shares are of the time in ops; labelled blocks are in brackets."""
        totals = self.totals(sort_by)
        whole = sum(total.time_ns for total in totals if total.is_op) or 1
        rows: list[tuple[str, ...]]
        rows = [("op", "calls", "time (us)", "share", "each (us)", "bytes", "launches", "copies")]
        rows += [
            (
                total.name if total.is_op else f"[{total.name}]",
                f"{total.calls:,}",
                f"{total.time_ns / 1e3:,.1f}",
                f"{total.time_ns / whole:.1%}" if total.is_op else "",
                f"{total.time_ns / total.calls / 1e3:,.2f}",
                *(f"{count:,}" for count in (total.nbytes, total.launches, total.copies)),
            )
            for total in totals[:row_limit]
        ]
        if not any(total.launches or total.copies for total in totals):
            rows = [row[:-2] for row in rows]
        first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, rest)]) for name, *cells in rows
        )

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events in the Trace Event format, which Perfetto and Chrome open."""
        origin = min((event.start_ns for event in self.events), default=0)
        events = [
            {
                "name": event.name,
                "cat": "op" if event.is_op else "block",
                "ph": "X",
                "ts": (event.start_ns - origin) / 1e3,
                "dur": event.duration_ns / 1e3,
                "pid": os.getpid(),
                "tid": event.thread,
                "args": {"shapes": event.shapes, "bytes": event.nbytes}
                | {name: n for name in ("launches", "copies") if (n := getattr(event, name))},
            }
            for event in self.events
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)


class record_function(ContextDecorator):
    """Label a block, or a function, in the profiles that are open."""

    def __init__(self, name: str, args: str | None = None) -> None:
        self.name = name
        self._open: list[Any] = []

    def _recreate_cm(self) -> record_function:
        return record_function(self.name)

    def __enter__(self) -> record_function:
        self._open.append(block := _labelled(self.name))
        block.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.pop().__exit__(None, None, None)


@contextmanager
def _labelled(name: str) -> Iterator[None]:
    profiles = [(mode, len(mode.events)) for mode in active_modes() if isinstance(mode, profile)]
    start = perf_counter_ns()
    try:
        yield
    finally:
        duration = perf_counter_ns() - start
        for mode, first in profiles:
            inside = [event for event in mode.events[first:] if event.is_op]
            nbytes, *work = (
                sum(getattr(e, f) for e in inside) for f in ("nbytes", "launches", "copies")
            )
            mode.events.append(
                Event(name, start, duration, nbytes, (), threading.get_native_id(), False, *work)
            )
