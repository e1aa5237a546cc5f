"""The private parts of `torch.optim.optimizer` that other people's optimisers call."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any

import c10
from c10.as_torch.devices import answering
from c10.as_torch.internals import _group_tensors_by_device_and_dtype
from c10.optim import SGD, Adam, Optimizer

_default_to_fused_or_foreach = answering((False, False))

Optimizer._group_tensors_by_device_and_dtype = staticmethod(_group_tensors_by_device_and_dtype)  # type: ignore[attr-defined]
# These check for a CUDA graph that is being captured, and wrap `step` for the profiler.
for _name in "_cuda_graph_capture_health_check", "_accelerator_graph_capture_health_check":
    setattr(Optimizer, _name, answering(None))
Optimizer._patch_step_function = answering(None)  # type: ignore[attr-defined]


def _use_grad_for_differentiable(step: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(step)
    def with_grad_mode(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        with c10.set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return with_grad_mode


def _get_value(x: Any) -> Any:
    return x.item() if isinstance(x, c10.Tensor) else x


def _get_scalar_dtype(is_fused: Any = None) -> c10.dtype:
    is_wide = not is_fused and c10.get_default_dtype() is c10.float64
    return c10.float64 if is_wide else c10.float32


def _step(kind: Any, params: Any, grads: Any, states: list[Any], settings: Any) -> None:
    """One step of a new optimiser, on aliases of `params` and with `states` as its own."""
    for scaling in "grad_scale", "found_inf":
        if settings.pop(scaling, None) is not None:
            raise NotImplementedError(f"{kind.__name__}: expected no {scaling}")
    for hint in "has_complex", "has_sparse_grad":
        settings.pop(hint, None)
    if aliases := [param.detach() for param in params]:
        optimizer = kind(aliases, **settings)
        for alias, grad, state in zip(aliases, grads, states, strict=True):
            alias.grad, optimizer.state[alias] = grad.detach(), state
        with c10.no_grad():
            optimizer._first_order_update(optimizer.param_groups[0])


def _adam(
    params: Any, grads: Any, exp_avgs: Any, exp_avg_sqs: Any, max_exp_avg_sqs: Any,
    state_steps: Any, *, beta1: float, beta2: float, **settings: Any,
) -> None:  # fmt: skip
    columns = {"step": state_steps, "exp_avg": exp_avgs, "exp_avg_sq": exp_avg_sqs}
    columns |= {"max_exp_avg_sq": max_exp_avg_sqs} if settings.get("amsgrad") else {}
    states = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    _step(Adam, params, grads, states, settings | {"betas": (beta1, beta2)})


def _sgd(params: Any, d_p_list: Any, momentum_buffer_list: Any, **settings: Any) -> None:
    states = [
        {"momentum_buffer": buffer} for buffer in momentum_buffer_list or [None] * len(params)
    ]
    _step(SGD, params, d_p_list, states, settings)
    if settings.get("momentum"):
        momentum_buffer_list[:] = [state["momentum_buffer"] for state in states]


updates = SimpleNamespace(
    adam=_adam,
    adamw=lambda *args, **kwargs: _adam(*args, decoupled_weight_decay=True, **kwargs),
    sgd=_sgd,
)
