"""Windows, which taper a frame before its Fourier transform. `c10.signal.windows` has more."""

from __future__ import annotations

from math import pi

from c10.guts.dtype import dtypes, get_default_dtype
from c10.op.annotations import Device, Tensor, dtype
from c10.op.declare import CONSTANT, FACTORY, FUNCTION, declarer, deferred, ops
from c10.op.registry import find_backend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    Shape = Callable[[Tensor], Tensor]  # a window as a function on [-1, 1]


def sampled(
    op: str, shape: Shape, count: int, periodic: bool, kind: dtype | None, device: Device | None,
    is_even: bool = True,
) -> Tensor:  # fmt: skip
    """A window's values at evenly spaced points. A periodic one stops a step short of 1."""
    kind = kind or get_default_dtype()
    if count < 0 or not kind.is_floating_point:
        raise RuntimeError(
            f"{op}: expected a length of 0 or more and a floating dtype, got {count} and {kind}"
        )
    if count < 2:
        return ops.ones(count, dtype=kind, device=device)
    wide = dtypes["float64" if find_backend(device).supports(dtypes["float64"]) else "float32"]
    half = (count - 1 + periodic) / 2
    if shape is triangle:  # Whole numbers are exact, so one division rounds each height once.
        exact = dtypes["float32"] if kind is dtypes["float32"] and count <= 2**24 else wide
        heights = ops.arange(count, dtype=exact, device=device)
        heights[int(half) + 1 :].neg_().add_(2 * half)
        return heights.div_(half).to(kind)
    mirrored = (count - periodic) // 2 if is_even and count > 256 else 0
    points = ops.arange(-half, count - mirrored - half, dtype=wide, device=device)
    values = shape(points.div_(half)).to(kind)
    if not mirrored:
        return values
    return ops.cat((values, values.narrow(0, int(periodic), mirrored).flip(0)))


def cosine_sum(weights: Sequence[float]) -> Shape:
    def shape(x: Tensor) -> Tensor:
        total = ops.full_like(x, weights[0])
        for k in range(1, len(weights)):
            total.add_((x * (pi * k)).cos_(), alpha=weights[k])
        return total

    return shape


def triangle(x: Tensor) -> Tensor:
    return 1 - x.abs()


def bessel_ratio(beta: float) -> Shape:
    def shape(x: Tensor) -> Tensor:
        # The scaled function doesn't overflow where I0 would.
        heights = ops.pad(((1 - x) * (1 + x)).sqrt(), (0, 1), value=1) * abs(beta)
        values = ops.special_i0e(heights) * (heights - abs(beta)).exp()
        return values[:-1] / values[-1]

    return shape


BLACKMAN = 0.42, 0.5, 0.08
_window = declarer(
    deferred, forms=FUNCTION | FACTORY, derivative=CONSTANT, sample=lambda make, n: (n * n,)
)


def _declare(name: str, shape: Shape, doc: str) -> None:
    def window(
        window_length: int, periodic: bool = True, *, dtype: dtype | None = None,
        device: Device | None = None,
    ) -> Tensor:  # fmt: skip
        return sampled(name, shape, window_length, periodic, dtype, device)

    _window(window, name=name, doc=f"{doc} If `periodic`, one point longer, less the last point.")


_declare("bartlett_window", triangle, "A triangular window.")
_declare("blackman_window", cosine_sum(BLACKMAN), "A window of three cosine terms.")
_declare("hann_window", cosine_sum((0.5, 0.5)), "A raised cosine that falls to 0.")


@_window
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, *,
    dtype: dtype | None = None, device: Device | None = None,
) -> Tensor:  # fmt: skip
    """A raised cosine, from `alpha - beta` at the ends to `alpha + beta` in the middle."""
    shape = cosine_sum((alpha, beta))
    return sampled("hamming_window", shape, window_length, periodic, dtype, device)


@_window
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, *, dtype: dtype | None = None,
    device: Device | None = None,
) -> Tensor:  # fmt: skip
    """Kaiser's window, which a larger `beta` makes narrower."""
    return sampled("kaiser_window", bessel_ratio(beta), window_length, periodic, dtype, device)
