"""Hurwitz's zeta function and the multivariate gamma function."""

from __future__ import annotations

from math import inf, log, nan, pi

from c10.guts.checks import check
from c10.op.annotations import Operand, Tensor
from c10.op.declare import ALL_FORMS, OUT, TO_FLOAT, deferred, ops, pointwise
from c10.op.elementwise.exp_log_pow import between
from c10.op.reduce.scaling import widened

# B(2k) / (2k)!, for the Bernoulli numbers B and k from 1.
_CORRECTIONS = (
    1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000,
    1 / 74724249600, -3617 / 10670622842880000,
)  # fmt: skip


def _euler_maclaurin(s: Tensor, q: Tensor) -> Tensor:
    """zeta(s, q) for a positive q: ten terms of the sum, and an expansion of the others."""
    total = q**-s
    for k in range(1, 10):
        total = total + (q + k) ** -s
    start = q + 10
    factor = start**-s
    tail = start ** (1 - s) / (s - 1) + factor / 2
    factor = factor * s / start
    for k, correction in enumerate(_CORRECTIONS):
        tail = tail + correction * factor
        factor = factor * (s + (2 * k + 1)) / start * (s + (2 * k + 2)) / start
    return total + ops.where(s == inf, 0, tail)


@pointwise(forms=OUT, promote=TO_FLOAT, group="wide", built_in=True, sample=between(1.5, 4, 2))
def special_zeta(input: Operand, other: Operand) -> Tensor:
    """The sum of (k + other) ** -input over k from 0, for each element."""
    s, is_negative = input, other < 0
    found = _euler_maclaurin(s, ops.where(is_negative, other - other.floor(), other))
    # The terms with a negative base are real only for a whole s, and are a difference of two sums.
    q = ops.where(is_negative, other, -0.5)
    mirrored = _euler_maclaurin(s, q.floor() + 1 - q) - _euler_maclaurin(s, 1 - q)
    found = ops.where(is_negative, found + (1 - 2 * (s % 2)) * mirrored, found)
    found = ops.where(is_negative & (s != s.floor()), nan, found)
    is_pole = (s == 1) | ((other <= 0) & (other == other.floor()))
    return ops.where(s < 1, nan, ops.where(is_pole, inf, found))


@deferred(forms=ALL_FORMS, sample=lambda make, n: (make(n, n, low=1, high=4), 2))
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of dimension `p`, for each element."""
    check(p >= 1, "mvlgamma: expected a p of 1 or more, got {}", p)
    kind = ops.result_type(input, 1.0)
    x = widened(input.to(kind))
    halves = ops.arange(p, dtype=x.dtype, device=x.device) / 2
    return ((x.unsqueeze(-1) - halves).lgamma().sum(-1) + p * (p - 1) * log(pi) / 4).to(kind)
