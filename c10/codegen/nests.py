"""A growing list of stages, kept as simple as it can be while it is built."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from c10.codegen.expressions import cost_of
from c10.codegen.target import Target
from c10.codegen.terms import (
    BOOL,
    INT64,
    Access,
    Stage,
    Term,
    all_of,
    bits_along,
    cast,
    constant,
    index,
    load,
)
from c10.guts.dtype import dtype
from c10.ir.node import Buffer, Number, Value

MAX_FORMULA_TERMS = 24
MAX_COST, MAX_COST_WITH_LOAD = 32, 4


def dense_strides(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple([prod(sizes[axis + 1 :]) for axis in range(len(sizes))])


def access(value: Value, strides: Sequence[int], shift: int = 0) -> Access:
    offset = value.offset // value.dtype.itemsize + shift
    return Access(value.buffer, value.dtype, offset, tuple(strides))


def broadcast_strides(value: Value, shape: Sequence[int]) -> list[int]:
    own = [0 if size == 1 else step for size, step in zip(value.shape, value.strides, strict=True)]
    return [0] * (len(shape) - len(own)) + own


def operand(value: Any, shape: Sequence[int], kind: dtype | None = None) -> Term:
    """A value broadcast to `shape`, or a number as a `kind`."""
    if type(value) is Value:
        return load(access(value, broadcast_strides(value, shape)))
    assert kind is not None
    return Term("number", kind, (), value.index) if type(value) is Number else constant(value, kind)


def within(position: Term, size: int) -> Term:
    return Term("within", BOOL, (position, constant(size, INT64)))


def inside(sizes: Sequence[int], limits: Sequence[tuple[int, Sequence[int], int]]) -> Term:
    """Whether each index, given as (offset, strides, size), lies from 0 up to its size."""
    conditions = []
    for offset, strides, size in limits:
        position = index(offset, strides)
        low, high = position.data.bounds(sizes)
        if low < 0 or high >= size:
            conditions.append(within(position, size))
    return all_of(conditions)


class StageList:
    """A buffer that depends on no memory, as a fill or a range does, or that is a cheap function of
    one other, has a formula: its readers compute it again, and it is usually never stored."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.stages: list[Stage] = []
        self.formulas: dict[Buffer, Stage] = {}
        self.dependants: dict[Buffer, list[Buffer]] = {}  # whose formulas load each buffer
        self.generators: list[Any] = []  # of each draw

    def temporary(self, kind: dtype, shape: Sequence[int]) -> Value:
        return Value.root(None, kind, tuple(shape), dense_strides(shape))

    def assign(self, out: Value, term: Term) -> None:
        self.add("map", out.shape, operand(out, out.shape), [cast(term, out.dtype)])

    def add(
        self, kind: str, sizes: Sequence[int], target: Term, terms: Sequence[Term], reduced: int = 0
    ) -> None:
        """Append a stage, without the axes of size 1 that a fused kernel would have to match."""
        if not prod(sizes):
            return
        written = target.data.buffer
        if kind in ("map", "accumulate", "add", "mul", "maximum", "argmax", "product"):
            target = target._replace(args=self.inlined(target.args, sizes, written))
            terms = self.inlined(terms, sizes, written)
            axes = [(axis, 1) for axis, size in enumerate(sizes) if size != 1]
            if reduced and not bits_along(reduced, axes):
                kind, terms, reduced = "map", [cast(terms[-1], target.dtype)], 0
            stage = Stage(kind, sizes, target, terms, reduced)
            if len(axes) < len(sizes):
                stage = stage.along([sizes[axis] for axis, _ in axes], axes)
        else:
            stage = Stage(kind, sizes, target, terms, reduced)
        self.stages.append(stage)
        for buffer in written, *self.dependants.pop(written, ()):
            self.formulas.pop(buffer, None)
        if _is_formula(stage):
            self.formulas[written] = stage
            for term in stage.loads:
                self.dependants.setdefault(term.data.buffer, []).append(written)

    def inlined(
        self, terms: Sequence[Term], sizes: Sequence[int], written: Buffer | None
    ) -> tuple[Term, ...]:
        def replace(term: Term) -> Term:
            formula = self.formulas.get(term.data.buffer)
            if formula is None or term.args or formula.target.dtype is not term.dtype:
                return term
            # A stage must not find itself reading what it writes, at other places than it writes.
            if any(load.data.buffer is written for load in formula.loads):
                return term
            return _substituted(formula, term.data, sizes) or term

        return tuple([term.rewritten(replace) for term in terms] if self.formulas else terms)


def _is_formula(stage: Stage) -> bool:
    if stage.kind != "map" or stage.target.args or len(set(stage.loads)) > 1:
        return False
    place, terms = stage.target.data, list(stage.operands())
    if any(term.args or term.data.buffer is place.buffer for term in stage.loads):
        return False
    limit = MAX_COST_WITH_LOAD if stage.loads else MAX_COST
    covers = (
        place.bounds(stage.sizes) == (0, stage.count - 1)
        and place.buffer.root.span() == (0, stage.count * place.dtype.itemsize)
        and min(place.strides, default=1) > 0
    )
    return covers and len(terms) <= MAX_FORMULA_TERMS and cost_of(terms) <= limit


def _substituted(formula: Stage, read: Access, sizes: Sequence[int]) -> Term | None:
    """The formula as its reader sees it, or None if its indices are not affine in the reader's."""
    if not any(type(term.data) is Access for term in formula.operands()):
        return formula.terms[0]
    coordinates = []
    for size, stride in zip(formula.sizes, formula.target.data.strides, strict=True):
        steps = [abs(step) // stride % size * (-1 if step < 0 else 1) for step in read.strides]
        coordinate = Access(None, INT64, read.offset // stride % size, tuple(steps))
        low, high = coordinate.bounds(sizes)
        if low < 0 or high >= size:
            return None
        coordinates.append(coordinate)

    def moved(term: Term) -> Term:
        pairs = list(zip(term.data.strides, coordinates, strict=True))
        strides = [sum(s * c.strides[axis] for s, c in pairs) for axis in range(len(sizes))]
        offset = term.data.offset + sum(s * c.offset for s, c in pairs)
        return term._replace(data=term.data._replace(offset=offset, strides=tuple(strides)))

    return formula.terms[0].rewritten(moved)
