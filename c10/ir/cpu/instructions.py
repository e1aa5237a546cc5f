"""The instructions of a sweep, and the merging of neighbours. See Note [Sweeps]."""

from __future__ import annotations

from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from c10.guts.dtype import dtype
from c10.ir.cpu.steps import Kind, describe_loop
from c10.ir.passes.fusion import Access


class Loop(NamedTuple):
    """An entry of the CPU's table of pointwise loops."""

    name: str
    address: int
    aux: int
    dtypes: tuple[dtype, ...]
    cost: int
    divides: bool
    rounds_numbers: bool
    takes_strips: bool


@cache
def find_loop(name: str, compute: dtype) -> Loop | None:
    fields = describe_loop(name, compute)
    return fields and Loop(name, *fields)


class Tile:
    """A register, or with an `access` an operand in memory. See Note [Strips]."""

    __slots__ = ("access", "dtype", "is_strip", "nbytes")

    def __init__(
        self, dtype: dtype, nbytes: int, access: Access | None = None, is_strip: bool = False
    ) -> None:
        self.dtype, self.nbytes, self.access, self.is_strip = dtype, nbytes, access, is_strip


class Instruction(NamedTuple):
    kind: Kind
    per_row: bool
    tiles: tuple[Tile, ...]  # the result's, then the operands'
    details: Any  # as `Kind` lists them, or a Loop

    def encoded(self, positions: dict[Tile, int]) -> tuple[Any, ...]:
        details = self.details
        if self.kind is Kind.LOOP:
            repeats = sum([tile.is_strip << i for i, tile in enumerate(self.tiles)])
            details = details.address, details.aux, repeats
        return self.kind, self.per_row, [positions[tile] for tile in self.tiles], details


# For `outer(z, inner(x, y))`, keyed by (inner, outer): one loop that takes (z, x, y), does both
# steps and rounds after each.
_PAIRS = {
    ("mul", "add"): "add_scaled",
    ("mul", "sub"): "sub_scaled",
    ("mul", "mul"): "mul_scaled",
    ("add", "mul"): "times_sum",
    ("sub", "mul"): "times_difference",
    ("add", "add"): "plus_sum",
    ("add_scaled", "mul"): "times_scaled_sum",
    ("times_sum", "add"): "plus_times_sum",
    ("times_difference", "add"): "plus_times_difference",
}


def merge_pairs(code: list[Instruction]) -> list[Instruction]:
    """Merge dependent arithmetic loops. Stores are the limit, so two steps then cost as one."""
    uses = Counter([tile for instruction in code for tile in instruction.tiles[1:]])
    merged: dict[int, Instruction] = {}
    makers: dict[Tile, int] = {}
    for at, instruction in enumerate(code):
        if instruction.kind is Kind.LOOP:
            instruction = _merged(instruction, merged, makers) or instruction
        result = instruction.tiles[0]
        if result.access is not None:
            makers.clear()  # A store to memory may have changed what earlier loops read.
        elif instruction.kind is Kind.LOOP and uses[result] == 1:
            makers[result] = at
        merged[at] = instruction
    return list(merged.values())


def _as_binary(instruction: Instruction) -> tuple[str, Instruction]:
    if instruction.details.name != "square":
        return instruction.details.name, instruction
    return "mul", instruction._replace(tiles=(*instruction.tiles, instruction.tiles[1]))


def _merged(
    outer: Instruction, code: dict[int, Instruction], makers: dict[Tile, int]
) -> Instruction | None:
    name = outer.details.name
    if name not in ("add", "sub", "mul") or not outer.details.dtypes[0].is_floating_point:
        return None
    for side in (2,) if name == "sub" else (2, 1):
        at = makers.get(outer.tiles[side])
        if at is not None and code[at].per_row == outer.per_row:
            inner_name, inner = _as_binary(code[at])
            kind = outer.details.dtypes[0]
            loop = (inner_name, name) in _PAIRS and find_loop(_PAIRS[inner_name, name], kind)
            if loop and loop.dtypes[0] is kind:
                del code[at]
                tiles = outer.tiles[0], outer.tiles[3 - side], *inner.tiles[1:]
                return Instruction(Kind.LOOP, outer.per_row, tiles, loop)
    return None
