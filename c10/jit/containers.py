"""The instances of classes that are registered as pytrees, among a call's arguments and results.

Registering says that an instance is no more than what it holds. A trace reads that from the object
itself, because a class's own flatten function may leave out something that the call depends on.
"""

from __future__ import annotations

from collections import OrderedDict
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any

from c10.guts.tree import registered

IMMUTABLE_TYPE = 1 << 8  # a flag that no class written in Python has


def slots_of(kind: type) -> list[Any]:
    """The descriptors of the `__slots__` of a class and its bases."""
    spaces = [cls.__dict__ for cls in kind.__mro__ if "__slots__" in cls.__dict__]
    return [m for space in spaces for m in space.values() if type(m) is MemberDescriptorType]


@lru_cache(maxsize=256)
def _layout(kind: type) -> tuple[Any, list[Any]]:
    """The first of its bases that is written in C, and the descriptors of its slots."""
    return next(cls for cls in kind.__mro__ if cls.__flags__ & IMMUTABLE_TYPE), slots_of(kind)


def parts_of(value: Any) -> tuple[Any, ...] | None:
    """A registered container's items, attributes and slots; None for any other value."""
    kind: Any = type(value)
    if kind not in registered:
        return None
    native, slots = _layout(kind)
    if native not in (object, tuple, list, dict, OrderedDict):
        return None
    read = native.items if issubclass(native, dict) else getattr(native, "__iter__", lambda _: ())
    try:
        attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
        return (*read(value),), (*attributes.items(),), (*[slot.__get__(value) for slot in slots],)
    except AttributeError:  # A slot is not set.
        return None


def from_parts(kind: type, parts: list[Any]) -> Any:
    """The inverse of `parts_of`. None of the class's own code runs."""
    (native, slots), (items, attributes, slot_values) = _layout(kind), parts
    made = tuple.__new__(kind, items) if native is tuple else native.__new__(kind)  # type: ignore[type-var]
    if native is list:
        list.extend(made, items)
    for key, item in items if issubclass(native, dict) else ():
        native.__setitem__(made, key, item)
    if attributes:
        object.__getattribute__(made, "__dict__").update(attributes)
    for slot, value in zip(slots, slot_values, strict=True):
        slot.__set__(made, value)
    return made
