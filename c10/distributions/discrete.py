"""Distributions over a finite set of values."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape, broadcast_all
from c10.nn import functional as F


def clamp_probs(probs: Tensor) -> Tensor:
    margin = c10.finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


class ProbsOrLogits(Distribution):
    """Given either `probs` or `logits`; the other is worked out when first asked for."""

    _binary = False

    def _given(self, probs: Any, logits: Any) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError(
                f"{type(self).__name__}: expected either probs or logits, "
                f"got {'neither' if probs is None else 'both'}"
            )
        return logits if probs is None else probs

    # Sampling may be the first to ask, and what it leaves behind must still carry gradients.
    @cached_property
    def probs(self) -> Tensor:
        with c10.enable_grad():
            return logits_to_probs(self.logits, self._binary)

    @cached_property
    def logits(self) -> Tensor:
        with c10.enable_grad():
            return probs_to_logits(self.probs, self._binary)

    @property
    def _param(self) -> Tensor:
        """The one that was given."""
        return next(value for name, value in vars(self).items() if name in ("probs", "logits"))

    @property
    def param_shape(self) -> c10.Size:
        return self._param.shape


class Bernoulli(ProbsOrLogits):
    """One with probability `probs`, and otherwise zero."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    has_enumerate_support = True
    _binary = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        (given,) = broadcast_all(self._given(probs, logits))
        setattr(self, "logits" if probs is None else "probs", given)
        super().__init__(given.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).type_as(self.probs).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return c10.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def _surprise(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, value)
        return F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -self._surprise(value)

    def entropy(self) -> Tensor:
        return self._surprise(self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self.probs.new_tensor([0, 1]), expand)


class Categorical(ProbsOrLogits):
    """An index along the last dimension of `probs` or `logits`, which need not be normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        given = self._given(probs, logits)
        if not (isinstance(given, Tensor) and given.dim()):
            raise ValueError(
                f"{type(self).__name__}: expected a tensor of 1 or more dimensions, got {given!r}"
            )
        if probs is None:
            self.logits = logits.log_softmax(-1)
        else:
            self.probs = probs / probs.sum(-1, keepdim=True)
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self._batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._num_events)
        draws = c10.multinomial(rows, math.prod(sample_shape), True)
        return draws.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        index, logits = value.long().unsqueeze(-1), self.logits
        if value.shape != self._batch_shape:
            index, logits = c10.broadcast_tensors(index, logits)
            index = index[..., :1]
        return logits.gather(-1, index).squeeze(-1)

    def entropy(self) -> Tensor:
        finite_logits = self.logits.clamp(min=c10.finfo(self.logits.dtype).min)
        return -(finite_logits * self.probs).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(c10.arange(self._num_events, device=self.probs.device), expand)


class OverDiscrete(Distribution):
    """Made from a Bernoulli or a Categorical, whose parameters are its own."""

    _discrete: ProbsOrLogits

    @property
    def probs(self) -> Tensor:
        return self._discrete.probs

    @property
    def logits(self) -> Tensor:
        return self._discrete.logits


class OneHotCategorical(OverDiscrete):
    """A Categorical whose samples are vectors with a single one."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._discrete = index = Categorical(probs, logits, validate_args)
        super().__init__(index.batch_shape, (index._num_events,), validate_args)

    def _encoded(self, index: Tensor) -> Tensor:
        return F.one_hot(index, self._event_shape[0]).type_as(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(self._discrete.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._encoded(self._discrete.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._discrete.log_prob(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._discrete.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._encoded(self._discrete.enumerate_support(expand))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A OneHotCategorical whose `rsample` has the gradient of the probabilities."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
