"""From the calls in a queue to a plan, through a cache. See Note [Sketches]."""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor
from c10.ir.graph import Graph
from c10.ir.node import Node, Value, map_values, written_by
from c10.ir.plan import Plan
from c10.ir.planner import make_plan
from c10.jit.facts import facts_of
from c10.jit.spec import ArgumentSpec
from c10.op.registry import host_device

MAX_PLANS = 256

counts = {"compiles": 0, "cache_hits": 0}
_plans: dict[ArgumentSpec, Plan] = {}  # the latest to be used comes last


def plan_for(program: ArgumentSpec, calls: list[Any], cells: list[Any], wanted: list[Any]) -> Plan:
    """A plan from the cells that have sources to those that are `wanted`."""
    plan = _plans.pop(program, None)
    counts["compiles" if plan is None else "cache_hits"] += 1
    if plan is None:
        plan = make_plan(_graph_of(calls, cells, wanted))
        for oldest in list(_plans)[: max(len(_plans) + 1 - MAX_PLANS, 0)]:
            _plans.pop(oldest, None)
    _plans[program] = plan
    return plan


def _graph_of(calls: list[Any], cells: list[Any], wanted: list[Any]) -> Graph:
    host = host_device()
    roots: dict[int, tuple[Value, Any]] = {}
    for cell in cells:
        _, storage, _, window = facts_of(cell.sketch)
        roots[storage] = Value.root(host, *window[:3]), window

    def value_of(sketch: Tensor) -> Value:
        _, storage, _, window = facts_of(sketch)
        root, first = roots[storage]
        return root if window == first else Value(root.buffer, *window[:3], window[3] - first[3])

    nodes = []
    for op, sketches, made, compute in calls:
        args, fresh = map_values(sketches, value_of, Tensor), [value_of(tensor) for tensor in made]
        nodes.append(Node(op, args=args, outputs=fresh, fresh=fresh, written=written_by(op, args)))
        nodes[-1].compute = compute
    inputs = [value_of(cell.sketch) for cell in cells if cell.source is not None]
    return Graph(inputs, nodes, [value_of(cell.sketch) for cell in wanted])
