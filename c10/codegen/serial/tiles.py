"""Products as tiles that stay in registers: some rows of totals, each a few vectors long."""

from __future__ import annotations

from c10.codegen.printer import c_type
from c10.codegen.serial.loops import LANES
from c10.codegen.serial.printer import Call, LoopPrinter
from c10.codegen.target import Target
from c10.codegen.terms import Stage, arithmetic_dtype, axes_in

TOTALS = 8  # vectors: enough to keep two multipliers busy for the four cycles that each takes


def vector_length(columns: int) -> int:
    return LANES if columns > LANES // 2 else LANES // 2


def tile_call(stage: Stage, target: Target) -> Call:
    """The axes are a batch, rows, columns and the sum. The first term does not move along the
    columns. The second is dense along them, and padded to whole vectors."""
    printer, summed = LoopPrinter(target, [stage]), axes_in(stage.reduced)
    rows, columns = summed[0] - 2, summed[0] - 1
    lanes = vector_length(stage.sizes[columns])
    vectors = max(TOTALS // stage.sizes[rows], 2 if stage.sizes[columns] > lanes else 1)
    with printer.loops(range(rows)):
        for left, width in printer.strips(columns, vectors * lanes):
            starts = [_plus(left, at) for at in range(0, width, lanes)]
            lengths = [min(lanes, width - at) for at in range(0, width, lanes)]
            for top, height in printer.strips(rows, TOTALS // len(starts)):
                _tile(printer, stage, [_plus(top, at) for at in range(height)], starts, lengths)
    return printer.call("product")


def _plus(start: str, distance: int) -> str:
    if start.isdigit():
        return str(int(start) + distance)
    return f"({start} + {distance})" if distance else start


def _tile(
    printer: LoopPrinter, stage: Stage, rows: list[str], starts: list[str], lengths: list[int]
) -> None:
    summed, kind = axes_in(stage.reduced), arithmetic_dtype(stage.target.dtype)
    down, across = summed[0] - 2, summed[0] - 1
    lanes = vector_length(stage.sizes[across])
    totals = [[printer.name("t") for _ in rows] for _ in starts]
    for names in totals:
        printer.line(f"{c_type(kind)} {', '.join(f'{name}[{lanes}] = {{0}}' for name in names)};")
    with printer.loops(summed, is_vector=False):
        factors = []
        for row in rows:
            with printer.scope():
                printer.at(down, row)
                factors.append(printer.value(stage.terms[0]))
        for start, names in zip(starts, totals, strict=True):
            with printer.lanes(across, start, lanes):
                other = printer.value(stage.terms[1])
                for factor, name in zip(factors, names, strict=True):
                    total = printer.expression("multiply_add", kind, factor, other, f"{name}[lane]")
                    printer.line(f"{name}[lane] = {total};")
    for start, length, names in zip(starts, lengths, totals, strict=True):
        with printer.lanes(across, start, length):
            for row, name in zip(rows, names, strict=True):
                printer.at(down, row)
                printer.put(stage, f"{name}[lane]")
