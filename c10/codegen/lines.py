"""Running sums and sorts along one dimension: their stages, and their kernels."""

from __future__ import annotations

from math import prod

from c10.codegen.nests import StageList, access, dense_strides, inside, operand
from c10.codegen.printer import Kernel, Printer, c_type
from c10.codegen.target import Target
from c10.codegen.teams import Fold, Team, ceil_div
from c10.codegen.terms import (
    BOOL,
    INT64,
    ZERO,
    Stage,
    arithmetic_dtype,
    arranged,
    cast,
    constant,
    index,
    load,
)
from c10.ir.node import Value

PIECE = 4096  # Lines of several times this are cut up, if there are too few to fill the device.
RUN = 4  # adjacent elements that one thread sums
FIRST_WAYS, WAYS = 32, 4  # how many sorted runs a pass merges


def _with_last(value: Value, dim: int) -> Value:
    order = [*range(dim), *range(dim + 1, len(value.shape)), dim]
    shape, strides = (tuple([part[d] for d in order]) for part in (value.shape, value.strides))
    return Value(value.buffer, value.dtype, shape, strides, value.offset)


def add_scan(stages: StageList, out: Value, input: Value, dim: int) -> None:
    out, input = _with_last(out, dim), _with_last(input, dim)
    (*lines, length), kind = input.shape, arithmetic_dtype(out.dtype)
    if length <= 4 * PIECE or prod(lines) >= 8 * stages.target.units:
        terms = operand(input, input.shape), constant(0, kind)
        stages.add("scan", input.shape, operand(out, out.shape), terms, 1 << len(lines))
        return
    # Each piece starts from the running sum of the pieces before it.
    sizes, still = (*lines, ceil_div(length, PIECE), PIECE), [0] * len(lines)
    valid, last = inside(sizes, [(0, [*still, PIECE, 1], length)]), 1 << len(sizes) - 1
    source, target = (
        load(access(v, (*v.strides[:-1], v.strides[-1] * PIECE, v.strides[-1])), ZERO, valid)
        for v in (input, out)
    )
    totals, running = stages.temporary(kind, sizes[:-1]), stages.temporary(kind, sizes[:-1])
    stages.add("add", sizes, load(access(totals, (*totals.strides, 0))), [cast(source, kind)], last)
    add_scan(stages, running, totals, len(lines))
    has_previous = inside(sizes, [(-1, [*still, 1, 0], sizes[-2])])
    start = load(access(running, (*running.strides, 0), -1), ZERO, has_previous)
    stages.add("scan", sizes, target, (source, start), last)


def by_lines(stage: Stage) -> tuple[Stage, range]:
    """The stage with as few axes as it can have before its last, and those axes."""
    last = len(stage.sizes) - 1
    lines = [axis for axis in range(last) if stage.sizes[axis] > 1]
    (stage,), (rows, _) = arranged([stage], [lines, [last]])
    return stage, rows


def scan_kernel(stage: Stage, target: Target) -> Kernel:
    stage, rows = by_lines(stage)
    columns = range(rows.stop, rows.stop + 1)
    printer, length = Printer(target, [stage]), stage.sizes[-1]
    strides = stage.terms[0].data.strides
    is_inner = all(abs(stride) >= abs(strides[-1]) for stride in strides[:-1])
    team = Team(printer, printer.extent(rows), length, is_inner)
    team.start(rows, "BLOCK")
    kind, end = stage.terms[1].dtype, printer.argument(length)
    carry = printer.let(c_type(kind), printer.value(stage.terms[1]))

    def visit() -> str:
        at = printer.let(printer.index, f"first + {team.member} * {RUN} + u")
        printer.bind(columns, printer.let(printer.index, f"min({at}, {end} - 1)", "c"))
        return f"{printer.live} && {at} < {end}"

    with printer.block(
        f"for ({printer.index} first = 0; first < {end}; first += {team.size} * {RUN})"
    ):
        total, before = Fold(printer, "add", kind), Fold(printer, "add", kind)
        printer.line(f"{c_type(kind)} sums[{RUN}];")
        with printer.repeat("u", RUN):
            is_real = visit()
            total.take([printer.value(stage.terms[0])], is_real)
            printer.line(f"sums[u] = {total.names[0]};")
        team.combine([total], before.take)
        before.take([carry])
        with printer.repeat("u", RUN):
            is_real = visit()
            pointer, at, valid = printer.destination(stage)
            value = printer.expression("add", kind, before.names[0], "sums[u]")
            printer.store(stage, pointer, at, f"{is_real} && {valid}", value)
        printer.line(f"{carry} = {printer.expression('add', kind, carry, total.names[0])};")
    return printer.kernel(team.blocks)


