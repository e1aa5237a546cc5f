"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor
from c10.distributions.bounded import ContinuousBernoulli
from c10.distributions.counts import Binomial, Geometric, Poisson
from c10.distributions.derived import HalfCauchy, HalfNormal, Independent, TransformedDistribution
from c10.distributions.discrete import (
    Bernoulli,
    Categorical,
    OneHotCategorical,
    chances,
    log_chances,
    log_probs,
)
from c10.distributions.distribution import Distribution, sum_rightmost
from c10.distributions.exp_family import ExponentialFamily
from c10.distributions.gamma import Beta, Dirichlet, Exponential, Gamma
from c10.distributions.location_scale import Cauchy, Gumbel, Laplace, Normal, Uniform
from c10.distributions.log_space import digamma_less_log, log1p_square
from c10.distributions.low_rank_normal import LowRankMultivariateNormal
from c10.distributions.multivariate_normal import MultivariateNormal
from c10.distributions.power_laws import Pareto
from c10.op.reduce.scaling import widened
from c10.op.table import ops

Rule = Callable[[Any, Any], Tensor]

_KL_REGISTRY: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator that gives `kl_divergence` a rule for two classes and their subclasses."""

    def register(rule: Rule) -> Rule:
        _KL_REGISTRY[type_p, type_q] = rule
        return rule

    return register


def _no_rule(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(f"kl_divergence: no rule for {p} and {q}; see register_kl")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under p of log p - log q, for each member of the batch."""
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if rule := _KL_REGISTRY.get((type_p, type_q)):
                return rule(p, q)
    raise _no_rule(p, q)


def _excess(t: Tensor) -> Tensor:
    """e**t - 1 - t, which is never negative."""
    return t.expm1() - t


def _log_ratio(a: Tensor, b: Tensor) -> Tensor:
    """log(a / b), with all its digits when they are close, and in range when they are far apart."""
    change = (a - b) / b
    is_close = change.abs() < 0.5
    return c10.where(is_close, change.where(is_close, 0).log1p(), a.log() - b.log())


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    return (_excess(2 * (p.scale / q.scale).log()) + ((p.loc - q.loc) / q.scale).square()) * 0.5


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return _excess(ratio.log()) + ratio * _excess(-distance / p.scale)


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    unit = 2 * p.scale.sqrt() * q.scale.sqrt()
    return log1p_square((p.scale - q.scale) / unit) + log1p_square(
        (p.loc - q.loc) / (p.scale + q.scale)
    )


@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
@register_kl(Gamma, Normal)
@register_kl(Beta, Normal)
@register_kl(ContinuousBernoulli, Normal)
def _from_moments(p: Distribution, q: Normal) -> Tensor:
    cross_entropy = q.entropy() + ((p.variance + (p.mean - q.loc).square()) / q.variance - 1) / 2
    return cross_entropy - p.entropy()


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return c10.where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


def _relative_entropy(p: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """p log(p / q). Outcomes that either rules out reach no gradient."""
    impossible = log_q == -math.inf
    log_ratio = c10.where((p == 0) | impossible, 0, log_p - log_q)
    return (p * log_ratio).masked_fill(impossible & (p > 0), math.inf)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Any, q: Any) -> Tensor:
    ones, zeros = map(_relative_entropy, chances(p), log_chances(p), log_chances(q))
    return (ones + zeros).to(c10.result_type(p._param, q._param))


