"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor
from c10.distributions.counts import Binomial, Geometric, Poisson
from c10.distributions.derived import HalfCauchy, HalfNormal, Independent, TransformedDistribution
from c10.distributions.discrete import Bernoulli, Categorical, OneHotCategorical
from c10.distributions.distribution import Distribution, sum_rightmost
from c10.distributions.gamma import Beta, Dirichlet, Gamma
from c10.distributions.location_scale import Cauchy, Gumbel, Laplace, Normal, Uniform
from c10.distributions.multivariate_normal import MultivariateNormal
from c10.nn import functional as F

Rule = Callable[[Any, Any], Tensor]

_rules: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator that gives `kl_divergence` a rule for two classes and their subclasses."""

    def register(rule: Rule) -> Rule:
        _rules[type_p, type_q] = rule
        return rule

    return register


def _no_rule(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(f"kl_divergence: no rule for {p} and {q}; see register_kl")


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under p of log p - log q, for each member of the batch."""
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if rule := _rules.get((type_p, type_q)):
                return rule(p, q)
    raise _no_rule(p, q)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) * 0.5 - ratio.log()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-distance / p.scale).exp() + distance / q.scale - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    spread = (p.scale + q.scale).square() + (p.loc - q.loc).square()
    return (spread / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    mean_exp = ((q.loc - p.loc) / q.scale + (1 + p.scale / q.scale).lgamma()).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + mean_exp - p.entropy()


@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
@register_kl(Gamma, Normal)
@register_kl(Beta, Normal)
def _from_moments(p: Distribution, q: Normal) -> Tensor:
    cross_entropy = q.entropy() + ((p.variance + (p.mean - q.loc).square()) / q.variance - 1) / 2
    return cross_entropy - p.entropy()


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return c10.where((q.low > p.low) | (q.high < p.high), math.inf, q.entropy() - p.entropy())


def _relative_entropy(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    return c10.where(p == 0, 0, c10.where(q == 0, math.inf, p * log_ratio))


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = F.logsigmoid(p.logits) - F.logsigmoid(q.logits)
    zeros = F.logsigmoid(-p.logits) - F.logsigmoid(-q.logits)
    return _relative_entropy(p.probs, q.probs, ones) + _relative_entropy(
        1 - p.probs, 1 - q.probs, zeros
    )


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _relative_entropy(p.probs, q.probs, p.logits - q.logits).sum(-1)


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
    return c10.xlogy(p.rate, p.rate / q.rate) - p.rate + q.rate


@register_kl(HalfNormal, HalfNormal)
@register_kl(HalfCauchy, HalfCauchy)
def _half(p: Distribution, q: Distribution) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    shapes = (a - b) * a.digamma() + b.lgamma() - a.lgamma()
    return shapes + b * (p.rate / q.rate).log() + a * (q.rate / p.rate - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    shapes = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return shapes + q._log_normaliser() - p._log_normaliser()


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    relative = c10.linalg.solve_triangular(
        q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril, upper=False
    )
    spread = relative.square().sum((-2, -1)) + q._mahalanobis(q.loc - p.loc)
    return (spread - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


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
