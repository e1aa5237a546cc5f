"""Sampling images and volumes at given points, as spatial transformers and optical flow do."""

from __future__ import annotations

from functools import reduce
from math import prod
from typing import Any

from c10.guts.checks import check
from c10.op.annotations import Ints, Tensor, Tensors
from c10.op.declare import NN, deferred, ops
from c10.op.reduce.scaling import widened

MODES = ("bilinear", "nearest", "bicubic")
PADDINGS = ("zeros", "border", "reflection")


def _padded(x: Tensor, size: int, padding: str, align_corners: bool) -> tuple[Tensor, Any]:
    """Pixel coordinates, brought inside the image unless it is padded with zeros; and the slope."""
    sign: Any = 1
    if padding == "zeros":
        return x, sign
    if padding == "reflection":
        low, span = (0, max(size - 1, 1)) if align_corners else (-0.5, size)
        folded = (x - low).abs() % (2 * span)
        sign = ops.where((folded < span) == (x >= low), 1, -1)
        x = ops.where(folded < span, folded, 2 * span - folded) + low
    # Unlike with `clamp`, a point on the border itself gets no gradient. NaN reads pixel 0.
    is_low, is_high = ~(x > 0), x >= size - 1
    return ops.where(is_low, 0, ops.where(is_high, size - 1, x)), sign * ~(is_low | is_high)


def _cubic_weights(t: Tensor, slopes: bool) -> list[Tensor]:
    """Keys's cubic kernel with a = -0.75, at the four pixels around the fraction `t`."""
    u = 1 - t
    if slopes:
        near = [(3.75 * t - 4.5) * t, (4.5 - 3.75 * u) * u]
        return [(2.25 * t - 0.75) * u, *near, (0.75 - 2.25 * u) * t]
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, u)]
    return [-0.75 * t * u.square(), *near, -0.75 * u * t.square()]


def _axis_taps(
    x: Tensor, size: int, mode: str, padding: str, align_corners: bool, slopes: bool
) -> tuple[Tensor, ...]:
    """For (N, points) coordinates in [-1, 1], the pixels and their weights as (N, taps, points).

    With `slopes`, the derivatives of the weights come third.
    """
    x = (x + 1) * ((size - 1) / 2) if align_corners else ((x + 1) * size - 1) / 2
    sign: Any = 1
    if padding != "reflection":  # Further out nothing changes, and infinity has no fraction.
        x = x.clamp(-3, size + 2)
    if mode != "bicubic":
        x, sign = _padded(x, size, padding, align_corners)
    left = x.detach().round() if mode == "nearest" else x.detach().floor()
    t = x - left
    if mode == "nearest":
        zero = ops.where(t.isnan(), 0, t) * 0
        pixels, weights, changes = [left], [zero + 1], [zero]
    elif mode == "bilinear":
        pixels, weights, changes = [left, left + 1], [1 - t, t], [t * 0 - 1, t * 0 + 1]
    else:
        pixels = [_padded(left + k, size, padding, align_corners)[0] for k in range(-1, 3)]
        weights, changes = _cubic_weights(t, False), _cubic_weights(t, True) if slopes else []
    rows = pixels, weights, [change * sign * ((size - align_corners) / 2) for change in changes]
    return tuple(ops.stack(row, 1) for row in rows[: 2 + slopes])


def _combined(factors: Any, join: Any = ops.mul) -> Tensor:
    """From (N, taps, points) for each axis, the same for every combination of their taps."""
    return reduce(lambda a, b: join(a.unsqueeze(2), b.unsqueeze(1)).flatten(1, 2), factors)


