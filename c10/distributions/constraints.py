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
    """A set that has no settings. Each has a subclass, which is what registries go by."""

    description: str
    test: Callable[[Tensor], Tensor]

    def check(self, value: Tensor) -> Tensor:
        return self.test(value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if type(self) is _Condition:  # as 0.1 pickled them all
            self.__class__ = type(globals()[state["description"]])
        else:
            vars(self).update(state)

    def __repr__(self) -> str:
        return self.description


def _condition(name: str, test: Any, event_dim: int = 0, is_discrete: bool = False) -> Any:
    """The instance of a new class, which has PyTorch's name: `_OneHot` for "one_hot"."""
    members = {"description": name, "test": staticmethod(test), "__module__": __name__}
    members |= {"event_dim": event_dim, "is_discrete": is_discrete}
    cls = type("_" + name.title().replace("_", ""), (_Condition,), members)
    globals()[cls.__name__] = cls
    return cls()


# Programs tell constraints apart with isinstance, so no public class derives from another.


class _Between(Constraint):
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        inside = (value >= self.lower_bound) & (value <= self.upper_bound)
        is_rounded = self.is_discrete and value.is_floating_point()
        return inside & (value % 1 == 0) if is_rounded else inside

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.lower_bound}, {self.upper_bound})"


class interval(_Between):
    """From `lower_bound` to `upper_bound`, both included."""


class half_open_interval(_Between):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(_Between):
    is_discrete = True


class _Boolean(_Between):
    is_discrete = True

    def __init__(self) -> None:
        super().__init__(0, 1)


class _IntegerGreaterThan(_Between):
    is_discrete = True

    def __init__(self, lower_bound: Any) -> None:
        super().__init__(lower_bound, float("inf"))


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


class _Above(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.lower_bound})"


class greater_than(_Above):
    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(_Above):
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


class _Dependent(Constraint):
    """Stands for a set that only an instance of its distribution can tell."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **facts: Any) -> _Dependent:
        return _Dependent(**vars(self) | facts)

    def check(self, value: Tensor) -> Tensor:
        return _is_anything(value)


class dependent_property(property, _Dependent):
    """`property`, with or without keywords, for a support that depends on the parameters."""

    def __init__(self, fn: Any = None, **facts: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **facts)

    def __call__(self, fn: Any) -> Any:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: object) -> bool:
    """Whether it stands for a set that only an instance of its distribution can tell."""
    return isinstance(constraint, _Dependent | property)


# Pickles of 0.1 name these predicates.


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


dependent = _Dependent()
real = _condition("real", _is_number)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = _Boolean()
nonnegative_integer = _IntegerGreaterThan(0)
positive_integer = _IntegerGreaterThan(1)
simplex = _condition("simplex", _is_simplex, 1)
one_hot = _condition("one_hot", _is_one_hot, 1, True)
lower_cholesky = _condition("lower_cholesky", _is_lower_cholesky, 2)
positive_definite = _condition("positive_definite", _is_positive_definite, 2)
positive_semidefinite = _condition("positive_semidefinite", _is_positive_semidefinite, 2)
square = _condition("square", _is_square, 2)
symmetric = _condition("symmetric", _is_symmetric, 2)
lower_triangular = _condition("lower_triangular", _is_lower_triangular, 2)
corr_cholesky = _condition("corr_cholesky", _is_corr_cholesky, 2)

# PyTorch's names for the classes.
_Interval, _HalfOpenInterval, _IntegerInterval = interval, half_open_interval, integer_interval
_GreaterThan, _GreaterThanEq, _LessThan = greater_than, greater_than_eq, less_than
_Cat, _Stack, _IndependentConstraint, _Multinomial = cat, stack, independent, multinomial
_DependentProperty = dependent_property
