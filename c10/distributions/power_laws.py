"""Distributions whose upper tail falls as a power."""

from __future__ import annotations

import math

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.derived import TransformedDistribution
from c10.distributions.distribution import Distribution, Shape, broadcast_all
from c10.distributions.gamma import Beta, Exponential, Gamma, log_gamma_samples
from c10.distributions.location_scale import Value
from c10.distributions.transforms import AffineTransform, ExpTransform, PowerTransform
from c10.op.random import follows_pytorch
from c10.op.reduce.scaling import widened


class Pareto(TransformedDistribution):
    """Exceeds x with probability (scale / x) ** alpha."""

    arg_constraints = dict.fromkeys(["alpha", "scale"], constraints.positive)

    def __init__(self, scale: Value, alpha: Value, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        steps = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args), steps, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.alpha * self.scale / (self.alpha - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


def _small(t: Tensor) -> tuple[Tensor, Tensor]:
    """Where a ratio with t should be taken from its series, and a t that is safe to divide by."""
    is_small = t.abs() < c10.finfo(t.dtype).eps ** (1 / 3)
    return is_small, t.masked_fill(is_small, 1)


class GeneralizedPareto(Distribution):
    """Excesses over a threshold. A `concentration` of 0 is exponential; one below has an end."""

    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }
    has_rsample = True

    def __init__(
        self, loc: Value, scale: Value, concentration: Value, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, end.where(self.concentration < 0, math.inf))

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale / (1 - self.concentration).where(
            self.concentration < 1, math.nan
        )

    @property
    def mode(self) -> Tensor:
        return self.loc.where(self.concentration >= -1, self.support.upper_bound)  # type: ignore[attr-defined]

    @property
    def variance(self) -> Tensor:
        k = self.concentration
        return (self.scale / (1 - k)).square() / (1 - 2 * k).where(k < 0.5, math.nan)

    def __after(self, wait: Tensor) -> Tensor:
        """The value that is exceeded with probability exp(-wait)."""
        k = self.concentration
        is_small, t = _small(wait * k)
        near = (wait * k).where(is_small, 0)
        far = t.expm1() / k.where(~is_small, 1)
        return self.loc + self.scale * c10.where(is_small, wait * (1 + near / 2 + near**2 / 6), far)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        room = self.loc.new_empty(self._extended_shape(sample_shape))
        if follows_pytorch(None, room.device):
            return self.icdf(room.uniform_())
        return self.__after(room.exponential_())

    def icdf(self, value: Tensor) -> Tensor:
        return self.__after(-(-value).log1p())

    def log_survival_function(self, value: Tensor) -> Tensor:
        """log(1 - cdf)."""
        self._validate_sample(value)
        k, z = self.concentration, (value - self.loc) / self.scale
        is_small, t = _small(z * k)
        near = (z * k).where(is_small, 0)
        far = t.clamp(min=-1).log1p() / k.where(~is_small, 1)
        return -c10.where(is_small, z * (1 - near / 2 + near**2 / 3), far)

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def log_cdf(self, value: Tensor) -> Tensor:
        return self.cdf(value).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1


class InverseGamma(TransformedDistribution):
    """The reciprocal of a Gamma."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive

    def __init__(
        self, concentration: Value, rate: Value, validate_args: bool | None = None
    ) -> None:
        base = Gamma(concentration, rate, validate_args)
        super().__init__(base, PowerTransform(base.rate.new_full((), -1)), validate_args)

    @property
    def concentration(self) -> Tensor:
        return self.base_dist.concentration

    @property
    def rate(self) -> Tensor:
        return self.base_dist.rate

    @property
    def mean(self) -> Tensor:
        return self.rate / (self.concentration - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.concentration - 2).clamp(min=0)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - 2 * (self.concentration.digamma() - self.rate.log())


class FisherSnedecor(Distribution):
    """The F distribution: a ratio of two Chi2 variables, each over its degrees of freedom."""

    arg_constraints = dict.fromkeys(["df1", "df2"], constraints.positive)
    support = constraints.positive
    has_rsample = True

    def __init__(self, df1: Value, df2: Value, validate_args: bool | None = None) -> None:
        self.df1, self.df2 = broadcast_all(df1, df2)
        super().__init__(self.df1.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.df2 / (self.df2 - 2).where(self.df2 > 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return (1 - 2 / self.df1).where(self.df1 > 2, math.nan) * self.df2 / (self.df2 + 2)

    @property
    def variance(self) -> Tensor:
        spread = 2 * (self.df1 + self.df2 - 2) / (self.df2 - 4).where(self.df2 > 4, math.nan)
        return self.mean.square() * spread / self.df1

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape, limits = self._extended_shape(sample_shape), c10.finfo(self.df1.dtype)
        top, bottom = (log_gamma_samples(df / 2, shape) - df.log() for df in (self.df1, self.df2))
        return (top - bottom).exp().to(self.df1.dtype).clamp(limits.tiny, limits.max)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        first, second = widened(self.df1), widened(self.df2)
        odds = value * (first / second)  # of a Beta variable
        shares = c10.stack([odds, c10.ones_like(odds)], -1) / (1 + odds).unsqueeze(-1)
        density = Beta(first / 2, second / 2, False)._dirichlet.log_prob(shares)
        found = density + (first / second).log() - 2 * odds.log1p()
        return found.to(c10.result_type(self.df1, value))
