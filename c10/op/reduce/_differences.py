"""Derivatives of sampled functions, by finite differences."""

from __future__ import annotations

from c10.guts.checks import check
from c10.op.annotations import Ints, Tensor, Tensors
from c10.op.declare import FUNCTION, deferred, ops
from c10.op.shapes import wrap_dim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def _slopes(input: Tensor, dim: int, spacing: Any, edge_order: int) -> Tensor:
    """Along `dim`, the slope of the parabola through each three neighbours."""
    values, count = input.movedim(dim, 0), input.shape[dim]
    check(count > edge_order, "gradient: expected more than {} samples, got {}", edge_order, count)
    if isinstance(spacing, Tensor) and spacing.ndim:
        check(
            spacing.shape == (count,) and spacing.device == values.device,
            "gradient: expected {} coordinates on {}, got shape {} on {}",
            count, values.device, tuple(spacing.shape), spacing.device,
        )  # fmt: skip
        steps = spacing.diff().view(count - 1, *[1] * (values.ndim - 1))
        chords, before, after = values.diff(1, 0) / steps, steps[:-1], steps[1:]
        inner = (chords[:-1] * after + chords[1:] * before) / (before + after)
        first, last = chords[:1], chords[-1:]
    else:
        inner = (values[2:] - values[:-2]) / (2 * spacing)
        first, last = (values[1:2] - values[:1]) / spacing, (values[-1:] - values[-2:-1]) / spacing
    if edge_order == 2:  # A parabola's chord has the mean of the slopes at its ends.
        first, last = 2 * first - inner[:1], 2 * last - inner[-1:]
    return ops.cat([part.movedim(0, dim) for part in (first, inner, last)], dim)


@deferred(forms=FUNCTION)
def gradient(
    input: Tensor, *, spacing: float | Sequence[float | Tensor] | None = None,
    dim: Ints | None = None, edge_order: int = 1,
) -> Tensors:  # fmt: skip
    """For each dimension, the slope along it, by central differences of second order.

    `spacing` is a step, or for each dimension a step or a vector of coordinates.
    """
    dims = [
        wrap_dim(d, input.ndim, "gradient") for d in (range(input.ndim) if dim is None else dim)
    ]
    check(len(set(dims)) == len(dims), "gradient: expected distinct dimensions, got {}", dim)
    check(edge_order in (1, 2), "gradient: expected an edge_order of 1 or 2, got {}", edge_order)
    step = 1 if spacing is None else spacing
    steps = step if isinstance(step, tuple | list) else [step] * len(dims)
    check(len(steps) == len(dims), "gradient: expected {} spacings, got {}", len(dims), len(steps))
    values = input.to(ops.result_type(input, 1.0))
    return tuple(_slopes(values, d, own, edge_order) for d, own in zip(dims, steps, strict=True))
