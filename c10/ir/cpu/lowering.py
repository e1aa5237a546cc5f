"""Choose, for each node on the CPU, a step that is cheaper than calling its op."""

from __future__ import annotations

from functools import partial
from math import prod

from c10.ir.cpu.bands import Banded, join_rows
from c10.ir.cpu.epilogues import attach_epilogues
from c10.ir.cpu.layouts import choose_layouts
from c10.ir.cpu.members import Scalars, as_fold, as_map, fold_of
from c10.ir.cpu.products import Producer, as_producer
from c10.ir.cpu.rows import make_rows_dense
from c10.ir.cpu.steps import Reduce, StoreNumber
from c10.ir.cpu.sweep import SweepBuilder
from c10.ir.graph import Graph
from c10.ir.lowering import Lowering, Maker
from c10.ir.node import Node, Value
from c10.ir.passes.fusion import Fused, Member, fuse
from c10.op.cpu.backend import cpu

# Beyond this, a call costs nothing beside the work, and the eager drivers know more layouts.
MAX_LONE_ELEMENTS = 8192
MIN_BOX_ELEMENTS = 64


def _is_plain(node: Node) -> bool:
    """Whether it is ordinary work on tensors that have elements and lie on the CPU."""
    if node.guard or isinstance(node.op, str) or not (node.fresh or node.written):
        return False
    return all(
        v.buffer.device == cpu.device and 0 not in v.shape for v in (*node.inputs, *node.fresh)
    )


def _as_member(node: Node) -> Member | None:
    return (as_map(node) or as_fold(node)) if _is_plain(node) else None


class CPULowering(Lowering):
    """Its steps run the eager inner loops on the memory of a plan's frame."""

    def lower(self, graph: Graph, makers: dict[Node, Maker]) -> Graph:
        """Fill `makers`, and return the graph with the fusions that pay."""
        self.scalars, graph = Scalars(), fuse(make_rows_dense(choose_layouts(graph)), _as_member)
        written = graph.last_writes()

        def is_weight(value: Value) -> bool:
            buffer = value.buffer
            return (buffer.is_captured or buffer.constant is not None) and buffer not in written

        nodes = [(_is_plain(node) and as_producer(node)) or node for node in graph.nodes]
        graph, nodes = attach_epilogues(graph.with_nodes(nodes), self.scalars, is_weight), []
        for node in join_rows(graph).nodes:
            if isinstance(node, Banded):
                makers[node] = node.step
                nodes.append(node)
                continue
            if isinstance(node, Producer):
                makers[node] = partial(node.step, is_weight)
                nodes.append(node)
                continue
            if isinstance(node, Fused) and (sweep := self._sweep(node)):
                makers[node] = sweep.step
                nodes.append(node)
                continue
            for part in node.parts if isinstance(node, Fused) else [node]:
                if _is_plain(part) and (fold := fold_of(part)):
                    makers[part] = partial(Reduce, part.args[0], part.fresh[0], *fold)
                nodes.append(part)
        return graph.with_nodes(self._number_nodes(makers) + nodes)

    def _sweep(self, node: Fused) -> SweepBuilder | None:
        is_large = prod(node.sizes) > MAX_LONE_ELEMENTS
        if is_large and len(node.members) == 1:
            return None
        sweep = SweepBuilder(node, self.scalars)
        if is_large and prod(sweep.boxes.extents) < MIN_BOX_ELEMENTS:
            return None
        node.inputs = [*node.inputs, *sweep.scalars_used]
        return sweep

    def _number_nodes(self, makers: dict[Node, Maker]) -> list[Node]:
        nodes = []
        for (index, _), value in self.scalars.numbers.items():
            nodes.append(Node(f"${index}", outputs=[value], fresh=[value]))
            makers[nodes[-1]] = partial(StoreNumber, index, value)
        return nodes
