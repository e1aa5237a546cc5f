"""The kernels of convolution for three spatial axes, made from those for two.

The kernel's taps in depth become channels, and the windows in depth become part of the batch.
Loaded on first use.
"""

from __future__ import annotations

from typing import Any

from c10.op.annotations import Ints, Tensor
from c10.op.nn.conv import patches_of, summed_patches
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
