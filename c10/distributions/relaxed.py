"""Continuous stand-ins for discrete distributions, which they approach as `temperature` falls.

Maddison, Mnih and Teh, "The Concrete Distribution", 2017.
"""

from __future__ import annotations

import math
from typing import Any

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.discrete import Bernoulli, Categorical, OverDiscrete, clamp_probs
from c10.distributions.distribution import Shape
from c10.nn import functional as F
from c10.op.reduce.scaling import widened


class _Relaxed(OverDiscrete):
    has_rsample = True
    _base_class: type[Bernoulli | Categorical]

    def __init__(
        self,
        temperature: Tensor,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = c10.as_tensor(temperature)
        self._discrete = discrete = self._base_class(probs, logits, validate_args)
        event_shape = discrete.param_shape[len(discrete.batch_shape) :]
        super().__init__(discrete.batch_shape, event_shape, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._wide_sample(sample_shape).type_as(self.logits)


def _uniform(relaxed: _Relaxed, sample_shape: Shape) -> Tensor:
    """Noise in float32 or wider, as a 16-bit number is too coarse to reach the tails."""
    like = widened(relaxed.logits.detach())
    return clamp_probs(like.new_empty(relaxed._extended_shape(sample_shape)).uniform_())


def _inside(value: Tensor) -> Tensor:
    """A value that has rounded to 0 or 1 is taken as the nearest number between them."""
    limits = c10.finfo(value.dtype)
    return value.clamp(limits.tiny, 1 - limits.eps / 2)


class LogitRelaxedBernoulli(_Relaxed):
    """A noisy logit."""

    arg_constraints = Bernoulli.arg_constraints
    support = constraints.real
    _base_class = Bernoulli

    def _wide_sample(self, sample_shape: Shape) -> Tensor:
        return (self.logits + _uniform(self, sample_shape).logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        noise = self.temperature * value - self.logits
        return F.logsigmoid(noise) + F.logsigmoid(-noise) + self.temperature.log()


class ExpRelaxedCategorical(_Relaxed):
    """The log-softmax of logits with Gumbel noise."""

    support = constraints.real_vector
    _base_class = Categorical

    def _wide_sample(self, sample_shape: Shape) -> Tensor:
        noisy = self.logits - (-_uniform(self, sample_shape).log()).log()
        return (noisy / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        count = self._event_shape[0]
        shares = (self.logits - self.temperature * value).log_softmax(-1)
        return shares.sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class _Squashed(_Relaxed):
    _unbounded_class: type[_Relaxed]

    @property
    def base_dist(self) -> Any:
        """The distribution before the sigmoid or the exponential."""
        base = object.__new__(self._unbounded_class)
        vars(base).update(vars(self), _validate_args=False)
        return base


class RelaxedBernoulli(_Squashed):
    """The sigmoid of a noisy logit."""

    arg_constraints = Bernoulli.arg_constraints
    support = constraints.unit_interval
    _base_class, _unbounded_class = Bernoulli, LogitRelaxedBernoulli

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _inside(self.base_dist._wide_sample(sample_shape).sigmoid().type_as(self.logits))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        x = widened(_inside(value))
        found = self.base_dist.log_prob(x.logit()) - x.log() - (-x).log1p()
        return found.to(c10.result_type(value, self.logits))


class RelaxedOneHotCategorical(_Squashed):
    """The softmax of logits with Gumbel noise."""

    support = constraints.simplex
    _base_class, _unbounded_class = Categorical, ExpRelaxedCategorical

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist._wide_sample(sample_shape).exp().type_as(self.logits)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        logs = widened(value.clamp(min=c10.finfo(value.dtype).tiny)).log()
        found = self.base_dist.log_prob(logs) - logs.sum(-1)
        return found.to(c10.result_type(value, self.logits))
