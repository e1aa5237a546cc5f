"""Rounding, and division with a remainder."""

from __future__ import annotations

from c10.op.annotations import Operand, Tensor
from c10.op.declare import FLOATS, NUMBERS, binary, ops, pointwise, unary
from c10.op.elementwise.arithmetic import div, unchanged, zero
from c10.op.elementwise.overloads import take_rounding_mode
from c10.op.pointwise import Rules
from c10.op.transforms import BY_FUNCTION, MODULAR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

floor = unary(
    "floor", doc="Each element rounded down.", accepts=NUMBERS, derivative=zero, uints=MODULAR
)


@pointwise(accepts=NUMBERS, derivative=zero, uints=MODULAR)
def ceil(input: Tensor) -> Tensor:
    """Each element rounded up."""
    return -floor(-input) if input.is_floating_point() else input


@pointwise(group="wide", aliases=("fix",), accepts=NUMBERS, derivative=zero, uints=MODULAR)
def trunc(input: Tensor) -> Tensor:
    """Each element rounded towards zero."""
    return ops.where(input < 0, ceil(input), floor(input)) if input.is_floating_point() else input


@pointwise(group="wide", accepts=FLOATS, derivative=unchanged)
def frac(input: Tensor) -> Tensor:
    """The part of each element after the point, with its sign."""
    return input - trunc(input)


@pointwise(name="round", accepts=NUMBERS, derivative=zero, uints=MODULAR)
def round_to_even(input: Tensor) -> Tensor:
    """Each element rounded to `decimals` places, ties to even."""
    if not input.is_floating_point():
        return input
    below = floor(input)
    excess, odd = input - below, floor(below / 2) * 2 != below
    return ops.where((excess > 0.5) | ((excess == 0.5) & odd), ceil(input), below)


@pointwise(forms=0, accepts=FLOATS, derivative=zero, sample=lambda make, n: (make(n, n), 2))
def round_decimals(input: Tensor, decimals: int) -> Tensor:
    """Each element rounded to `decimals` places."""
    scale = float(f"1e{abs(decimals)}")
    return (input * scale).round() / scale if decimals > 0 else (input / scale).round() * scale


@round_to_even.overload
def _round(input: Tensor, *, decimals: int = 0) -> tuple:
    return (round_decimals, input, decimals) if decimals else (round_to_even, input)


def _division_sample(make: Callable[..., Tensor], n: int) -> tuple:
    return make(n, n, low=-9, high=9), make(n, n, low=1, high=4)


floor_divide = binary(
    "floor_divide",
    doc="Each quotient rounded down. An integer divisor of 0 is an error.",
    operator="floordiv",
    accepts=NUMBERS,
    rules=Rules.NUMBERS_ALONE,
    derivative={"input": zero, "other": zero},
    raises="integers",
    sample=_division_sample,
    uints=BY_FUNCTION,
)
remainder = binary(
    "remainder",
    doc="What `floor_divide` leaves, which has the sign of the divisor.",
    operator="mod",
    accepts=NUMBERS,
    derivative={"input": unchanged, "other": lambda grad, input, other: -grad * (input // other)},
    raises="integers",
    sample=_division_sample,
    uints=BY_FUNCTION,
)


@pointwise(
    forms=0,
    accepts=NUMBERS,
    rules=Rules.NUMBERS_ALONE,
    derivative={"input": zero, "other": zero},
    raises="integers",
    sample=_division_sample,
)
def div_trunc(input: Operand, other: Operand) -> Tensor:
    """Each quotient rounded towards zero."""
    below = input // other
    if below.is_floating_point():
        return trunc(input / other)
    return ops.where((below < 0) & (input % other != 0), below + 1, below)


@pointwise(
    group="wide",
    accepts=NUMBERS,
    derivative={
        "input": unchanged,
        "other": lambda grad, input, other: -grad * div_trunc(input, other),
    },
    raises="integers",
    sample=_division_sample,
)
def fmod(input: Tensor, other: Operand) -> Tensor:
    """The remainder of each division that has the sign of the dividend."""
    if input.is_floating_point():
        return (input.abs() % abs(other)).copysign(input)
    return input - div_trunc(input, other) * other


take_rounding_mode(div, {None: div, "floor": floor_divide, "trunc": div_trunc})
