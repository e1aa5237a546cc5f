"""Sums, products and quotients of elements."""

from __future__ import annotations

from math import inf, pi

from c10.guts.dtype import dtypes
from c10.op.annotations import Number, Operand, Tensor
from c10.op.declare import (
    ALL_FORMS,
    FLOATS,
    FUNCTION,
    NUMBERS,
    TO_FLOAT,
    binary,
    composite,
    ops,
    pointwise,
)
from c10.op.elementwise.overloads import take_alpha
from c10.op.pointwise import Rules
from c10.op.roles import Involution, Neutral
from c10.op.transforms import DEFINITION, ELEMENTARY, MODULAR, PARTWISE, Partwise
from c10.op.writing import are_alike


def unchanged(grad: Tensor) -> Tensor:
    return grad


def zero(grad: Tensor) -> Tensor:
    """The derivative of a step function."""
    return ops.zeros_like(grad)


add = binary(
    "add",
    doc="`input + alpha * other`.",
    operator="add",
    rules=Rules.NUMBERS_ALONE,
    derivative={"input": unchanged, "other": unchanged},
    complex=Partwise("input", "other"), holomorphic=True,
)
mul = binary(
    "mul",
    doc="The product of each pair of elements.",
    operator="mul",
    aliases=("multiply",),
    role=Neutral(1, commutes=True),
    rules=Rules.NUMBERS_ALONE,
    derivative={
        "input": lambda grad, other: grad * other,
        "other": lambda grad, input: grad * input,
    },
    complex=ELEMENTARY, holomorphic=True, uints=MODULAR,
)
div = binary(
    "div",
    doc='The quotient of each pair of elements; `rounding_mode` may be "trunc" or "floor".',
    operator="truediv",
    aliases=("divide", "true_divide"),
    role=Neutral(1),
    promote=TO_FLOAT,
    rules=Rules.NUMBERS_ALONE,
    derivative={
        "input": lambda grad, other: grad / other,
        "other": lambda grad, input, other: div_backward(grad, input, other),
    },
    complex=ELEMENTARY, holomorphic=True,
)


@pointwise(forms=0, promote=TO_FLOAT, accepts=FLOATS, complex=DEFINITION)
def div_backward(outer: Tensor, input: Operand, other: Operand) -> Tensor:
    """The gradient of a divisor."""
    return -outer * (input / other / other)


@pointwise(
    forms=0,
    accepts=FLOATS,
    derivative={
        "outer": lambda grad, input, length: norm_backward(grad, input, length),
        "input": lambda grad, outer, length: norm_backward(grad, outer, length),
        "length": lambda grad, result, length: -norm_backward(grad, result, length),
    },
    group="nn",
    complex=DEFINITION,
)
def norm_backward(outer: Tensor, input: Operand, length: Tensor) -> Tensor:
    """`input / length * outer`, but 0 where the length is 0: the subgradient of a norm there."""
    return input / length.masked_fill(length == 0, inf) * outer


@pointwise(
    operator="neg",
    aliases=("negative",),
    role=Involution(),
    accepts=NUMBERS,
    refusal=RuntimeError,
    derivative=lambda grad: -grad,
    complex=PARTWISE, holomorphic=True,
)
def neg(input: Tensor) -> Tensor:
    """Each element with the opposite sign."""
    return input * -1


@composite(operator="pos")
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    if input.dtype is dtypes["bool"]:
        raise RuntimeError("positive: expected a numeric tensor, got one of c10.bool")
    return input


def _sub_tangent(input_tangent: Tensor | None, other_tangent: Tensor | None) -> Tensor | None:
    if other_tangent is None:
        return input_tangent
    return -other_tangent if input_tangent is None else input_tangent - other_tangent


@pointwise(
    operator="sub",
    aliases=("subtract",),
    role=Neutral(0),  # For floats, adding 0 is not neutral: -0.0 + 0 is 0.0.
    rules=Rules.NUMBERS_ALONE | Rules.NO_BOOLS,
    derivative={"input": unchanged, "other": lambda grad: -grad},
    tangent=_sub_tangent,
    complex=Partwise("input", "other"), holomorphic=True,
)
def sub(input: Operand, other: Operand) -> Tensor:
    """`input - alpha * other`."""
    return input + -other


@pointwise(
    forms=0,
    derivative={"input": unchanged, "other": lambda grad, alpha: grad * alpha},
    sample=lambda make, n: (make(n, n), make(n, n), 2),
    complex=DEFINITION, holomorphic=True,
)
def add_scaled(input: Operand, other: Operand, alpha: Number) -> Tensor:
    """`input + alpha * other`."""
    return input + other * alpha


@pointwise(
    forms=0,
    rules=Rules.NO_BOOLS,
    derivative={"input": unchanged, "other": lambda grad, alpha: grad * -alpha},
    sample=lambda make, n: (make(n, n), make(n, n), 2),
    complex=DEFINITION, holomorphic=True,
)
def sub_scaled(input: Operand, other: Operand, alpha: Number) -> Tensor:
    """`input - alpha * other`."""
    return input - other * alpha


