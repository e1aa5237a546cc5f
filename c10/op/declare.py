"""The decorators that declare ops. docs/declaring-ops.md describes their keywords."""

from __future__ import annotations

from c10.op.annotations import Operand, Tensor
from c10.op.dispatch import Op
from c10.op.pointwise import KINDS, PROMOTIONS, Pointwise
from c10.op.structured import Structured
from c10.op.table import ALL_FORMS, FACTORY, FUNCTION, INPLACE, LINALG, METHOD, NN, OUT, ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

__all__ = [
    "ALL_FORMS", "BOOLS", "COMMON", "CONSTANT", "FACTORY", "FIRST", "FLOATS", "FUNCTION", "INPLACE",
    "INTEGERS", "LINALG", "LOGICAL", "METHOD", "NN", "NUMBERS", "OUT", "TO_BOOL", "TO_FLOAT",
    "TO_NUMBER", "binary", "composite", "declarer", "deferred", "ops", "pointwise", "structured",
    "unary",
]  # fmt: skip

COMMON, TO_FLOAT, TO_BOOL, LOGICAL, FIRST, TO_NUMBER = PROMOTIONS
BOOLS, INTEGERS, FLOATS = KINDS
NUMBERS = INTEGERS | FLOATS

# The derivative of an op through which no gradient flows.
CONSTANT: dict[str, Any] = {}


def declarer(family: Callable[..., Any], **defaults: Any) -> Callable[..., Any]:
    """A decorator, with or without keywords, that declares an op of a family."""

    def declare(body: Callable[..., Any] | None = None, **declaration: Any) -> Any:
        if body is None:
            return lambda body: family(body, **(defaults | declaration))
        return family(body, **(defaults | declaration))

    return declare


composite = declarer(Op)
structured = declarer(Structured)
pointwise = declarer(Pointwise, forms=ALL_FORMS)
# For a topic's modules that load on first use, which are too late for `c10.op` to mark their ops.
deferred = declarer(Op, group="wide", built_in=True)


def _one_operand(input: Tensor) -> None: ...


def _two_operands(input: Operand, other: Operand) -> None: ...


def unary(name: str, **declaration: Any) -> Any:
    """Declare a pointwise primitive of one operand."""
    return pointwise(_one_operand, name=name, primitive=True, **declaration)


def binary(name: str, **declaration: Any) -> Any:
    """Declare a pointwise primitive of two operands."""
    return pointwise(_two_operands, name=name, primitive=True, **declaration)
