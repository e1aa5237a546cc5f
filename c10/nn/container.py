"""Modules that hold a list or a dict of modules or of parameters."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from c10 import Tensor
from c10.nn.module import Module
from c10.nn.parameter import Parameter


class _Container(Module):
    """Holds its items as submodules.

    Subclasses often give `append`, `__iter__` and the like a meaning of their own. So a method
    here calls another public one only where PyTorch's does, and otherwise works on the table.
    """

    def _item_names(self) -> dict[str, Any]:
        return self._modules

    def _items_by_name(self) -> dict[str, Any]:
        return self._modules

    def _store_item(self, name: str, item: Any) -> None:
        Module.add_module(self, name, item)

    def __len__(self) -> int:
        return len(self._item_names())


class _ParameterContainer(_Container):
    """Holds tensors as parameters, and anything else as an attribute."""

    def __init__(self) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_keys" not in state:  # Version 0.1 called them names, and PyTorch's list has a size.
            numbers = map(str, range(state.get("_size", len(self._parameters))))
            self._keys = vars(self).pop("_names", None) or dict.fromkeys(numbers)

    def _item_names(self) -> dict[str, Any]:
        return self._keys

    def _items_by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._keys}

    def _store_item(self, name: str, item: Any) -> None:
        plain_tensor = isinstance(item, Tensor) and not isinstance(item, Parameter)
        setattr(self, name, Parameter(item) if plain_tensor else item)
        self._keys[name] = None

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._keys.pop(name, None)

    def extra_repr(self) -> str:
        lines = []
        for name, item in self._items_by_name().items():
            text = f"Object of type: {type(item).__name__}"
            if isinstance(item, Tensor):
                size = "x".join(map(str, item.size()))
                text = f"Parameter containing: [{item.dtype} of size {size}]"
            lines.append(f"  ({name}): {text}")
        return "\n".join(lines)


def _position(items: _List, index: Any) -> int:
    count = len(items._item_names())
    if not -count <= operator.index(index) < count:
        raise IndexError(
            f"{type(items).__name__}: expected an index within {count} items, got {index}"
        )
    return operator.index(index) % count


def _listed(items: _List, more: Iterable[Any]) -> list[Any]:
    if isinstance(more, Tensor) or not isinstance(more, Iterable):
        raise TypeError(
            f"{type(items).__name__}: expected a list of items, got {type(more).__name__}"
        )
    return list(more)


def _renumber(items: _List, values: list[Any]) -> None:
    for name in list(items._item_names()):
        delattr(items, name)
    for place, value in enumerate(values):
        items._store_item(str(place), value)


class _List(_Container):
    """List operations over items named "0", "1", ..."""

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items_by_name().values())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self._items_by_name().values())[index])
        name = str(_position(self, index))  # add_module may have given the items other names
        return getattr(self, name if name in (names := self._item_names()) else [*names][index])

    def __setitem__(self, index: int, item: Any) -> None:
        self._store_item(list(self._item_names())[_position(self, index)], item)

    def __delitem__(self, index: int | slice) -> None:
        values = list(self._items_by_name().values())
        del values[index if isinstance(index, slice) else _position(self, index)]
        _renumber(self, values)

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def append(self, module: Any) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        for item in _listed(self, modules):
            self.append(item)
        return self

    def insert(self, index: int, module: Any) -> Self:
        values = list(self._items_by_name().values())
        values.insert(index, module)
        self._store_item(str(len(values) - 1), module)  # raises before anything has moved
        _renumber(self, values)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        item = self[key]
        del self[key]
        return item


def _add_modules(items: _List, modules: Iterable[Any]) -> None:
    for place, module in enumerate(_listed(items, modules), len(items._modules)):
        items.add_module(str(place), module)


class _Dict(_Container):
    """Dict operations over named items."""

    def __getitem__(self, key: str) -> Any:
        if key not in self._item_names():
            raise KeyError(key)
        return getattr(self, key)

    def __delitem__(self, key: str) -> None:
        if key not in self._item_names():
            raise KeyError(key)
        delattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._item_names())

    def __contains__(self, key: str) -> bool:
        return key in self._item_names()

    def keys(self) -> KeysView[str]:
        return self._item_names().keys()

    def values(self) -> ValuesView[Any]:
        return self._items_by_name().values()

    def items(self) -> ItemsView[str, Any]:
        return self._items_by_name().items()

    def pop(self, key: str) -> Any:
        item = self[key]
        del self[key]
        return item

    def clear(self) -> None:
        for key in list(self._item_names()):
            delattr(self, key)

    def update(self, modules: Any) -> None:
        for key, item in dict(modules).items():
            self[key] = item  # type: ignore[index]


class Sequential(_List):
    """Calls its modules one after another. An OrderedDict gives them names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            _add_modules(self, args)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(OrderedDict(list(self._modules.items())[index]))
        try:
            return [*self._modules.values()][index]
        except IndexError:
            return _position(self, index)  # which raises with the sizes

    def __iadd__(self, items: Iterable[Any]) -> Self:
        _add_modules(self, items)
        return self

    def insert(self, index: int, module: Any) -> Self:
        if not isinstance(module, Module):
            raise AssertionError(f"Sequential: expected a Module, got {type(module).__name__}")
        if index != len(self._modules):
            _position(self, index)
        return super().insert(index, module)

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Self:
        _renumber(self, list(self._modules.values()) * times)
        return self

    def forward(self, input: Any) -> Any:
        usual = type(self).__iter__ is _List.__iter__
        for module in self._modules.values() if usual else self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def extend(self, modules: Iterable[Any]) -> Self:
        _add_modules(self, modules)
        return self

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def __repr__(self) -> str:
        """A run of like modules is shown once."""
        lines, start = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            label = f"({start}-{start + count - 1}): {count} x" if count > 1 else f"({start}):"
            lines += f"{label} {text}".splitlines()
            start += count
        return "\n  ".join([f"{self._get_name()}(", *lines]) + "\n" * bool(lines) + ")"


class ModuleDict(_Dict):
    """A dict whose modules are registered, and are attributes too."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __setitem__(self, key: str, module: Module | None) -> None:
        self.add_module(key, module)


class ParameterList(_ParameterContainer, _List):
    """A list whose tensors are parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)

    def append(self, module: Any) -> Self:
        self._store_item(str(len(self)), module)
        return self


class ParameterDict(_ParameterContainer, _Dict):
    """A dict whose tensors are parameters. A plain dict is taken in sorted order."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def __setitem__(self, key: str, item: Any) -> None:
        self._store_item(key, item)

    def update(self, modules: Any) -> None:
        super().update(sorted(modules.items()) if type(modules) is dict else modules)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in self._keys else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        key = next(reversed(self._keys), "")
        return key, self.pop(key)

    def copy(self) -> ParameterDict:
        return ParameterDict(list(self.items()))

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        return ParameterDict([(key, default) for key in keys])

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)
