"""Ops that choose each element by a condition."""

from __future__ import annotations

from math import inf

from c10._tensor import install
from c10.guts.limits import finfo
from c10.op.annotations import Mask, Operand, Tensor
from c10.op.declare import FIRST, FUNCTION, OUT, composite, ops, pointwise
from c10.op.pointwise import Rules
from c10.op.transforms import DEFINITION, ELEMENTARY, MODULAR, Partwise


@pointwise(
    primitive=True,
    forms=FUNCTION | OUT,
    derivative={
        "input": lambda grad, condition: where(condition, grad, 0),
        "other": lambda grad, condition: where(condition, 0, grad),
    },
    sample=lambda make, n: (make(n, n) > make(n, n), make(n, n), make(n, n)),
    complex=Partwise("input", "other"), holomorphic=True,
)
def where(condition: Mask, input: Operand, other: Operand) -> None:
    """`input` where the condition holds and `other` elsewhere; or the indices where it holds."""


@composite(forms=0)
def where_indices(condition: Tensor) -> tuple[Tensor, ...]:
    """The indices of the nonzero elements, one tensor for each dimension."""
    return ops.nonzero(condition, as_tuple=True)


@where.overload
def _where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> tuple:
    if input is None and other is None:
        return where_indices, condition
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
    complex=DEFINITION, holomorphic=True, uints=MODULAR,
)
def masked_fill(input: Tensor, mask: Mask, value: Operand) -> Tensor:
    """`value` where the mask is true and `input` elsewhere."""
    return where(mask, value, input)


def _where_finite(grad: Tensor, input: Tensor) -> Tensor:
    if not input.is_complex():
        return grad * input.isfinite()
    return ops.from_parts(grad.real * input.real.isfinite(), grad.imag * input.imag.isfinite())


@pointwise(
    group="wide",
    derivative=_where_finite,
    sample=lambda make, n: (make(n, n), 0.0, 9.0, -9.0),
    complex=ELEMENTARY,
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
    most = finfo(input.dtype).max if input.dtype.is_differentiable else inf
    posinf, neginf = most if posinf is None else posinf, -most if neginf is None else neginf
    return nan_to_num, input, 0.0 if nan is None else nan, posinf, neginf


@pointwise(group="wide", rules=Rules.SAME_DTYPE)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """0 for each negative element, `values` for each zero, and 1 for each positive one."""
    return where(input == 0, values, input > 0)
