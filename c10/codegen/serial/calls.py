"""From stages to the calls that do their work, in order."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from c10.codegen.expressions import EXPRESSIONS
from c10.codegen.fusion import UNFUSED, Group, fuse, live
from c10.codegen.serial.dialect import C99
from c10.codegen.serial.jacobi import rotate_call
from c10.codegen.serial.loops import LANES, line_call, pointwise_call, reduction_call
from c10.codegen.serial.printer import Call
from c10.codegen.serial.tiles import tile_call
from c10.codegen.serial.twister import twist_call
from c10.codegen.target import Target
from c10.codegen.terms import FLOAT64, Stage
from c10.ir.node import Buffer

MAX_COST = 250  # A longer loop would run out of registers.
MAX_CHEAP_COST = 8
_PRINTERS = {"library": tile_call, "twist": twist_call, "rotate": rotate_call}


def _inner_loop(group: Group) -> int:
    """How many steps its innermost loop has that can be vectorised."""
    places = [place for places in group.places.values() for place in places]
    if None in places:
        return 1
    every = [place.strides for place in places if place]
    guide = min(every, key=lambda strides: strides.count(0))
    length, axes = 1, sorted(range(len(guide)), key=lambda axis: abs(guide[axis]))
    if any(1 in strides and abs(strides[axes[0]]) > 1 for strides in every):
        return 1  # One tensor is the transpose of another.
    for axis in axes:
        is_same_class = group.reduced >> axis & 1 == group.reduced >> axes[0] & 1
        if not (is_same_class and all(s[axis] == s[axes[0]] * length for s in every)):
            break
        length *= group.sizes[axis]
    return length


def _prefers_joined(first: Group, second: Group, joined: Group) -> bool:
    """Whether to fuse: not if that repeats work, or gives costly work short or ragged vectors."""
    spans = {0, joined.end - 1, joined.end - 1 & ~joined.reduced}
    if joined.cost > MAX_COST or any(stage.span not in spans for stage in joined.stages):
        return False
    costly = [g for g in (first, second) if g.cost > MAX_CHEAP_COST and prod(g.sizes) > 1]
    length = _inner_loop(joined) if costly else 0
    return (
        length >= 4 * LANES or not length % LANES or all(_inner_loop(g) <= length for g in costly)
    )


# With `units=0`, no stage is split up to fill a device.
TARGET = Target(C99, 1, 0, 1, 1024, FLOAT64, prefers_joined=_prefers_joined)


def _can_fail(stage: Stage) -> bool:
    terms = [term for term in stage.operands() if term.op in EXPRESSIONS]
    return any("FAIL" in EXPRESSIONS[term.op].text(term.dtype) for term in terms)


def calls_for(stages: Sequence[Stage], visible: set[Buffer]) -> list[Call]:
    """As in eager code, bad data is an error even if nothing uses the result."""
    needed = set(live(stages, visible))
    visible = visible | {s.target.data.buffer for s in stages if s not in needed and _can_fail(s)}
    return [_call(group, stored) for group, stored in fuse(stages, visible, TARGET) if stored]


def _call(group: Group, stored: set[Buffer]) -> Call:
    first = group.stages[0]
    if first.kind in UNFUSED:
        return _PRINTERS.get(first.kind, line_call)(first, TARGET)
    return (reduction_call if group.reduced else pointwise_call)(group, stored, TARGET)
