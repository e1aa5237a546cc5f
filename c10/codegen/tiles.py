"""The kernel for a sum of products, and the pointwise work on its result.

A block makes one tile of the result. It copies slices of both operands to shared memory, loading
the next while it multiplies, and each thread keeps a small rectangle of sums in registers. Where
there are too few tiles to fill the device, several blocks split each tile's sum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import isqrt, prod
from typing import NamedTuple

from c10.codegen.fusion import Group
from c10.codegen.printer import MAX_TICKETS, Kernel, Printer, c_type, rounded
from c10.codegen.products import classes_of
from c10.codegen.rows import linked, local, outermost_first, sweep
from c10.codegen.target import Target
from c10.codegen.teams import ceil_div
from c10.codegen.terms import Stage, Term, arithmetic_dtype, arranged
from c10.ir.node import Buffer

# A thread's rows and columns, and the length of a slice.
SHAPES = (2, 2, 32), (4, 2, 16), (2, 4, 16), (4, 4, 16), (8, 4, 16), (4, 8, 16)
PADDING = 4  # so that the rows of shared memory start in different banks, and stay aligned
# Rough cycles.
LATENCY = 700
SPLIT_COST = 3000


class Tiling(NamedTuple):
    cycles: float
    rows: int
    columns: int
    depth: int
    parts: int


def _choose(target: Target, sizes: list[int], itemsize: int, load_cost: int) -> Tiling:
    batch, m, n, k = sizes
    side, tilings = isqrt(target.threads), []
    for rows, columns, depth in SHAPES:
        if rows * columns * itemsize > 128 or (target.dialect.warp == 1 and rows != columns):
            continue
        tiles = batch * ceil_div(m, side * rows) * ceil_div(n, side * columns)
        loads = (rows + columns) * depth // side
        # Instructions of one thread for one slice, which a core issues for half a block at a time.
        work = 2 * (depth * max(rows * columns + 3, 3 * (rows + columns)) + loads * load_cost)
        for parts in 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256:
            if parts > 1 and (tiles > min(MAX_TICKETS, 2 * target.units) or parts * depth > k):
                break
            waves = ceil_div(tiles * parts, target.units)
            cycles = ceil_div(k, depth * parts) * max(waves * work, LATENCY + work)
            cycles += waves * rows * columns * 40
            cycles += (parts > 1) * (SPLIT_COST + parts * (rows * columns * 10 + 60))
            tilings.append(Tiling(cycles, rows, columns, depth, parts))
    return min(tilings)


def _innermost(term: Term) -> int | None:
    strides = [part.data.strides for part in term.walk() if part.op == "load"]
    moving = [(abs(s), -axis) for axis, s in enumerate(strides[0] if strides else ()) if s]
    return -min(moving)[1] if moving else None


def product_kernel(group: Group, stored: set[Buffer], target: Target) -> Kernel:
    at, product = next(pair for pair in enumerate(group.stages) if pair[1].reduced)
    result = next(s for s in reversed(group.stages) if s.target.data.buffer in stored).target
    loads = [t.data.strides for t in sorted(product.loads, key=lambda term: not term.args)]
    batch, *sides, summed = classes_of(product)
    order = -1 if _innermost(result) in sides[0] else 1  # The result's neighbours go along a row.
    classes = [outermost_first(axes, [result.data.strides]) for axes in (batch, *sides[::order])]
    classes.append(outermost_first(summed, loads or [result.data.strides]))
    stages, places = arranged(group.stages, classes)
    stages, stores = linked(stages, stored)
    tile = _Tile(Printer(target, stages), places, stages[at])
    tile.multiply(stages[at].terms[::order])
    tile.finish(stores, tile.gather_parts() if tile.parts > 1 else "1")
    return tile.printer.kernel(tile.count * tile.parts)


class _Tile:
    """Prints the work of one block. Its pairs are for the rows and the columns of the result."""

    def __init__(self, printer: Printer, places: list[range], product: Stage) -> None:
        self.printer, self.places, self.product = printer, places, product
        self.kind, self.threads = arithmetic_dtype(product.target.dtype), printer.target.threads
        sizes, side = [printer.extent(axes) for axes in places], isqrt(self.threads)
        load_cost = 6 + 2 * max(len(printer.sizes) - 4, 0)
        _, *self.shape, self.depth, self.parts = _choose(
            printer.target, sizes, self.kind.itemsize, load_cost
        )
        self.widths = [side * count for count in self.shape]
        counts = [
            ceil_div(size, width) for size, width in zip(sizes[1:3], self.widths, strict=True)
        ]
        self.count = sizes[0] * prod(counts)

        self.tile, self.part = "BLOCK", "0"
        if self.parts > 1:
            self.tile, self.part = printer.divide("BLOCK", self.parts, "parts")
        rest, across = printer.divide(self.tile, counts[1], "across")
        matrix, down = printer.divide(rest, counts[0], "down")
        printer.bind(places[0], matrix)
        corners = zip((down, across), self.widths, strict=True)
        self.corners = [printer.let(printer.index, f"{at} * {width}") for at, width in corners]
        self.ends = [printer.argument(size) for size in sizes[1:]]
        self.share = printer.argument(ceil_div(sizes[3], self.depth * self.parts) * self.depth)
        self.pitches = [width + PADDING for width in self.widths]
        length = max(self.depth * sum(self.pitches), prod(self.widths))
        self.shared = printer.shared_array(c_type(self.kind), length)
        printer.line(f"{c_type(self.kind)} sums[{self.shape[0]}][{self.shape[1]}] = {{{{0}}}};")
        # A thread's rows and columns lie in runs of up to 4, each one load of shared memory.
        owners, runs = (f"THREAD / {side}", f"THREAD % {side}"), [min(n, 4) for n in self.shape]
        self.own = [
            f"({item} / {run} * {side * run} + {owner} * {run} + {item} % {run})"
            for item, owner, run in zip("ij", owners, runs, strict=True)
        ]

    @contextmanager
    def each_sum(self) -> Iterator[None]:
        with self.printer.repeat("i", self.shape[0]), self.printer.repeat("j", self.shape[1]):
            yield

    def slot(self, which: int, deep: str, wide: str) -> str:
        start = which * self.depth * self.pitches[0]
        return f"{self.shared}[{start} + {deep} * {self.pitches[which]} + {wide}]"

    def spot(self, term: Term, width: int) -> tuple[str, str]:
        """Where in an operand's slice a thread's load `l` lies: along the sum, and across it."""
        depth, threads = self.depth, self.threads
        if _innermost(term) in self.places[3]:
            return f"THREAD % {depth}", f"(THREAD / {depth} + l * {threads // depth})"
        if len(self.places[3]) > 1:  # Splitting a position into several axes is done only once.
            step = threads // depth
            return f"THREAD / {step}", f"(THREAD % {step} + l * {step})"
        return f"(THREAD / {width} + l * {threads // width})", f"THREAD % {width}"

    def multiply(self, operands: Sequence[Term]) -> None:
        printer, index = self.printer, self.printer.index
        start = printer.let(index, f"{self.part} * {self.share}")
        end = printer.let(index, f"min({start} + {self.share}, {self.ends[2]})")
        spots = [self.spot(*pair) for pair in zip(operands, self.widths, strict=True)]
        loads = [width * self.depth // self.threads for width in self.widths]
        printer.line(f"{c_type(self.kind)} next0[{loads[0]}], next1[{loads[1]}];")
        with printer.block(f"for ({index} k = {start};; k += {self.depth})"):
            with printer.block(f"if (k < {end})"):
                for which, (deep, wide) in enumerate(spots):
                    with printer.repeat("l", loads[which]):
                        line = (
                            f"min({self.corners[which]} + ({index}){wide}, {self.ends[which]} - 1)"
                        )
                        printer.bind(self.places[1 + which], printer.let(index, line, "c"))
                        term = f"min(k + ({index})({deep}), {end} - 1)"
                        printer.bind(self.places[3], printer.let(index, term, "c"))
                        printer.line(f"next{which}[l] = {printer.value(operands[which])};")
            with (
                printer.block(f"if (k > {start})"),
                printer.repeat("d", self.depth),
                self.each_sum(),
            ):
                pair = [self.slot(which, "d", own) for which, own in enumerate(self.own)]
                total = printer.expression("multiply_add", self.kind, *pair, "sums[i][j]")
                printer.line(f"sums[i][j] = {total};")
            printer.line("BARRIER;")
            printer.line(f"if (k >= {end}) break;")
            for which, (deep, wide) in enumerate(spots):
                with printer.repeat("l", loads[which]):
                    value = f"k + {deep} < {end} ? next{which}[l] : 0"
                    printer.line(f"{self.slot(which, deep, wide)} = {value};")
            printer.line("BARRIER;")

    def gather_parts(self) -> str:
        """The last of a tile's blocks adds up all their sums. Returns whether this is that one."""
        printer, area = self.printer, prod(self.widths)
        count = printer.argument(self.parts, None, ("divisor", "parts"))
        partial = printer.scratch(self.kind, self.count * self.parts * area)
        own = f"(i * {self.shape[1]} + j) * {self.threads} + THREAD"

        def element(part: str) -> str:
            return f"{partial}[({self.tile} * {count} + {part}) * {area} + {own}]"

        with self.each_sum():
            printer.line(f"{element(self.part)} = sums[i][j]; sums[i][j] = 0;")
        is_last = printer.arrives_last(self.tile, count)
        printer.line(f"#pragma unroll {max(8 * printer.target.unroll // prod(self.shape), 1)}")
        with printer.block(f"for (int p = 0; p < ({is_last} ? {count} : 0); p++)"), self.each_sum():
            total = printer.expression("add", self.kind, "sums[i][j]", element("p"))
            printer.line(f"sums[i][j] = {total};")
        return is_last

    def finish(self, stores: Sequence[Stage], is_last: str) -> None:
        """The sums pass through shared memory, so that neighbouring threads store neighbours."""
        printer, index, (height, width) = self.printer, self.printer.index, self.widths
        with self.each_sum():
            printer.line(f"{self.shared}[{self.own[0]} * {width} + {self.own[1]}] = sums[i][j];")
        printer.line("BARRIER;")
        column = printer.let(index, f"{self.corners[1]} + THREAD % {width}")
        printer.line(f"if (!{is_last} || {column} >= {self.ends[1]}) return;")
        printer.bind(self.places[2], column)
        step, unroll, top = self.threads // width, printer.target.unroll, self.corners[0]
        end = printer.let(index, f"min({self.ends[0]}, {top} + {height})")
        start = f"{index} first = {top} + THREAD / {width}"
        with printer.block(f"for ({start}; first < {end}; first += {step * unroll})"):
            kind = self.product.target.dtype
            printer.line(f"{c_type(kind)} totals[{unroll}];")
            with printer.repeat("u", unroll):
                row = f"(first - {top} + (first + u * {step} < {end} ? u * {step} : 0))"
                total = f"{self.shared}[{row} * {width} + THREAD % {width}]"
                printer.line(f"totals[u] = {rounded(total, kind)};")
            known = {local(self.product): "totals"}
            sweep(printer, self.places[1], ("first", str(step), end), unroll, {}, stores, known)
