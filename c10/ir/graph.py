"""A straight-line program over values. See Note [Values are windows]."""

from __future__ import annotations

from collections.abc import Sequence

from c10.ir.node import Buffer, Node, Value
from c10.ir.printing import as_dot, as_text


class Graph:
    """Nodes in the order in which they run. Each input is the root of a buffer of its own."""

    def __init__(self, inputs: Sequence[Value], nodes: list[Node], outputs: Sequence[Value]):
        self.inputs, self.nodes, self.outputs = inputs, nodes, outputs

    def with_nodes(self, nodes: list[Node]) -> Graph:
        return Graph(self.inputs, nodes, self.outputs)

    def roots(self) -> list[Node]:
        """The nodes whose effects the caller can see. Also sets every node's `operands`."""
        makers: dict[Value, Node] = {}
        writers: dict[Buffer, Node] = {}
        roots = []
        for node in self.nodes:
            operands = [makers.get(value) for value in node.inputs]
            operands += [writers.get(value.buffer) for value in node.inputs]
            node.operands = [operand for operand in dict.fromkeys(operands) if operand is not None]
            for value in node.outputs:
                makers.setdefault(value, node)
            for value in (*node.fresh, *node.written):
                writers[value.buffer] = node
            if node.guard or node.is_random or node.may_raise:
                roots.append(node)
        last = [makers.get(value) for value in self.outputs]
        last += [writers.get(value.buffer) for value in (*self.outputs, *self.inputs)]
        return list(dict.fromkeys(roots + [node for node in last if node is not None]))

    def visible_buffers(self) -> set[Buffer]:
        """The buffers that the caller sees."""
        return {value.buffer for value in (*self.inputs, *self.outputs)}

    def last_writes(self) -> dict[Buffer, int]:
        """For each buffer that is written to, the position of the last node that does so."""
        return {v.buffer: at for at, node in enumerate(self.nodes) for v in node.written}

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return as_dot(self.inputs, self.nodes, self.outputs, self.roots())

    def __repr__(self) -> str:
        return as_text(self.inputs, self.nodes, self.outputs)
