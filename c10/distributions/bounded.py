"""Distributions on the unit interval and on the circle."""

from __future__ import annotations

import math

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.discrete import ProbsOrLogits
from c10.distributions.distribution import Distribution, Shape, broadcast_all, unit_waits
from c10.distributions.location_scale import EULER, Value
from c10.op.create.random import widest_float
from c10.op.random import follows_pytorch
from c10.op.reduce.scaling import widened
from c10.op.table import ops


def _log_complement(log_p: Tensor) -> Tensor:
    """log(1 - exp(log_p)), accurate at both ends."""
    is_small = log_p < -1
    return c10.where(is_small, (-log_p.clamp(max=-1).exp()).log1p(), (-log_p.expm1()).log())


class Kumaraswamy(Distribution):
    """Like a Beta, with the cdf 1 - (1 - x ** concentration1) ** concentration0."""

    arg_constraints = dict.fromkeys(["concentration1", "concentration0"], constraints.positive)
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    def __moment(self, order: int) -> Tensor:
        wide = widest_float(self.concentration1)
        a, b = order / self.concentration1.to(wide), self.concentration0.to(wide)
        return ((1 + a).lgamma() + (1 + b).lgamma() - (1 + a + b).lgamma()).exp()

    @property
    def mean(self) -> Tensor:
        return self.__moment(1).to(self.concentration1.dtype)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).where((a >= 1) & (b >= 1), math.nan)

    @property
    def variance(self) -> Tensor:
        return (self.__moment(2) - self.__moment(1).square()).to(self.concentration1.dtype)

    def __quantile(self, log_tail: Tensor) -> Tensor:
        return (_log_complement(log_tail / self.concentration0) / self.concentration1).exp()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        like, limits = self.concentration1, c10.finfo(self.concentration1.dtype)
        waits = unit_waits(widened(like), self._extended_shape(sample_shape))
        return self.__quantile(-waits).to(like.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def icdf(self, value: Tensor) -> Tensor:
        return self.__quantile((-value).log1p())

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -(self.concentration0 * _log_complement(self.concentration1 * value.log())).expm1()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        a, b = self.concentration1, self.concentration0
        fall = ops.mul_no_nan(_log_complement(a * value.log()), b - 1)
        return a.log() + b.log() + c10.xlogy(a - 1, value) + fall

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + EULER) - a.log() - b.log()


# log(sinh(t / 2) / (t / 2)) has these coefficients of t ** 2, t ** 4 and so on.
_LOG_SINH = (1 / 24, -1 / 2880, 1 / 181440, -1 / 9676800, 1 / 479001600)


