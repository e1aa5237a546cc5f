"""Products as tiles that stay in registers: some rows of totals, each a few vectors long."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from c10.codegen.printer import c_type
from c10.codegen.serial.loops import LANES
from c10.codegen.serial.printer import Call, LoopPrinter
from c10.codegen.target import Target
from c10.codegen.teams import ceil_div
from c10.codegen.terms import Access, Stage, arithmetic_dtype, axes_in, load
from c10.ir.node import Value

MAX_TOTALS = 12  # vectors, where there are 32 registers
MIN_TOTALS = 8  # to keep two multipliers busy for the four cycles that each takes


def vector_length(columns: int) -> int:
    return LANES if columns > LANES // 2 else LANES // 2


def tile_call(stage: Stage, target: Target) -> Call:
    """The axes are a batch, rows, columns and the sum. The first term does not move along the
    columns. The second is dense along them, and padded to whole vectors."""
    terms = *stage.terms, stage.target
    if any(term.args for term in terms):
        return _printed(stage, target)
    places = [term.data for term in terms]
    layouts = tuple([(place.dtype, place.strides) for place in places])
    call = _printed_once(stage.sizes, stage.reduced, layouts, target)
    pairs = zip(call.pointers, places, strict=True)
    return call._replace(pointers=[p._replace(buffer=a.buffer, offset=a.offset) for p, a in pairs])


@lru_cache(256)
def _printed_once(sizes: tuple[int, ...], reduced: int, layouts: Any, target: Target) -> Call:
    """A rollout has thousands of products that differ only in where their tensors lie."""
    *terms, result = (
        load(Access(Value.root(None, kind, (1,), (1,)).buffer, kind, 0, strides))
        for kind, strides in layouts
    )
    return _printed(Stage("library", sizes, result, terms, reduced), target)


def _printed(stage: Stage, target: Target) -> Call:
    printer = LoopPrinter(target, [stage])
    if vector_length(stage.sizes[axes_in(stage.reduced)[0] - 1]) == LANES:
        printer.lines.append("#ifdef WIDE_TILES")
        _tiles(printer, stage, LANES)
        printer.lines.append("#else")
        _tiles(printer, stage, LANES // 2)
        printer.lines.append("#endif")
    else:
        _tiles(printer, stage, LANES // 2)
    return printer.call("product")


def _even_part(size: int, most: int) -> int:
    return ceil_div(size, ceil_div(size, most))


def _plus(start: str, distance: int) -> str:
    if start.isdigit():
        return str(int(start) + distance)
    return f"({start} + {distance})" if distance else start


def _tiles(printer: LoopPrinter, stage: Stage, lanes: int) -> None:
    across = axes_in(stage.reduced)[0] - 1
    rows, columns = stage.sizes[across - 1 : across + 1]
    totals = MAX_TOTALS if lanes == LANES else MIN_TOTALS
    vectors = _even_part(ceil_div(columns, lanes), max(totals // rows, 2))
    rows = _even_part(rows, min(totals // vectors, MIN_TOTALS))
    with printer.loops(range(across - 1), is_vector=False):
        for columns_of_tile in printer.strips(across, vectors * lanes):
            for rows_of_tile in printer.strips(across - 1, rows):
                _tile(printer, stage, rows_of_tile, columns_of_tile, lanes)


def _tile(
    printer: LoopPrinter, stage: Stage, rows: tuple[str, int], columns: tuple[str, int], lanes: int
) -> None:
    summed, kind = axes_in(stage.reduced), arithmetic_dtype(stage.target.dtype)
    (top, height), (left, width), down, across = rows, columns, summed[0] - 2, summed[0] - 1
    totals = {at: [printer.name("t") for _ in range(height)] for at in range(0, width, lanes)}
    for names in totals.values():
        printer.line(f"{c_type(kind)} {', '.join(f'{name}[{lanes}] = {{0}}' for name in names)};")
    with printer.loops(summed, is_vector=False):
        factors = []
        for row in range(height):
            with printer.scope():
                printer.at(down, _plus(top, row))
                factors.append(printer.value(stage.terms[0]))
        for at, names in totals.items():
            with printer.lanes(across, _plus(left, at), lanes, "TILE_LANES "):
                other = printer.value(stage.terms[1])
                for factor, name in zip(factors, names, strict=True):
                    total = printer.expression("multiply_add", kind, factor, other, f"{name}[lane]")
                    printer.line(f"{name}[lane] = {total};")
    # Whole vectors go to an array first, as clang vectorises only what ends in such stores.
    tile = printer.name("t")
    printer.line(f"{c_type(kind)} {tile}[{height}][{lanes * len(totals)}];")
    with printer.counting("lane", lanes, 1, "TILE_LANES "):
        for at, names in totals.items():
            for row, name in enumerate(names):
                printer.line(f"{tile}[{row}][{f'{at} + ' * bool(at)}lane] = {name}[lane];")
    with printer.counting("row", height, 1, "TILE_ROWS "), printer.lanes(across, left, width, ""):
        printer.at(down, "row" if top == "0" else f"({top} + row)")
        printer.put(stage, f"{tile}[row][lane]")
