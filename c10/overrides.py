"""Function modes, and tools for classes that define `__torch_function__`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from importlib import import_module
from types import MethodWrapperType
from typing import Any, Self

from c10._tensor import Tensor
from c10.guts.overriding import (
    Overridable,
    no_handler,
    overriders_among,
    run_handlers,
    skip_next_test,
    swap_state,
)
from c10.guts.overriding import has_torch_function as has_torch_function
from c10.op.dispatch import Op
from c10.op.tensor._subclassing import UNWRAPPED

Function = Callable[..., Any]
_disabled_torch_function_impl, _get_overloaded_args = no_handler, overriders_among


class TorchFunctionMode:
    """Inside `with mode:`, each public function that this thread calls goes to the mode first.

    The mode is off while its `__torch_function__` runs, and modes nest.
    """

    def __torch_function__(
        self, func: Function, types: tuple[type, ...], args: Any = (), kwargs: Any = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __torch_function__")

    def __enter__(self) -> Self:
        _push_mode(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _pop_mode()


class BaseTorchFunctionMode(TorchFunctionMode):
    """A mode that changes nothing."""

    def __torch_function__(
        self, func: Function, types: tuple[type, ...], args: Any = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **kwargs or {})


def _push_mode(mode: Any) -> None:
    off, modes = swap_state()
    swap_state((off, (*modes, mode)))


def _pop_mode() -> Any:
    off, modes = swap_state()
    if not modes:
        raise RuntimeError("TorchFunctionMode: expected an open mode to leave, got none")
    return swap_state((off, modes[:-1]))[1][-1]


def _get_current_function_mode_stack() -> list[Any]:
    return list(swap_state()[1])


def _get_current_function_mode() -> Any:
    return (None, *swap_state()[1])[-1]


def _is_torch_function_mode_enabled() -> bool:
    return has_torch_function(())


def _is_torch_function_enabled() -> bool:
    return not swap_state()[0]


class DisableTorchFunctionSubclass:
    """Inside this block, no class's `__torch_function__` is called. Modes still are."""

    _switches_off = 1

    def __enter__(self) -> None:
        self._outer, modes = swap_state()
        swap_state((max(self._outer, self._switches_off), modes))

    def __exit__(self, *exception: object) -> None:
        swap_state((self._outer, swap_state()[1]))


class DisableTorchFunction(DisableTorchFunctionSubclass):
    """The same, for function modes too."""

    _switches_off = 2


def has_torch_function_variadic(*args: Any) -> bool:
    return has_torch_function(args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Function, relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Give a call of your own function to the handlers, if `has_torch_function(relevant_args)`."""
    relevant_args = tuple(relevant_args)
    if not has_torch_function(relevant_args):
        raise TypeError(f"{public_api.__name__}: no implementation found, as nothing overrides it")
    return run_handlers(public_api, relevant_args, args, kwargs)


def redispatch_function(func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """From a handler, run `func` itself. The calls inside it still go to the handlers."""
    if isinstance(func, Overridable):
        return func.__wrapped__(*args, **kwargs or {})
    if isinstance(func, (Op, MethodWrapperType)):  # An op or a property shows no calls inside it.
        with DisableTorchFunction():
            return func(*args, **kwargs or {})
    skip_next_test(True)
    try:
        return func(*args, **kwargs or {})
    finally:
        skip_next_test(False)


def wrap_torch_function(dispatcher: Function) -> Callable[[Function], Function]:
    """Make a function overridable by the arguments that `dispatcher` picks from its own."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def overridable(*args: Any, **kwargs: Any) -> Any:
            if has_torch_function(relevant := tuple(dispatcher(*args, **kwargs))):
                return run_handlers(overridable, relevant, args, kwargs)
            return function(*args, **kwargs)

        return overridable

    return decorate


def is_tensor_like(inp: Any) -> bool:
    return hasattr(inp, "__torch_function__")


def get_default_nowrap_functions() -> frozenset[Function]:
    """The functions whose results `Tensor.__torch_function__` leaves as they are."""
    return UNWRAPPED


def get_overridable_functions() -> dict[Any, list[Function]]:
    """What handlers can be given as `func`, by the module or class that holds it."""
    found: dict[Any, list[Function]] = {}
    for _, owner, func in _overridable():
        found.setdefault(owner, []).append(func)
    return found


def resolve_name(f: Any) -> str | None:
    """The dotted name of a `func`. An op that is also a method goes by its function's name."""
    names = [name for name, _, func in _overridable() if func == f]
    own = [name for name in names if name.endswith(f".{getattr(f, '__name__', '')}")]
    return next(iter(own or names), None)


def is_tensor_method_or_property(func: Function) -> bool:
    return func.__name__ == "__get__" or getattr(Tensor, func.__name__, None) is func


def _overridable() -> Iterable[tuple[str, Any, Function]]:
    root = Tensor.__module__
    for path in ("", ".nn.functional", ".nn.init", ".linalg", ".special", ".fft", ".autograd"):
        module = import_module(f"c10{path}")
        for name in dir(module):
            if isinstance(func := vars(module).get(name), (Op, Overridable)):
                yield f"{root}{path}.{name}", module, func
    for name, member in list(vars(Tensor).items()):
        if hasattr(member, "__set__"):
            yield f"{root}.Tensor.{name}.__get__", Tensor, member.__get__
        elif callable(member):
            yield f"{root}.Tensor.{name}", Tensor, member
