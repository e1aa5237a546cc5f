"""Products and reductions over groups of rows of unequal sizes, and a convolution over time."""

from __future__ import annotations

from itertools import pairwise
from math import inf, nan
from typing import Any

from c10.guts.checks import check
from c10.op.annotations import Number, Tensor, dtype
from c10.op.declare import FUNCTION, NN, deferred, ops
from c10.op.shapes import wrap_dim
from c10.op.transforms import readable


@deferred(forms=NN, sample=lambda make, n: (make(2, n, 3), make(2, 3, n)))
def grouped_mm(
    mat_a: Tensor, mat_b: Tensor, *, offs: Tensor | None = None, bias: Tensor | None = None,
    out_dtype: dtype | None = None,
) -> Tensor:  # fmt: skip
    """A matrix product for each group, as in a mixture of experts.

    An operand of three dimensions has a matrix for each group. One of two is cut where `offs` says
    that the groups end: along its outer dimension, or the inner one if both are cut.
    """
    dims = mat_a.ndim, mat_b.ndim
    check(
        {*dims} <= {2, 3} and (offs is None) == (dims == (3, 3)) and bias is None,
        "grouped_mm: expected 2 or 3 dimensions, offs if either has 2, and no bias, got {}", dims,
    )  # fmt: skip
    a, b = mat_a.to(out_dtype or mat_a.dtype), mat_b.to(out_dtype or mat_b.dtype)
    if offs is None:
        return ops.bmm(a, b)
    total = len(a) if dims == (2, 3) else b.shape[1] if dims == (3, 2) else len(b)
    ends = [0, *offs.flatten().tolist(), total]
    spans = [slice(*span) for span in pairwise(ends)][:-1]
    check(
        ends == sorted(ends) and spans and all(len(x) == len(spans) for x in (a, b) if x.ndim == 3),
        "grouped_mm: expected an offset for each group, rising to at most {}, got {}", total, offs,
    )  # fmt: skip
    if dims == (2, 2):
        return ops.stack([a[:, span] @ b[span] for span in spans])
    if dims == (3, 2):
        return grouped_mm(b.mT, a.mT, offs=offs).mT
    products = [a[span] @ matrix for span, matrix in zip(spans, b, strict=True)]
    return ops.cat([*products, a.new_zeros(total - ends[-2], b.shape[-1])])


SEGMENTS = {
    "sum": ("sum", 0), "mean": ("sum", 0), "prod": ("prod", 1), "max": ("amax", -inf),
    "min": ("amin", inf),
}  # fmt: skip


def _two_segments(make: Any, n: int) -> tuple:
    data = make(2, n)
    return data, "sum", {"lengths": data.real.new_ones(2).long()}


@deferred(forms=FUNCTION, sample=_two_segments, raises=True, any_dtype=True)
def segment_reduce(
    data: Tensor, reduce: str, *, lengths: Tensor | None = None, offsets: Tensor | None = None,
    axis: int = 0, unsafe: bool = False, initial: Number | None = None,
) -> Tensor:  # fmt: skip
    """The "sum", "mean", "prod", "max" or "min" of each of the consecutive stretches of `axis`."""
    axis = wrap_dim(axis, data.ndim, "segment_reduce")
    reduce = {"amax": "max", "amin": "min"}.get(reduce, reduce)
    bounds: Any = offsets if lengths is None else ops.constant_pad_nd(lengths.cumsum(-1), (1, 0))
    shape = tuple(data.shape)
    check(
        reduce in SEGMENTS and bounds is not None and bounds.shape[:-1] == shape[:axis]
        and shape and bounds.ndim and bounds.size(-1) and "int" in bounds.dtype.name,
        "segment_reduce: expected one of {}, and integer lengths or offsets for data of shape {}",
        [*SEGMENTS], shape,
    )  # fmt: skip
    size, trailing = shape[axis], [None] * (len(shape) - axis - 1)
    sizes = bounds.diff() if lengths is None else lengths
    if not (unsafe or data.is_meta):
        is_wrong = bounds[..., -1] > size if lengths is None else bounds[..., -1] != size
        message = "segment_reduce: expected segments that cover {} elements, got bounds {}"
        check(not readable(is_wrong | (sizes < 0).any(-1)).any(), message, size, bounds)
    # Elements before the first segment or after the last go to a spare one at each end.
    places = ops.arange(size, device=data.device).expand(shape[: axis + 1])
    index = ops.binary_search(bounds.long(), places, True)[(..., *trailing)].expand_as(data)
    how, start = SEGMENTS[reduce]
    shape = (*shape[:axis], sizes.size(-1) + 2, *shape[axis + 1 :])
    found = data.new_full(shape, start if initial is None else initial)
    found = found.scatter_reduce(axis, index, data, how).narrow(axis, 1, sizes.size(-1))
    if reduce != "mean":
        return found.contiguous()
    sizes = sizes[(..., *trailing)]
    return (found / sizes.clamp(min=1)).masked_fill((sizes == 0) & (initial is None), nan)


@deferred(forms=FUNCTION | NN, sample=lambda make, n: (make(n + 2, n, 2), make(2, 2, 3), make(3)))
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of (time, batch, channels), with a weight of (width, in, out)."""
    result = ops.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, 1, pad)
    return result.permute(2, 0, 1).contiguous()
