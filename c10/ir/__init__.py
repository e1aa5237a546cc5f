"""The graphs behind `c10.jit`, `c10.lazy` and `c10.compile`, their passes, and plans."""

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Number, Value
from c10.ir.order import GraphLoopError, compute_post_order, graph_size

__all__ = [
    "Buffer",
    "Graph",
    "GraphLoopError",
    "Node",
    "Number",
    "Value",
    "compute_post_order",
    "graph_size",
]
