"""The sets in which parameters and samples must lie."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import c10
from c10 import Tensor


class Constraint:
    """A set of values. `check` answers for each event, which is the last `event_dim` dims."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define check")


class _Condition(Constraint):
    def __init__(
        self,
        description: str,
        test: Callable[[Tensor], Tensor],
        event_dim: int = 0,
        is_discrete: bool = False,
    ) -> None:
        self.description, self.test = description, test
        self.event_dim, self.is_discrete = event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self.test(value)

    def __repr__(self) -> str:
        return self.description


class interval(Constraint):
    """From `lower_bound` to `upper_bound`, both included."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.lower_bound}, {self.upper_bound})"


class half_open_interval(interval):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        inside = super().check(value)
        return inside & (value % 1 == 0) if value.is_floating_point() else inside


class independent(Constraint):
    """`base_constraint` on all of some more dimensions at once."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        inside = self.base_constraint.check(value)
        for _ in range(self.reinterpreted_batch_ndims):
            inside = inside.all(-1)
        return inside

    def __repr__(self) -> str:
        return f"independent({self.base_constraint}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamilyConstraint(Constraint):
    """`base_constraint` for every component of a mixture."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)

    def __repr__(self) -> str:
        return f"MixtureSameFamilyConstraint({self.base_constraint})"


class greater_than(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.lower_bound})"


class greater_than_eq(greater_than):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound

    def __repr__(self) -> str:
        return f"less_than({self.upper_bound})"


class multinomial(Constraint):
    """Vectors of counts that add up to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class cat(Constraint):
    """One constraint for each stretch of `dim`. The stretches are 1 long by default."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        found = [independent(c, self.event_dim - c.event_dim).check(part) for c, part in parts]
        dim = self.dim % value.dim()
        return c10.cat(found, dim) if dim < found[0].dim() else c10.stack(found).all(0)


class stack(Constraint):
    """One constraint for each slice along `dim`."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self._slice_event_dim = most = max(part.event_dim for part in self.cseq)
        self.event_dim = most + (-most <= dim < 0)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.unbind(self.dim), strict=True)
        most = self._slice_event_dim
        found = [independent(c, most - c.event_dim).check(part) for c, part in parts]
        dim = self.dim % value.dim()
        return c10.stack(found, dim) if dim <= found[0].dim() else c10.stack(found).all(0)


def is_dependent(constraint: object) -> bool:
    """Whether it stands for a set that only an instance of its distribution can tell."""
    return constraint is dependent or isinstance(constraint, property)


def dependent_property(getter: Any = None, **facts: Any) -> Any:
    """`property`, with or without keywords, for a support that depends on the parameters."""
    return property if getter is None else property(getter)


# These predicates are not lambdas, so that a distribution can be pickled.


def _is_anything(x: Tensor) -> Tensor:
    return c10.ones_like(x, dtype=c10.bool)


def _is_number(x: Tensor) -> Tensor:
    return x == x


def _is_one_hot(x: Tensor) -> Tensor:
    return boolean.check(x).all(-1) & (x.sum(-1) == 1)


def _is_simplex(x: Tensor) -> Tensor:
    tolerance = 2 * c10.finfo(x.dtype).eps if x.is_floating_point() else 0
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < max(tolerance, 1e-6))


def _is_square(x: Tensor) -> Tensor:
    return x.new_full(x.shape[:-2], x.shape[-1] == x.shape[-2], dtype=c10.bool)


def _is_symmetric(x: Tensor) -> Tensor:
    if x.shape[-1] != x.shape[-2]:
        return _is_square(x)
    return x.isclose(x.mT, atol=1e-6).flatten(-2).all(-1)


def _is_lower_triangular(x: Tensor) -> Tensor:
    return (x.tril() == x).flatten(-2).all(-1)


def _is_lower_cholesky(x: Tensor) -> Tensor:
    return _is_lower_triangular(x) & (x.diagonal(0, -2, -1) > 0).all(-1)


def _is_corr_cholesky(x: Tensor) -> Tensor:
    tolerance = 10 * x.shape[-1] * c10.finfo(x.dtype).eps
    return _is_lower_cholesky(x) & ((x.detach().norm(dim=-1) - 1).abs() <= tolerance).all(-1)


def _is_positive_definite(x: Tensor) -> Tensor:
    return _is_symmetric(x) & (c10.linalg.cholesky_ex(x).info == 0)


def _is_positive_semidefinite(x: Tensor) -> Tensor:
    values = c10.linalg.eigvalsh(x.detach())
    rounding = x.shape[-1] * c10.finfo(x.dtype).eps * values[..., -1:]
    return _is_symmetric(x) & (values >= -rounding).all(-1)


dependent = _Condition("dependent", _is_anything)
real = _Condition("real", _is_number)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = integer_interval(0, 1)
nonnegative_integer = integer_interval(0, float("inf"))
positive_integer = integer_interval(1, float("inf"))
simplex = _Condition("simplex", _is_simplex, 1)
one_hot = _Condition("one_hot", _is_one_hot, 1, True)
lower_cholesky = _Condition("lower_cholesky", _is_lower_cholesky, 2)
positive_definite = _Condition("positive_definite", _is_positive_definite, 2)
positive_semidefinite = _Condition("positive_semidefinite", _is_positive_semidefinite, 2)
square = _Condition("square", _is_square, 2)
symmetric = _Condition("symmetric", _is_symmetric, 2)
lower_triangular = _Condition("lower_triangular", _is_lower_triangular, 2)
corr_cholesky = _Condition("corr_cholesky", _is_corr_cholesky, 2)
