"""Sampling images and volumes at given points, as spatial transformers and optical flow do."""

from __future__ import annotations

from math import prod

from c10.guts.checks import check
from c10.op.annotations import Ints, Tensor
from c10.op.declare import NN, deferred, ops
from c10.op.reduce.scaling import widened

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")


def _padded(x: Tensor, size: int, padding: str, align_corners: bool) -> Tensor:
    """Pixel coordinates, brought inside the image unless it is padded with zeros."""
    if padding == "zeros":
        return x
    if padding == "reflection":
        low, span = (0, max(size - 1, 1)) if align_corners else (-0.5, size)
        folded = (x - low).abs() % (2 * span)
        x = ops.where(folded < span, folded, 2 * span - folded) + low
    # Unlike with `clamp`, a point on the border itself gets no gradient.
    return ops.where(x <= 0, 0, ops.where(x >= size - 1, size - 1, x))


def _cubic_weights(t: Tensor) -> list[Tensor]:
    """Keys's cubic kernel with a = -0.75, at the four pixels around the fraction `t`."""
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]
    return [-0.75 * t * (1 - t).square(), *near, -0.75 * (1 - t) * t.square()]


def _axis_taps(
    x: Tensor, size: int, mode: str, padding: str, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """For (N, points) coordinates in [-1, 1], the pixels and their weights as (N, taps, points)."""
    x = (x + 1) * ((size - 1) / 2) if align_corners else ((x + 1) * size - 1) / 2
    if padding != "reflection":  # Further out nothing changes, and infinity has no fraction.
        x = x.clamp(-3, size + 2)
    if mode != "bicubic":
        x = _padded(x, size, padding, align_corners)
    if mode == "nearest":
        pixel = x.round().unsqueeze(1)
        return pixel.detach(), pixel * 0 + 1  # The grid gets a gradient of zeros.
    left = x.detach().floor()
    t = x - left
    if mode == "bilinear":
        return ops.stack([left, left + 1], 1), ops.stack([1 - t, t], 1)
    pixels = ops.stack([left - 1, left, left + 1, left + 2], 1)
    return _padded(pixels, size, padding, align_corners), ops.stack(_cubic_weights(t), 1)


@deferred(
    forms=NN,
    sample=lambda make, n: (make(2, 2, n, n), make(2, n // 2, n // 2, 2, low=-1, high=1)),
    autocast="float32 on host, promote",
)
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """An (N, C, H, W) or (N, C, D, H, W) input, interpolated at the points of `grid`.

    The last dimension of `grid` holds x, y and maybe z, which run from -1 to 1 across the input:
    between the centres of its corner pixels with `align_corners`, or else between its edges.
    """
    for given, choices in (mode, MODES), (padding_mode, PADDINGS):
        message = "grid_sample: expected one of {}, got {!r}"
        check(given in choices, message, choices, given, error=ValueError)
    sizes = input.shape[2:]
    check(
        input.ndim == grid.ndim in (4, 5)
        and (grid.shape[0], grid.shape[-1]) == (input.shape[0], len(sizes))
        and all(sizes),
        "grid_sample: expected non-empty images (N, C, H, W) with a grid (N, h, w, 2), or volumes "
        "(N, C, D, H, W) with a grid (N, d, h, w, 3), got {} and {}",
        tuple(input.shape), tuple(grid.shape),
    )  # fmt: skip
    check(
        input.is_floating_point() and grid.dtype is input.dtype,
        "grid_sample: expected one floating dtype, got {} and {}", input.dtype, grid.dtype,
    )  # fmt: skip
    check(
        mode != "bicubic" or len(sizes) == 2, "grid_sample: expected images for 'bicubic', got 3-d"
    )
    points, count = widened(grid).flatten(1, -2), prod(sizes)
    indices, weights = [], []
    for axis, (x, size) in enumerate(zip(points.unbind(-1)[::-1], sizes, strict=True)):
        pixels, weight = _axis_taps(x, size, mode, padding_mode, bool(align_corners))
        inside = (pixels >= 0) & (pixels < size)
        offsets = ops.where(inside, pixels, 0).long() * prod(sizes[axis + 1 :])
        indices.append(ops.where(inside, offsets, count))
        weights.append(weight)
    index, weight = indices[0], weights[0]
    for inner_index, inner_weight in zip(indices[1:], weights[1:], strict=True):
        index = (index.unsqueeze(2) + inner_index.unsqueeze(1)).flatten(1, 2)
        weight = (weight.unsqueeze(2) * inner_weight.unsqueeze(1)).flatten(1, 2)
    # A tap outside reads a zero placed after the last pixel. A weight of 0 would let NaN through.
    source = ops.constant_pad_nd(widened(input).flatten(2), (0, 1))
    spread = index.clamp(max=count).flatten(1).unsqueeze(1).expand(-1, input.shape[1], -1)
    taps = source.gather(2, spread).unflatten(2, index.shape[1:])
    result = (taps * weight.unsqueeze(1)).sum(2)
    return result.unflatten(2, grid.shape[1:-1]).to(input.dtype)


@deferred(forms=NN, sample=lambda make, n: (make(2, 2, 3), (2, 1, n // 2, n // 2)))
def affine_grid(theta: Tensor, size: Ints, align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that applies (N, 2, 3) or (N, 3, 4) affine maps.

    `size` is the shape of the result to be sampled: (N, C, H, W) or (N, C, D, H, W).
    """
    dims = len(size) - 2
    check(
        dims in (2, 3) and min(size) > 0 and theta.is_floating_point()
        and theta.shape == (size[0], dims, dims + 1),
        "affine_grid: expected floating maps (N, 2, 3) with a positive size (N, C, H, W), or "
        "(N, 3, 4) with (N, C, D, H, W), got {} of {} and {}",
        tuple(theta.shape), theta.dtype, size, error=ValueError,
    )  # fmt: skip
    maps = widened(theta).reshape(size[0], *[1] * dims, dims, dims + 1)
    grid = maps[..., dims]
    for axis, count in enumerate(reversed(size[2:])):
        steps = ops.arange(1 - count, count, 2, dtype=maps.dtype, device=maps.device)
        centres = steps / (max(count - 1, 1) if align_corners else count)
        grid = grid + maps[..., axis] * centres.view(count, *[1] * (axis + 1))
    return grid.to(theta.dtype)
