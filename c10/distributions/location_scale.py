"""Distributions on the real line that are one standard shape, shifted and stretched."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape, broadcast_all
from c10.distributions.log_space import log1p_square
from c10.op.elementwise.special import LOG_ROOT_TWO_PI
from c10.op.random import follows_pytorch
from c10.op.reduce.scaling import widened
from c10.op.table import ops

Value: TypeAlias = Tensor | float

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

    def _z_sample(self, shape: Shape) -> Tensor:
        # A 16-bit uniform number is too coarse to reach the tails.
        uniform = self.loc.new_empty(shape, dtype=c10.promote_types(self.loc.dtype, c10.float32))
        margin = c10.finfo(uniform.dtype).eps
        if follows_pytorch(None, uniform.device):
            return self._z_as_pytorch(uniform, margin)
        return self._z_icdf(uniform.uniform_(margin, 1 - margin))

    def _z_as_pytorch(self, room: Tensor, margin: float) -> Tensor:
        """Samples from the same words and formula as PyTorch's, which may be drawn into `room`."""
        return self._z_icdf((room.uniform_() * (1 - margin)).clamp(min=margin**2))

    def _z_upper_tail(self, z: Tensor) -> Tensor:
        return self._z_cdf(-z)

    def __evaluate(self, function: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
        """A function of z, computed in float32 or wider."""
        self._validate_sample(value)
        if (offset := value - self.loc).itemsize >= 4:
            return function(offset / self.scale)
        return function((widened(value) - widened(self.loc)) / self.scale).to(offset.dtype)

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * self._z_mean if self._z_mean else self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale * (self.scale * self._z_variance)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = self.loc + self._z_sample(self._extended_shape(sample_shape)) * self.scale
        return draws if self.loc.itemsize >= 4 else draws.to(c10.result_type(self.loc, self.scale))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.__evaluate(self._z_log_prob, value) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self.__evaluate(self._z_cdf, value)

    def _upper_tail(self, value: Tensor) -> Tensor:
        return self.__evaluate(self._z_upper_tail, value)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self._z_icdf(value) * self.scale

    def entropy(self) -> Tensor:
        return self.scale.log() + self._z_entropy


class Normal(_LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _z_variance, _z_entropy = 1.0, LOG_ROOT_TWO_PI + 0.5

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with c10.no_grad():  # A subclass's rsample may call this.
            return Normal.rsample(self, sample_shape)

    def _z_sample(self, shape: Shape) -> Tensor:
        return c10.randn(shape, dtype=self.loc.dtype, device=self.loc.device)

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return z * z * -0.5 - LOG_ROOT_TWO_PI

    def _z_cdf(self, z: Tensor) -> Tensor:
        return ops.special_ndtr(z)

    def _z_icdf(self, p: Tensor) -> Tensor:
        return ops.special_ndtri(p)


class Laplace(_LocationScale):
    """Density proportional to exp(-|x - loc| / scale)."""

    _z_variance, _z_entropy = 2.0, 1 + math.log(2)

    def _z_as_pytorch(self, room: Tensor, margin: float) -> Tensor:
        signed = room.uniform_(margin - 1, 1)
        return (-signed.abs()).log1p().copysign(signed)

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _z_cdf(self, z: Tensor) -> Tensor:
        tail = c10.where(z < 0, z, -z).exp() / 2
        return c10.where(z < 0, tail, 1 - tail)

    def _z_icdf(self, p: Tensor) -> Tensor:
        z = (2 * c10.where(p < 0.5, p, 1 - p)).log()
        return c10.where(p < 0.5, z, -z)


class Cauchy(_LocationScale):
    """The heavy-tailed distribution with median `loc` and no mean."""

    _z_mean, _z_variance, _z_entropy = math.nan, math.inf, math.log(4 * math.pi)

    def _z_as_pytorch(self, room: Tensor, margin: float) -> Tensor:
        return room.cauchy_()

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return -log1p_square(z) - math.log(math.pi)

    def _z_cdf(self, z: Tensor) -> Tensor:
        return c10.atan2(c10.ones_like(z), -z) / math.pi

    def _z_icdf(self, p: Tensor) -> Tensor:
        # The tangent, with its cosine taken from the distance to the nearer end.
        return ((p - 0.5) * math.pi).sin() / (c10.where(p < 0.5, p, 1 - p) * math.pi).sin()


class Gumbel(_LocationScale):
    """The distribution of the largest of many samples."""

    _z_mean, _z_variance, _z_entropy = EULER, math.pi**2 / 6, 1 + EULER

    def _z_log_prob(self, z: Tensor) -> Tensor:
        return (-z).clamp(max=c10.finfo(z.dtype).max) - (-z).exp()

    def _z_cdf(self, z: Tensor) -> Tensor:
        return (-(-z).clamp(max=10).exp()).exp()  # past which it is 0, and so is its gradient

    def _z_upper_tail(self, z: Tensor) -> Tensor:
        return -(-(-z).clamp(max=10).exp()).expm1()

    def _z_icdf(self, p: Tensor) -> Tensor:
        return -(-p.log()).log()


class Uniform(Distribution):
    """Equal density on [low, high)."""

    arg_constraints = {"low": constraints.real, "high": constraints.real}
    has_rsample = True

    def __init__(self, low: Value, high: Value, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)
        if self._validate_args:
            self._check_constraint("high - low", self.high - self.low, constraints.positive)

    @constraints.dependent_property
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
        low, high = widened(self.low), widened(self.high)
        draws = low + low.new_empty(self._extended_shape(sample_shape)).uniform_() * (high - low)
        draws = draws.to(c10.result_type(self.low, self.high))
        # A draw that has rounded up to `high` goes down to the number before it.
        limits = c10.finfo(draws.dtype)
        step = (self.high.detach().abs() * 0.6).clamp(min=limits.tiny) * limits.eps
        return draws - step * ((draws >= self.high) & (draws > self.low))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return c10.where(
            (self.low <= value) & (value < self.high), -(self.high - self.low).log(), -math.inf
        )

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
