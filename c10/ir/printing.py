"""Graphs as text and as Graphviz drawings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from c10.ir.node import Node, Number, Value

if TYPE_CHECKING:
    from c10.ir.graph import Graph


class _Names:
    """Numbers values as they are defined. Any other is shown as a window on its buffer's root."""

    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}

    def name(self, value: Value) -> str:
        return f"%{self.numbers.setdefault(value, len(self.numbers))}"

    def definition(self, value: Value) -> str:
        return f"{self.name(value)}: {value.dtype.name}{list(value.shape)}"

    def use(self, arg: Any) -> str:
        if isinstance(arg, (tuple, list)):
            return f"[{', '.join(map(self.use, arg))}]"
        if isinstance(arg, Number):
            return f"${arg.index}"
        if not isinstance(arg, Value):
            return repr(arg) if isinstance(arg, str) else str(arg)
        root = arg.buffer.root
        if arg.buffer.constant is not None:
            return f"constant{list(arg.shape)}"
        if arg in self.numbers or arg.window == root.window:
            return self.name(arg if arg in self.numbers else root)
        offset = f" + {arg.offset // arg.dtype.itemsize}" if arg.offset else ""
        return f"{self.name(root)}<{list(arg.shape)} by {list(arg.strides)}{offset}>"

    def line(self, node: Node) -> str:
        call = f"{node.name}({', '.join(map(self.use, node.args))})"
        made = [value for value in node.outputs if value not in node.inputs]
        if made:
            call = f"{', '.join(map(self.definition, made))} = {call}"
        if node.guard:
            return f"guard {call}" + ("" if made else f" == {node.guard.expected!r}")
        return call

    def lines(self, node: Node) -> list[str]:
        if not isinstance(node.op, str) or not node.parts:
            return [self.line(node)]
        return [f"{node.name}:", *(f"    {self.line(part)}" for part in node.parts)]


def as_text(graph: Graph) -> str:
    names = _Names()
    header = f"graph({', '.join(map(names.definition, graph.inputs))}):"
    lines = [line for node in graph.nodes for line in names.lines(node)]
    lines.append(f"return {', '.join(map(names.use, graph.outputs))}".rstrip())
    return "\n    ".join([header, *lines])


def as_dot(graph: Graph) -> str:
    def box(name: str, lines: list[str], shape: str) -> str:
        escaped = [line.replace("\\", "\\\\").replace('"', '\\"') + "\\l" for line in lines]
        return f'{name} [shape={shape}, label="{"".join(escaped)}"]'

    names = _Names()
    roots = graph.roots()
    inputs = {value.buffer: f"input{i}" for i, value in enumerate(graph.inputs)}
    nodes = {node: f"node{i}" for i, node in enumerate(graph.nodes)}
    lines = [box(inputs[v.buffer], [names.definition(v)], "ellipse") for v in graph.inputs]
    for node, name in nodes.items():
        lines.append(box(name, names.lines(node), "box"))
        sources = [inputs[value.buffer] for value in node.inputs if value.buffer in inputs]
        sources += [nodes[operand] for operand in node.operands]
        lines += [f"{source} -> {name}" for source in dict.fromkeys(sources)]
    lines.append(box("result", ["return " + ", ".join(map(names.use, graph.outputs))], "ellipse"))
    lines += [f"{nodes[root]} -> result" for root in roots]
    return "digraph {\n" + "".join(f"    {line};\n" for line in lines) + "}\n"
