"""Layers and losses as functions. Most are ops; this module adds those that need no kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import c10
from c10 import Tensor
from c10.guts.overriding import Overridable
from c10.nn.attention import multi_head_attention_forward as multi_head_attention_forward
from c10.op.create.random import widest_float
from c10.op.nn.loss import check_broadcasts_to, chosen_reduction, reduced
from c10.op.random import follows_pytorch
from c10.op.reduce.scaling import widened
from c10.op.table import NN, exported, on_first_use, ops

globals().update(exported(NN))
# Tensor.unfold is another op.
on_first_use(globals(), {"unfold": "c10.op.nn.conv:im2col", "fold": "c10.op.nn.conv:col2im"}, NN)

if TYPE_CHECKING:
    from c10.nn._functions import *  # noqa: F403

    unfold, fold = ops.im2col, ops.col2im


def _reduced(op: str, losses: Tensor, *how: Any) -> Tensor:
    """`how` is `size_average`, `reduce` and `reduction`."""
    return reduced(losses, chosen_reduction(op, *how))


def _check_same_dims(op: str, *tensors: Tensor) -> None:
    """Broadcasting a vector against a column would pair every sample with every other."""
    if len({tensor.dim() for tensor in tensors}) > 1:
        shapes = [tuple(tensor.shape) for tensor in tensors]
        raise RuntimeError(f"{op}: expected tensors of one number of dimensions, got {shapes}")


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A relaxed sample of a categorical. With `hard` it is one-hot, with the relaxed gradient."""
    wide = widened(logits)  # In 16 bits the noise would tie, and the first category would win.
    noisy = (wide - wide.new_empty(wide.shape).exponential_().log()) / tau
    soft = noisy.softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    one_hot = c10.zeros_like(soft).scatter_(dim, noisy.argmax(dim, keepdim=True), 1.0)
    return one_hot + (soft - soft.detach())


