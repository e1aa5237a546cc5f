"""Trace a function at many sizes, to find one ONNX program that suits them all.

Note [Dynamic axes]
A size reaches an op as a plain int, so one trace can't tell `x.shape[0]` from a constant. The
function is traced again at other sizes, called *probes*, on tensors without memory. Each set of
axes that can change together is taken from 1 to `LARGEST`. Wherever the outcome of a comparison of
sizes differs between two probes, or the function begins to raise, the sizes in between are
bisected, so that both sides of every branch are seen.

All probes must translate to the same steps, and a formula must give each number that differs among
them. Otherwise the export is refused. The exception is a size of 1, at which models often skip a
mask or a copy: there it is enough that the model gives the function's results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations, pairwise
from math import ceil, prod
from typing import Any, NamedTuple

from c10.export.errors import ExportError
from c10.export.onnx.hollow import TooLarge
from c10.export.onnx.merging import Merged, aligned
from c10.export.onnx.program import Program, Unsupported
from c10.export.onnx.watching import Comparisons

LARGEST = 1 << 20
LADDER = (1, 2, 3, 4, 5, 7, 8, 15, 16, 33, 64, 127, 360, 1024, 4099, 65536, LARGEST)
MAX_PROBES = 400
MAX_GAP = 1 << 30  # Comparisons with larger numbers guard against overflow.
MAX_TIED = 6  # the most axes of one size among which every subset is tried

Point = tuple[int, ...]  # a size for each dynamic axis


class _Probe(NamedTuple):
    program: Program | None  # None where the function raises, or differs at a size of 1
    gaps: dict[Any, float]
    error: BaseException | None


class Prober:
    """`translate(point, comparisons)` traces the function. See Note [Dynamic axes]."""

    def __init__(
        self, names: list[str], example: Point, translate: Callable[[Point, Comparisons], Program]
    ) -> None:
        self.names, self.translate = names, translate
        self.probes: dict[Point, _Probe] = {}
        self.special: dict[Point, Program | None] = {}  # where the results are to be compared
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

    def _follow_branches(self, groups: list[tuple[int, ...]]) -> None:
        """In `b == 7 and n > 9`, only a probe with one size moved reaches the second comparison."""
        seen = {place[:3] for place in self.probes[self.base].gaps}
        while origins := [
            point for point, probe in self.probes.items() if {p[:3] for p in probe.gaps} - seen
        ]:
            seen.update(place[:3] for place in self.probes[origins[0]].gaps)
            for group in groups:
                self._climb(group, origins[0], LADDER[1::4] + LADDER[-1:])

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
        comparisons, program, error = Comparisons(), None, None
        try:
            program = self.translate(point, comparisons)
            self.first = self.first or program
            aligned([self.first, program])
        except (Unsupported, ExportError) as reason:
            if 1 not in point or not self._is_checked(point, program):
                where = f"at {self.text(point)}, unlike at {self.text(self.base)}, "
                raise Unsupported(f"{where if self.first else ''}{reason}") from reason
            program = None
        except (Exception, TooLarge) as raised:  # No result is wrong at such a size.
            error = raised
        self.probes[point] = _Probe(program, comparisons.gaps, error)
        return self.probes[point]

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
        own = origin[group[0]]
        found: dict[int, _Probe] = {}
        wanted = {*ladder, own, own + 1, 2 * own, 3 * own}
        while wanted:
            for size in sorted(wanted):
                if not any(type(p.error) is TooLarge for n, p in found.items() if n < size):
                    found[size] = self.probe(self._moved(origin, group, size))
            wanted = {n for pair in pairwise(sorted(found.items())) for n in _between(*pair)}
            runs = [size for size, probe in found.items() if probe.error is None]
            above = [size for size in found if size > max(runs, default=LARGEST)]
            if above and type(found[min(above)].error) is not TooLarge:
                wanted.add((max(runs) + min(above)) // 2)  # towards the largest size that it takes
            elif len(runs) > 1 and not wanted - found.keys():
                for place, size in _beyond(*[(n, found[n]) for n in sorted(runs)[-2:]]):
                    gaps = [p.gaps[place] for p in self.probes.values() if place in p.gaps]
                    if min(gaps) < 0 < max(gaps):  # Both sides were seen along other axes.
                        continue
                    if above:
                        raise Unsupported(
                            f"{place[0]}:{place[1]} tests for a size too large to try"
                        )
                    wanted.add(size)
            wanted -= found.keys()

    def merged(self) -> Merged:
        programs = {point: probe.program for point, probe in self.probes.items() if probe.program}
        try:
            return Merged(list(programs.values()))
        except Unsupported:
            for point, program in programs.items():
                if 1 in point and not self._is_checked(point, program):
                    raise
            return Merged([program for point, program in programs.items() if 1 not in point])


def _between(low: tuple[int, _Probe], high: tuple[int, _Probe]) -> Iterator[int]:
    """Sizes at which a comparison may come out otherwise than at both of these."""
    (start, first), (end, second) = low, high
    for place in first.gaps.keys() & second.gaps.keys() if end > start + 1 else ():
        a, b = first.gaps[place], second.gaps[place]
        if a * b < 0 or (a == 0) != (b == 0):
            root = start + round((end - start) * a / (a - b)) if abs(a - b) < 1e300 else start
            yield min(max(root, start + 1), end - 1)
        if a * b < 0:
            yield (start + end) // 2  # in case the gap is far from linear


def _beyond(low: tuple[int, _Probe], high: tuple[int, _Probe]) -> Iterator[tuple[Any, int]]:
    """Each comparison whose sides draw closer, with a larger size by which they should have met."""
    (start, first), (end, second) = low, high
    for place in first.gaps.keys() & second.gaps.keys():
        a, b = first.gaps[place], second.gaps[place]
        if a * b > 0 and abs(b) < abs(a) < MAX_GAP:
            yield place, end + 2 * ceil((end - start) * b / (a - b))
