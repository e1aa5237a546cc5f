"""Padding and resizing, one dimension at a time."""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil, floor, isfinite
from operator import index

from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Number, Tensor, Tensors
from c10.op.declare import NN, composite, ops

UINT8, INT32 = dtypes["uint8"], dtypes["int32"]
FLOAT32, FLOAT64 = dtypes["float32"], dtypes["float64"]
Taps = tuple[Tensors, Tensors]


def _borders(padded: Tensor, pad: Ints, mode: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Each border of a padded tensor, with the part that it is a copy of."""
    for i in range(len(pad) // 2):
        start, after, size = pad[2 * i], pad[2 * i + 1], padded.size(-1 - i)
        end, rest = size - after, (slice(None),) * i
        if mode == "reflect":
            left = slice(2 * start, start, -1)
            right = slice(end - 2, end - 2 - after - size, -1)
        elif mode == "replicate":
            left, right = slice(start, start + 1), slice(end - 1, end)
        else:
            left, right = slice(end - start, end), slice(start, start + after)
        if start:
            yield padded[..., :start, *rest], padded[..., left, *rest]
        if after:
            yield padded[..., end:, *rest], padded[..., right, *rest]


def _fold_borders(grad: Tensor, pad: Ints, mode: str) -> Tensor:
    grad = grad.clone()
    for border, original in _borders(grad, pad, mode):
        original.add_(border.sum_to_size(original.shape))
    return ops.constant_pad_nd(grad, [-width for width in pad])


@composite(
    forms=0,
    derivative=_fold_borders,
    sample=lambda make, n: (make(n, n), (1, 2), "reflect"),
    group="nn",
)
def pad_from_inside(input: Tensor, pad: Ints, mode: str) -> Tensor:
    """`pad` for the modes that copy the tensor's own elements, with widths of zero or more."""
    padded = ops.constant_pad_nd(input, pad)
    for i, width in enumerate(pad):
        size = input.size(-1 - i // 2)
        most = size - 1 if mode == "reflect" else size if mode == "circular" else width
        if not (size and 0 <= width <= most):
            raise RuntimeError(f"pad: expected {mode} widths that suit a size of {size}, got {pad}")
    for border, original in _borders(padded, pad, mode):
        border.copy_(original)
    return padded


@composite(forms=NN, sample=lambda make, n: (make(n, n), (1, 2, 0, 1)), group="nn")
def pad(input: Tensor, pad: Ints, mode: str = "constant", value: Number | None = None) -> Tensor:
    """Widen the last dimensions by pairs of widths, last first. Negative widths crop.

    The mode is "constant", "reflect", "replicate" or "circular".
    """
    if mode == "constant":
        return ops.constant_pad_nd(input, pad, value or 0)
    if value or len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"pad: expected pairs of widths and no value for {mode}, got {pad}")
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: expected constant, reflect, replicate or circular, got {mode}"
        )
    if not pad or input.ndim - len(pad) // 2 not in (1, 2):
        raise NotImplementedError(
            f"pad: expected {mode} widths for all but the first 1 or 2 of {input.ndim} dimensions, "
            f"got {pad}"
        )
    if min(pad) >= 0:
        return pad_from_inside(input, pad, mode)
    added, cropped = [max(width, 0) for width in pad], [min(width, 0) for width in pad]
    if mode == "circular":  # what is cropped doesn't come round
        return pad_from_inside(ops.constant_pad_nd(input, cropped), added, mode)
    return ops.constant_pad_nd(pad_from_inside(input, added, mode), cropped)


