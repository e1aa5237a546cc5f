"""The greater or lesser of two operands, and clamping between bounds."""

from __future__ import annotations

from math import inf

from c10.op.annotations import Operand, Tensor
from c10.op.declare import FUNCTION, METHOD, OUT, pointwise
from c10.op.elementwise.overloads import take_one_bound
from c10.op.elementwise.where import where
from c10.op.pointwise import Rules
from c10.op.transforms import ORDERED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

NOT_IN_PLACE = FUNCTION | METHOD | OUT


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, grad / 2, grad))


@pointwise(
    forms=NOT_IN_PLACE,
    derivative={
        "input": lambda grad, input, other: _share(grad, input < other, input == other),
        "other": lambda grad, input, other: _share(grad, input > other, input == other),
    },
    uints=ORDERED,
)
def maximum(input: Tensor, other: Tensor) -> Tensor:
    """The greater of each pair of elements, or NaN if either is."""
    return where((input < other) | other.isnan(), other, input)


@pointwise(
    forms=NOT_IN_PLACE,
    derivative={
        "input": lambda grad, input, other: _share(grad, input > other, input == other),
        "other": lambda grad, input, other: _share(grad, input < other, input == other),
    },
    uints=ORDERED,
)
def minimum(input: Tensor, other: Tensor) -> Tensor:
    """The lesser of each pair of elements, or NaN if either is."""
    return where((input > other) | other.isnan(), other, input)


def _gradient_to_chosen(grad: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
    return where(first, grad, 0), where(first, 0, grad)


@pointwise(
    forms=NOT_IN_PLACE,
    derivative={
        ("input", "other"): lambda grad, input, other: _gradient_to_chosen(
            grad, (input >= other) | other.isnan()
        )
    },
    group="wide",
)
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The greater of each pair of elements, passing over NaN."""
    return where((input >= other) | other.isnan(), input, other)


@pointwise(
    forms=NOT_IN_PLACE,
    derivative={
        ("input", "other"): lambda grad, input, other: _gradient_to_chosen(
            grad, (input <= other) | other.isnan()
        )
    },
    group="wide",
)
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The lesser of each pair of elements, passing over NaN."""
    return where((input <= other) | other.isnan(), input, other)


def _one_bound(make: Callable[..., Tensor], n: int) -> tuple:
    return make(n, n), 0.25


@pointwise(
    rules=Rules.BOUNDS,
    derivative={
        "input": lambda grad, input, min: clamp_backward(grad, input, min, inf),
        "min": lambda grad, input, min: where(input < min, grad, 0),
    },
    sample=_one_bound,
    uints=ORDERED,
)
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Each element raised to at least `min`."""
    return maximum(input, min)


@pointwise(
    rules=Rules.BOUNDS,
    derivative={
        "input": lambda grad, input, max: clamp_backward(grad, input, -inf, max),
        "max": lambda grad, input, max: where(input > max, grad, 0),
    },
    sample=_one_bound,
    uints=ORDERED,
)
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Each element lowered to at most `max`."""
    return minimum(input, max)


@pointwise(
    aliases=("clip",),
    rules=Rules.BOUNDS,
    derivative={
        "input": lambda grad, input, min, max: clamp_backward(grad, input, min, max),
        "min": lambda grad, input, min, max: where((input < min) & (min < max), grad, 0),
        "max": lambda grad, input, min, max: where((input > max) | (max < min), grad, 0),
    },
    sample=lambda make, n: (make(n, n), -0.25, 0.5),
    uints=ORDERED,
)
def clamp(input: Tensor, min: Operand, max: Operand) -> Tensor:
    """Each element raised to at least `min`, then lowered to at most `max`. One may be None."""
    return minimum(maximum(input, min), max)


take_one_bound(clamp, clamp_min, clamp_max)


@pointwise(
    forms=0,
    derivative=lambda grad, input, min, max: clamp_backward(grad, input, min, max),
    sample=lambda make, n: (make(n, n), make(n, n), -0.25, 0.5),
)
def clamp_backward(outer: Tensor, input: Tensor, min: Operand, max: Operand) -> Tensor:
    """The gradient where the input lies within the bounds, and 0 elsewhere."""
    return where((input >= min) & (input <= max), outer, 0)
