"""Gather nodes that can share one pass over memory.

Note [Open groups]
Nodes are taken in order. A fusable one joins the open groups that it depends on, where they suit
it, and closes the rest; any other node closes all that it depends on. So open groups never depend
on each other, and each can run at the moment it closes. A node that data can make raise also closes
those that write to the graph's inputs, so that an error loses no earlier write.

A group sweeps one shape, less its dimensions of size 1. With a reduction in it, the first `split`
dimensions number its rows, and a member may have just those. Members may share a buffer that one of
them writes only if all of them find the same element at each index.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from c10.ir.graph import Graph
from c10.ir.node import Buffer, Node, Value

MAX_MEMBERS = 48
TOTAL = 0  # as a `split`: all elements are reduced to one, which is ready only after the sweep


class Access(NamedTuple):
    """How a sweep walks a buffer. Zeros are left off the end of the strides."""

    buffer: Buffer
    dtype: Any
    offset: int
    strides: tuple[int, ...]


def access_of(value: Value, shape: tuple[int, ...]) -> Access:
    """The access to a value that broadcasts to `shape`."""
    own, strides = value.shape, []
    for dim, size in enumerate(shape, len(own) - len(shape)):
        if size != 1:
            strides.append(value.strides[dim] if dim >= 0 and own[dim] != 1 else 0)
    while strides and not strides[-1]:
        strides.pop()
    return Access(value.buffer, value.dtype, value.offset, tuple(strides))


class Member:
    """A node that can be fused: it maps elements, or reduces all dimensions from `split` on."""

    def __init__(self, node: Node, target: Value, sources: list[Value], split: int | None = None):
        shape = target.shape if split is None else sources[0].shape
        self.node, self.split = node, split
        self.sizes = tuple([size for size in shape if size != 1])
        self.target = access_of(target, target.shape)
        self.sources = {value: access_of(value, shape) for value in sources}


class Fused(Node):
    """Nodes that run as one sweep. `local` are the buffers that need never be in memory."""

    __slots__ = ("local", "members", "sizes", "split")

    def __init__(self, group: _Group, local: set[Buffer]) -> None:
        parts = [member.node for member in group.members]
        fresh = [v for node in parts for v in node.fresh if v.buffer not in local]
        written = [v for node in parts for v in node.written if v.buffer not in local]
        inner = local | {value.buffer for value in fresh}
        args = tuple(v for node in parts for v in node.inputs if v.buffer not in inner)
        super().__init__("fused", args=args, outputs=fresh, fresh=fresh, written=written)
        self.parts, self.members, self.local = parts, group.members, local
        self.sizes, self.split = group.sizes, group.split


class _Group:
    def __init__(self, member: Member) -> None:
        self.members = [member]
        self.sizes, self.split = member.sizes, member.split or None
        self.accesses: dict[Buffer, set[Access | None]] = {}
        self.writes = {member.target.buffer}
        for access in (member.target, *member.sources.values()):
            self.accesses.setdefault(access.buffer, set()).add(access)
        if member.split == TOTAL:
            self.accesses[member.target.buffer].add(None)

    def can_absorb(self, later: _Group) -> bool:
        wide, narrow = (self, later) if len(self.sizes) >= len(later.sizes) else (later, self)
        split = wide.split or narrow.split
        if wide.sizes == narrow.sizes:
            if narrow.split not in (None, split):
                return False
        elif narrow.split or not split or narrow.sizes != wide.sizes[:split]:
            return False
        for buffer, accesses in later.accesses.items():
            is_shared = buffer in self.accesses and (
                buffer in self.writes or buffer in later.writes
            )
            if is_shared and len(accesses | self.accesses[buffer]) > 1:
                return False
        if split and split < len(wide.sizes) - 1:
            shared = (a for g in (self, later) for some in g.accesses.values() for a in some if a)
            if not all(has_even_rows(access, wide.sizes, split) for access in shared):
                return False
        return len(self.members) + len(later.members) <= MAX_MEMBERS

    def absorb(self, later: _Group) -> None:
        self.members += later.members
        self.sizes, self.split = max(self.sizes, later.sizes, key=len), self.split or later.split
        self.writes |= later.writes
        for buffer, accesses in later.accesses.items():
            self.accesses.setdefault(buffer, set()).update(accesses)


def has_even_rows(access: Access, sizes: tuple[int, ...], split: int) -> bool:
    """Whether the dimensions from `split` on can be walked as one."""
    strides = access.strides + (0,) * (len(sizes) - len(access.strides))
    return all(strides[d] == strides[d + 1] * sizes[d + 1] for d in range(split, len(sizes) - 1))


class _Scheduler:
    """See Note [Open groups]."""

    def __init__(self, inputs: set[Buffer]) -> None:
        self.inputs = inputs
        self.writing_inputs: dict[_Group, None] = {}  # of the open groups
        self.order: list[Node | _Group] = []
        self.open: dict[_Group, None] = {}
        self.users: dict[Buffer, dict[_Group, None]] = {}

    def depended_on(self, node: Node) -> list[_Group]:
        found: dict[_Group, None] = {}
        for value in node.inputs:
            for group in self.users.get(value.buffer, ()):
                if value.buffer in group.writes:
                    found[group] = None
                break  # A group that writes to a buffer is the only open one that uses it.
        for value in node.written:
            found.update(self.users.get(value.buffer, ()))
        return list(found)

    def withdraw(self, group: _Group) -> None:
        del self.open[group]
        self.writing_inputs.pop(group, None)
        for buffer in group.accesses:
            del self.users[buffer][group]

    def close(self, groups: list[_Group]) -> None:
        for group in groups:
            self.withdraw(group)
            self.order.append(group)

    def add(self, node: Node, member: Member | None) -> None:
        if member is None:
            self.close(list(self.open) if node.guard else self.depended_on(node))
            if node.may_raise:
                self.close(list(self.writing_inputs))
            self.order.append(node)
            return
        group = _Group(member)
        for earlier in self.depended_on(node):
            if earlier.can_absorb(group):
                self.withdraw(earlier)
                earlier.absorb(group)
                group = earlier
            else:
                self.close([earlier])
        self.open[group] = None
        if not self.inputs.isdisjoint(group.writes):
            self.writing_inputs[group] = None
        for buffer in group.accesses:
            self.users.setdefault(buffer, {})[group] = None


def fuse(graph: Graph, as_member: Callable[[Node], Member | None]) -> Graph:
    """Replace the nodes that a backend can fuse, which `as_member` tells, with Fused ones."""
    scheduler = _Scheduler({value.buffer for value in graph.inputs})
    for node in graph.nodes:
        scheduler.add(node, as_member(node))
    scheduler.close(list(scheduler.open))

    uses = Counter(graph.visible_buffers())
    for item in scheduler.order:
        if isinstance(item, _Group):
            uses.update(item.accesses.keys())
        else:
            uses.update([value.buffer for value in (*item.inputs, *item.fresh)])
    nodes = [
        Fused(item, {buffer for buffer in item.writes if uses[buffer] == 1})
        if isinstance(item, _Group)
        else item
        for item in scheduler.order
    ]
    return graph.with_nodes(nodes)
