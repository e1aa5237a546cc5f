"""`c10.compile`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from c10.jit.wrapping import is_module, wrap_module
from c10.lazy.deferring import Compiled

# Below this, no fusion earns back the cost of queueing its ops.
MIN_ELEMENTS = 1 << 15


def compile(model: Callable[..., Any] | None = None, *, min_elements: int | None = None) -> Any:
    """A function or Module that gives what `model` gives, with its large ops fused.

    The Python runs on every call, so any function is safe. Ops on `min_elements` or more wait
    until their results are needed. By default that is 32768, and a function that gains nothing by
    it mostly runs as it is. Without `model`, a decorator.
    """
    if min_elements is not None and operator.index(min_elements) < 0:
        raise ValueError(f"compile: expected min_elements of zero or more, got {min_elements}")
    again = partial(compile, min_elements=min_elements)
    if model is None:
        return again
    if not callable(model):
        raise TypeError(f"compile: expected a function or a Module, got {type(model).__name__}")
    compiled = Compiled(
        model, MIN_ELEMENTS if min_elements is None else min_elements, min_elements is None
    )
    if is_module(model):
        return wrap_module(model, compiled, again)
    return update_wrapper(compiled, model, updated=())
