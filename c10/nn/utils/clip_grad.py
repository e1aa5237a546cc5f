"""Limiting gradients before an update."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import c10
from c10 import Tensor

Tensors: TypeAlias = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [param.grad for param in _listed(parameters) if param.grad is not None]


def _norm(tensor: Tensor, order: float) -> Tensor:
    return tensor.norm(order, dtype=c10.float32) if tensor.itemsize < 4 else tensor.norm(order)


@c10.no_grad()
def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the elements of `tensors`, as one vector. For 16-bit ones it is float32."""
    order = float(norm_type)
    norms = [_norm(tensor, order) for tensor in _listed(tensors)] or [c10.zeros(())]
    device = norms[0].device
    total = c10.stack([n if n.device == device else n.to(device) for n in norms]).norm(order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"get_total_norm: expected a finite norm, got {total.item()}")
    return total


@c10.no_grad()
def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale the gradients down by max_norm / total_norm, if that is below one."""
    scale = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
    for grad in _gradients(parameters):
        if grad.itemsize < 4:  # the scale may be too small for float16
            grad.copy_(grad.float() * scale.to(grad.device))
        else:
            grad.mul_(scale if scale.device == grad.device else scale.to(grad.device))


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients to a joint norm of at most `max_norm`. Returns the norm they had."""
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


@c10.no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of the gradients to within `clip_value` of zero."""
    for grad in _gradients(parameters):
        grad.clamp_(-clip_value, clip_value)
