"""Tensors that a Module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Sequence
from types import MethodWrapperType
from typing import Any, Self

import c10
from c10 import Tensor
from c10.guts.overriding import is_overrider, no_handler, set_plain_subclass


def _second_handle(cls: type[Any], data: Tensor | None) -> Any:
    """A new leaf tensor of class `cls` that shares the memory of `data`."""
    if data is None:
        data = c10.empty(0)
    elif not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__}: expected a Tensor, got {type(data).__name__}")
    if cls not in (Parameter, Buffer) or not is_overrider(data):
        return Tensor.__new__(cls, data.detach())
    # A subclass that overrides ops keeps its class, and a mark makes it count as `cls` too.
    if type(leaf := data.detach()) is not type(data):
        raise RuntimeError(
            f"{cls.__name__}: expected detach() to keep the class {type(data).__name__}, "
            f"got a {type(leaf).__name__}"
        )
    setattr(leaf, cls._mark, True)
    return leaf


class _ParameterMeta(type):
    """Counts a tensor with the attribute that `_mark` names as an instance."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if type.__instancecheck__(cls, instance):
            return True
        mark = cls.__dict__.get("_mark") if isinstance(instance, Tensor) else None
        return mark is not None and bool(getattr(instance, mark, False))


class Parameter(Tensor, metaclass=_ParameterMeta):
    """A tensor that is trained. It shares the memory of `data`, but not its history."""

    _mark = "_is_param"
    __torch_function__ = no_handler

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        leaf = _second_handle(cls, data)
        if type(leaf) is not cls:  # an overrider, which may keep its elements elsewhere
            leaf.requires_grad_(requires_grad)
        no_handler(Tensor.requires_grad_, (), (leaf, requires_grad))
        return leaf

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """A copy without the gradient."""
        return Parameter.__new__(type(self), self.detach().clone(), self.requires_grad)


class Buffer(Tensor, metaclass=_ParameterMeta):
    """A tensor that moves and, if `persistent`, is saved with its module, but is not trained."""

    _mark = "_is_buffer"
    __torch_function__ = no_handler
    persistent = True

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _second_handle(cls, data)
        buffer.persistent = persistent
        return buffer


set_plain_subclass(Parameter)


class UninitializedTensorMixin:
    """A tensor that has no shape yet. It can be moved and cast, and refuses any other op."""

    __slots__ = ()
    cls_to_become: type
    _conversions = frozenset(["to", "cpu", "cuda", "half", "bfloat16", "float", "double"])
    _queries = frozenset(
        ["size", "is_complex", "is_floating_point", "get_device", "requires_grad_"]
    )

    def materialize(self: Any, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Become, in place, an ordinary tensor of this shape, whose values are not yet set."""
        device = self.device if device is None else device
        self.data = c10.empty(shape, device=device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    @property
    def shape(self) -> Any:
        raise RuntimeError(f"shape: {self!r} has none until its lazy module's first call")

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return type(self), (self.requires_grad, self.device, self.dtype), vars(self) or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._like(self)

    def _like(self: Any, tensor: Any) -> Any:
        made = type(self)(self.requires_grad, tensor.device, tensor.dtype)
        vars(made).update(vars(self))
        return made

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        if name in cls._conversions and isinstance(args[0], cls):
            converted = no_handler(func, types, args, kwargs)
            return converted if converted is args[0] else args[0]._like(converted)
        if name in cls._queries or isinstance(func, MethodWrapperType):  # or a property
            return no_handler(func, types, args, kwargs)
        raise ValueError(
            f"{name}: expected a tensor with values, got an uninitialized parameter or buffer; "
            "use or initialise a lazy module's tensors after its first call"
        )


class UninitializedParameter(UninitializedTensorMixin, Parameter):  # type: ignore[misc, override]
    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return super().__new__(cls, c10.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):  # type: ignore[misc, override]
    cls_to_become = Buffer

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None,
        persistent: bool = True,
    ) -> Self:  # fmt: skip
        empty = c10.empty(0, device=device, dtype=dtype)
        return super().__new__(cls, empty, persistent=persistent).requires_grad_(requires_grad)  # type: ignore[return-value]


def is_lazy(param: Any) -> bool:
    """Whether it is an uninitialized parameter or buffer."""
    return isinstance(param, UninitializedTensorMixin)
