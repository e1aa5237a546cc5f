"""One Program for every size, from Programs that were each translated for one size.

They must have the same steps. A constant that differs among them is replaced by ops that compute
it from the sizes of tensors. See Note [Dynamic axes].
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from math import prod
from typing import Any

from c10.export.onnx.formulas import Formula, Series, formula_for
from c10.export.onnx.program import INT64, Program, Step, Unsupported, Wire
from c10.jit.facts import facts_of

Twins = tuple[Any, ...]  # a Wire, or None, from each program


def _are_constants_alike(first: Wire, other: Wire) -> bool:
    if (first.dtype, first.shape) != (other.dtype, other.shape) or other.data is None:
        return False
    if type(first.data) is tuple or type(other.data) is tuple:
        return type(first.data) is type(other.data)
    return facts_of(first.data)[1:] == facts_of(other.data)[1:] or first.data.equal(other.data)


def _form(step: Step, result: Wire) -> Any:
    return (
        step.kind,
        len(step.inputs),
        len(step.outputs),
        step.outputs.index(result),
        *step.attributes,
    )


def aligned(programs: Sequence[Program]) -> list[tuple[Step, ...]]:
    """The steps that correspond, in order. One program may share what another computes twice."""
    makers = {w: at for p in programs for at, step in enumerate(p.steps) for w in step.outputs}
    if len({tuple(len(wire.shape) for wire in p.outputs) for p in programs}) > 1:
        raise Unsupported("its results have other dimensions")
    pending = [(twins, "output") for twins in zip(*[p.outputs for p in programs], strict=True)]
    inputs = set(zip(*[p.inputs for p in programs], strict=True))
    found: dict[tuple[int, ...], tuple[Step, ...]] = {}
    while pending:
        twins, reader = pending.pop()
        if twins in inputs or not any(twins):
            continue
        if all(wire in makers for wire in twins):
            places = tuple(makers[wire] for wire in twins)
            steps = tuple(program.steps[at] for program, at in zip(programs, places, strict=True))
            settings = zip(*[step.attributes.values() for step in steps], strict=True)
            if len(set(map(_form, steps, twins))) > 1 or any(
                len({repr(value) for value in values if value is not None}) > 1
                for values in settings
            ):
                raise Unsupported(f"it computes otherwise, at {steps[0].source}")
            if found.setdefault(places, steps) is steps:
                operands = zip(*[step.inputs for step in steps], strict=True)
                pending += [(operand, steps[0].source) for operand in operands]
        elif not all(twins) or twins[0].data is None or not all(
            _are_constants_alike(twins[0], wire) for wire in twins[1:]
        ):  # fmt: skip
            raise Unsupported(f"it gives {reader} another tensor")
    return [found[places] for places in sorted(found)]


class Merged(Program):
    def __init__(self, programs: Sequence[Program]) -> None:
        super().__init__(programs[0].opset)
        self.wires: dict[Twins, Wire] = {}
        self.sizes: dict[Series, Formula] = {}  # those that the steps so far make known
        self.shapes: dict[Any, list[Series]] = {}  # by Wire
        self.computed: dict[Any, Wire] = {}
        self.inputs = self._results([program.inputs for program in programs])
        self.axes = list(self.sizes)
        for steps in aligned(programs):
            self._add(steps)
        self.outputs = [self.wires[t] for t in zip(*[p.outputs for p in programs], strict=True)]

    def _results(self, rows: Sequence[Sequence[Wire]]) -> list[Wire]:
        results = []
        for twins in zip(*rows, strict=True):
            wire = self.wires[twins] = Wire(twins[0].dtype)
            results.append(wire)
            shapes = [twin.shape for twin in twins]
            if None not in shapes and len(set(map(len, shapes))) == 1:
                self.shapes[wire] = list(zip(*shapes, strict=True))
                for axis, series in enumerate(self.shapes[wire]):
                    if len(set(series)) > 1 and series not in self.sizes:
                        self.sizes[series] = self._size_of(wire, axis)
        return results

    def _size_of(self, wire: Wire, axis: int) -> Formula:
        def size(g: Program) -> Wire:
            if (wire, axis) not in self.computed:
                self.computed[wire, axis] = g.op("Gather", g.op("Shape", wire, to=INT64), axis)
            return self.computed[wire, axis]

        return size

    def _candidates(self, step: Step) -> Iterator[tuple[Series, Formula]]:
        """The known sizes, products of the inputs' or of an operand's, and sums of the inputs'."""
        yield from self.sizes.items()
        groups: list[Any] = []
        for count in (2, 3):
            groups += combinations_with_replacement(self.axes, count)
        for wire in step.inputs:
            known = [series for series in self.shapes.get(wire, ()) if series in self.sizes]
            groups += [group for count in (2, 3, 4) for group in combinations(known, count)]
        joined: list[Any] = [("Mul", prod, group) for group in groups]
        joined += [("Add", sum, pair) for pair in combinations(self.axes, 2)]
        joined += [("Sub", _less, pair) for pair in combinations(self.axes, 2)]
        for kind, join, group in joined:
            if len(set(series := tuple(map(join, zip(*group, strict=True))))) > 1:
                yield series, lambda g, kind=kind, group=group: self._joined(kind, group)  # type: ignore[misc]

    def _joined(self, kind: str, group: Sequence[Series]) -> Wire:
        result = self.sizes[group[0]](self)
        for series in group[1:]:
            result = self.op(kind, result, self.sizes[series](self))
        return result

    def _add(self, steps: Sequence[Step]) -> None:
        operands = list(zip(*[step.inputs for step in steps], strict=True))
        step = steps[0]._replace(inputs=[self.wires.get(twins, twins[0]) for twins in operands])
        self.source = step.source
        for at, (wire, twins) in enumerate(zip(step.inputs, operands, strict=True)):
            if wire and type(wire.data) is tuple and len({repr(t.data) for t in twins}) > 1:
                columns = list(zip(*[twin.data for twin in twins], strict=True))
                step.inputs[at] = self._computed(step, wire, columns)
        settings = [
            pair for twin in steps for pair in twin.attributes.items() if pair[1] is not None
        ]
        outputs = self._results([twin.outputs for twin in steps])
        self.steps.append(step._replace(outputs=outputs, attributes=dict(settings)))

    def _computed(self, step: Step, wire: Wire, columns: list[Any]) -> Wire:
        if step.kind == "Reshape" and wire is step.inputs[1] and not step.attributes:
            columns = self._simplified_shape(step, columns)
        if all(len(set(column)) == 1 for column in columns):
            return self.constant([column[0] for column in columns])
        key = wire.dtype, wire.shape, tuple(columns)
        if key not in self.computed:
            parts = [self._number(step, column, wire.dtype) for column in columns]
            if wire.shape:
                parts = [self.op("Concat", *[self.op("Unsqueeze", p, (0,)) for p in parts], axis=0)]
            self.computed[key] = self.reshape(parts[0], wire.shape) if wire.shape[1:] else parts[0]
        return self.computed[key]

    def _simplified_shape(self, step: Step, columns: list[Series]) -> list[Series]:
        """Reshape keeps a size where it is given 0, and infers one where it is given -1."""
        before, count = self.shapes.get(step.inputs[0], []), len(columns[0])
        varying = [at for at, column in enumerate(columns) if len(set(column)) > 1]
        kept = [at for at in varying if before[at : at + 1] == [columns[at]]]
        inferred = [at for at in varying if at not in kept and columns[at] not in self.axes][-1:]
        inferred = inferred or [at for at in varying if at not in kept][-1:]
        changes = dict.fromkeys(kept, (0,) * count) | dict.fromkeys(inferred, (-1,) * count)
        return [changes.get(at, column) for at, column in enumerate(columns)]

    def _number(self, step: Step, column: Any, kind: Any) -> Wire:
        if len(set(column)) == 1:
            return self.constant(column[0], kind)
        formula = formula_for(column, self._candidates(step))
        if formula is None:
            raise Unsupported(f"a number given to {step.source} depends on them in an unknown way")
        return self.cast(formula(self), kind)


def _less(pair: Sequence[int]) -> int:
    return pair[0] - pair[1]
