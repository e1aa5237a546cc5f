"""Drop the nodes that give back what they were given."""

from __future__ import annotations

from math import copysign

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value
from c10.ir.passes.forwarding import Forwarding

# The second operand that leaves the first as it is. For floats, adding 0 does not: -0.0 + 0 is 0.0.
_NEUTRAL = {"mul": 1, "div": 1, "sub": 0}


def apply_peepholes(graph: Graph) -> Graph:
    """Remove copies that nobody can tell from their source, `x * 1` and the like, and `-(-x)`."""
    forwarding = Forwarding(graph)
    negations: dict[Buffer, Node] = {}
    kept = []
    for at, node in enumerate(graph.nodes):
        node = forwarding.node(node)
        same = _unchanged_input(node)
        if node.name == "neg":
            operand = node.args[0]
            inner = negations.get(operand.buffer)
            if inner is not None and operand.window == inner.fresh[0].window:
                same = inner.args[0]
            if not {operand.buffer, node.fresh[0].buffer} & forwarding.last_writes.keys():
                negations[node.fresh[0].buffer] = node
        if same is None or not forwarding.forward([*node.fresh], [same], at):
            kept.append(node)
    return forwarding.finish(kept)


def _unchanged_input(node: Node) -> Value | None:
    name = node.name
    if name == "clone":
        return node.args[0]
    if name not in _NEUTRAL:
        return None
    first, second = node.args
    if name == "mul" and type(second) is Value:
        first, second = second, first
    neutral = type(second) in (int, float) and second == _NEUTRAL[name] and copysign(1, second) > 0
    return first if neutral and type(first) is Value else None
