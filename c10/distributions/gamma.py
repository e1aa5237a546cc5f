"""The gamma distribution and those that are made from its samples."""

from __future__ import annotations

import math

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape, broadcast_all
from c10.distributions.location_scale import Value
from c10.op.table import ops

# Above this shape the series for the derivative is long, and the normal approximation is good.
_LARGE_SHAPE = 50.0


def _sample_slope(shape: Tensor, x: Tensor) -> Tensor:
    """How a gamma sample moves with the shape at a fixed quantile: -(dCDF/dshape) / density."""
    # Wilson and Hilferty: (x / a) ** (1 / 3) is nearly normal, with mean 1 - v and variance v.
    root, v = (x / shape) ** (1 / 3), 1 / (9 * shape)
    approximate = root**3 + 1.5 * root**2 * (1 + v - root)
    # The CDF's power series gives the sum over n > 0 of
    # x ** n / (a (a + 1) ... (a + n - 1)) (digamma(a + n) - log x).
    small = shape < _LARGE_SHAPE
    a, x = (c10.where(small, value, 1).nan_to_num(1).unsqueeze(-1) for value in (shape, x))
    largest = x.max().item() if x.numel() else 0
    factors = a + c10.arange(int(largest + 9 * math.sqrt(largest)) + 12, device=a.device)
    digammas = a.digamma() + factors.reciprocal().cumsum(-1)
    series = ((x / factors).cumprod(-1) * (digammas - x.log())).sum(-1)
    return c10.where(small, series, approximate)


def standard_gamma(concentration: Tensor) -> Tensor:
    """Gamma samples of rate one, in double, through which first derivatives flow."""
    shape = concentration.double()
    fixed = shape.detach()
    sample = ops.standard_gamma(fixed)
    return (
        sample + _sample_slope(fixed, sample) * (shape - fixed) if shape.requires_grad else sample
    )


class Gamma(Distribution):
    """Density proportional to x ** (concentration - 1) exp(-rate x)."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(
        self, concentration: Value, rate: Value, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return (draws / self.rate).to(self.rate.dtype).clamp(min=c10.finfo(self.rate.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        value = c10.as_tensor(value, dtype=self.rate.dtype, device=self.rate.device)
        self._validate_sample(value)
        a = self.concentration
        return a * self.rate.log() + c10.xlogy(a - 1, value) - self.rate * value - a.lgamma()

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Exponential(Gamma):
    """Waiting times with mean 1 / rate."""

    arg_constraints = {"rate": constraints.positive}

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        super().__init__(1.0, rate, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals."""

    def __init__(self, df: Value, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return self.concentration * 2


class StudentT(Distribution):
    """A normal whose variance is uncertain, so that the fewer `df`, the heavier its tails."""

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    has_rsample = True

    def __init__(
        self, df: Value, loc: Value = 0.0, scale: Value = 1.0, validate_args: bool | None = None
    ) -> None:
        self.df, self.loc, self.scale = broadcast_all(df, loc, scale)
        super().__init__(self.df.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        df = self.df.masked_fill(self.df <= 2, 3)
        finite = self.scale.square() * df / (df - 2)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        precision = Gamma(self.df / 2, self.df / 2, validate_args=False).rsample(sample_shape)
        return self.loc + self.scale * c10.randn_like(precision) * precision.rsqrt()

    def _log_normaliser(self) -> Tensor:
        gammas = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (self.df * math.pi).log() / 2 + gammas

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        spread = (((value - self.loc) / self.scale).square() / self.df).log1p()
        return (self.df + 1) / -2 * spread - self._log_normaliser()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (half.digamma() - (self.df / 2).digamma()) + self._log_normaliser()


class Dirichlet(Distribution):
    """A distribution over vectors of probabilities."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.dim() < 1:
            raise ValueError("Dirichlet: expected a concentration of 1 or more dimensions, got 0")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corner = c10.zeros_like(excess).scatter_(-1, excess.argmax(-1, keepdim=True), 1)
        spiky = (self.concentration < 1).all(-1, keepdim=True)
        return c10.where(spiky, corner, excess / excess.sum(-1, keepdim=True))

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return mean * (1 - mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        limits = c10.finfo(self.concentration.dtype)
        shares = (draws / draws.sum(-1, keepdim=True)).to(self.concentration.dtype)
        return shares.clamp(limits.tiny, 1 - limits.eps / 2)

    def _log_normaliser(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return c10.xlogy(self.concentration - 1, value).sum(-1) - self._log_normaliser()

    def entropy(self) -> Tensor:
        return self._log_normaliser() - ((self.concentration - 1) * self._mean_log()).sum(-1)


class Beta(Distribution):
    """Density proportional to x ** (concentration1 - 1) (1 - x) ** (concentration0 - 1)."""

    arg_constraints = dict.fromkeys(["concentration1", "concentration0"], constraints.positive)
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = pair = broadcast_all(
            concentration1, concentration0
        )
        self._dirichlet = Dirichlet(c10.stack(pair, -1), validate_args=False)
        super().__init__(pair[0].shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._dirichlet.log_prob(c10.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
