"""Invertible maps that know their Jacobian's determinant, for TransformedDistribution."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import c10
from c10 import Tensor
from c10.distributions import constraints
from c10.distributions.constraints import Constraint
from c10.distributions.distribution import Distribution, Shape, sum_rightmost
from c10.nn import functional as F
from c10.op.table import on_first_use


class Transform:
    """A map y = t(x). A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` the latest pair is remembered, so inverting the latest result is exact.
    """

    bijective = False
    domain: Constraint = constraints.real
    codomain: Constraint = constraints.real
    _inv: Any = None  # a weak reference to the inverse, under the name that subclasses use

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: expected cache_size 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: Any = (None, None)
        super().__init__()

    @property
    def event_dim(self) -> int:
        return self.domain.event_dim

    @cached_property
    def sign(self) -> Any:
        """1 if the transform increases and -1 if it decreases, for `cdf` and `icdf`."""
        raise NotImplementedError(f"{type(self).__name__} does not define sign")

    @property
    def inv(self) -> Transform:
        if (inverse := self._inv and self._inv()) is None:
            self._inv = weakref.ref(inverse := self._new_inverse())
        return inverse

    def _new_inverse(self) -> Transform:
        return _InverseTransform(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inv": None}

    def with_cache(self, cache_size: int = 1) -> Transform:
        cached = copy.copy(self)
        cached._cache_size = cache_size
        return cached

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of y, given that of x."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of x, given that of y."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Bijection(Transform):
    """A built-in transform. Two are equal if they are of one class and have equal `_settings`."""

    bijective = True
    sign: Any = 1
    _settings: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        def equal(a: Any, b: Any) -> bool:
            same = a == b
            return bool(same.all()) if isinstance(same, Tensor) else same

        return type(other) is type(self) and all(
            equal(getattr(self, name), getattr(other, name)) for name in self._settings
        )

    def __hash__(self) -> int:
        return hash(type(self))


class _InverseTransform(_Bijection):
    """Its `_inv` is the transform itself."""

    _settings = ("_inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    domain = property(lambda self: self._inv.codomain)  # type: ignore[assignment]
    codomain = property(lambda self: self._inv.domain)  # type: ignore[assignment]
    bijective = property(lambda self: self._inv.bijective)  # type: ignore[assignment]
    sign = property(lambda self: self._inv.sign)
    inv = property(lambda self: self._inv)  # type: ignore[assignment]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_inv": state.get("transform")} | state)  # 0.1's name for it

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def _inv_call(self, y: Tensor) -> Tensor:
        return self._inv(y)

    _call, _inverse = __call__, _inv_call

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)


_Inverse = _InverseTransform  # in pickles of 0.1


def added_dims(transform: Transform) -> int:
    """How many more dimensions y has than x."""
    return transform.codomain.event_dim - transform.domain.event_dim


def _widened(constraint: Constraint, event_dim: int) -> Constraint:
    more = event_dim - constraint.event_dim
    return constraints.independent(constraint, more) if more > 0 else constraint


class _Chain(_Bijection):
    """Applies its `parts` in turn. The parts do any caching."""

    _settings = ("parts", "event_dim")

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache() if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        event_dim = added = 0
        for part in parts:
            event_dim = max(event_dim, part.domain.event_dim - added)
            added += added_dims(part)
        if parts:
            self.domain = _widened(parts[0].domain, event_dim)
            self.codomain = _widened(parts[-1].codomain, event_dim + added)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part._inv_call(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, event_dim = sum_rightmost(c10.zeros_like(x), self.event_dim), self.event_dim
        for place, part in enumerate(self.parts, 1):
            before, x = x, y if place == len(self.parts) else part(x)
            term = part.log_abs_det_jacobian(before, x)
            total = total + sum_rightmost(term, event_dim - part.domain.event_dim)
            event_dim += added_dims(part)
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape


class ComposeTransform(_Chain):
    """Several transforms, first to last."""

    def _new_inverse(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = weakref.ref(self)
        return inverse

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self if self._cache_size == cache_size else ComposeTransform(self.parts, cache_size)


identity_transform = ComposeTransform([])


class IndependentTransform(_Chain):
    """A transform whose events take in some more dimensions."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        (self.base_transform,) = self.parts
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain = constraints.independent(self.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(self.codomain, reinterpreted_batch_ndims)


class AffineTransform(_Bijection):
    """y = loc + scale x."""

    _settings = ("loc", "scale", "event_dim")

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim
        self.domain = self.codomain = _widened(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return c10.as_tensor(self.scale).sign()

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        log_scale = c10.as_tensor(self.scale, dtype=y.dtype, device=y.device).abs().log()
        return sum_rightmost(log_scale.expand_as(y), self.event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        own = (getattr(value, "shape", ()) for value in (self.loc, self.scale))
        return c10.broadcast_shapes(shape, *own)

    inverse_shape = forward_shape


class ExpTransform(_Bijection):
    """y = exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class PowerTransform(_Bijection):
    """y = x ** exponent."""

    _settings = ("exponent",)
    domain = codomain = constraints.positive

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = c10.as_tensor(exponent)
        self.sign = self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.exponent.abs().log() + c10.xlogy(self.exponent - 1, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return c10.broadcast_shapes(shape, self.exponent.shape)

    inverse_shape = forward_shape


def _inside_unit_interval(y: Tensor) -> Tensor:
    limits = c10.finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


def _clipped_sigmoid(x: Tensor) -> Tensor:
    return _inside_unit_interval(x.sigmoid())


class SigmoidTransform(_Bijection):
    """y = 1 / (1 + exp(-x)), kept strictly inside (0, 1)."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _clipped_sigmoid(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class SoftplusTransform(_Bijection):
    """y = log(1 + exp(x))."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return -F.logsigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class TanhTransform(_Bijection):
    """y = tanh(x). Use `cache_size=1`: a saturated y can't be inverted."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        # log(1 - tanh(x)^2), without the cancellation.
        return 2 * math.log(2) + F.logsigmoid(2 * x) + F.logsigmoid(-2 * x)


class AbsTransform(_Bijection):
    """y = |x|. It is not one to one, and its inverse gives the positive x."""

    bijective, codomain = False, constraints.positive

    @property
    def sign(self) -> Any:
        raise NotImplementedError("AbsTransform does not define sign")

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class CumulativeDistributionTransform(_Bijection):
    """y = distribution.cdf(x), as copulas need."""

    _settings = ("distribution",)
    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


# PyTorch has these in this module. They load late, because their own module imports this one.
_SHAPED = "Cat CorrCholesky LowerCholesky PositiveDefinite Reshape Softmax Stack StickBreaking"
on_first_use(
    globals(),
    {
        f"{name}Transform": f"c10.distributions.shaped_transforms:{name}Transform"
        for name in _SHAPED.split()
    },
)
