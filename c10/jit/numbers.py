"""Floats that change from call to call, as inputs of a plan.

Note [Numbers that change]
When a recording misses only because some floats have changed, the call is recorded again with a
Tracked in place of each. That is a float which notes on a Tape all that is done with it. Arithmetic
becomes a step to repeat before each replay. Whatever gives something other than a float, such as a
comparison, becomes a guard on its result. An op's argument becomes an `ir.Number`. The result of
`item()` is tracked too, so a function may return it, but any other use pins it to its value.

C code can read a float without calling its methods. So `math` is wrapped meanwhile, nothing is
tracked in a call that can reach other such code (`Reach.hides_numbers`), and the new graph must
have the constants of the old, which shows that c10's own code has derived none from a Tracked.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from itertools import chain
from types import BuiltinFunctionType
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.ir.node import Number
from c10.jit.snapshot import are_alike
from c10.op.dispatch import Op
from c10.op.pointwise import Pointwise
from c10.op.roles import Fill

_SUM = sum  # The built-in name may hold a Lifted.


class NumberFormula(NamedTuple):
    """`function` of the operands is the number at `position`; or, if that is None, `expected`."""

    position: int | None
    function: Callable[..., Any]
    operands: tuple[Any, ...]  # each a Number or a constant
    expected: Any = None

    def compute(self, numbers: list[Any]) -> Any:
        return self.function(*[numbers[o.index] if type(o) is Number else o for o in self.operands])


def evaluate(formulas: Sequence[NumberFormula], numbers: list[Any]) -> bool:
    """Fill in the numbers that are computed, and say whether the guards hold."""
    try:
        for formula in formulas:
            result, position = formula.compute(numbers), formula.position
            if position is None:
                if not are_alike(result, formula.expected):
                    return False
            elif type(result) is type(numbers[position]):
                numbers[position] = result
            else:
                return False
    except (ArithmeticError, ValueError):  # The function itself will raise it, or catch it.
        return False
    return True


def _sum_from(start: Any, *terms: Any) -> Any:
    return _SUM(terms, start)


def _never_raises(function: Any, operands: tuple[Any, ...]) -> bool:
    if function is operator.truediv:
        return type(operands[1]) is not Number
    arithmetic = operator.add, operator.sub, operator.mul, operator.neg, operator.pos
    return function in (*arithmetic, abs, _sum_from)


def _takes_numbers(op: Op) -> bool:
    """Whether the op's float arguments affect nothing but the values that it computes."""
    is_update = bool(op.mutates) and not op.changes_geometry and op.is_built_in
    return is_update or isinstance(op.functional or op, Pointwise) or isinstance(op.role, Fill)


def range_of(value: float) -> int:
    """Ops check their numbers against 0 and 1, and have special cases for those and for NaN."""
    return (value >= 0) + (value > 0) + (value >= 1) + (value > 1) if math.isfinite(value) else -1


