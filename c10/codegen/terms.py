"""What kernels are made from: expressions over loop indices, and the loop nests that store them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from c10.guts.dtype import dtype, dtypes
from c10.ir.node import Buffer

BOOL, INT64, FLOAT32, FLOAT64 = (dtypes[name] for name in ("bool", "int64", "float32", "float64"))

# For each axis of a new loop nest: the old axis that it walks, or None, and in steps of how many.
AxisMap = Sequence[tuple[int | None, int]]


def arithmetic_dtype(kind: dtype) -> dtype:
    """The dtype that holds a value in a register: the 16-bit floats compute in float32."""
    return FLOAT32 if kind.is_floating_point and kind.itemsize < 4 else kind


class Access(NamedTuple):
    """Element `offset + sum(strides * indices)` of a buffer; without a buffer, that integer."""

    buffer: Buffer | None
    dtype: dtype
    offset: int
    strides: tuple[int, ...]

    def along(self, axes: AxisMap) -> Access:
        own = self.strides
        strides = tuple([0 if old is None else own[old] * step for old, step in axes])
        return Access(self.buffer, self.dtype, self.offset, strides)

    def bounds(self, sizes: Sequence[int]) -> tuple[int, int]:
        """The least and the greatest element reached."""
        reaches = [(size - 1) * stride for size, stride in zip(sizes, self.strides, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        return low, self.offset + sum(reach for reach in reaches if reach > 0)


class Term(NamedTuple):
    """A value at each point of a loop nest. `op` names an expression, or is one of these:

    "load": the element of the Access in `data`. With `args` (shift, valid), the element `shift`
        further on, or 0 where `valid` is false.
    "index": the integer that the Access in `data` stands for.
    "constant": the number `data[0]`.
    "number": the run's number at position `data`.
    "local": the value of the stage in `data`, which the same thread computes.
    """

    op: str
    dtype: dtype
    args: tuple[Term, ...] = ()
    data: Any = None

    def rewritten(self, change: Callable[[Term], Term]) -> Term:
        """The term with `change` applied to each load and index."""
        term = self
        if self.args:
            args = tuple([arg.rewritten(change) for arg in self.args])
            term = Term(self.op, self.dtype, args, self.data)
        return change(term) if type(self.data) is Access else term

    def walk(self) -> Iterator[Term]:
        yield self
        for arg in self.args:
            yield from arg.walk()


def constant(value: float, kind: dtype) -> Term:
    return Term("constant", kind, (), (value, repr(value)))  # The text tells -0.0 from 0.0.


def index(offset: int, strides: Sequence[int]) -> Term:
    return Term("index", INT64, (), Access(None, INT64, offset, tuple(strides)))


def cast(term: Term, kind: dtype) -> Term:
    return term if term.dtype is kind else Term("cast", kind, (term,))


TRUE, ZERO = constant(True, BOOL), constant(0, INT64)


def all_of(conditions: Sequence[Term]) -> Term:
    found = conditions[0] if conditions else TRUE
    for condition in conditions[1:]:
        found = Term("bitwise_and", BOOL, (found, condition))
    return found


def load(access: Access, shift: Term = ZERO, valid: Term = TRUE) -> Term:
    return Term(
        "load", access.dtype, () if (shift, valid) == (ZERO, TRUE) else (shift, valid), access
    )


class Stage:
    """One loop nest: at each point of `sizes`, `terms[0]` goes to `target`, a "load" term.

    `kind` says how:
    "map": it is stored. "accumulate": it is added atomically.
    "add", "mul", "maximum": the values along the `reduced` axes are combined by that expression.
    "argmax": the position, `terms[1]`, of the first largest value along them is stored.
    "product", "library": the products of the two terms along them are summed, by a tiled kernel or
        by the device's BLAS.
    "scan": running sums along the last axis are stored, starting from `terms[1]`.
    "merge": a pass of a sort; see `c10.codegen.lines`.
    "shuffle": each position swaps with the earlier one that the term names. Only plain C has it.
    "twist": the next numbers of a Mersenne Twister; see `c10.codegen.serial.twister`.
    "rotate": the rows of matrices become orthogonal; see `c10.codegen.serial.jacobi`.

    `reduced` and `span` have a bit for each axis. A stage that is fused into a larger nest spans
    only the axes that it had itself.
    """

    __slots__ = ("kind", "loads", "reduced", "sizes", "span", "target", "terms")

    def __init__(
        self, kind: str, sizes: Sequence[int], target: Term, terms: Sequence[Term], reduced: int = 0
    ) -> None:
        self.kind, self.sizes, self.target, self.terms = kind, tuple(sizes), target, tuple(terms)
        self.reduced, self.span = reduced, (1 << len(sizes)) - 1
        self.loads = [term for term in self.operands() if term.op == "load"]

    def operands(self) -> Iterator[Term]:
        """Every term that has to be computed."""
        for root in (*self.terms, *self.target.args):
            yield from root.walk()

    def accesses(self) -> list[Access]:
        found = [term.data for term in self.operands() if type(term.data) is Access]
        return [self.target.data, *found]

    @property
    def count(self) -> int:
        return prod(self.sizes)

    def along(self, sizes: Sequence[int], axes: AxisMap) -> Stage:
        """The same work in another loop nest."""

        def moved(term: Term) -> Term:
            return Term(term.op, term.dtype, term.args, term.data.along(axes))

        terms = [term.rewritten(moved) for term in self.terms]
        stage = Stage(self.kind, sizes, self.target.rewritten(moved), terms)
        stage.reduced, stage.span = bits_along(self.reduced, axes), bits_along(self.span, axes)
        return stage


def bits_along(bits: int, axes: AxisMap) -> int:
    return sum(1 << new for new, (old, _) in enumerate(axes) if old is not None and bits >> old & 1)


def axes_in(bits: int) -> list[int]:
    return [axis for axis in range(bits.bit_length()) if bits >> axis & 1]


def axes_used(term: Term) -> int:
    """A bit for each axis along which the term's loads and indices move."""
    accesses = [part.data for part in term.walk() if type(part.data) is Access]
    return sum({1 << axis for a in accesses for axis, stride in enumerate(a.strides) if stride})


def arranged(
    stages: Sequence[Stage], classes: Sequence[Sequence[int]]
) -> tuple[list[Stage], list[range]]:
    """The stages with their axes in the order given, and where each class of axes then lies.

    Neighbours in a class become one axis if every access walks them as one.
    """
    old = stages[0].sizes
    all_strides = {access.strides for stage in stages for access in stage.accesses()}
    spans = {stage.span for stage in stages}
    sizes: list[int] = []
    axes: list[int] = []
    places = []
    for members in classes:
        start = len(axes)
        for axis in members:
            if (
                len(axes) > start
                and all(s[axes[-1]] == s[axis] * old[axis] for s in all_strides)
                and all(span >> axes[-1] & 1 == span >> axis & 1 for span in spans)
            ):
                sizes[-1], axes[-1] = sizes[-1] * old[axis], axis
            else:
                sizes.append(old[axis])
                axes.append(axis)
        places.append(range(start, len(axes)))
    if axes == list(range(len(old))):
        return list(stages), places
    return [stage.along(sizes, [(axis, 1) for axis in axes]) for stage in stages], places