class ContinuousBernoulli(ProbsOrLogits):
    """Density proportional to exp(logits x) on [0, 1].

    The formulas cancel near a probability of 1/2, where series are used. Their range follows from
    the dtype, so PyTorch's `lims` is not needed.
    """

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.unit_interval
    has_rsample = _is_binary = True

    def __init__(
        self, probs: Value | None = None, logits: Value | None = None,
        lims: tuple[float, float] = (0.499, 0.501), validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        (given,) = broadcast_all(self._probs_or_logits(probs, logits))
        setattr(self, "logits" if probs is None else "probs", given)
        self._lims = lims
        super().__init__(given.shape, validate_args=validate_args)

    def __log_normaliser(self, order: int) -> Tensor:
        """The logarithm of the integral of exp(logits x), or its first or second derivative."""
        t = widened(self.logits)
        is_near = t.abs() < (0.2 if t.dtype is c10.float64 else 1)
        near, far = t.where(is_near, 0), t.masked_fill(is_near, 1)
        series = near / 2 if order == 0 else 0.5 if order == 1 else 0
        for k, coefficient in enumerate(_LOG_SINH, 1):
            series = series + coefficient * math.perm(2 * k, order) * near ** (2 * k - order)
        size = far.abs()
        mass = -(-size).expm1()
        if order == 0:
            exact = far.relu() + (mass / size).log()
        elif order == 1:
            from_end = 1 / size - (-size).exp() / mass
            exact = from_end.where(far < 0, 1 - from_end)
        else:
            exact = size**-2 - (-size).exp() / mass.square()
        return c10.where(is_near, series, exact).to(self.logits.dtype)

    @property
    def mean(self) -> Tensor:
        return self.__log_normaliser(1)

    @property
    def variance(self) -> Tensor:
        return self.__log_normaliser(2)

    def entropy(self) -> Tensor:
        return self.__log_normaliser(0) - self.logits * self.mean

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.logits * value - self.__log_normaliser(0)

    def __nearly_flat(self) -> tuple[Tensor, Tensor, Tensor]:
        t = widened(self.logits)
        is_flat = t.abs() < c10.finfo(t.dtype).eps ** (1 / 3)
        return is_flat, t, t.masked_fill(is_flat, 1).abs()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        (is_flat, t, size), x = self.__nearly_flat(), value.clamp(0, 1)
        series = x + t * x * (x - 1) * (1 / 2 + t * (2 * x - 1) / 12)
        exact = (t.relu() * (x - 1)).exp() * (-size * x).expm1() / (-size).expm1()
        return series.where(is_flat, exact).to(c10.result_type(self.logits, value))

    def icdf(self, value: Tensor) -> Tensor:
        (is_flat, t, size), u = self.__nearly_flat(), value
        series = u + t * u * (1 - u) * (1 / 2 + t * (1 - 2 * u) / 6)
        from_peak = -(u.where(t < 0, 1 - u) * (-size).expm1()).log1p() / size
        exact = from_peak.where(t < 0, 1 - from_peak).clamp(0, 1)
        return series.where(is_flat, exact).to(c10.result_type(self.logits, value))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        uniform = widened(self.logits).new_empty(self._extended_shape(sample_shape)).uniform_()
        return self.icdf(uniform).to(self.logits.dtype)


class VonMises(Distribution):
    """Angles with density proportional to exp(concentration cos(x - loc))."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Value, concentration: Value, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular variance, 1 - the mean of cos(x - loc)."""
        k = self.concentration.to(widest_float(self.loc))
        return (1 - c10.special.i1e(k) / c10.special.i0e(k)).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        fall = 2 * self.concentration * ((value - self.loc) / 2).sin().square()
        return -fall - (2 * math.pi * c10.special.i0e(self.concentration)).log()

    @c10.no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Angles in [-pi, pi), by rejection from a wrapped Cauchy: Best and Fisher, 1979.

        It is written in half angles, in which nothing cancels at any concentration.
        """
        k = self.concentration.to(widest_float(self.loc)).expand(self._extended_shape(sample_shape))
        root = c10.hypot(c10.ones_like(k), 2 * k)
        floor = (1 + 1 / (root + 2 * k)) / 2  # k (r - 1), in the paper's letters
        width = (floor / (floor + 2 * k)).sqrt()
        angles = c10.zeros_like(k).masked_fill(~(k >= 0), math.nan)
        pending = (k >= 0) & (k < math.inf)
        in_order, valid = follows_pytorch(None, k.device), pending
        while not pending.is_meta and pending.any():
            if in_order:  # PyTorch keeps the last proposal that was accepted, and not the first.
                turn, height, side = k.new_empty(3, *k.shape).uniform_()
                half = (width * (turn * (math.pi / 2)).tan()).atan().copysign(side - 0.5)
            else:
                half, height = (width * c10.empty_like(k).cauchy_()).atan(), c10.rand_like(k)
            c = floor + 2 * k * half.sin().square()
            accepted = (valid if in_order else pending) & (height <= c * (1 - c).exp())
            angles, pending = c10.where(accepted, 2 * half, angles), pending & ~accepted
        return ((angles + self.loc + math.pi) % (2 * math.pi) - math.pi).to(self.loc.dtype)
