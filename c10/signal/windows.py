"""Windows of `M` points, with the names and parameters of SciPy's.

A window is symmetric, for designing filters, unless `sym=False`, which makes it periodic, for
spectra. Each also takes a factory's `dtype`, `device`, `layout` and `requires_grad`.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import pi
from operator import index
from typing import TYPE_CHECKING, Any

import c10
from c10 import Tensor
from c10.op.spectral._windows import BLACKMAN, bessel_ratio, cosine_sum, sampled, triangle

if TYPE_CHECKING:
    from c10.op.spectral._windows import Shape

__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine",
    "general_hamming", "hamming", "hann", "kaiser", "nuttall",
]  # fmt: skip


def _window(
    name: str, shape: Shape, M: int, sym: bool, lone: float = 1, /, *,
    dtype: c10.dtype | None = None, layout: c10.layout = c10.strided, device: Any = None,
    requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """`lone` is the value of a window of one point."""
    dtype = dtype or c10.get_default_dtype()
    if index(M) < 0 or dtype not in (c10.float32, c10.float64) or layout is not c10.strided:
        raise ValueError(
            f"{name}: expected M >= 0, float32 or float64, and the strided layout, got {M}, "
            f"{dtype} and {layout}"
        )
    window = sampled(name, shape, index(M), not sym, dtype, device, name != "exponential")
    return (window * lone if M == 1 else window).requires_grad_(requires_grad)


def _half_width(M: int, sym: bool) -> float:
    return (M - (sym or M == 1)) / 2


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangle that falls to 0."""
    return _window("bartlett", triangle, M, sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Blackman's sum of three cosines."""
    return _window("blackman", cosine_sum(BLACKMAN), M, sym, **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Half a period of a sine, whose zeros lie half a step beyond the ends."""
    half = _half_width(M, sym)
    return _window("cosine", lambda x: (x * (pi * half / (2 * half + 1))).cos(), M, sym, **options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any
) -> Tensor:
    """`exp(-|n - center| / tau)`. Only a periodic window can have a `center` of its own."""
    if tau <= 0 or (sym and center is not None):
        raise ValueError(
            f"exponential: expected tau > 0, and no center if sym, got {tau} and {center}"
        )
    half = _half_width(M, sym)
    offset = 0 if center is None else half - center

    def shape(x: Tensor) -> Tensor:
        return ((x * half + offset).abs() / -tau).exp()

    return _window("exponential", shape, M, sym, c10.e ** (-abs(offset) / tau), **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A bell curve with a standard deviation of `std` points."""
    if std <= 0:
        raise ValueError(f"gaussian: expected std > 0, got {std}")
    reach = _half_width(M, sym) / std
    return _window("gaussian", lambda x: ((x * reach).square() / -2).exp(), M, sym, **options)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Any) -> Tensor:
    """The sum of `a[k]` times a cosine of k periods, each with a peak in the middle."""
    if not isinstance(a, Iterable):
        raise TypeError(f"general_cosine: expected a sequence of coefficients, got {a!r}")
    if not (weights := [float(weight) for weight in a]):
        raise ValueError("general_cosine: expected at least one coefficient, got none")
    return _window("general_cosine", cosine_sum(weights), M, sym, **options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """`alpha`, plus `1 - alpha` times a cosine."""
    return _window("general_hamming", cosine_sum((alpha, 1 - alpha)), M, sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that falls to 0.08."""
    return _window("hamming", cosine_sum((0.54, 0.46)), M, sym, **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that falls to 0."""
    return _window("hann", cosine_sum((0.5, 0.5)), M, sym, **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """Kaiser's window, which a larger `beta` makes narrower."""
    if beta < 0:
        raise ValueError(f"kaiser: expected beta >= 0, got {beta}")
    return _window("kaiser", bessel_ratio(beta), M, sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Nuttall's sum of four cosines, with the lowest side lobes."""
    shape = cosine_sum((0.3635819, 0.4891775, 0.1365995, 0.0106411))
    return _window("nuttall", shape, M, sym, **options)
