"""Patches that last for one trace, and the names with which packages write their own `trace`."""

from __future__ import annotations

import functools as functools
from contextlib import ExitStack
from types import FunctionType as FunctionType
from typing import Any

from c10.nn import Module

_orig_module_call = Module.__call__


def _orig_module_getattr(module: Module, name: str) -> Any:
    from c10.as_torch.layers import _member

    return _member(module, name)


def compatibility(is_backward_compatible: bool) -> Any:
    return lambda function: function


class _Patcher(ExitStack):
    """Takes its patches back when it closes."""

    def patch(self, frame_dict: dict[str, Any], name: str, new_fn: Any) -> None:
        if name in frame_dict:
            self.callback(frame_dict.__setitem__, name, frame_dict[name])
        else:
            self.callback(frame_dict.pop, name)
        frame_dict[name] = new_fn

    def patch_method(self, cls: type, name: str, new_fn: Any, deduplicate: bool = True) -> None:
        if name in vars(cls):
            self.callback(setattr, cls, name, vars(cls)[name])
        else:
            self.callback(delattr, cls, name)
        setattr(cls, name, new_fn)