@register_kl(Categorical, Categorical)
def _categorical(p: Any, q: Any) -> Tensor:
    return _relative_entropy(p.probs, log_probs(p), log_probs(q)).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categorical(p._discrete, q._discrete)


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count != q.total_count).any():
        raise _no_rule(p, q)
    return p.total_count * _bernoulli(p, q)


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _bernoulli(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    absent = (p.rate == 0) | (q.rate == 0)
    log_ratio = _log_ratio(p.rate.where(~absent, 1), q.rate.where(~absent, 1))
    return (p.rate * log_ratio + (q.rate - p.rate)).masked_fill(absent & (p.rate > 0), math.inf)


@register_kl(HalfNormal, HalfNormal)
@register_kl(HalfCauchy, HalfCauchy)
def _half(p: Distribution, q: Distribution) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


def _between_gammas(a: Tensor, b: Tensor, ratio: Tensor) -> Tensor:
    """For shapes `a` and `b`, where the first rate is `ratio` times the second."""
    densities = ops.gamma_log_density(a, a) - ops.gamma_log_density(b, a / ratio)
    return (a - b) * digamma_less_log(a) + densities + ratio.log()


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b = widened(p.concentration), widened(q.concentration)
    return _between_gammas(a, b, widened(p.rate) / q.rate).to(c10.result_type(p.rate, q.rate))


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    # Independent gamma variables are a Dirichlet vector times their sum, whatever their rate.
    a, b = widened(p.concentration), widened(q.concentration)
    ratio = (a.sum(-1) / b.sum(-1)).detach()
    parts = _between_gammas(a, b, ratio.unsqueeze(-1)).sum(-1)
    found = parts - _between_gammas(a.sum(-1), b.sum(-1), ratio)
    return found.to(c10.result_type(p.concentration, q.concentration))


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: Distribution, q: MultivariateNormal) -> Tensor:
    relative = c10.linalg.solve_triangular(
        q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril, upper=False
    )
    spread = relative.square().sum((-2, -1)) + q._mahalanobis(q.loc - p.loc)
    return (spread - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _low_rank_normal(p: Distribution, q: LowRankMultivariateNormal) -> Tensor:
    is_low_rank = isinstance(p, LowRankMultivariateNormal)
    factor = p._factor if is_low_rank else p._unbroadcasted_scale_tril
    diagonal = p._diagonal if is_low_rank else 0
    # The trace of q's precision times p's covariance, each a diagonal and a product.
    spread = ((factor.square().sum(-1) + diagonal) / q._diagonal).sum(-1)
    spread = spread - (q._correction.square().sum(-2) * diagonal).sum(-1)
    spread = spread - (q._correction @ factor).square().sum((-2, -1))
    spread = spread + q._mahalanobis(q.loc - p.loc)
    return (spread - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Pareto, Pareto)
def _pareto(p: Pareto, q: Pareto) -> Tensor:
    found = q.alpha * _log_ratio(p.scale, q.scale) + _excess(_log_ratio(q.alpha, p.alpha))
    return c10.where(p.scale < q.scale, math.inf, found)


@register_kl(ContinuousBernoulli, ContinuousBernoulli)
@register_kl(Beta, ContinuousBernoulli)
def _continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    return -q.log_prob(p.mean) - p.entropy()  # The log-density of q is linear.


def _unless(outside: Tensor, found: Tensor) -> Tensor:
    return c10.where(outside, math.inf, found)


def _never_covered(p: Distribution, q: Distribution) -> Tensor:
    """Whatever their parameters, p has mass where q has none."""
    means = c10.broadcast_tensors(p.mean, q.mean)
    return means[0].new_full(means[0].shape, math.inf, dtype=c10.result_type(*means))


for _wider, _narrower in (
    ((Normal, Laplace, Gumbel), (Beta, ContinuousBernoulli, Gamma, Pareto, Uniform)),
    ((Gamma,), (Beta, ContinuousBernoulli, Pareto, Uniform)),
    ((Pareto,), (Beta, ContinuousBernoulli, Uniform)),
    ((Beta, ContinuousBernoulli), (Pareto,)),
    ((Poisson,), (Bernoulli, Binomial)),
):
    _KL_REGISTRY.update({(p, q): _never_covered for p in _wider for q in _narrower})


def _mean_log(low: Tensor, high: Tensor) -> Tensor:
    """The mean of log(x) for a uniform x. It is finite, and meaningless, if `low` is negative."""
    width, is_inside = high - low, low > 0
    tail = low * (width / low.where(is_inside, 1)).log1p() / width
    return high.where(high > 0, 1).log() - 1 + tail.where(is_inside, 0)


def _against_gamma(p: Distribution, q: Gamma, mean_log: Tensor) -> Tensor:
    a = q.concentration
    return a.lgamma() - a * q.rate.log() - (a - 1) * mean_log + q.rate * p.mean - p.entropy()


@register_kl(Beta, Gamma)
def _beta_gamma(p: Beta, q: Gamma) -> Tensor:
    a, b = p.concentration1, p.concentration0
    return _against_gamma(p, q, a.digamma() - (a + b).digamma())


@register_kl(Uniform, Gamma)
def _uniform_gamma(p: Uniform, q: Gamma) -> Tensor:
    return _unless(p.low < 0, _against_gamma(p, q, _mean_log(p.low, p.high)))


@register_kl(Pareto, Gamma)
def _pareto_gamma(p: Pareto, q: Gamma) -> Tensor:
    return _unless(p.alpha <= 1, _against_gamma(p, q, p.scale.log() + 1 / p.alpha))


@register_kl(Pareto, Normal)
def _pareto_normal(p: Pareto, q: Normal) -> Tensor:
    return _unless(p.alpha <= 2, _from_moments(p, q))


@register_kl(ContinuousBernoulli, Exponential)
def _against_exponential(p: Distribution, q: Exponential) -> Tensor:
    return q.rate * p.mean - q.rate.log() - p.entropy()


@register_kl(Beta, Uniform)
@register_kl(ContinuousBernoulli, Uniform)
def _unit_interval_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _unless((q.low > 0) | (q.high < 1), q.entropy() - p.entropy())


@register_kl(Uniform, Beta)
def _uniform_beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    logs = (a - 1) * _mean_log(p.low, p.high) + (b - 1) * _mean_log(1 - p.high, 1 - p.low)
    found = a.lgamma() + b.lgamma() - (a + b).lgamma() - logs - p.entropy()
    return _unless((p.low < 0) | (p.high > 1), found)


@register_kl(Uniform, ContinuousBernoulli)
def _uniform_continuous_bernoulli(p: Uniform, q: ContinuousBernoulli) -> Tensor:
    return _unless((p.low < 0) | (p.high > 1), -q.log_prob(p.mean.clamp(0, 1)) - p.entropy())


@register_kl(Uniform, Pareto)
def _uniform_pareto(p: Uniform, q: Pareto) -> Tensor:
    found = (q.alpha + 1) * _mean_log(p.low, p.high) - q.alpha * q.scale.log() - q.alpha.log()
    return _unless(p.low < q.scale, found - p.entropy())


def _against_gumbel(p: Distribution, q: Gumbel, log_mean_exp: Tensor) -> Tensor:
    """`log_mean_exp` is the log of the mean under p of exp((q.loc - x) / q.scale)."""
    return q.scale.log() + (p.mean - q.loc) / q.scale + log_mean_exp.exp() - p.entropy()


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    return _against_gumbel(p, q, (q.loc - p.loc) / q.scale + (1 + p.scale / q.scale).lgamma())


@register_kl(Gamma, Gumbel)
def _gamma_gumbel(p: Gamma, q: Gumbel) -> Tensor:
    decay = p.concentration * (1 / (p.rate * q.scale)).log1p()
    return _against_gumbel(p, q, q.loc / q.scale - decay)


@register_kl(Normal, Gumbel)
def _normal_gumbel(p: Normal, q: Gumbel) -> Tensor:
    return _against_gumbel(p, q, (q.loc - p.loc) / q.scale + (p.scale / q.scale).square() / 2)


@register_kl(Uniform, Gumbel)
def _uniform_gumbel(p: Uniform, q: Gumbel) -> Tensor:
    width = (p.high - p.low) / q.scale
    return _against_gumbel(p, q, (q.loc - p.low) / q.scale + (-(-width).expm1() / width).log())


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    distance = p.scale * math.sqrt(2) * ((-z.square()).exp() / math.sqrt(math.pi) + z * z.erf())
    return (2 * q.scale).log() + distance / q.scale - p.entropy()


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _no_rule(p, q)
    return q._log_normalizer(*q._natural_params) - p._tangent_plane(q._natural_params)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_rule(p, q)
    return sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    """The same bijection on both sides changes nothing."""
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_rule(p, q)
    return kl_divergence(p.base_dist, q.base_dist)
