"""Sorting, and order statistics. Every sort is stable and counts NaN as the largest."""

from __future__ import annotations

import math

from c10.op.annotations import Operand, Tensor
from c10.op.declare import FUNCTION, METHOD, OUT, composite
from c10.op.reduce.minmax import CHOICE, whole_gradient
from c10.op.reduce.scan import positions_along
from c10.op.reduction import INDEX, NUMERIC, kept_shape, linewise, reduction
from c10.op.shapes import wrap_dim
from c10.op.transforms import ORDERED, POSITIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMS = FUNCTION | METHOD | OUT


def _taken(input: Tensor, dim: int, indices: Tensor) -> tuple[Tensor, Tensor]:
    return input.gather(dim, indices), indices.contiguous()


@linewise(primitive=True, gives=(INDEX,), forms=FORMS, uints=POSITIONS)
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Tensor:
    """The positions that sort each line along `dim`."""


@linewise(forms=FORMS, **CHOICE)
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> tuple[Tensor, Tensor]:
    """Each line along `dim` in order, and the positions that its elements came from."""
    return _taken(input, dim, input.argsort(dim, descending))


@composite(forms=FORMS, group="wide")
def msort(input: Tensor) -> Tensor:
    """The tensor sorted along its first dimension."""
    return sort(input, 0)[0]


@linewise(forms=FORMS, sample=lambda make, n: (make(n, n), min(n, 5)), **CHOICE)
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `dim`, in order, and their positions."""
    return _taken(input, dim, input.argsort(dim, largest).narrow(dim, 0, k))


_RANKED = {"if_empty": IndexError, "group": "wide", **CHOICE}


@reduction(forms=FORMS, sample=lambda make, n: (make(n, n), (n + 1) // 2), **_RANKED)
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The `k`-th smallest element along `dim`, counting from 1, and its position."""
    return _taken(input, dim, input.argsort(dim).narrow(dim, k - 1, 1))


def _middle(input: Tensor, dim: int, skips_nan: bool) -> tuple[Tensor, Tensor]:
    order, length = input.argsort(dim), input.shape[dim]
    if not input.is_floating_point():
        return _taken(input, dim, order.narrow(dim, (length - 1) // 2, 1))
    numbers = (input == input).sum(dim, True)
    if skips_nan:
        rank = (numbers - 1).clamp(min=0) // 2
    else:
        rank = numbers.masked_fill(numbers == length, (length - 1) // 2)
    return _taken(input, dim, order.gather(dim, rank))


def _whole_middle(input: Tensor, along: Any) -> Tensor:
    if not input.numel():
        return input.new_full((), math.nan if input.is_floating_point() else 0)
    return along(input.flatten(), 0)[0]


@reduction(forms=0, takes=NUMERIC, **_RANKED)
def median_dim(input: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower median along `dim`, or the first NaN, and its position."""
    return _middle(input, dim, False)


@reduction(forms=0, takes=NUMERIC, **_RANKED)
def nanmedian_dim(input: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower median along `dim`, leaving out NaNs, and its position."""
    return _middle(input, dim, True)


@reduction(forms=FORMS, takes=NUMERIC, derivative=whole_gradient, group="wide", uints=ORDERED)
def median(input: Tensor) -> Tensor:
    """The lower median of all elements; with `dim`, `(values, indices)` along it."""
    return _whole_middle(input, median_dim)


@reduction(forms=FORMS, takes=NUMERIC, derivative=whole_gradient, group="wide", uints=ORDERED)
def nanmedian(input: Tensor) -> Tensor:
    """`median`, leaving out NaNs."""
    return _whole_middle(input, nanmedian_dim)


def _overload(whole: Any, along: Any) -> None:
    @whole.overload
    def _(input: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple:
        return (whole, input) if dim is None else (along, input, dim, keepdim)


_overload(median, median_dim)
_overload(nanmedian, nanmedian_dim)


@reduction(forms=FORMS, **_RANKED)
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The least of the commonest elements along `dim`, and its last position."""
    values, order = input.sort(dim)
    positions = positions_along(input, dim)
    run_starts = (positions * (values != values.roll(1, dim))).cummax(dim)[0]
    return _taken(input, dim, order.gather(dim, (positions - run_starts).argmax(dim, True)))


def _quantiles(
    op: str, input: Tensor, q: Operand, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    if interpolation not in ("linear", "lower", "higher", "nearest", "midpoint"):
        raise RuntimeError(
            f"{op}: expected linear, lower, higher, nearest or midpoint interpolation, "
            f"got {interpolation!r}"
        )
    if not input.is_floating_point() or not input.numel():
        raise RuntimeError(
            f"{op}: expected floating elements, got {input.numel()} of {input.dtype}"
        )
    if not isinstance(q, Tensor):
        if not 0 <= q <= 1:
            raise RuntimeError(f"{op}: expected q from 0 to 1, got {q}")
        q = input.new_full((), q)
    elif q.ndim > 1 or q.dtype != input.dtype or not ((q >= 0) & (q <= 1)).all():
        raise RuntimeError(f"{op}: expected q to be {input.dtype} from 0 to 1, got {q}")
    if dim is not None:
        dim = wrap_dim(dim, input.ndim, op)
    lines = input.flatten() if dim is None or not input.ndim else input.movedim(dim, -1)
    ordered, last = lines.sort()[0], lines.shape[-1] - 1
    # A float32 rank is inexact beyond 2**24.
    fractions = (q.double() if last >> 24 else q).reshape(-1)
    if op == "nanquantile":  # NaNs sort last, so each line ends where they begin
        ranks = fractions * (last - ordered.isnan().sum(-1, True)).clamp(min=0)
    else:
        ranks = (fractions * last).expand(*lines.shape[:-1], -1)
        ranks = ranks.masked_fill(ordered[..., last:].isnan(), last)
    lower, upper = ranks.floor(), ranks.ceil()
    if interpolation in ("linear", "midpoint"):
        weight = (ranks - lower).to(input.dtype) if interpolation == "linear" else 0.5
        result = ordered.gather(-1, lower.long()).lerp(ordered.gather(-1, upper.long()), weight)
    else:
        chosen = {"lower": lower, "higher": upper, "nearest": ranks.round()}[interpolation]
        result = ordered.gather(-1, chosen.long())
    shape = kept_shape(input.shape, dim) if keepdim else lines.shape[:-1]
    return result.movedim(-1, 0).reshape((*q.shape, *shape))


def _declare_quantile(name: str, doc: str) -> None:
    def quantile(
        input: Tensor,
        q: Operand,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        return _quantiles(name, input, q, dim, keepdim, interpolation)

    composite(
        quantile,
        name=name,
        doc=doc,
        forms=FORMS,
        sample=lambda make, n: (make(n, n), 0.3, -1),
        group="wide",
        autocast="float32 on host",
    )


_declare_quantile(
    "quantile",
    "The quantiles `q` along `dim`, or of all elements. A vector `q` adds a first dimension.",
)
_declare_quantile("nanquantile", "`quantile` of the elements that are not NaN.")
