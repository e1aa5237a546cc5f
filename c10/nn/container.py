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
    """Holds its items as submodules."""

    @property
    def _items(self) -> dict[str, Any]:
        return self._modules

    @property
    def _keys(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._keys)


class _ParameterContainer(_Container):
    """Holds tensors as parameters, and anything else as an attribute."""

    def __init__(self) -> None:
        super().__init__()
        self._names: dict[str, None] = {}

    @property
    def _keys(self) -> dict[str, Any]:
        return self._names

    @property
    def _items(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def _put(self, name: str, item: Any) -> None:
        plain_tensor = isinstance(item, Tensor) and not isinstance(item, Parameter)
        setattr(self, name, Parameter(item) if plain_tensor else item)
        self._names[name] = None

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._names.pop(name, None)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({name}): Parameter containing: [{param.dtype} of size {tuple(param.shape)}]"
            for name, param in self.named_parameters(recurse=False)
        )


class _List(_Container):
    """List operations over items named "0", "1", ..."""

    def _position(self, index: Any) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(
                f"{self._get_name()}: expected an index within {len(self)} items, got {index}"
            )
        return operator.index(index)

    def _refill(self, items: list[Any]) -> None:
        for name in list(self._items):
            delattr(self, name)
        self.extend(items)

    def _sliced(self, index: slice) -> Any:
        return type(self)(list(self)[index])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._sliced(index)
        try:
            return getattr(self, [*self._keys][index])
        except IndexError:
            return self._position(index)

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items)[self._position(index)], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index if isinstance(index, slice) else self._position(index)]
        self._refill(items)

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def append(self, module: Any) -> Self:
        self._put(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Self:
        if isinstance(modules, Tensor) or not isinstance(modules, Iterable):
            raise TypeError(
                f"{self._get_name()}: expected a list of items, got {type(modules).__name__}"
            )
        for item in list(modules):
            self.append(item)
        return self

    def insert(self, index: int, module: Any) -> Self:
        *items, checked = self.append(module)
        items.insert(index, checked)
        self._refill(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        item = self[key]
        del self[key]
        return item


class _Dict(_Container):
    """Dict operations over named items."""

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        item = self[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, modules: Any) -> None:
        for key, item in dict(modules).items():
            self[key] = item


class Sequential(_List):
    """Calls its modules one after another. An OrderedDict gives them names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            for name, module in args[0].items():
                self.add_module(name, module)
        else:
            self.extend(args)

    def _sliced(self, index: slice) -> Sequential:
        return type(self)(OrderedDict(list(self._modules.items())[index]))

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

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
        self.update(() if modules is None else modules)


class ParameterList(_ParameterContainer, _List):
    """A list whose tensors are parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_ParameterContainer, _Dict):
    """A dict whose tensors are parameters. A plain dict is taken in sorted order."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, modules: Any) -> None:
        super().update(sorted(modules.items()) if type(modules) is dict else modules)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in self._keys else default
