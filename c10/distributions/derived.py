"""Distributions that are built from other distributions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.discrete import Categorical, log_probs
from c10.distributions.distribution import (
    Distribution,
    Shape,
    broadcast_all,
    lazy_property,
    sum_rightmost,
)
from c10.distributions.gamma import Exponential
from c10.distributions.location_scale import EULER, Cauchy, Normal, Value
from c10.distributions.shaped_transforms import StickBreakingTransform
from c10.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    PowerTransform,
    Transform,
    added_dims,
)
from c10.op.create.random import widest_float


class Independent(Distribution):
    """Treats the last batch dimensions of a distribution as part of one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist = base = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        split = len(base.batch_shape) - reinterpreted_batch_ndims
        if split < 0:
            raise ValueError(
                f"Independent: expected at most {len(base.batch_shape)} dimensions to reinterpret, "
                f"got {reinterpreted_batch_ndims}"
            )
        shape = base._extended_shape()
        super().__init__(shape[:split], shape[split:], validate_args)

    @lazy_property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return not self.reinterpreted_batch_ndims and self.base_dist.has_enumerate_support

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise NotImplementedError("Independent: can't enumerate a product of supports")
        return self.base_dist.enumerate_support(expand)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        support, more = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(support, more) if more else support

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)


class TransformedDistribution(Distribution):
    """The distribution of a sample after it has gone through some transforms."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        base, whole = base_distribution, self._whole
        if len(base._extended_shape()) < whole.event_dim:
            raise ValueError(
                f"{type(self).__name__}: expected samples of {whole.event_dim} or more "
                f"dimensions to transform, got shape {tuple(base._extended_shape())}"
            )
        shape = whole.forward_shape(base._extended_shape())
        if (before := whole.inverse_shape(shape)) != base._extended_shape():
            base = base.expand(before[: len(before) - len(base.event_shape)])
        if (more := whole.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, more)
        self.base_dist = base
        super().__init__(base.batch_shape, shape[len(base.batch_shape) :], validate_args)

    @lazy_property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @property
    def _whole(self) -> Transform:
        """Not stored, since subclasses set and change `transforms` for themselves."""
        return ComposeTransform(self.transforms)

    def __transformed(self, value: Tensor) -> Tensor:
        for transform in self.transforms:
            value = transform(value)
        return value

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        codomain = self.transforms[-1].codomain
        more = len(self._event_shape) - codomain.event_dim
        return constraints.independent(codomain, more) if more > 0 else codomain

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with c10.no_grad():
            return self.__transformed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.__transformed(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        stretch: Value = 0.0
        event_dim = len(self._event_shape)
        for transform in reversed(self.transforms):
            after, value = value, transform._inv_call(value)
            term = transform.log_abs_det_jacobian(value, after)
            event_dim -= added_dims(transform)
            stretch = stretch + sum_rightmost(term, event_dim - transform.domain.event_dim)
        of_base = self.base_dist.log_prob(value)
        return sum_rightmost(of_base, event_dim - len(self.base_dist.event_shape)) - stretch

    def __mirrored(self, probability: Tensor) -> Tensor:
        """A decreasing transform swaps the two tails."""
        sign = self._whole.sign
        return probability * sign + (1 - sign) / 2

    def cdf(self, value: Tensor) -> Tensor:
        before, sign = self._whole._inverse(value), self._whole.sign
        if isinstance(sign, Tensor):
            lower, upper = self.base_dist.cdf(before), self.base_dist._upper_tail(before)
            return c10.where(sign > 0, lower, upper)
        return self.base_dist.cdf(before) if sign > 0 else self.base_dist._upper_tail(before)

    def icdf(self, value: Tensor) -> Tensor:
        return self.__transformed(self.base_dist.icdf(self.__mirrored(value)))


class LogNormal(TransformedDistribution):
    """The exponential of a Normal."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.base_dist.variance / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.base_dist.variance).exp()

    @property
    def variance(self) -> Tensor:
        spread = self.base_dist.variance
        return -(-spread).expm1() * (2 * (self.loc + spread)).exp()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """A Normal vector, mapped to one more probabilities by StickBreakingTransform."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        vector = base.expand(base.batch_shape or (1,))
        super().__init__(vector, StickBreakingTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.base_dist.scale


class Weibull(TransformedDistribution):
    """`scale` times an Exponential to the power 1 / `concentration`."""

    arg_constraints = dict.fromkeys(["scale", "concentration"], constraints.positive)
    support = constraints.positive

    def __init__(
        self, scale: Value, concentration: Value, validate_args: bool | None = None
    ) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        base = Exponential(c10.ones_like(self.scale), validate_args)
        steps = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(base, steps, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).clamp(min=0) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        power = 1 / self.concentration.to(widest_float(self.scale))
        first, second = (1 + power).lgamma(), (1 + 2 * power).lgamma()
        found = second.exp() * -(2 * first - second).expm1() * self.scale * self.scale
        return found.to(self.scale.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        k, z = self.concentration, value / self.scale
        rise = c10.xlogy(k - 1, z).masked_fill(z == math.inf, 0)
        return (k / self.scale).log() + rise - z**k

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class _Half(TransformedDistribution):
    """The magnitude of a sample from a distribution that is symmetric about zero."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    transforms = [AbsTransform()]  # which pickles of 0.1 lack
    _base_class: type[Normal | Cauchy]
    _z_mean: float
    _z_variance: float

    def __init__(self, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(self._base_class(0, scale, validate_args), AbsTransform(), validate_args)

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return self.scale * self._z_mean

    @property
    def mode(self) -> Tensor:
        return c10.zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._z_variance

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return c10.where(value >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self._z_cdf(value / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self._z_icdf(value) * self.scale

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Half):
    """The magnitude of a Normal of mean zero."""

    _base_class, _z_mean, _z_variance = Normal, math.sqrt(2 / math.pi), 1 - 2 / math.pi

    def _z_cdf(self, z: Tensor) -> Tensor:
        return (z / math.sqrt(2)).erf()

    def _z_icdf(self, p: Tensor) -> Tensor:
        return p.erfinv() * math.sqrt(2)


class HalfCauchy(_Half):
    """The magnitude of a Cauchy of median zero."""

    _base_class, _z_mean, _z_variance = Cauchy, math.inf, math.inf

    def _z_cdf(self, z: Tensor) -> Tensor:
        return z.atan() * (2 / math.pi)

    def _z_icdf(self, p: Tensor) -> Tensor:
        return (p * (math.pi / 2)).sin() / ((1 - p) * (math.pi / 2)).sin()


class MixtureSameFamily(Distribution):
    """A Categorical choice among the components along a distribution's last batch dimension."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        shape = component_distribution.batch_shape
        if shape[-1:] != mixture_distribution.param_shape[-1:]:
            raise ValueError(
                f"MixtureSameFamily: expected {mixture_distribution.param_shape[-1]} components, "
                f"got a batch of {tuple(shape)}"
            )
        self.mixture_distribution = mixture_distribution.expand(shape[:-1])
        self.component_distribution = component_distribution
        self._component_dim = -1 - len(component_distribution.event_shape)
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:  # type: ignore[override]
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    def __over_events(self, value: Tensor) -> Tensor:
        return value[(..., *[None] * len(self._event_shape))]

    def __average(self, value: Tensor) -> Tensor:
        return (self.__over_events(self.mixture_distribution.probs) * value).sum(
            self._component_dim
        )

    @property
    def mean(self) -> Tensor:
        return self.__average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        spread = components.mean - self.mean.unsqueeze(self._component_dim)
        return self.__average(components.variance + spread.square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        choice = self.__over_events(self.mixture_distribution.sample(sample_shape).unsqueeze(-1))
        draws = self.component_distribution.sample(sample_shape)
        return draws.take_along_dim(choice, self._component_dim).squeeze(self._component_dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._component_dim))
        return (each + log_probs(self.mixture_distribution)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self.__average(self.component_distribution.cdf(value.unsqueeze(self._component_dim)))
