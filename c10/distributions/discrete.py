"""Distributions over a finite set of values."""

from __future__ import annotations

import math
from typing import Any

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.distribution import Distribution, Shape, broadcast_all, lazy_property
from c10.distributions.log_space import expectation, log_of, log_of_complement
from c10.nn import functional as F
from c10.op.reduce.scaling import widened
from c10.op.table import ops


def clamp_probs(probs: Tensor) -> Tensor:
    margin = c10.finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The logits, kept finite at a probability of 0 or 1, since programs multiply by them."""
    limits = c10.finfo(probs.dtype)
    bound = -math.log(limits.tiny) - math.log(limits.eps / 2)  # beyond the least subnormal
    logits = log_of(probs) - log_of_complement(probs) if is_binary else log_of(probs)
    return logits.clamp(-bound, bound)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


class ProbsOrLogits(Distribution):
    """Given either `probs` or `logits`; the other is worked out when first asked for."""

    _is_binary = False
    # Set by as_torch. Packages count on a finite `log_prob` when `probs` has rounded to 0 or 1.
    _clamps_probs = False

    def _probs_or_logits(self, probs: Any, logits: Any) -> Any:
        if (probs is None) == (logits is None):
            raise ValueError(
                f"{type(self).__name__}: expected either probs or logits, "
                f"got {'neither' if probs is None else 'both'}"
            )
        for name in "probs", "logits", "_is_logits":  # Programs call `__init__` again, to mask.
            vars(self).pop(name, None)
        return logits if probs is None else probs

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, self._is_binary)

    @lazy_property
    def _is_logits(self) -> bool:
        """Whether the logits were given, and so hold more digits than the probabilities."""
        return next(name for name in vars(self) if name in ("probs", "logits")) == "logits"

    @property
    def _param(self) -> Tensor:
        return self.logits if self._is_logits else self.probs

    @_param.setter
    def _param(self, value: Tensor) -> None:
        """A subclass written for PyTorch says in this way which of the two it was given."""
        self._is_logits = value is vars(self).get("logits")

    @property
    def param_shape(self) -> c10.Size:
        return self._param.shape


def chances(binary: ProbsOrLogits) -> tuple[Tensor, Tensor]:
    """The probabilities of a success and of a failure, in float32 or wider."""
    given = widened(binary._param)
    return (given.sigmoid(), (-given).sigmoid()) if binary._is_logits else (given, 1 - given)


def log_chances(binary: ProbsOrLogits) -> tuple[Tensor, Tensor]:
    """The logarithms of `chances`, which do not underflow."""
    given = widened(binary._param)
    if binary._is_logits:
        return F.logsigmoid(given), F.logsigmoid(-given)
    return log_of(given), log_of_complement(given)


def log_probs(categorical: ProbsOrLogits) -> Tensor:
    """Its `logits`, but -inf for an impossible category."""
    return categorical.logits if categorical._is_logits else log_of(categorical.probs)


class Bernoulli(ProbsOrLogits):
    """One with probability `probs`, and otherwise zero."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    has_enumerate_support = True
    _is_binary = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        (given,) = broadcast_all(self._probs_or_logits(probs, logits))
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
        return c10.mul(*chances(self)).to(self._param.dtype)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        given = self._param.detach()
        p = widened(given).sigmoid() if self._is_logits else given
        return c10.bernoulli(p.expand(self._extended_shape(sample_shape))).to(given.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        given, value = broadcast_all(self._param, value)
        if self._is_logits:
            return -ops.bce_with_logits(given, value)
        if self._clamps_probs:
            return -ops.bce_with_logits(clamp_probs(given).logit(), value)
        of_one, of_zero = log_chances(self)
        found = ops.mul_no_nan(of_one, value) + ops.mul_no_nan(of_zero, 1 - value.type_as(of_one))
        return found.to(c10.result_type(given, value))

    def entropy(self) -> Tensor:
        ones, zeros = map(expectation, chances(self), log_chances(self))
        return -(ones + zeros).to(self._param.dtype)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._along_first_dim(self.probs.new_tensor([0, 1]), expand)


class Categorical(ProbsOrLogits):
    """An index along the last dimension of `probs` or `logits`, which need not be normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        given = self._probs_or_logits(probs, logits)
        if not (isinstance(given, Tensor) and given.dim()):
            raise ValueError(
                f"{type(self).__name__}: expected a tensor of 1 or more dimensions, got {given!r}"
            )
        if probs is None:
            self.logits = logits.log_softmax(-1)
        else:
            wide = widened(probs)
            self.probs = (wide / wide.sum(-1, keepdim=True)).to(c10.result_type(probs, 1.0))
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self._batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs.new_full(self._batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._num_events)
        draws = c10.multinomial(rows, math.prod(sample_shape), True)
        return draws.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        index, given = value.long().unsqueeze(-1), self._param
        if value.shape != self._batch_shape:
            index, given = c10.broadcast_tensors(index, given)
            index = index[..., :1]
        chosen = given.gather(-1, index).squeeze(-1)
        if self._is_logits:
            return chosen
        return clamp_probs(chosen).log() if self._clamps_probs else log_of(chosen)

    def entropy(self) -> Tensor:
        return -expectation(self.probs, log_probs(self)).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._along_first_dim(c10.arange(self._num_events, device=self.probs.device), expand)


class OverDiscrete(Distribution):
    """Made from a Bernoulli or a Categorical, whose parameters are its own."""

    arg_constraints = Categorical.arg_constraints
    _discrete: ProbsOrLogits

    @property
    def probs(self) -> Tensor:
        return self._discrete.probs

    @property
    def logits(self) -> Tensor:
        return self._discrete.logits

    @property
    def _param(self) -> Tensor:
        return self._discrete._param

    @property
    def param_shape(self) -> c10.Size:
        return self._discrete.param_shape

    @property
    def _categorical(self) -> ProbsOrLogits:
        """PyTorch's name for `_discrete`."""
        return self._discrete

    @_categorical.setter
    def _categorical(self, value: ProbsOrLogits) -> None:
        self._discrete = value


class OneHotCategorical(OverDiscrete):
    """A Categorical whose samples are vectors with a single one."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._discrete = index = Categorical(probs, logits, validate_args)
        super().__init__(index.batch_shape, (index._num_events,), validate_args)

    def __encoded(self, index: Tensor) -> Tensor:
        return F.one_hot(index, self._event_shape[0]).type_as(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self.__encoded(self._discrete.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.__encoded(self._discrete.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._discrete.log_prob(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._discrete.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self.__encoded(self._discrete.enumerate_support(expand))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A OneHotCategorical whose `rsample` has the gradient of the probabilities."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
