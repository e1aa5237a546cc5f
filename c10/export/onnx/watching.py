"""Give a function `Followed` numbers wherever it reads a size. See Note [Followed sizes]."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from c10._tensor import Tensor
from c10.export.onnx.sizes import Followed, Uses, arithmetic, plain
from c10.guts.size import Size
from c10.guts.tree import leaves_of, map_tree
from c10.op.modes import DispatchMode
from c10.overrides import DisableTorchFunction, TorchFunctionMode

LARGEST = 1 << 20  # the last size that is tried without a reason
# These give numbers that no size changes.
_FIXED = frozenset(["dim", "element_size", "get_device", "itemsize", "ndim", "ndimension"])


class _Sizes(TorchFunctionMode):
    """Gives each call plain numbers, and follows those that it returns."""

    only_calls_ops = True

    def __init__(self, uses: Uses) -> None:
        self.uses = uses

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        uses, result = self.uses, func(*plain(args), **plain(kwargs or {}))
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name
        if name == "is_same_size":
            first, second = leaves_of((args, kwargs or {}))
            return uses.followed(first.shape) == second.shape
        if name == "__len__":
            uses.escape(result)
        is_part = name in ("__getitem__", "__setitem__") or getattr(func, "is_view", False)
        if (is_part or type(result) is tuple) and args and isinstance(args[0], Tensor):
            for bound in _large_ints((args[1:], tuple((kwargs or {}).values()))):
                uses.compare(max(args[0].shape, default=0), bound)
        is_size = not (name in _FIXED or name.startswith("__") or getattr(func, "dynamic", False))
        return uses.followed(result) if is_size else result


def _large_ints(value: Any) -> Iterator[int]:
    """Such as the bound in `x[:5_000_000]`, which makes a difference only at a larger size."""
    if type(value) is int and abs(value) >= LARGEST:
        yield abs(value)
    elif type(value) in (slice, tuple, list):
        for item in (value.start, value.stop, value.step) if type(value) is slice else value:
            yield from _large_ints(item)


class _Callbacks(DispatchMode):
    """A backward pass runs with function modes off, so its Python code would get plain sizes."""

    def __init__(self) -> None:
        self.events: set[str] = set()

    def notice(self, event: str, *details: Any) -> None:
        self.events.add(event)

    def dispatch(self, op: Any, args: tuple[Any, ...]) -> Any:
        with DisableTorchFunction():  # The modes beneath this one need plain sizes.
            return op.apply(args)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _new_size(cls: type[Size], sizes: Any = ()) -> Size:
    return tuple.__new__(cls, [n if type(n) is Followed else operator.index(n) for n in sizes])


def _length(value: Any, /, length: Callable[[Any], int] = len) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else length(value)


def watched(function: Callable[..., Any], uses: Uses, /, *args: Any, **kwargs: Any) -> Any:
    """Call the function, and enter in `uses` what it does with sizes.

    The built-ins that are replaced meanwhile behave as usual in other threads.
    """
    with ExitStack() as stack:
        stack.callback(setattr, uses, "is_open", False)
        stack.enter_context(_replaced(builtins, "len", _length))
        stack.enter_context(_replaced(Size, "__new__", staticmethod(_new_size)))
        stack.enter_context(_replaced(Size, "numel", lambda sizes: math.prod(sizes)))
        for name in "sqrt", "isqrt", "pow":
            stack.enter_context(_replaced(math, name, arithmetic(getattr(math, name))))
        stack.enter_context(callbacks := _Callbacks())
        with _Sizes(uses):
            result = function(*args, **kwargs)
    if "backward" in callbacks.events:
        uses.has_unwatched_code = not callbacks.events.isdisjoint(["enter_function", "hook"])
    return map_tree(plain, result) if Followed in map(type, leaves_of(result)) else result
