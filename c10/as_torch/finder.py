"""The import hook, and the modules that it makes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from c10.as_torch.missing import lacks
from c10.as_torch.naming import rename_contents
from c10.as_torch.paths import NAMED_AS_FUNCTIONS, REEXPORTED, SOURCES, counterpart
from c10.as_torch.unsupported import is_unsupported_module, is_unsupported_package, unsupported

_ABSENT = object()
_namespace = vars(ModuleType)["__dict__"].__get__  # a module's dict, without filling it
# What c10's modules held before a patch. In PyTorch, patching `nn.Linear` leaves
# `nn.modules.linear.Linear` alone, and here both take the name from `c10.nn`.
_unpatched: dict[tuple[int, str], Any] = {}


def _sources(path: str) -> Iterator[Any]:
    """The namespaces behind a module. Each is imported only when the earlier ones lack a name."""
    for source in filter(None, (*SOURCES.get(path, ()), counterpart(path))):
        module, _, attribute = source.partition(":")
        loaded = import_module(module, __package__)
        yield getattr(loaded, attribute) if attribute else loaded


def _supplied(path: str, name: str) -> Any:
    if name.startswith("__") and name != "__version__":
        return _ABSENT
    for source in _sources(path):
        if (value := getattr(source, name, _ABSENT)) is not _ABSENT:
            return _unpatched.get((id(source), name), value)
    for start, places in REEXPORTED.items():
        if name in places and path.startswith(start) and not is_unsupported_module(path):
            module, _, attribute = places[name].partition(":")
            return getattr(import_module(module), attribute) if attribute else import_module(module)
    return _ABSENT


def _names_of(source: Any) -> Iterator[str]:
    """A source's names, without what a module of c10's imports from elsewhere for itself."""
    imported = vars(source) if getattr(source, "__name__", "").startswith("c10") else {}
    for name in dir(source):
        value = imported.get(name)
        origin = value.__name__ if type(value) is ModuleType else getattr(value, "__module__", None)
        if name[:2] != "__" and (origin or "c10").startswith(("c10", "torch")):
            yield name


class Facade(ModuleType):
    """A PyTorch module. It takes each name from its sources when that is first asked for."""

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if name == "__all__":
            found = vars(self).items()
            return [key for key, value in found if key[0] != "_" and type(value) is not ModuleType]
        is_listed = path in SOURCES or is_unsupported_package(path)
        value = _ABSENT if is_listed else _supplied(self.__name__, name)
        if is_listed or ((value is _ABSENT or type(value) is ModuleType) and counterpart(path)):
            try:
                setattr(self, name, import_module(path))
            except ImportError as error:
                raise AttributeError(f"{lacks(path)}: {error}") from error
            return _namespace(self)[name]
        if value is _ABSENT:
            if name.startswith("__") and name.endswith("__"):
                raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
            if (value := unsupported(self.__name__, name)) is None:
                raise AttributeError(lacks(path))
        if type(value) is not int:  # such as `forward_ad._current_level`, which changes
            _namespace(self)[name] = value
        return value

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """`vars(module)` holds every public name, as programs look classes up in it."""
        for name in dir(self):
            if name[0] != "_" and f"{self.__name__}.{name}" not in SOURCES:
                hasattr(self, name)
        return _namespace(self)

    def __setattr__(self, name: str, value: Any) -> None:
        """A patch is written through to c10's module, whose own code then sees it."""
        if isinstance(value, Facade):
            # As in PyTorch, `nn.utils.weight_norm` stays a function when its module is imported.
            if value.__name__ in NAMED_AS_FUNCTIONS:
                value = _supplied(self.__name__, name)
        elif not name.startswith("__") and (source := counterpart(self.__name__)):
            own = import_module(source)
            # A name from another source may wrap c10's, and would then call itself.
            if (before := getattr(self, name, None)) is getattr(own, name, _ABSENT):
                _unpatched.setdefault((id(own), name), before)
                setattr(own, name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        setattr(self, name, _supplied(self.__name__, name))  # takes a patch back from c10
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        paths = (path.rpartition(".") for path in SOURCES)
        children = [child for parent, _, child in paths if parent == self.__name__]
        supplied = (name for source in _sources(self.__name__) for name in _names_of(source))
        return sorted({*_namespace(self), *children, *supplied})


class Finder:
    """Answers every import under `torch`, so that no part of a real PyTorch gets in."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in ("torch", "functorch"):
            return None
        # `importlib.util.find_spec` is a test for a feature, which must answer None.
        is_test = sys._getframe(2).f_code.co_name == "find_spec"
        if name in SOURCES or counterpart(name) or (is_unsupported_module(name) and not is_test):
            spec = ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]
            spec.has_location = True
            return spec
        if is_test:
            return None
        raise ModuleNotFoundError(lacks(name), name=name)

    def create_module(self, spec: ModuleSpec) -> Facade:
        return Facade(spec.name, "PyTorch's names for c10.")

    def exec_module(self, module: Facade) -> None:
        next(_sources(module.__name__), None)  # An optional dependency is missed here.
        rename_contents(module.__name__)

    def find_distributions(self, context: Any) -> list[Any]:
        """Let `importlib.metadata.version("torch")` agree with `torch.__version__`."""
        from importlib.metadata import Distribution

        from c10.as_torch.version import METADATA

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return METADATA if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        return [StandIn()] if context.name == "torch" else []
