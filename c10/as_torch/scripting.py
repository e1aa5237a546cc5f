"""TorchScript and `torch.compile`. Scripting changes nothing, so the code runs as Python."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Final

import c10
from c10.as_torch.devices import answering


def _unchanged(target: Any = None, *args: Any, **options: Any) -> Any:
    """A decorator, with or without options, that does nothing."""
    return target if callable(target) else _unchanged


def compile(model: Any = None, *, disable: bool = False, **options: Any) -> Any:
    """`c10.compile`. The options choose among PyTorch's compilers, so they have no effect."""
    if model is None:
        return lambda model: compile(model, disable=disable)
    return model if disable else c10.compile(model)


jit = SimpleNamespace(
    **dict.fromkeys(["script", "script_if_tracing", "script_method", "interface"], _unchanged),
    **dict.fromkeys(["export", "ignore", "unused", "freeze", "optimize_for_inference"], _unchanged),
    is_scripting=answering(False),
    annotate=lambda the_type, the_value: the_value,
    Attribute=lambda value, type: value,
    Final=Final,
)
top_level = SimpleNamespace(compile=compile)
compiler = SimpleNamespace(
    compile=compile,
    disable=_unchanged,
    allow_in_graph=_unchanged,
    assume_constant_result=_unchanged,
    is_compiling=answering(False),
    is_dynamo_compiling=answering(False),
    is_exporting=answering(False),
    graph_break=answering(None),
    cudagraph_mark_step_begin=answering(None),
    reset=answering(None),
)
# Many scripts import torch.onnx at the top, though they export only when asked to.
onnx = SimpleNamespace(is_in_onnx_export=answering(False))
