"""Layers and losses as functions. Most are ops; this module adds those that need no kernel."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import c10
from c10 import Tensor
from c10.nn.attention import multi_head_attention_forward as multi_head_attention_forward
from c10.op.losses import chosen_reduction, reduced
from c10.op.table import NN, exported, ops

globals().update(exported(NN))
unfold, fold = ops.im2col, ops.col2im  # Tensor.unfold is another op.

if TYPE_CHECKING:
    from c10.nn._functions import *  # noqa: F403


def _reduced(op: str, losses: Tensor, reduction: str) -> Tensor:
    return reduced(losses, chosen_reduction(op, None, None, reduction))


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A relaxed sample of a categorical. With `hard` it is one-hot, with the relaxed gradient."""
    soft = ((logits - c10.empty_like(logits).exponential_().log()) / tau).softmax(dim)
    if not hard:
        return soft
    one_hot = c10.zeros_like(soft).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)
    return one_hot + (soft - soft.detach())


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-density of `target` under a normal; with `full`, its constant too."""
    variance = var if isinstance(var, Tensor) else input.new_tensor(var)
    if (variance < 0).any():
        raise ValueError("gaussian_nll_loss: expected variances of 0 or more, got a negative one")
    if variance.shape == input.shape[:-1] and input.dim():
        variance = variance.unsqueeze(-1)
    # Raised to `eps` in value only, so that the gradient can lift a variance that is too small.
    variance = variance + (variance.clamp(min=eps) - variance).detach()
    losses = (variance.log() + (input - target).square() / variance) / 2
    return _reduced("gaussian_nll_loss", losses + full * math.log(2 * math.pi) / 2, reduction)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """max(0, margin - target (input1 - input2))."""
    losses = (margin - target * (input1 - input2)).clamp(min=0)
    return _reduced("margin_ranking_loss", losses, reduction)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """1 - cosine where `target` is 1, and max(0, cosine - margin) where it is -1."""
    cosine = ops.cosine_similarity(input1, input2, -1)
    losses = (target == 1) * (1 - cosine) + (target == -1) * (cosine - margin).clamp(min=0)
    return _reduced("cosine_embedding_loss", losses, reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + distance to `positive` - distance to `negative`)."""
    near, far = (ops.pairwise_distance(anchor, other, p, eps) for other in (positive, negative))
    if swap:
        far = far.minimum(ops.pairwise_distance(positive, negative, p, eps))
    return _reduced("triplet_margin_loss", (margin + near - far).clamp(min=0), reduction)
