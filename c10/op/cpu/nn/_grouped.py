"""The CPU kernel of `segment_reduce`, for lengths along the first dimension."""

from __future__ import annotations

from typing import Any

from c10.guts.dtype import dtypes
from c10.op.annotations import Number, Tensor
from c10.op.cpu.backend import kernel
from c10.op.nn._grouped import SEGMENTS
from c10.op.table import ops

FEW = 64  # segments, whose lengths are checked in Python


@kernel("segment_reduce")
def segment_reduce(
    data: Tensor, reduce: str, *, lengths: Tensor | None, offsets: Tensor | None, axis: int,
    unsafe: bool, initial: Number | None,
) -> Any:  # fmt: skip
    if axis or lengths is None or reduce == "mean" or reduce not in SEGMENTS or not data.ndim:
        return NotImplemented
    if lengths.ndim != 1 or lengths.dtype is not dtypes["int64"] or not 0 < len(lengths) <= FEW:
        return NotImplemented
    sizes, (count, *rest) = lengths.tolist(), data.shape
    if min(sizes) < 0 or sum(sizes) != count or lengths.device != data.device:
        return NotImplemented
    how, start = SEGMENTS[reduce]
    found = data.new_full((len(sizes), *rest), start if initial is None else initial)
    index = ops.repeat_interleave_indices(lengths).view(count, *[1] * len(rest))
    return found.scatter_reduce_(0, index.expand_as(data), data, how)
