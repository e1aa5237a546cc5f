"""From a graph to a plan: run the passes, choose each node's step and give each buffer a place."""

from __future__ import annotations

from collections.abc import Callable

from c10.guts.dtype import dtypes
from c10.ir.graph import Graph
from c10.ir.lowering import Lowered, Maker
from c10.ir.node import Buffer, Node, Value
from c10.ir.passes import flatten, simplify
from c10.ir.passes.buffer_reuse import lifetimes, share_memory
from c10.ir.plan import Allocate, BeginWrite, CallLowered, CallOp, Plan, Release, Step, Window
from c10.op.registry import find_backend, host_device
from c10.op.tensor.item import unsafe_address

# Larger buffers come from the allocator, and go back to it after their last use.
MAX_ARENA_BUFFER_BYTES = 1 << 18


def make_plan(graph: Graph, optimize: bool = True, keeps_caches: bool = False) -> Plan:
    """Inputs that the graph writes to must not overlap the others.

    With `keeps_caches`, an output may have no block yet. See Note [Growing caches].
    """
    graph = flatten(graph, keeps_caches)
    makers: dict[Node, Maker] = {}
    if optimize:
        used = (value for node in graph.nodes for value in (*node.written, *node.fresh))
        backends = map(find_backend, dict.fromkeys(value.buffer.device for value in used))
        lowerings = [lowering for backend in backends if (lowering := backend.lowering())]
        graph = simplify(graph, all(lowering.folds_constants for lowering in lowerings))
        for lowering in lowerings:
            graph = lowering.lower(graph, makers)
    return _Assembly(graph, makers, keeps_caches).plan()


class _Assembly:
    """See Note [Slots]. A node that no lowering took becomes a call of its op."""

    def __init__(self, graph: Graph, makers: dict[Node, Maker], keeps_caches: bool) -> None:
        self.graph, self.makers = graph, makers
        # The buffers that steps use only as tensors, and never by address.
        self.unaddressed = graph.visible_buffers() if keeps_caches else set()
        for node in makers:
            self.unaddressed -= {v.buffer for v in getattr(node, "addressed", node.inputs)}
        self.lifetimes = lifetimes(graph)
        self.reach = _reach_into_inputs(graph)
        self.slots = {value.buffer: slot for slot, value in enumerate(graph.inputs, 1)}
        self.arena_slot = len(self.slots) + 1

        host, visible = host_device(), graph.visible_buffers()
        nbytes = {
            value.buffer: value.span()[1]
            for node in graph.nodes
            if node in makers or node.op == "empty"
            for value in node.fresh
            if value.buffer.device == host and value.buffer not in visible
        }
        self.in_arena, self.arena_bytes = share_memory(
            ((b, self.lifetimes[b]) for b, n in nbytes.items() if n <= MAX_ARENA_BUFFER_BYTES),
            nbytes.__getitem__,
        )
        self.slot_count = self.arena_slot + 1
        self.free_slots: list[int] = []

    def place(self, value: Value) -> tuple[int, int]:
        buffer = value.buffer
        if buffer.constant is not None:
            return 0, unsafe_address(buffer.constant) + value.offset
        if buffer in self.in_arena:
            return self.arena_slot, self.in_arena[buffer] + value.offset
        return self.slots[buffer], value.offset

    def window(self, value: Value) -> Window:
        root = value.buffer.root
        is_root = value.buffer not in self.in_arena and (
            value is root or (value.window == root.window and not value.version_index)
        )
        return Window(value, *self.place(value), is_root, value.buffer not in self.unaddressed)

    def take_slot(self, buffer: Buffer) -> None:
        if not self.free_slots:
            self.free_slots.append(self.slot_count)
            self.slot_count += 1
        self.slots[buffer] = self.free_slots.pop()

    def steps_of(self, node: Node, counted: Callable[[Value], bool]) -> list[Step]:
        own = [value for value in node.fresh if value.buffer not in self.in_arena]
        for value in own:
            self.take_slot(value.buffer)
        if node not in self.makers and not isinstance(node.op, str):
            return [CallOp(node, self.window)]
        steps = [Allocate(self.window(value)) for value in own]
        steps += [BeginWrite(self.window(value)) for value in node.written if not counted(value)]
        if isinstance(node, Lowered):
            return [*steps, CallLowered(node.run, [self.window(b.root) for b in node.buffers])]
        return steps + ([self.makers[node](self.place)] if node in self.makers else [])

    def plan(self) -> Plan:
        graph, steps, begun = self.graph, [], set()

        def counted(value: Value) -> bool:
            key = value.buffer, value.version_index
            found = key in begun or value.buffer not in self.reach
            begun.add(key)
            return found

        if self.in_arena:
            arena = Value.root(host_device(), dtypes["uint8"], (self.arena_bytes,), (1,))
            steps.append(Allocate(Window(arena, self.arena_slot, 0, True)))
        ending: dict[int, list[Buffer]] = {}
        for buffer, (_, last) in self.lifetimes.items():
            if buffer not in self.in_arena:
                ending.setdefault(last, []).append(buffer)
        for at, node in enumerate(graph.nodes):
            steps += self.steps_of(node, counted)
            for buffer in ending.get(at, ()):
                steps.append(Release(self.slots[buffer]))
                self.free_slots.append(self.slots[buffer])
        outputs = [self.window(value) for value in graph.outputs]
        inputs = [
            Window(v, self.slots[b := v.buffer], 0, True, b not in self.unaddressed, self.reach[b])
            for v in graph.inputs
        ]
        return Plan(graph, inputs, steps, outputs, self.slot_count)


def _reach_into_inputs(graph: Graph) -> dict[Buffer, tuple[int, int]]:
    """For each input, the bytes that windows other than itself cover."""
    reach = {value.buffer: (0, 0) for value in graph.inputs}
    for value in {value for node in graph.nodes for value in node.inputs}:
        if value.buffer in reach and value is not value.buffer.root:
            (low, high), (start, end) = reach[value.buffer], value.span()
            reach[value.buffer] = min(low, start), max(high, end)
    return reach
