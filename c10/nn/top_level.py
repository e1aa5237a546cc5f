"""Layers that PyTorch also has at its top level, with their parameters in another order."""

from __future__ import annotations

from collections.abc import Callable

from c10 import Tensor
from c10.op.table import ops


def _affine_first(name: str) -> Callable[..., Tensor]:
    def norm(
        input: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
        cudnn_enabled: bool,
    ) -> Tensor:
        op = getattr(ops, name)
        return op(input, running_mean, running_var, weight, bias, training, momentum, eps)

    norm.__name__ = norm.__qualname__ = name
    norm.__doc__ = f"`nn.functional.{name}`, with the weight and bias first."
    return norm


batch_norm, instance_norm = _affine_first("batch_norm"), _affine_first("instance_norm")


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`nn.functional.embedding`, with the weight first. A `padding_idx` of -1 means none."""
    padding = None if padding_idx < 0 else padding_idx
    return ops.embedding(
        indices, weight, padding, scale_grad_by_freq=scale_grad_by_freq, sparse=sparse
    )
