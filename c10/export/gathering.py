"""Indexing with a 0-d tensor, as an op that takes any index.

Note [0-d indices]
Eagerly `x[i]` reads `i.item()` and gives a view, so a graph of it would hold for one index alone.
An export gathers a copy instead. That differs only if a write to the copy or to `x` should show in
the other. If the graph has such a write, the function is traced again with views.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from c10.ir.graph import Graph
from c10.ir.node import Node, Value
from c10.op import ops
from c10.op.index.getitem import gathers_at_scalars


@contextmanager
def gathering(is_on: bool) -> Iterator[None]:
    token = gathers_at_scalars.set(is_on)
    try:
        yield
    finally:
        gathers_at_scalars.reset(token)


def _place(node: Node) -> list[object]:
    values = node.args[0], *node.args[1]
    return [value and (value.buffer, value.window) for value in values]


def _touches(values: list[Value], other: Value) -> bool:
    return any(value.buffer is other.buffer for value in values)


def _needs_view(gather: Node, later: list[Node], outputs: list[Value]) -> bool:
    base, copy = gather.args[0], gather.outputs[0]
    is_stale = is_changed = False  # whether the base, or the copy, has been written to
    has_moved = False  # whether an index has
    for node in later:
        if not (node.fresh or node.written or node.guard):
            continue
        puts_back = node.op is ops.index_put.in_place and not node.args[3] and (
            (node.args[2].buffer, node.args[2].window) == (copy.buffer, copy.window)
            and _place(node) == _place(gather)
        )  # fmt: skip
        if is_stale and _touches([*node.inputs], copy):
            return True
        has_moved |= any(_touches([*node.written], index) for index in gather.inputs[1:])
        if puts_back and not has_moved:  # as in `x[i] += 1`
            is_changed = False
        elif is_changed and _touches([*node.inputs], base):
            return True
        else:
            is_changed |= _touches([*node.written], copy)
            is_stale |= _touches([*node.written], base)
    return is_changed or (is_stale and _touches(outputs, copy))


def needs_views(graph: Graph) -> bool:
    """See Note [0-d indices]."""
    written = {value.buffer for node in graph.nodes for value in node.written}
    return any(
        node.op is ops.index
        and not any(index and index.shape for index in node.args[1])
        and not written.isdisjoint((node.args[0].buffer, node.outputs[0].buffer))
        and _needs_view(node, graph.nodes[at + 1 :], list(graph.outputs))
        for at, node in enumerate(graph.nodes)
    )
