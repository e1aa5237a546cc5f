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


class _Relaxed(OverDiscrete):
    has_rsample = True
    _kind: type[Bernoulli | Categorical]

    def __init__(
        self,
        temperature: Tensor,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = c10.as_tensor(temperature)
        self._discrete = discrete = self._kind(probs, logits, validate_args)
        event_shape = discrete.param_shape[len(discrete.batch_shape) :]
        super().__init__(discrete.batch_shape, event_shape, validate_args)

    def _uniform(self, sample_shape: Shape) -> Tensor:
        return clamp_probs(self.logits.new_empty(self._extended_shape(sample_shape)).uniform_())


class RelaxedBernoulli(_Relaxed):
    """The sigmoid of a noisy logit."""

    support = constraints.unit_interval
    _kind = Bernoulli

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noisy = self.logits + self._uniform(sample_shape).logit()
        return clamp_probs((noisy / self.temperature).sigmoid())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        value = clamp_probs(value)
        noise = self.temperature * value.logit() - self.logits
        stretch = (self.temperature / (value * (1 - value))).log()
        return F.logsigmoid(noise) + F.logsigmoid(-noise) + stretch


class RelaxedOneHotCategorical(_Relaxed):
    """The softmax of logits with Gumbel noise."""

    support = constraints.simplex
    _kind = Categorical

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noisy = self.logits - (-self._uniform(sample_shape).log()).log()
        return (noisy / self.temperature).softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        count, logs = self._event_shape[0], value.log()
        shares = (self.logits - self.temperature * logs).log_softmax(-1)
        return (shares - logs).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()
