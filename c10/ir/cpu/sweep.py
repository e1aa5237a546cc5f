"""Turn a fused node into the instructions of a Sweep.

Note [Sweeps]
A sweep cuts its shape into boxes of up to three dimensions that fit the L1 cache, and runs the same
instructions on each. An instruction is one call of an inner loop that rounds as eager code does.
It works on registers, which are dense tiles of scratch memory, or straight on an operand in memory
if each box is contiguous in it. With a row reduction, the innermost dimension is a whole row.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from c10.guts.dtype import dtype, dtypes
from c10.ir.cpu.boxes import Boxes
from c10.ir.cpu.instructions import Instruction, Tile, merge_pairs
from c10.ir.cpu.members import Fold, Map, Scalars
from c10.ir.cpu.steps import MOMENTS_FOLD, STRIP_LENGTH, Kind, Sweep
from c10.ir.node import Value
from c10.ir.passes.buffer_reuse import ALIGNMENT, share_memory
from c10.ir.passes.fusion import TOTAL, Access, Fused, access_of

MIN_STREAM_ELEMENTS = 1 << 18  # A smaller operand stays in cache, and needs no prefetching.
# Rough picoseconds, for cutting a sweep into chunks.
BYTE_COST = 12
INSTRUCTION_COST = 20
CHUNK_COST = 2_500_000
MAX_CHUNKS = 256

Place = Callable[[Value], tuple[int, int]]


class SweepBuilder:
    def __init__(self, node: Fused, scalars: Scalars) -> None:
        self.node, self.scalars = node, scalars
        accesses = [m.target for m in node.members if m.split != TOTAL]
        accesses += [access for m in node.members for access in m.sources.values()]
        self.boxes = Boxes(node, [a for a in dict.fromkeys(accesses) if a.buffer not in node.local])
        self.is_single = prod(self.boxes.grid) == 1
        self.rows = self.boxes.extents[1] * self.boxes.extents[2]
        self.written = {member.target.buffer for member in node.members}
        self.prologue: list[Instruction] = []
        self.body: list[Instruction] = []
        self.memory: dict[Access, Tile] = {}
        # The tile that last wrote each access, and that tile's conversions by (dtype, per_row).
        self.computed: dict[Access, tuple[Tile, bool]] = {}
        self.forms: dict[Access, dict[tuple[dtype, bool | None], Tile]] = {}
        self.scalars_used: list[Value] = []
        self.cost = 0
        last_writers = {member.target: member for member in node.members}
        for member in node.members:
            per_row = member.sizes != node.sizes
            is_kept = (
                last_writers[member.target] is member and member.target.buffer not in node.local
            )
            if isinstance(member, Fold):
                self.add_fold(member, per_row, is_kept)
            elif isinstance(member, Map):
                self.add_map(member, per_row, is_kept)
        if len(self.body) > 1:
            self.body = merge_pairs(self.body)

    def register(self, dtype: dtype, per_row: bool, copies: int = 1) -> Tile:
        elements = self.rows * (1 if per_row else self.boxes.extents[0])
        return Tile(dtype, copies * elements * dtype.itemsize)

    def in_memory(self, access: Access) -> Tile:
        if access not in self.memory:
            self.memory[access] = Tile(access.dtype, 0, access)
        return self.memory[access]

    def load(self, access: Access, wanted: dtype, per_row: bool) -> Tile:
        forms = self.forms.setdefault(access, {})
        if (wanted, per_row) not in forms:
            computed, computed_per_row = self.computed.get(access, (None, None))
            if computed is None:
                forms[wanted, per_row] = self.read(access, wanted, per_row)
            elif computed_per_row == per_row:
                forms[wanted, per_row] = self.converted(computed, wanted, per_row, self.body)
            else:
                rows, tile = self.load(access, wanted, True), self.register(wanted, False)
                self.body.append(Instruction(Kind.SPREAD, False, (tile, rows), (wanted,)))
                forms[wanted, per_row] = tile
        return forms[wanted, per_row]

    def read(self, access: Access, wanted: dtype, per_row: bool) -> Tile:
        source, step = self.in_memory(access), self.boxes.step_of(access, per_row)
        if step == 1 and wanted is access.dtype:
            return source
        code = self.code_for(access)
        if step is not None:
            tile = self.register(wanted, per_row)
            code.append(
                Instruction(Kind.CONVERT, per_row, (tile, source), (wanted, 1, access.dtype, step))
            )
            return tile
        tile = self.register(access.dtype, per_row)
        details = access.dtype, self.boxes.strides[access][:3]
        code.append(Instruction(Kind.GATHER, per_row, (tile, source), details))
        return self.converted(tile, wanted, per_row, code)

    def code_for(self, access: Access) -> list[Instruction]:
        may_hoist = not self.is_single and access.buffer not in self.written
        return self.prologue if may_hoist and self.boxes.is_invariant(access) else self.body

    def strip(self, access: Access, wanted: dtype) -> Tile | None:
        """A strip of the operand's value, if that value is the same throughout a box."""
        forms = self.forms.setdefault(access, {})
        if (wanted, None) not in forms:
            if access in self.computed:
                source, is_per_row = self.computed[access]
                if not (is_per_row and self.rows == 1):
                    return None
            elif self.boxes.step_of(access, False) == 0:
                source = self.in_memory(access)
            else:
                return None
            tile = forms[wanted, None] = Tile(wanted, STRIP_LENGTH * wanted.itemsize, is_strip=True)
            details = wanted, 1, source.dtype, 0
            self.code_for(access).append(Instruction(Kind.STRIP, False, (tile, source), details))
        return forms[wanted, None]

    def converted(self, tile: Tile, wanted: dtype, per_row: bool, code: list[Instruction]) -> Tile:
        if tile.dtype is wanted:
            return tile
        result = self.register(wanted, per_row)
        code.append(Instruction(Kind.CONVERT, per_row, (result, tile), (wanted, 1, tile.dtype, 1)))
        return result

    def destination(self, member: Map | Fold, dtype: dtype, per_row: bool, is_kept: bool) -> Tile:
        target = member.target
        if is_kept and dtype is target.dtype and self.boxes.step_of(target, per_row) == 1:
            return self.in_memory(target)
        return self.register(dtype, per_row)

    def store(self, target: Access, tile: Tile, per_row: bool, is_kept: bool) -> None:
        if is_kept and tile is not self.memory.get(target):
            place, step = self.in_memory(target), self.boxes.step_of(target, per_row)
            if step is not None:
                details = target.dtype, step, tile.dtype, 1
                self.body.append(Instruction(Kind.CONVERT, per_row, (place, tile), details))
            else:
                tile = self.converted(tile, target.dtype, per_row, self.body)
                layout = target.dtype, self.boxes.strides[target][:3]
                self.body.append(Instruction(Kind.SCATTER, per_row, (place, tile), layout))
        if tile.access is not None and tile.access != target and tile.access.buffer in self.written:
            # This is a copy, and its source may change before it is used.
            copy = self.register(tile.dtype, per_row)
            self.body.append(
                Instruction(Kind.CONVERT, per_row, (copy, tile), (tile.dtype, 1, tile.dtype, 1))
            )
            tile = copy
        tile = self.converted(tile, target.dtype, per_row, self.body)
        self.computed[target] = tile, per_row
        self.forms[target] = {}

    def operand(self, member: Map, index: int, per_row: bool) -> Tile:
        operand, via, wanted = member.operands[index]
        length = self.rows * (1 if per_row else self.boxes.extents[0])
        takes_strip = bool(member.loop and member.loop.takes_strips)
        takes_strip &= not per_row and length > 2 * STRIP_LENGTH
        if isinstance(operand, Value):
            access = member.sources[operand]
            if not operand.shape and via is not wanted and via is not operand.dtype:
                return self.converted(self.load(access, via, per_row), wanted, per_row, self.body)
        else:
            value = self.scalars.value(operand, via, wanted, length, takes_strip)
            access = access_of(value, ())
            self.scalars_used.append(value)
            self.boxes.strides[access] = [0] * len(self.boxes.sizes)
            if value.buffer.constant is not None:
                self.in_memory(access).is_strip = takes_strip
                return self.in_memory(access)
        return (takes_strip and self.strip(access, wanted)) or self.load(access, wanted, per_row)

    def add_map(self, member: Map, per_row: bool, is_kept: bool) -> None:
        operands = [self.operand(member, i, per_row) for i in range(len(member.operands))]
        loop = member.loop
        if loop is None:
            self.store(member.target, operands[0], per_row, is_kept)
            return
        is_last_step = loop.dtypes[0] is member.result
        tile = self.destination(member, loop.dtypes[0], per_row, is_kept and is_last_step)
        self.body.append(Instruction(Kind.LOOP, per_row, (tile, *operands), loop))
        if member.result is not member.target.dtype:
            tile = self.converted(tile, member.result, per_row, self.body)
        self.store(member.target, tile, per_row, is_kept)
        self.cost += 0 if per_row else loop.cost

    def add_fold(self, member: Fold, per_row: bool, is_kept: bool) -> None:
        has_two_results = member.fold == MOMENTS_FOLD
        loop_dtype = dtypes["float64"] if has_two_results else member.target.dtype
        (access,) = member.sources.values()
        source = self.load(access, loop_dtype, per_row)
        details = loop_dtype, member.fold, member.divisor, member.root
        if member.split == TOTAL:
            self.boxes.strides[member.target] = [0] * len(self.boxes.sizes)
            tile = self.in_memory(member.target)
            self.body.append(Instruction(Kind.FOLD_ALL, per_row, (tile, source), details))
            return
        if has_two_results:
            tile = self.register(loop_dtype, True, copies=2)
        else:
            tile = self.destination(member, loop_dtype, True, is_kept)
        self.body.append(Instruction(Kind.FOLD_ROWS, False, (tile, source), details))
        self.store(member.target, tile, True, is_kept)

    def step(self, place: Place) -> Sweep:
        boxes, code = self.boxes, self.prologue + self.body
        spans: dict[Tile, tuple[int, int]] = {}
        for at, (_, _, tiles, _) in enumerate(code):
            for tile in tiles:
                if tile.access is None:
                    first = spans[tile][0] if tile in spans else at
                    spans[tile] = first, len(code) if first < len(self.prologue) else at
        offsets, scratch_bytes = share_memory(spans.items(), lambda tile: tile.nbytes)
        pointers = {tile: i for i, tile in enumerate([*self.memory.values(), *offsets])}
        encoded = [instruction.encoded(pointers) for instruction in code]
        places = [place(Value(a.buffer, a.dtype, (), (), a.offset)) for a in self.memory]
        steps = [
            boxes.strides[access][d] * extent * access.dtype.itemsize
            for d, extent in enumerate(() if self.is_single else boxes.all_extents)
            for access in self.memory
        ]
        return Sweep(
            encoded, len(self.prologue), places, list(offsets.values()), scratch_bytes, boxes.sizes,
            boxes.extents, [] if self.is_single else boxes.grid, steps, self.streams(),
            self.chunks(),
        )  # fmt: skip

    def streams(self) -> list[int]:
        """The operands to prefetch: the three fields of a Stream (steps.pyx) for each."""
        boxes = self.boxes
        found: list[int] = []
        if prod(boxes.sizes) < MIN_STREAM_ELEMENTS:
            return found
        along = next(d for d, count in enumerate(boxes.grid) if count > 1)
        for position, access in enumerate(self.memory):
            size = access.dtype.itemsize
            ahead = boxes.strides[access][along] * boxes.all_extents[along] * size
            if ahead and boxes.step_of(access, False) == 1:
                lines = -(-prod(boxes.extents) * size // (ALIGNMENT * len(self.body)))
                found += position, ahead, lines
        return found

    def chunks(self) -> int:
        if self.is_single:
            return 1
        moving = [access for access in self.memory if not self.boxes.is_invariant(access)]
        cost = self.cost + INSTRUCTION_COST * len(self.body)
        cost += BYTE_COST * sum(access.dtype.itemsize for access in moving)
        chunks = min(prod(self.boxes.sizes) * cost // CHUNK_COST, MAX_CHUNKS) & -2
        return max(min(chunks, prod(self.boxes.grid)), 1)
