"""Find how a number follows from tensors' sizes, given the values of both in several traces."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import partial
from math import isclose, isfinite

from c10.export.onnx.program import FLOAT64, Program, Wire

Series = tuple[int, ...]  # a value for each trace
Formula = Callable[[Program], Wire]  # adds the ops that compute a scalar


def formula_for(
    numbers: Sequence[float], sizes: Iterable[tuple[Series, Formula]]
) -> Formula | None:
    """The simplest formula that gives every one of the numbers from one of the sizes."""
    sizes = list(sizes)
    if not all(map(isfinite, numbers)):
        return None
    is_whole = all(number == int(number) for number in numbers)
    whole = tuple(map(int, numbers))
    fits = (_same, _linear, _quotient, _remainder) if is_whole else ()
    for fit in (*fits, _power):
        for series, size in sizes:
            if found := fit(whole if is_whole else numbers, series, size):  # type: ignore[arg-type]
                # A whole number that is computed in floats may come out just below itself.
                return partial(_rounded, found) if is_whole and fit is _power else found
    return None


def _rounded(formula: Formula, g: Program) -> Wire:
    return g.op("Round", formula(g))


def _line(g: Program, x: Wire, slope: float, intercept: float) -> Wire:
    x = x if slope == 1 else g.op("Mul", x, slope)
    return x if intercept == 0 else g.op("Add", x, intercept)


def _ends(numbers: Sequence[float], series: Series) -> tuple[tuple[int, float], tuple[int, float]]:
    return min(zip(series, numbers, strict=True)), max(zip(series, numbers, strict=True))


def _same(numbers: Series, series: Series, size: Formula) -> Formula | None:
    return size if numbers == series else None


def _linear(numbers: Series, series: Series, size: Formula) -> Formula | None:
    return _quotient(numbers, series, size, 1)


def _quotient(numbers: Series, series: Series, size: Formula, most: int = 1024) -> Formula | None:
    """(a * size + b) // d"""
    (x0, y0), (x1, y1) = _ends(numbers, series)
    rise = Fraction(int(y1 - y0), x1 - x0)
    for limit in (limit for limit in (1, 4, 16, 64, 256, 1024) if limit <= most):
        a, d = rise.limit_denominator(limit).as_integer_ratio()
        gaps = [y * d - a * x for x, y in zip(series, numbers, strict=True)]
        # Every b from the largest gap up to the least plus d - 1 fits, so only one may.
        if a and (b := max(gaps)) == min(gaps) + d - 1:
            return lambda g: _floor_divided(g, _line(g, size(g), a, b), d)
    return None


def _floor_divided(g: Program, x: Wire, d: int) -> Wire:
    return x if d == 1 else g.op("Div", g.op("Sub", x, g.op("Mod", x, d)), d)


def _remainder(numbers: Series, series: Series, size: Formula) -> Formula | None:
    """(b + size) % d, or (b - size) % d"""
    d = max(numbers) + 1
    for sign in (1, -1) if min(numbers) == 0 and max(series) > 4 * d else ():
        b = numbers[0] - sign * series[0]
        if all((b + sign * x) % d == y for x, y in zip(series, numbers, strict=True)):
            return lambda g: g.op("Mod", _line(g, size(g), sign, b), d)
    return None


def _power(numbers: Sequence[float], series: Series, size: Formula) -> Formula | None:
    """(a * size + b) ** p, or its negative, for p of 1, -1, 1/2 or -1/2"""
    for power in (1, -1, 0.5, -0.5):
        sign = -1 if power != 1 and max(numbers) < 0 else 1
        if power != 1 and min(sign * number for number in numbers) <= 0:
            break
        roots = [(sign * number) ** (1 / power) for number in numbers]
        (x0, y0), (x1, y1) = _ends(roots, series)
        a = (y1 - y0) / (x1 - x0)
        b = y0 - a * x0
        pairs = zip(series, roots, strict=True)
        if all(isclose(a * x + b, y, rel_tol=1e-11, abs_tol=abs(a) * 1e-11) for x, y in pairs):
            return lambda g: g.op(
                "Mul", g.op("Pow", _line(g, g.cast(size(g), FLOAT64), a, b), power), sign
            )
    return None