def _alpha_drop(input: Tensor, shape: Any, p: float, inplace: bool) -> Tensor:
    least = -1.7580993408473766
    if follows_pytorch(None, input.device):
        room = c10.empty_like(input) if shape == input.shape else input.new_empty(shape)
        dropped = room.bernoulli_(1 - p) == 0
    else:
        dropped = input.new_empty(shape).bernoulli_(p).bool()
    result = (input.masked_fill(dropped, least) - least * p) * (
        (1 - p) * (1 + p * least**2)
    ) ** -0.5
    return input.copy_(result) if inplace else result


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Set elements to SELU's least value, then restore a mean of 0 and a variance of 1."""
    if not training or p in (0, 1):
        return ops.dropout(input, p, training, inplace)
    return _alpha_drop(input, input.shape, p, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of an (N, C, ...) input."""
    if not training or p in (0, 1):
        return ops.dropout(input, p, training, inplace)
    if input.dim() < 2:
        raise RuntimeError(
            f"feature_alpha_dropout: expected 2 or more dimensions, got {input.dim()}"
        )
    return _alpha_drop(input, (*input.shape[:2], *[1] * (input.dim() - 2)), p, inplace)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """input / (k + alpha * the mean square over `size` neighbouring channels) ** beta."""
    if input.dim() < 3:
        raise ValueError(f"local_response_norm: expected 3 or more dimensions, got {input.dim()}")
    if not input.numel():
        return input
    x = input.to(c10.promote_types(input.dtype, widest_float(input)))  # keeps the squares in range
    squares = ops.pad(x.square(), (0, 0) * (input.dim() - 2) + (size // 2, (size - 1) // 2))
    result = x / (k + alpha * squares.unfold(1, size, 1).mean(-1)) ** beta
    return result.to(c10.result_type(input, 1.0))


def _check_offsets(offsets: Tensor, length: int, include_last: bool) -> None:
    if offsets.dim() != 1 or offsets.is_floating_point() or len(offsets) < include_last:
        raise ValueError(
            "embedding_bag: expected a vector of integer offsets, "
            f"got {offsets.dtype} of shape {tuple(offsets.shape)}"
        )
    sizes = offsets.diff(append=offsets.new_full((1,), length))
    if not offsets.is_meta and (offsets[:1].any() | (sizes < 0).any()):
        raise RuntimeError(
            f"embedding_bag: expected offsets that start at 0 and rise to at most {length}, "
            f"got {offsets}"
        )


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag.

    A bag is a row of a matrix of indices, or the stretch of a vector from one offset to the next.
    """
    if input.is_floating_point() and weight.dtype is c10.int64:  # PyTorch's earlier order
        input, weight = weight, input
    if input.dim() != (2 if offsets is None else 1) or mode not in ("sum", "mean", "max"):
        raise ValueError(
            "embedding_bag: expected a matrix, or a vector with offsets, and a mode of sum, mean "
            f"or max, got shape {tuple(input.shape)} and {mode!r}"
        )
    if per_sample_weights is not None and mode != "sum":
        raise NotImplementedError(f"embedding_bag: expected mode 'sum' with weights, got {mode!r}")
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        raise ValueError(
            f"embedding_bag: expected a weight for each index, {tuple(input.shape)}, "
            f"got {tuple(per_sample_weights.shape)}"
        )
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise RuntimeError(
            f"embedding_bag: expected padding_idx within {len(weight)} rows, got {padding_idx}"
        )
    if offsets is not None:
        _check_offsets(offsets, len(input), include_last_offset)
    places = c10.arange(input.numel(), device=input.device)
    if offsets is None:
        count, bags = len(input), places // max(input.shape[1], 1)
    else:
        count = len(offsets) - include_last_offset
        bags = c10.searchsorted(offsets.long(), places, right=True) - 1
    input = input.flatten()
    rows = ops.embedding(input, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    # Padding, and what follows the last offset, go to one more bag, which is dropped.
    if padding_idx is not None:
        bags = bags.masked_fill(input == padding_idx % len(weight), count)
    rows = widened(rows)
    totals = rows.new_zeros(count + 1, weight.shape[1])
    if mode == "max":
        spread = bags[:, None].expand_as(rows)
        # The gradient goes to the first of the largest, where scatter_reduce would share it.
        most = totals.scatter_reduce(0, spread, rows.detach(), "amax", include_self=False)
        found = places[:, None].where((rows == most[bags]) | rows.isnan(), len(rows))
        first = places.new_full(totals.shape, len(rows)).scatter_reduce(0, spread, found, "amin")
        totals = c10.cat([rows, totals[:1]]).gather(0, first)  # An empty bag gets zeros.
    else:
        totals = totals.index_add(0, bags, rows)
    if mode == "mean":
        sizes = bags.new_zeros(count + 1).index_add(0, bags, c10.ones_like(bags))
        totals = totals / sizes.clamp(min=1)[:, None]
    return totals[:count].to(weight.dtype)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`cross_entropy` of the logits that a (classes, ..., features) weight makes of the input.

    With `LinearCrossEntropyOptions`, it holds the logits of only some rows at a time.
    """
    shape = linear_weight.shape[:-1]
    if not shape or input.dim() not in ((1, 2) if len(shape) == 1 else (2,)):
        raise RuntimeError(
            "linear_cross_entropy: expected an input (N, D) and a weight (C, ..., D), "
            f"got {tuple(input.shape)} and {tuple(linear_weight.shape)}"
        )
    ignored = -100 if ignore_index is None else ignore_index
    bias = None if linear_bias is None else linear_bias.flatten()
    parameters = linear_weight.flatten(0, -2), bias, weight

    def loss(reduction: str, rows: Tensor, target: Tensor, *parameters: Any) -> Tensor:
        logits = ops.linear(rows, *parameters[:2]).unflatten(-1, shape)
        return ops.cross_entropy(
            logits, target, parameters[2], ignore_index=ignored, reduction=reduction,
            label_smoothing=label_smoothing,
        )  # fmt: skip

    if options is None or input.dim() == 1 or not target.dim() or len(target) != len(input):
        return loss(reduction, input, target, *parameters)
    from c10.nn.chunked_loss import in_chunks

    return in_chunks(loss, options, ignored, reduction, input, target, *parameters)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate - target log(rate); with `full`, plus Stirling's estimate of log(target!)."""
    input = input.to(c10.result_type(input, 1.0))
    rate, log_rate = (input.exp(), input) if log_input else (input, (widened(input) + eps).log())
    losses = rate - ops.mul_no_nan(log_rate, target).to(c10.result_type(rate, target))
    if full:
        n = target.clamp(min=1)
        losses = losses + (n * n.log() - n + (2 * math.pi * n).log() / 2) * (target > 1)
    return _reduced("poisson_nll_loss", losses, size_average, reduce, reduction)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(-target input))."""
    check_broadcasts_to("soft_margin_loss", "target", target, input)
    return _reduced(
        "soft_margin_loss", -ops.logsigmoid(target * input), size_average, reduce, reduction
    )


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the last dimension first."""
    losses = ops.binary_cross_entropy_with_logits(input, target, weight, reduction="none")
    return _reduced("multilabel_soft_margin_loss", losses.mean(-1), size_average, reduce, reduction)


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
    stretched = [
        size for size, own in zip(variance.shape, input.shape, strict=False) if size != own
    ]
    if isinstance(var, Tensor) and (variance.dim() != input.dim() or stretched not in ([], [1])):
        raise ValueError(
            f"gaussian_nll_loss: expected variances of shape {tuple(input.shape)}, or with one "
            f"size of 1, or without the last dimension, got {tuple(var.shape)}"
        )
    # Raised to `eps` in value only, so that the gradient can lift a variance that is too small.
    variance = variance + (variance.clamp(min=eps) - variance).detach()
    losses = (variance.log() + (input - target) * ((input - target) / variance)) / 2
    return _reduced(
        "gaussian_nll_loss", losses + full * math.log(2 * math.pi) / 2, None, None, reduction
    )


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - target (input1 - input2))."""
    _check_same_dims("margin_ranking_loss", input1, input2, target)
    losses = (-target * (input1 - input2) + margin).clamp(min=0)
    return _reduced("margin_ranking_loss", losses, size_average, reduce, reduction)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 - cosine where `target` is 1, and max(0, cosine - margin) where it is -1."""
    if target.dim() > 1 or not input1.dim() == input2.dim() == target.dim() + 1:
        raise RuntimeError(
            "cosine_embedding_loss: expected inputs (N, D) and a target (N), or without N, got "
            f"{tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(target.shape)}"
        )
    cosine = ops.cosine_similarity(input1.to(c10.result_type(input1, 1.0)), input2, -1)
    losses = (target == 1) * (1 - cosine) + (target == -1) * (cosine - margin).clamp(min=0)
    return _reduced("cosine_embedding_loss", losses, size_average, reduce, reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + distance to `positive` - distance to `negative`)."""
    distance = partial(ops.pairwise_distance, p=p, eps=eps)
    losses = _triplet("triplet_margin_loss", anchor, positive, negative, distance, margin, swap)
    return _reduced("triplet_margin_loss", losses, size_average, reduce, reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with any distance."""
    op = "triplet_margin_with_distance_loss"
    distance = ops.pairwise_distance if distance_function is None else distance_function
    losses = _triplet(op, anchor, positive, negative, distance, margin, swap)
    return _reduced(op, losses, None, None, reduction)


