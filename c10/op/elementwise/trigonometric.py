"""Circular and hyperbolic functions and their inverses."""

from __future__ import annotations

from math import pi

from c10.op.annotations import Tensor
from c10.op.declare import ALL_FORMS, FLOATS, NN, TO_FLOAT, ops, pointwise, unary
from c10.op.elementwise.exp_log_pow import LN2, between, floating
from c10.op.transforms import DEFINITION, ELEMENTARY

WITHIN_ONE = between(-0.9, 0.9)

sin = unary(
    "sin",
    doc="The sine of each element.",
    promote=TO_FLOAT,
    derivative=lambda grad, input: grad * cos(input),
    complex=ELEMENTARY, holomorphic=True,
)
cos = unary(
    "cos",
    doc="The cosine of each element.",
    promote=TO_FLOAT,
    derivative=lambda grad, input: ops.mul_scaled(grad, sin(input), -1),
    complex=ELEMENTARY, holomorphic=True,
)


@floating(
    group="wide", derivative=lambda grad, result: grad * (1 + result.square()),
    autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
def tan(input: Tensor) -> Tensor:
    """The tangent of each element."""
    return sin(input) / cos(input)


def _sinc_gradient(grad: Tensor, input: Tensor) -> Tensor:
    # Near 0 the quotient loses digits. The Taylor series also gives correct higher derivatives.
    small = input.abs() < 0.02
    x, angle = ops.where(small, 1, input), pi * ops.where(small, input, 0)
    z = angle.square()
    series = pi * angle * (z * (1 / 30 + z * (z / 45360 - 1 / 840)) - 1 / 3)
    return grad * ops.where(small, series, (cos(pi * x) - sinc(x)) / x)


@floating(group="wide", derivative=_sinc_gradient, complex=DEFINITION, holomorphic=True)
def sinc(input: Tensor) -> Tensor:
    """sin(pi x) / (pi x) for each element, and 1 at 0."""
    angle = pi * input
    return ops.where(input == 0, 1, sin(angle) / angle)


def _over_square_radius(x: Tensor, input: Tensor, other: Tensor) -> Tensor:
    total = input * input + other * other
    return x * ops.where(total == 0, 0, 1 / total)


@floating(
    group="wide",
    primitive=True,
    aliases=("arctan2",),
    derivative={
        "input": lambda grad, input, other: _over_square_radius(grad * other, input, other),
        "other": lambda grad, input, other: _over_square_radius(-grad * input, input, other),
    },
    autocast="promote on gpu",
)
def atan2(input: Tensor, other: Tensor) -> None:
    """The angle of each point whose y is `input` and whose x is `other`."""


@floating(
    group="wide", aliases=("arctan",), derivative=lambda grad, input: grad / (1 + input.square()),
    complex=ELEMENTARY, holomorphic=True,
)
def atan(input: Tensor) -> Tensor:
    """The inverse tangent of each element."""
    return atan2(input, input.new_ones(()))


@floating(
    group="wide",
    aliases=("arcsin",),
    derivative=lambda grad, input: grad * (1 - input.square()).rsqrt(),
    sample=WITHIN_ONE,
    autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
def asin(input: Tensor) -> Tensor:
    """The inverse sine of each element."""
    return atan2(input, ((1 - input) * (1 + input)).sqrt())


@floating(
    group="wide",
    aliases=("arccos",),
    derivative=lambda grad, input: ops.mul_scaled(grad, (1 - input.square()).rsqrt(), -1),
    sample=WITHIN_ONE,
    autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
def acos(input: Tensor) -> Tensor:
    """The inverse cosine of each element."""
    return atan2(((1 - input) * (1 + input)).sqrt(), input)


@floating(
    group="wide", derivative=lambda grad, input: grad * sinh(input), autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
def cosh(input: Tensor) -> Tensor:
    """The hyperbolic cosine of each element."""
    root = (input.abs() / 2).exp()  # e**x itself overflows a little before the result.
    return root / 2 * root + 0.5 / root / root


@floating(
    group="wide", derivative=lambda grad, input: grad * cosh(input), autocast="float32 on gpu",
    complex=ELEMENTARY, holomorphic=True,
)
def sinh(input: Tensor) -> Tensor:
    """The hyperbolic sine of each element."""
    return tanh(input) * cosh(input)


@floating(
    forms=ALL_FORMS | NN, derivative=lambda grad, result: tanh_backward(grad, result),
    complex=ELEMENTARY, holomorphic=True,
)
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    grown = (2 * input.clamp_max(20)).expm1()
    return grown / (grown + 2)


@pointwise(
    forms=0,
    accepts=FLOATS,
    derivative={
        "outer": lambda grad, output: tanh_backward(grad, output),
        "output": lambda grad, outer, output: ops.mul_scaled(grad * outer, output, -2),
    },
    complex=DEFINITION, holomorphic=True,
)
def tanh_backward(outer: Tensor, output: Tensor) -> Tensor:
    """The gradient through `tanh`, from its output."""
    return outer * (1 - output * output)


@floating(
    group="wide",
    aliases=("arcsinh",),
    derivative=lambda grad, input: grad * (input.square() + 1).rsqrt(),
    complex=ELEMENTARY, holomorphic=True,
)
def asinh(input: Tensor) -> Tensor:
    """The inverse hyperbolic sine of each element."""
    x = input.abs()
    moderate = (x + x * x / (1 + (1 + x * x).sqrt())).log1p()
    return ops.where(x > 1e9, x.log() + LN2, moderate).copysign(input)


@floating(
    group="wide",
    aliases=("arccosh",),
    derivative=lambda grad, input: grad * (input - 1).rsqrt() * (input + 1).rsqrt(),
    sample=between(1.5, 4),
    complex=ELEMENTARY, holomorphic=True,
)
def acosh(input: Tensor) -> Tensor:
    """The inverse hyperbolic cosine of each element."""
    return 2 * asinh(((input - 1) / 2).sqrt())


@floating(
    group="wide",
    aliases=("arctanh",),
    derivative=lambda grad, input: grad / (1 - input.square()),
    sample=WITHIN_ONE,
    complex=ELEMENTARY, holomorphic=True,
)
def atanh(input: Tensor) -> Tensor:
    """The inverse hyperbolic tangent of each element."""
    return (input.log1p() - (-input).log1p()) / 2
