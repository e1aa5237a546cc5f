"""Comparisons of elements, and tests of what kind of number each is."""

from __future__ import annotations

from math import inf

from c10.guts.dtype import get_default_dtype
from c10.op.annotations import Operand, Tensor
from c10.op.declare import (
    ALL_FORMS,
    FLOATS,
    FUNCTION,
    METHOD,
    OUT,
    TO_BOOL,
    composite,
    declarer,
    ops,
)
from c10.op.pointwise import Pointwise, Rules
from c10.op.transforms import DEFINITION, ELEMENTARY, ORDERED

comparison = declarer(Pointwise, forms=ALL_FORMS, promote=TO_BOOL, uints=ORDERED)
test = declarer(Pointwise, forms=FUNCTION | METHOD | OUT, promote=TO_BOOL)


@comparison(primitive=True, operator="eq", complex=ELEMENTARY)
def eq(input: Tensor, other: Operand) -> None:
    """Where the elements are equal."""


@comparison(primitive=True, operator="lt", aliases=("less",))
def lt(input: Tensor, other: Operand) -> None:
    """Where `input` is less than `other`."""


@comparison(operator="ne", aliases=("not_equal",), complex=DEFINITION)
def ne(input: Tensor, other: Operand) -> Tensor:
    """Where the elements differ."""
    return ~eq(input, other)


@comparison(operator="le", aliases=("less_equal",))
def le(input: Tensor, other: Operand) -> Tensor:
    """Where `input` is at most `other`."""
    return lt(input, other) | eq(input, other)


@comparison(operator="gt", aliases=("greater",))
def gt(input: Tensor, other: Operand) -> Tensor:
    """Where `input` is greater than `other`."""
    return lt(other, input)


@comparison(operator="ge", aliases=("greater_equal",))
def ge(input: Tensor, other: Operand) -> Tensor:
    """Where `input` is at least `other`."""
    return le(other, input)


@test(complex=DEFINITION)
def isnan(input: Tensor) -> Tensor:
    """Where the elements are NaN."""
    return input != input


@test(group="wide")
def isposinf(input: Tensor) -> Tensor:
    """Where the elements are positive infinity."""
    return input == inf


@test(group="wide")
def isneginf(input: Tensor) -> Tensor:
    """Where the elements are negative infinity."""
    return input == -inf


@test(complex=ELEMENTARY)
def isinf(input: Tensor) -> Tensor:
    """Where the elements are infinite."""
    return input.abs() == inf if input.is_floating_point() else input != input


@test(complex=ELEMENTARY)
def isfinite(input: Tensor) -> Tensor:
    """Where the elements are neither infinite nor NaN."""
    return input.abs() < inf if input.is_floating_point() else input == input


@test(group="wide")
def signbit(input: Tensor) -> Tensor:
    """Where the elements are negative, counting -0.0."""
    return (input < 0) | (1 / input < 0) if input.is_floating_point() else input < 0


@test(rules=Rules.SAME_DTYPE, complex=DEFINITION)
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where the elements differ by at most `atol + rtol * |other|`."""
    close = input == other
    if equal_nan:
        close = close | (isnan(input) & isnan(other))
    if not input.dtype.is_differentiable:
        input, other = input.to(get_default_dtype()), other.to(get_default_dtype())
    error = (input - other).abs()
    return close | (isfinite(error) & (error <= atol + (rtol * other).abs()))


@isclose.overload(always=True)
def _isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> tuple:
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"isclose: expected tolerances of zero or more, got {rtol} and {atol}")
    return isclose, input, other, rtol, atol, equal_nan


@composite
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@composite
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the tensors have the same shape and equal elements."""
    return ops.is_same_size(input, other) and bool(eq(input, other).all())


@declarer(Pointwise, forms=0, accepts=FLOATS)(
    derivative=lambda grad: grad, raises=True, sample=lambda make, n: (make(n, n), -9.0, 9.0)
)
def assert_within(input: Tensor, low: float, high: float) -> Tensor:
    """The input. A device that can report bad data without waiting does so if it is out of range.

    Definitions call it where the op's CPU kernel checks values itself.
    """
    return input
