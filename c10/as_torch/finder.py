"""The import hook, and the modules that it makes."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from c10.as_torch.paths import SOURCES

_ABSENT = object()


def _lacks(name: str) -> str:
    return f"c10, which stands in for PyTorch here, has no {name}"


def _load(source: str) -> Any:
    module, _, attribute = source.partition(":")
    loaded = import_module(module, __package__)
    return getattr(loaded, attribute) if attribute else loaded


_namespace = vars(ModuleType)["__dict__"].__get__  # a module's dict, without filling it


class Facade(ModuleType):
    """A PyTorch module. It takes each name from its sources when that is first asked for."""

    _sources: list[Any]

    def _from_sources(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            return _ABSENT
        found = (getattr(source, name, _ABSENT) for source in self._sources)
        return next((value for value in found if value is not _ABSENT), _ABSENT)

    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if name == "__all__":
            return [name for name in dir(self) if name[0] != "_" and hasattr(self, name)]
        if path in SOURCES:
            try:
                import_module(path)
            except ImportError as error:
                raise AttributeError(f"{_lacks(path)}: {error}") from error
            return _namespace(self)[name]
        if (value := self._from_sources(name)) is _ABSENT:
            raise AttributeError(_lacks(path))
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
        # As in PyTorch, `nn.utils.weight_norm` stays a function when its module is imported.
        if isinstance(value, Facade) and callable(function := self._from_sources(name)):
            value = function
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        paths = (path.rpartition(".") for path in SOURCES)
        children = [child for parent, _, child in paths if parent == self.__name__]
        return sorted({*_namespace(self), *children}.union(*map(dir, self._sources)))


class Finder:
    """Answers every import under `torch`, so that no part of a real PyTorch gets in."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in SOURCES:
            spec = ModuleSpec(name, self, origin=__file__, is_package=True)  # type: ignore[arg-type]
            spec.has_location = True
            return spec
        # `importlib.util.find_spec` must answer None, but an import should say why it failed.
        if name.startswith("torch.") and sys._getframe(2).f_code.co_name != "find_spec":
            raise ModuleNotFoundError(_lacks(name), name=name)
        return None

    def create_module(self, spec: ModuleSpec) -> Facade:
        facade = Facade(spec.name, "PyTorch's names for c10.")
        _namespace(facade)["_sources"] = []
        return facade

    def exec_module(self, module: Facade) -> None:
        module._sources += map(_load, SOURCES[module.__name__])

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
