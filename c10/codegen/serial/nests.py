"""Stages for one thread: which products become tiles, and the layout of their operands."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from c10.codegen.nests import StageList, access, dense_strides, inside, within
from c10.codegen.products import classes_of
from c10.codegen.serial.loops import LANES
from c10.codegen.serial.tiles import MIN_TOTALS, vector_length
from c10.codegen.target import Target
from c10.codegen.teams import ceil_div
from c10.codegen.terms import (
    BOOL,
    INT64,
    TRUE,
    ZERO,
    Access,
    Stage,
    Term,
    arithmetic_dtype,
    arranged,
    axes_in,
    cast,
    constant,
    load,
)
from c10.ir.node import Buffer, Value
from c10.ir.plan import window_on


class SerialStages(StageList):
    """A product is a "library" stage, as `tile_call` wants it, or else a plain reduction."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.packed: dict[Buffer, dict[tuple[object, ...], Value]] = {}  # until it is written to

    def add(
        self, kind: str, sizes: Sequence[int], target: Term, terms: Sequence[Term], reduced: int = 0
    ) -> None:
        if kind == "map" and any(
            n > 1 and not s for n, s in zip(sizes, target.data.strides, strict=True)
        ):
            target = target._replace(args=target.args or (ZERO, TRUE))  # so no reader fuses with it
        if kind != "product":
            super().add(kind, sizes, target, terms, reduced)
        elif prod(sizes) and (tiled := self._tiled(Stage(kind, sizes, target, terms, reduced))):
            terms = tiled.terms[0], self._vectors(tiled)
            super().add("library", tiled.sizes, tiled.target, terms, tiled.reduced)
        else:
            each = Term("mul", arithmetic_dtype(target.dtype), tuple(terms))
            super().add("add", sizes, target, [each], reduced)
        self.packed.pop(target.data.buffer, None)

    def scatter_reduce(self, out: Value, dim: int, index: Value, src: Value, reduce: str) -> None:
        """One thread can read and write an element as often as the indices name it."""
        position = cast(load(access(index, index.strides)), INT64)
        size, stride = (out.shape[dim], out.strides[dim]) if out.shape else (1, 0)
        shift = Term("mul", INT64, (position, constant(stride, INT64)))
        strides = [s * (axis != dim) for axis, s in enumerate(out.strides)]
        place = access(out, (*strides, 0)[: len(index.shape)])
        target = load(place, shift, Term("checked", BOOL, (within(position, size),)))
        value = load(access(src, (*src.strides, 0)[: len(index.shape)]))
        op = {"prod": "mul", "amax": "maximum", "amin": "minimum"}[reduce]
        self.add("map", index.shape, target, [Term(op, out.dtype, (target, value))])

    def _tiled(self, stage: Stage) -> Stage | None:
        """The product with the axes and order of terms that cost least, if tiles pay at all."""
        classes = [[axis for axis in axes if stage.sizes[axis] > 1] for axes in classes_of(stage)]
        (stage,), (_, *sides, summed) = arranged([stage], classes)
        if not (summed and stage.target.dtype.is_floating_point):
            return None
        # Costs are in cycles for each element of the result.
        depth = prod(stage.sizes[summed.start :])
        is_dot = all(term.data.strides[-1] == 1 and not term.args for term in stage.terms)
        least, best = depth / 8 + 12 if is_dot and stage.sizes[-1] >= 8 else 2.0 * depth, None
        for side in 0, 1:
            rows = max(sides[1 - side], key=stage.sizes.__getitem__, default=None)
            for columns in () if stage.terms[side].args else sides[side]:
                outer = [a for a in range(summed.start) if a not in (rows, columns)]
                axes = [(axis, 1) for axis in (*outer, rows, columns, *summed)]
                option = stage.along([1 if a is None else stage.sizes[a] for a, _ in axes], axes)
                option.terms = option.terms[1 - side], option.terms[side]
                if (cost := self._cost(option) * depth / option.count) < least:
                    least, best = cost, option
        return best

    def _cost(self, stage: Stage) -> float:
        across = axes_in(stage.reduced)[0] - 1
        rows, columns = stage.sizes[across - 1 : across + 1]
        vectors = max(rows * ceil_div(columns, LANES), MIN_TOTALS)
        cost = stage.count / (rows * columns) * vectors / 2
        is_dense = stage.target.data.strides[across] == 1
        cost += prod(stage.sizes[: across + 1]) / (8 if is_dense else 1)
        place, _, key = self._packing(stage)
        if key and place.buffer.constant is None and key not in self.packed.get(place.buffer, ()):
            cost += prod(key[1]) / (2 if place.strides[across] == 1 else 1)
        return cost

    def _packing(self, stage: Stage) -> tuple[Any, list[int], tuple]:
        """The second term, the axes that it moves along with the columns last, and its window on
        those; or no window if it is laid out as a tile needs."""
        place, across = stage.terms[1].data, axes_in(stage.reduced)[0] - 1
        axes = [axis for axis, s in enumerate(place.strides) if s and axis != across] + [across]
        shape, strides = (tuple([each[a] for a in axes]) for each in (stage.sizes, place.strides))
        is_ready = strides[-1] == 1 and not shape[-1] % vector_length(shape[-1])
        window = place.dtype, shape, strides, place.offset * place.dtype.itemsize
        return place, axes, () if is_ready else window

    def _vectors(self, stage: Stage) -> Term:
        """The second term, from a padded copy if need be. A constant is copied only once, now."""
        place, axes, window = self._packing(stage)
        if not window:
            return stage.terms[1]
        copies = self.packed.setdefault(place.buffer, {})
        if window not in copies:
            kind, (*lead, length), strides, _ = window
            shape = (*lead, length + -length % vector_length(length))
            if place.buffer.constant is None:
                copy = self.temporary(arithmetic_dtype(kind), shape)
                valid = inside(shape, [(0, [0] * len(lead) + [1], length)])
                self.assign(copy, cast(load(place._replace(strides=strides), ZERO, valid), kind))
            else:
                source = window_on(place.buffer.constant, Value(place.buffer, *window))
                padded = source.new_zeros(shape)
                padded[..., :length] = source
                copy = Value.root(None, kind, shape, dense_strides(shape), padded)
            copies[window] = copy
        copy = copies[window]
        steps = dict(zip(axes, copy.strides, strict=True))
        strides = tuple([steps.get(axis, 0) for axis in range(len(stage.sizes))])
        return load(Access(copy.buffer, copy.dtype, 0, strides))
