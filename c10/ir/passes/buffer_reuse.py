"""Find when each buffer is live, and let those that are never live together share memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from c10.guts.checks import internal_assert
from c10.ir.graph import Graph
from c10.ir.node import Buffer

ALIGNMENT = 64
Key = TypeVar("Key", bound=Hashable)


def lifetimes(graph: Graph) -> dict[Buffer, tuple[int, int]]:
    """The first and last node that use each buffer that the graph makes; results outlive all."""
    first = {v.buffer: at for at, node in enumerate(graph.nodes) for v in node.fresh}
    last = dict(first)
    for at, node in enumerate(graph.nodes):
        for value in node.inputs:
            last[value.buffer] = at
    for value in graph.outputs:
        last[value.buffer] = len(graph.nodes)
    return {buffer: (at, last[buffer]) for buffer, at in first.items()}


def share_memory(
    spans: Iterable[tuple[Key, tuple[int, int]]], nbytes: Callable[[Key], int]
) -> tuple[dict[Key, int], int]:
    """An offset for each item, given when it is first and last used, and the bytes for them all.

    Items must come in order of first use. An item reuses only a block of its own size, and takes
    the most recently freed one, which is the likeliest to be in cache.
    """
    offsets: dict[Key, int] = {}
    free: dict[int, list[int]] = {}
    ending: dict[int, list[tuple[int, int]]] = {}
    total = now = 0
    for key, (first, last) in spans:
        internal_assert(now <= first <= last, "lifetimes are out of order")
        while now < first:
            for size, offset in ending.pop(now, ()):
                free.setdefault(size, []).append(offset)
            now += 1
        size = -(-nbytes(key) // ALIGNMENT) * ALIGNMENT
        if free.get(size):
            offsets[key] = free[size].pop()
        else:
            offsets[key], total = total, total + size
        ending.setdefault(last, []).append((size, offsets[key]))
    return offsets, total
