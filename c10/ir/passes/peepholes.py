"""Drop the nodes whose result equals one of their inputs."""

from __future__ import annotations

from math import copysign

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value
from c10.ir.passes.forwarding import Forwarding
from c10.op.roles import Copy, Involution, Neutral


def apply_peepholes(graph: Graph) -> Graph:
    """Remove needless copies, `x * 1` and the like, and `-(-x)`."""
    forwarding = Forwarding(graph)
    involutions: dict[Buffer, Node] = {}
    kept = []
    for at, node in enumerate(graph.nodes):
        node = forwarding.node(node)
        role = node.role if node.fresh else None
        same = _unchanged_input(node, role)
        if isinstance(role, Involution):
            operand = node.args[0]
            inner = involutions.get(operand.buffer)
            if inner and inner.op is node.op and operand.window == inner.fresh[0].window:
                same = inner.args[0]
            if not {operand.buffer, node.fresh[0].buffer} & forwarding.last_writes.keys():
                involutions[node.fresh[0].buffer] = node
        if same is None or not forwarding.forward([*node.fresh], [same], at):
            kept.append(node)
    return forwarding.finish(kept)


def _unchanged_input(node: Node, role: object) -> Value | None:
    """The input that equals the result, provided that their dtypes, shapes and devices match."""
    if isinstance(role, Copy):
        source = role.source(node.op, node.args)
        return source if type(source) is Value else None
    if not isinstance(role, Neutral):
        return None
    first, second = node.args
    if role.commutes and type(second) is Value:
        first, second = second, first
    neutral = type(second) in (int, float) and second == role.value and copysign(1, second) > 0
    return first if neutral and type(first) is Value else None
