"""Powers, roots, exponentials and logarithms."""

from __future__ import annotations

import math
from math import inf

from c10.op.annotations import Operand, Tensor
from c10.op.declare import (
    ALL_FORMS,
    FLOATS,
    FUNCTION,
    METHOD,
    NUMBERS,
    OUT,
    TO_FLOAT,
    TO_NUMBER,
    composite,
    declarer,
    ops,
    pointwise,
    unary,
)
from c10.op.elementwise.arithmetic import mul_scaled, reciprocal, zero
from c10.op.elementwise.overloads import take_common_powers
from c10.op.pointwise import Pointwise
from c10.op.transforms import BY_FUNCTION, DEFINITION, ELEMENTARY, MODULAR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LN2, LN10 = math.log(2), math.log(10)

floating = declarer(Pointwise, forms=ALL_FORMS, promote=TO_FLOAT)


def between(low: float, high: float, count: int = 1) -> Callable[..., tuple]:
    """The sample of an op whose operands have a limited domain."""
    return lambda make, n: tuple(make(n, n, low=low, high=high) for _ in range(count))


POSITIVE = between(0.5, 4)

exp = unary(
    "exp",
    doc="e to the power of each element.",
    promote=TO_FLOAT,
    derivative=lambda grad, result: grad * result,
    autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
log = unary(
    "log",
    doc="The natural logarithm of each element.",
    promote=TO_FLOAT,
    derivative=lambda grad, input: grad / input,
    sample=POSITIVE,
    autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
sqrt = unary(
    "sqrt",
    doc="The square root of each element.",
    promote=TO_FLOAT,
    derivative=lambda grad, result: grad / (2 * result),
    sample=POSITIVE,
    complex=ELEMENTARY, holomorphic=True,
)


@floating(
    derivative=lambda grad, result: mul_scaled(grad, cube(result), -0.5), sample=POSITIVE,
    autocast="float32 on gpu",
    complex=DEFINITION, holomorphic=True,
)
def rsqrt(input: Tensor) -> Tensor:
    """1 / sqrt(x) for each element."""
    return 1 / sqrt(input)


@pointwise(
    promote=TO_NUMBER, derivative=lambda grad, input: mul_scaled(grad, input, 2),
    autocast="float32 on gpu",
    complex=DEFINITION, holomorphic=True, uints=MODULAR,
)
def square(input: Tensor) -> Tensor:
    """The square of each element."""
    return input * input


@pointwise(
    forms=0,
    promote=TO_NUMBER,
    derivative=lambda grad, input: mul_scaled(grad, square(input), 3),
    complex=DEFINITION, holomorphic=True,
)
def cube(input: Tensor) -> Tensor:
    """The cube of each element."""
    return input * input * input


def _declare_power(name: str, op: Any, derivative: Callable[..., Tensor]) -> Any:
    """A variant of `op` for `**` that saves its input, so its result may be changed in place."""

    def body(input: Tensor) -> Tensor:
        return op(input)

    doc = f"`{op.name}` of each element, as `**` computes it."
    return floating(
        body, name=name, doc=doc, forms=0, derivative=derivative, sample=POSITIVE,
        complex=DEFINITION, holomorphic=True,
    )


_RECORDED = {
    0.5: _declare_power("pow_half", sqrt, lambda grad, input: mul_scaled(grad, rsqrt(input), 0.5)),
    -0.5: _declare_power(
        "pow_minus_half", rsqrt, lambda grad, input: mul_scaled(grad, cube(rsqrt(input)), -0.5)
    ),
    -1: _declare_power(
        "pow_minus_one",
        reciprocal,
        lambda grad, input: mul_scaled(grad, square(reciprocal(input)), -1),
    ),
}


def _base_gradient(grad: Tensor, input: Tensor, exponent: Operand) -> Tensor:
    if isinstance(exponent, Tensor):
        exponent = exponent.to(grad.dtype)
        return ops.where(exponent == 0, 0, grad * (exponent * input ** (exponent - 1)))
    return mul_scaled(grad, input ** (exponent - 1), exponent) if exponent else zero(grad)


def _exponent_gradient(grad: Tensor, input: Operand, exponent: Tensor, result: Tensor) -> Tensor:
    if isinstance(input, int | float) and input > 0:
        return mul_scaled(grad, result, math.log(input))
    base = input.to(grad.dtype) if isinstance(input, Tensor) else grad.new_full((), input)
    return grad * ops.where((base == 0) & (exponent.real >= 0), 0, result * log(base))


@pointwise(
    name="pow",
    primitive=True,
    operator="pow",
    raises="integers",
    accepts=NUMBERS,
    derivative={"input": _base_gradient, "exponent": _exponent_gradient},
    sample=between(0.5, 4, 2),
    autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True, uints=BY_FUNCTION,
)
def power(input: Operand, exponent: Operand) -> None:
    """Each element of `input` to the power of `exponent`."""


take_common_powers(power, {-1: reciprocal, -0.5: rsqrt, 0.5: sqrt, 2: square, 3: cube}, _RECORDED)


@composite(forms=ALL_FORMS, group="wide", sample=between(0.5, 4, 2))
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`pow` in float64 or complex128."""
    kind = complex if ops.result_type(input, exponent).is_complex else float
    return power(*(x.to(kind) if isinstance(x, Tensor) else kind(x) for x in (input, exponent)))


@floating(
    group="wide", derivative=lambda grad, result: mul_scaled(grad, result, LN2),
    complex=ELEMENTARY, holomorphic=True,
)
def exp2(input: Tensor) -> Tensor:
    """2 to the power of each element."""
    return 2**input


@floating(
    derivative=lambda grad, result: grad * (result + 1), autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
def expm1(input: Tensor) -> Tensor:
    """e**x - 1 for each element, accurate near 0."""
    # The rounding error of `grown` cancels between the difference and the logarithm.
    grown = exp(input)
    near = ops.where(grown == 1, input, (grown - 1) * (input / log(grown)))
    return ops.where(input.abs() < 1, near, grown - 1)


@floating(
    derivative=lambda grad, input: grad / (input + 1), sample=POSITIVE, autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
def log1p(input: Tensor) -> Tensor:
    """log(1 + x) for each element, accurate near 0."""
    total = 1 + input
    return ops.where((total == 1) | (total == inf), input, log(total) * (input / (total - 1)))


@floating(
    group="wide", derivative=lambda grad, input: grad / (input * LN2), sample=POSITIVE,
    autocast="float32 on gpu",
    complex=DEFINITION, holomorphic=True,
)
def log2(input: Tensor) -> Tensor:
    """The logarithm to base 2 of each element."""
    return log(input) / LN2


@floating(
    group="wide", derivative=lambda grad, input: grad / (input * LN10), sample=POSITIVE,
    autocast="float32 on gpu",
    complex=DEFINITION, holomorphic=True,
)
def log10(input: Tensor) -> Tensor:
    """The logarithm to base 10 of each element."""
    return log(input) / LN10


def share_of_sum(input: Tensor, other: Tensor) -> Tensor:
    """e**input / (e**input + e**other). Two of inf share equally, and -inf has no share."""
    gap = ops.where((input == other) & input.isinf(), input.detach().clamp(max=0), input - other)
    return ops.sigmoid(gap)


@pointwise(
    group="wide",
    forms=FUNCTION | METHOD | OUT,
    accepts=FLOATS,
    derivative={
        "input": lambda grad, input, other: grad * share_of_sum(input, other),
        "other": lambda grad, input, other: grad * share_of_sum(other, input),
    },
    complex=ELEMENTARY,
)
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """log(e**input + e**other), without overflow."""
    gap = ops.where(input == other, 0, (input - other).abs())  # inf - inf is NaN
    return ops.maximum(input, other) + log1p(exp(-gap))


@floating(
    group="wide",
    derivative={
        "input": lambda grad, input, other: ops.where(
            (input == 0) & (other <= 0), 0, xlogy(grad, other)
        ),
        "other": lambda grad, input, other: (
            grad * input / ops.where((input == 0) & (other == 0), 1, other)
        ),
    },
    sample=between(0.5, 4, 2),
)
def xlogy(input: Operand, other: Operand) -> Tensor:
    """`input * log(other)`, but 0 where `input` is 0."""
    return ops.where((input == 0) & (other == other), 0, input * log(other))


@pointwise(
    group="wide",
    accepts=FLOATS,
    derivative={
        "input": lambda grad, input, result: grad * (input / result),
        "other": lambda grad, other, result: grad * (other / result),
    },
)
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """sqrt(input**2 + other**2), without overflow."""
    a, b = input.abs(), other.abs()
    long, short = ops.maximum(a, b), ops.minimum(a, b)
    length = ops.where(short == 0, long, long * sqrt(1 + square(short / long)))
    return ops.where((a == inf) | (b == inf), inf, length)
