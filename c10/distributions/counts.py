"""Distributions over counts, which are held as floats."""

from __future__ import annotations

import math
from typing import Any

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.discrete import (
    Categorical,
    OverDiscrete,
    ProbsOrLogits,
    chances,
    log_chances,
    log_probs,
)
from c10.distributions.distribution import Distribution, Shape, broadcast_all, unit_waits
from c10.distributions.location_scale import Value
from c10.distributions.log_space import expectation, gamma_log_density, multinomial_log_prob
from c10.op.create.random import draw_each, widest_float
from c10.op.random import follows_pytorch
from c10.op.reduce.scaling import widened
from c10.op.table import ops

# From this many trials for each category, a Multinomial draws binomials and not every trial.
_MANY_TRIALS = 64


def _widest(value: Tensor) -> Tensor:
    return value.detach().to(widest_float(value))


def _binomial(trials: Tensor, p: Tensor, generator: Any = None) -> Tensor:
    """Successes, in the device's widest dtype, drawn one after another on the CPU."""
    trials, p = c10.broadcast_tensors(trials, p)
    if trials.is_cpu and p.is_cpu:
        return draw_each("binomial", trials, p, generator)
    return _binomial(trials.cpu(), p.cpu(), generator).to(p.device, widest_float(p))


def binomial(count: Tensor, prob: Tensor, generator: Any = None) -> Tensor:
    """The successes in `count` trials, each of which succeeds with probability `prob`."""
    if not (count.is_floating_point() and count.dtype is prob.dtype):
        raise ValueError(f"binomial: expected one float dtype, got {count.dtype} and {prob.dtype}")
    return _binomial(count, prob, generator).to(count.dtype)


def _multinomial(trials: Tensor, weights: Tensor) -> Tensor:
    """Share out `trials` between two halves of the categories, then between quarters, and so on."""
    count = weights.shape[-1]
    if count == 1:
        return trials.unsqueeze(-1)
    pairs = ops.pad(weights, (0, count % 2)).unflatten(-1, (-1, 2))
    totals = pairs.sum(-1)
    shared = _multinomial(trials, totals)
    first = _binomial(shared, pairs[..., 0] / totals)
    return c10.stack([first, shared - first], -1).flatten(-2)[..., :count]


def _few_events(rate: Tensor, generator: Any) -> Tensor:
    """Poisson samples for rates below 10, by summing the CDF until it passes a uniform number."""
    left, term = c10.empty_like(rate).uniform_(generator=generator), (-rate).exp()
    count = c10.zeros_like(rate)
    # Below a rate of 10, a count above 60 is rarer than float64 can resolve.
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
    accepted = (count >= 0) & (height.log() <= ops.gamma_log_density(count + 1, rate))
    if not accepted.all():
        count[~accepted] = _many_events(rate[~accepted], generator)
    return count


def poisson(input: Tensor, generator: Any = None) -> Tensor:
    """Counts drawn from Poisson distributions of the rates in `input`."""
    rate = _widest(input)
    if not (input.is_floating_point() and ((rate >= 0) & (rate < math.inf)).all()):
        raise RuntimeError(f"poisson: expected finite floating rates of 0 or more, got {input}")
    if follows_pytorch(generator, rate.device):
        return draw_each("poisson", rate, None, generator).to(input.dtype)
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
        found = ops.gamma_log_density(widened(value) + 1, widened(self.rate))
        return found.to(c10.result_type(value, self.rate))


