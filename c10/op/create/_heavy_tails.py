"""Filling a tensor from the Cauchy, log-normal and geometric distributions."""

from __future__ import annotations

from math import log1p, pi

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.create._in_order import in_memory_order
from c10.op.create.rand import draw_like, sampler
from c10.op.declare import METHOD
from c10.op.random import Generator, follows_pytorch

FLOAT32, FLOAT64 = dtypes["float32"], dtypes["float64"]
fills = sampler(forms=METHOD, group="wide", built_in=True)


def _noise(input: Tensor, law: str, a: float, b: float, generator: Generator | None) -> Tensor:
    if follows_pytorch(generator, input.device):
        return in_memory_order(input, law, a, b, FLOAT64, generator)
    return draw_like(input, law, a, b, generator, FLOAT64 if input.dtype is FLOAT64 else FLOAT32)


def _check_scale(op: str, input: Tensor, scale: float) -> None:
    message = "{}: expected a floating tensor and a positive scale, got {} and {}"
    check(input.is_floating_point() and scale > 0, message, op, input.dtype, scale)


@fills
def cauchy_(
    input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn from a Cauchy distribution."""
    _check_scale("cauchy_", input, sigma)
    return input.copy_(_noise(input, "uniform", -pi / 2, pi / 2, generator).tan() * sigma + median)


@fills
def log_normal_(
    input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers whose logarithms are normal, with this mean and standard deviation."""
    _check_scale("log_normal_", input, std)
    return input.copy_(_noise(input, "normal", mean, std, generator).exp())


@fills
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the numbers of trials up to and including a first success of probability `p`."""
    check(0 < p < 1, "geometric_: expected a p between 0 and 1, got {}", p)
    check(not input.is_complex(), "geometric_: expected a real tensor, got {}", input.dtype)
    if follows_pytorch(generator, input.device):
        return input.copy_((_noise(input, "uniform", 0.0, 1.0, generator).log() / log1p(-p)).ceil())
    return input.copy_(_noise(input, "exponential", -log1p(-p), 0.0, generator).floor() + 1)
