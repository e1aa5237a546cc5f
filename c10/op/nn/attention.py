"""Scaled dot-product attention."""

from __future__ import annotations

from math import inf

from c10.guts.dtype import dtypes
from c10.op.annotations import Launch, Tensor
from c10.op.declare import NN, composite, ops, structured
from c10.op.reduce.scaling import widened
from c10.op.shapes import broadcast_shapes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """The attention weights. A query whose keys are all masked gets zeros, not NaN."""
    scores = widened(query) @ widened(key).mT * scale
    if mask is not None:
        scores = scores + mask
    if causal:
        rows, columns = (ops.arange(size, device=query.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -inf)
    if mask is None:
        return scores.softmax(-1)
    blind = (scores == -inf).all(-1, keepdim=True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def _score_gradient(grad: Tensor, weights: Tensor, value: Tensor) -> Tensor:
    weighted = weights * (widened(grad) @ widened(value).mT)
    return weighted - weights * weighted.sum(-1, keepdim=True)


def _batch(query: Tensor, key: Tensor, value: Tensor) -> tuple[int, ...]:
    batch, second, third = query.shape[:-2], key.shape[:-2], value.shape[:-2]
    return batch if batch == second == third else broadcast_shapes(batch, second, third)


def _laid_out_like(model: Tensor, batch: tuple[int, ...], width: int) -> Tensor:
    """Allocate in the layout of `model`, so that transposing the heads back needs no copy."""
    length = model.shape[-2]
    if model.ndim == 4 and len(batch) == 2 and model.stride(1) < model.stride(2):
        row = batch[1] * width
        shape, strides = (*batch, length, width), (length * row, width, row, 1)
        return ops.empty_strided(shape, strides, dtype=model.dtype, device=model.device)
    return model.new_empty((*batch, length, width))


def _heads(make: Callable[..., Tensor], n: int, count: int) -> list[Tensor]:
    return [make(2, 4, n // 4 + 1, min(n // 2, 64)) for _ in range(count)]


@structured(
    forms=0,
    derivative={
        ("query", "key", "value"): lambda grad, query, key, value, mask, causal, scale: (
            ops.fused_attention_backward(grad, query, key, value, mask, causal, scale)
        ),
        "mask": lambda grad, query, key, value, mask, causal, scale: _score_gradient(
            grad, attention_weights(query, key, mask, causal, scale), value
        ),
    },
    sample=lambda make, n: (*_heads(make, n, 3), None, True, 0.25),
    group="nn",
)
def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Launch:
    """Attention with an additive mask and no dropout."""
    out = _laid_out_like(query, _batch(query, key, value), value.shape[-1])
    return out, query, key, value, mask, causal, scale


@fused_attention.define
def _fused_attention(query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> Tensor:
    return (attention_weights(query, key, *settings) @ widened(value)).to(query.dtype)


@structured(forms=0, sample=lambda make, n: (*_heads(make, n, 4), None, True, 0.25), group="nn")
def fused_attention_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor,
    mask: Tensor | None, causal: bool, scale: float,
) -> Launch:  # fmt: skip
    """The gradients of the query, the key and the value, each for the whole broadcast batch."""
    batch = grad.shape[:-2]
    out = tuple([_laid_out_like(part, batch, part.shape[-1]) for part in (query, key, value)])
    return out, grad, query, key, value, mask, causal, scale


@fused_attention_backward.define
def _fused_attention_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor,
    mask: Tensor | None, causal: bool, scale: float,
) -> tuple[Tensor, ...]:  # fmt: skip
    weights = attention_weights(query, key, mask, causal, scale)
    scores = _score_gradient(grad, weights, value) * scale
    found = scores @ widened(key), scores.mT @ widened(query), weights.mT @ widened(grad)
    return tuple(part.to(query.dtype) for part in found)


_OP = "scaled_dot_product_attention"


def _check_operands(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not (query.dtype == key.dtype == value.dtype and query.is_floating_point()):
        raise RuntimeError(
            f"{_OP}: expected one floating dtype, got {query.dtype}, {key.dtype} and {value.dtype}"
        )
    q, k, v = query.shape, key.shape, value.shape
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            f"{_OP}: expected shapes (..., L, E), (..., S, E) and (..., S, V), "
            f"got {tuple(q)}, {tuple(k)} and {tuple(v)}"
        )


def _additive(mask: Tensor, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    scores = (*_batch(query, key, value), query.shape[-2], key.shape[-2])
    if broadcast_shapes(mask.shape, scores) != scores:
        raise RuntimeError(
            f"{_OP}: expected a mask that broadcasts to {scores}, got {tuple(mask.shape)}"
        )
    if mask.dtype == dtypes["bool"]:
        return ops.where(mask, query.new_zeros(()), -inf)
    if mask.dtype not in (query.dtype, dtypes["float32"]):
        raise RuntimeError(f"{_OP}: expected a mask of bool or {query.dtype}, got {mask.dtype}")
    return mask


def _shares_one_row(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """Whether the heads of a group can pass as the rows of one head, so that nothing is copied."""
    return (
        min(query.ndim, key.ndim, value.ndim) >= 3
        and query.shape[-2] == 1
        and key.shape[-3] == value.shape[-3] > 0
        and query.shape[-3] % key.shape[-3] == 0
        and (mask is None or all(size == 1 for size in mask.shape[-3:-1]))
    )


def _repeated_heads(tensor: Tensor, query: Tensor) -> Tensor:
    if (
        min(tensor.ndim, query.ndim) < 3
        or not tensor.shape[-3]
        or query.shape[-3] % tensor.shape[-3]
    ):
        raise RuntimeError(
            f"{_OP}: expected key and value heads that divide the query's, "
            f"got {tuple(tensor.shape)} and {tuple(query.shape)}"
        )
    times = query.shape[-3] // tensor.shape[-3]
    return tensor.unsqueeze(-3).expand(*tensor.shape[:-2], times, -1, -1).flatten(-4, -3)


@composite(forms=NN, sample=lambda make, n: tuple(_heads(make, n, 3)), group="nn", autocast="lower")
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None,
    dropout_p: float = 0.0, is_causal: bool = False,
    *, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    """`softmax(scale * query @ key.mT + attn_mask) @ value`; `scale` defaults to 1 / sqrt(E).

    A bool mask is true where attention is allowed. With `is_causal`, query i sees keys 0 to i. With
    `enable_gqa`, consecutive query heads (dimension -3) share a head of the key and the value.
    """
    _check_operands(query, key, value)
    if enable_gqa and not is_causal and _shares_one_row(query, key, value, attn_mask):
        heads, shared = query.shape[-3], key.shape[-3]
        rows = query.reshape(*query.shape[:-3], shared, heads // shared, query.shape[-1])
        found = scaled_dot_product_attention(rows, key, value, attn_mask, dropout_p, scale=scale)
        return found.reshape(*found.shape[:-3], heads, 1, value.shape[-1])
    if enable_gqa:
        key, value = _repeated_heads(key, query), _repeated_heads(value, query)
    if attn_mask is not None:
        attn_mask = _additive(attn_mask, query, key, value)
    if scale is None:
        scale = (query.shape[-1] or 1) ** -0.5
    if not dropout_p:
        return fused_attention(query, key, value, attn_mask, is_causal, scale)
    weights = ops.dropout(attention_weights(query, key, attn_mask, is_causal, scale), dropout_p)
    return (weights @ widened(value)).to(query.dtype)
