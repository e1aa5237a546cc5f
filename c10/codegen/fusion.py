"""Gather stages into groups that each run as one kernel.

Note [One nest to a kernel]
The stages of a group share a loop nest, and at most one set of its axes is reduced. To join two
groups, their axes are matched through a buffer that one writes and the other reads, splitting axes
where the shapes differ. A stage with fewer axes than the nest is computed again by each thread that
needs it. Stages may share a buffer that one of them writes only if they reach the same element of
it at each point, so that no value passes between threads except through a reduction.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from heapq import heappop, heappush
from math import prod

from c10.codegen.expressions import cost_of
from c10.codegen.target import Target
from c10.codegen.teams import MIN_ADJACENT_ROWS
from c10.codegen.terms import Access, AxisMap, Stage, Term, axes_in, bits_along
from c10.ir.node import Buffer

UNFUSED = ("library", "scan", "merge", "shuffle", "twist", "rotate")
MAX_COST = 800  # Compiling takes more than linear time.
REDUCTION_COST = 16
BYTES_TO_A_LOAD, BYTES_TO_A_STAGE = 64, 8  # of a kernel's arguments, roughly
# What may be computed again for each element that it is broadcast to: a cheap stage, or any stage
# in a nest so small that a launch costs more.
MAX_REPEATED_COST = 12
MAX_REPEATED_WORK = 1 << 25
# A row that is read again after its reduction has a single block to work on it.
MAX_REVISITED_ROW = 1 << 17
SHORT_ROW = 1 << 13


def _place(term: Term) -> Access | None:
    """None for an element that only the run can find."""
    return None if term.args else term.data


class Group:
    """Stages on one loop nest, in order, with the summary that says whether another may join."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self.sizes, self.reduced, self.cost = sizes, 0, 0
        self.stages: list[Stage] = []
        self.kinds: set[str] = set()
        self.places: dict[Buffer, frozenset[Access | None]] = {}
        self.written: set[Buffer] = set()
        self.loaded: set[Access] = set()  # from memory
        self.after_reduction: set[Buffer] = set()
        self.overwriting: set[int] = set()  # the spans of the stages that replace what was loaded
        self.revisits = False  # it walks its rows again after reducing them

    def add(self, stage: Stage) -> bool:
        """False, leaving the group unusable, if the stage can't share a kernel with the rest."""
        is_late = False
        for term in stage.loads:
            buffer, place = term.data.buffer, _place(term)
            if buffer not in self.written:
                self.places[buffer] = self.places.get(buffer, frozenset()) | {place}
                self.loaded.add(term.data)
            elif place is None or self.places[buffer] != {place}:
                return False
            is_late |= buffer in self.after_reduction
        buffer = stage.target.data.buffer
        place = None if stage.kind == "accumulate" else _place(stage.target)
        if self.stages and buffer in self.places and (not place or self.places[buffer] != {place}):
            return False
        if stage.reduced and (self.reduced not in (0, stage.reduced) or stage.span + 1 < self.end):
            return False
        if place in self.loaded:
            self.overwriting.add(stage.span & ~stage.reduced)
        self.places[buffer] = self.places.get(buffer, frozenset()) | {place}
        self.written.add(buffer)
        self.reduced |= stage.reduced
        self.revisits |= is_late and stage.span & self.reduced != 0
        if is_late or stage.reduced:
            self.after_reduction.add(buffer)
        self.cost += max(cost_of(stage.operands()), 1) + REDUCTION_COST * bool(stage.reduced)
        self.kinds.add(stage.kind)
        self.stages.append(stage)
        return True

    @property
    def end(self) -> int:
        return 1 << len(self.sizes)

    def extent(self, axes: int) -> int:
        return prod(self.sizes[axis] for axis in axes_in(axes))

    @property
    def defers_scalars(self) -> bool:
        """Whether it replaces a single value that all blocks read, and so must do that last."""
        return bool(self.sizes) and not self.reduced and 0 in self.overwriting

    def is_sound(self, target: Target) -> bool:
        kept, length = self.end - 1 & ~self.reduced, self.extent(self.reduced)
        # No thread may replace an element that another has yet to read.
        safe = {self.end - 1, self.end - 1 if self.revisits else kept if self.reduced else 0}
        if "product" in self.kinds and sum(bool(s.span & self.reduced) for s in self.stages) > 1:
            return False
        if self.revisits:
            reduced = axes_in(self.reduced)
            is_inner = any(abs(a.strides[axis]) == 1 for a in self.loaded for axis in reduced)
            rows_in_block = 1 if is_inner or not kept else MIN_ADJACENT_ROWS
            fills_device = self.extent(kept) >= target.units * rows_in_block
            if length > (MAX_REVISITED_ROW if fills_device else SHORT_ROW // rows_in_block):
                return False
        return (
            self.overwriting <= safe
            and self.cost <= MAX_COST
            and len(self.loaded) * BYTES_TO_A_LOAD <= target.argument_bytes
            and len(self.stages) * BYTES_TO_A_STAGE <= target.argument_bytes
        )

    def along(self, sizes: tuple[int, ...], axes: AxisMap) -> Group | None:
        """A copy on another nest."""
        if sizes == self.sizes and all(pair == (at, 1) for at, pair in enumerate(axes)):
            group = copy(self)
            vars(group).update({k: v.copy() for k, v in vars(self).items() if hasattr(v, "copy")})
            return group
        group = Group(sizes)
        return group if all(group.add(stage.along(sizes, axes)) for stage in self.stages) else None


def _paired(
    first: list[tuple[int, int, int]], second: list[tuple[int, int, int]], by_stride: bool
) -> list[tuple[int, tuple[int, int], tuple[int, int]]] | None:
    """Split two lists of (stride, axis, size), innermost first, until their sizes agree."""
    pairs, i, j, done, other_done = [], 0, 0, 1, 1
    while i < len(first) and j < len(second):
        (stride, axis, size), (other_stride, other_axis, other_size) = first[i], second[j]
        rests = size // done, other_size // other_done
        part = min(rests)
        if max(rests) % part or (by_stride and stride * done != other_stride * other_done):
            return None
        pairs.append((part, (axis, done), (other_axis, other_done)))
        i, done = (i + 1, 1) if part == rests[0] else (i, done * part)
        j, other_done = (j + 1, 1) if part == rests[1] else (j, other_done * part)
    return pairs if (i, j) == (len(first), len(second)) else None


def _common_nest(
    first: Group, store: Access, second: Group, read: Access
) -> tuple[tuple[int, ...], AxisMap, AxisMap] | None:
    """A nest on which `store` and `read` are the same access, and each group's axes on it."""

    def axes_of(group: Group, place: Access) -> tuple[list, list]:
        axes = [(s, axis, group.sizes[axis]) for axis, s in enumerate(place.strides)]
        return sorted((a for a in axes if a[0]), key=lambda a: abs(a[0])), [
            a for a in reversed(axes) if not a[0]
        ]

    (moving, still), (other_moving, other_still) = axes_of(first, store), axes_of(second, read)
    pairs: list | None = _paired(moving, other_moving, True)
    if pairs is None or store[:3] != read[:3]:
        return None
    if still and other_still:
        if (more := _paired(still, other_still, False)) is None:
            return None
        pairs += more
    else:
        pairs += [(size, (axis, 1), (None, 0)) for _, axis, size in still]
        pairs += [(size, (None, 0), (axis, 1)) for _, axis, size in reversed(other_still)]
    pairs.sort(
        key=lambda pair: (len(first.sizes), 0) if pair[1][0] is None else (pair[1][0], -pair[1][1])
    )
    return tuple(p[0] for p in pairs), [p[1] for p in pairs], [p[2] for p in pairs]


def _links(first: Group, second: Group) -> Iterator[tuple[Access, Access]]:
    """Pairs of accesses that must become one for the groups to join."""
    for buffer, places in second.places.items():
        is_written = buffer in first.written or buffer in second.written
        if is_written and len(places) == len(first.places.get(buffer, ())) == 1:
            (store,), (read,) = first.places[buffer], places
            if store and read:
                yield store, read


def _joined(first: Group, second: Group, target: Target) -> Group | None:
    if (first.kinds | second.kinds).intersection(UNFUSED):
        return None
    links = sorted(_links(first, second), key=lambda link: link[1].strides.count(0))
    if links:
        nest = _common_nest(first, links[0][0], second, links[0][1])
    else:
        same = [(axis, 1) for axis in range(len(first.sizes))]
        nest = (first.sizes, same, same) if first.sizes == second.sizes else None
    if nest is None:
        return None
    sizes, first_axes, second_axes = nest
    reduced = bits_along(first.reduced, first_axes) | bits_along(second.reduced, second_axes)
    for group, axes in (first, first_axes), (second, second_axes):
        # A stage that runs once for each row is not repeated, however long the rows are.
        spare = [at for at, (old, _) in enumerate(axes) if old is None and not reduced >> at & 1]
        is_costly = group.cost > MAX_REPEATED_COST and group.cost * prod(sizes) > MAX_REPEATED_WORK
        is_repeated = spare or (
            bits_along(group.end - 1, axes) & reduced and prod(group.sizes) < prod(sizes)
        )
        if is_repeated and is_costly and group.sizes:
            return None
    joined = first.along(sizes, first_axes)
    if joined and all(joined.add(stage.along(sizes, second_axes)) for stage in second.stages):
        is_better = joined.is_sound(target) and target.prefers_joined(first, second, joined)
        return joined if is_better else None
    return None


class _Task:
    """A group among those that must run before and after it. `ancestors` has a bit for each."""

    def __init__(self, group: Group, number: int, before: Iterable[_Task]) -> None:
        self.group, self.number, self.ancestors = group, number, 0
        self.before: dict[_Task, None] = {}
        self.after: dict[_Task, None] = {}
        self.absorbed_by: _Task | None = None
        self.follow(before)

    def follow(self, tasks: Iterable[_Task]) -> None:
        ancestors = 0
        for task in tasks:
            if task is not self:
                self.before[task] = task.after[self] = None
                ancestors |= task.ancestors | 1 << task.number
        waiting = [self]
        while waiting:
            task = waiting.pop()
            if ancestors & ~task.ancestors:
                task.ancestors |= ancestors
                waiting += task.after

    def absorb(self, later: _Task, group: Group) -> None:
        self.group, later.absorbed_by = group, self
        for task in later.before:
            del task.after[later]
        self.follow(later.before)
        for task in later.after:
            del task.before[later]
            task.follow([self])

    def current(self) -> _Task:
        task = self
        while task.absorbed_by:
            task = task.absorbed_by
        return task


def live(stages: Sequence[Stage], visible: set[Buffer]) -> list[Stage]:
    """The stages that the visible buffers depend on."""
    wanted, kept = set(visible), []
    for stage in reversed(stages):
        if stage.target.data.buffer in wanted:
            wanted.update(term.data.buffer for term in stage.loads)
            kept.append(stage)
    return kept[::-1]


def fuse(
    stages: Sequence[Stage], visible: set[Buffer], target: Target
) -> list[tuple[Group, set[Buffer]]]:
    """Groups in an order in which they can run, each with the buffers that it must store."""
    tasks: list[_Task] = []
    writers: dict[Buffer, _Task] = {}
    readers: dict[Buffer, list[_Task]] = {}
    for number, stage in enumerate(live(stages, visible)):
        written, read = stage.target.data.buffer, [term.data.buffer for term in stage.loads]
        before = [writers[b] for b in (*read, written) if b in writers] + readers.pop(written, [])
        group = Group(stage.sizes)
        group.add(stage)
        task = writers[written] = _Task(group, number, [task.current() for task in before])
        for buffer in read:
            readers.setdefault(buffer, []).append(task)
        tasks.append(task)
        for earlier in sorted(task.before, key=lambda t: (-t.ancestors.bit_count(), -t.number)):
            if any(other.ancestors >> earlier.number & 1 for other in task.before):
                continue  # What lies between them would have to run inside the kernel.
            if joined := _joined(earlier.group, task.group, target):
                earlier.absorb(task, joined)
                task = earlier
        # Two reductions of the same elements, such as a largest value and its position.
        twin = tasks[-2].current() if len(tasks) > 1 else task
        if stage.reduced and stage.terms[0] == twin.group.stages[-1].terms[0] and twin is not task:
            is_apart = not (task.ancestors >> twin.number | twin.ancestors >> task.number) & 1
            if is_apart and (joined := _joined(twin.group, task.group, target)):
                twin.absorb(task, joined)
    if target.threads > 1:
        _gather_scalars([task for task in tasks if not task.absorbed_by], target)
    groups = [task.group for task in _in_order([t for t in tasks if not t.absorbed_by])]
    uses = Counter(visible)
    for group in groups:
        uses.update(group.places.keys())
    return [(group, {b for b in group.written if uses[b] > 1}) for group in groups]


def _gather_scalars(tasks: list[_Task], target: Target) -> None:
    """Groups of single values that wait for nothing, such as step counts, need no launch
    each: they join one another, and if nothing waits for them either, any pointwise group."""

    def join(host: _Task, scalars: _Task) -> bool:
        sizes = host.group.sizes
        group = host.group.along(sizes, [(axis, 1) for axis in range(len(sizes))])
        stages = [stage.along(sizes, [(None, 0)] * len(sizes)) for stage in scalars.group.stages]
        if not (group and all(map(group.add, stages)) and group.is_sound(target)):
            return False
        host.absorb(scalars, group)
        return True

    pointwise, last = [task for task in tasks if task.group.kinds == {"map"}], None
    for task in pointwise:
        if not (task.before or task.group.sizes or (last and join(last, task))):
            last = task
    if last and not last.after:
        for task in pointwise:
            if task.group.sizes and join(task, last):
                break


def _in_order(tasks: list[_Task]) -> list[_Task]:
    """Each after those that it follows, and otherwise as early as its first stage was."""
    waiting = {task: len(task.before) for task in tasks}
    ready = [(task.number, task) for task in tasks if not task.before]
    order = []
    while ready:
        order.append(heappop(ready)[1])
        for task in order[-1].after:
            waiting[task] -= 1
            if not waiting[task]:
                heappush(ready, (task.number, task))
    return order
