"""Attention in bounded memory: the ops' own definitions, on a few queries at a time."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, prod
from typing import Any

from c10._tensor import Tensor
from c10.op import ops
from c10.op.reduce.scaling import widened
from c10.op.shapes import broadcast_shapes

MAX_SCORES = 1 << 25


def _slices(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool
) -> Iterator[tuple[slice, Tensor | None, bool]]:
    """Ranges of queries, each with its mask and whether it is causal."""
    batch = broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    queries, keys = query.shape[-2], key.shape[-2]
    step = max(MAX_SCORES // max(prod(batch) * keys, 1), 1)
    if step >= queries:
        yield slice(None), mask, causal
        return
    for start in range(0, queries, step):
        rows, part = slice(start, min(start + step, queries)), mask
        if part is not None and part.ndim > 1 and part.shape[-2] > 1:
            part = part[..., rows, :]
        if causal:
            own = ops.arange(rows.start, rows.stop, device=query.device).unsqueeze(1)
            is_later = ops.arange(keys, device=query.device) > own
            part = ops.where(is_later, -inf, query.new_zeros(()) if part is None else part)
        yield rows, part, False


def _forward(
    query: Tensor, key: Tensor, value: Tensor, mask: Any, causal: bool, scale: float
) -> Tensor:
    results = [
        ops.fused_attention.definition(query[..., rows, :], key, value, *masking, scale)
        for rows, *masking in _slices(query, key, value, mask, causal)
    ]
    return ops.cat(results, -2) if len(results) > 1 else results[0]


def _backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Any, causal: bool, scale: float
) -> tuple[Tensor, ...]:
    # In float32, so that the sums over the slices are rounded once.
    grad, query, key, value = map(widened, (grad, query, key, value))
    of_queries, totals = [], list[Tensor]()
    for rows, *masking in _slices(query, key, value, mask, causal):
        operands = grad[..., rows, :], query[..., rows, :], key, value
        of_query, *others = ops.fused_attention_backward.definition(*operands, *masking, scale)
        of_queries.append(of_query)
        totals = [a + b for a, b in zip(totals, others, strict=True)] if totals else others
    return ops.cat(of_queries, -2) if len(of_queries) > 1 else of_queries[0], *totals


DEFINITIONS: dict[Any, Any] = {
    ops.fused_attention: _forward,
    ops.fused_attention_backward: _backward,
}
