"""The kernel for pointwise work, and for reductions with the work before and after them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from c10.codegen.expressions import cost_of
from c10.codegen.fusion import Group
from c10.codegen.printer import MAX_TICKETS, Kernel, Printer, c_type, rounded
from c10.codegen.target import Target
from c10.codegen.teams import BLOCKS_TO_A_UNIT, Fold, Team, ceil_div
from c10.codegen.terms import Stage, Term, arranged, axes_in, axes_used
from c10.ir.node import Buffer

MAX_UNROLLED_COST = 200
# A thread adds at most this many values in a row, where a row can be split, to limit rounding.
MAX_SERIAL = 1024
MIN_SERIAL = 8
# A row that is walked several times stays in registers, if each thread's share is at most this.
MAX_HELD = 32
MAX_HELD_WORK = 2048  # that share times the cost of each element
TILE = 32


def local(stage: Stage) -> Term:
    return Term("local", stage.target.dtype, (), stage)


def linked(stages: Sequence[Stage], stored: set[Buffer]) -> tuple[list[Stage], list[Stage]]:
    """The stages with each load of an earlier one's result as a "local", and those to store."""
    latest: dict[Buffer, Stage] = {}

    def link(term: Term) -> Term:
        return local(latest[term.data.buffer]) if term.data.buffer in latest else term

    found = []
    for stage in stages:
        target = stage.target._replace(args=tuple(a.rewritten(link) for a in stage.target.args))
        terms = [term.rewritten(link) for term in stage.terms]
        found.append(Stage(stage.kind, stage.sizes, target, terms, stage.reduced))
        found[-1].span = stage.span
        latest[target.data.buffer] = found[-1]
    return found, [stage for buffer, stage in latest.items() if buffer in stored]


def outermost_first(axes: Sequence[int], guides: Sequence[Sequence[int]]) -> list[int]:
    """Axes by falling stride in the first of the strides given that moves along all of them."""
    best = max(guides, key=lambda strides: sum(strides[axis] != 0 for axis in axes))
    return sorted(axes, key=lambda axis: -abs(best[axis]) or -(1 << 63))


def strides_in_memory(group: Group, stored: set[Buffer]) -> list[tuple[int, ...]]:
    stores = [s.target.data for s in reversed(group.stages) if s.target.data.buffer in stored]
    loads = [term.data for s in group.stages for term in s.loads if term.data in group.loaded]
    return [access.strides for access in (stores + loads)]


def sweep(
    printer: Printer,
    axes: range,
    bounds: tuple[str, str, str],
    unroll: int,
    folds: dict[Stage, Fold],
    stores: Sequence[Stage],
    known: dict[Term, str] | None = None,
) -> None:
    """Visit `unroll` points of `axes`, given the first, the step and the end.

    Every load comes before any store, so that the loads overlap. A point past the end repeats the
    first, and has no effect. `known` has an array for each term that has been computed already.
    """
    first, step, end = bounds
    kinds = [kind for s in stores for kind in (printer.index, "bool", c_type(s.target.dtype))]
    kinds[::3] = ["i64" if stage.target.args else printer.index for stage in stores]
    arrays = [printer.name("s") for _ in kinds]
    for kind, array in zip(kinds, arrays, strict=True):
        printer.line(f"{kind} {array}[{unroll}];")
    pointers = []
    with printer.repeat("u", unroll):
        is_real = printer.let("bool", f"u == 0 || {first} + u * {step} < {end}")
        printer.bind(
            axes, printer.let(printer.index, f"{first} + ({is_real} ? u * {step} : 0)", "c")
        )
        for term, array in (known or {}).items():
            printer.remember(term, f"{array}[u]")
        for stage, fold in folds.items():
            fold.take([printer.value(term) for term in stage.terms], is_real)
        for at, stage in enumerate(stores):
            pointer, place, valid = printer.destination(stage)
            parts = place, f"{is_real} && {valid}", printer.value(local(stage))
            printer.line(
                " ".join(f"{a}[u] = {b};" for a, b in zip(arrays[3 * at :], parts, strict=False))
            )
            pointers.append(pointer)
    if stores:
        with printer.repeat("u", unroll):
            for at, stage in enumerate(stores):
                printer.store(
                    stage, pointers[at], *(f"{a}[u]" for a in arrays[3 * at : 3 * at + 3])
                )


@contextmanager
def _held_points(
    printer: Printer, axes: range, bounds: tuple[str, str, str], count: int, held: dict[Term, str]
) -> Iterator[None]:
    """Visit all of a thread's points of a row, with what earlier visits loaded or computed there
    still in registers. The compiler drops the values that no later visit reads."""
    first, step, end = bounds
    with printer.repeat("u", count), printer.block(f"if ({first} + u * {step} < {end})"):
        printer.bind(axes, printer.let(printer.index, f"{first} + u * {step}", "c"))
        for term, array in held.items():
            printer.remember(term, f"{array}[u]")
        yield
        for term, name in list(printer.scopes[-1].items()):
            if type(term) is Term and term.op in ("load", "local") and term not in held:
                held[term] = printer.name("h")
                printer.declarations.append(f"    {c_type(term.dtype)} {held[term]}[{count}];")
                printer.line(f"{held[term]}[u] = {name};")


