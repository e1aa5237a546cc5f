"""The methods that make subclasses of Tensor, and keep a subclass through ops."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor, install
from c10.guts.overriding import no_handler

# Their results keep the class that they have.
UNWRAPPED = frozenset([vars(Tensor)["grad"].__get__])


def _handle_of_class(cls: Any, tensor: Tensor, op: str) -> Any:
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"{op}: expected a subclass of Tensor, got {cls!r}")
    if hasattr(getattr(cls, "__torch_dispatch__", None), "__code__"):
        raise NotImplementedError(
            f"{op}: expected a class without __torch_dispatch__, which c10 would not call, "
            f"got {cls.__name__}"
        )
    return Tensor.__new__(cls, tensor)


def as_subclass(self: Tensor, cls: type[Tensor]) -> Any:
    """A view of the whole tensor, as an instance of `cls`."""
    return _handle_of_class(cls, no_handler(Tensor.view_as, (), (self, self)), "as_subclass")


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Any:
    """A leaf of class `cls` that shares the memory of `data`."""
    leaf = no_handler(lambda: data.detach().requires_grad_(require_grad), ())
    return _handle_of_class(cls, leaf, "_make_subclass")


def _converted(value: Any, cls: type[Tensor], args: tuple[Any, ...]) -> Any:
    if isinstance(value, Tensor):
        if isinstance(value, cls):
            return value
        for arg in args:
            if arg is value:
                return as_subclass(value, cls)
        return Tensor.__new__(cls, value)  # It is a new tensor, so a second handle will do.
    if isinstance(value, (tuple, list)) and value and not isinstance(value[0], (int, float)):
        items = [_converted(item, cls, args) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return value


def __torch_function__(
    cls: type[Tensor], func: Any, types: tuple[type, ...], args: Any = (), kwargs: Any = None
) -> Any:
    """Call `func` as if on plain tensors, and give its results the class `cls`."""
    for kind in types:
        if not issubclass(cls, kind):
            return NotImplemented
    result = no_handler(func, types, args, kwargs)
    if func in UNWRAPPED or getattr(func, "__name__", None) == "__reduce_ex__":
        return result
    return _converted(result, cls, (*args, *kwargs.values()) if kwargs else args)


install("as_subclass", as_subclass, overridable=False)
install("_make_subclass", staticmethod(_make_subclass))
install("__torch_function__", classmethod(__torch_function__))
