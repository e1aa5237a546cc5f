"""The names of PyTorch's autograd engine that packages call, over `c10.autograd.graph`."""

from __future__ import annotations

import threading
from types import SimpleNamespace
from typing import Any

import c10
from c10.as_torch.profiling import _profiler_enabled as _profiler_enabled
from c10.as_torch.profiling import kineto_available as kineto_available
from c10.autograd import forward_ad, graph, packing
from c10.autograd.engine import running_pass
from c10.autograd.grad_fn import SavedTensor as SavedTensor
from c10.autograd.grad_fn import class_named, shown
from c10.autograd.tangents import without_tangents

_thread = threading.local()


def is_multithreading_enabled() -> bool:
    return getattr(_thread, "is_enabled", True)


class set_multithreading_enabled:
    """Changes nothing but the flag: a backward pass always runs on the thread that calls it."""

    def __init__(self, mode: bool) -> None:
        self.outer, _thread.is_enabled = is_multithreading_enabled(), mode

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _thread.is_enabled = self.outer


def _is_checkpoint_valid() -> bool:
    return (run := running_pass()) is None or run.targets is None


def _will_engine_execute_node(node: Any) -> bool:
    if (run := running_pass()) is None or not isinstance(node, graph.Node):
        raise RuntimeError("_will_engine_execute_node: expected a grad_fn, during a backward pass")
    if not run.accumulate and node._node in run.targets and not node.next_functions:
        raise RuntimeError("_will_engine_execute_node: expected no leaf that grad() is asked for")
    return run.reaches(node._node)


class _set_fwd_grad_enabled:
    """Have ops ignore the tangents of the open levels, or not, from now on or for a block."""

    def __init__(self, mode: bool) -> None:
        self.outer = _ForwardAD._is_fwd_grad_enabled()
        if self.outer and not mode:
            vars(_thread).setdefault("hiding", without_tangents()).__enter__()
        elif mode and not self.outer:
            vars(_thread).pop("hiding").__exit__()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _set_fwd_grad_enabled(self.outer)


class _ForwardAD:
    _set_fwd_grad_enabled = _set_fwd_grad_enabled

    @staticmethod
    def _is_fwd_grad_enabled() -> bool:
        return not hasattr(_thread, "hiding")

    @property
    def _current_level(self) -> int:
        return -1 if (level := forward_ad._current()) is None else level


forward_mode = _ForwardAD()
extension = SimpleNamespace(
    _current_graph_task_id=lambda: getattr(running_pass(), "id", -1),
    _current_autograd_node=lambda: (
        (run := running_pass()) and (node := run.running_node()) and shown(node)
    ),
    _will_engine_execute_node=_will_engine_execute_node,
    _functions=SimpleNamespace(AccumulateGrad=class_named("AccumulateGrad")),
    _set_fwd_grad_enabled=_set_fwd_grad_enabled,
    is_grad_enabled=c10.is_grad_enabled,
)
extension_autograd = SimpleNamespace(
    SavedTensor=SavedTensor,
    _saved_tensors_hooks_is_enabled=lambda: packing._thread.refusal is None,
    _get_current_graph_task_keep_graph=lambda: getattr(running_pass(), "retain_graph", True),
)
