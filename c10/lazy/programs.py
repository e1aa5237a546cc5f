"""From the calls in a queue to a plan, through a cache. See Note [Sketches]."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor
from c10.ir.graph import Graph
from c10.ir.node import Node, Value, written_by
from c10.ir.plan import Plan
from c10.ir.planner import make_plan
from c10.jit.facts import facts_of
from c10.jit.spec import ArgumentSpec
from c10.op.binding import map_tensors
from c10.op.registry import host_device

MAX_PLANS = 256

counts = {"compiles": 0, "cache_hits": 0}
_plans: dict[ArgumentSpec, tuple[Plan, int]] = {}  # the latest to be used comes last


def plan_for(
    program: ArgumentSpec, calls: list[Any], cells: list[Any], wanted: list[Any]
) -> tuple[Plan, int, bool]:
    """A plan from the cells that have sources to those that are `wanted`, the bytes that its
    fusions keep out of memory, and whether it had to be made."""
    entry = _plans.pop(program, None)
    is_new = entry is None
    counts["compiles" if is_new else "cache_hits"] += 1
    if entry is None:
        plan = make_plan(_graph_of(calls, cells, wanted))
        local = [buffer for node in plan.graph.nodes for buffer in getattr(node, "local", ())]
        entry = plan, sum(buffer.root.span()[1] for buffer in local)
        for oldest in list(_plans)[: max(len(_plans) + 1 - MAX_PLANS, 0)]:
            _plans.pop(oldest, None)
    _plans[program] = entry
    return *entry, is_new


def _graph_of(calls: list[Any], cells: list[Any], wanted: list[Any]) -> Graph:
    host = host_device()
    roots: dict[int, tuple[Value, Any]] = {}
    for cell in cells:
        _, storage, _, window = facts_of(cell.sketch)
        roots[storage] = Value.root(host, *window[:3]), window

    def value_of(sketch: Tensor) -> Value:
        _, storage, _, window = facts_of(sketch)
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
