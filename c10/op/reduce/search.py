"""Finding values among others, and counting them."""

from __future__ import annotations

import math

from c10.guts.dtype import dtypes, promote_types
from c10.guts.limits import finfo
from c10.op.annotations import Ints, Launch, Number, Operand, Tensor
from c10.op.declare import CONSTANT, FUNCTION, METHOD, OUT, composite, ops, structured
from c10.op.formats import contiguous_format
from c10.op.reduce.scaling import widened
from c10.op.shapes import wrap_dim
from c10.op.transforms import COUNTS, MODULAR, ORDERED, POSITIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Up to this many comparisons, trying every pair is quicker than sorting.
_FEW_PAIRS = 8192
# This many elements at the start of each row usually tell the rows apart.
_LEADING = 4


def _sorted_sample(make: Any, n: int) -> tuple:
    return make(n).sort()[0], make(n, n)


@structured(
    forms=0, derivative=CONSTANT, sample=lambda *a: (*_sorted_sample(*a), False), group="wide",
    uints=POSITIONS,
)
def binary_search(boundaries: Tensor, values: Tensor, right: bool) -> Launch:
    """How many of the sorted `boundaries` lie below each value, or if `right` not above it."""
    shape = boundaries.shape
    if not shape or (len(shape) > 1 and (not values.ndim or values.shape[:-1] != shape[:-1])):
        raise RuntimeError(
            "searchsorted: expected one sorted line, or one for each line of values, "
            f"got {tuple(shape)} and {tuple(values.shape)}"
        )
    if boundaries.dtype is not values.dtype:
        is_whole = not (boundaries.is_floating_point() or values.is_floating_point())
        common = ops.result_type(boundaries, values)
        common = promote_types(boundaries.dtype, values.dtype) if is_whole else common
        # No dtype holds both uint64 and int64, but the definition can compare them exactly.
        if not (is_whole and common.is_floating_point):
            boundaries, values = boundaries.to(common), values.to(common)
    return values.new_empty(values.shape, dtype=dtypes["int64"]), boundaries, values, right


@binary_search.define
def _(boundaries: Tensor, values: Tensor, right: bool) -> Tensor:
    lines = values.flatten() if boundaries.ndim == 1 else values
    length = boundaries.shape[-1]
    below = lines.new_zeros(lines.shape, dtype=dtypes["int64"])
    for bit in reversed(range(length.bit_length())):
        trial = (below + (1 << bit)).clamp(max=length)
        edge = boundaries.gather(-1, trial - 1)
        below = ops.where((edge <= lines if right else edge < lines) | lines.isnan(), trial, below)
    return below.reshape(values.shape)


def _as_tensor(value: Number, beside: Tensor) -> Tensor:
    common = ops.result_type(beside, value)
    whole = dtypes["uint64" if value >= 2**63 else "int64"]
    return beside.new_full((), value, dtype=common if common.is_floating_point else whole)


def _search(boundaries: Tensor, values: Operand, right: bool, narrow: bool) -> Tensor:
    if not isinstance(values, Tensor):
        values = _as_tensor(values, boundaries)
    found = binary_search(boundaries, values, right)
    return found.int() if narrow else found


@composite(forms=FUNCTION | OUT, sample=_sorted_sample, group="wide")
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would be inserted to keep the last dimension sorted, left or right of ties.

    `sorter` gives the positions that sort a sequence that is not sorted itself.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: expected one side, got side={side!r} and right={right}")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or sorter.dtype is not dtypes["int64"]:
            raise RuntimeError(
                f"searchsorted: expected an int64 sorter of {tuple(sorted_sequence.shape)}, "
                f"got {sorter.dtype} of {tuple(sorter.shape)}"
            )
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    return _search(sorted_sequence, input, right or side == "right", out_int32)


