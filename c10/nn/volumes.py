"""Convolution and pooling in three dimensions, made from those in two."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor
from c10.nn.layer import Sizes, per_dimension
from c10.op.table import ops


def _check_volumes(op: str, input: Tensor, weight: Tensor | None = None) -> None:
    if input.dim() not in (4, 5):
        raise RuntimeError(f"{op}: expected ([N,] C, D, H, W), got {tuple(input.shape)}")
    if weight is not None and weight.dim() != 5:
        raise RuntimeError(f"{op}: expected a weight of 5 dimensions, got {tuple(weight.shape)}")


def _by_axis(op: str, *settings: Any) -> tuple[list[Any], list[Any]]:
    """Each setting for the depth, and for the plane."""
    triples = [per_dimension(setting, 3) for setting in settings]
    triples = [triple * 3 if len(triple) == 1 else triple for triple in triples]
    if any(len(triple) != 3 for triple in triples):
        raise RuntimeError(f"{op}: expected one size or three for each setting, got {settings}")
    return [triple[0] for triple in triples], [triple[1:] for triple in triples]


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` with one more dimension. The taps in depth become channels."""
    _check_volumes("conv3d", input, weight)
    (step, pad, gap), plane = _by_axis("conv3d", stride, padding, dilation)
    reach = gap * (weight.shape[2] - 1)
    if padding == "same" and step != 1:
        raise RuntimeError(f"conv3d: expected a stride of 1 with padding='same', got {stride}")
    if gap < 1 or not (isinstance(padding, str) or pad >= 0):
        raise RuntimeError(
            f"conv3d: expected padding >= 0 and dilation >= 1, got {padding} and {dilation}"
        )
    if isinstance(padding, str):
        plane[1], total = padding, reach if padding == "same" else 0
    else:
        total = 2 * pad
    if input.shape[-4] != weight.shape[1] * groups or input.shape[-3] + total <= reach:
        raise RuntimeError(
            f"conv3d: expected {weight.shape[1] * groups} channels and a padded depth over "
            f"{reach}, got {tuple(input.shape)}"
        )
    padded = ops.pad(input, (0, 0, 0, 0, total // 2, total - total // 2)) if total else input
    # ([N,] windows, C, taps, H, W)
    taps = padded.unfold(-3, reach + 1, step)[..., ::gap].movedim((-4, -1), (-5, -3))
    planes = ops.conv2d(
        taps.flatten(-4, -3).flatten(0, -4), weight.flatten(1, 2), bias, *plane, groups
    )
    return planes.unflatten(0, taps.shape[:-4]).transpose(-4, -3).contiguous()


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of `conv3d`. Each tap in depth makes a channel, which is added to its place."""
    op = "conv_transpose3d"
    _check_volumes(op, input, weight)
    (step, pad, extra, gap), plane = _by_axis(op, stride, padding, output_padding, dilation)
    depth, taps = input.shape[-3], weight.shape[2]
    length = (depth - 1) * step + (taps - 1) * gap + 1 + extra
    if min(step, gap, length - 2 * pad) < 1 or pad < 0 or not 0 <= extra < max(step, gap):
        settings = stride, padding, output_padding, dilation
        raise RuntimeError(f"{op}: expected settings that suit a depth of {depth}, got {settings}")
    slices = input.transpose(-4, -3)
    planes = ops.conv_transpose2d(
        slices.flatten(0, -4), weight.flatten(1, 2), None, *plane[:3], groups, plane[3]
    )
    # ([N,] C, depth * taps, H, W)
    channels = (weight.shape[1] * groups, taps)
    planes = planes.unflatten(1, channels).unflatten(0, slices.shape[:-3])
    planes = planes.transpose(-5, -4).flatten(-4, -3)
    starts, offsets = (c10.arange(count, device=input.device) for count in (depth, taps))
    places = (starts[:, None] * step + offsets * gap).flatten()
    whole = planes.new_zeros(*planes.shape[:-3], length, *planes.shape[-2:])
    volumes = whole.index_add(-3, places, planes).narrow(-3, pad, length - 2 * pad)
    return volumes.contiguous() if bias is None else volumes + bias.view(-1, 1, 1, 1)


def _pooled(input: Tensor, in_plane: Callable[..., Any], in_depth: Callable[..., Any]) -> Any:
    """A box's mean or maximum is that of its planes'. Both functions pool two dimensions."""
    planes = in_plane(input.flatten(0, -4))
    planes, within = planes if isinstance(planes, tuple) else (planes, None)
    volumes = in_depth(planes.flatten(-2).unsqueeze(1))
    volumes, chosen = volumes if isinstance(volumes, tuple) else (volumes, None)
    shape = (*input.shape[:-3], volumes.shape[-2], *planes.shape[-2:])
    if within is None or chosen is None:
        return volumes.view(shape)
    chosen = chosen.flatten(1)
    depth = chosen // planes.shape[-2:].numel()
    indices = depth * input.shape[-2:].numel() + within.flatten(1).gather(1, chosen)
    return volumes.view(shape), indices.view(shape)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` with one more dimension."""
    _check_volumes("max_pool3d", input)
    depth, plane = _by_axis("max_pool3d", kernel_size, stride or kernel_size, padding, dilation)
    column = zip(depth, (1, 1, 0, 1), strict=True)
    return _pooled(
        input,
        lambda x: ops.max_pool2d(x, *plane, ceil_mode, return_indices),
        lambda x: ops.max_pool2d(x, *column, ceil_mode, return_indices),
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` with one more dimension."""
    _check_volumes("avg_pool3d", input)
    depth, plane = _by_axis("avg_pool3d", kernel_size, stride or kernel_size, padding)
    column, options = zip(depth, (1, 1, 0), strict=True), (ceil_mode, count_include_pad)
    return _pooled(
        input,
        lambda x: ops.avg_pool2d(x, *plane, *options, divisor_override and 1),
        lambda x: ops.avg_pool2d(x, *column, *options, divisor_override),
    )


def _adaptive(op: str, pool: Callable[..., Any], input: Tensor, size: Any, *options: Any) -> Any:
    _check_volumes(op, input)
    (depth,), (plane,) = _by_axis(op, size)
    return _pooled(
        input, lambda x: pool(x, plane, *options), lambda x: pool(x, (depth, None), *options)
    )


def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """`adaptive_avg_pool2d` with one more dimension."""
    return _adaptive("adaptive_avg_pool3d", ops.adaptive_avg_pool2d, input, output_size)


def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` with one more dimension."""
    pool = ops.adaptive_max_pool2d
    return _adaptive("adaptive_max_pool3d", pool, input, output_size, return_indices)