def _store_all(printer: Printer, stages: Sequence[Stage], condition: str) -> None:
    places = [(*printer.destination(s), printer.value(local(s))) for s in stages]
    for stage, (pointer, at, valid, value) in zip(stages, places, strict=True):
        printer.store(stage, pointer, at, f"{condition} && {valid}", value)


def _transposed_axis(group: Group, guides: list[tuple[int, ...]], order: list[int]) -> int | None:
    """An axis along which some tensor is dense that is far from dense along the innermost."""
    for strides in guides:
        axis = strides.index(1) if 1 in strides else order[-1]
        if min(abs(strides[order[-1]]), group.sizes[axis], group.sizes[order[-1]]) >= TILE:
            return axis if axis != order[-1] else None
    return None


def _start_tile(printer: Printer, places: list[range]) -> tuple[int, str, tuple[str, str, str]]:
    """A block takes a square, and a warp a patch 8 wide, so that both layouts use whole lines of
    the cache. Returns the blocks, whether the thread's column is real, and its rows for `sweep`."""
    batch, rows, columns = map(printer.extent, places)
    counts = ceil_div(rows, TILE), ceil_div(columns, TILE)
    rest, across = printer.divide("BLOCK", counts[1], "across")
    matrix, down = printer.divide(rest, counts[0], "down")
    depth = printer.target.threads // TILE
    column = f"{across} * {TILE} + THREAD / {8 * depth} * 8 + THREAD % 8"
    printer.bind(places[0], matrix)
    printer.bind(places[2], column := printer.let(printer.index, column))
    first = printer.let(printer.index, f"{down} * {TILE} + THREAD / 8 % {depth}")
    bounds = first, str(depth), printer.argument(rows)
    return batch * counts[0] * counts[1], f"{column} < {printer.argument(columns)}", bounds


def pointwise_kernel(group: Group, stored: set[Buffer], target: Target) -> Kernel:
    guides, threads = strides_in_memory(group, stored), target.threads
    order = outermost_first(range(len(group.sizes)), guides)
    count = group.extent(group.end - 1)
    fills_device = count >= 2 * BLOCKS_TO_A_UNIT * target.units * threads * target.unroll
    unroll = target.unroll if fills_device and group.cost <= 2 * MAX_UNROLLED_COST else 1
    across = _transposed_axis(group, guides, order) if unroll > 1 else None
    classes = [order]
    if across is not None:
        classes = [[axis for axis in order[:-1] if axis != across], [across], order[-1:]]
    stages, places = arranged(group.stages, classes)
    stages, stores = linked(stages, stored)
    printer = Printer(target, stages)
    for stage in stages:
        if not stage.span:
            printer.value(local(stage))
    with printer.block(""):
        if across is None:
            axes, blocks, is_inside = places[0], ceil_div(count, threads * unroll), "1"
            first = printer.let(
                printer.index, f"({printer.index})BLOCK * {threads * unroll} + THREAD"
            )
            bounds = first, str(threads), printer.argument(count)
        else:
            axes, unroll = places[1], TILE * TILE // threads
            blocks, is_inside, bounds = _start_tile(printer, places)
        with printer.block(f"if ({is_inside} && {bounds[0]} < {bounds[2]})"):
            sweep(printer, axes, bounds, unroll, {}, [s for s in stores if s.span])
    is_chosen = "BLOCK == 0"
    if group.defers_scalars:
        is_chosen = printer.arrives_last("0", printer.argument(blocks, "u32"))
    _store_all(printer, [s for s in stores if not s.span], f"{is_chosen} && THREAD == 0")
    return printer.kernel(blocks)


def levels_of(stages: Sequence[Stage]) -> dict[Stage, int]:
    """For each stage, how many reductions must finish, one after another, before it can run."""
    levels: dict[Stage, int] = {}
    for stage in stages:
        earlier = [term.data for term in stage.operands() if term.op == "local"]
        levels[stage] = max([levels[s] + bool(s.reduced) for s in earlier], default=0)
    return levels


def rows_and_columns(group: Group, stored: set[Buffer]) -> tuple[Sequence[list[int]], bool]:
    """The kept and the reduced axes, and whether a row's elements are neighbours in memory."""
    guides, reduced = strides_in_memory(group, stored), axes_in(group.reduced)
    kept = axes_in(group.end - 1 & ~group.reduced)
    classes = outermost_first(kept, guides), outermost_first(reduced, guides)
    # The rows' elements are neighbours if they are in the access that covers the most memory.
    largest = max(guides, key=lambda g: group.extent(sum(1 << a for a, s in enumerate(g) if s)))
    moving = [axis for axis, stride in enumerate(largest) if stride]
    is_inner = not kept or not moving or min(moving, key=lambda a: abs(largest[a])) in reduced
    return classes, is_inner


