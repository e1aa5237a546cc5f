"""The body of a C function for one group, with gaps for its numbers."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import isfinite
from typing import Any, NamedTuple

from c10.codegen.expressions import EXPRESSIONS
from c10.codegen.printer import Printer, as_field, c_type, stored_type
from c10.codegen.serial.dialect import spelled
from c10.codegen.target import Target
from c10.codegen.terms import BOOL, Stage, Term, arithmetic_dtype
from c10.guts.dtype import dtype
from c10.ir.node import Buffer

ERROR_NAMES = {1: "BAD_INDEX", 2: "DIVISION_BY_ZERO", 3: "BAD_VALUE", 4: "FAILED_GUARD"}
_DEFINITION = re.compile(r" *\w+ (\w+) = [^;]*;")
_NAME = re.compile(r"\b[a-z]+\d+\b")


class Pointer(NamedTuple):
    buffer: Buffer
    kind: str  # the C type
    offset: int  # in elements, from the buffer's root
    is_written: bool = False


class Template(NamedTuple):
    """What the calls of one function share. `@3` in the body stands for a call's fourth number."""

    title: str
    parameters: tuple[str, ...]
    body: str
    kinds: tuple[str, ...]  # of the numbers

    @property
    def can_fail(self) -> bool:
        return "error = " in self.body


class Call(NamedTuple):
    template: Template
    pointers: list[Pointer]
    numbers: list[tuple[str, bytes]]  # the C type and the bits of each


def literal(value: Any, kind: str) -> str:
    """A number that the C type `kind` holds, in as few digits as will give it back."""
    if kind not in ("float", "double"):
        return "INT64_MIN" if value == -1 << 63 else f"{value}{'u' * (value >= 1 << 63)}"
    if not isfinite(value):
        return "NAN" if value != value else "INFINITY" if value > 0 else "-INFINITY"
    if kind == "double":
        return repr(value)
    short = float(f"{value:.7g}")
    is_enough = abs(short) < 3.4e38 and struct.pack("f", short) == struct.pack("f", value)
    return f"{short if is_enough else float(f'{value:.9g}')!r}f"


