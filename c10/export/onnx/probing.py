"""Trace a function at many sizes, to find one ONNX program that suits them all.

Note [Dynamic axes]
A size reaches an op as a plain int, so one trace can't tell `x.shape[0]` from a constant. The
function is traced again at other sizes, called *probes*, on tensors without memory. Each set of
axes that can change together is taken from 1 to `LARGEST`, and further sizes are chosen so that
every comparison of a size comes out both ways. See Note [Followed sizes].

All probes must translate to the same steps, and a formula must give each number that differs among
them. Otherwise the export is refused. The exception is a size of 1, at which models often skip a
mask or a copy: there it is enough that the model gives the function's results.

Probes speak for the sizes between them only if no branch can hide there. So the export is also
refused if a number that depends on the axes escapes, or if the gap between the sides of a
comparison rises and falls as an axis grows, as that of `n % 1000 == 777` does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations, pairwise
from math import ceil, gcd, prod
from typing import Any, NamedTuple

from c10.export.errors import ExportError
from c10.export.onnx.hollow import TooLarge
from c10.export.onnx.merging import Merged, aligned
from c10.export.onnx.program import Program, Unsupported
from c10.export.onnx.sizes import Place, Uses
from c10.export.onnx.watching import LARGEST

LADDER = (1, 2, 3, 4, 5, 7, 8, 15, 16, 33, 64, 127, 360, 1024, 4099, 65536, LARGEST)
MAX_PROBES = 600
MAX_SIZE = 1 << 57  # No processor addresses more bytes.
MAX_TIED = 6  # the most axes of one size among which every subset is tried

Point = tuple[int, ...]  # a size for each dynamic axis
Gaps = list[tuple[int, float]]  # of one comparison, by rising size


class _Probe(NamedTuple):
    program: Program | None  # None where the function raises, or differs at a size of 1
    uses: Uses
    error: BaseException | None

    @property
    def path(self) -> frozenset[Any]:
        """How the comparisons in its code came out."""
        pairs = self.uses.comparisons.items()
        return frozenset((site, c.outcome) for (site, _), c in pairs if c.outcome is not None)


Line = dict[int, _Probe]  # the probes along one group of axes, by its size


class Prober:
    """`translate(point, uses)` traces the function. See Note [Dynamic axes].

    Unless `strict`, it trusts the probes where it can't rule out a branch between them.
    """

    def __init__(
        self,
        names: list[str],
        example: Point,
        translate: Callable[[Point, Uses | None], Program],
        strict: bool,
    ) -> None:
        self.names, self.translate, self.strict = names, translate, strict
        self.probes: dict[Point, _Probe] = {}
        self.lines: dict[Point, Line] = {}  # by a point with zeros for the axes that move
        self.special: dict[Point, Program | None] = {}  # where the results are to be compared
        self.escapes: dict[Place, Any] = {}
        self.first: Program | None = None
        self.base = tuple(size if size > 1 else 2 for size in example)
        if (error := self.probe(self.base).error) is not None:
            raise Unsupported(f"at {self.text(self.base)} it raises {error!r}") from error
        groups = list(self._groups())
        for group in groups:
            self._climb(group, self.base)
        for at, name in enumerate(names):
            if len({point[at] for point, probe in self.probes.items() if probe.program}) < 4:
                errors = (p.error for point, p in self.probes.items() if point[at] > self.base[at])
                cause = next(filter(None, errors), None)
                raise Unsupported(f"it raises {cause!r} at other sizes of {name!r}") from cause
        if len(groups) > 1:
            for factors in ([1, 1, 1], [2, 3, 5], [7, 3, 2], [4, 4, 4]):
                point = self.base
                for at, group in enumerate(groups):
                    size = factors[at % 3] * (1 if factors[0] == 1 else self.base[group[0]])
                    point = self._moved(point, group, size)
                self.probe(point)
            self._climb(tuple(range(len(names))), self.base)
            self._follow_branches(groups)
        for line in self.lines.values():
            self._check_reach(line)
            if strict:
                _check_course(line)

    def _follow_branches(self, groups: list[tuple[int, ...]]) -> None:
        """In `b == 7 and n > 9`, only a probe with one size moved reaches the second outcome."""
        seen = {self.probes[self.base].path}
        while origins := [point for point, probe in self.probes.items() if probe.path not in seen]:
            seen.add(self.probes[origins[0]].path)
            for group in groups:
                self._climb(group, origins[0], (1, *LADDER[1::4], LARGEST))

    def text(self, point: Point) -> str:
        return ", ".join(f"{name}={size}" for name, size in zip(self.names, point, strict=True))

    @staticmethod
    def _moved(point: Point, group: tuple[int, ...], size: int) -> Point:
        return tuple(size if at in group else other for at, other in enumerate(point))

    def _groups(self) -> Iterator[tuple[int, ...]]:
        """The smallest sets of axes that can change: one, or several that must be equal."""
        for size in dict.fromkeys(self.base):
            left = [at for at, other in enumerate(self.base) if other == size]
            for count in range(1, len(left) + 1) if len(left) <= MAX_TIED else (1, len(left)):
                for group in combinations(left, count):
                    points = (
                        self._moved(self.base, group, n) for n in (size * 2, max(size // 2, 2))
                    )
                    if set(group) <= set(left) and any(
                        point != self.base and self.probe(point).program for point in points
                    ):
                        left = [at for at in left if at not in group]
                        yield group
            yield from ((at,) for at in left)

    def probe(self, point: Point) -> _Probe:
        if point in self.probes:
            return self.probes[point]
        if len(self.probes) == MAX_PROBES:
            raise Unsupported("it compares them with too many numbers")
        uses, program, error = Uses(), None, None
        try:
            program = self._translated(point, uses)
            self.first = self.first or program
            aligned([self.first, program])
        except (Unsupported, ExportError) as reason:
            if 1 not in point or not self._is_checked(point, program):
                where = f"at {self.text(point)}, unlike at {self.text(self.base)}, "
                raise Unsupported(f"{where if self.first else ''}{reason}") from reason
            self._check_escapes(uses, program)
            program = None
        except (Exception, TooLarge) as raised:  # No result is wrong at such a size.
            error = raised
        else:
            self._check_escapes(uses, program)
        self.probes[point] = _Probe(program, uses, error)
        return self.probes[point]

    def _translated(self, point: Point, uses: Uses) -> Program:
        try:
            return self.translate(point, uses)
        except TypeError as error:
            program = self.translate(point, None)  # raises if the function does with plain sizes
            if self.strict:
                raise Unsupported(_unfollowed(f"it needs a size as an int ({error})")) from error
            return program

    def _check_escapes(self, uses: Uses, program: Program | None) -> None:
        if not self.strict:
            return
        if uses.has_unwatched_code:
            raise Unsupported(_unfollowed("it runs a hook or a custom Function's backward"))
        for place, value in uses.escapes.items():
            if (earlier := self.escapes.setdefault(place, value)) != value and earlier == earlier:
                cause = "makes a plain value of one, as int(), range() and a dict's key do"
                raise Unsupported(_unfollowed(f"{_where(place)} {cause}"))
        if program and self.first and program.reads != self.first.reads:
            raise Unsupported(_unfollowed("it reads the values of a tensor that depends on them"))

    def _is_checked(self, point: Point, program: Program | None) -> bool:
        """Have the results compared at a small size, or find a small one with the same steps."""
        if prod(point) <= 4 * prod(self.base):
            self.special[point] = program
            return True
        for other in filter(None, self.special.values() if program else ()):
            with suppress(Unsupported):
                return bool(aligned([other, program]))  # type: ignore[list-item]
        return False

    def _climb(self, group: tuple[int, ...], origin: Point, ladder: Point = LADDER) -> None:
        if (key := self._moved(origin, group, 0)) in self.lines:
            return
        own, line = origin[group[0]], self.lines.setdefault(key, {})
        wanted = {*ladder, own, own + 1, 2 * own, 3 * own}
        while wanted:
            for size in sorted(wanted):
                if size < _too_large(line):
                    line[size] = self.probe(self._moved(origin, group, size))
            wanted = {size for pair in _gaps(line).items() for size in self._near(*pair)}
            runs = sorted(size for size, probe in line.items() if probe.error is None)
            above = min((size for size in line if runs and size > runs[-1]), default=MAX_SIZE)
            if above < _too_large(line):
                wanted.add((runs[-1] + above) // 2)  # towards the largest size that it takes
            if (step := gcd(*(size - runs[0] for size in runs))) > 1:  # as if it takes multiples
                rests = {size: (size - runs[0]) % step for size in line}
                wanted |= {n - rests[n] + more for n in line if rests[n] for more in (0, step)}
            wanted = {size for size in wanted if 0 < size < _too_large(line)} - line.keys()

    def _near(self, place: Place, gaps: Gaps) -> Iterator[int]:
        """Sizes at which a comparison may come out otherwise than at those of these gaps."""
        for pair in pairwise(gaps):
            yield from _between(*pair)
        yield from _beyond(gaps[::-1])
        if not self._is_crossed(place):
            yield from _beyond(gaps)

    def _is_crossed(self, place: Place) -> bool:
        """Whether the function has run, or raised, on both sides of a comparison."""
        probes = (p for p in self.probes.values() if type(p.error) is not TooLarge)
        gaps = [p.uses.comparisons[place].gap for p in probes if place in p.uses.comparisons]
        return min(gaps, default=0) < 0 < max(gaps, default=0)

    def _check_reach(self, line: Line) -> None:
        limit = _too_large(line)
        for place, gaps in _gaps(line).items() if limit < MAX_SIZE else ():
            sizes = _beyond([pair for pair in gaps if pair[0] < limit])
            if any(size < MAX_SIZE for size in sizes) and not self._is_crossed(place):
                raise Unsupported(f"{_where(place)} tests for a size too large to try")

    def merged(self) -> Merged:
        programs = {point: probe.program for point, probe in self.probes.items() if probe.program}
        try:
            return Merged(list(programs.values()))
        except Unsupported:
            for point, program in programs.items():
                if 1 in point and not self._is_checked(point, program):
                    raise
            return Merged([program for point, program in programs.items() if 1 not in point])


def _where(place: Place) -> str:
    return f"{place[0][0]}:{place[0][1]}"


def _unfollowed(cause: str) -> str:
    return f"{cause}, so a branch could pass unseen; if there is none, pass strict=False"


def _too_large(line: Line) -> int:
    """The least size that can't be tried."""
    return min((n for n, probe in line.items() if type(probe.error) is TooLarge), default=MAX_SIZE)


