"""Ops that take each element from one of their operands."""

from __future__ import annotations

from math import inf

from c10._tensor import install
from c10.guts.limits import finfo
from c10.op.annotations import Mask, Operand, Tensor
from c10.op.declare import FIRST, FUNCTION, METHOD, OUT, composite, ops, pointwise
from c10.op.pointwise import Rules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

NOT_IN_PLACE = FUNCTION | METHOD | OUT


@pointwise(
    primitive=True,
    forms=FUNCTION | OUT,
    derivative={
        "input": lambda grad, condition: where(condition, grad, 0),
        "other": lambda grad, condition: where(condition, 0, grad),
    },
    sample=lambda make, n: (make(n, n) > make(n, n), make(n, n), make(n, n)),
)
def where(condition: Mask, input: Operand, other: Operand) -> None:
    """`input` where the condition holds and `other` elsewhere; or the indices where it holds."""


@composite(forms=0)
def where_true(condition: Tensor) -> tuple[Tensor, ...]:
    """The indices of the nonzero elements, one tensor for each dimension."""
    return ops.nonzero(condition, as_tuple=True)


@where.overload
def _where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> tuple:
    if input is None and other is None:
        return where_true, condition
    return where, condition, input, other


def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where the condition holds and `other` elsewhere."""
    return where(condition, self, other)


install("where", _where_method)


@pointwise(
    promote=FIRST,
    rules=Rules.FITTING | Rules.SINGLE_VALUE,
    derivative={
        "input": lambda grad, mask: where(mask, 0, grad),
        "value": lambda grad, mask: where(mask, grad, 0),
    },
    sample=lambda make, n: (make(n, n), make(n, n) > make(n, n), 2),
)
def masked_fill(input: Tensor, mask: Mask, value: Operand) -> Tensor:
    """`value` where the mask is true and `input` elsewhere."""
    return where(mask, value, input)


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, grad / 2, grad))


@pointwise(
    forms=NOT_IN_PLACE,
    derivative={
        "input": lambda grad, input, other: _share(grad, input < other, input == other),
        "other": lambda grad, input, other: _share(grad, input > other, input == other),
    },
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
)
def clamp(input: Tensor, min: Operand, max: Operand) -> Tensor:
    """Each element raised to at least `min`, then lowered to at most `max`. One may be None."""
    return minimum(maximum(input, min), max)


@pointwise(
    forms=0,
    derivative=lambda grad, input, min, max: clamp_backward(grad, input, min, max),
    sample=lambda make, n: (make(n, n), make(n, n), -0.25, 0.5),
)
def clamp_backward(outer: Tensor, input: Tensor, min: Operand, max: Operand) -> Tensor:
    """The gradient where the input lies within the bounds, and 0 elsewhere."""
    return where((input >= min) & (input <= max), outer, 0)


@pointwise(
    group="wide",
    derivative=lambda grad, input: grad * input.isfinite(),
    sample=lambda make, n: (make(n, n), 0.0, 9.0, -9.0),
)
def nan_to_num(input: Tensor, nan: float, posinf: float, neginf: float) -> Tensor:
    """NaN and the infinities replaced: by default with 0 and the dtype's extremes."""
    if not input.is_floating_point():
        return input
    return where(
        input.isnan(), nan, where(input == inf, posinf, where(input == -inf, neginf, input))
    )


@nan_to_num.overload
def _nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> tuple:
    most = finfo(input.dtype).max if input.is_floating_point() else inf
    posinf, neginf = most if posinf is None else posinf, -most if neginf is None else neginf
    return nan_to_num, input, 0.0 if nan is None else nan, posinf, neginf


@pointwise(group="wide", rules=Rules.SAME_DTYPE)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 for each negative element, `values` for each zero, and 1 for each positive one."""
    return where(input == 0, values, input > 0)
