"""Reduce a traced graph to the nodes that touch data, in a few standard forms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from c10.ir.graph import Graph
from c10.ir.node import Node, Value
from c10.op import ops
from c10.op.roles import Empty, Fill, Join


def flatten(graph: Graph) -> Graph:
    """Drop views, inline the nodes that have parts, and rewrite factories and joins.

    A factory becomes "empty" or `full`, so `ones_like(x)` no longer depends on `x`. A join becomes
    copies into windows of its result, so each piece can be computed in its final place.
    """
    return graph.with_nodes(list(_flattened(graph.nodes)))


def _flattened(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.parts:
            yield from _flattened(node.parts)
        elif node.is_pure and not node.fresh:
            continue
        elif isinstance(role := node.role, Empty):
            yield _empty(node.fresh[0])
        elif isinstance(role, Fill):
            yield _full(node.fresh[0], role.source(node.op, node.args))
        elif isinstance(role, Join) and _joins_plainly(node):
            yield from _joined(node, role.stacks)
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


def _joined(node: Node, stacks: bool) -> Iterator[Node]:
    out = node.fresh[0]
    dim = node.args[1] % len(out.shape)
    strides = out.strides[:dim] + out.strides[dim + 1 :] if stacks else out.strides
    offset = 0
    yield _empty(out)
    for piece in node.inputs:
        if piece.numel:
            place = Value(out.buffer, out.dtype, piece.shape, strides, offset)
            yield Node(ops.copy_, args=(place, piece, False), written=[place])
            offset += (1 if stacks else piece.shape[dim]) * out.strides[dim] * out.dtype.itemsize
