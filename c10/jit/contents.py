"""What an instance of a pure C class holds, and how a snapshot notes it."""

from __future__ import annotations

import gc
import sys
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import lru_cache, partial
from types import CellType, MethodWrapperType, SimpleNamespace
from typing import Any

from c10.autograd.grad_mode import GradMode
from c10.guts.dtype import dtype
from c10.guts.size import Size
from c10.guts.type_id import TypeId
from c10.jit.containers import slots_of
from c10.jit.purity import Origin, origin_of
from c10.jit.snapshot import Snapshot
from c10.jit.traces import Untraceable
from c10.op.formats import layout, memory_format
from c10.op.random import Generator
from c10.op.registry import device

# Immutable, and without references to anything that is not.
PLAIN = frozenset([
    type(None), bool, int, float, complex, str, bytes, range, type(...), dtype, device, layout,
    memory_format, Size, TypeId,
])  # fmt: skip
ARRAY_CLASSES = frozenset(["array", "bytearray", "memoryview", "ndarray"])
MAX_ARRAY_BYTES = 1 << 16

_EMPTY = PLAIN | {object, SimpleNamespace}
_CACHED_FUNCTION = type(lru_cache(len))


def note_contents(value: Any, native: type, snapshot: Snapshot) -> Iterable[Any]:
    """Note and return what the object holds as an instance of `native`, a class written in C."""

    def reading(read: Callable[..., Iterable[Any]], *args: Any) -> Any:
        return snapshot.add_reading(partial(read, *args), f"a {type(value).__name__}")

    if native in _EMPTY or issubclass(native, (GradMode, Generator)):
        return ()
    if native is CellType:
        return [snapshot.add_cell(value)]
    if native is list:
        return snapshot.add_list(value)
    if issubclass(native, dict):
        items = snapshot.add_dict(value)
        if native is OrderedDict and len(items) > 2:  # It keeps its order apart from the dict's.
            reading(OrderedDict.keys, value)
        elif native is defaultdict:
            items += (snapshot.add_field(value, "default_factory"),)
        return items
    if native is set or native is deque:
        return reading(native.__iter__, value)
    if native is _CACHED_FUNCTION:
        return reading(gc.get_referents, value)
    if native is weakref.ref:
        return [weakref.ref.__call__(value)]
    if native is ContextVar:
        return snapshot.add_reading(partial(_read_context, value), "a ContextVar", False)
    if native is threading.local:
        return reading(_read_local, value)
    if native is MethodWrapperType:
        return [value.__self__]
    is_core = origin_of(native.__module__) is Origin.CORE
    if is_core or hasattr(native, "__next__") or issubclass(native, BaseException):
        raise Untraceable(f"it can reach a {native.__name__}, whose state can't be watched")
    if native.__name__ in ARRAY_CLASSES:
        with memoryview(value) as view:
            if view.nbytes > MAX_ARRAY_BYTES or "O" in view.format:
                raise Untraceable(f"it can reach a {native.__name__} that is large or has objects")
        reading(_read_array, value)
        return ()
    if native.__module__.startswith("numpy"):
        if (
            native.__name__ == "ufunc"
            and vars(sys.modules["numpy"]).get(value.__name__) is not value
        ):
            raise Untraceable(f"it can call {value.__name__}, a ufunc that is not NumPy's")
        return [getattr(value, "__wrapped__", None)]
    # An immutable holder, such as a tuple, a bound method, a partial or a property.
    return gc.get_referents(value)


def note_slots(value: Any, snapshot: Snapshot) -> Iterable[Any]:
    """Note and return what the object holds in the `__slots__` of its classes."""
    return [snapshot.add_slot(value, member) for member in slots_of(type(value))]


def _read_context(variable: ContextVar[Any]) -> list[Any]:
    try:
        return [variable.get()]
    except LookupError:
        return []


def _read_local(local: threading.local) -> list[Any]:
    entries = threading.local.__getattribute__(local, "__dict__")
    return [*entries, *entries.values()]


def _read_array(value: Any) -> list[Any]:
    with memoryview(value) as view:
        return [view.format, view.shape, view.nbytes <= MAX_ARRAY_BYTES and view.tobytes()]
