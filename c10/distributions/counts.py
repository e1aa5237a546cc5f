"""Distributions over counts, which are held as floats."""

from __future__ import annotations

import math
from typing import Any

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.discrete import Categorical, OverDiscrete, ProbsOrLogits
from c10.distributions.distribution import Distribution, Shape, broadcast_all
from c10.distributions.location_scale import Value
from c10.nn import functional as F
from c10.op.table import ops


def _binomial(trials: Tensor, p: Tensor) -> Tensor:
    """How many of `trials` uniform numbers are below `p`, in double.

    Their median has a beta distribution, and settles half of them at each round.
    """
    trials, p = trials.detach().double(), p.detach().double()
    count = c10.zeros_like(trials)
    while (going := (trials >= 1) & trials.isfinite()).any():
        rank = (trials // 2 + 1).where(going, 1)
        below = ops.standard_gamma(rank)
        median = below / (below + ops.standard_gamma((trials + 1 - rank).clamp(min=1)))
        passed = going & (median < p)
        count = count + rank * passed
        trials = c10.where(passed, trials - rank, rank - 1)
        p = c10.where(passed, (p - median) / (1 - median), p / median)
    return count


def _few_events(rate: Tensor, generator: Any) -> Tensor:
    """How many terms of the distribution fit under a uniform number."""
    left, term = c10.empty_like(rate).uniform_(generator=generator), (-rate).exp()
    count = c10.zeros_like(rate)
    # Below a rate of 10, what lies past 60 is less than a double resolves.
    for k in range(1, 60):
        if not (beyond := left.sub_(term) >= 0).any():
            break
        count += beyond
        term.mul_(rate).div_(k)
    return count


def _many_events(rate: Tensor, generator: Any) -> Tensor:
    """Hörmann, "The transformed rejection method for generating Poisson random variables", 1993."""
    u, v = rate.new_empty(2, len(rate)).uniform_(generator=generator)
    b = 0.931 + 2.53 * rate.sqrt()
    a, margin = 0.02483 * b - 0.059, 0.5 - u.sub_(0.5).abs()
    count = ((2 * a / margin + b) * u + rate + 0.43).floor()
    height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin.square() + b)
    accepted = (count >= 0) & (height.log() <= count * rate.log() - rate - (count + 1).lgamma())
    if not accepted.all():
        count[~accepted] = _many_events(rate[~accepted], generator)
    return count


def poisson(input: Tensor, generator: Any = None) -> Tensor:
    """Counts drawn from Poisson distributions of the rates in `input`."""
    rate = input.detach().double()
    # Beyond the limit, rounding would upset the test of a candidate.
    if not (input.is_floating_point() and ((rate >= 0) & (rate <= 1e12)).all()):
        raise RuntimeError(f"poisson: expected floating rates from 0 to 1e12, got {input}")
    counts, few = c10.empty_like(rate), rate < 10
    for chosen, draw in (few, _few_events), (~few, _many_events):
        if chosen.any():
            counts[chosen] = draw(rate[chosen], generator)
    return counts.to(input.dtype)


class Poisson(Distribution):
    """The number of independent events, of which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return c10.xlogy(value, self.rate) - self.rate - (value + 1).lgamma()


class _Trials(ProbsOrLogits):
    """A count among independent trials, each a success with probability `probs`."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    _binary = True

    def __init__(
        self,
        total_count: Value = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        given, total_count = broadcast_all(self._given(probs, logits), total_count)
        self.total_count = total_count.type_as(given)
        setattr(self, "logits" if probs is None else "probs", given)
        super().__init__(given.shape, validate_args=validate_args)

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        return successes * F.logsigmoid(self.logits) + failures * F.logsigmoid(-self.logits)


class Binomial(_Trials):
    """The number of successes in `total_count` trials."""

    has_enumerate_support = True

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return (self.mean + self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        trials = self.total_count.expand(self._extended_shape(sample_shape))
        return _binomial(trials, self.probs).type_as(trials)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        failures = self.total_count - value
        ways = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return ways + self._log_chance(value, failures)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        least, most = self.total_count.aminmax()
        if least != most:
            raise NotImplementedError(f"Binomial: expected one total_count, got {least} to {most}")
        return self._enumerated(c10.arange(int(most) + 1).to(most), expand)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -(log_probs.exp() * log_probs).sum(0)


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures."""

    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return (self.mean - self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self.total_count.expand(self._extended_shape(sample_shape))
        return poisson(ops.standard_gamma(shape) * self.logits.exp())

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        # With no failures to wait for there are no successes, for certain.
        count = self.total_count.masked_fill(self.total_count + value == 0, 1)
        ways = (count + value).lgamma() - count.lgamma() - (value + 1).lgamma()
        return ways + self._log_chance(value, self.total_count)


class Geometric(_Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(1, probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return c10.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        waits = self.probs.new_empty(self._extended_shape(sample_shape)).exponential_()
        return (waits / -(-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._log_chance(self.total_count, value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.total_count, self.mean)


class Multinomial(OverDiscrete):
    """How often each category comes up in `total_count` draws."""

    support = constraints.independent(constraints.nonnegative_integer, 1)

    def __init__(
        self,
        total_count: int = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = total_count
        self._discrete = draw = Categorical(probs, logits, validate_args)
        super().__init__(draw.batch_shape, draw.param_shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        draws = self._discrete.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_(-1, draws, 1, reduce="add")

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        ways = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        logits = c10.where((value == 0) & (self.logits == -math.inf), 0, self.logits)
        return ways + (value * logits).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        repeats = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return (
            self.total_count * self._discrete.entropy()
            - math.lgamma(self.total_count + 1)
            + repeats
        )
