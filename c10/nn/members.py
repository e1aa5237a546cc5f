"""The tables of a Module's parameters, buffers and submodules.

Note [Members are plain attributes]
A member lives both in its table and in the module's `__dict__`, so `self.weight` costs what any
attribute does and Module needs no `__getattr__`. Programs also write the tables directly
(`module._parameters[name] = ...`), so it is the table that keeps the two in step. It refers to
its module weakly: a module in a cycle would hold its weights until the collector ran.

PyTorch's Module finds members in `__getattr__`, and a subclass can override that to see each read,
as Pyro's does. So under `as_torch` the members of such a subclass stay out of `__dict__`.
"""

from __future__ import annotations

import weakref
from typing import Any


class Members(dict[str, Any]):
    """A dict whose entries are also attributes of `owner`."""

    __slots__ = ("_owner",)
    usual_getattr: Any = None  # the `__getattr__` that as_torch gives Module

    def __init__(self, owner: object) -> None:
        self._owner = weakref.ref(owner)

    def belongs_to(self, module: object) -> bool:
        return (owner := self._owner()) is not None and owner.__dict__ is module.__dict__

    def _attributes(self) -> dict[str, Any]:
        owner, usual = self._owner(), Members.usual_getattr
        if owner is None or (usual and type(owner).__getattr__ is not usual):  # type: ignore[attr-defined]
            return {}
        return owner.__dict__

    def show_again(self) -> None:
        """The owner's class has changed, and with it perhaps where the members belong."""
        for name, value in self.items():
            if vars(self._owner()).get(name, value) is value:
                vars(self._owner()).pop(name, None)
                self._attributes()[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self._attributes()[name] = value

    def __delitem__(self, name: str) -> None:
        # A program may have put something else in `__dict__`, to stand in for the member.
        if (attributes := self._attributes()).get(name, self) is super().pop(name):
            del attributes[name]

    def pop(self, name: str, *default: Any) -> Any:
        if name not in self:
            return super().pop(name, *default)
        value = self[name]
        del self[name]
        return value

    def popitem(self) -> tuple[str, Any]:
        name = next(reversed(self), "")
        return name, self.pop(name)

    def setdefault(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self[name] = default
        return self[name]

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def clear(self) -> None:
        for name in list(self):
            del self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy belongs to no module."""
        return dict, (dict(self),)
