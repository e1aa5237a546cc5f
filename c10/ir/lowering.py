"""How a backend takes over parts of a plan. docs/backends.md is the guide."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from c10._tensor import Tensor
from c10.backend import Backend
from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value
from c10.ir.passes.fusion import Fused, Member, fuse
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise

if TYPE_CHECKING:
    from c10.ir.inlining import Sketch

# Given a tensor for each input of its graph, and the plan's numbers, it does the graph's work.
Run = Callable[[list[Tensor], tuple[Any, ...]], None]
# Given where each value lies in a plan's frame, the step that runs a node.
Maker = Callable[[Any], Any]


class Lowered(Node):
    """Nodes that a backend runs at once, on the roots of `buffers`. `local` never leave it."""

    __slots__ = ("buffers", "local", "run")

    def __init__(self, parts: Sequence[Node], outside: Callable[[Buffer], bool]) -> None:
        made = [value for node in parts for value in node.fresh]
        inner = {value.buffer for value in made}
        fresh = [value for value in made if outside(value.buffer)]
        used = {v.buffer: None for node in parts for v in node.inputs if v.buffer not in inner}
        written = [v for node in parts for v in node.written if v.buffer not in inner]
        roots = tuple([buffer.root for buffer in used])
        super().__init__("lowered", args=roots, outputs=fresh, fresh=fresh, written=written)
        self.parts, self.local = parts, {buffer for buffer in inner if not outside(buffer)}
        self.buffers = [*used, *(value.buffer for value in fresh)]
        self.run: Run | None = None


class Lowering:
    """Return one from `Backend.lowering`, with `compile` overridden.

    It is offered each fused group of pointwise ops; or with `whole_graph`, each stretch of the plan
    that has no guard and stays on its device.
    """

    whole_graph = False
    folds_constants = True  # whether small results that never change are computed beforehand
    # Replacements for the definitions of structured ops, with the same parameters.
    definitions: ClassVar[Mapping[Op, Callable[..., Any]]] = {}

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def keeps(self, op: Op) -> bool:
        """Whether `compile` takes the op as it is. All others are inlined down to these."""
        return op.is_primitive and not (op.dynamic or op.random)

    def declines(self, op: Op, args: tuple[Any, ...]) -> bool:
        """Whether this call of a structured op that it keeps is to be inlined after all."""
        return False

    def compile(self, graph: Graph) -> Run | None:
        """A function that does the graph's work, or None to have the ops called one by one.

        The arguments of each node are what a kernel of its op is given, with Values for tensors.
        Results go to buffers of `graph.inputs`, and every other buffer is a temporary.
        """
        return None

    @cached_property
    def sketch(self) -> Sketch:
        from c10.ir.inlining import Sketch  # imported late, as the CPU never needs it

        return Sketch(self)

    def lower(self, graph: Graph, makers: dict[Node, Maker]) -> Graph:
        """The graph with what `compile` took as Lowered nodes. A lowering that works on the frame
        of a plan, as the CPU's does, overrides this and gives its nodes `makers`."""
        pieces = list(self._stretches(graph) if self.whole_graph else self._groups(graph))
        last = dict.fromkeys(graph.visible_buffers(), len(pieces))
        for at, (nodes, _) in reversed(list(enumerate(pieces))):
            for node in nodes:
                last |= {value.buffer: at for value in node.inputs if value.buffer not in last}
        lowered: list[Node] = []
        for at, (nodes, calls) in enumerate(pieces):
            if calls:
                node = Lowered(nodes, lambda buffer, at=at: last.get(buffer, at) > at)  # type: ignore[misc]
                node.run = self.compile(Graph([b.root for b in node.buffers], calls, []))
                nodes = [node] if node.run else nodes
            lowered += nodes
        return graph.with_nodes(lowered)

    def _is_offered(self, node: Node) -> bool:
        values: list[Value] = [*node.inputs, *node.fresh]
        if node.guard or not values or any(v.buffer.device != self.backend.device for v in values):
            return False
        if isinstance(node.op, str):
            return node.op == "empty"
        op = node.op
        return (
            op.is_built_in and not op.changes_geometry and op.is_replaceable(self.backend.type_id)
        )

    def _stretches(self, graph: Graph) -> Iterator[tuple[list[Node], list[Node]]]:
        """Nodes in order, each list with its inlined calls, or with none if it is not offered."""
        pieces: list[tuple[list[Node], list[Node]]] = [([], [])]
        with self.sketch.recording() as inliner:
            for node in graph.nodes:
                start = len(inliner.calls)
                if self._is_offered(node) and (node.op == "empty" or inliner.add_node(node)):
                    pieces[-1][0].append(node)
                    pieces[-1][1].extend(inliner.calls[start:])
                else:
                    pieces += [([node], []), ([], [])]
        return iter(pieces)

    def _groups(self, graph: Graph) -> Iterator[tuple[list[Node], list[Node]]]:
        for node in fuse(graph, self._as_member).nodes:
            if isinstance(node, Fused) and self._is_offered(node.parts[0]):
                yield from self._stretches(graph.with_nodes(list(node.parts)))
            else:
                yield [node], []

    def _as_member(self, node: Node) -> Member | None:
        is_pointwise = not isinstance(node.op, str) and isinstance(
            node.op.functional or node.op, Pointwise
        )
        if not (is_pointwise and self._is_offered(node)):
            return None
        return Member(node, (node.written or node.fresh)[0], list(node.inputs))
