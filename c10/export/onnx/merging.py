"""One Program for every size, from Programs that were each translated for one size.

They must have the same steps. A constant that differs among them is replaced by ops that compute
it from the sizes of tensors. See Note [Dynamic axes].
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement
from math import prod
from typing import Any

from c10._tensor import Tensor
from c10.export.onnx.formulas import Formula, Series, formula_for
from c10.export.onnx.program import INT64, Program, Step, Unsupported, Wire
from c10.jit.facts import facts_of


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return facts_of(first)[1:] == facts_of(second)[1:] or first.equal(second)


def difference(first: Program, second: Program) -> str | None:
    """The op at which the programs first differ in more than numbers, or None."""
    twins: dict[Any, Any] = {None: None, **dict(zip(first.inputs, second.inputs, strict=True))}

    def are_alike(one: Any, other: Any) -> bool:
        if one is None or other is None or one.data is None:
            return twins.get(one, one) is other
        if (one.dtype, one.shape) != (other.dtype, other.shape) or other.data is None:
            return False
        kinds = type(one.data) is tuple, type(other.data) is tuple
        return all(kinds) or (not any(kinds) and _are_equal(one.data, other.data))

    for one, other in zip(first.steps, second.steps, strict=False):
        settings = zip(one.attributes.values(), other.attributes.values(), strict=True)
        if not (
            (one.kind, len(one.inputs), len(one.outputs), [*one.attributes])
            == (other.kind, len(other.inputs), len(other.outputs), [*other.attributes])
            and all(a == b or a is None or b is None for a, b in settings)
            and all(map(are_alike, one.inputs, other.inputs))
        ):
            return one.source
        twins.update(zip(one.outputs, other.outputs, strict=True))
    ranks = [[len(wire.shape) for wire in program.outputs] for program in (first, second)]
    return None if len(first.steps) == len(second.steps) and ranks[0] == ranks[1] else "output"


class Merged(Program):
    """It has the Wires of the first program, whose sizes must differ from the others' somewhere."""

    def __init__(self, programs: Sequence[Program]) -> None:
        super().__init__(programs[0].opset)
        self.inputs, self.outputs = programs[0].inputs, programs[0].outputs
        self.sizes: dict[Series, Formula] = {}  # those that the steps so far make known
        self.shapes: dict[Wire, list[Series]] = {}
        self.computed: dict[Any, Wire] = {}
        for twins in zip(*[program.inputs for program in programs], strict=True):
            self._note_shape(twins)
        self.axes = list(self.sizes)
        for steps in zip(*[program.steps for program in programs], strict=True):
            self._add(steps)

    def _note_shape(self, twins: Sequence[Wire]) -> None:
        shapes = [wire.shape for wire in twins]
        if None not in shapes and len(set(map(len, shapes))) == 1:
            self.shapes[twins[0]] = list(zip(*shapes, strict=True))
            for axis, series in enumerate(self.shapes[twins[0]]):
                if len(set(series)) > 1 and series not in self.sizes:
                    self.sizes[series] = self._size_of(twins[0], axis)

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
            known = [series for series in self.shapes.get(wire, ()) if series in self.sizes]  # type: ignore[arg-type]
            groups += [group for count in (2, 3, 4) for group in combinations(known, count)]
        joined = [("Mul", prod, group) for group in groups]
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
        first, inputs = steps[0], []
        self.source = first.source
        for twins in zip(*[step.inputs for step in steps], strict=True):
            wire = twins[0]
            is_numbers = wire is not None and type(wire.data) is tuple
            if is_numbers and len({repr(twin.data) for twin in twins}) > 1:
                wire = self._computed(first, wire, list(zip(*[t.data for t in twins], strict=True)))
            inputs.append(wire)
        attributes = {}
        for name in first.attributes:
            known = [step.attributes[name] for step in steps if step.attributes[name] is not None]
            if any(value != known[0] for value in known):
                raise Unsupported(f"the {name} of {first.source} depends on them")
            attributes.update({name: known[0]} if known else {})
        self.steps.append(first._replace(inputs=inputs, attributes=attributes))
        for twins in zip(*[step.outputs for step in steps], strict=True):
            self._note_shape(twins)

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
        before, count = self.shapes.get(step.inputs[0], []), len(columns[0])  # type: ignore[arg-type]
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
