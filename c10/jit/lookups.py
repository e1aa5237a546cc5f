"""Hear which names `getattr` and its kin are given while a call is recorded.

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

# Called with the object, and the attribute's name, or None for `vars`.
Listener = Callable[[Any, Any], None]

ORIGINALS: dict[str, Any] = {f.__name__: f for f in (getattr, hasattr, setattr, delattr, vars)}
_listeners: dict[int, Listener] = {}  # by thread
_lock = threading.Lock()


def _locals_of(frame: FrameType) -> Any:
    """From 3.13 on, a function's `f_locals` writes through to it, while `vars()` is a copy."""
    names = frame.f_locals
    return dict(names) if type(names).__name__ == "FrameLocalsProxy" else names


def _wrapper(original: Any) -> Any:
    @wraps(original)
    def lookup(*args: Any) -> Any:
        if not args and original is ORIGINALS["vars"]:
            return _locals_of(sys._getframe(1))
        if args and (listener := _listeners.get(threading.get_ident())):
            listener(args[0], args[1] if len(args) > 1 else None)
        return original(*args)

    return lookup


WRAPPERS = {name: _wrapper(original) for name, original in ORIGINALS.items()}


def _replace(old: dict[str, Any], new: dict[str, Any]) -> None:
    namespace = builtins.__dict__
    namespace.update({name: new[name] for name in old if namespace.get(name) is old[name]})


def listen(listener: Listener) -> None:
    """Tell `listener` of this thread's lookups before they happen, until `stop_listening`."""
    with _lock:
        _listeners[threading.get_ident()] = listener
        _replace(ORIGINALS, WRAPPERS)


def stop_listening() -> None:
    with _lock:
        _listeners.pop(threading.get_ident(), None)
        if not _listeners:
            _replace(WRAPPERS, ORIGINALS)
