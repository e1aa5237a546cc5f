"""What a graph assumed of its data, and how it says that the data is otherwise."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor


class Guard:
    """The graph holds only if the op `name`, its `index`-th guard, gives what it gave before."""

    __slots__ = ("expected", "index", "name")

    def __init__(self, name: str, index: int, result: Any) -> None:
        self.name, self.index, self.expected = name, index, outcome_of(result)

    def check(self, result: Any) -> None:
        outcome = outcome_of(result)
        if outcome != self.expected:
            raise GuardFailed(self, outcome)


class GuardFailed(RuntimeError):
    """A graph met data other than it was recorded for."""

    def __init__(self, guard: Guard, outcome: Any) -> None:
        super().__init__(guard, outcome)
        self.guard, self.outcome = guard, outcome

    def __str__(self) -> str:
        return (
            f"{self.guard.name}: expected {self.guard.expected!r} as when the graph was recorded, "
            f"got {self.outcome!r}"
        )


def outcome_of(result: Any) -> Any:
    """What Python can learn from an op's result, in a form that is equal only if that is."""
    if isinstance(result, float):
        return repr(result)  # which tells -0.0 from 0.0, and makes NaN equal to itself
    if isinstance(result, Tensor):
        return tuple(result.shape)
    if isinstance(result, (tuple, list)):
        return [outcome_of(item) for item in result]
    return result