take_alpha(add, add_scaled)
take_alpha(sub, sub_scaled)


@pointwise(
    forms=0,
    accepts=NUMBERS,
    derivative={
        "input": lambda grad, other, value: mul_scaled(grad, other, value),
        "other": lambda grad, input, value: mul_scaled(grad, input, value),
    },
    sample=lambda make, n: (make(n, n), make(n, n), 2),
    complex=DEFINITION, holomorphic=True,
)
def mul_scaled(input: Tensor, other: Tensor, value: Number) -> Tensor:
    """`input * (value * other)`, which is the form of many derivatives."""
    return input * (value * other)


@composite(forms=FUNCTION)
def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


@pointwise(
    promote=TO_FLOAT, derivative=lambda grad, result: mul_scaled(grad, result * result, -1),
    autocast="float32 on gpu",
    complex=DEFINITION, holomorphic=True,
)
def reciprocal(input: Tensor) -> Tensor:
    """1 / x for each element."""
    return 1 / input


def _abs_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return grad * sgn(input) if input.is_complex() else abs_backward(grad, input)


def _abs_tangent(tangent: Tensor, input: Tensor) -> Tensor:
    if input.is_complex():
        return (tangent * sgn(input).conj()).real
    return abs_backward(tangent, input)


@pointwise(
    name="abs",
    operator="abs",
    aliases=("absolute",),
    accepts=NUMBERS,
    derivative=_abs_gradient,
    tangent=_abs_tangent,
    rules=Rules.REAL_RESULT, complex=ELEMENTARY,
)
def _abs(input: Tensor) -> Tensor:
    """The magnitude of each element."""
    return ops.where(input > 0, input, 0 - input)


@pointwise(forms=0, accepts=FLOATS, derivative=lambda grad, input: abs_backward(grad, input))
def abs_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `abs`."""
    return outer * input.sign()


@pointwise(derivative=zero)
def sign(input: Tensor) -> Tensor:
    """1 for each positive element, -1 for each negative one, and 0 for the rest."""
    if input.dtype is dtypes["bool"]:
        return input
    return (input > 0).to(input.dtype) - (input < 0).to(input.dtype)


def _sgn_into(out: Tensor, input: Tensor) -> bool:
    return are_alike(out, input) and not input.is_complex() and sign(input, out=out) is out


@composite(forms=ALL_FORMS, into=_sgn_into)
def sgn(input: Tensor) -> Tensor:
    """`sign`, or for a complex element the number of magnitude 1 that has its angle, or 0."""
    return ops.direction(input) if input.is_complex() else sign(input)


@pointwise(
    group="wide",
    promote=TO_FLOAT,
    derivative={
        "input": lambda grad, input, result: grad * (input.sign() * result.sign()),
        "other": zero,
    },
)
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
    return ops.where(ops.signbit(other), -input.abs(), input.abs())


@pointwise(
    group="nn",
    accepts=NUMBERS,
    derivative={
        "input": unchanged,
        "tensor1": lambda grad, tensor2, value: mul_scaled(grad, tensor2, value),
        "tensor2": lambda grad, tensor1, value: mul_scaled(grad, tensor1, value),
    },
    autocast="promote on gpu",
    complex=DEFINITION, holomorphic=True,
)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    return input + (value if input.dtype.is_differentiable else int(value)) * tensor1 * tensor2


@pointwise(
    group="nn",
    accepts=FLOATS,
    refusal=RuntimeError,
    derivative={
        "input": unchanged,
        "tensor1": lambda grad, tensor2, value: grad * value / tensor2,
        "tensor2": lambda grad, tensor1, tensor2, value: div_backward(
            grad * value, tensor1, tensor2
        ),
    },
    autocast="promote on gpu",
    complex=DEFINITION, holomorphic=True,
)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    return input + value * tensor1 / tensor2


@pointwise(
    group="nn",
    accepts=FLOATS,
    rules=Rules.SAME_DTYPE,
    derivative={
        "input": lambda grad, weight: grad * (1 - weight),
        "end": lambda grad, weight: grad * weight,
        "weight": lambda grad, input, end: grad * (end - input),
    },
    complex=DEFINITION, holomorphic=True,
)
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, exact at both ends."""
    span = end - input
    return ops.where(abs(weight) < 0.5, input + weight * span, end + (weight - 1) * span)


def _declare_conversion(name: str, doc: str, factor: float) -> None:
    def convert(input: Tensor) -> Tensor:
        return mul(*as_product(input)[1:])

    def as_product(input: Tensor) -> tuple:
        if input.is_complex():
            raise RuntimeError(f"{name}: expected real angles, got {input.dtype}")
        return mul, input, factor

    # The overload lets the in-place and `out=` forms write their result directly.
    op = composite(convert, name=name, doc=doc, forms=ALL_FORMS, group="wide")
    op.overload(always=True)(as_product)


_declare_conversion("deg2rad", "Each angle, from degrees to radians.", pi / 180)
_declare_conversion("rad2deg", "Each angle, from radians to degrees.", 180 / pi)
