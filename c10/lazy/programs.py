"""From the calls in a queue to a plan, through a cache. See Note [Sketches]."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor
from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Number, Value, written_by
from c10.ir.plan import Plan, tensors_of, window_on
from c10.ir.planner import make_plan
from c10.jit.facts import facts_of
from c10.jit.spec import ArgumentSpec
from c10.op import ops
from c10.op.binding import map_tensors

MAX_PLANS = 256
CACHED_BYTES = 3 << 18  # A smaller temporary stays in the cores' caches, at half the cost a byte.

counts = {"compiles": 0, "cache_hits": 0}
_plans: dict[ArgumentSpec, tuple[Plan, int]] = {}  # the latest to be used comes last


def plan_for(
    program: ArgumentSpec, device: Any, calls: list[Any], cells: list[Any], wanted: list[Any]
) -> tuple[Plan, int, bool]:
    """A plan that computes the `wanted` cells from the sources; how many bytes of temporaries its
    fusions avoid, weighted by their cost; and whether it is new, rather than from the cache."""
    entry = _plans.pop(program, None)
    is_new = entry is None
    counts["compiles" if is_new else "cache_hits"] += 1
    if entry is None:
        plan = make_plan(_graph_of(device, calls, cells, wanted))
        local = [buffer for node in plan.graph.nodes for buffer in getattr(node, "local", ())]
        sizes = [buffer.root.span()[1] for buffer in local]
        entry = plan, sum(size // 2 if size < CACHED_BYTES else size for size in sizes)
        for oldest in list(_plans)[: max(len(_plans) + 1 - MAX_PLANS, 0)]:
            _plans.pop(oldest, None)
    _plans[program] = entry
    return *entry, is_new


def run_one_by_one(
    device: Any, calls: list[Any], cells: list[Any], wanted: list[Any], numbers: tuple[Any, ...]
) -> dict[Any, Any]:
    """Each wanted cell's root tensor, or the error that lost it. See Note [When a queue fails]."""
    graph = _graph_of(device, calls, cells, wanted)
    sources = [cell.source for cell in cells if cell.source is not None]
    roots: dict[Buffer, Any] = {v.buffer: t for v, t in zip(graph.inputs, sources, strict=True)}
    last_uses = {
        value.buffer: node for node in graph.nodes for value in (*node.fresh, *node.inputs)
    }
    last_uses.update(dict.fromkeys(value.buffer for value in graph.outputs))  # type: ignore[arg-type]
    for node in graph.nodes:
        given = [roots[value.buffer] for value in node.inputs]
        error = next((root for root in given if isinstance(root, BaseException)), None)
        try:
            if error is None:
                _run_node(node, roots, numbers)
        except BaseException as failure:
            error = failure
        if error is not None:
            roots.update({value.buffer: error for value in (*node.fresh, *node.written)})
        for value in (*node.fresh, *node.inputs):
            if last_uses[value.buffer] is node:
                roots.pop(value.buffer, None)
    return {cell: roots[value.buffer] for cell, value in zip(wanted, graph.outputs, strict=True)}


def _run_node(node: Node, roots: dict[Buffer, Any], numbers: tuple[Any, ...]) -> None:
    args = map_tensors(node.args, lambda value: window_on(roots[value.buffer], value), Value)
    result = node.op.apply(map_tensors(args, lambda number: numbers[number.index], Number))
    for value, tensor in zip(node.fresh, tensors_of(result), strict=False):
        root = ops.empty_strided(
            value.shape, value.strides, dtype=value.dtype, device=tensor.device
        )
        roots[value.buffer] = root.copy_(tensor)


def _graph_of(device: Any, calls: list[Any], cells: list[Any], wanted: list[Any]) -> Graph:
    roots: dict[int, tuple[Value, Any]] = {}
    for cell in cells:
        _, storage, window = facts_of(cell.sketch)
        place = device if cell.source is None else cell.source.device
        roots[storage] = Value.root(place, *window[:3]), window

    def value_of(sketch: Tensor) -> Value:
        _, storage, window = facts_of(sketch)
        root, first = roots[storage]
        dtype, shape, strides, offset, _ = window
        if window == first:
            return root
        return Value(root.buffer, dtype, shape, strides, offset - first[3])

    nodes = []
    for op, sketches, made, compute in calls:
        args, fresh = map_tensors(sketches, value_of), [value_of(tensor) for tensor in made]
        nodes.append(Node(op, args=args, outputs=fresh, fresh=fresh, written=written_by(op, args)))
        nodes[-1].compute = compute
    inputs = [value_of(cell.sketch) for cell in cells if cell.source is not None]
    return Graph(inputs, nodes, [value_of(cell.sketch) for cell in wanted])