class Tape:
    """What one call does with its tracked numbers. See Note [Numbers that change]."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.formulas: list[NumberFormula] = []
        self.inputs: list[int] = []  # the positions of the numbers that the call finds
        self.free_reads: set[int] = set()  # of the results of `item()` that nothing has pinned
        self.is_open, self.has_pins = True, False
        self._reads_behind: list[frozenset[int]] = []  # for each position
        self._arguments: dict[int, tuple[Tracked, float]] = {}  # by the plain float's id
        self._unclaimed: dict[int, Tracked] = {}
        self._numbers: dict[int, Number] = {}  # by position

    def _add(self, value: Any, reads: frozenset[int]) -> Tracked:
        tracked = float.__new__(Tracked, value)
        tracked.tape, tracked.index = self, len(self.values)
        self.values.append(value)
        self._reads_behind.append(reads)
        return tracked

    def add_input(self, value: float) -> Tracked:
        self.inputs.append(len(self.values))
        return self._add(value, frozenset())

    def add_read(self, value: float) -> Tracked:
        self.free_reads.add(len(self.values))
        return self._add(value, frozenset([len(self.values)]))

    def owns(self, value: Any) -> bool:
        return type(value) is Tracked and value.tape is self

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """`function` of the values, noted as a formula if its result is a float, else a guard."""
        values = [plain(operand) for operand in operands]
        if not self.is_open:
            return function(*values)
        positions = [operand.index for operand in operands if self.owns(operand)]
        try:
            result = function(*values)
        except Exception:
            self._pin(positions)
            raise
        if not all(isinstance(value, (int, float, str)) for value in values):
            self._pin(positions)  # The other operand may be mutable.
            return result
        given = tuple(Number(o.index) if self.owns(o) else plain(o) for o in operands)
        reads = frozenset().union(*[self._reads_behind[at] for at in positions])
        if isinstance(result, float):
            if not _never_raises(function, given):  # as it would after the replay, too late
                self.free_reads -= reads
            self.formulas.append(NumberFormula(len(self.values), function, given))
            return self._add(result, reads)
        self.free_reads -= reads
        self.formulas.append(NumberFormula(None, function, given, result))
        return result

    def _pin(self, positions: Sequence[int]) -> None:
        for at in positions if self.is_open else ():
            self.free_reads -= self._reads_behind[at]
            self.has_pins = True
            self.formulas.append(NumberFormula(None, float, (Number(at),), float(self.values[at])))

    def pin(self, tracked: Tracked) -> Any:
        """Its value, which the recording assumes from now on."""
        self._pin([tracked.index])
        return self.values[tracked.index]

    def pin_all(self) -> None:
        self._pin([*self.inputs, *self.free_reads])

    def offer(self, tracked: Tracked, argument: float) -> None:
        """An op has been given `tracked`, and has made the plain float `argument` of it."""
        self._arguments[id(argument)] = tracked, argument
        self._unclaimed[id(argument)] = tracked

    def claim(self, args: tuple[Any, ...], op: Op | None) -> tuple[Any, ...]:
        """The arguments of the next op to be dispatched, with a Number for each that is tracked.

        A number that has been offered but does not arrive here was used up in some other way.
        """
        claimed, takes_numbers = [], op is not None and _takes_numbers(op)
        for arg in args:
            if takes_numbers and id(arg) in self._arguments:
                self._unclaimed.pop(id(arg), None)
                arg = self._number(self._arguments[id(arg)][0])
            elif id(arg) in self._arguments:
                self.pin(self._arguments[id(arg)][0])
            claimed.append(self.pinned(arg))
        self._pin([tracked.index for tracked in self._unclaimed.values()])
        self._unclaimed.clear()
        return tuple(claimed)

    def pinned(self, value: Any) -> Any:
        """The value, or the sequence, with each Tracked pinned and made plain."""
        if type(value) in (tuple, list):
            return type(value)(map(self.pinned, value))
        return self.pin(value) if self.owns(value) else value

    def _number(self, tracked: Tracked) -> Number:
        if tracked.index not in self._numbers:
            self.apply(range_of, tracked)
            is_float = type(plain(tracked)) is float
            self._numbers[tracked.index] = Number(
                tracked.index if is_float else self.apply(float, tracked).index
            )
        return self._numbers[tracked.index]

    def close(self) -> tuple[list[NumberFormula], list[NumberFormula]]:
        """The formulas to evaluate before a replay, and those that wait for its `item()`s."""
        self.is_open = False
        early: list[NumberFormula] = []
        late: list[NumberFormula] = []
        for formula in self.formulas:
            at = formula.position
            is_late = at is not None and self._reads_behind[at] & self.free_reads
            (late if is_late else early).append(formula)
        return early, late


class Tracked(float):
    """A float that notes its uses on a tape. Once that is closed, it is as good as its value."""

    __slots__ = ("index", "tape")
    index: int
    tape: Tape

    def __float__(self) -> float:
        return float(self.tape.pin(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(plain(self), name):
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(self.tape.pin(self), name)  # The value is a NumPy scalar.

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(plain(self)), (float(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs:
            return self.tape.apply(ufunc, *inputs)
        return getattr(ufunc, method)(*self.tape.pinned(inputs), **kwargs)


def plain(value: Any) -> Any:
    return value.tape.values[value.index] if type(value) is Tracked else value


def _method(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(self: Tracked, *others: Any) -> Any:
        if others and isinstance(others[0], Tensor):
            return NotImplemented
        return self.tape.apply(function, *((*others, self) if is_reflected else (self, *others)))

    return method


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "divmod"]:
    _function = divmod if _name == "divmod" else getattr(operator, _name)
    setattr(Tracked, f"__{_name}__", _method(_function))
    setattr(Tracked, f"__r{_name}__", _method(_function, True))
for _function in (
    *(getattr(operator, name) for name in ["lt", "le", "eq", "ne", "gt", "ge", "neg", "pos"]),
    *(abs, bool, int, round, hash, format, repr, str, math.floor, math.ceil, math.trunc),
):
    setattr(Tracked, f"__{_function.__name__}__", _method(_function))
for _name in ("as_integer_ratio", "conjugate", "hex", "is_integer"):
    setattr(Tracked, _name, _method(operator.methodcaller(_name)))
Tracked.real = property(_method(operator.attrgetter("real")))  # type: ignore[assignment]


def needs_lifting(value: Any) -> bool:
    """From 3.12 on, `sum` compensates for rounding, but not that of a subclass of float."""
    if value is _SUM:
        return sys.version_info >= (3, 12)
    return type(value) is BuiltinFunctionType and value.__module__ == "math"


class Lifted:
    """A function of `math`, or `sum`, that takes tracked numbers."""

    def __init__(self, function: Callable[..., Any], tape: Tape) -> None:
        self.function, self.tape = function, tape

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.function is _SUM:
            return self._sum(*args, **kwargs)
        if not kwargs and any(map(self.tape.owns, args)):
            return self.tape.apply(self.function, *args)
        if any(not isinstance(arg, (int, float, tuple, list)) for arg in args):
            self.tape.pin_all()  # It may be an iterator that gives some.
        args, values = self.tape.pinned((args, list(kwargs.values())))
        return self.function(*args, **dict(zip(kwargs, values, strict=True)))

    def _sum(self, terms: Any, /, start: Any = 0) -> Any:
        """The leading numbers are summed in one step. Later terms are taken one at a time."""
        numbers, rest = [], chain([start], terms)
        for term in rest:
            if type(term) not in (bool, int, float, Tracked):
                rest = chain([term], rest)
                break
            numbers.append(term)
        if any(map(self.tape.owns, numbers)):
            return _SUM(rest, self.tape.apply(_sum_from, *numbers))
        return _SUM(rest, _sum_from(*numbers) if numbers else next(rest))