def _taps(input: Tensor, grid: Tensor, *how: Any) -> tuple[Tensor, Tensor, list[Any]]:
    """Each tap's index, its value as (N, C, taps, points), and `_axis_taps` of each axis."""
    sizes, count = input.shape[2:], prod(input.shape[2:])
    points = zip(grid.flatten(1, -2).unbind(-1)[::-1], sizes, strict=True)
    axes, offsets = [_axis_taps(x, size, *how) for x, size in points], []
    for axis, (pixels, *_) in enumerate(axes):
        inside = (pixels >= 0) & (pixels < sizes[axis])
        offset = ops.where(inside, pixels, 0).long() * prod(sizes[axis + 1 :])
        offsets.append(ops.where(inside, offset, count))
    # A tap outside reads a zero placed after the last pixel. A weight of 0 would let NaN through.
    index = _combined(offsets, ops.add).clamp(max=count)
    spread = index.flatten(1).unsqueeze(1).expand(-1, input.shape[1], -1)
    values = ops.constant_pad_nd(input.flatten(2), (0, 1)).gather(2, spread)
    return spread, values.unflatten(2, index.shape[1:]), axes


def _warp(make: Any, n: int) -> tuple:
    return make(2, 2, n, n), make(2, n // 2, n // 2, 2, low=-1, high=1)


def _warp_gradients(
    grad: Tensor, input: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool
) -> Tensors:
    return grid_sample_backward(grad, input, grid, mode, padding, align_corners)


@deferred(
    forms=0, derivative={("input", "grid"): _warp_gradients},
    sample=lambda make, n: (*_warp(make, n), "bicubic", "reflection", False),
)  # fmt: skip
def grid_sample_forward(
    input: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool
) -> Tensor:
    """`grid_sample`, in float32 or float64."""
    _, values, axes = _taps(input, grid, mode, padding, align_corners, False)
    weights = _combined(axis[1] for axis in axes)
    return (values * weights.unsqueeze(1)).sum(2).unflatten(2, grid.shape[1:-1])


@deferred(
    forms=0,
    sample=lambda make, n: (make(2, 2, n // 2, n // 2), *grid_sample_forward.sample(make, n)),
)
def grid_sample_backward(
    grad: Tensor, input: Tensor, grid: Tensor, mode: str, padding: str, align_corners: bool
) -> Tensors:
    """The gradients of the input and of the grid."""
    index, values, axes = _taps(input, grid, mode, padding, align_corners, True)
    grad, weights = grad.flatten(2).unsqueeze(2), [axis[1] for axis in axes]
    shares = (grad * _combined(weights).unsqueeze(1)).flatten(2)
    of_input = shares.new_zeros(*input.shape[:2], prod(input.shape[2:]) + 1)
    of_input = of_input.scatter_add(2, index, shares)[..., :-1].reshape(input.shape)
    of_weights = (grad * values).sum(1)
    of_grid = [
        (of_weights * _combined([*weights[:k], axis[2], *weights[k + 1 :]])).sum(1)
        for k, axis in enumerate(axes)
    ]
    return of_input, ops.stack(of_grid[::-1], -1).view(grid.shape)


@deferred(forms=NN, sample=_warp, autocast="float32 on host, promote")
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
        if given not in choices:
            raise ValueError(f"grid_sample: expected one of {choices}, got {given!r}")
    shape, points, kind = tuple(input.shape), tuple(grid.shape), input.dtype
    fits = len(shape) in (4, 5) and len(shape) == len(points) == points[-1] + 2
    if not fits or shape[0] != points[0] or 0 in shape[2:]:
        raise RuntimeError(
            "grid_sample: expected non-empty images (N, C, H, W) with a grid (N, h, w, 2), or "
            f"volumes (N, C, D, H, W) with a grid (N, d, h, w, 3), got {shape} and {points}"
        )
    if not kind.is_floating_point or grid.dtype is not kind:
        raise RuntimeError(f"grid_sample: expected one floating dtype, got {kind} and {grid.dtype}")
    if mode == "bicubic" and len(shape) == 5:
        raise RuntimeError("grid_sample: expected images for 'bicubic', got 3-d")
    how = mode, padding_mode, bool(align_corners)
    if kind.itemsize < 4:
        return grid_sample_forward(widened(input), widened(grid), *how).to(kind)
    return grid_sample_forward(input, grid, *how)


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
