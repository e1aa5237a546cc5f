"""The kernels of convolution and pooling for three spatial axes, made from those for two.

In a convolution, the kernel's taps in depth become channels and the windows in depth become part
of the batch. A pool takes each plane first, and then the depth. Loaded on first use.
"""

from __future__ import annotations

from typing import Any

from c10.op.annotations import Ints, Tensor
from c10.op.nn.conv import patches_of, summed_patches
from c10.op.nn.sliding_window import allocate_pooled
from c10.op.reduce.scaling import widened
from c10.op.table import ops


def _in_depth(settings: tuple[Ints, ...]) -> list[Ints]:
    return [setting[:1] for setting in settings]


def _in_plane(settings: tuple[Ints, ...]) -> list[Ints]:
    return [setting[1:] for setting in settings]


def _image_planes(image: Tensor, windows: Ints, kernel: Ints, spacing: tuple[Ints, ...]) -> Tensor:
    """(batch * windows in depth, channels * taps in depth, height, width)."""
    patches = patches_of(image, *_in_depth((windows, kernel, *spacing)))
    return patches.movedim(3, 1).flatten(2, 3).flatten(0, 1)


def _response_planes(response: Tensor) -> Tensor:
    return response.transpose(1, 2).flatten(0, 1)


def convolution(
    out: Tensor, image: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> None:
    planes = _image_planes(image, settings[0], weight.shape[2:], settings[1:4])
    found = ops.convolution(
        planes, weight.flatten(1, 2), bias, *_in_plane(settings[:4]), settings[4]
    )
    out.copy_(found.unflatten(0, (len(image), -1)).transpose(1, 2))


def convolution_transpose(
    out: Tensor, response: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> None:
    planes, weight_planes = widened(_response_planes(response)), widened(weight.flatten(1, 2))
    found = ops.convolution_transpose(
        planes, weight_planes, None, *_in_plane(settings[:4]), settings[4]
    )
    patches = found.unflatten(1, (-1, weight.shape[2])).unflatten(0, (len(response), -1))
    image = summed_patches(patches.movedim(1, 3), *_in_depth(settings[:4]))
    out.copy_(image if bias is None else image.add_(bias.view(-1, 1, 1, 1)))


def convolution_backward_weight(
    out: Tensor, image: Tensor, response: Tensor, *settings: Any
) -> None:
    planes = _image_planes(image, response.shape[2:], settings[0], settings[1:4])
    found = ops.convolution_backward_weight(
        planes, _response_planes(response), *_in_plane(settings[:4]), settings[4]
    )
    out.copy_(found.view(out.shape))


def _in_columns(settings: tuple[Ints, ...], area: int) -> list[Ints]:
    """The settings that pool each column of a (depth, area) matrix by itself."""
    across = area, 1, 1, 0, 1  # windows, kernel, stride, padding and dilation
    return [(setting[0], across[i]) for i, setting in enumerate(settings)]


def max_pool(input: Tensor, *window: Ints) -> Tensor:
    planes = ops.max_pool(input, *_in_plane(window)).flatten(-2)
    found = ops.max_pool(planes, *_in_columns(window, planes.shape[-1]))
    out = allocate_pooled(input, window[0])
    return out.copy_(found.view(out.shape))


def max_pool_with_indices(out: tuple[Tensor, Tensor], input: Tensor, *window: Ints) -> None:
    planes, in_plane = ops.max_pool_with_indices(input, *_in_plane(window))
    area = planes.shape[-2:].numel()
    values, chosen = ops.max_pool_with_indices(planes.flatten(-2), *_in_columns(window, area))
    chosen = chosen.flatten(-2)
    indices = chosen // area * input.shape[-2:].numel() + in_plane.flatten(-3).gather(-1, chosen)
    out[0].copy_(values.view(out[0].shape))
    out[1].copy_(indices.view(out[1].shape))


def avg_pool(out: Tensor, input: Tensor, *settings: Any) -> None:
    window, (count_padding, divisor) = settings[:4], settings[4:]
    planes = ops.avg_pool(widened(input), *_in_plane(window), count_padding, divisor and 1)
    planes = planes.flatten(-2)
    means = ops.avg_pool(planes, *_in_columns(window, planes.shape[-1]), count_padding, divisor)
    out.copy_(means.view(out.shape))


def avg_pool_backward(out: Tensor, means: Tensor, *settings: Any) -> None:
    window, (count_padding, divisor) = settings[:4], settings[4:]
    columns = _in_columns(window, means.shape[-2:].numel())
    planes = ops.avg_pool_backward(widened(means).flatten(-2), *columns, count_padding, divisor)
    planes = planes.unflatten(-1, means.shape[-2:])
    out.copy_(ops.avg_pool_backward(planes, *_in_plane(window), count_padding, divisor and 1))
