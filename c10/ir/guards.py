"""Guards: checks that the values which Python read while tracing are the same in a replay."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor


class Guard:
    """A graph's `index`-th guard: the op `name` must give the result that was recorded."""

    __slots__ = ("expected", "index", "name")

    def __init__(self, name: str, index: int, result: Any) -> None:
        self.name, self.index, self.expected = name, index, outcome_of(result)

    @property
    def reads_float(self) -> bool:
        """Whether the op gave one float, which `outcome_of` keeps as text."""
        return type(self.expected) is str

    def check(self, result: Any) -> None:
        outcome = outcome_of(result)
        if outcome != self.expected:
            raise GuardFailed(self, outcome)


class GuardFailed(RuntimeError):
    """A guarded op gave another result than was recorded."""

    def __init__(self, guard: Guard, outcome: Any) -> None:
        super().__init__(guard, outcome)
        self.guard, self.outcome = guard, outcome

    def __str__(self) -> str:
        return (
            f"{self.guard.name}: expected {self.guard.expected!r} as when the graph was recorded, "
            f"got {self.outcome!r}"
        )


def outcome_of(result: Any) -> Any:
    """What Python can learn from an op's result without another op, in a comparable form."""
    if isinstance(result, (float, complex)):
        return repr(result)  # which tells -0.0 from 0.0, and makes NaN equal to itself
    if isinstance(result, Tensor):
        return tuple(result.shape)
    if isinstance(result, (tuple, list)):
        return [outcome_of(item) for item in result]
    return result
