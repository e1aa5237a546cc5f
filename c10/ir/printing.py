"""Graphs as text and as Graphviz drawings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c10.ir.node import Node, Number, Value

_WIDTH = 120  # characters in a row of a drawing


class _Names:
    """Numbers each value where it is defined. A view is shown in terms of its buffer's root."""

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


def as_text(inputs: Sequence[Value], nodes: list[Node], outputs: Sequence[Value]) -> str:
    names = _Names()
    header = f"graph({', '.join(map(names.definition, inputs))}):"
    lines = [line for node in nodes for line in names.lines(node)]
    lines.append(f"return {', '.join(map(names.use, outputs))}".rstrip())
    return "\n    ".join([header, *lines])


def as_dot(
    inputs: Sequence[Value], nodes: list[Node], outputs: Sequence[Value], roots: list[Node]
) -> str:
    def box(name: str, lines: list[str], shape: str) -> str:
        # Graphviz refuses a quoted string of more than 16 KB, so each row is a string of its own.
        rows = [line[at : at + _WIDTH] for line in lines for at in range(0, len(line), _WIDTH)]
        escaped = [row.replace("\\", "\\\\").replace('"', '\\"') for row in rows]
        label = " + ".join(f'"{row}\\l"' for row in escaped)
        return f"{name} [shape={shape}, label={label}]"

    names = _Names()
    ids: dict[Any, str] = {value.buffer: f"input{i}" for i, value in enumerate(inputs)}
    ids |= {node: f"node{i}" for i, node in enumerate(nodes)}
    lines = [box(ids[v.buffer], [names.definition(v)], "ellipse") for v in inputs]
    for node in nodes:
        lines.append(box(ids[node], names.lines(node), "box"))
        sources = [ids[value.buffer] for value in node.inputs if value.buffer in ids]
        sources += [ids[operand] for operand in node.operands]
        lines += [f"{source} -> {ids[node]}" for source in dict.fromkeys(sources)]
    lines.append(box("result", ["return " + ", ".join(map(names.use, outputs))], "ellipse"))
    lines += [f"{ids[root]} -> result" for root in roots]
    return "digraph {\n" + "".join(f"    {line};\n" for line in lines) + "}\n"
