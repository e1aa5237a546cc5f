"""Dilated convolution of stride 1, whose taps often lie in the padding, as a product for each tap.

A tap's product takes only the windows that put the tap inside the image. Loaded on first use.
"""

from __future__ import annotations

from itertools import product

from c10.op.annotations import Ints, Tensor
from c10.op.reduce.scaling import widened


def _reaches(size: int, windows: int, kernel: int, padding: int, dilation: int) -> list[tuple]:
    """Along one axis: each tap that meets the image, with its windows and their pixels."""
    found = []
    for tap in range(kernel):
        shift = tap * dilation - padding
        first, end = max(-shift, 0), min(windows, size - shift)
        if first < end:
            found.append((tap, slice(first, end), slice(first + shift, end + shift)))
    return found


def convolve(
    out: Tensor, tensors: tuple[Tensor, ...], bias: Tensor | None, padding: Ints, dilation: Ints
) -> None:
    """Compute `out`, which is one of the image, the weight and the response, from the others."""
    image, weight, response = tensors
    axes = image.shape[2:], response.shape[2:], weight.shape[2:], padding, dilation
    orders = (0, 2, 3, 1), (2, 3, 0, 1), (0, 2, 3, 1)
    views = [tensor.permute(order) for tensor, order in zip(tensors, orders, strict=True)]
    wanted = [tensor is out for tensor in tensors].index(True)
    total = widened(out.new_empty(0)).new_zeros(views[wanted].shape)
    pixels, taps, windows = (
        total if at == wanted else widened(view).contiguous() for at, view in enumerate(views)
    )
    for (i, rows, ys), (j, columns, xs) in product(*map(_reaches, *axes)):
        under, over = pixels[:, ys, xs], windows[:, rows, columns]
        if out is response:
            over.add_(under.contiguous() @ taps[i, j].T)
        elif out is image:
            under.add_(over.contiguous() @ taps[i, j])
        else:
            taps[i, j] = over.flatten(0, 2).T @ under.flatten(0, 2)
    views[wanted].copy_(total if bias is None else total.add_(bias))
