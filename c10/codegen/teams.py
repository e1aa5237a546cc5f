"""How the threads of a block share rows, and combine what they find in them.

The threads that work on one row are its team. They are neighbours if the row's elements are, and
otherwise neighbouring threads take neighbouring rows, so that a warp's loads are always adjacent.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from math import inf
from typing import Any

from c10.codegen.printer import Printer, c_type
from c10.codegen.terms import BOOL, INT64, Stage, arithmetic_dtype, constant
from c10.guts.dtype import dtype
from c10.guts.limits import iinfo

MIN_ADJACENT_ROWS = 32
MAX_SHARED_FOLDS = 4  # at a time, which bounds a kernel's shared memory
BLOCKS_TO_A_UNIT = 4  # enough to hide the latency of memory


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _power_of_two(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()


class Fold:
    """The running result of a reducing stage: one variable, or for argmax two."""

    def __init__(self, printer: Printer, kind: str, values: dtype) -> None:
        self.printer, self.kind, real = printer, kind, arithmetic_dtype(values)
        self.dtypes = [real, INT64] if kind == "argmax" else [real]
        lowest = -inf if real.is_floating_point else 0 if real is BOOL else iinfo(real).min
        start = {"add": 0, "mul": 1}.get(kind, lowest)
        starts = constant(start, real), constant(iinfo(INT64).max, INT64)
        self.starts = [printer.value(term) for term in starts[: len(self.dtypes)]]
        self.names = self.copy(self.starts)

    @classmethod
    def of(cls, printer: Printer, stage: Stage) -> Fold:
        return cls(printer, stage.kind, stage.terms[0].dtype)

    def copy(self, texts: Sequence[str]) -> list[str]:
        pairs = zip(self.dtypes, texts, strict=True)
        return [self.printer.let(c_type(kind), text, "r") for kind, text in pairs]

    def assign(self, texts: Sequence[str]) -> None:
        self.printer.line(" ".join(f"{a} = {b};" for a, b in zip(self.names, texts, strict=True)))

    def take(self, others: Sequence[str], condition: str = "1") -> None:
        printer, (own, *position) = self.printer, self.names
        if position:  # NaN is the largest value, and the earlier of equal ones wins.
            value, earlier = others[0], f"{others[1]} < {position[0]}"
            wins = f"{value} > {own} || {value} != {value} || ({value} == {own} && {earlier})"
            condition += f" && ({own} != {own} ? {value} != {value} && {earlier} : {wins})"
        else:
            others = [printer.expression(self.kind, self.dtypes[0], own, others[0])]
        with nullcontext() if condition == "1" else printer.block(f"if ({condition})"):
            self.assign(others)


class Team:
    """Prints each thread's row, and its place `member` among the `size` threads of its team."""

    def __init__(
        self, printer: Printer, rows: int, length: int, is_inner: bool, least: int = 1
    ) -> None:
        self.printer, threads = printer, printer.target.threads
        wanted = _power_of_two(BLOCKS_TO_A_UNIT * printer.target.units * threads // rows)
        if is_inner:
            count = max(wanted, min(length // 8, 32), length // 32)
            self.count = min(_power_of_two(count), threads) if length > 16 or rows < 1024 else 1
        else:
            count = min(wanted, _power_of_two(length // 4))
            self.count = min(count, threads // min(_power_of_two(rows), MIN_ADJACENT_ROWS))
        self.count = min(max(self.count, _power_of_two(least)), _power_of_two(length))
        self.rows, self.spacing_count = rows, 1 if is_inner else threads // self.count
        self.blocks = ceil_div(rows, threads // self.count)

    def start(self, axes: range, block: str, is_whole: bool = False) -> None:
        """Bind `axes` to the thread's row. Threads past the last row follow it, but do nothing.

        If the team `is_whole`, it is the block, and its size is a literal.
        """
        printer, threads = self.printer, self.printer.target.threads
        self.member, self.size, self.row_in_block, per_block = "0", "1", "THREAD", str(threads)
        if is_whole:
            self.member, self.size, self.spacing = "(int)THREAD", str(threads), "1"
            self.row_in_block, per_block = "0", "1"
        elif self.count > 1:
            low = printer.argument(self.spacing_count.bit_length() - 1, "u8")
            bits = printer.argument(self.count.bit_length() - 1, "u8")
            self.spacing = printer.let("int", f"1 << {low}")
            self.size, per_block = printer.let("int", f"1 << {bits}"), f"({threads} >> {bits})"
            self.member = printer.let("int", f"THREAD >> {low} & ({self.size} - 1)")
            row = f"(THREAD & ({self.spacing} - 1)) | THREAD >> ({low} + {bits}) << {low}"
            self.row_in_block = printer.let("int", row)
        rows = printer.argument(self.rows)
        row = printer.let(
            printer.index, f"({printer.index}){block} * {per_block} + {self.row_in_block}"
        )
        printer.live = printer.let("bool", f"{row} < {rows}")
        self.row = printer.let(printer.index, f"{printer.live} ? {row} : {rows} - 1", "row")
        printer.bind(axes, self.row)

    def combine(self, folds: Sequence[Fold], earlier: Callable[..., None] | None = None) -> None:
        """Give every member the team's result. `earlier(values, condition)` is told of the parts
        that members before this one found."""
        if self.count == 1:
            return
        printer, warp = self.printer, self.printer.target.dialect.warp
        reach = printer.let("int", f"{self.spacing} * {self.size}")
        if warp > 1:
            with printer.block(f"for (int d = {self.spacing}; d < min({reach}, {warp}); d *= 2)"):
                for fold in folds:
                    others = fold.copy([f"SHUFFLE({name}, d)" for name in fold.names])
                    if earlier:
                        earlier(others, "THREAD & d")
                    fold.take(others)
        with printer.block(f"if ({reach} > {warp})" if warp > 1 else ""):
            for at in range(0, len(folds), MAX_SHARED_FOLDS):
                self._between_warps(folds[at : at + MAX_SHARED_FOLDS], reach, earlier)

    def _between_warps(self, folds: Sequence[Fold], reach: str, earlier: Any) -> None:
        printer, threads, arrays = self.printer, self.printer.target.threads, []
        for at, fold in enumerate(folds):
            kinds = enumerate(map(c_type, fold.dtypes))
            arrays.append([printer.shared_array(kind, threads, (at, i)) for i, kind in kinds])
            for array, name in zip(arrays[-1], fold.names, strict=True):
                printer.line(f"{array}[THREAD] = {name};")
            fold.assign(fold.starts)
        printer.line("BARRIER;")
        step = printer.let("int", f"max({self.spacing}, {printer.target.dialect.warp})")
        first = printer.let("int", f"THREAD & ~({reach} - {step})")
        with printer.block(f"for (int t = {first}; t < {first} + {reach}; t += {step})"):
            for fold, names in zip(folds, arrays, strict=True):
                others = fold.copy([f"{array}[t]" for array in names])
                if earlier:
                    earlier(others, "t < THREAD")
                fold.take(others)
        printer.line("BARRIER;")