class LoopPrinter(Printer):
    """Each axis has a loop of its own, and sizes and strides are literals."""

    def __init__(self, target: Target, stages: Sequence[Stage]) -> None:
        super().__init__(target, stages)
        self.stages = stages
        self.places: dict[tuple[Buffer, str, int], str] = {}
        self.stored: set[str] = set()
        self.literals: list[tuple[str, bytes]] = []

    # Loops

    def at(self, axis: int, position: str) -> None:
        self.bind(range(axis, axis + 1), position)

    @contextmanager
    def counting(self, name: str, end: Any, step: int = 1, mark: str = "") -> Iterator[None]:
        advance = f"{name}++" if step == 1 else f"{name} += {step}"
        with self.block(f"{mark}for ({self.index} {name} = 0; {name} < {end}; {advance})"):
            yield

    @contextmanager
    def loops(self, axes: Sequence[int], is_vector: bool = True) -> Iterator[None]:
        """Visit every point of the axes, the last one fastest."""
        with ExitStack() as stack:
            for axis in axes:
                is_marked = is_vector and axis == axes[-1] and self.sizes[axis] in (4, 8, 16)
                name = f"k{axis}"
                stack.enter_context(self.counting(name, self.sizes[axis], 1, "LANES " * is_marked))
                self.at(axis, name)
            yield

    @contextmanager
    def lanes(self, axis: int, start: str, count: int, mark: str = "LANES ") -> Iterator[None]:
        """Visit `count` positions of an axis, as `lane`. See Note [Lanes]."""
        with self.counting("lane", count, 1, mark):
            self.at(axis, "lane" if start == "0" else f"({start} + lane)")
            yield

    def strips(self, axis: int, width: int) -> Iterator[tuple[str, int]]:
        """Cut an axis up. Gives the start and length of the whole strips, then of the rest."""
        rest = self.sizes[axis] % width
        whole = self.sizes[axis] - rest
        if whole > width:
            with self.counting(f"k{axis}", whole, width):
                yield f"k{axis}", width
        for start, count in (0, width * (whole == width)), (whole, rest):
            if count:
                with self.scope():
                    yield str(start), count

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Terms that are computed inside are forgotten after. Names are unique, so no braces."""
        outer = self.scopes[-1].copy()
        yield
        self.scopes[-1] = outer

    def offset(self, strides: tuple[int, ...]) -> str:
        steps = [(self.recall(("axis", axis))[1], s) for axis, s in enumerate(strides) if s]
        parts = [name if s == 1 else f"{name} * {s}" for name, s in steps if name != "0"]
        return " + ".join(parts) or "0"

    # Terms

    def argument(self, value: Any, kind: str | None = None, key: Any = None) -> str:
        if key is None or key not in self.known:
            kind = kind or self.index
            self.known[key] = f"@{len(self.literals)}"
            self.literals.append((kind, as_field(value, kind)))
        return self.known[key]

    def pointer(self, buffer: Buffer, kind: str, offset: int = 0) -> str:
        return self.places.setdefault((buffer, kind, offset), f"p{len(self.places)}")

    def place(self, term: Term) -> tuple[str, str, str]:
        access = term.data
        shift, valid = map(self.value, term.args) if term.args else ("0", "1")
        # Padding starts before its tensor, and C allows no pointer outside an object.
        start = access.offset
        if term.args:
            low, high = access.buffer.root.span()
            start *= low <= start * access.dtype.itemsize < high
        parts = self.offset(access.strides), str(access.offset - start), shift
        at = " + ".join(part for part in parts if part not in ("0", "((i64)0)")) or "0"
        return self.pointer(access.buffer, stored_type(access.dtype), start), at, valid

    def expression(self, op: str, kind: dtype, *operands: str) -> str:
        return spelled(super().expression(op, kind, *operands), c_type(kind), True)

    def failure(self, code: int) -> str:
        return f"(error = {ERROR_NAMES[code]}, 0)"

    def _compute(self, term: Term) -> str:
        kind = term.dtype
        if term.op == "pow" and kind.is_floating_point and term.args[1].op == "constant":
            base, power = term.args[0], term.args[1].data[0]
            if power in (2, 3):  # A call of pow would stop the loop being vectorised.
                square = Term("mul", arithmetic_dtype(kind), (base, base))
                return self.value(Term("mul", kind, (base, base if power == 2 else square)))
        if term.op == "constant" and kind.is_floating_point and arithmetic_dtype(kind) is kind:
            return self.argument(term.data[0], c_type(kind), term)
        return super()._compute(term)

    def _cast(self, text: str, source: dtype, kind: dtype) -> str:
        if source.is_floating_point and not kind.is_floating_point and kind is not BOOL:
            return f"to_integer{'f' * (c_type(source) == 'float')}({text})"
        return super()._cast(text, source, kind)

    # Stores

    def line(self, text: str) -> None:
        super().line(text.replace("if (1 && ", "if (").removeprefix("if (1) "))

    def store(self, stage: Stage, pointer: str, at: str, valid: str, value: str) -> None:
        self.stored.add(pointer)
        valid = valid.replace("((u8)1)", "1")
        if stage.kind == "accumulate":
            kind = stage.target.dtype
            total = self.expression("add", kind, f"{pointer}[{at}]", value)
            self.line(f"if ({valid}) {pointer}[{at}] = {total};")
        else:
            super().store(stage, pointer, at, valid, value)

    def put(self, stage: Stage, value: str) -> None:
        self.store(stage, *self.destination(stage), value)

    def call(self, title: str = "") -> Call:
        """The function, without the values and pointers that it turned out not to need."""
        lines, used = [], set[str]()
        for line in reversed(self.lines):
            definition = _DEFINITION.fullmatch(line)
            if definition and _NAME.fullmatch(definition[1]) and definition[1] not in used:
                if "error = " not in line:
                    continue
                line += f" (void){definition[1]};"
            lines.append(line)
            used.update(_NAME.findall(line))
        pointers, parameters = [], []
        written = [buffer for buffer, _, _ in self.places if buffer in self.written]
        for (buffer, kind, offset), name in self.places.items():
            if name in used:
                pointers.append(Pointer(buffer, kind, offset, name in self.stored))
                alone = "restrict " * (written.count(buffer) < 2)
                parameters.append(f"{'const ' * (name not in self.stored)}{kind}* {alone}{name}")
        body, kinds = "\n".join(reversed(lines)), tuple([kind for kind, _ in self.literals])
        template = Template(title or self._title(), tuple(parameters), body, kinds)
        return Call(template, pointers, self.literals)

    def _title(self) -> str:
        """The costliest of what it computes."""
        looped = [stage for stage in self.stages if stage.span] or self.stages
        ops = {t.op: None for s in looped for t in s.operands() if t.op in EXPRESSIONS}
        folds = [
            {"add": "sum", "mul": "prod"}.get(s.kind, s.kind) for s in self.stages if s.reduced
        ]
        names = sorted(ops, key=lambda op: -EXPRESSIONS[op].cost)[: 2 - bool(folds)] + folds[:1]
        return "_".join(names) or "copy"
