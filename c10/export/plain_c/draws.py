"""Random streams that lie in the state, and the stages that draw from them.

Each has a `place` in the state with its `initial` contents, and `advance` updates that at the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import pi, prod
from typing import Any

from c10._tensor import Tensor
from c10.codegen.draws import drawn
from c10.codegen.lines import add_scan
from c10.codegen.nests import StageList, access, dense_strides, operand
from c10.codegen.serial.twister import STATE_WORDS, state_words
from c10.codegen.terms import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    Term,
    arithmetic_dtype,
    cast,
    constant,
    index,
    load,
)
from c10.guts.dtype import dtype, dtypes
from c10.ir.node import Value
from c10.op import ops

INT32 = dtypes["int32"]
GIVEN_LAWS = ("normal", "uniform", "remainder", "category")  # The others reject numbers.
GROUP = 16  # PyTorch makes normal numbers in groups of this many, if there are that many.


def is_twister(place: Value) -> bool:
    return place.numel == STATE_WORDS


def _term(op: str, *operands: Any) -> Term:
    """An expression in the dtype of its first operand, which numbers are given too."""
    kind = operands[0].dtype
    return Term(op, kind, tuple(x if type(x) is Term else constant(x, kind) for x in operands))


class Threefry:
    """A seed and a count of draws. See Note [Random streams]."""

    def __init__(self, stages: StageList, state: Tensor) -> None:
        self.stages, self.count = stages, 0
        self.place, self.initial = stages.temporary(INT64, [2]), state[:16].view(INT64)

    def draw(self, out: Value, name: str, first: Any, second: Any) -> None:
        stages = self.stages
        seed, count = (load(access(self.place, [0] * len(out.shape), at)) for at in (0, 1))
        source = seed, _term("add", count, self.count), index(0, dense_strides(out.shape))
        self.count += 1
        if name == "permutation":
            order, other = stages.temporary(INT64, out.shape), (*source, index(1, [1]))
            target = operand(order, out.shape)
            stages.add("shuffle", out.shape, target, [Term("below", INT64, other)])
            stages.assign(out, target)
        elif out.numel:
            stages.assign(out, drawn(out.dtype, name, first, second, source))

    def advance(self) -> None:
        count = load(access(self.place, (), 1))
        self.stages.add("map", (), count, [_term("add", count, self.count)])


class Twister:
    """It uses the words that the CPU's kernels would. See Note [PyTorch's streams]."""

    def __init__(self, stages: StageList, state: Tensor) -> None:
        self.stages = stages
        self.place = self.latest = stages.temporary(INT32, [STATE_WORDS])
        self.initial = ops.tensor(state_words(bytes(state.tolist())), device="cpu").to(INT32)

    def _taken(self, law: str, kind: dtype, shape: Sequence[int], *given: Term) -> Value:
        earlier = load(access(self.latest, [0] * len(shape)))
        room = self.stages.temporary(INT32, [STATE_WORDS + prod(shape) * kind.itemsize // 4])
        self.latest = Value(room.buffer, INT32, (STATE_WORDS,), (1,))
        found = Value(room.buffer, kind, tuple(shape), dense_strides(shape), 4 * STATE_WORDS)
        self.stages.add("twist", shape, operand(found, shape), [Term(law, kind, (earlier, *given))])
        return found

    def _each(self, law: str, kind: dtype, out: Value, *given: Term) -> Term:
        return operand(self._taken(law, kind, out.shape, *given), out.shape)

    def _fractions(self, kind: dtype, shape: Sequence[int]) -> Value:
        return self._taken("fraction" if kind is FLOAT64 else "short fraction", kind, shape)

    def draw(self, out: Value, name: str, first: Any, second: Any) -> None:
        real = arithmetic_dtype(out.dtype)
        if not out.numel:
            return
        if name == "uniform":
            low, high = ops.tensor([first, second], dtype=real, device="cpu").tolist()
            fraction = operand(self._fractions(real, out.shape), out.shape)
            value = cast(_term("multiply_add", fraction, high - low, low), out.dtype)
            is_below = _term("lt", value, second)._replace(dtype=BOOL)
            value = Term("where", out.dtype, (is_below, value, constant(low, out.dtype)))
        elif name == "bernoulli":
            succeeds = _term("lt", self._each("fraction", FLOAT64, out), first)._replace(dtype=BOOL)
            if not real.is_floating_point:
                real, second = BOOL, second != 0
            value = Term("where", real, (succeeds, constant(second, real), constant(0, real)))
        elif name == "exponential":
            wait = _term("mul", _log_of_rest(self._each("fraction", FLOAT64, out)), -1 / first)
            value = cast(wait, real)
        elif name == "normal" and out.numel < GROUP:
            spread = _term("mul", self._each("paired normal", FLOAT64, out), second)
            value = cast(_term("add", spread, first), real)
        elif name == "normal":
            value = _term("multiply_add", self._normal_groups(out), second, first)
        elif name == "permutation":
            value = self._each(name, INT64, out)
        else:
            span = (second - first + 1) % (1 << 64)
            value = self._each("integer", INT64, out, constant(span, INT64))
            value = _term("add", value, first) if span else value
        self.stages.assign(out, value)

    def _normal_groups(self, out: Value) -> Term:
        """Each group pairs its halves. A last one, drawn anew, covers what the others leave."""
        real, count, half = arithmetic_dtype(out.dtype), out.numel, GROUP // 2
        wasted = count % GROUP * (real is out.dtype)  # as PyTorch does
        whole, normal = count - count % GROUP, self.stages.temporary(real, out.shape)
        fractions = self._fractions(real, [whole + wasted + GROUP * (whole < count)])
        last = [(whole + wasted, count - GROUP, 1)] * (whole < count)
        for source, start, groups in (0, 0, whole // GROUP), *last:
            length, turn = (load(access(fractions, (GROUP, 1), source + at)) for at in (0, half))
            radius = _term("sqrt", _term("mul", _log_of_rest(length), -2))
            for wave, at in ("cos", start), ("sin", start + half):
                value = _term("mul", radius, _term(wave, _term("mul", turn, 2 * pi)))
                target = load(access(normal, (GROUP, 1), at))
                self.stages.add("map", (groups, half), target, [value])
        return operand(normal, out.shape)

    def draw_given(self, out: Value, law: str, first: Value, second: Value) -> None:
        if not out.numel:
            return
        if law == "category":
            self._choose(out, first)
            return
        a, b = (cast(operand(value, out.shape), FLOAT64) for value in (first, second))
        if law == "normal":
            value = _term("add", _term("mul", self._each("paired normal", FLOAT64, out), b), a)
        elif law == "uniform":
            value = self._each("fraction if", FLOAT64, out, cast(a, BOOL))
        else:
            value = _term("remainder", self._each("one word", FLOAT64, out), a)
        self.stages.assign(out, value)

    def _choose(self, out: Value, weights: Value) -> None:
        """Count the running sums, but for the last, whose share is at most each fraction."""
        stages, (*rows, count) = self.stages, weights.shape
        kind = FLOAT64 if weights.dtype is FLOAT64 else FLOAT32
        fractions = self._fractions(FLOAT64, out.shape)
        if count == 1:
            stages.assign(out, constant(0, INT64))
            return
        wide, sums = (stages.temporary(kind, weights.shape) for _ in range(2))
        stages.assign(wide, operand(weights, weights.shape))
        add_scan(stages, sums, wide, len(rows))
        total = load(access(sums, (*sums.strides[:-1], 0, 0), count - 1))
        share = _term("div", load(access(sums, (*sums.strides[:-1], 0, 1))), total)
        fraction = load(access(fractions, (*fractions.strides, 0)))
        is_passed = cast(Term("le", BOOL, (cast(share, FLOAT64), fraction)), INT64)
        target = load(access(out, (*out.strides, 0)))
        stages.add("add", (*out.shape, count - 1), target, [is_passed], 1 << len(out.shape))

    def advance(self) -> None:
        if self.latest is not self.place:
            self.stages.assign(self.place, operand(self.latest, self.place.shape))


def _log_of_rest(fraction: Term) -> Term:
    return _term("log", Term("sub", fraction.dtype, (constant(1, fraction.dtype), fraction)))
