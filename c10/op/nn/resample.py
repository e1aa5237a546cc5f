"""Resizing images and sequences, one dimension at a time, and pixel shuffles."""

from __future__ import annotations

from math import ceil, floor, isfinite, prod
from operator import index

from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Launch, Tensor, Tensors
from c10.op.declare import FUNCTION, NN, composite, ops, structured
from c10.op.formats import contiguous_format
from c10.op.index.advanced import sample_indices
from c10.op.reduce.scaling import widened
from c10.op.shape.flip_roll import check_least_dims
from c10.op.state import active_modes
from c10.op.transforms import PARTWISE

UINT8, INT64 = dtypes["uint8"], dtypes["int64"]
FLOAT32, FLOAT64 = dtypes["float32"], dtypes["float64"]
# Source positions and their weights, with a row for each tap and a column for each result.
Taps = tuple[Tensor, Tensor]


def _lined_up(sources: Tensor, size: int) -> Tensors:
    return sources.clamp(0, size - 1).unbind()


def _weights_gradient(
    grad: Tensor, input: Tensor, dim: int, sources: Tensor, size: int, spreads: bool
) -> Tensor:
    line, sums = (grad, input) if spreads else (input, grad)
    products = ops.stack([line.index_select(dim, tap) * sums for tap in _lined_up(sources, size)])
    return products.movedim(dim + 1, 1).unsqueeze(-1).flatten(2).sum(2)


@structured(
    forms=0,
    derivative={
        "input": lambda grad, dim, sources, weights, size, spreads: resample(
            grad, dim, sources, weights, size, not spreads
        ),
        "weights": _weights_gradient,
    },
    sample=lambda make, n: (make(n, n), 1, sample_indices(make, n, 2, n), make(2, n), n, False),
    group="nn",
    complex=PARTWISE,
)
def resample(
    input: Tensor, dim: int, sources: Tensor, weights: Tensor, size: int, spreads: bool
) -> Launch:
    """For each column of `sources`, a weighted sum of the slices that it names among `size`.

    With `spreads` it is the transpose of that map, which is its gradient. Sources are clamped to
    `size`.
    """
    shape, taps = [*input.shape], sources.shape
    if not (
        0 <= dim < len(shape) and len(taps) == 2 and weights.shape == taps
        and min(size, *taps) > 0 and shape[dim] == (taps[1] if spreads else size)
        and input.is_floating_point() and sources.dtype is INT64
    ):  # fmt: skip
        raise RuntimeError(
            f"resample: expected floats and matrices of taps that suit dimension {dim}, got "
            f"{input.dtype} of {tuple(shape)}, {tuple(taps)} and {tuple(weights.shape)}"
        )
    shape[dim] = size if spreads else taps[1]
    return input.new_empty(shape), input, dim, sources, weights, size, spreads


@resample.define
def _(
    input: Tensor, dim: int, sources: Tensor, weights: Tensor, size: int, spreads: bool
) -> Tensor:
    wide = widened(input)
    shares = weights.to(wide.dtype).reshape(*weights.shape, *[1] * (input.ndim - 1 - dim))
    shape = [*input.shape]
    shape[dim] = size if spreads else sources.shape[1]
    total = wide.new_zeros(shape)
    for tap, share in zip(_lined_up(sources, size), shares.unbind(), strict=True):
        if spreads:
            total = total.index_add(dim, tap, wide * share)
        else:
            total = total.addcmul(wide.index_select(dim, tap), share)
    return total.to(input.dtype)


