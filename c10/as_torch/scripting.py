"""TorchScript and `torch.compile`. Scripting changes nothing, so the code runs as Python."""

from __future__ import annotations

import sys
import typing
import weakref
from collections.abc import Callable
from contextlib import ContextDecorator, nullcontext
from types import SimpleNamespace, UnionType
from typing import Any

import c10
from c10.as_torch.devices import answering, for_all
from c10.as_torch.naming import move
from c10.jit.wrapping import is_module


def _unchanged(target: Any = None, *args: Any, **options: Any) -> Any:
    """A decorator, with or without options, that does nothing."""
    return target if callable(target) or isinstance(target, property | classmethod) else _unchanged


class _Unchanged(nullcontext[None], ContextDecorator):
    """The same, for what is a context manager too."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()


def compile(model: Any = None, *, disable: bool = False, **options: Any) -> Any:
    """`c10.compile`. The options choose among PyTorch's compilers, so they have no effect."""
    if model is None:
        return lambda model: compile(model, disable=disable)
    if disable:
        return model
    compiled: Any = c10.compile(model)
    if is_module(model):
        wrapper: Any = type(compiled)
        wrapper.__reduce_ex__ = lambda self, protocol: (compile, (model,))
    return compiled


move(compile, "torch")  # where PyTorch finds it, when it unpickles a compiled module


def _is_of_type(value: Any, kind: Any) -> bool:
    """`isinstance` for annotations such as `list[Tensor]` and `int | None`."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, tuple) or origin in (typing.Union, UnionType):
        return any(_is_of_type(value, part) for part in parts or kind)
    if kind is Any or not isinstance(value, origin or kind):
        return kind is Any
    if origin is dict:
        return all(_is_of_type(item, tuple[parts]) for item in value.items())  # type: ignore[valid-type]
    if origin is tuple and ... not in parts:
        return len(value) == len(parts) and all(map(_is_of_type, value, parts))
    return not parts or all(_is_of_type(item, parts[0]) for item in value)


scripted: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _script(obj: Any, *args: Any, **options: Any) -> Any:
    """The object itself. A module counts as a ScriptModule from now on."""
    if hasattr(obj, "_modules"):
        scripted[id(obj)] = obj
    return obj


def _trace(*args: Any, check_inputs: Any = None, check_tolerance: Any = None, **kwargs: Any) -> Any:
    """`c10.jit.trace`, which checks every replay and so needs no inputs to check with."""
    return c10.jit.trace(*args, **{key: kwargs[key] for key in kwargs if key[0] != "_"})


def _trace_module(mod: Any, inputs: dict[str, Any], *args: Any, **options: Any) -> Any:
    """Only `forward` is traced. The module's other methods run as Python."""
    if (example := inputs.get("forward")) is None:
        return _script(mod)
    is_named = options.get("example_inputs_is_kwarg")
    return c10.jit.trace(mod, **{"example_kwarg_inputs" if is_named else "example_inputs": example})


def _fork(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    from c10.as_torch.futures import completed

    return completed(func(*args, **kwargs))


class _OneOrSeveral:
    """The annotation `BroadcastingList2[int]`."""

    def __class_getitem__(cls, item: Any) -> Any:
        return item | list[item]


annotation_names = SimpleNamespace(
    **{name: getattr(typing, name) for name in typing.__all__},
    **for_all("BroadcastingList1 BroadcastingList2 BroadcastingList3", _OneOrSeveral),
)
jit = SimpleNamespace(
    **for_all(
        "script_if_tracing _script_if_tracing script_method interface export ignore unused "
        "freeze optimize_for_inference _overload _overload_method _copy_to_script_wrapper",
        _unchanged,
    ),
    # c10's tracer guards branches and sizes, so a program has nothing to avoid while it runs.
    is_scripting=answering(False),
    is_tracing=c10.onnx.is_in_onnx_export,  # Models then avoid branching on values.
    **for_all("optimized_execution fuser strict_fusion", _Unchanged),
    **for_all("set_fusion_strategy enable_onednn_fusion", answering(None)),
    annotate=lambda the_type, the_value: the_value,
    Attribute=lambda value, type: value,
    Final=typing.Final,
    script=_script,
    trace=_trace,
    trace_module=_trace_module,
    isinstance=_is_of_type,
    **for_all("fork _fork", _fork),
    **for_all("wait _wait", lambda future: future.wait()),
    Error=type("Error", (Exception,), {}),
    TracerWarning=type("TracerWarning", (Warning,), {}),
)
top_level = SimpleNamespace(compile=compile)
compiler = SimpleNamespace(
    **for_all(
        "disable allow_in_graph disallow_in_graph assume_constant_result nested_compile_region "
        "nonstrict_trace dont_skip_tracing",
        _unchanged,
    ),
    **for_all("is_compiling is_dynamo_compiling is_exporting", answering(False)),
    **for_all(
        "graph_break cudagraph_mark_step_begin reset mark_dynamic maybe_mark_dynamic mark_static "
        "mark_static_address get_eval_frame_callback",
        answering(None),
    ),
    compile=compile,
    set_stance=_Unchanged,
    substitute_in_graph=answering(_unchanged),
    is_dynamo_supported=answering(True),
    is_compile_supported=answering(False),  # Packages then keep to their eager code.
)
compiler_settings = SimpleNamespace(
    **for_all("cache_size_limit recompile_limit", 8),
    **for_all("accumulated_cache_size_limit accumulated_recompile_limit", 256),
    **for_all("suppress_errors capture_scalar_outputs disable verbose", False),
    patch=_Unchanged,
)
# Nothing is a wrapper for `__torch_dispatch__`, a fake tensor or under a dispatch mode.
dispatching = SimpleNamespace(
    **for_all("is_traceable_wrapper_subclass is_in_torch_dispatch_mode is_fake", answering(False)),
    **for_all("_get_current_dispatch_mode active_fake_mode detect_fake_mode", answering(None)),
)
# Packages register how their ops are written in ONNX. c10's exporter never calls those functions.
onnx = SimpleNamespace(
    register_custom_op_symbolic=answering(None),
    parse_args=answering(_unchanged),
)
wrapped: list[tuple[dict[str, Any], str]] = []  # a module's globals, and a name in them


def _wrap(fn_or_name: Any) -> Any:
    """Have fx's tracers record the calls of a global function, and not what it does."""
    wrapped.append((sys._getframe(1).f_globals, getattr(fn_or_name, "__name__", fn_or_name)))
    return fn_or_name


fx = SimpleNamespace(wrap=_wrap)
