"""The gamma distribution and those that are made from its samples."""

from __future__ import annotations

import math
from typing import Any

import c10
from c10 import Tensor
from c10.autograd import Function
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape, broadcast_all
from c10.distributions.location_scale import Value
from c10.distributions.log_space import digamma_less_log, gamma_log_density, log1p_square
from c10.op.create.random import widest_float
from c10.op.elementwise.incomplete_gamma import log_quantile_slope
from c10.op.elementwise.special import LOG_ROOT_TWO_PI
from c10.op.random import follows_pytorch
from c10.op.reduce.scaling import widened
from c10.op.table import ops


class _AtFixedQuantile(Function):
    """The logarithm of a gamma sample, as a function of the shape that it was drawn with."""

    generate_vmap_rule = True

    @staticmethod
    def forward(shape: Tensor, log_x: Tensor, precise: bool) -> Tensor:
        return log_x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], log_x: Tensor) -> None:
        ctx.precise = inputs[2]
        ctx.save_for_backward(inputs[0], log_x)
        ctx.save_for_forward(inputs[0], log_x)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *rest: Any) -> Tensor:
        shape, log_x = ctx.saved_tensors
        return tangent * log_quantile_slope(shape, log_x.exp(), log_x, ctx.precise)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _AtFixedQuantile.jvp(ctx, grad), None, None


def log_gamma_samples(concentration: Tensor, size: Shape) -> Tensor:
    """Differentiable logarithms of gamma samples of rate 1, in the device's widest dtype."""
    shape = concentration.to(widest_float(concentration)).expand(size)
    log_x = ops.standard_gamma(shape.detach(), None, True)
    if not c10.is_grad_enabled():
        return log_x
    return _AtFixedQuantile.apply(shape, log_x, concentration.dtype is c10.float64)


def gamma_entropy(a: Tensor) -> Tensor:
    """The entropy of a gamma distribution of shape `a` and rate 1."""
    return (1 - a) * digamma_less_log(a) - ops.gamma_log_density(a, a)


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
        return self.concentration / self.rate / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        draws = log_gamma_samples(self.concentration, self._extended_shape(sample_shape)).exp()
        return (draws / self.rate).to(self.rate.dtype).clamp(min=c10.finfo(self.rate.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        value = c10.as_tensor(value, dtype=self.rate.dtype, device=self.rate.device)
        self._validate_sample(value)
        a, rate, x = widened(self.concentration), widened(self.rate), widened(value)
        found = gamma_log_density(a, rate, x, looks=self._validate_args)
        return (found + rate.log()).to(value.dtype)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return c10.igamma(self.concentration, self.rate * value)

    def _upper_tail(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return c10.igammac(self.concentration, self.rate * value)

    def entropy(self) -> Tensor:
        return gamma_entropy(widened(self.concentration)).to(self.rate.dtype) - self.rate.log()


class Exponential(Gamma):
    """Waiting times with mean 1 / rate."""

    arg_constraints = {"rate": constraints.positive}

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        super().__init__(1.0, rate, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        value = c10.as_tensor(value, dtype=self.rate.dtype, device=self.rate.device)
        self._validate_sample(value)
        return self.rate.log() - self.rate * value

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: Value, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)
        if self._validate_args:
            self._check_constraint("df", self.df, constraints.positive)

    @property
    def df(self) -> Tensor:
        return self.concentration * 2


class StudentT(Distribution):
    """Student's t distribution with `df` degrees of freedom, shifted and scaled."""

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
        finite = self.scale.square() * (df / (df - 2))
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        half, shape = self.df / 2, self._extended_shape(sample_shape)
        noise = half.new_empty(shape).normal_() if follows_pytorch(None, half.device) else None
        spread = (log_gamma_samples(half, shape) / -2).exp() * half.sqrt()
        noise = c10.randn_like(spread) if noise is None else noise
        return self.loc + self.scale * (noise * spread).to(half.dtype)

    def __log_normaliser(self) -> Tensor:
        half = widened(self.df) / 2
        gammas = ops.gamma_log_density(half + 0.5, half) - ops.gamma_log_density(half, half)
        return gammas + LOG_ROOT_TWO_PI + self.scale.log()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        offset, df = value - self.loc, widened(self.df)
        spread = log1p_square(widened(offset) / self.scale / df.sqrt())
        return ((df + 1) / -2 * spread - self.__log_normaliser()).to(offset.dtype)

    def entropy(self) -> Tensor:
        half = widened(self.df) / 2
        rise = digamma_less_log(half + 0.5) - digamma_less_log(half) + (0.5 / half).log1p()
        return ((half + 0.5) * rise + self.__log_normaliser()).to(self.df.dtype)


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
        a = widened(self.concentration)
        total = a.sum(-1, keepdim=True)
        # For the largest, the sum of the others would be lost in total - a.
        largest = c10.zeros_like(a).scatter(-1, a.argmax(-1, keepdim=True), 1) == 1
        others = c10.where(largest, a.masked_fill(largest, 0).sum(-1, keepdim=True), total - a)
        return (a / total * (others / total) / (total + 1)).to(self.concentration.dtype)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        logs = log_gamma_samples(self.concentration, self._extended_shape(sample_shape))
        limits = c10.finfo(self.concentration.dtype)
        return logs.softmax(-1).to(self.concentration.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        dtype = c10.result_type(self.concentration, value)
        a, x = widened(self.concentration.to(dtype)), widened(value.to(dtype))
        # The density of independent gamma variables, over that of their sum.
        total = a.sum(-1)
        each = gamma_log_density(a, total.unsqueeze(-1), x, looks=self._validate_args).sum(-1)
        found = each - ops.gamma_log_density(total, total) + (a.shape[-1] - 1) * total.log()
        # A value that misses the simplex only by rounding counts as lying on it.
        excess = x.sum(-1) - 1
        rounding = excess.detach().where(excess.abs() < 4 * c10.finfo(dtype).eps, 0)
        return (found + total * (excess - rounding)).to(dtype)

    def entropy(self) -> Tensor:
        a = widened(self.concentration)
        total = a.sum(-1)
        found = gamma_entropy(a).sum(-1) - gamma_entropy(total)
        return (found - (a.shape[-1] - 1) * total.digamma()).to(self.concentration.dtype)


class Beta(Distribution):
    """Density proportional to x ** (concentration1 - 1) (1 - x) ** (concentration0 - 1)."""

    arg_constraints = dict.fromkeys(["concentration1", "concentration0"], constraints.positive)
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        pair = broadcast_all(concentration1, concentration0)
        self._dirichlet = Dirichlet(c10.stack(pair, -1), validate_args=False)
        super().__init__(pair[0].shape, validate_args=validate_args)
        for name, value in zip(Beta.arg_constraints, pair, strict=True):
            if self._validate_args:
                self._check_constraint(name, value, constraints.positive)

    @property
    def concentration1(self) -> Tensor:
        return self._dirichlet.concentration[..., 0]

    @property
    def concentration0(self) -> Tensor:
        return self._dirichlet.concentration[..., 1]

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
        pair, looks = self._dirichlet.concentration, self._validate_args
        dtype = c10.promote_types(pair.dtype, value.dtype)
        (a, b), x = widened(pair.to(dtype)).unbind(-1), widened(value.to(dtype))
        total = a + b  # As for Dirichlet, without the cost of rows of two elements.
        found = gamma_log_density(a, total, x, looks=looks)
        found = found + gamma_log_density(b, total, 1 - x, looks=looks)
        return (found - ops.gamma_log_density(total, total) + total.log()).to(dtype)

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
