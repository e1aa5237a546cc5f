"""Histograms with given or evenly spaced edges, in one or more dimensions."""

from __future__ import annotations

from math import isfinite, prod

from c10.guts.checks import check
from c10.guts.limits import finfo
from c10.op.annotations import Tensor, Tensors
from c10.op.declare import CONSTANT, FUNCTION, METHOD, OUT, deferred, ops
from c10.op.reduce.scaling import widened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def _edges(op: str, values: Tensor, bins: Any, limits: Sequence[float] | None) -> Tensor:
    if isinstance(bins, Tensor):
        check(
            bins.ndim == 1 and len(bins) > 1 and bins.dtype is values.dtype and limits is None,
            "{}: expected a vector of two or more edges of {} and no range, got {} of {} and {}",
            op, values.dtype, tuple(bins.shape), bins.dtype, limits,
        )  # fmt: skip
        return bins.detach().clone()
    check(bins > 0, "{}: expected 1 or more bins, got {}", op, bins)
    if limits is None and len(values):
        most = finfo(values.dtype).max
        low, high = ops.check_range(widened(ops.stack(values.aminmax())), -most, most, op)
    else:
        limits = (0, 1) if limits is None else limits
        is_range = all(map(isfinite, limits)) and limits[0] <= limits[1]
        check(is_range, "{}: expected a finite range from low to high, got {}", op, limits)
        low, high = widened(values[:0]).new_tensor(limits)
    margin = (low == high).to(low.dtype) / 2
    low, high = low - margin, high + margin
    steps, width = ops.arange(bins + 1, device=values.device), high / bins - low / bins
    # Each half counts from its own end, so that both ends are exact.
    edges = ops.where(2 * steps < bins, low + steps * width, high - (bins - steps) * width)
    return edges.to(values.dtype)


def _histogram(
    op: str, input: Tensor, bins: Sequence[Any], limits: Sequence[float] | None,
    weight: Tensor | None, density: bool,
) -> tuple[Tensor, tuple[Tensor, ...]]:  # fmt: skip
    check(input.is_floating_point(), "{}: expected a floating tensor, got {}", op, input.dtype)
    dims = input.shape[-1]
    check(len(bins) == dims, "{}: expected bins for {} dimensions, got {}", op, dims, len(bins))
    message = "{}: expected a range of {} numbers, got {}"
    check(limits is None or len(limits) == 2 * dims, message, op, 2 * dims, limits)
    points = input.detach().flatten(0, -2)
    weights = points.new_ones(len(points)) if weight is None else weight.detach().flatten()
    message = "{}: expected a weight for each of {} points, got {}"
    check(len(weights) == len(points), message, op, len(points), len(weights))
    cells, inside, edges = ops.zeros_like(weights).long(), ops.ones_like(weights).bool(), []
    for axis, values in enumerate(points.unbind(1)):
        own = _edges(op, values, bins[axis], limits and limits[2 * axis : 2 * axis + 2])
        cells = cells * (len(own) - 1) + ops.searchsorted(own[1:-1], values, right=True)
        inside = inside & (values >= own[0]) & (values <= own[-1])
        edges.append(own)
    shape = [len(own) - 1 for own in edges]
    # float32 would stop counting at 2 ** 24.
    weights = inside.long() if weight is None else ops.where(inside, widened(weights), 0)
    counts = weights.new_zeros(prod(shape)).index_add(0, cells, weights).view(shape)
    if density:
        counts = counts.to(widened(points[:0]).dtype) / counts.sum()
        for axis, own in enumerate(edges):
            counts = counts / own.diff().view(-1, *[1] * (dims - axis - 1))
    return counts.to(input.dtype), tuple(edges)


@deferred(
    forms=0, derivative=CONSTANT, raises=True,
    sample=lambda make, n: (make(n * n, 2), 3, "histogram"),
)  # fmt: skip
def even_histogram(points: Tensor, bins: int, op: str) -> Tensors:
    """The counts in `bins` even bins over the range of each column, and then each one's edges."""
    counts, edges = _histogram(op, points, [bins] * points.size(-1), None, None, False)
    return counts, *edges


@deferred(forms=FUNCTION | METHOD | OUT, casts_out=False, returns=("hist", "bin_edges"))
def histogram(
    input: Tensor, bins: int | Tensor = 100, *, range: Sequence[float] | None = None,
    weight: Tensor | None = None, density: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The count or weight of the elements in each bin, and the edges. No gradient flows.

    `bins` is their number or their edges. Only the last bin includes its right edge.
    """
    if type(bins) is int and range is None and weight is None and not density:
        return even_histogram(input.reshape(-1, 1), bins, "histogram")
    counts, (edges,) = _histogram("histogram", input.reshape(-1, 1), [bins], range, weight, density)
    return counts, edges


@deferred(forms=FUNCTION, returns=("hist", "bin_edges"), sample=lambda make, n: (make(n * n, 2), 3))
def histogramdd(
    input: Tensor, bins: int | Sequence[int | Tensor], range: Sequence[float] | None = None,
    weight: Tensor | None = None, density: bool = False,
) -> tuple[Tensor, tuple[Tensor, ...]]:  # fmt: skip
    """`histogram` of points whose coordinates lie along the last dimension."""
    check(input.ndim > 1, "histogramdd: expected 2 or more dimensions, got {}", input.ndim)
    if type(bins) is int and range is None and weight is None and not density:
        found = even_histogram(input.flatten(0, -2), bins, "histogramdd")
        return found[0], found[1:]
    listed = bins if isinstance(bins, tuple | list) else [bins] * input.shape[-1]
    return _histogram("histogramdd", input, listed, range, weight, density)