def add_sort(
    stages: StageList, out: Value, input: Value, dim: int, descending: bool, stable: bool
) -> None:
    """A stable merge sort of positions. In each pass, an element finds its own place by counting
    those that come before it in the other runs."""
    out, input = _with_last(out, dim), _with_last(input, dim)
    shape, width, ways = input.shape, 1, FIRST_WAYS
    order = index(0, [0] * (len(shape) - 1) + [1])
    while width < shape[-1]:
        merged = out if width * ways >= shape[-1] else stages.temporary(INT64, shape)
        settings = [constant(n, INT64) for n in (width, ways)] + [constant(descending, BOOL)]
        terms = order, load(access(input, input.strides)), *settings
        stages.add("merge", shape, load(access(merged, merged.strides)), terms)
        order, width, ways = load(access(merged, dense_strides(shape))), width * ways, WAYS
    if width == 1:
        stages.assign(out, ZERO)


def merge_kernel(stage: Stage, target: Target) -> Kernel:
    stage, rows = by_lines(stage)
    printer = Printer(target, [stage])
    printer.line(f"{printer.index} at = ({printer.index})BLOCK * {target.threads} + THREAD;")
    printer.line(f"if (at >= {printer.argument(stage.count)}) return;")
    line, own = printer.divide("at", stage.sizes[-1], "length")
    printer.bind(rows, line)
    place_element(printer, stage, own)
    return printer.kernel(ceil_div(stage.count, target.threads))


def place_element(printer: Printer, stage: Stage, own: str) -> None:
    """In a pass of a sort, move the element at position `own` of the line that is bound."""
    order, keys, *settings = stage.terms
    width, ways, descending = (printer.argument(term.data[0]) for term in settings)
    whole, length = printer.index, printer.argument(stage.sizes[-1], None, ("divisor", "length"))
    columns = range(len(stage.sizes) - 1, len(stage.sizes))
    printer.line(f"{whole} position, place;")
    printer.line(f"{c_type(keys.dtype)} key, other;")

    def fetch(place: str, position: str, key: str) -> None:
        for term, source, result in (order, place, position), (keys, position, key):
            with printer.block(""):
                printer.bind(columns, source)
                printer.line(f"{result} = {printer.value(term)};")

    fetch(own, "position", "key")
    home = printer.let(whole, f"{own} / {width} * {width}")
    first = printer.let(whole, f"{own} / {width} / {ways} * {ways} * {width}")
    printer.line(f"place = {first} + {own} - {home};")
    header = (
        f"{whole} way = 0, run = {first}; way < {ways} && run < {length}; way++, run += {width}"
    )
    with printer.block(f"for ({header})"):
        printer.line(
            f"{whole} low = run, high = run == {home} ? run : min(run + {width}, {length});"
        )
        with printer.block("while (low < high)"):
            printer.line(f"{whole} middle = (low + high) / 2, found;")
            fetch("middle", "found", "other")
            printer.line("bool less = other < key || (key != key && other == other);")
            printer.line("bool more = other > key || (other != other && key == key);")
            printer.line(f"bool precedes = less || more ? less != {descending} : run < {home};")
            printer.line("if (precedes) low = middle + 1; else high = middle;")
        printer.line("place += low - run;")
    printer.bind(columns, "place")
    printer.store(stage, *printer.destination(stage), "position")
