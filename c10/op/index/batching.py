"""Advanced indexing under vmap: the batch becomes one more indexed dimension."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.op.shapes import broadcast_shapes
from c10.op.table import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from c10.op.dispatch import Op

    Args = tuple[Any, ...]


class _MovedToFront:
    """Advanced indexing with the batch and the indexed dimensions moved to the front."""

    def __init__(self, level: Any, input: Tensor, given: Args) -> None:
        indices: list[Tensor | None] = []
        for index in given:
            is_mask = index is not None and index.dtype.name == "bool"
            indices += index.nonzero().unbind(1) if is_mask else [index]
        tensors = {dim: index for dim, index in enumerate(indices) if index is not None}
        self.front = tuple(range(1, len(tensors) + 1))
        self.indexed = tuple(dim + 1 for dim in tensors)
        self.whole = level.physical(input).movedim(self.indexed, self.front)
        shape = broadcast_shapes(*[index.shape for index in tensors.values()])
        examples = ops.arange(level.size, device=input.device).view(-1, *[1] * len(shape))
        self.indices = (examples, *[level.aligned(index, len(shape)) for index in tensors.values()])
        # The dimensions that the indices make stay in place if the indexed ones are adjacent.
        start = min(tensors) if max(tensors) - min(tensors) < len(tensors) else 0
        self.made = tuple(range(1, len(shape) + 1))
        self.placed = tuple(dim + start for dim in self.made)
        self.result_ndim = len(shape) + input.ndim - len(tensors)


def batched_index(level: Any, op: Op, args: Args) -> Any:
    moved = _MovedToFront(level, *args)
    return level.batched(op(moved.whole, moved.indices).movedim(moved.made, moved.placed))


def batched_index_by_mask(level: Any, op: Op, args: Args) -> Any:
    input, mask = args
    return NotImplemented if level.has(mask) else batched_index(level, ops.index, (input, (mask,)))


def batched_index_put(level: Any, op: Op, args: Args) -> Any:
    input, indices, values, accumulate = args
    mask = indices[0]
    if len(indices) == 1 and level.has(mask) and mask.dtype.name == "bool" and not values.ndim:
        mask = mask.view(*mask.shape, *[1] * (input.ndim - mask.ndim))
        return ops.where(mask, input + values if accumulate else values, input)
    moved = _MovedToFront(level, input, indices)
    while values.ndim > moved.result_ndim and values.shape[0] == 1:
        values = values.squeeze(0)
    values = level.aligned(level.batched(level.physical(values)), moved.result_ndim)
    result = op(moved.whole, moved.indices, values.movedim(moved.placed, moved.made), accumulate)
    return level.batched(result.movedim(moved.front, moved.indexed))
