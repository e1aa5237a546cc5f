"""The ops whose results Python saw, as checks that C can make."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from c10._tensor import Tensor
from c10.export.errors import ExportError
from c10.guts.tree import map_tree
from c10.ir.graph import Graph
from c10.ir.node import Buffer
from c10.op import ops

_ARGUMENT, _CHANGING = 1, 2


def _same_values(expected: Any, input: Tensor) -> tuple[Tensor]:
    parse = complex if input.is_complex() else float
    numbers = map_tree(lambda leaf: parse(leaf) if type(leaf) is str else leaf, expected)
    if not input.numel():
        return (input == input,)
    wanted = ops.tensor(numbers, dtype=input.dtype, device=input.device)
    return ((input == wanted) | (input.isnan() & wanted.isnan()),)


def _equal(expected: bool, input: Tensor, other: Tensor) -> tuple[Tensor]:
    same = input == other if input.shape == other.shape else input.new_zeros(())
    return (same.all() == expected,)


def _nonzero(shape: tuple[int, ...], input: Tensor) -> tuple[Tensor, Tensor]:
    """Each chosen element's position goes to its rank, and all others' to a spare place."""
    count, chosen = shape[0], (input != 0).reshape(-1)
    ranks = (chosen.cumsum(0) - 1).clamp(max=count)
    found = ranks.new_zeros(count + 1)
    found[ops.where(chosen, ranks, count)] = ops.arange(len(chosen), device=input.device)
    rest, places = found[:count], ranks.new_empty((count, input.ndim))
    for dim in reversed(range(input.ndim)):
        places[:, dim] = rest % input.shape[dim] if dim else rest
        rest = rest // input.shape[dim]
    return chosen.sum() == count, places


def _index_by_mask(shape: tuple[int, ...], input: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    holds, places = _nonzero(shape, mask)
    return holds, input[places.unbind(1)]


def _repeated_positions(shape: tuple[int], counts: Tensor) -> tuple[Tensor, Tensor]:
    (total,) = shape
    ends = counts.cumsum(0).clamp(0, total)
    steps = ends.new_zeros(total + 1).index_put_((ends,), ends.new_ones(()), True)
    holds = (counts.sum() == total) & ((counts >= 0) & (counts <= total)).all()
    return holds, steps[:total].cumsum(0)


# Given the outcome that was recorded and the op's arguments: whether it holds, and the results.
GUARDED: dict[Any, Callable[..., tuple[Tensor, ...]]] = {
    ops.is_nonzero: lambda expected, input: (input != 0 if expected else input == 0,),
    ops.equal: _equal,
    ops.item: _same_values,
    ops.tolist: _same_values,
    ops.nonzero: _nonzero,
    ops.index_by_mask: _index_by_mask,
    ops.repeat_interleave_indices: _repeated_positions,
}


def check_reads(graph: Graph, argument_count: int) -> Graph:
    """Drop the reads of constants. Refuse those of numbers that later calls could not match."""
    sources: dict[Buffer, int] = {
        v.buffer: _CHANGING * (v.buffer.constant is None) for v in graph.inputs
    }
    arguments = {value.buffer for value in graph.inputs[:argument_count]}
    sources |= dict.fromkeys(arguments, _ARGUMENT)
    kept = []
    for node in graph.nodes:
        found = _CHANGING * node.is_random
        for value in node.inputs:
            found |= sources.get(value.buffer, 0)
        for value in *node.fresh, *node.written:
            sources[value.buffer] = found | sources.get(value.buffer, 0)
        if node.guard and not node.fresh and not found:
            continue
        read = node.inputs[0] if node.op in (ops.item, ops.tolist) else None
        # A computed float is rounded otherwise in C, so it would not even match the example.
        is_inexact = read and read.dtype.is_differentiable and read.buffer not in arguments
        if is_inexact or (read and read.dtype.name != "bool" and found == _CHANGING):
            raise ExportError(
                "to_c: expected a function that keeps changing numbers in tensors, got one that "
                f"reads one with {node.name}; compute with the tensor, and branch on a comparison, "
                "as in `if x.sum() > 0`"
            )
        kept.append(node)
    return graph.with_nodes(kept)
