"""Leaky ReLU with random slopes."""

from __future__ import annotations

from c10.guts.checks import check
from c10.op.annotations import Tensor
from c10.op.create.random import draw_each
from c10.op.declare import FUNCTION, INPLACE, NN, deferred, ops
from c10.op.random import follows_pytorch


@deferred(forms=FUNCTION | NN | INPLACE, random=True)
def rrelu(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Tensor:
    """`leaky_relu` with slopes drawn from [lower, upper) while training, or else their mean."""
    check(lower <= upper, "rrelu: expected lower <= upper, got {} and {}", lower, upper)
    if not training:
        return ops.leaky_relu(input, (lower + upper) / 2)
    if follows_pytorch(None, input.device):
        uniform = draw_each("uniform", input <= 0).to(input.dtype)
    else:
        uniform = ops.rand_like(input)
    return ops.where(input > 0, input, input * (lower + (upper - lower) * uniform))


@rrelu.overload
def _(
    input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False,
    inplace: bool = False,
) -> tuple:  # fmt: skip
    return rrelu.in_place if inplace else rrelu, input, lower, upper, training
