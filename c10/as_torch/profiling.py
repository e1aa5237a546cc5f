"""`torch.profiler`, over `c10.profiler`."""

from __future__ import annotations

import enum
from typing import Any, Self

import c10.profiler
from c10.profiler import record_function

__all__ = ["ProfilerActivity", "profile", "record_function"]

ProfilerActivity = enum.Enum("ProfilerActivity", ["CPU", "CUDA", "XPU"])


class profile(c10.profiler.profile):
    """Records every op in the block, with its shapes and bytes, whatever the options ask for."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()

    def step(self) -> None:
        pass

    def key_averages(self, *args: Any, **options: Any) -> Self:
        return self

    def table(self, sort_by: Any = None, row_limit: int | None = 100, **options: Any) -> str:
        order = "calls" if sort_by == "count" else "bytes" if "memory" in str(sort_by) else "time"
        return super().table(order, None if row_limit == -1 else row_limit)
