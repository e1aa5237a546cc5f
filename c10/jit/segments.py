"""Where a trace must be more than one autograd node.

Note [Segments]
A plan is one autograd node, so its outputs can't have gradients with respect to each other, and
the first backward pass frees what all of them saved. So a trace is cut into several plans:

- after an output that later ops differentiate, so that its hooks and `grad(loss, output)` see them;
- between the ops of outputs that eager code could pass back through separately;
- around a custom Function or a custom op, whose derivative is code that has not been watched.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value
from c10.jit.traces import PythonCall, Trace, is_function

# When there are many segments, those that are this short are quicker op by op.
MANY_SEGMENTS = 8
MIN_NODES = 12
_SHARED = -1  # the group of an op that several groups depend on


def segmented(trace: Trace, executor_of: Callable[[Graph], Any]) -> Graph | None:
    """The trace with each segment as one node, or None if it is all one segment."""
    groups = _groups(trace)
    alone = {
        at
        for at, node in enumerate(trace.nodes)
        if is_function(node) or groups.get(at) == _SHARED or _has_custom_derivative(node, trace)
    }
    starts = _after_used_outputs(trace)
    order = sorted(groups)
    starts.update(b for a, b in pairwise(order) if groups[a] != groups[b])
    if not (alone or starts):
        return None
    alone.update(at for at, node in enumerate(trace.nodes) if node.guard)
    bounds = sorted({0, len(trace.nodes), *starts, *alone, *(at + 1 for at in alone)})
    shortest = MIN_NODES if len(bounds) > MANY_SEGMENTS else 2

    last_use = {value: at for at, node in enumerate(trace.nodes) for value in node.inputs}
    last_use.update(dict.fromkeys(trace.outputs, len(trace.nodes)))
    nodes: list[Node] = []
    writes = trace.last_writes()
    for start, end in pairwise(bounds):
        stretch = trace.nodes[start:end]
        # A plan would save more than its ops do, and a later write to any of it would be an error.
        touched = (value for part in stretch for value in (*part.inputs, *part.outputs))
        if len(stretch) < shortest or any(writes.get(v.buffer, 0) >= end for v in touched):
            nodes += stretch
            continue
        made = dict.fromkeys(v for part in stretch for v in part.outputs if v not in part.inputs)
        used = dict.fromkeys(v for part in stretch for v in part.inputs if v not in made)
        inputs = [value for value in used if value.buffer.constant is None]
        outputs = [value for value in made if last_use.get(value, 0) >= end]
        call = PythonCall("plan", executor_of(Graph(inputs, stretch, outputs)))
        nodes.append(Node(call, args=tuple(inputs), outputs=outputs))
        nodes[-1].grad = True
    return trace.with_nodes(nodes)


def _is_recorded(node: Node, trace: Trace) -> bool:
    """Whether it is an op on data that autograd made a node for."""
    is_view = getattr(node.op, "is_view", False)
    return node.grad and not is_view and not trace.with_history.isdisjoint(node.outputs)


def _has_custom_derivative(node: Node, trace: Trace) -> bool:
    return trace.needs_gradient and not node.is_built_in and _is_recorded(node, trace)


def _after_used_outputs(trace: Trace) -> set[int]:
    """For each output whose memory later ops differentiate, the position after its last change."""
    if len(trace.gradient_groups) < 2:
        return set()
    finished: dict[Value, int] = {}
    last_uses: dict[Buffer, int] = {}
    for at, node in enumerate(trace.nodes):
        for value in node.outputs:
            finished.setdefault(value, at)
        if _is_recorded(node, trace):
            last_uses.update(dict.fromkeys([value.buffer for value in node.inputs], at))
    writes = trace.last_writes()
    ends = {v: max(finished[v], writes.get(v.buffer, 0)) for v in trace.gradient_groups}
    return {end + 1 for value, end in ends.items() if last_uses.get(value.buffer, 0) > end}


def _groups(trace: Trace) -> dict[int, int]:
    """For each op that autograd recorded, by position, the group of outputs that it leads to."""
    if len(set(trace.gradient_groups.values())) < 2:
        return {}
    found: dict[int, int] = {}
    of_buffers: dict[Buffer, int] = {}

    def mark(buffer: Buffer, group: int) -> None:
        of_buffers[buffer] = group if of_buffers.get(buffer, group) == group else _SHARED

    for value, group in trace.gradient_groups.items():
        mark(value.buffer, group)
    for at, node in reversed(list(enumerate(trace.nodes))):
        groups = {of_buffers[v.buffer] for v in node.outputs if v.buffer in of_buffers}
        if groups and _is_recorded(node, trace):
            found[at] = groups.pop() if len(groups) == 1 else _SHARED
            for value in node.inputs:
                mark(value.buffer, found[at])
    return found
