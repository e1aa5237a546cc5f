"""Replacing every use of one buffer with another, for the passes that remove nodes."""

from __future__ import annotations

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value


class Forwarding:
    """Walks a graph's nodes in order, and redirects the uses of those that a pass drops."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.visible = graph.visible_buffers()
        self.last_writes = graph.last_writes()
        self.targets: dict[Buffer, Value] = {}

    def value(self, value: Value) -> Value:
        target = self.targets.get(value.buffer)
        if target is None:
            return value
        moved = value.on(target.buffer)
        if target.offset:
            offset = value.offset + target.offset
            return Value(target.buffer, value.dtype, value.shape, value.strides, offset)
        return moved

    def node(self, node: Node) -> Node:
        for value in node.inputs:
            if value.buffer in self.targets:
                return node.with_values(self.value)
        return node

    def forward(self, outputs: list[Value], equals: list[Value], at: int) -> bool:
        """Use `equals` for the fresh outputs of node `at`. False if results could then differ."""
        for output, equal in zip(outputs, equals, strict=True):
            if output.window[:3] != equal.window[:3] or output.buffer.device != equal.buffer.device:
                return False
            if output.buffer in self.last_writes or self.last_writes.get(equal.buffer, at) > at:
                return False
            # An output of the graph must own its whole buffer, and share it with no other tensor.
            if output.buffer in self.visible and (
                equal.buffer in self.visible
                or equal.buffer.constant is not None
                or equal.window != equal.buffer.root.window
            ):
                return False
        for output, equal in zip(outputs, equals, strict=True):
            self.targets[output.buffer] = equal
            if output.buffer in self.visible:
                self.visible.add(equal.buffer)
        return True

    def finish(self, nodes: list[Node]) -> Graph:
        return Graph(self.graph.inputs, nodes, [self.value(v) for v in self.graph.outputs])