def _cubic(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return ops.where(distance < 1, near, far * (distance < 2))


# Each of the next four gives, for each tap, a vector of source places and one of weights, with an
# element for each place in the result.


def _area_taps(places: Tensor, size: int) -> Taps:
    count, whole = len(places), places.long()
    start, end = whole * size // count, ((whole + 1) * size + count - 1) // count
    sources = start + ops.arange(ceil(size / count) + 1, device=places.device)[:, None]
    weights = (sources < end).to(places.dtype) / (end - start)
    return sources.minimum(end - 1).unbind(), weights.unbind()


def _linear_taps(centres: Tensor, size: int) -> Taps:
    centres = centres.clamp(0, size - 1)
    before, beyond = centres.long(), centres.frac()
    return (before.clamp_max(size - 1), (before + 1).clamp_max(size - 1)), (1 - beyond, beyond)


def _cubic_taps(centres: Tensor, size: int) -> Taps:
    sources = centres.floor() + ops.arange(-1, 3, device=centres.device)[:, None]
    weights = _cubic((sources - centres).abs(), -0.75)
    return sources.long().clamp(0, size - 1).unbind(), weights.unbind()


def _antialias_taps(centres: Tensor, size: int, cubic: bool, step: float) -> Taps:
    stretch = max(step, 1.0)
    reach = stretch * (2 if cubic else 1)
    start = (centres - reach + 1).floor().clamp(min=0)
    sources = start + ops.arange(min(2 * ceil(reach) + 1, size), device=centres.device)[:, None]
    distance = (sources - centres).abs() / stretch
    weights = (_cubic(distance, -0.5) if cubic else (1 - distance).relu()) * (sources < size)
    return sources.long().clamp_max(size - 1).unbind(), (weights / weights.sum(0)).unbind()


def _mixed(input: Tensor, dim: int, sources: Tensors, weights: Tensors) -> Tensor:
    trailing = (1,) * (input.ndim - 1 - dim)
    if trailing:
        shape = (-1, *trailing)
        weights = [weight.view(shape) for weight in weights]
    total = input.index_select(dim, sources[0]).to(weights[0].dtype).mul_(weights[0])
    for tap in range(1, len(sources)):
        total.addcmul_(input.index_select(dim, sources[tap]), weights[tap])
    return total


def _mixed_bytes(input: Tensor, dim: int, taps: Tensors, shares: Tensors) -> Tensor:
    """With 16-bit fixed-point weights, as image libraries do it."""
    sources, weights = ops.stack(taps), ops.stack(shares)
    # Taps that fall on one source, at an edge, are rounded as one.
    same = sources[:, None] == sources
    first = ops.cat((same[:1, 0], sources[1:] != sources[:-1]))
    weights = (same * weights).sum(1) * first
    most, bits = weights.max().item(), 0
    while bits < 22 and int(most * (2 << bits) + 0.5) < 1 << 15:
        bits += 1
    fixed = (weights * (1 << bits) + weights.sign() / 2).to(INT32)
    total = _mixed(input.to(INT32), dim, taps, fixed.unbind()) + (1 << bits >> 1)
    return (total >> bits).clamp(0, 255).to(UINT8)


def _resized(
    input: Tensor,
    dim: int,
    count: int,
    factor: float | None,
    mode: str,
    corners: bool,
    antialias: bool,
) -> Tensor:
    size, kind, nearest = input.size(dim), input.dtype, mode in ("nearest", "nearest-exact")
    exact = kind is FLOAT64 or (kind is UINT8 and not nearest)
    places = ops.arange(count, dtype=FLOAT64 if exact else FLOAT32, device=input.device)
    step = 1 / factor if factor else size / count
    if nearest:
        sources = (places if mode == "nearest" else places + 0.5) * step
        return input.index_select(dim, sources.float().long().clamp_max(size - 1))
    if corners:
        step = (size - 1) / max(count - 1, 1) * (count > 1)
    centres = places * step if corners and not antialias else (places + 0.5) * step - 0.5
    if mode == "area":
        taps = _area_taps(places, size)
    elif antialias:
        taps = _antialias_taps(centres, size, mode == "bicubic", step)
    else:
        taps = (_cubic_taps if mode == "bicubic" else _linear_taps)(centres, size)
    return (_mixed_bytes if kind is UINT8 else _mixed)(input, dim, *taps)


# The numbers of dimensions that each mode resizes.
_MODES = {
    "nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3),
    "linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,),
}  # fmt: skip


def _for_each(given: object, count: int, name: str) -> list:
    values = list(given) if isinstance(given, (tuple, list)) else [given] * count
    if len(values) != count:
        raise ValueError(f"interpolate: expected a {name} for {count} dimensions, got {given}")
    return values


@composite(
    forms=NN,
    sample=lambda make, n: (make(1, 2, n, n), {"scale_factor": 2, "mode": "bilinear"}),
    group="wide",
)
def interpolate(
    input: Tensor,
    size: object = None,
    scale_factor: object = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after the first two, to a size or by a factor.

    The mode is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    """
    sizes = input.shape[2:]
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"interpolate: expected no align_corners for {mode}, got {align_corners}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"interpolate: expected bilinear or bicubic with antialias, got {mode}")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("interpolate: expected either a size or a scale_factor, got both or none")
    if len(sizes) not in _MODES.get(mode, ()):
        raise NotImplementedError(
            f"interpolate: expected a mode for {input.ndim}-d input, got {mode}"
        )
    factors: list = [None] * len(sizes)
    if size is None:
        given = [*map(float, _for_each(scale_factor, len(sizes), "scale_factor"))]
        counts = [floor(sizes[d] * f) if isfinite(f) else 0 for d, f in enumerate(given)]
        factors = factors if recompute_scale_factor else given
    else:
        counts = [index(count) for count in _for_each(size, len(sizes), "size")]
    if min(counts) <= 0 or 0 in input.shape[1:]:
        raise RuntimeError(f"interpolate: expected positive sizes, got {tuple(sizes)} to {counts}")
    bytewise = input.dtype is UINT8 and mode in ("bilinear", "bicubic")
    if not (input.is_floating_point() or bytewise or mode.startswith("nearest")):
        raise NotImplementedError(f"interpolate: expected floats for {mode}, got {input.dtype}")
    result = input
    for d in reversed(range(len(sizes))):
        if counts[d] != sizes[d]:
            result = _resized(
                result, d + 2, counts[d], factors[d], mode, bool(align_corners), antialias
            )
    return input.clone() if result is input else result.to(input.dtype)
