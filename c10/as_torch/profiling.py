"""`torch.profiler`, over `c10.profiler`."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import c10.profiler
from c10.op.dispatch import Op
from c10.op.state import active_modes
from c10.profiler import record_function

__all__ = ["ProfilerAction", "ProfilerActivity", "profile", "record_function", "schedule"]

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU CUDA XPU MTIA HPU PrivateUse1")
ProfilerAction = enum.Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE", start=0)
_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)
_SUMMED = "cpu_time_total", "self_cpu_time_total", "cpu_memory_usage", "count"


def kineto_available() -> bool:
    return False


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """What to do at each step: `repeat` cycles, or with 0 no end, that each end in a recording."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        given = f"{wait=}, {warmup=}, {active=}, {repeat=} and {skip_first=}"
        raise AssertionError(f"schedule: expected counts of 0 or more and active > 0, got {given}")

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first, wait + warmup + active)
        if cycle < 0 or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        is_last = place == wait + warmup + active - 1
        return ProfilerAction.RECORD_AND_SAVE if is_last else ProfilerAction.RECORD

    return action


def _profiler_enabled() -> bool:
    return any(isinstance(mode, profile) for mode in active_modes())


@dataclass
class FunctionEvent:
    """An op or a labelled block, or the sum of several. Times are in microseconds."""

    name: str
    input_shapes: Any
    cpu_time_total: float
    self_cpu_time_total: float
    cpu_memory_usage: int
    count: int = 1
    device_time_total = self_device_time_total = device_time = device_memory_usage = 0
    key = property(lambda self: self.name)
    cpu_time = property(lambda self: self.cpu_time_total / self.count)
    self_cpu_memory_usage = property(lambda self: self.cpu_memory_usage * ("::" in self.name))


class EventList(list[FunctionEvent]):
    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(self, group_by_input_shape: bool = False, *args: Any, **_: Any) -> EventList:
        """One sum for each name, or for each name and list of shapes."""
        groups: dict[Any, list[FunctionEvent]] = {}
        for event in self:
            shapes = str(event.input_shapes) if group_by_input_shape else None
            groups.setdefault((event.name, shapes), []).append(event)
        return EventList(
            FunctionEvent(
                group[0].name,
                group[0].input_shapes if group_by_input_shape else "",
                *(sum(getattr(event, field) for event in group) for field in _SUMMED),
            )
            for group in groups.values()
        )

    def table(self, sort_by: str | None = None, row_limit: int = 100, **options: Any) -> str:
        events = list(self)
        if sort_by:
            events.sort(key=attrgetter(sort_by.replace("cuda", "device")), reverse=True)
        rows = [
            ("Name", "Self CPU", "CPU total", "CPU time avg", "CPU Mem", "# of Calls", "Shapes")
        ]
        for event in events[:row_limit] if row_limit >= 0 else events:
            times = event.self_cpu_time_total, event.cpu_time_total, event.cpu_time
            counts = f"{event.cpu_memory_usage:,} B", str(event.count), str(event.input_shapes)
            rows.append((event.name, *map(_format_time, times), *counts))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        return "\n".join([*lines, f"Self CPU time total: {_format_time(self.self_cpu_time_total)}"])

    __str__ = table


def _format_time(time_us: float) -> str:
    return f"{time_us / 1e3:.3f}ms" if time_us >= 1e3 else f"{time_us:.3f}us"


def _listed(recorded: list[c10.profiler.Event]) -> EventList:
    """In the order of their starts. A block's own time leaves out the events inside it."""
    events, around = EventList(), []  # type: ignore[var-annotated]
    for each in sorted(recorded, key=lambda each: (each.start_ns, -each.duration_ns)):
        name = f"aten::{each.name}" if each.is_op and "::" not in each.name else each.name
        time = each.duration_ns / 1e3
        events.append(FunctionEvent(name, [*map(list, each.shapes)], time, time, each.nbytes))
        around = [(end, outer) for end, outer in around if end > each.start_ns]
        if around:
            around[-1][1].self_cpu_time_total -= time
        around.append((each.start_ns + each.duration_ns, events[-1]))
    return events


class _Events(list[c10.profiler.Event]):
    """`events` is a list on c10's profile and a method on PyTorch's, so this is both."""

    def __call__(self) -> EventList:
        return _listed(self)


class profile(c10.profiler.profile):
    """Records ops with their shapes and bytes, in the steps that `schedule` picks or in all."""

    def __init__(
        self, *args: Any, schedule: Any = None, on_trace_ready: Any = None, **options: Any
    ) -> None:
        self.events = _Events()
        self.schedule = schedule or (lambda step: ProfilerAction.RECORD)
        self.on_trace_ready = on_trace_ready or (lambda profile: None)
        self.step_num, self.current_action = 0, self.schedule(0)

    def dispatch(self, op: Op, args: tuple[Any, ...]) -> Any:
        return super().dispatch(op, args) if self.current_action in _RECORDING else op.apply(args)

    def step(self) -> None:
        before = self.current_action
        self.step_num += 1
        self.current_action = self.schedule(self.step_num)
        if before is ProfilerAction.RECORD_AND_SAVE:
            self.on_trace_ready(self)
        if before is not ProfilerAction.RECORD and self.current_action in _RECORDING:
            self.events.clear()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if self.current_action in _RECORDING:
            self.on_trace_ready(self)

    def start(self) -> None:
        self.__enter__()

    def stop(self) -> None:
        self.__exit__(None, None, None)

    function_events = property(lambda self: self.events())
    self_cpu_time_total = property(lambda self: self.events().self_cpu_time_total)

    def key_averages(self, *args: Any, **options: Any) -> EventList:
        return self.function_events.key_averages(*args, **options)

    def table(self, *args: Any, **options: Any) -> str:
        return self.function_events.table(*args, **options)
