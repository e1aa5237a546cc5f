"""Join neighbouring nodes that work row by row. See Note [Bands]."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.guts.dtype import dtypes
from c10.ir.cpu.producers import MAX_BUFFERS, Bands, Link
from c10.ir.cpu.products import Producer
from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Number, Value
from c10.ir.passes.buffer_reuse import lifetimes, share_memory
from c10.ir.plan import Plan
from c10.ir.planner import make_plan
from c10.op.cpu.backend import cpu
from c10.op.cpu.engine.site import Reading


class Rows(NamedTuple):
    """One node's work, as its kernel's `by_rows` describes it. See RowCall in row_calls.pxd."""

    out: Value
    input: Value
    stages: list[Any]
    loop: int
    operands: tuple[Value | None, ...]
    number: float
    choice: int
    work: int  # of a row, in multiply-adds of bytes
    fewest: int  # the rows of the lowest band that repays reading the operands

    @property
    def height(self) -> int:
        return prod(self.out.shape[:-1])

    def may_follow(self, earlier: list[Rows]) -> bool:
        """Whether it reads, of what the others make, only the rows that it is writing."""
        in_step, others = [(self.input, self.input.numel)], [*self.operands]
        for operand in (operand for stage in self.stages for operand in stage.operands):
            if operand.reading is Reading.WHOLE:
                in_step.append((operand.value, self.out.numel))
            else:
                others.append(operand.value)
        made = {rows.out.buffer: (0, rows.out.numel, rows.out.dtype) for rows in earlier}
        return (
            self.height == earlier[0].height
            and all(
                made[v.buffer] == (v.offset, n, v.dtype) for v, n in in_step if v.buffer in made
            )
            and not any(value and value.buffer in made for value in others)
        )


def _is_dense(value: Value) -> bool:
    steps = enumerate(zip(value.shape, value.strides, strict=True), 1)
    return all(size == 1 or step == prod(value.shape[d:]) for d, (size, step) in steps)


def _as_rows(node: Node) -> Rows | None:
    call, out, stages = node, node.fresh[0] if node.fresh else None, []
    if isinstance(node, Producer):
        call, out, stages = node.parts[0], node.out, node.stages
    if not (out and call.is_built_in and call.is_pure and call.op.is_replaceable(cpu.type_id)):
        return None
    by_rows = getattr(call.op.kernel(cpu.type_id), "by_rows", None)
    if (
        by_rows is None
        or Number in map(type, call.args)
        or not out.dtype is call.args[0].dtype is dtypes["float32"]
        or not all(
            v.buffer.device == cpu.device and v.numel and _is_dense(v) for v in (out, *call.inputs)
        )
    ):
        return None
    found = by_rows(out, *call.args)
    return found and Rows(out, call.args[0], stages, *found)


class Banded(Node):
    """Nodes that run band by band. The results that no later node reads get no buffer."""

    def __init__(self, nodes: list[Node], rows: list[Rows], needed: set[Buffer]) -> None:
        made = [each.out.buffer for each in rows]
        fresh = [buffer.root for buffer in made if buffer in needed]
        op, args = (nodes[0].op, nodes[0].args) if len(nodes) == 1 else ("bands", ())
        super().__init__(op, args=args, outputs=fresh, fresh=fresh)
        self.inputs = [v for node in nodes for v in node.inputs if v.buffer not in made]
        self.parts = [part for node in nodes for part in node.parts or [node]]
        self.nodes, self.rows = nodes, rows
        self.sources = [*dict.fromkeys(value.buffer.root for value in self.inputs)]

    def step(self, place: Any) -> Bands:
        roots = [*self.sources, *self.fresh]
        widths = {
            each.out.buffer: each.out.shape[-1] * each.out.dtype.itemsize
            for each in self.rows
            if each.out.buffer.root not in self.fresh
        }
        spans = lifetimes(Graph([], self.nodes, []))
        offsets, room = share_memory(((b, spans[b]) for b in widths), widths.__getitem__)
        slots = {buffer: i for i, buffer in enumerate([*(v.buffer for v in roots), *widths])}
        links = [Link(each, lambda v: (slots[v.buffer], v.offset)) for each in self.rows]
        scratch = [(offsets[buffer], width) for buffer, width in widths.items()]
        return Bands(links, self.rows[0].height, roots, scratch, room, self.call_ops, place)

    @cached_property
    def plain_plan(self) -> Plan:
        inputs = [value for value in self.sources if value.buffer.constant is None]
        return make_plan(Graph(inputs, list(self.parts), self.fresh), optimize=False)

    def call_ops(self, tensors: list[Tensor]) -> None:
        """For when a loop declines. `tensors` are the sources and then the results."""
        pairs = zip(tensors, self.sources, strict=False)
        results = self.plain_plan.run([t for t, value in pairs if value.buffer.constant is None])
        for target, result in zip(tensors[len(self.sources) :], results, strict=True):
            target.copy_(result)


def _runs(nodes: list[Node]) -> Iterator[tuple[list[Node], list[Rows]]]:
    run: list[Node] = []
    found: list[Rows] = []
    for node in nodes:
        rows = _as_rows(node)
        is_full = sum(len(each.inputs) + 1 for each in (*run, node)) > MAX_BUFFERS
        if run and not (rows and found and not is_full and rows.may_follow(found)):
            yield run, found
            run, found = [], []
        run.append(node)
        found += [rows] if rows else []
    yield run, found


def join_rows(graph: Graph) -> Graph:
    last_uses = {value.buffer: node for node in graph.nodes for value in node.inputs}
    visible, nodes = graph.visible_buffers(), []
    for run, rows in _runs(graph.nodes):
        if rows:
            made = (each.out.buffer for each in rows)
            run = [
                Banded(run, rows, {b for b in made if b in visible or last_uses.get(b) not in run})
            ]
        nodes += run
    return graph.with_nodes(nodes)
