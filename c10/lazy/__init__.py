"""The device "lazy", whose ops wait until a result is read and then run as one plan."""

from __future__ import annotations

from typing import Any

from c10.lazy.programs import counts
from c10.op.registry import loaded_backends

__all__ = ["mark_step", "stats"]


def _queue() -> Any:
    backend = loaded_backends().get("lazy")
    return None if backend is None else backend.queue


def mark_step() -> None:
    """Run every pending op. Call it once a step, so that each step is the same program."""
    if (queue := _queue()) is not None:
        queue.flush()


def stats() -> dict[str, int]:
    """The plans made and reused so far, `c10.compile`'s included, and the ops now pending."""
    return {**counts, "pending": len(_queue() or ())}
