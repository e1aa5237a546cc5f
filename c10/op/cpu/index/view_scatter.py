"""The CPU kernel of `as_strided_scatter`, which writes through the view and needs no indices."""

from __future__ import annotations

from typing import Any

from c10.op.annotations import Ints, Tensor
from c10.op.cpu.backend import kernel
from c10.op.formats import contiguous_format

FEW = 1 << 16  # elements


@kernel("as_strided_scatter")
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Ints, stride: Ints, storage_offset: int | None
) -> Any:
    """Invalid arguments, and views that may overlap themselves, go to the op's definition."""
    if not input.is_contiguous() and input.numel() > 64 * src.numel() + FEW:
        return NotImplemented  # The definition's copy keeps the layout, which is cheaper.
    start, span = storage_offset or 0, 1
    if start < 0 or src.shape != size or len(size) != len(stride) or not src.numel():
        return NotImplemented
    for step, count in sorted(zip(stride, size, strict=True)):
        if step < span * (count > 1):
            return NotImplemented
        span += step * (count - 1)
    if start + span > input.numel() or src.device != input.device:
        return NotImplemented
    result = input.clone(memory_format=contiguous_format)
    result.as_strided(size, stride, start).copy_(src)
    return result