class _Trials(ProbsOrLogits):
    """A count among independent trials, each a success with probability `probs`."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    _is_binary = True

    def __init__(
        self,
        total_count: Value = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        given, total_count = broadcast_all(self._probs_or_logits(probs, logits), total_count)
        self.total_count = total_count.type_as(given)
        setattr(self, "logits" if probs is None else "probs", given)
        super().__init__(given.shape, validate_args=validate_args)


def _binomial_log_prob(trials: _Trials, successes: Tensor, failures: Tensor) -> Tensor:
    """`multinomial_log_prob` for two categories, without the cost of rows of two elements."""
    (p, q), (log_p, log_q), looks = chances(trials), log_chances(trials), trials._validate_args
    dtype = c10.promote_types(c10.promote_types(successes.dtype, failures.dtype), p.dtype)
    successes, failures = successes.to(dtype), failures.to(dtype)
    total = successes + failures
    found = gamma_log_density(successes + 1, total, p, log_p, looks=looks)
    found = found + gamma_log_density(failures + 1, total, q, log_q, looks=looks)
    alone = ops.mul_no_nan(log_p, successes) + ops.mul_no_nan(log_q, failures)
    is_alone = (successes == 0) | (failures == 0)
    return c10.where(is_alone, alone, found - ops.gamma_log_density(total + 1, total))


def _odds(trials: _Trials) -> Tensor:
    """The probability of a success over that of a failure, in float32 or wider."""
    return widened(trials.logits).exp() if trials._is_logits else c10.div(*chances(trials))


class Binomial(_Trials):
    """The number of successes in `total_count` trials."""

    has_enumerate_support = True

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return (self.total_count * c10.mul(*chances(self))).to(self._param.dtype)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        trials = self.total_count.expand(self._extended_shape(sample_shape))
        given = _widest(self._param)
        p = given.sigmoid() if self._is_logits else given
        return _binomial(trials, p).type_as(trials)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        found = _binomial_log_prob(self, value, widened(self.total_count) - value)
        return found.to(c10.result_type(value, self._param))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        least, most = self.total_count.aminmax()
        if least != most:
            raise NotImplementedError(f"Binomial: expected one total_count, got {least} to {most}")
        return self._along_first_dim(c10.arange(int(most) + 1).to(most), expand)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(False))
        return -expectation(logs.exp(), logs).sum(0)


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures."""

    support = constraints.nonnegative_integer

    @property
    def mean(self) -> Tensor:
        return (self.total_count * _odds(self)).to(self._param.dtype)

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * _odds(self)).floor().clamp(min=0).to(self._param.dtype)

    @property
    def variance(self) -> Tensor:
        return (self.mean / chances(self)[1]).to(self._param.dtype)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = _widest(self.total_count).expand(self._extended_shape(sample_shape))
        return poisson(ops.standard_gamma(shape) * _odds(self)).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        # A binomial probability, times the share of orderings that end in a failure.
        failures = widened(self.total_count)
        log_share = -(value / c10.where(value == 0, 1, failures)).log1p()
        found = _binomial_log_prob(self, value, failures) + log_share
        return found.to(c10.result_type(value, self._param))


class Geometric(_Trials):
    """The number of failures before the first success."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(1, probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return _odds(self).reciprocal().to(self._param.dtype)

    @property
    def mode(self) -> Tensor:
        return c10.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return (_odds(self) * chances(self)[0]).reciprocal().to(self._param.dtype)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        log_failure = log_chances(self)[1].detach()
        waits = unit_waits(log_failure, self._extended_shape(sample_shape))
        return (waits / -log_failure).floor().to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        log_success, log_failure = log_chances(self)
        found = log_success + ops.mul_no_nan(log_failure, value)
        return found.to(c10.result_type(value, self._param))

    def entropy(self) -> Tensor:
        (success, failure), (log_success, log_failure) = chances(self), log_chances(self)
        return -(log_success + expectation(failure, log_failure) / success).to(self._param.dtype)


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
        return self.total_count * self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape, probs = self._extended_shape(sample_shape), self.probs
        most = math.inf if follows_pytorch(None, probs.device) else _MANY_TRIALS * shape[-1]
        if not 0 < self.total_count < most:
            weights = _widest(probs)
            return _multinomial(weights.new_full(shape[:-1], self.total_count), weights).type_as(
                probs
            )
        draws = self._discrete.sample((self.total_count, *sample_shape)).movedim(0, -1)
        return draws.new_zeros(shape).scatter_(-1, draws, 1, reduce="add").type_as(probs)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        dtype, log_p = c10.result_type(value, self.probs), widened(log_probs(self._discrete))
        counts, p = widened(value.to(dtype)), widened(self.probs)
        return multinomial_log_prob(counts, p, log_p, self._validate_args).to(dtype)

    def entropy(self) -> Tensor:
        # The mean of each term in `multinomial_log_prob`, over that category's binomial count.
        p, log_p = widened(self.probs), widened(log_probs(self._discrete))
        each = Binomial(self.total_count, p, validate_args=False)
        counts, total = each.enumerate_support(False), p.new_tensor(self.total_count)
        terms = gamma_log_density(counts + 1, total, p, log_p)
        mean = expectation(each.log_prob(counts).exp(), terms).sum((0, -1))
        return (ops.gamma_log_density(total + 1, total) - mean).type_as(self.probs)
