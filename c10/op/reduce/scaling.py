"""Keeps sums of squares accurate for data that is very large, very small or far from zero.

Note [Squares in range]
In float32 the square of 1e25 overflows and that of 1e-25 underflows, though the norm of either is
an ordinary number. So definitions multiply such data by a power of two first, which is exact, and
leave ordinary data as it is. CPU kernels sum the squares as they are, and scale only if a sum is
out of range.
"""

from __future__ import annotations

from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Tensor
from c10.op.table import ops

_SIXTEEN_BIT = (dtypes["float16"], dtypes["bfloat16"])


def widened(input: Tensor) -> Tensor:
    """A 16-bit float as float32, so that a chain of ops rounds to 16 bits only at its end."""
    return input.float() if input.dtype in _SIXTEEN_BIT else input


def peak_of(input: Tensor, dim: Ints | None) -> Tensor:
    """The largest magnitude over `dim`, which is kept, as a constant. With no elements it is 0."""
    sizes = input.detach().abs()
    return sizes.amax(dim, True) if input.numel() else sizes.sum(dim, True)


def range_factor(peak: Tensor) -> Tensor:
    """The factor that brings float32 or float64 data of this magnitude in range for squaring."""
    limit, factor = (2.0**400, 2.0**700) if peak.element_size() == 8 else (2.0**45, 2.0**90)
    up = ops.where(peak < 1 / limit, factor, peak.new_ones(()))
    return ops.where(peak > limit, 1 / factor, up)


def deviations(input: Tensor, dim: Ints | None) -> Tensor:
    """The input less its mean. A second mean takes out the rounding error of the first."""
    rough = input - input.mean(dim, True)
    return rough.sub_(rough.mean(dim, True))
