"""Mantissas, exponents and neighbours of floats, and sums of powers of two."""

from __future__ import annotations

from math import inf, log, log2

from c10.guts.checks import check
from c10.guts.limits import finfo
from c10.op.annotations import Operand, Tensor
from c10.op.declare import (
    ALL_FORMS,
    CONSTANT,
    FLOATS,
    FUNCTION,
    INTEGERS,
    METHOD,
    OUT,
    TO_FLOAT,
    declarer,
    deferred,
    ops,
    pointwise,
)
from c10.op.pointwise import Pointwise
from c10.op.reduce.scaling import widened
from c10.op.transforms import ELEMENTARY

internal = declarer(Pointwise, forms=0, group="wide", built_in=True)


@pointwise(
    promote=TO_FLOAT,
    group="wide",
    built_in=True,
    derivative={
        "input": lambda grad, other: ldexp(grad, other),
        "other": lambda grad, result: grad * result * log(2),
    },
    complex=ELEMENTARY,
)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`, even where the power alone would be out of range."""
    limit = 1000 if input.element_size() == 8 else 120
    exponent = ops.where(other.isinf(), other, other.clamp(-3 * limit, 3 * limit))
    first = exponent.trunc().clamp(-limit, limit)
    second = (exponent - first).trunc().clamp(-limit, limit)
    # The largest step comes last, so that a subnormal result is rounded once.
    return input * (exponent - first - second).exp2() * second.exp2() * first.exp2()


@internal(accepts=FLOATS, derivative=CONSTANT)
def binary_exponent(input: Tensor) -> Tensor:
    """The e that puts |x| / 2 ** e in [0.5, 1), as a float. It is 0 for 0, inf and NaN."""
    size = ops.where(input.isfinite() & (input != 0), input.abs(), 0.5)
    rough = size.log2().floor() + 1  # The logarithm may round across an integer.
    rest = ldexp(size, -rough)
    return ops.where(rest < 0.5, rough - 1, rough + (rest >= 1))


@internal(accepts=FLOATS, derivative=lambda grad, input: mantissa_backward(grad, input.detach()))
def mantissa(input: Tensor) -> Tensor:
    """Each element over 2 to the power of its `binary_exponent`."""
    return ldexp(input, -binary_exponent(input))


@internal(accepts=FLOATS, derivative=lambda grad, input: mantissa_backward(grad, input))
def mantissa_backward(outer: Tensor, input: Tensor) -> Tensor:
    """The gradient through `mantissa`."""
    power = input / (2 * mantissa(input))  # The full power of two may overflow, but not its half.
    return outer / 2 / ops.where(power > 0, power, 0.5)


@deferred(forms=FUNCTION | METHOD | OUT, returns=("mantissa", "exponent"))
def frexp(input: Tensor) -> tuple[Tensor, Tensor]:
    """Mantissas of magnitude in [0.5, 1) and int32 exponents, which `ldexp` joins again."""
    check(input.is_floating_point(), "frexp: expected a floating tensor, got {}", input.dtype)
    return mantissa(input), binary_exponent(input).int()


@internal(accepts=INTEGERS, derivative=CONSTANT)
def next_bits(input: Tensor, other: Tensor, infinity: Operand) -> Tensor:
    """`nextafter` on the bits of floats, as signed integers, given the bits of infinity."""
    mask = infinity | infinity - 1
    size, goal = input & mask, other & mask
    # The bits count up away from 0, and a zero takes the sign of its goal.
    found = ops.where(((input ^ other) >= 0) & (goal > size), input + 1, input - 1)
    found = ops.where(size == 0, other & ~mask | 1, found)
    found = ops.where((input == other) | (size | goal == 0) | (goal > infinity), other, found)
    return ops.where(size > infinity, input, found)


def _neighbour(x: Tensor, goal: Tensor, limits: finfo) -> Tensor:
    """`nextafter` among the floats that have these limits, which may be narrower than `x`."""
    size, grows = x.abs(), (x == 0) | ((goal > x) == (x > 0))
    # Below a power of two the floats are twice as dense. Subnormals are evenly spaced.
    inner = ops.where(grows, size, size * (1 - limits.eps / 2))
    exponent = binary_exponent(inner.clamp(min=limits.tiny))
    gap = ldexp(ops.ones_like(exponent), exponent + (log2(limits.eps) - 1))
    moved = ops.where(grows, size + gap, ops.where(size == inf, limits.max, size - gap))
    found = ops.where(x == goal, goal, moved.copysign(ops.where(x == 0, goal, x)))
    return ops.where(goal.isnan(), goal, found)


_NEIGHBOUR_SLOPES = {
    "input": lambda grad, input, other: ops.where(input != other, grad, 0),
    "other": lambda grad: ops.zeros_like(grad),
}


@internal(accepts=FLOATS, derivative=_NEIGHBOUR_SLOPES)
def next_float(input: Tensor, other: Tensor) -> Tensor:
    """`nextafter` in float32 or float64. A 16-bit float is widened first, and so does not move."""
    return _neighbour(input, other, finfo(input.dtype))


@deferred(forms=ALL_FORMS, derivative=_NEIGHBOUR_SLOPES)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The float next to each element of `input`, in the direction of `other`."""
    kind = ops.result_type(input, other)
    check(kind.is_floating_point, "nextafter: expected floating tensors, got {}", kind)
    return _neighbour(widened(input.to(kind)), widened(other.to(kind)), finfo(kind)).to(kind)


def _share(grad: Tensor, own: Tensor, other: Tensor) -> Tensor:
    return grad * (ops.where(own.isinf() & (own == other), 0, own - other) * log(2)).sigmoid()


@pointwise(
    forms=FUNCTION | METHOD | OUT,
    promote=TO_FLOAT,
    group="wide",
    built_in=True,
    derivative={
        "input": lambda grad, input, other: _share(grad, input, other),
        "other": lambda grad, input, other: _share(grad, other, input),
    },
)
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """log2(2 ** input + 2 ** other), without overflow."""
    gap = ops.where(input == other, 0, input - other).abs()
    return input.maximum(other) + (-gap).exp2().log1p() / log(2)