def reduction_kernel(group: Group, stored: set[Buffer], target: Target) -> Kernel:
    classes, is_inner = rows_and_columns(group, stored)
    stages, (rows, columns) = arranged(group.stages, classes)
    stages, stores = linked(stages, stored)
    printer, levels = Printer(target, stages), levels_of(stages)
    length, row_axes = printer.extent(columns), (1 << rows.stop) - 1
    unroll = target.unroll if group.cost <= MAX_UNROLLED_COST else 1
    cost = sum(cost_of(s.operands()) + 1 for s in stages if s.span & ~row_axes)
    share = 2 * target.unroll * ceil_div(length, 2 * target.unroll * target.threads)
    is_held = group.revisits and is_inner and share <= min(MAX_HELD, MAX_HELD_WORK // cost)
    held: dict[Term, str] | None = {} if is_held else None
    least = 1 if held is None else ceil_div(length, share)
    team, parts = Team(printer, printer.extent(rows), length, is_inner, least), 1
    if not group.revisits and team.blocks <= MAX_TICKETS:
        parts = min(
            2 * BLOCKS_TO_A_UNIT * target.units // team.blocks, length // (team.count * MIN_SERIAL)
        )
        parts = max(parts if parts > 2 else 1, ceil_div(length, team.count * MAX_SERIAL))
    block, part, part_count = "BLOCK", "0", "1"
    if parts > 1:
        block, part = printer.divide("BLOCK", parts, "parts")
        part_count = printer.argument(parts, None, ("divisor", "parts"))
    team.start(rows, block, held is not None and share > 2 * target.unroll)

    step = printer.let(printer.index, f"{team.size} * {part_count}")
    end = printer.let(printer.index, f"{printer.live} ? {printer.argument(length)} : 0")
    along_rows = [s for s in stores if s.span & ~row_axes and not s.reduced]
    passes = max(levels[s] for s in stages if s.reduced) + 1
    storing_pass = passes if group.revisits else 0
    if held is not None:  # The rows are loaded first, so that the loads overlap.
        with _held_points(printer, columns, (team.member, step, end), share, held):
            for term in (term for stage in stages for term in stage.loads if not term.args):
                if axes_used(term) & ~row_axes and (axes_used(term) & row_axes or not rows):
                    printer.value(term)
    for level in range(passes + bool(along_rows and group.revisits)):
        for stage in stages:
            if levels[stage] <= level and not stage.span & ~row_axes:
                printer.value(local(stage))
        folds = {s: Fold.of(printer, s) for s in stages if s.reduced and levels[s] == level}
        some = along_rows if level == storing_pass else []
        if held is None:
            start = f"{printer.index} first = {part} * {team.size} + {team.member}"
            with printer.block(f"for ({start}; first < {end}; first += {step} * {unroll})"):
                sweep(printer, columns, ("first", step, end), unroll, folds, some)
        else:
            with _held_points(printer, columns, (team.member, step, end), share, held):
                for stage, fold in folds.items():
                    fold.take([printer.value(term) for term in stage.terms])
                _store_all(printer, some, "1")
        if folds:
            team.combine(list(folds.values()))
        if parts > 1:
            _gather_parts(printer, team, list(folds.values()), (block, part, part_count), parts)
        for stage, fold in folds.items():
            kind = stage.target.dtype
            printer.remember(local(stage), printer.let(c_type(kind), rounded(fold.names[-1], kind)))
    is_chosen = f"{printer.live} && {team.member} == 0"
    _store_all(printer, [s for s in stores if s not in along_rows], is_chosen)
    return printer.kernel(team.blocks * parts)


def _gather_parts(
    printer: Printer, team: Team, folds: list[Fold], names: tuple[str, str, str], parts: int
) -> None:
    """Each block leaves its results in memory, and the last one combines them in a fixed order."""
    block, part, part_count = names
    rows = printer.argument(team.rows)
    arrays = [[printer.scratch(kind, parts * team.rows) for kind in f.dtypes] for f in folds]
    with printer.block(f"if ({printer.live} && {team.member} == 0)"):
        for fold, places in zip(folds, arrays, strict=True):
            for array, name in zip(places, fold.names, strict=True):
                printer.line(f"{array}[{part} * {rows} + {team.row}] = {name};")
    printer.line(f"{printer.live} &= {printer.arrives_last(block, part_count)};")
    for fold in folds:
        fold.assign(fold.starts)
    end = printer.let("int", f"{printer.live} ? {part_count} : 0")
    printer.line(f"#pragma unroll {printer.target.unroll}")
    with printer.block(f"for (int p = {team.member}; p < {end}; p += {team.size})"):
        for fold, places in zip(folds, arrays, strict=True):
            fold.take(fold.copy([f"{array}[p * {rows} + {team.row}]" for array in places]))
    team.combine(folds)