@composite(forms=FUNCTION | OUT, sample=lambda *a: _sorted_sample(*a)[::-1], group="wide")
def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The bucket of each value, among those that the sorted `boundaries` divide."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: expected 1-d boundaries, got {tuple(boundaries.shape)}")
    return _search(boundaries, input, right, out_int32)


@composite(forms=FUNCTION | OUT, sample=lambda make, n: (make(n, n), make(n)), group="wide")
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
    if not isinstance(test_elements, Tensor):
        if not isinstance(elements, Tensor):
            raise TypeError("isin: expected at least one Tensor, got two numbers")
        found = elements == test_elements
    elif not isinstance(elements, Tensor):
        found = (test_elements == elements).any()
    elif elements.numel() * test_elements.numel() <= _FEW_PAIRS:
        found = (elements.unsqueeze(-1) == test_elements.flatten()).any(-1)
    else:
        known = test_elements.flatten().sort()[0]
        found = known[binary_search(known[:-1], elements, False)] == elements
    return ~found if invert else found


@composite(group="wide")
def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    """How many elements over `dim`, or of the whole tensor, are nonzero."""
    return input.bool().sum(dim)


def _starts_of_runs(items: Tensor) -> Tensor:
    """Whether each item along dimension 0 starts a run of equal ones."""
    starts = items.new_ones(items.shape[0], dtype=dtypes["bool"])
    differs = items[1:] != items[:-1]
    starts[1:] = differs.any(1) if differs.ndim > 1 else differs
    return starts


def _lexical_order(rows: Tensor) -> Tensor:
    """The order of the rows of a matrix, by their first elements that differ."""
    order, used = ops.arange(rows.shape[0], device=rows.device), 0
    while used < rows.shape[1] and len(order) > 1:
        used = min(8 * used or _LEADING, rows.shape[1])
        for column in reversed(rows[:, :used].unbind(1)):
            order = order[column[order].argsort()]
        if used < rows.shape[1]:
            heads = rows[:, :used].index_select(0, order)
            rising = (heads[:-1] < heads[1:]).any(1)
            if rising.all() or (rising | ~_starts_of_runs(rows.index_select(0, order))[1:]).all():
                break
    return order


def _starts_of_rows(rows: Tensor, order: Tensor | None) -> Tensor:
    """`_starts_of_runs` of the rows of a matrix, taken in `order`."""
    for part in (rows[:, :_LEADING], rows) if rows.shape[1] > _LEADING else (rows,):
        starts = _starts_of_runs(part if order is None else part.index_select(0, order))
        if part is rows or starts.all():
            break
    return starts


def tallied(input: Tensor, inverse: bool, counts: bool) -> list[Tensor] | None:
    """The results of `unique` for many integers of a short range, which need no sort; or None."""
    if input.numel() < 1024 or input.is_floating_point() or input.dtype is dtypes["bool"]:
        return None
    least = input.min().item()
    if input.max().item() - least > 2 * input.numel():
        return None
    places = input.long() - least if least else input.long()
    tallies = bincount(places.flatten())
    present = tallies.nonzero().view(-1)
    results = [(present + least).to(input.dtype)]
    if inverse:
        results.append((tallies.bool().cumsum(0) - 1)[places])
    return [*results, tallies[present]] if counts else results


def _distinct(
    op: str, input: Tensor, sorts: bool, inverse: bool, counts: bool, dim: int | None
) -> list[Tensor]:
    if dim is None:
        items, order = input.flatten().sort() if sorts else (input.flatten(), None)
        starts = _starts_of_runs(items)
        results = [items.clone() if starts.all() else items[starts]]
    elif not input.ndim:
        raise IndexError(f"{op}: expected a tensor with a dimension {dim}, got a 0-d one")
    else:
        items = input.movedim(wrap_dim(dim, input.ndim, op), 0).unsqueeze(-1).flatten(1)
        order = _lexical_order(items) if sorts else None
        starts = _starts_of_rows(items, order)
        if order is None and starts.all():
            results = [input.clone(memory_format=contiguous_format)]
        else:
            chosen = starts.nonzero().view(-1) if order is None else order[starts]
            results = [input.index_select(dim, chosen).contiguous()]
    if inverse:
        runs = starts.cumsum(0) - 1
        runs = runs if order is None else runs.scatter(0, order, runs)
        results.append(runs.view(input.shape) if dim is None else runs)
    if counts:
        firsts = starts.nonzero().view(-1)
        results.append(firsts.diff(append=firsts.new_full((1,), items.shape[0])))
    return results


