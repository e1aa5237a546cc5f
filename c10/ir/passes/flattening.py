"""Reduce a traced graph to the nodes that touch data, in a few standard forms."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value
from c10.op import ops
from c10.op.registry import host_device
from c10.op.roles import Empty, Fill, Join

LEAST_CACHE_ELEMENTS = 8192  # A smaller cache is copied faster than the op is called.


def flatten(graph: Graph, keeps_caches: bool = False) -> Graph:
    """Drop views, inline the nodes that have parts, and rewrite factories and joins.

    A factory becomes "empty" or `full`, so `ones_like(x)` no longer depends on `x`. A join becomes
    copies into windows of its result, so each piece can be computed in its final place. With
    `keeps_caches`, a join that may append to a cache stays. See Note [Growing caches].
    """
    visible = graph.visible_buffers() if keeps_caches else ()
    return graph.with_nodes(list(_flattened(graph.nodes, visible)))


def _flattened(nodes: Iterable[Node], visible: Container[Buffer]) -> Iterator[Node]:
    for node in nodes:
        if node.parts:
            yield from _flattened(node.parts, visible)
        elif node.is_pure and not node.fresh:
            continue
        elif isinstance(role := node.role, Empty):
            yield _empty(node.fresh[0])
        elif isinstance(role, Fill):
            yield _full(node.fresh[0], role.source(node.op, node.args))
        elif isinstance(role, Join) and _joins_plainly(node) and not _appends(node, visible):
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


def _appends(node: Node, visible: Container[Buffer]) -> bool:
    """Whether it adds a few rows to the matrices of an input, and gives an output."""
    (out,), (old, *new) = node.fresh, node.inputs
    return (
        out.buffer in visible
        and old.buffer in visible
        and out.buffer.device == host_device()
        and len(new) == 1
        and 0 < node.args[1] % len(out.shape) == len(out.shape) - 2
        and old.numel >= max(LEAST_CACHE_ELEMENTS, 4 * new[0].numel)
    )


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
