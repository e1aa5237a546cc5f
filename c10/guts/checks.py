"""Checks, for c10 and for the authors of ops and backends.

A `check` reports the caller's mistake; `internal_assert` reports c10's. A message is a
`str.format` template, filled from the arguments after it only when the check fails.
"""

from __future__ import annotations

import _operator  # `operator` would add a module to c10's import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import TracebackType

BUG = "internal assertion failed. This is a bug in c10, not in your program; please report it"


class InternalError(RuntimeError):
    """One of c10's own invariants does not hold."""


def _fill(message: str, details: tuple[object, ...]) -> str:
    return message.format(*details) if details else message


def check(
    condition: object, message: str, *details: object, error: type[Exception] = RuntimeError
) -> None:
    """Raise `error` unless `condition` holds."""
    if not condition:
        raise error(_fill(message, details))


def internal_assert(condition: object, message: str, *details: object) -> None:
    """Raise `InternalError` unless `condition`, which no input should falsify, holds."""
    if not condition:
        raise InternalError(f"{BUG}: {_fill(message, details)}")


def _comparison(name: str, symbol: str) -> Callable[..., None]:
    holds = getattr(_operator, name)

    def compare(
        left: object,
        right: object,
        message: str = "check",
        *details: object,
        error: type[Exception] = RuntimeError,
    ) -> None:
        if not holds(left, right):
            raise error(f"{_fill(message, details)}: expected {left!r} {symbol} {right!r}")

    compare.__name__ = compare.__qualname__ = f"check_{name}"
    compare.__doc__ = f"Raise `error`, showing both operands, unless `left {symbol} right`."
    return compare


check_eq = _comparison("eq", "==")
check_ne = _comparison("ne", "!=")
check_lt = _comparison("lt", "<")
check_le = _comparison("le", "<=")
check_gt = _comparison("gt", ">")
check_ge = _comparison("ge", ">=")


class error_context:
    """Add a note to any exception that unwinds through the `with` block."""

    __slots__ = ("details", "message")

    def __init__(self, message: str, *details: object) -> None:
        self.message, self.details = message, details

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Exception):
            error.add_note(_fill(self.message, self.details))