@composite(dynamic=True, group="wide", uints=ORDERED)
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in order.

    On request, also the index of each input element among them, and their counts.
    """
    results = tallied(input, return_inverse, return_counts) if dim is None else None
    results = results or _distinct("unique", input, True, return_inverse, return_counts, dim)
    return tuple(results) if len(results) > 1 else results[0]


@composite(dynamic=True, group="wide", uints=MODULAR)
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """As `unique`, but keeping the first of each run of equal elements, without sorting."""
    results = _distinct("unique_consecutive", input, False, return_inverse, return_counts, dim)
    return tuple(results) if len(results) > 1 else results[0]


def _tally(bins: Tensor, count: int, weights: Tensor | None) -> Tensor:
    weights = bins.new_ones(()).expand(bins.shape) if weights is None else weights
    return weights.new_zeros(count).scatter_add_(0, bins, weights)


@composite(
    dynamic=True,
    sample=lambda make, n: (make(n * n, low=0, high=n, dtype=dtypes["int64"]),),
    group="wide",
    raises=True,
    uints=COUNTS,
)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its `weights`."""
    if input.is_floating_point() or input.dtype is dtypes["bool"]:
        raise NotImplementedError(f"bincount: expected integers, got {input.dtype}")
    if input.ndim != 1 or minlength < 0 or (weights is not None and weights.shape != input.shape):
        given = "no weights" if weights is None else f"weights of {tuple(weights.shape)}"
        raise RuntimeError(
            "bincount: expected a vector, weights of its shape and a minlength of zero or more, "
            f"got {tuple(input.shape)}, {given} and {minlength}"
        )
    if not input.numel():
        return _tally(input.long(), minlength, None)
    if input.min() < 0:
        raise RuntimeError(f"bincount: expected no negative element, got {input.min().item()}")
    if weights is not None and weights.dtype is not dtypes["float32"]:
        weights = weights.double()
    return _tally(input.long(), max(input.max().item() + 1, minlength), weights)


@composite(
    forms=FUNCTION | METHOD | OUT, sample=lambda make, n: (make(n, n), 8, -1, 1), group="wide"
)
def histc(input: Tensor, bins: int = 100, min: Number = 0, max: Number = 0) -> Tensor:
    """How many elements fall in each of `bins` equal bins; if `min == max`, over their range."""
    if not input.is_floating_point():
        raise NotImplementedError(f"histc: expected a floating dtype, got {input.dtype}")
    x = input.detach().flatten()
    low, high = (x.min().item(), x.max().item()) if min == max and len(x) else (min, max)
    if low == high:
        low, high = low - 1, high + 1
    if bins <= 0 or not -math.inf < low < high < math.inf:
        raise RuntimeError(
            f"histc: expected some bins over a finite range, got {bins} from {low} to {high}"
        )
    is_inside = (x >= low) & (x <= high)
    if (span := (high - low) * bins) > 2**15 and span > finfo(x.dtype).max:  # It would overflow.
        shrunk = 2.0 ** -(bins.bit_length() + 1)  # A power of two changes no rounding.
        x, low, high = widened(x) * shrunk, low * shrunk, high * shrunk
    # Whatever lies outside, NaN included, goes to a bin beyond the last.
    places = ((x - low) * bins / (high - low)).long().clamp(max=bins - 1)
    places = ops.where(is_inside, places, bins)
    return _tally(places, bins + 1, None)[:bins].to(input.dtype)
