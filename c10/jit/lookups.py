"""Hear what `getattr` and its kin, and `id`, are given while a call is recorded.

No hook of Python's shows the arguments of a C function. Without them, one `hasattr(x, "shape")`
would make every attribute of every object count. So while any recording that uses these builtins
is under way they are replaced by wrappers, which only pass the call on in other threads.
"""

from __future__ import annotations

import builtins
import sys
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

# Called with the object, and the attribute's name, or None for `vars` and `id`.
Listener = Callable[[Any, Any], None]

_lock = threading.Lock()


def _locals_of(frame: FrameType) -> Any:
    """From 3.13 on, a function's `f_locals` writes through to it, while `vars()` is a copy."""
    names = frame.f_locals
    return dict(names) if type(names).__name__ == "FrameLocalsProxy" else names


class Builtins:
    """Some builtins that are replaced together."""

    def __init__(self, *functions: Any) -> None:
        self._listeners: dict[int, Listener] = {}  # by thread
        self.originals = {function.__name__: function for function in functions}
        self.wrappers = {name: self._wrapper(each) for name, each in self.originals.items()}

    def _wrapper(self, original: Any) -> Any:
        listeners = self._listeners

        @wraps(original)
        def lookup(*args: Any) -> Any:
            if not args and original.__name__ == "vars":
                return _locals_of(sys._getframe(1))
            if args and (listener := listeners.get(threading.get_ident())):
                listener(args[0], args[1] if len(args) > 1 else None)
            return original(*args)

        return lookup

    def listen(self, listener: Listener) -> None:
        """Tell `listener` of this thread's calls before they happen, until `stop_listening`."""
        with _lock:
            self._listeners[threading.get_ident()] = listener
            _replace(self.originals, self.wrappers)

    def stop_listening(self) -> None:
        with _lock:
            self._listeners.pop(threading.get_ident(), None)
            if not self._listeners:
                _replace(self.wrappers, self.originals)


def _replace(old: dict[str, Any], new: dict[str, Any]) -> None:
    namespace = builtins.__dict__
    namespace.update({name: new[name] for name in old if namespace.get(name) is old[name]})


ATTRIBUTES = Builtins(getattr, hasattr, setattr, delattr, vars)
IDENTITY = Builtins(id)  # apart from those, since the tracer itself calls it so often
