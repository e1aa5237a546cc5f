"""Weights that are computed from others whenever they are read.

A parametrized module gets a subclass of its class, in which each such weight is a property.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import c10
from c10 import Tensor
from c10.nn.container import ModuleDict, ModuleList
from c10.nn.module import Module
from c10.nn.parameter import Parameter

M = TypeVar("M", bound=Module)
_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("cache", default=None)


class ParametrizationList(ModuleList):
    """Modules that compute a weight in turn, from `original` or from `original0`, `original1`..."""

    def __init__(self, first: Module, weight: Tensor) -> None:
        super().__init__([first])
        parts = self._inverse(weight)
        self.is_tensor = isinstance(parts, Tensor)
        if self.is_tensor:
            weight.data = parts  # an optimiser may hold this very object
            _hold(self, "original", weight, isinstance(weight, Parameter))
        else:
            for place, part in enumerate(parts):
                part = part.detach().requires_grad_(weight.requires_grad)
                _hold(self, f"original{place}", part, isinstance(weight, Parameter))

    @property
    def _originals(self) -> list[Tensor]:
        return [*self._parameters.values(), *self._buffers.values()]

    @c10.no_grad()
    def _inverse(self, value: Tensor) -> Any:
        for step in reversed(self):
            value = step.right_inverse(value) if hasattr(step, "right_inverse") else value
        return value

    @c10.no_grad()
    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the weight is `value`."""
        for step in self:
            if not hasattr(step, "right_inverse"):
                raise RuntimeError(
                    f"{step._get_name()}: expected a right_inverse to assign through"
                )
        parts = self._inverse(value)
        for original, part in zip(
            self._originals, [parts] if self.is_tensor else parts, strict=True
        ):
            original.copy_(part)

    def forward(self) -> Tensor:
        values = self._originals
        for step in self:
            values = [step(*values)]
        return values[0]


def _hold(module: Module, name: str, tensor: Tensor, trained: bool) -> None:
    if not trained:
        module.register_buffer(name, tensor)
    elif isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_parameter(name, Parameter(tensor, tensor.requires_grad))


def _computed(name: str) -> property:
    def read(module: Module) -> Tensor:
        steps, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return steps()
        if steps not in cache:
            cache[steps] = steps()
        return cache[steps]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _reduce(module: Module, protocol: int) -> tuple[Any, ...]:
    """For pickle and copy, which can't find the class by its name."""
    return _blank, (module._plain_class, list(module.parametrizations)), module.__getstate__()


def _blank(plain: type[Any], names: list[str]) -> Module:
    return object.__new__(_subclass(plain, names))


def _subclass(plain: type[Any], names: Iterable[str]) -> type[Any]:
    weights = {name: _computed(name) for name in names}
    members = {**weights, "_plain_class": plain, "__reduce_ex__": _reduce}
    return type(f"Parametrized{plain.__name__}", (plain,), members) if weights else plain


def _renew_class(module: Module) -> None:
    names = getattr(module, "parametrizations", ())
    module.__class__ = _subclass(type_before_parametrizations(module), names)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the weight of that name, or any, is computed."""
    names = getattr(module, "parametrizations", ())
    return len(names) > 0 if tensor_name is None else tensor_name in names


def type_before_parametrizations(module: Module) -> type[Module]:
    """The module's own class."""
    return getattr(module, "_plain_class", type(module))


def register_parametrization(
    module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> M:
    """Have `module.tensor_name` be `parametrization` of what it is now.

    A method `right_inverse` sets the original that gives a value. Unless `unsafe`, the weight must
    keep its shape and dtype.
    """
    again = is_parametrized(module, tensor_name)
    weight = getattr(module, tensor_name, None)
    if weight is None or not (again or tensor_name in module._parameters | module._buffers):
        raise ValueError(
            f"register_parametrization: expected a parameter or buffer, got {tensor_name!r}"
        )
    parametrization.train(module.training)
    before = weight.detach()
    steps: Any = None if again else ParametrizationList(parametrization, weight)
    if not unsafe:
        after = parametrization(weight) if again else steps()
        if (after.shape, after.dtype) != (before.shape, before.dtype):
            weight.data = before
            raise ValueError(
                f"register_parametrization: expected {before.dtype} of {tuple(before.shape)}, "
                f"got {after.dtype} of {tuple(after.shape)}"
            )
    if again:
        module.parametrizations[tensor_name].append(parametrization)
        return module
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = steps
    _renew_class(module)
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make the weight plain again, with its present value or else with its original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(
            f"remove_parametrizations: expected a computed weight, got {tensor_name!r}"
        )
    steps = module.parametrizations[tensor_name]
    if not (steps.is_tensor or leave_parametrized):
        raise ValueError(
            "remove_parametrizations: expected one original to go back to, got several"
        )
    weight = steps.original if steps.is_tensor else steps()
    if steps.is_tensor and leave_parametrized:
        weight.data = steps().detach()
    del module.parametrizations[tensor_name]
    if not is_parametrized(module):
        del module.parametrizations
    _renew_class(module)
    _hold(module, tensor_name, weight, bool(steps._parameters))
    return module


@contextmanager
def cached() -> Iterator[None]:
    """Compute each weight only once in a `with` block."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)
