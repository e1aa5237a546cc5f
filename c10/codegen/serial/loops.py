"""The loops for pointwise work, reductions, running sums, sorts and shuffles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from math import prod
from typing import Any

from c10.codegen.fusion import Group
from c10.codegen.lines import by_lines, place_element
from c10.codegen.printer import c_type, rounded
from c10.codegen.rows import (
    levels_of,
    linked,
    local,
    outermost_first,
    rows_and_columns,
    strides_in_memory,
)
from c10.codegen.serial.printer import Call, LoopPrinter
from c10.codegen.target import Target
from c10.codegen.teams import Fold
from c10.codegen.terms import FLOAT64, Stage, arithmetic_dtype, arranged
from c10.ir.node import Buffer

LANES = 16  # floats in the widest vector
MAX_STRIP = 64  # rows that are reduced side by side
MAX_SERIAL = 1024  # A total of more values than this is kept in float64, to limit rounding.


def _store_all(printer: LoopPrinter, stages: Sequence[Stage]) -> None:
    """Every load comes before any store, which may replace what was loaded."""
    places = [(*printer.destination(s), printer.value(local(s))) for s in stages]
    for stage, place in zip(stages, places, strict=True):
        printer.store(stage, *place)


def pointwise_call(group: Group, stored: set[Buffer], target: Target) -> Call:
    order: Sequence[int] = range(len(group.sizes))
    if not any(stage.target.args for stage in group.stages):  # Of equal indices, the last wins.
        order = outermost_first(order, strides_in_memory(group, stored))
    stages, (axes,) = arranged(group.stages, [order])
    stages, stores = linked(stages, stored)
    printer = LoopPrinter(target, stages)
    for stage in stages:
        if not stage.span:
            printer.value(local(stage))
    with printer.loops(axes):
        _store_all(printer, [stage for stage in stores if stage.span])
    _store_all(printer, [stage for stage in stores if not stage.span])
    return printer.call()


def _fold(printer: LoopPrinter, stage: Stage, length: int, lanes: int) -> Fold:
    """A running result, or one for each lane, that will take `length` values."""
    kind = stage.terms[0].dtype
    is_long = stage.kind == "add" and kind.is_floating_point and length > MAX_SERIAL
    fold = Fold(printer, stage.kind, FLOAT64 if is_long else kind)
    if lanes:
        arrays = [printer.name("r") for _ in fold.names]
        for each, array in zip(fold.dtypes, arrays, strict=True):
            printer.line(f"{c_type(each)} {array}[{lanes}];")
        fold.names = [f"{array}[lane]" for array in arrays]
        with printer.counting("lane", lanes, 1, "LANES "):
            fold.assign(fold.starts)
    return fold


def _combine_lanes(printer: LoopPrinter, fold: Fold, lanes: int) -> None:
    while lanes := lanes // 2:
        with printer.counting("lane", lanes, 1, "LANES "):
            fold.take([name.replace("lane", f"lane + {lanes}") for name in fold.names])
    fold.names = [name.replace("lane", "0") for name in fold.names]


def reduction_call(group: Group, stored: set[Buffer], target: Target) -> Call:
    """The lanes go along a row if its elements are neighbours, and otherwise across rows."""
    classes, is_inner = rows_and_columns(group, stored)
    stages, (rows, columns) = arranged(group.stages, classes)
    stages, stores = linked(stages, stored)
    printer, last = LoopPrinter(target, stages), stages[0].sizes[-1]
    if rows and (not is_inner or last < LANES // 2 <= printer.sizes[rows[-1]]):
        with printer.loops(rows[:-1]):
            for start, count in printer.strips(rows[-1], MAX_STRIP):
                across = partial(printer.lanes, rows[-1], start, count)
                _reduce(printer, stores, columns, across, count, 0)
    else:
        lanes = LANES if last >= LANES else LANES // 2 if last >= LANES // 2 else 0
        with printer.loops(rows):
            _reduce(printer, stores, columns, nullcontext, 0, lanes)
    return printer.call()


def _reduce(
    printer: LoopPrinter, stores: Sequence[Stage], columns: range, each_row: Callable[[], Any],
    across: int, along: int,
) -> None:  # fmt: skip
    """One row in `along` lanes, or `across` rows in a lane each."""
    stages, levels, row_axes = printer.stages, levels_of(printer.stages), (1 << columns.start) - 1
    along_rows = [s for s in stores if s.span & ~row_axes and not s.reduced]
    passes = max(levels[s] for s in stages if s.reduced) + 1
    revisits = any(levels[s] for s in stages if s.span & ~row_axes)
    length = prod(printer.sizes[columns.start :]) // max(along, 1)
    finished: dict[Stage, Fold] = {}

    def take_results() -> None:
        for stage, fold in finished.items():
            kind = stage.target.dtype
            if not printer.recall(local(stage)):
                total = printer.let(c_type(kind), rounded(fold.names[-1], kind))
                printer.remember(local(stage), total)

    def visit(folds: dict[Stage, Fold], some: Sequence[Stage]) -> None:
        with each_row():
            take_results()
            for stage, fold in folds.items():
                fold.take([printer.value(term) for term in stage.terms])
            _store_all(printer, some)

    for level in range(passes + bool(along_rows and revisits)):
        if not across:
            take_results()
        for stage in stages:
            if levels[stage] <= level and not stage.span & ~(0 if across else row_axes):
                printer.value(local(stage))
        active = [s for s in stages if s.reduced and levels[s] == level]
        folds = {stage: _fold(printer, stage, length, across or along) for stage in active}
        some = along_rows if level == passes * revisits else []
        if along and folds:
            with printer.loops(columns[:-1]):
                for start, count in printer.strips(columns[-1], along):
                    with printer.lanes(columns[-1], start, count):
                        visit(folds, some)
            for fold in folds.values():
                _combine_lanes(printer, fold, along)
        else:
            with printer.loops(columns):
                visit(folds, some)
        finished |= folds
    with each_row():
        take_results()
        _store_all(printer, [stage for stage in stores if stage not in along_rows])


def line_call(stage: Stage, target: Target) -> Call:
    """A stage that walks lines from one end to the other."""
    stage, rows = by_lines(stage)
    printer, own = LoopPrinter(target, [stage]), f"k{rows.stop}"
    with printer.loops(rows):
        total = _fold(printer, Stage("add", (), stage.target, stage.terms), stage.sizes[-1], 0)
        with printer.counting(own, stage.sizes[-1]):
            printer.at(rows.stop, own)
            if stage.kind == "merge":
                place_element(printer, stage, own)
            elif stage.kind == "scan":
                total.take([printer.value(stage.terms[0])])
                printer.put(
                    stage, f"({c_type(arithmetic_dtype(stage.target.dtype))}){total.names[0]}"
                )
            else:
                (pointer, at, _), other = printer.destination(stage), printer.value(stage.terms[0])
                printer.store(stage, pointer, at, "1", f"{pointer}[{other}]")
                printer.store(stage, pointer, other, "1", own)
    return printer.call({"scan": "cumsum", "merge": "sort"}.get(stage.kind, stage.kind))
