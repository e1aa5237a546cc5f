"""Numbers that stand for sizes, and report every use. See Note [Dynamic axes].

Note [Followed sizes]
C code reads an instance of `int` without calling any of its methods, so a subclass can't tell where
its value goes. A `Followed` is not an int. Ops get its value, and arithmetic on it gives another
`Followed`. Every other use calls one of its methods, which reports a comparison or an *escape*: a
conversion to a plain value, which can't be followed further.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from numbers import Real
from types import FrameType
from typing import Any, NamedTuple

from c10.export.onnx.hollow import TooLarge
from c10.guts.size import Size

# A function that calls one of these may turn a size into text, which is taken to be a message.
_REPORTS = frozenset(["_assert", "_check", "debug", "info", "print", "warn", "warning"])
# Modules that give no size back, and hide no branch.
_TRUSTED = ("c10.autograd.batching.", "c10.nn.", "logging")
MAX_INDEX = 1 << 26  # A larger one may be the length of a list.

Site = tuple[str, int, int]  # a file, a line and an instruction
Place = tuple[Site, int]  # and which time it was reached


class Comparison(NamedTuple):
    gap: float  # the size, less the other side
    outcome: bool | None  # None for a number that only marks sizes worth trying, such as a divisor


class Uses:
    """What one call did with the sizes that it read."""

    def __init__(self) -> None:
        self.comparisons: dict[Place, Comparison] = {}
        self.escapes: dict[Place, Any] = {}  # each value that left as a plain number
        self.has_unwatched_code = False
        self.is_open = True
        self._counts: dict[Site, int] = {}

    def _place(self) -> Place:
        frame = _caller()
        site = frame.f_code.co_filename, frame.f_lineno, frame.f_lasti
        self._counts[site] = count = self._counts.get(site, 0) + 1
        return site, count

    def compare(self, size: Any, other: Any, outcome: bool | None = None) -> None:
        if self.is_open and abs(size) < 1e300 and abs(other) < 1e300:
            gap = size - (other if isinstance(other, int) else float(other))
            self.comparisons[self._place()] = Comparison(gap, outcome)

    def escape(self, value: Any) -> Any:
        if self.is_open and not str(_caller().f_globals.get("__name__")).startswith(_TRUSTED):
            self.escapes[self._place()] = value
        return value

    def followed(self, value: Any) -> Any:
        """A number, or a tuple of them, as what reports its uses here."""
        if type(value) in (tuple, Size):
            return tuple.__new__(type(value), map(self.followed, value))
        is_number = isinstance(value, Real) and type(value) is not bool
        return Followed(value, self) if is_number and self.is_open else value


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def plain(value: Any) -> Any:
    """An op's argument, with numbers in place of those that are followed."""
    kind = type(value)
    if kind is Followed:
        return value._value
    if kind is slice:
        return slice(*plain((value.start, value.stop, value.step)))
    if kind is dict:
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = list(map(plain, value))
        if not all(map(operator.is_, items, value)):
            return items if isinstance(value, list) else tuple.__new__(kind, items)
    return value


class Followed:
    """See Note [Followed sizes]."""

    __slots__ = ("_uses", "_value")

    def __init__(self, value: Any, uses: Uses) -> None:
        self._value, self._uses = value, uses

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(size, int)` holds."""
        return type(self._value)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*plain(args), **plain(kwargs or {}))

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        if self._uses.is_open and self._value > MAX_INDEX:
            raise TooLarge
        return operator.index(self._uses.escape(self._value))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._value, name):
            raise AttributeError(name)
        return getattr(self._uses.escape(self._value), name)

    def __deepcopy__(self, memo: Any = None) -> Followed:
        return self

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self._value), (self._uses.escape(self._value),)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return sys.modules["numpy"].array(self._uses.escape(self._value), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        for item in inputs:
            if type(item) is Followed:
                item._uses.escape(item._value)
        return getattr(ufunc, method)(*plain(inputs), **options)

    def __format__(self, layout: str = "") -> str:
        if _REPORTS.isdisjoint(_caller().f_code.co_names):
            self._uses.escape(self._value)
        return format(self._value, layout)

    __repr__ = __format__


Operation = Callable[..., Any]


def _comparing(compare: Operation) -> Operation:
    def method(self: Followed, other: Any) -> Any:
        if not isinstance(other := plain(other), Real):
            return NotImplemented
        self._uses.compare(self._value, other, outcome := bool(compare(self._value, other)))
        return outcome

    return method


def arithmetic(compute: Operation, mark: Operation | None = None) -> Operation:
    """`compute` on numbers that may be followed, where its result is too.

    `mark` gives a pair of numbers that are equal where the result first changes its course.
    """

    def function(*operands: Any) -> Any:
        uses = next((item._uses for item in operands if type(item) is Followed), None)
        if uses is None:
            return compute(*operands)
        if not all(isinstance(item, Real) for item in operands):
            return NotImplemented
        result = compute(*(numbers := plain(operands)))
        if mark:
            uses.compare(*mark(*numbers))
        return uses.followed(result) if isinstance(result, (Real, tuple)) else uses.escape(result)

    return function


def _escaping(compute: Operation) -> Operation:
    def function(*operands: Any) -> Any:
        if not all(isinstance(item, Real) for item in operands):
            return NotImplemented
        return compute(*[x._uses.escape(x._value) if type(x) is Followed else x for x in operands])

    return function


def _reflected(function: Operation) -> Operation:
    return lambda self, other: function(other, self)


def _divisor(number: Any, divisor: Any) -> tuple[Any, Any]:
    return abs(number), abs(divisor)


def _unit(number: Any, digits: int = 0) -> tuple[Any, Any]:
    return abs(number), 10**-digits


_BINARY = {
    **{name: arithmetic(getattr(operator, name)) for name in ("add", "sub", "mul", "truediv")},
    **{name: arithmetic(getattr(operator, name), _divisor) for name in ("floordiv", "mod")},
    **{name: _escaping(getattr(operator, f"__{name}__")) for name in ("and", "or", "xor")},
    "divmod": arithmetic(divmod, _divisor),
    "pow": arithmetic(operator.pow),
    "lshift": arithmetic(operator.lshift),
    "rshift": arithmetic(operator.rshift, lambda number, bits: (abs(number), 1 << min(bits, 64))),
}
_METHODS = {
    **_BINARY,
    **{f"r{name}": _reflected(function) for name, function in _BINARY.items()},
    **{name: _comparing(getattr(operator, name)) for name in ("lt", "le", "eq", "ne", "gt", "ge")},
    **{name: arithmetic(getattr(operator, name)) for name in ("neg", "pos", "invert")},
    **{f.__name__: arithmetic(f, _unit) for f in (math.floor, math.ceil, math.trunc, round)},  # type: ignore[attr-defined]
    **{f.__name__: _escaping(f) for f in (int, float, complex, hash)},  # type: ignore[attr-defined]
    "abs": arithmetic(abs, lambda number: (number, 0)),
}
for _name, _method in _METHODS.items():
    setattr(Followed, f"__{_name}__", _method)
