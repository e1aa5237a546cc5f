"""The private functions of `torch.nn.functional`, which copies of PyTorch's layers import."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.layers import _pair as _pair
from c10.as_torch.layers import _single as _single
from c10.as_torch.layers import _triple as _triple
from c10.nn.functional import linear


def _in_projection(
    q: Tensor, k: Tensor, v: Tensor, w_q: Tensor, w_k: Tensor, w_v: Tensor, b_q: Any = None,
    b_k: Any = None, b_v: Any = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    return linear(q, w_q, b_q), linear(k, w_k, b_k), linear(v, w_v, b_v)


def _in_projection_packed(q: Tensor, k: Tensor, v: Tensor, w: Tensor, b: Any = None) -> Any:
    return _in_projection(q, k, v, *w.chunk(3), *(() if b is None else b.chunk(3)))


def _mha_shape_check(
    query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Any, attn_mask: Any, num_heads: int
) -> bool:
    """Whether there is a batch."""
    dims = query.dim()
    allowed = [(query, (2, 3)), (key, (dims,)), (value, (dims,)), (attn_mask, (2, 3))]
    for tensor, counts in *allowed, (key_padding_mask, (dims - 1,)):
        if tensor is not None and tensor.dim() not in counts:
            raise AssertionError(f"attention: expected {counts} dimensions, got {tensor.dim()}")
    return dims == 3


def _none_or_dtype(input: Tensor | None) -> c10.dtype | None:
    return None if input is None else input.dtype


def _canonical_mask(
    mask: Any, mask_name: str, other_type: Any, other_name: str, target_type: c10.dtype,
    check_other: bool = True,
) -> Tensor | None:  # fmt: skip
    """A mask to add to the scores. In a bool mask, True hides a key."""
    if mask is None or mask.is_floating_point():
        return mask
    if mask.dtype is not c10.bool:
        raise AssertionError(f"{mask_name}: expected bools or floats, got {mask.dtype}")
    return c10.zeros_like(mask, dtype=target_type).masked_fill(mask, -math.inf)


def _reduction_named(size_average: Any, reduce: Any, emit_warning: bool = True) -> str:
    """What a loss's two deprecated arguments stand for. None counts as True."""
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


_Reduction: Any = SimpleNamespace(
    get_enum=("none", "mean", "sum").index,
    legacy_get_string=_reduction_named,
    legacy_get_enum=lambda *args, **kwargs: _Reduction.get_enum(_reduction_named(*args, **kwargs)),
)
