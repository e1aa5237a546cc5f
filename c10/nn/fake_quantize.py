"""Rounding to the grid of a quantised dtype, with the gradient of the identity inside its range."""

from __future__ import annotations

import c10
from c10 import Tensor
from c10.guts.checks import check
from c10.op.annotations import Operand
from c10.op.reduce.scaling import widened
from c10.op.shapes import wrap_dim


def fake_quantize_per_tensor_affine(
    input: Tensor, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int
) -> Tensor:
    """The nearest `(q - zero_point) * scale` for an integer q from `quant_min` to `quant_max`."""
    is_inside = isinstance(zero_point, Tensor) or quant_min <= zero_point <= quant_max
    check(
        input.is_floating_point() and quant_min <= quant_max and is_inside,
        "fake_quantize: expected floats and a zero point from {} to {}, got {} and {}",
        quant_min, quant_max, input.dtype, zero_point,
    )  # fmt: skip
    scale, zero_point = (x.detach() if isinstance(x, Tensor) else x for x in (scale, zero_point))
    x = widened(input)
    level = (x.detach() * (1 / scale)).round() + zero_point
    kept = level.clamp(quant_min, quant_max)
    passing = c10.where(kept == level, x - x.detach(), 0)
    return ((kept - zero_point) * scale + passing).to(input.dtype)


def fake_quantize_per_channel_affine(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Tensor:
    """`fake_quantize_per_tensor_affine`, with a scale and a zero point for each slice of `axis`."""
    axis = wrap_dim(axis, input.ndim, "fake_quantize")
    check(
        scale.shape == zero_point.shape == input.shape[axis : axis + 1],
        "fake_quantize: expected a scale and a zero point for axis {} of {}, got {} and {}",
        axis, tuple(input.shape), tuple(scale.shape), tuple(zero_point.shape),
    )  # fmt: skip
    each = (..., *[None] * (input.ndim - axis - 1))
    scale, zero_point = scale[each], zero_point[each]
    return fake_quantize_per_tensor_affine(input, scale, zero_point, quant_min, quant_max)
