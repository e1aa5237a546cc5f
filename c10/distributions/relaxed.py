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


def _uniform(relaxed: _Relaxed, sample_shape: Shape) -> Tensor:
    """Noise in float32 or wider, as a 16-bit number is too coarse to reach the tails."""
    like = widened(relaxed.logits.detach())
    return clamp_probs(like.new_empty(relaxed._extended_shape(sample_shape)).uniform_())


def _inside(value: Tensor) -> Tensor:
    """A value that has rounded to 0 or 1 is taken as the nearest number between them."""
    limits = c10.finfo(value.dtype)
    return value.clamp(limits.tiny, 1 - limits.eps / 2)


class RelaxedBernoulli(_Relaxed):
    """The sigmoid of a noisy logit."""

    support = constraints.unit_interval
    _base_class = Bernoulli

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noisy = self.logits + _uniform(self, sample_shape).logit()
        return _inside((noisy / self.temperature).sigmoid().type_as(self.logits))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        x = widened(_inside(value))
        noise = self.temperature * x.logit() - self.logits
        stretch = self.temperature.log() - x.log() - (-x).log1p()
        found = F.logsigmoid(noise) + F.logsigmoid(-noise) + stretch
        return found.to(c10.result_type(value, self.logits))


class RelaxedOneHotCategorical(_Relaxed):
    """The softmax of logits with Gumbel noise."""

    support = constraints.simplex
    _base_class = Categorical

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noisy = self.logits - (-_uniform(self, sample_shape).log()).log()
        return (noisy / self.temperature).softmax(-1).type_as(self.logits)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        count = self._event_shape[0]
        logs = widened(value.clamp(min=c10.finfo(value.dtype).tiny)).log()
        shares = (self.logits - self.temperature * logs).log_softmax(-1)
        found = (shares - logs).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()
        return found.to(c10.result_type(value, self.logits))
