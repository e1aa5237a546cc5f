"""Chooses how to take a transform, by counting vector instructions.

The choice depends on the shape alone. See Note [Lines across lanes] for the terms.
"""

from __future__ import annotations

MAX_RADIX = 127  # as in loops/fourier.pxd
LONGEST_TILE = 8192  # A longer one would not fit the second-level cache.
NEVER = float("inf")
_COSTS = {2: 6, 3: 10, 4: 9, 5: 13, 8: 12}  # of a level, for each position
_COLUMN, _ROW, _HAND_OVER = 4, 10, 14  # of moving a position into a tile or out of it

# (first, second, padded): the lengths of the two halves of the four-step algorithm, with a second
# of 0 for lines that are transformed whole, and the length of Bluestein's convolution, or 0.
Method = tuple[int, int, int]


def radices_of(n: int) -> list[int] | None:
    """The radices of the levels, or None if a prime factor is too large."""
    twos = (n & -n).bit_length() - 1
    n >>= twos
    found = [8] * (twos // 3) + [[], [2], [4]][twos % 3]
    if found[-2:] == [8, 2]:
        found[-2:] = 4, 4
    for prime in range(3, min(n, MAX_RADIX) + 1, 2):
        while n % prime == 0:
            found.append(prime)
            n //= prime
    return found if n == 1 else None


def _tiles_cost(n: int, lines: int, lanes: int, moves: int) -> float:
    radices = radices_of(n)
    if radices is None:
        return NEVER
    each = moves + sum(_COSTS.get(radix, 14 + 1.5 * radix) for radix in radices)
    return -(-lines // lanes) * (n * each * (1 if n <= 256 else 1.3) + 60)


def _best_split(n: int, lanes: int) -> tuple[float, Method]:
    radices, divisors = radices_of(n), {1}
    if radices is None:
        return NEVER, (n, 0, 0)
    for prime in [2] * ((n & -n).bit_length() - 1) + [radix for radix in radices if radix % 2]:
        divisors |= {prime * divisor for divisor in divisors}
    choices = []
    for first in divisors:
        second = n // first
        cost = _tiles_cost(first, second, lanes, _COLUMN + _HAND_OVER)
        cost += _tiles_cost(second, first, lanes, _COLUMN)
        # Long tiles miss the cache, and loads that straddle two cache lines are slow.
        cost *= 1 + (first + second) / LONGEST_TILE + 0.03 * bool(first % lanes or second % lanes)
        choices.append((cost, (first, second, 0)))
    return min(choices)


def choose(n: int, lines: int, lanes: int, in_columns: bool) -> Method | None:
    """How to transform so many lines. None means that columns had better be copied into rows."""
    cost, method = _best_split(n, lanes)
    if max(radices_of(n) or [n]) > 13:
        for odd in (1, 3, 5, 9, 15, 25):
            padded = odd << ((2 * n - 2) // odd).bit_length()
            one, (first, second, _) = _best_split(padded, lanes)
            convolved = 2 * one + 24 * padded / lanes
            cost, method = min((cost, method), (convolved, (first, second, padded)))
    whole = _tiles_cost(n, lines, lanes, 2 * (_COLUMN if in_columns else _ROW))
    if n <= LONGEST_TILE and whole <= lines * (cost + in_columns * 4 * n) + in_columns * 4000:
        return n, 0, 0
    return None if in_columns else method