def _triplet(
    op: str, anchor: Tensor, positive: Tensor, negative: Tensor,
    distance: Callable[[Tensor, Tensor], Tensor], margin: float, swap: bool,
) -> Tensor:  # fmt: skip
    _check_same_dims(op, anchor, positive, negative)
    if margin < 0:
        raise ValueError(f"{op}: expected a margin of 0 or more, got {margin}")
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return (margin + near - far).clamp(min=0)


def upsample(
    input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:  # fmt: skip
    """An older name of `interpolate`."""
    return ops.interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return ops.interpolate(input, size, scale_factor, "nearest")


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return ops.interpolate(input, size, scale_factor, "bilinear", True)


def _with_indices(name: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def pool(*args: Any, **keywords: Any) -> tuple[Tensor, Tensor]:
        op = getattr(ops, name)
        keywords.update(zip(op.public_signature.names, args, strict=False), return_indices=True)
        return op(**keywords)

    pool.__name__ = pool.__qualname__ = f"{name}_with_indices"
    pool.__doc__ = f"`{name}`, always with the indices."
    return pool


max_pool1d_with_indices = _with_indices("max_pool1d")
max_pool2d_with_indices = _with_indices("max_pool2d")
max_pool3d_with_indices = _with_indices("max_pool3d")
adaptive_max_pool1d_with_indices = _with_indices("adaptive_max_pool1d")
adaptive_max_pool2d_with_indices = _with_indices("adaptive_max_pool2d")
adaptive_max_pool3d_with_indices = _with_indices("adaptive_max_pool3d")
fractional_max_pool2d_with_indices = _with_indices("fractional_max_pool2d")
fractional_max_pool3d_with_indices = _with_indices("fractional_max_pool3d")

# Keep this last. A `__torch_function__` gets each of these functions as one call, as it gets an op.
for _name, _function in list(globals().items()):
    if type(_function) is type(upsample) and _function.__module__.startswith("c10.nn."):
        globals()[_name] = _function if _name.startswith("_") else Overridable(_function)
