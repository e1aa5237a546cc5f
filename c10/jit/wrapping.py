"""Wrapping a Module so that calling it calls a traced or compiled function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any


def is_module(value: Any) -> bool:
    return "c10.nn" in sys.modules and isinstance(value, sys.modules["c10.nn"].Module)


def wrap_module(module: Any, call: Any, rewrap: Callable[[Any], Any]) -> Any:
    """An instance of the module's class that shares its attributes, and so its parameters and mode.

    Calling it calls `call`, whose attributes it also shows. A copy is `rewrap(copy of module)`.
    """
    cls: Any = type(module)

    def missing(self: Any, name: str) -> Any:
        return getattr(module if name.startswith("_") or not hasattr(call, name) else call, name)

    members = {
        "__call__": staticmethod(call),
        "__getattr__": missing,
        "__reduce_ex__": lambda self, protocol: (rewrap, (module,)),
        "__module__": cls.__module__,
    }
    wrapper: Any = object.__new__(type(cls)(cls.__name__, (cls,), members))
    object.__setattr__(wrapper, "__dict__", vars(module))
    return wrapper
