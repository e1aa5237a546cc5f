"""Multi-head attention as a function of its weights."""

from __future__ import annotations

import math
from typing import Any

import c10
from c10 import Tensor
from c10.op.nn.attention import attention_weights
from c10.op.random import follows_pytorch
from c10.op.table import ops


def _additive(name: str, mask: Tensor, shapes: list[tuple[int, ...]], like: Tensor) -> Tensor:
    """`mask` as numbers to add to the scores. True means "do not attend"."""
    if mask.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise RuntimeError(f"attention: expected {name} of {wanted}, got {tuple(mask.shape)}")
    if mask.dtype == c10.bool:
        return like.new_zeros(mask.shape).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(f"attention: expected a bool or float {name}, got {mask.dtype}")
    return mask.to(like.dtype)


def _joint_mask(
    attn_mask: Tensor | None, key_padding_mask: Tensor | None, q: Tensor, keys: int
) -> Tensor | None:
    """Both masks as one that broadcasts against (batch, heads, queries, keys)."""
    batch, heads, queries, _ = q.shape
    mask = None
    if attn_mask is not None:
        shapes = [(queries, keys), (batch * heads, queries, keys)]
        mask = _additive("attn_mask", attn_mask, shapes, q)
        if mask.dim() == 3:
            mask = mask.reshape(batch, heads, queries, keys)
    if key_padding_mask is not None:
        padding = _additive("key_padding_mask", key_padding_mask, [(batch, keys), (keys,)], q)
        padding = padding.reshape(-1, 1, 1, keys)
        mask = padding if mask is None else mask + padding
    return mask


def _append_row(rows: Tensor, row: Tensor) -> Tensor:
    batch, heads, _, width = rows.shape
    return c10.cat([rows, row.view(1, -1, 1, width).expand(batch, heads, 1, width)], 2)


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What MultiheadAttention computes: the output and, if needed, the attention weights.

    `is_causal` promises that `attn_mask` is the causal mask, so that it need not be read.
    """
    width = embed_dim_to_check
    dims = query.dim()
    if dims not in (2, 3) or key.dim() != dims or query.shape[-1] != width or width % num_heads:
        raise AssertionError(
            f"attention: expected 2-d or 3-d inputs and queries of width {width} in {num_heads} "
            f"equal heads, got query {tuple(query.shape)} and key {tuple(key.shape)}"
        )
    if key.shape[:-1] != value.shape[:-1]:
        raise AssertionError(
            f"attention: expected a value for each key, got key {tuple(key.shape)} "
            f"and value {tuple(value.shape)}"
        )
    if is_causal and attn_mask is None:
        raise RuntimeError("attention: expected the causal attn_mask with is_causal, got None")
    head_width = width // num_heads
    sequence_first = dims == 3 and not batch_first

    def project(input: Tensor, weight: Any, bias: Tensor | None) -> tuple[Tensor, ...]:
        """One (batch, heads, length, head width) tensor for each projection in `weight`."""
        outer = input.shape[:2] if dims == 3 else (1, len(input))
        parts = ops.linear(input, weight, bias)
        parts = parts.view(*outer, len(weight) // width, num_heads, head_width)
        return parts.permute((2, 1, 3, 0, 4) if sequence_first else (2, 0, 3, 1, 4)).unbind(0)

    if query is key is value and not use_separate_proj_weight:
        q, k, v = project(query, in_proj_weight, in_proj_bias)
    else:
        weights: Any = (q_proj_weight, k_proj_weight, v_proj_weight)
        if in_proj_weight is not None and not use_separate_proj_weight:
            weights = in_proj_weight.chunk(3)
        biases = (None,) * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        (q,), (k,), (v,) = map(project, (query, key, value), weights, biases)
    if static_k is not None:
        k = static_k.reshape(len(q), num_heads, -1, head_width)
    if static_v is not None:
        v = static_v.reshape(len(q), num_heads, -1, head_width)

    has_extra_rows = bias_k is not None or add_zero_attn
    is_causal = is_causal and key_padding_mask is None and not (need_weights or has_extra_rows)
    mask = None if is_causal else _joint_mask(attn_mask, key_padding_mask, q, k.shape[2])
    extra_rows: list[Any] = [] if bias_k is None else [(bias_k, bias_v)]
    if add_zero_attn:
        extra_rows.append((k.new_zeros(head_width),) * 2)
    for extra_key, extra_value in extra_rows:
        k, v = _append_row(k, extra_key), _append_row(v, extra_value)
        mask = None if mask is None else ops.pad(mask, (0, 1))

    dropout_p = dropout_p if training else 0.0
    attention = None
    if need_weights:
        attention = attention_weights(q, k, mask, False, head_width**-0.5).to(q.dtype)
        attention = ops.dropout(attention, dropout_p)
        mixed = attention @ v
        attention = attention.mean(1) if average_attn_weights else attention
        attention = attention if dims == 3 else attention.squeeze(0)
    else:
        mixed = ops.scaled_dot_product_attention(q, k, v, mask, dropout_p, is_causal)
    if training and batch_first and dims == 3 and follows_pytorch(None, q.device):
        # PyTorch's result has the sequence first in memory, which a later dropout's mask follows.
        mixed = mixed.permute(2, 0, 1, 3).flatten(2)
        return ops.linear(mixed, out_proj_weight, out_proj_bias).transpose(0, 1), attention
    mixed = mixed.permute((2, 0, 1, 3) if sequence_first else (0, 2, 1, 3)).reshape(query.shape)
    return ops.linear(mixed, out_proj_weight, out_proj_bias), attention
