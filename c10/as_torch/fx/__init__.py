"""The part of `torch.fx` that packages build and edit graphs with. Graphs are interpreted."""

from c10.as_torch.fx.graph import Graph, Node, map_aggregate, map_arg
from c10.as_torch.fx.running import GraphModule, Interpreter, _copy_attr
from c10.as_torch.fx.tracing import (
    GraphAppendingTracer,
    Proxy,
    TraceError,
    Tracer,
    _autowrap_check,
    _patch_wrapped_functions,
    symbolic_trace,
)

__all__ = [
    "Graph", "GraphAppendingTracer", "GraphModule", "Interpreter", "Node", "Proxy", "TraceError",
    "Tracer", "_autowrap_check", "_copy_attr", "_patch_wrapped_functions", "map_aggregate",
    "map_arg", "symbolic_trace",
]  # fmt: skip
