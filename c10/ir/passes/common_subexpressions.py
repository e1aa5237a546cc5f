"""Common subexpression elimination."""

from __future__ import annotations

from typing import Any

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value
from c10.ir.passes.forwarding import Forwarding


def merge_common_subexpressions(graph: Graph) -> Graph:
    """Merge pure nodes that read the same windows with no write in between."""
    forwarding = Forwarding(graph)
    writes: dict[Buffer, int] = {}
    seen: dict[Any, Node] = {}

    def key(arg: Any) -> Any:
        kind = type(arg)
        if kind is Value:
            return arg.buffer, writes.get(arg.buffer), arg.window
        if kind is tuple or kind is list:
            return tuple([key(item) for item in arg])
        # The key must tell 1 from 1.0 and True, and 0.0 from -0.0, which compare equal.
        if kind is float or kind is complex:
            return kind, arg.real.hex(), arg.imag.hex()
        return kind, id(arg) if kind.__hash__ is None else arg

    kept = []
    for at, node in enumerate(graph.nodes):
        node = forwarding.node(node)
        for value in node.written:
            writes[value.buffer] = at
        is_lasting = not any(value.buffer in forwarding.last_writes for value in node.fresh)
        if is_lasting and node.is_pure and node.is_built_in:
            earlier = seen.setdefault((node.op, node.compute, key(node.args)), node)
            if earlier is not node and forwarding.forward([*node.fresh], [*earlier.fresh], at):
                continue
        kept.append(node)
    return forwarding.finish(kept)
