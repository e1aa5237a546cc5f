"""Which floats have changed since a recording, and what it takes to record with them tracked.

See Note [Numbers that change].
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import CellType
from typing import Any

from c10.guts.dtype import dtypes
from c10.ir.node import Node, Number, Value, values_in
from c10.jit.numbers import Lifted, Tape, Tracked, needs_lifting, plain
from c10.jit.replay import Recording
from c10.jit.snapshot import ABSENT, Snapshot, Variable, are_alike
from c10.jit.spec import is_numpy_scalar
from c10.jit.traces import Trace, is_function
from c10.op import ops
from c10.op.pointwise import Pointwise


def _is_float(value: Any) -> bool:
    return type(value) is float or (isinstance(value, float) and is_numpy_scalar(value))


def _are_pairs(then: Any, now: Any) -> bool:
    return type(then) is tuple is type(now) and len(then) == len(now)


def _has_drifted(then: Any, now: Any) -> bool:
    """Whether two values differ in nothing but floats."""
    if _are_pairs(then, now):
        return all(map(_has_drifted, then, now))
    return are_alike(now, then) or (_is_float(now) and (_is_float(then) or type(then) is Variable))


def has_only_drifted(snapshot: Snapshot) -> bool:
    """Whether the state is as it was, apart from floats that can be tracked."""
    return all(s.holder is not None and _has_drifted(s.then, s.now) for s in snapshot.changes())


def _tracking(then: Any, now: Any, tape: Tape) -> Any:
    """What is to stand for `now`, which may be `now` itself."""
    if _are_pairs(then, now):
        items = tuple(_tracking(*pair, tape) for pair in zip(then, now, strict=True))
        return now if all(a is b for a, b in zip(items, now, strict=True)) else items
    if _is_float(now) and (type(then) is Variable or not are_alike(now, then)):
        return tape.add_input(now)
    return now


def _swap(holder: Any, key: Any, old: Any, new: Any) -> None:
    if type(holder) is CellType:
        with suppress(ValueError):  # It is empty.
            if holder.cell_contents is old:
                holder.cell_contents = new
    elif isinstance(holder, dict):
        if dict.get(holder, key, ABSENT) is old:
            dict.__setitem__(holder, key, new)
    elif key < list.__len__(holder) and list.__getitem__(holder, key) is old:
        list.__setitem__(holder, key, new)


@contextmanager
def tracked_state(base: Recording, tape: Tape) -> Iterator[None]:
    """Put a Tracked in each place whose float has changed, and wrap `math` and `sum`."""
    swaps: dict[tuple[int, Any], tuple[Any, Any, Any, Any]] = {}
    for holder, key, then, now in base.snapshot.slots():
        if (id(holder), key) not in swaps:
            stand_in = Lifted(now, tape) if needs_lifting(now) else _tracking(then, now, tape)
            if stand_in is not now:
                swaps[id(holder), key] = holder, key, now, stand_in
    try:
        for swap in swaps.values():
            _swap(*swap)
        yield
    finally:
        for holder, key, value, stand_in in swaps.values():
            _swap(holder, key, stand_in, value)


def make_plain(state: Snapshot) -> None:
    """Put plain floats in place of the tracked ones that a call has stored."""
    for holder, key, _, now in state.slots():
        if type(now) is Tracked:
            _swap(holder, key, now, plain(now))


def tracked_arguments(base: Recording, tape: Tape, args: Any, kwargs: Any) -> tuple[Any, Any]:
    before = iter(base.floats or ())

    def track(arg: Any) -> Any:
        return _tracking(next(before), arg, tape) if type(arg) is float else arg

    return tuple(map(track, args)), {name: track(arg) for name, arg in kwargs.items()}


def as_expected(value: Any) -> Any:
    """What a snapshot is to expect where it saw `value` while the state was tracked."""
    if type(value) is Tracked:
        return Variable(value.index, type(plain(value))) if value.tape.is_open else value
    if type(value) is tuple and any(type(item) in (Tracked, tuple) for item in value):
        return tuple(map(as_expected, value))
    return value.function if type(value) is Lifted else value


def have_same_constants(nodes: Sequence[Node], others: Sequence[Node]) -> bool:
    """Whether two traces do the same, but for their Numbers."""
    return len(nodes) == len(others) and all(
        node.name == other.name
        and _are_same(node.args, other.args)
        and (not is_function(node) or have_same_constants(node.parts, other.parts))
        for node, other in zip(nodes, others, strict=True)
    )


def _are_same(a: Any, b: Any) -> bool:
    if type(a) is Number or type(b) is Number:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and all(map(_are_same, a, b))
    if type(a) is not Value:
        return are_alike(a, b) or a == b
    first, second = a.buffer.constant, b.buffer.constant
    if first is None or second is None:
        return first is second and a.window == b.window
    return a.window == b.window and first.equal(second)


def _with_args(node: Node, args: Sequence[Any]) -> Node:
    changed = node.with_values(lambda value: value)
    changed.args, changed.inputs = tuple(args), values_in(tuple(args))
    return changed


def with_constants(nodes: Sequence[Node], values: Sequence[Any]) -> list[Node]:
    """The nodes with each Number's present value in its place."""
    return [
        _with_args(node, [values[a.index] if type(a) is Number else a for a in node.args])
        if Number in map(type, node.args)
        else node
        for node in nodes
    ]


def read_after_the_plan(trace: Trace, reads: dict[Node, int]) -> list[tuple[int, int]]:
    """Turn these `item` nodes from guards into outputs. Gives each one's number and output."""
    places, nodes = [], list(trace.nodes)
    for at, node in enumerate(nodes):
        if node in reads:
            source = node.args[0]
            kept = Value.root(source.buffer.device, source.dtype, source.shape, source.strides)
            nodes[at] = Node(ops.clone, args=(source, None), outputs=[kept], fresh=[kept])
            places.append((reads[node], len(trace.outputs)))
            trace.outputs = [*trace.outputs, kept]
    trace.replace_nodes(nodes)
    return places


def take_numbers_as_tensors(trace: Trace) -> list[tuple[int, Any, Any]] | None:
    """Make each Number a 0-d input, for a trace whose derivatives will be computed from it.

    Gives the index, dtype and device of each new input, or None if an op would compute otherwise.
    """
    inputs: dict[tuple[int, Any, Any], Value] = {}
    nodes = []
    for node in trace.nodes:
        if places := [at for at, arg in enumerate(node.args) if type(arg) is Number]:
            op, args = node.op.functional or node.op, list(node.args)
            if not isinstance(op, Pointwise) or not node.inputs:
                return None
            dtype, device = node.compute[0], node.outputs[0].buffer.device
            if dtype not in (dtypes["float32"], dtypes["float64"]) or not all(
                op.signature.annotations[at].startswith("Operand") for at in places
            ):
                return None
            for at in places:
                key = args[at].index, dtype, device
                args[at] = inputs.setdefault(key, Value.root(device, dtype, (), ()))
            node = _with_args(node, args)
        nodes.append(node)
    trace.replace_nodes(nodes)
    trace.inputs += inputs.values()
    return list(inputs)
