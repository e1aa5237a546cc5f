"""Constant folding: compute, while planning, the small results that are the same in every run."""

from __future__ import annotations

from collections.abc import Callable

from c10.ir.graph import Graph
from c10.ir.node import Node, Number, Value
from c10.ir.passes.forwarding import Forwarding
from c10.ir.plan import tensors_of, window_on
from c10.op.binding import map_tensors

# A plan keeps its constants for as long as it lives.
MAX_ELEMENTS = 1 << 14


def fold_constants(graph: Graph, is_worth: Callable[[Node], bool] = lambda node: True) -> Graph:
    forwarding = Forwarding(graph)
    kept = []
    for at, node in enumerate(graph.nodes):
        node = forwarding.node(node)
        is_folded = is_constant(node) and _is_small(node) and is_worth(node)
        if not (is_folded and forwarding.forward([*node.fresh], evaluate(node), at)):
            kept.append(node)
    return forwarding.finish(kept)


def _is_small(node: Node) -> bool:
    return all(value.numel <= MAX_ELEMENTS for value in node.fresh)


def is_constant(node: Node) -> bool:
    for value in node.inputs:
        if value.buffer.constant is None:
            return False
    return (
        node.is_pure
        and node.is_built_in
        and len(node.fresh) == len(node.outputs)
        and not any(type(arg) is Number for arg in node.args)
    )


def evaluate(node: Node) -> list[Value]:
    args = map_tensors(node.args, lambda value: window_on(value.buffer.constant, value), Value)
    result = node.op.apply(args)
    return [
        Value.root(t.device, t.dtype, tuple(t.shape), t.stride(), t) for t in tensors_of(result)
    ]