def _gaps(line: Line, only_tests: bool = False) -> dict[Place, Gaps]:
    """For each comparison whose gap changes along the line, its gap at each size."""
    found: dict[Place, Gaps] = {}
    for size, probe in sorted(line.items()):
        for place, (gap, outcome) in probe.uses.comparisons.items():
            if not (only_tests and outcome is None):
                found.setdefault(place, []).append((size, gap))
    return {place: gaps for place, gaps in found.items() if len({gap for _, gap in gaps}) > 1}


def _check_course(line: Line) -> None:
    """Refuse a comparison whose outcome between two probes does not follow from theirs."""
    runs = {size: probe for size, probe in line.items() if probe.error is None}
    first, last = min(runs, default=0), max(runs, default=0)
    step = gcd(*(size - first for size in runs))
    has_holes = any(first < n < last and not (n - first) % step for n in line.keys() - runs.keys())
    for is_usual in True, False:  # At a size of 1, it may reach other comparisons.
        alike = {size: probe for size, probe in runs.items() if bool(probe.program) is is_usual}
        for place, gaps in _gaps(alike, True).items():
            turns = {-1, 1} <= {(b > a) - (b < a) for (_, a), (_, b) in pairwise(gaps)}
            if turns or has_holes:
                cause = "rises and falls, as a remainder does" if turns else "skips most values"
                raise Unsupported(_unfollowed(f"{_where(place)} tests a number that {cause}"))


def _between(low: tuple[int, float], high: tuple[int, float]) -> Iterator[int]:
    (start, a), (end, b) = low, high
    if end > start + 1 and (a * b < 0 or (a == 0) != (b == 0)):
        yield min(max(start + round((end - start) * a / (a - b)), start + 1), end - 1)
        if a * b < 0:
            yield (start + end) // 2  # in case the gap is far from linear


def _beyond(gaps: Gaps) -> Iterator[int]:
    """If the sides draw closer towards the end of the list, a size just after they should meet."""
    end, b = gaps[-1] if gaps else (0, 0)
    start, a = next((pair for pair in reversed(gaps) if pair[1] != b), (end, b))
    if a * b >= 0 and abs(b) < abs(a):
        distance = ceil(abs(end - start) * min(b / (a - b), MAX_SIZE)) + 1
        yield end + distance if end > start else max(end - distance, 1)
