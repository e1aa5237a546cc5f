"""Matrix products as sums of products over a loop nest."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from c10.codegen.nests import StageList, access, broadcast_strides, operand
from c10.codegen.terms import (
    Stage,
    Term,
    arithmetic_dtype,
    arranged,
    axes_in,
    axes_used,
    constant,
    load,
)
from c10.ir.node import Value

Ints = Sequence[int]
# With fewer rows, columns or terms than this, most of a tile would be empty.
MIN_TILED_SIZE = 8
MIN_TILED_WORK = 1 << 17


def classes_of(stage: Stage) -> list[list[int]]:
    """The axes of a product's batch, rows, columns and sum."""
    left, right = (axes_used(term) & ~stage.reduced for term in stage.terms)
    batch = stage.span & ~(stage.reduced | left ^ right)
    return [axes_in(bits) for bits in (batch, left & ~right, right & ~left, stage.reduced)]


def contract(
    stages: StageList, sizes: Ints, terms: int, target: Term, left: Term, right: Term
) -> None:
    """Sum `left * right` over the last `terms` axes."""
    kept = len(sizes) - terms
    if not prod(sizes[kept:]):
        target = load(target.data._replace(strides=target.data.strides[:kept]))
        stages.add("map", sizes[:kept], target, [constant(0, target.dtype)])
        return
    reduced = (1 << len(sizes)) - (1 << kept)
    classes = classes_of(Stage("product", sizes, target, (left, right), reduced))
    _, *extents = (prod(sizes[axis] for axis in axes) for axes in classes)
    fills_tiles = min(extents) >= MIN_TILED_SIZE and prod(sizes) >= MIN_TILED_WORK
    if fills_tiles or stages.target.threads == 1:  # One thread's tiles have any size.
        stages.add("product", sizes, target, (left, right), reduced)
    else:
        each = Term("mul", arithmetic_dtype(target.dtype), (left, right))
        stages.add("add", sizes, target, [each], reduced)


def _unsqueezed(value: Value, dim: int) -> Value:
    shape, strides = list(value.shape), list(value.strides)
    shape.insert(dim, 1)
    strides.insert(dim, 0)
    return Value(value.buffer, value.dtype, tuple(shape), tuple(strides), value.offset)


def add_matmul(stages: StageList, out: Value, left: Value, right: Value) -> None:
    if len(right.shape) == 1:
        right, out = _unsqueezed(right, 1), _unsqueezed(out, len(out.shape))
    if len(left.shape) == 1:
        left, out = _unsqueezed(left, 0), _unsqueezed(out, len(out.shape) - 1)
    sizes = (*out.shape, left.shape[-1])

    def elements(left: Value, right: Value) -> tuple[Term, Term, Term]:
        *a, a_inner = broadcast_strides(left, out.shape)
        *b, b_inner, b_column = broadcast_strides(right, out.shape)
        return (
            load(access(out, (*broadcast_strides(out, out.shape), 0))),
            load(access(left, (*a, 0, a_inner))),
            load(access(right, (*b, 0, b_column, b_inner))),
        )

    batch, rows = prod(sizes[:-3]), sizes[-3]
    if prod(right.shape[:-2]) == 1:
        batch, rows = 1, batch * rows
    if stages.target.prefers_library(out.dtype, batch, rows, *sizes[-2:]):
        for copies in (False, False), (False, True), (True, False), (True, True):
            sources = left, right
            sides = [
                stages.temporary(side.dtype, side.shape) if is_copied else side
                for side, is_copied in zip(sources, copies, strict=True)
            ]
            if stage := _for_library(sizes, *elements(*sides)):
                for side, source in zip(sides, sources, strict=True):
                    if side is not source:
                        stages.assign(side, operand(source, side.shape))
                stages.add("library", stage.sizes, stage.target, stage.terms, stage.reduced)
                return
    contract(stages, sizes, 1, *elements(left, right))


def _for_library(sizes: Ints, target: Term, left: Term, right: Term) -> Stage | None:
    """The product over exactly (batch, m, n, k), if its matrices are laid out as a BLAS wants."""
    stage = Stage("library", sizes, target, (left, right), 1 << len(sizes) - 1)
    classes = [[axis for axis in axes if sizes[axis] > 1] for axes in classes_of(stage)]
    (stage,), places = arranged([stage], classes)
    if len(places[0]) > 1 or any(len(axes) != 1 for axes in places[1:]):
        return None
    axes = [(place[0] if place else None, 1) for place in places]
    stage = stage.along([1 if old is None else stage.sizes[old] for old, _ in axes], axes)

    def is_matrix(term: Term, first: int, second: int, either_way: bool = True) -> bool:
        strides = term.data.strides
        if strides[second] == 1 and stage.sizes[second] <= strides[first] < 1 << 31:
            return strides[0] >= 0
        return either_way and is_matrix(term, second, first, False)

    fits = is_matrix(stage.terms[0], 1, 3) and is_matrix(stage.terms[1], 2, 3)
    return (
        stage
        if fits and is_matrix(stage.target, 1, 2, False) and max(stage.sizes) < 1 << 31
        else None
    )
