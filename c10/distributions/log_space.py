"""Logarithms of probabilities and densities, in forms that keep their digits in the tails."""

from __future__ import annotations

import math

import c10
from c10 import Tensor
from c10.op.table import ops
from c10.op.transforms import readable


def log_of(p: Tensor) -> Tensor:
    """log(p), whose gradient is 0 and not infinite where p is 0 or subnormal."""
    tiny = c10.finfo(p.dtype).tiny
    return c10.where(p >= tiny, p.clamp(min=tiny).log(), p.detach().log())


def log_of_complement(p: Tensor) -> Tensor:
    """log(1 - p), whose gradient is 0 and not infinite where p is 1."""
    certain = p == 1
    return (-p.masked_fill(certain, 0)).log1p().masked_fill(certain, -math.inf)


def expectation(p: Tensor, value: Tensor) -> Tensor:
    """p * value. Where p is 0 the value may be huge or infinite, and reaches no gradient."""
    return p * c10.where(p == 0, 0, value)


def log1p_square(z: Tensor) -> Tensor:
    """log(1 + z * z), without overflow."""
    size = z.detach().abs().clamp(1, c10.finfo(z.dtype).max)
    return 2 * size.log() + ((z / size).square() + (size**-2 - 1)).log1p()


def digamma_less_log(a: Tensor) -> Tensor:
    """digamma(a) - log(a), which for a large `a` is summed as a series in 1 / a."""
    is_large = a >= (16 if a.dtype is c10.float64 else 4)
    r = c10.where(is_large, a, 1).reciprocal()
    w = r * r
    series = r / 2 + w * (1 / 12 - w * (1 / 120 - w * (1 / 252 - w * (1 / 240 - w / 132))))
    return c10.where(is_large, -series, a.digamma() - a.log())


def gamma_log_density(
    shape: Tensor, scale: Tensor, x: Tensor, log_x: Tensor | None = None, *, looks: bool = False
) -> Tensor:
    """The log-density at `scale * x` of a gamma distribution of rate 1, even if that underflows.

    If it `looks` at the values, as validation does anyway, it can skip the work for underflow.
    """
    limits = c10.finfo(x.dtype)
    point, floor = scale * x, limits.tiny / limits.eps
    lost = point < floor
    if looks and lost.is_cpu and not readable(lost).any():
        return ops.gamma_log_density(shape, point)
    log_x = log_of(x) if log_x is None else log_x
    below = ops.mul_no_nan(log_of(scale) + log_x - math.log(floor), shape - 1)
    return ops.gamma_log_density(shape, point.masked_fill(lost, floor)) + below.where(lost, 0)


def multinomial_log_prob(counts: Tensor, p: Tensor, log_p: Tensor, looks: bool) -> Tensor:
    """The log-probability of the `counts` along the last dimension, given their total.

    It is that of independent Poisson counts, less that of their total. No term is then large.
    """
    total = counts.sum(-1, keepdim=True)
    each = gamma_log_density(counts + 1, total, p, log_p, looks=looks).sum(-1)
    found = each - ops.gamma_log_density(total + 1, total).squeeze(-1)
    # With every trial in one category there is no factorial, and the result may be tiny.
    return c10.where((counts != 0).sum(-1) < 2, ops.mul_no_nan(log_p, counts).sum(-1), found)
