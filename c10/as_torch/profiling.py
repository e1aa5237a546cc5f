"""`torch.profiler`, over `c10.profiler`."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, Self

import c10.profiler
from c10.op.dispatch import Op
from c10.profiler import record_function

__all__ = ["ProfilerAction", "ProfilerActivity", "profile", "record_function", "schedule"]

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU CUDA XPU MTIA HPU PrivateUse1")
ProfilerAction = enum.Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE", start=0)
_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def kineto_available() -> bool:
    return False


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0
) -> Callable[[int], ProfilerAction]:
    """What to do at each step: `repeat` cycles, or with 0 no end, that each end in a recording."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise AssertionError(f"schedule: expected counts of 0 or more and active > 0, got {active}")

    def action(step: int) -> ProfilerAction:
        cycle, place = divmod(step - skip_first, wait + warmup + active)
        if cycle < 0 or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        is_last = place == wait + warmup + active - 1
        return ProfilerAction.RECORD_AND_SAVE if is_last else ProfilerAction.RECORD

    return action


class profile(c10.profiler.profile):
    """Records ops with their shapes and bytes, in the steps that `schedule` picks or in all."""

    def __init__(
        self, *args: Any, schedule: Any = None, on_trace_ready: Any = None, **options: Any
    ) -> None:
        super().__init__()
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

    def key_averages(self, *args: Any, **options: Any) -> Self:
        return self

    def table(self, sort_by: Any = None, row_limit: int | None = 100, **options: Any) -> str:
        order = "calls" if sort_by == "count" else "bytes" if "memory" in str(sort_by) else "time"
        return super().table(order, None if row_limit == -1 else row_limit)
