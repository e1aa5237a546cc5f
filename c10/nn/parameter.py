"""Tensors that a Module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

import c10
from c10 import Tensor


def _second_handle(cls: type[Any], data: Tensor | None) -> Any:
    """A new leaf tensor of class `cls` that shares the memory of `data`."""
    if data is None:
        data = c10.empty(0)
    elif not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: expected a Tensor, got {type(data).__name__}")
    return Tensor.__new__(cls, data.detach())


class Parameter(Tensor):
    """A tensor that is trained. It shares the memory of `data`, but not its history."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return _second_handle(cls, data).requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """A copy without the gradient."""
        return Parameter.__new__(type(self), self.detach().clone(), self.requires_grad)


class Buffer(Tensor):
    """A tensor that moves and, if `persistent`, is saved with its module, but is not trained."""

    persistent = True

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _second_handle(cls, data)
        buffer.persistent = persistent
        return buffer
