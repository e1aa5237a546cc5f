"""Distributions on the real line that are one standard shape, shifted and stretched."""

from __future__ import annotations

import math
from typing import TypeAlias

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape, broadcast_all

Value: TypeAlias = Tensor | float

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
EULER = 0.5772156649015329


class _LocationScale(Distribution):
    """loc + scale z. A subclass describes z with these constants and three functions."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support: constraints.Constraint = constraints.real
    has_rsample = True
    _z_mean = 0.0
    _z_variance: float
    _z_entropy: float

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    def _draw(self, shape: Shape) -> Tensor:
        margin = c10.finfo(self.loc.dtype).eps
        return self._quantile(self.loc.new_empty(shape).uniform_(margin, 1 - margin))

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._z_mean if self._z_mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._z_variance

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self._draw(self._extended_shape(sample_shape)) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_density((value - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._cumulative((value - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self._quantile(value) * self.scale

    def entropy(self) -> Tensor:
        return self.scale.log() + self._z_entropy


class Normal(_LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _z_variance, _z_entropy = 1.0, _LOG_ROOT_TWO_PI + 0.5

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def _draw(self, shape: Shape) -> Tensor:
        return c10.randn(shape, dtype=self.loc.dtype, device=self.loc.device)

    def _log_density(self, z: Tensor) -> Tensor:
        return z * z * -0.5 - _LOG_ROOT_TWO_PI

    def _cumulative(self, z: Tensor) -> Tensor:
        return (1 + (z / math.sqrt(2)).erf()) / 2

    def _quantile(self, p: Tensor) -> Tensor:
        return (2 * p - 1).erfinv() * math.sqrt(2)


class Laplace(_LocationScale):
    """Density proportional to exp(-|x - loc| / scale)."""

    _z_variance, _z_entropy = 2.0, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _cumulative(self, z: Tensor) -> Tensor:
        return (1 - z.sign() * (-z.abs()).expm1()) / 2

    def _quantile(self, p: Tensor) -> Tensor:
        return (0.5 - p).sign() * (-(2 * p - 1).abs()).log1p()


class Cauchy(_LocationScale):
    """The heavy-tailed distribution with median `loc` and no mean."""

    _z_mean, _z_variance, _z_entropy = math.nan, math.inf, math.log(4 * math.pi)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _cumulative(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _quantile(self, p: Tensor) -> Tensor:
        return ((p - 0.5) * math.pi).tan()


class Gumbel(_LocationScale):
    """The distribution of the largest of many samples."""

    _z_mean, _z_variance, _z_entropy = EULER, math.pi**2 / 6, 1 + EULER

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _cumulative(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _quantile(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()


class Uniform(Distribution):
    """Equal density on [low, high)."""

    arg_constraints = {"low": constraints.real, "high": constraints.real}
    has_rsample = True

    def __init__(self, low: Value, high: Value, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        if self._validate_args:
            self._check("high - low", self.high - self.low, constraints.positive)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self.low.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return c10.where((self.low <= value) & (value < self.high), -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