def _cubic(distance: Tensor, a: float) -> Tensor:
    """Keys's cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return ops.where(distance < 1, near, far * (distance < 2))


def _area_taps(places: Tensor, size: int) -> Taps:
    count, whole = len(places), places.long()
    start, end = whole * size // count, ((whole + 1) * size + count - 1) // count
    taps, width = ceil(size / count) + 1, end - start
    sources = start + ops.arange(taps, device=places.device)[:, None]
    # Unused taps share the last source's weight, since a weight of 0 would turn inf into NaN.
    sharers = ops.where(sources < end - 1, 1, taps + 1 - width)
    return sources.minimum(end - 1), 1 / (width * sharers).to(places.dtype)


def _linear_taps(centres: Tensor, size: int) -> Taps:
    centres = centres.clamp(0, size - 1)
    before, beyond = centres.long(), centres.frac()
    return ops.stack((before, before + 1)), ops.stack((1 - beyond, beyond))


def _cubic_taps(centres: Tensor) -> Taps:
    sources = centres.floor() + ops.arange(-1, 3, device=centres.device)[:, None]
    return sources.long(), _cubic((sources - centres).abs(), -0.75)


def _antialias_taps(centres: Tensor, size: int, cubic: bool, step: float) -> Taps:
    stretch = max(step, 1.0)
    reach = stretch * (2 if cubic else 1)
    start = (centres - reach + 1).floor().clamp(min=0)
    sources = start + ops.arange(min(2 * ceil(reach) + 1, size), device=centres.device)[:, None]
    distance = (sources - centres).abs() / stretch
    weights = (_cubic(distance, -0.5) if cubic else (1 - distance).relu()) * (sources < size)
    return sources.long(), weights / weights.sum(0)


def _mixed_bytes(input: Tensor, dim: int, sources: Tensor, weights: Tensor) -> Tensor:
    """Resample uint8 data with 16-bit fixed-point weights, as image libraries do."""
    sources = sources.clamp(0, input.shape[dim] - 1)
    # Taps that fall on one source, at an edge, are rounded as one.
    same = sources[:, None] == sources
    first = ops.cat((same[:1, 0], sources[1:] != sources[:-1]))
    weights = (same * weights).sum(1) * first
    most, bits = weights.max().item(), 0
    while bits < 22 and int(most * (2 << bits) + 0.5) < 1 << 15:
        bits += 1
    fixed = (weights * (1 << bits) + weights.sign() / 2).trunc() / (1 << bits)
    exact = input.to(FLOAT32 if bits < 16 else FLOAT64)
    total = resample(exact, dim, sources, fixed, input.shape[dim], False)
    return total.add_(0.5).clamp_(0, 255).to(UINT8)


def _taps(
    input: Tensor, size: int, count: int, step: float, mode: str, corners: bool, antialias: bool
) -> Taps:
    # Past 2**23, float32 can't tell a centre from the taps around it.
    exact = input.dtype is FLOAT64 or input.dtype is UINT8 or max(size, count) > 1 << 23
    places = ops.arange(count, dtype=FLOAT64 if exact else FLOAT32, device=input.device)
    if mode == "area":
        return _area_taps(places, size)
    if corners:
        step = (size - 1) / max(count - 1, 1) * (count > 1)
    centres = places * step if corners and not antialias else (places + 0.5) * step - 0.5
    if antialias:
        return _antialias_taps(centres, size, mode == "bicubic", step)
    return _cubic_taps(centres) if mode == "bicubic" else _linear_taps(centres, size)


def nearest(input: Tensor, dim: int, count: int, step: float, exact: bool) -> Tensor:
    kind = FLOAT64 if input.dtype is FLOAT64 else FLOAT32
    places = ops.arange(count, dtype=kind, device=input.device)
    sources = (places + 0.5 if exact else places) * step
    return input.index_select(dim, sources.float().long().clamp_max(input.shape[dim] - 1))


# The numbers of dimensions that each mode resizes.
_MODES = {
    "nearest": (1, 2, 3), "nearest-exact": (1, 2, 3), "area": (1, 2, 3),
    "linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,),
}  # fmt: skip


def _is_bytewise(input: Tensor, mode: str) -> bool:
    return input.dtype is UINT8 and mode in ("bilinear", "bicubic")


def _for_each(given: object, count: int, name: str) -> list:
    values = list(given) if isinstance(given, (tuple, list)) else [given] * count
    if len(values) != count:
        raise ValueError(f"interpolate: expected a {name} for {count} dimensions, got {given}")
    return values


@composite(
    forms=NN,
    sample=lambda make, n: (make(1, 2, n, n), {"scale_factor": 2, "mode": "bilinear"}),
    group="wide",
    autocast="float32 on gpu",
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
    if min(counts) <= 0 or max(counts) >> 63 or 0 in input.shape[1:]:
        raise RuntimeError(f"interpolate: expected positive sizes, got {tuple(sizes)} to {counts}")
    if not (input.is_floating_point() or _is_bytewise(input, mode) or mode.startswith("nearest")):
        raise NotImplementedError(f"interpolate: expected floats for {mode}, got {input.dtype}")
    is_whole = all(factor and factor.is_integer() for factor in factors)
    is_exact = (is_whole or not any(factors)) and input.is_floating_point()
    if active_modes() and is_exact and not antialias and mode != "area":
        return interpolate_forward(input, counts, mode, bool(align_corners), is_whole)
    return _resized(input, tuple(counts), factors, mode, bool(align_corners), antialias)


@structured(
    forms=0,
    sample=lambda make, n: (make(1, 2, n, n), (3, 7), "bilinear", False, False),
    group="wide",
)
def interpolate_forward(
    input: Tensor, size: Ints, mode: str, align_corners: bool, is_whole: bool
) -> Launch:
    """`interpolate` as a tracer sees it, so that an export can keep it whole.

    `is_whole` tells that `size` is a multiple of the input's, whatever that is.
    """
    if not (len(size) == input.ndim - 2 and len(size) in _MODES.get(mode, ())) or not (
        input.is_floating_point() and min(*size, *input.shape[1:]) > 0
    ):
        raise RuntimeError(
            f"interpolate_forward: expected floats and positive sizes that suit {mode}, got "
            f"{input.dtype} of {tuple(input.shape)} and {size}"
        )
    return input.new_empty((*input.shape[:2], *size)), input, size, mode, align_corners


@interpolate_forward.define
def _(input: Tensor, size: Ints, mode: str, align_corners: bool) -> Tensor:
    return _resized(input, size, [None] * len(size), mode, align_corners, False)


def _resized(
    input: Tensor, counts: Ints, factors: list, mode: str, align_corners: bool, antialias: bool
) -> Tensor:
    sizes, bytewise = input.shape[2:], _is_bytewise(input, mode)
    # As in PyTorch, these modes apply a scale factor even if it is too near 1 to change the size.
    follows = mode in ("bicubic", "nearest-exact") and not (antialias or align_corners or bytewise)
    follows |= mode == "nearest" and len(sizes) != 2
    # Also as in PyTorch, a small image repeats each pixel exactly if its size doubles.
    doubles = mode == "nearest" and len(sizes) == 2 and sum(counts) <= 128
    dims = [d for d, f in enumerate(factors) if counts[d] != sizes[d] or (follows and f and f != 1)]
    if not dims:
        return input.clone()
    # The last dimension is the slowest to resize, so resize it when the tensor is smallest.
    if bytewise or counts[-1] > sizes[-1]:
        dims.reverse()
    # The gradient of a pixel is a sum over its copies, which 16 bits would stop adding to.
    result, known = widened(input) if input.requires_grad else input, None
    for d in dims:
        line = sizes[d], counts[d], 1 / factors[d] if factors[d] else sizes[d] / counts[d]
        if mode.startswith("nearest"):
            step = 0.5 if doubles and counts[d] == 2 * sizes[d] else line[2]
            result = nearest(result, d + 2, counts[d], step, mode == "nearest-exact")
            continue
        if line != known:
            known, taps = line, _taps(input, *line, mode, align_corners, antialias)
        if bytewise:
            result = _mixed_bytes(result, d + 2, *taps)
        else:
            result = resample(widened(result), d + 2, *taps, sizes[d], False)
    return result.to(input.dtype)


@composite(forms=FUNCTION | NN, sample=lambda make, n: (make(4, n, n), 2), group="wide")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn each r * r channels into one that is r times as high and as wide."""
    check_least_dims(input, 3, "pixel_shuffle")
    (*batch, channels, height, width), r = input.shape, upscale_factor
    if r <= 0 or channels % (r * r):
        raise RuntimeError(f"pixel_shuffle: expected a square that divides {channels}, got {r}**2")
    left = channels // (r * r)
    blocks = input.reshape(prod(batch) * left, r, r, height, width).permute(0, 3, 1, 4, 2)
    return blocks.clone(memory_format=contiguous_format).view(*batch, left, height * r, width * r)


@composite(forms=FUNCTION | NN, sample=lambda make, n: (make(1, 2 * n, 2 * n), 2), group="wide")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    check_least_dims(input, 3, "pixel_unshuffle")
    (*batch, channels, height, width), r = input.shape, downscale_factor
    if r <= 0 or height % r or width % r:
        raise RuntimeError(f"pixel_unshuffle: expected a divisor of {height} and {width}, got {r}")
    rows, columns = height // r, width // r
    blocks = input.reshape(prod(batch) * channels, rows, r, columns, r).permute(0, 2, 4, 1, 3)
    copy = blocks.clone(memory_format=contiguous_format)
    return copy.view(*batch, channels * r * r, rows, columns)
