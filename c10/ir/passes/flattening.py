"""Leave only the nodes that touch data, in as few spellings as possible."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from c10.ir.graph import Graph
from c10.ir.node import Node, Value
from c10.op import ops

_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty"}
_FILLED_WITH = {"zeros": 0, "ones": 1}
_FULL = {"full", "full_like", "new_full"}


def flatten(graph: Graph) -> Graph:
    """Drop views, inline the nodes that have parts, and spell factories and joins plainly.

    A factory becomes "empty" or `full`, so it no longer depends on the tensor that it imitates.
    Joining becomes copies into windows, so each piece can be computed in its place.
    """
    return graph.with_nodes(list(_flattened(graph.nodes)))


def _flattened(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        name = node.name
        if node.parts:
            yield from _flattened(node.parts)
        elif node.is_pure and not node.fresh:
            continue
        elif name in _EMPTY:
            yield _empty(node.fresh[0])
        elif name in _FILLED_WITH:
            yield _full(node.fresh[0], _FILLED_WITH[name])
        elif name in _FULL:
            yield _full(node.fresh[0], node.args[node.op.signature.names.index("fill_value")])
        elif name in ("cat", "stack") and _joins_plainly(node):
            yield from _joined(node)
        else:
            yield node.with_values(lambda value: value)


def _empty(out: Value) -> Node:
    return Node("empty", outputs=[out], fresh=[out])


def _full(out: Value, number: object) -> Node:
    args = (out.shape, number, out.dtype, out.buffer.device)
    return Node(ops.full, args=args, outputs=[out], fresh=[out])


def _joins_plainly(node: Node) -> bool:
    device = node.fresh[0].buffer.device
    return node.fresh[0].numel > 0 and all(value.buffer.device == device for value in node.inputs)


def _joined(node: Node) -> Iterator[Node]:
    out = node.fresh[0]
    dim = node.args[1] % len(out.shape)
    strides = out.strides if node.name == "cat" else out.strides[:dim] + out.strides[dim + 1 :]
    offset = 0
    yield _empty(out)
    for piece in node.inputs:
        if piece.numel:
            place = Value(out.buffer, out.dtype, piece.shape, strides, offset)
            yield Node(ops.copy_, args=(place, piece, False), written=[place])
            length = piece.shape[dim] if node.name == "cat" else 1
            offset += length * out.strides[dim] * out.dtype.itemsize
