"""Registers the thread pool with threadpoolctl, if and when the program imports that package."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # Before 3.2 it can't be extended.
        return
    from c10.cpu import pool  # threadpoolctl looks only among the libraries that are loaded

    class Controller(threadpoolctl.LibController):
        user_api = internal_api = "c10"
        filename_prefixes = ("_compiled.",)
        check_symbols = ("c10_thread_pool",)

        def get_num_threads(self) -> int:
            return pool.get_num_threads()

        def set_num_threads(self, threads: int) -> None:
            pool.set_num_threads(max(threads, 1))

        def get_version(self) -> str:
            return sys.modules["c10"].__version__

    threadpoolctl.register(Controller)


class _ImportWatcher:
    """Wraps the loader that other finders give for threadpoolctl, to register after it loads."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "threadpoolctl":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _RegisteringLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _RegisteringLoader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _register(module)


if "threadpoolctl" in sys.modules:
    _register(sys.modules["threadpoolctl"])
else:
    sys.meta_path.insert(0, _ImportWatcher())
