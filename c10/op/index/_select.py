"""Selections whose sizes don't depend on the data: coordinates, combinations and ranges."""

from __future__ import annotations

from math import comb

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Tensor, Tensors
from c10.op.declare import FUNCTION, METHOD, OUT, deferred, ops
from c10.op.formats import contiguous_format

BOOL, INT64 = dtypes["bool"], dtypes["int64"]


@deferred(
    forms=FUNCTION, sample=lambda make, n: (make(n, n, low=0, high=n * n, dtype=INT64), (n, n))
)
def unravel_index(indices: Tensor, shape: Ints) -> Tensors:
    """For each dimension of `shape`, the coordinates of these indices into its flattened form."""
    if indices.dtype.is_differentiable or indices.dtype is BOOL:
        raise TypeError(f"unravel_index: expected integer indices, got {indices.dtype}")
    if not shape:
        return ()
    if min(shape) < 0:
        raise ValueError(f"unravel_index: expected sizes of 0 or more, got {shape}")
    rest, found = indices.long(), []
    for size in shape[:0:-1]:
        found.append(rest % size)
        rest = rest // size
    return rest % shape[0], *found[::-1]


@deferred(
    forms=FUNCTION | METHOD | OUT, sample=lambda make, n: (make(n, n), {"size": n}), any_dtype=True
)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """The first `size` rows of `nonzero`, padded with `fill_value` if there are fewer."""
    check(size >= 0, "nonzero_static: expected a size of 0 or more, got {}", size)
    if not (input.ndim and input.numel()):
        return input.new_full((size, input.ndim), fill_value, dtype=INT64)
    seen = (input != 0).flatten().cumsum(0)
    places = ops.searchsorted(seen, ops.arange(size, device=input.device), right=True)
    rows = ops.stack(unravel_index(places, input.shape), 1)
    return ops.where(places.unsqueeze(1) < input.numel(), rows, fill_value)


@deferred(forms=FUNCTION, sample=lambda make, n: (make(n),), any_dtype=True)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements of a vector, in the order of `itertools`."""
    message = "combinations: expected a vector and an r of 0 or more, got shape {} and {}"
    check(input.ndim == 1 and r >= 0, message, tuple(input.shape), r)
    if not r:
        return input[:0].clone()
    # A choice with replacement is one without, from r - 1 more, less 0, 1, 2 and so on.
    count = len(input) + (r - 1) * with_replacement
    total = comb(count, r)
    check(total < 2**62, "combinations: expected a result that fits in memory, got {} rows", total)
    if not total:
        return input[:0].unsqueeze(1).expand(0, r).clone()
    # The combinatorial number system turns the number of later rows into a row's elements.
    later, columns = ops.arange(total - 1, -1, -1, device=input.device), []
    for k in range(r, 0, -1):
        steps = later.new_tensor([min(comb(n, k), total) for n in range(count)])
        from_end = ops.searchsorted(steps, later, right=True) - 1
        later = later - steps[from_end]
        columns.append(count - 1 - from_end - (r - k) * with_replacement)
    return input[ops.stack(columns, 1)]


@deferred(
    forms=FUNCTION | METHOD | OUT, casts_out=False, sample=lambda make, n: (make(n, n), 0, 1, 2)
)
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A contiguous copy of what `narrow` gives."""
    message = "narrow_copy: expected a dim below {}, got {}"
    check(dim < input.ndim, message, input.ndim, dim)
    return input.narrow(dim, start, length).clone(memory_format=contiguous_format)
