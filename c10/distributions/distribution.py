"""The base class of distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import c10
from c10 import Size, Tensor
from c10.distributions.constraints import Constraint, is_dependent
from c10.op.random import follows_pytorch
from c10.op.transforms import readable

Shape = Sequence[int]


def broadcast_all(*values: Tensor | float) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. Numbers take the dtype of the first tensor."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        like = tensors[0] if tensors else c10.empty(0)
        if not all(hasattr(value, "__float__") for value in values):
            raise ValueError(f"broadcast_all: expected tensors and numbers, got {values}")
        tensors = [v if isinstance(v, Tensor) else like.new_tensor(v) for v in values]
    shape = tensors[0].shape
    if all(tensor.shape == shape for tensor in tensors):
        return tuple(tensors)
    return c10.broadcast_tensors(*tensors)


def sum_rightmost(value: Tensor, dims: int) -> Tensor:
    return value.sum(tuple(range(-dims, 0))) if dims else value


def unit_waits(like: Tensor, shape: Shape) -> Tensor:
    """Exponential samples of rate 1, for a sampler that in PyTorch takes them as -log(uniform)."""
    room = like.new_empty(shape)
    if follows_pytorch(None, room.device):
        return -room.uniform_(c10.finfo(room.dtype).tiny, 1).log()
    return room.exponential_()


class lazy_property:
    """An attribute that is worked out on its first read, and may be assigned."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        # The first read may come under no_grad, in `sample`. The value still needs its graph.
        with c10.enable_grad():
            value = self.wrapped(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value


def _inherited_parameters(cls: type) -> set[str]:
    """The parameters of a distribution's bases, which its own `arg_constraints` may leave out."""
    tables = (vars(base).get("arg_constraints") for base in cls.__mro__)
    return {name for table in tables if isinstance(table, dict) for name in table}


class Distribution:
    """A batch of probability distributions.

    A sample has the shape `sample_shape + batch_shape + event_shape`. `rsample`, if there is one,
    lets gradients reach the parameters. Unless `validate_args` is False, the parameters and the
    values given to `log_prob` are checked against `arg_constraints` and `support`.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: dict[str, Constraint] = {}
    _validate_args = True

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape = Size(batch_shape)
        self._event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self.arg_constraints.items():
                if isinstance(vars(self).get(name), Tensor) and not is_dependent(constraint):
                    self._check_constraint(name, vars(self)[name], constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        Distribution._validate_args = value

    def _check_constraint(self, name: str, value: Tensor, constraint: Constraint) -> None:
        if not (value.is_meta or readable(constraint.check(value)).all()):
            raise ValueError(
                f"{type(self).__name__}: expected {name} in {constraint}, got {readable(value)}"
            )

    def _validate_sample(self, value: Tensor) -> None:
        if not self._validate_args:
            return
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: expected a Tensor as value, got {type(value).__name__}")
        given, own, event = value.shape, self._extended_shape(), self._event_shape
        if given != own and (
            given[len(given) - len(event) :] != event
            or any(a != b and 1 not in (a, b) for a, b in zip(given[::-1], own[::-1], strict=False))
        ):
            raise ValueError(
                f"{name}: expected a value that broadcasts with {tuple(own)}, got {tuple(given)}"
            )
        if (support := getattr(self, "support", None)) is not None:
            self._check_constraint("the value", value, support)

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distribution with its batch broadcast to `batch_shape`, without copying."""
        expanded = self._get_checked_instance(type(self), _instance)
        expanded._batch_shape = Size(batch_shape)
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand((*batch_shape, *value.batch_shape[len(self._batch_shape) :]))
            elif isinstance(value, Tensor) and (
                name in self.arg_constraints or name in _inherited_parameters(type(self))
            ):
                value = value.expand((*batch_shape, *value.shape[len(self._batch_shape) :]))
            elif isinstance(getattr(type(self), name, None), lazy_property):
                continue  # It is worked out afresh.
            vars(expanded).setdefault(name, value)
        return expanded

    def _get_checked_instance(self, cls: type[Any], _instance: Any = None) -> Any:
        """What a subclass's own `expand`, written for PyTorch, starts from."""
        if _instance is None and type(self).__init__ is not cls.__init__:
            self.__missing(f"an expand for its own __init__, as {cls.__name__}'s does not fit")
        return object.__new__(type(self)) if _instance is None else _instance

    def __missing(self, what: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define {what}")

    @property
    def mean(self) -> Tensor:
        return self.__missing("mean")

    @property
    def mode(self) -> Tensor:
        return self.__missing("mode")

    @property
    def variance(self) -> Tensor:
        return self.__missing("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with c10.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.__missing("rsample")

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.__missing("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        return self.__missing("cdf")

    def _upper_tail(self, value: Tensor) -> Tensor:
        """1 - cdf. A subclass that can find it without the subtraction keeps a tiny tail."""
        return 1 - self.cdf(value)

    def icdf(self, value: Tensor) -> Tensor:
        return self.__missing("icdf")

    def entropy(self) -> Tensor:
        return self.__missing("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        return self.__missing("enumerate_support")

    def _along_first_dim(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(-1, *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([-1])) if expand else values

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = [f"{name}: {v.item() if v.numel() == 1 else v.shape}" for name, v in given.items()]
        shown += [repr(value) for value in vars(self).values() if isinstance(value, Distribution)]
        return f"{type(self).__name__}({', '.join(shown)})"
