"""Maps from unconstrained numbers onto each constraint's set.

`biject_to(constraint)` is one to one and has a Jacobian, as a sampler needs. `transform_to` may use
more numbers than that, and suits optimisation better.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from c10 import Tensor
from c10.distributions import constraints
from c10.distributions import shaped_transforms as shaped
from c10.distributions.constraints import Constraint
from c10.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    IndependentTransform,
    SigmoidTransform,
    Transform,
    identity_transform,
)


def _kind(constraint: Any) -> object:
    """The class of a constraint, or the class that is given."""
    kind = constraint if isinstance(constraint, type) else type(constraint)
    if not issubclass(kind, Constraint):
        raise TypeError(f"expected a constraint or its class, got {constraint!r}")
    return kind


class ConstraintRegistry:
    """Called with a constraint, it gives a transform onto that set."""

    def __init__(self) -> None:
        self._registry: dict[object, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], Transform] | None = None) -> Any:
        """Have `factory(constraint)` serve a class of constraints. It also works as a decorator."""
        if factory is None:
            return partial(self.register, constraint)
        self._registry[_kind(constraint)] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        if (factory := self._registry.get(_kind(constraint))) is None:
            raise NotImplementedError(f"no transform onto {constraint} is registered")
        return factory(constraint)


def _half_line(bound: Any, direction: int) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(bound, direction)])


def _between(constraint: constraints.interval) -> Transform:
    low, high = constraint.lower_bound, constraint.upper_bound
    if not isinstance(low - high, Tensor) and (low, high) == (0, 1):
        return SigmoidTransform()
    return ComposeTransform([SigmoidTransform(), AffineTransform(low, high - low)])


def _with_shared_rules() -> ConstraintRegistry:
    to = ConstraintRegistry()
    rules: dict[Any, Callable[[Any], Transform]] = {
        constraints.real: lambda c: identity_transform,
        constraints.greater_than: lambda c: _half_line(c.lower_bound, 1),
        constraints.greater_than_eq: lambda c: _half_line(c.lower_bound, 1),
        constraints.less_than: lambda c: _half_line(c.upper_bound, -1),
        constraints.interval: _between,
        constraints.half_open_interval: _between,
        constraints.corr_cholesky: lambda c: shaped.CorrCholeskyTransform(),
        constraints.independent: lambda c: IndependentTransform(
            to(c.base_constraint), c.reinterpreted_batch_ndims
        ),
        constraints.cat: lambda c: shaped.CatTransform([*map(to, c.cseq)], c.dim, c.lengths),
        constraints.stack: lambda c: shaped.StackTransform([*map(to, c.cseq)], c.dim),
    }
    for constraint, factory in rules.items():
        to.register(constraint, factory)
    return to


biject_to, transform_to = _with_shared_rules(), _with_shared_rules()
biject_to.register(constraints.simplex, lambda c: shaped.StickBreakingTransform())
transform_to.register(constraints.simplex, lambda c: shaped.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda c: shaped.LowerCholeskyTransform())
for _definite in constraints.positive_definite, constraints.positive_semidefinite:
    transform_to.register(_definite, lambda c: shaped.PositiveDefiniteTransform())
