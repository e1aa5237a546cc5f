"""Run a graph op by op through the dispatcher, so that autograd and modes see every call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c10._tensor import Tensor
from c10.autograd import is_grad_enabled, set_grad_enabled
from c10.guts.checks import internal_assert
from c10.ir.graph import Graph
from c10.ir.node import Value
from c10.ir.plan import tensors_of
from c10.op.binding import map_tensors
from c10.op.state import announce


class _Tensors(dict[Value, Tensor]):
    def __missing__(self, value: Value) -> Tensor:
        constant: Any = value.buffer.constant
        internal_assert(constant is not None, "a graph uses a value before it is made")
        announce("literal", constant)
        return constant


class Interpreter:
    """Runs a graph that has not been flattened, and drops each tensor after its last use."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        last = {v: at for at, node in enumerate(graph.nodes) for v in (*node.outputs, *node.inputs)}
        for value in graph.outputs:
            last.pop(value, None)
        self.dying: list[list[Value]] = [[] for _ in graph.nodes]
        for value, at in last.items():
            self.dying[at].append(value)

    def run(self, inputs: Sequence[Tensor], may_record: bool = True) -> list[Tensor]:
        """Each node runs in the grad mode that it was recorded in, if `may_record`."""
        tensors = _Tensors(zip(self.graph.inputs, inputs, strict=True))
        mode = outer = is_grad_enabled()
        try:
            for node, dying in zip(self.graph.nodes, self.dying, strict=True):
                if mode != (node.grad and may_record):
                    set_grad_enabled(mode := not mode)
                result = node.op.apply(map_tensors(node.args, tensors.__getitem__, Value))
                if node.guard:
                    node.guard.check(result)
                tensors.update(zip(node.outputs, tensors_of(result), strict=False))
                del result
                for value in dying:
                    tensors.pop(value, None)
        finally:
            if mode != outer:
                set_grad_enabled(outer)
        return [tensors[value] for value in self.graph.outputs]
