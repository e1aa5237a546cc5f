"""How a sweep cuts its shape into boxes. See Note [Sweeps]."""

from __future__ import annotations

from math import prod

from c10.ir.cpu.steps import coalesced
from c10.ir.passes.fusion import Access, Fused

BOX_BYTES = 6144  # of one register
SINGLE_BOX_ELEMENTS = 2048
CROSSING_SIDE = 32
LINE = 64  # elements that fill whole cache lines, in any dtype


class Boxes:
    """A sweep's merged dimensions, innermost first, and the extents of a box along them."""

    def __init__(self, node: Fused, accesses: list[Access]) -> None:
        sizes, split = node.sizes, node.split
        padded = {a: a.strides + (0,) * (len(sizes) - len(a.strides)) for a in accesses}
        order = list(range(len(sizes)))[::-1]
        if not split and len(order) > 1:
            leader = max(padded.values(), key=lambda strides: -strides.count(0), default=None)
            order.sort(key=lambda d: abs(leader[d]) if leader else 0)
        # The reduced dimensions of a row have been checked to merge, and merge with no others.
        row, rest = (order[:-split], order[-split:]) if split else ([], order)
        distinct = list(dict.fromkeys(padded.values()))
        self.sizes, merged = coalesced(
            [sizes[d] for d in rest], [[strides[d] for d in rest] for strides in distinct]
        )
        if row:
            self.sizes.insert(0, prod(sizes[d] for d in row))
            merged = [[old[row[0]], *new] for old, new in zip(distinct, merged, strict=True)]
        missing = 3 - len(self.sizes)
        self.sizes += [1] * missing
        self.strides = {a: merged[distinct.index(s)] + [0] * missing for a, s in padded.items()}
        self.crossed = False
        self.extents = self.sizes[:3]
        if prod(self.sizes) > SINGLE_BOX_ELEMENTS:
            self._cut(BOX_BYTES // max([4, *(a.dtype.itemsize for a in accesses)]), bool(split))
        self.all_extents = self.extents + [1] * (len(self.sizes) - 3)
        self.grid = [-(-n // each) for n, each in zip(self.sizes, self.all_extents, strict=True)]

    def _cut(self, room: int, whole_rows: bool) -> None:
        if not whole_rows and self.sizes[0] > CROSSING_SIDE:
            # With a transposed operand, a box needs whole cache lines along both dimensions.
            self.crossed = any(0 < abs(s[1]) < abs(s[0]) > 4 for s in self.strides.values())
        for d in range(3):
            if d == 0 and self.crossed:
                self.extents[d] = CROSSING_SIDE
            elif not (d == 0 and whole_rows):
                self.extents[d] = _even_share(self.sizes[d], max(room, 1), 1 if d else LINE)
            room //= self.extents[d]
            if self.extents[d] < self.sizes[d] and not (d == 0 and self.crossed):
                room = 1

    def step_of(self, access: Access, per_row: bool) -> int | None:
        """The distance between a box's elements, if they are evenly spaced."""
        strides, step, run = self.strides[access], None, 1
        for d in range(per_row, 3):
            if self.extents[d] > 1:
                if step is None:
                    step = strides[d]
                if strides[d] != step * run or (d and self.crossed and step):
                    return None
                run *= self.extents[d]
        return 1 if step is None else step

    def is_invariant(self, access: Access) -> bool:
        """Whether the operand is the same for every box, so that it can be loaded once."""
        strides = self.strides[access]
        moves = any(stride and count > 1 for stride, count in zip(strides, self.grid, strict=True))
        return not moves and not (self.crossed and any(strides))


def _even_share(size: int, room: int, unit: int) -> int:
    """About `room`, in whole units, and such that the last share is not much shorter."""
    count = max(round(size / room), 1)
    return min(-(-size // (count * unit)) * unit, size)
