"""Sobol sequences, which cover the unit cube more evenly than random points do.

The direction numbers are those of S. Joe and F. Y. Kuo, "Constructing Sobol sequences with better
two-dimensional projections", 2008. Their licence is beside them, in `joe_kuo.txt`.
"""

from __future__ import annotations

from io import StringIO
from operator import index
from pathlib import Path

import c10
from c10 import Tensor

__all__ = ["SobolEngine"]


def _direction_numbers(dimension: int, bits: int) -> list[list[int]]:
    """`tools/pack_sobol.py` describes the file."""
    packed = Path(__file__).with_name("joe_kuo.bin").read_bytes()
    read = StringIO(f"{int.from_bytes(packed):0{8 * len(packed)}b}").read
    rows, degree = [[1] * bits], 0
    while len(rows) < dimension:
        degree += read(1) == "1"
        taps = [k for k, digit in enumerate(read(degree - 1) + "1", 1) if digit == "1"]
        row = [int(read(k) + "1", 2) for k in range(degree)]
        while len(row) < bits:
            following = row[-degree]
            for k in taps:
                following ^= row[-k] << k
            row.append(following)
        rows.append(row)
    return rows


class SobolEngine:
    """The Sobol sequence in `dimension` dimensions, on the CPU.

    `scramble` randomises it by a linear scramble and a digital shift, drawn with `seed` or else
    from the default generator.
    """

    MAXBIT = 30
    MAXDIM = 3667

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(
                f"SobolEngine: expected a dimension from 1 to {self.MAXDIM}, got {dimension}"
            )
        self.dimension, self.scramble, self.seed, self.num_generated = dimension, scramble, seed, 0
        bits = self.MAXBIT
        places = c10.arange(bits - 1, -1, -1, device="cpu")
        self.sobolstate = c10.tensor(_direction_numbers(dimension, bits), device="cpu") << places
        self.shift = self.sobolstate.new_zeros(dimension)
        if scramble:
            generator = None if seed is None else c10.Generator().manual_seed(seed)
            shift, mixing = (
                c10.randint(2, (dimension, *shape), generator=generator, device="cpu")
                for shape in ((bits,), (bits, bits))
            )
            self.shift = (shift << places.flip(0)).sum(-1)
            # Each digit takes in some of the more significant ones, modulo 2.
            digits = self.sobolstate.unsqueeze(1) >> places.unsqueeze(1) & 1
            digits = (mixing.tril(-1).double() @ digits.double()).long() + digits & 1
            self.sobolstate = (digits << places.unsqueeze(1)).sum(1)

    def _moved(self, point: Tensor, changed: int) -> Tensor:
        """The point whose index differs in the bits `changed`. Points come in Gray code order."""
        gray = changed ^ changed >> 1
        for bit in range(gray.bit_length()):
            if gray >> bit & 1:
                point = point ^ self.sobolstate[:, bit]
        return point

    def _end_after(self, n: int) -> int:
        left = (1 << self.MAXBIT) - self.num_generated
        if not 0 <= index(n) <= left:
            raise ValueError(f"SobolEngine: expected from 0 to the {left} points left, got {n}")
        return self.num_generated + index(n)

    @property
    def quasi(self) -> Tensor:
        """The latest point, in integers."""
        return self._moved(self.shift, max(self.num_generated - 1, 0))

    def draw(
        self, n: int = 1, out: Tensor | None = None, dtype: c10.dtype | None = None
    ) -> Tensor:
        """The next `n` points, one to a row."""
        start, end = self.num_generated, self._end_after(n)
        # The low bits of an index and its high bits move a point independently.
        low = max((end - start).bit_length() - 2, 0)
        block = self.shift.new_zeros(1, self.dimension)
        for bit in range(low):
            block = c10.cat([block, self._moved(block, 1 << bit)])
        corners = [self._moved(self.shift, start >> low << low)]
        for high in range((start >> low) + 1, ((end - 1) >> low) + 1):
            corners.append(self._moved(corners[-1], (high ^ high - 1) << low))
        points = (c10.stack(corners).unsqueeze(1) ^ block).flatten(0, 1)
        points = points.narrow(0, start % len(block), end - start)
        dtype = dtype or c10.get_default_dtype()
        result = (points.to(c10.promote_types(dtype, c10.float32)) * 0.5**self.MAXBIT).to(dtype)
        if out is not None:
            result = out.resize_(result.shape).copy_(result)
        self.num_generated = end
        return result

    def draw_base2(
        self, m: int, out: Tensor | None = None, dtype: c10.dtype | None = None
    ) -> Tensor:
        """The next `2 ** m` points. The total must be a power of two, which keeps them balanced."""
        if not 0 <= m <= self.MAXBIT or (self.num_generated + (1 << m)).bit_count() != 1:
            raise ValueError(
                "SobolEngine.draw_base2: expected a power of 2 points in all, got "
                f"{self.num_generated} + 2**{m}; `draw` takes any number"
            )
        return self.draw(1 << m, out, dtype)

    def reset(self) -> SobolEngine:
        """Go back to the first point."""
        self.num_generated = 0
        return self

    def fast_forward(self, n: int) -> SobolEngine:
        """Skip `n` points."""
        self.num_generated = self._end_after(n)
        return self

    def __repr__(self) -> str:
        seed = "" if self.seed is None else f", seed={self.seed}"
        scramble = ", scramble=True" if self.scramble else ""
        return f"{type(self).__name__}(dimension={self.dimension}{scramble}{seed})"
