"""Gradients between tensors that share a storage, for `as_strided` and writes through views."""

from __future__ import annotations

from math import prod

from c10._tensor import Tensor
from c10.op.formats import contiguous_format
from c10.op.table import ops

Window = tuple[tuple[int, ...], tuple[int, ...], int]  # a tensor's sizes, strides and offset


def paired(parts: Tensor) -> Tensor:
    """`view_as_complex`, of a copy if the layout allows no view."""
    *strides, last = parts.stride()
    if last != 1 or any(n % 2 for n in (*strides, parts.storage_offset())):
        parts = parts.clone(memory_format=contiguous_format)
    return ops.view_as_complex(parts)


def window_of_parts(window: Window) -> Window:
    """The window of `view_as_real` of a tensor that has this one."""
    sizes, strides, offset = window
    return (*sizes, 2), (*[2 * stride for stride in strides], 1), 2 * offset


def _span(window: Window) -> tuple[int, int]:
    sizes, strides, low = window
    high = low + 1
    for dim, stride in enumerate(strides):
        if (reach := (sizes[dim] - 1) * stride) < 0:
            low += reach
        else:
            high += reach
    return low, high


def is_one_to_one(window: Window) -> bool:
    reach = 0
    for stride, size in sorted(zip(map(abs, window[1]), window[0], strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += (size - 1) * stride
    return True


def is_dense(window: Window) -> bool:
    """Whether the elements fill a range of the storage, in some order of the dimensions."""
    low, high = _span(window)
    return low == window[2] and high - low == prod(window[0]) and is_one_to_one(window)


class Stretch:
    """The range of a storage that covers some windows."""

    def __init__(self, first: Window, *others: Window) -> None:
        low, high = _span(first)
        for start, stop in map(_span, others):
            low, high = min(low, start), max(high, stop)
        self.start, self.length = low, high - low

    def holds(self, window: Window) -> bool:
        low, high = _span(window)
        return self.start <= low and high <= self.start + self.length

    def through(self, flat: Tensor, window: Window) -> Tensor:
        return flat.as_strided(window[0], window[1], flat.storage_offset() + window[2] - self.start)

    def gathered(self, values: Tensor, window: Window) -> Tensor:
        """For each element of the range, the sum of the values that the window maps to it."""
        flat = values.new_zeros(self.length)
        if is_one_to_one(window):
            self.through(flat, window).copy_(values)
            return flat
        places = self.through(ops.arange(self.length, device=values.device), window)
        return flat.index_put((places,), values, True)


def _part_of(values: Tensor, whole: Window, part: Window) -> Tensor | None:
    """A window's part of the values of another that holds it, as a view. None if there is none."""
    (low, high), (start, stop) = _span(whole), _span(part)
    if values.stride() != whole[1] or not (low <= start and stop <= high and is_dense(whole)):
        return None
    return values.as_strided(part[0], part[1], values.storage_offset() + part[2] - whole[2])


def move_gradient(grad: Tensor, source: Window, target: Window, into: Tensor | None) -> Tensor:
    """The gradient of the target window, given that of the source, added to `into` if given."""
    if 0 in source[0] or 0 in target[0]:
        return grad.new_zeros(target[0]) if into is None else into
    if into is not None:
        part = _part_of(into, target, source) if is_one_to_one(source) else None
        if part is None:
            return into.add_(move_gradient(grad, source, target, None))
        part.add_(grad)
        return into
    stretch = Stretch(source, target)
    result = stretch.through(stretch.gathered(grad, source), target)
    if is_one_to_one(target):
        return result
    # Elements that alias one address share its gradient equally.
    return result / stretch.through(stretch.gathered(grad.new_ones(target[0]), target), target)


def split_gradient(
    grad: Tensor, whole: Window, part: Window, needs_rest: bool, may_change: bool
) -> tuple[Tensor | None, Tensor]:
    """Split a gradient in two: with an overwritten part zeroed, and that of the part alone."""
    if 0 in part[0] or 0 in whole[0]:
        return grad, grad.new_zeros(part[0])
    overwritten = _part_of(grad, whole, part) if may_change else None
    if overwritten is None:
        stretch = Stretch(whole, part)
        flat = stretch.gathered(grad, whole)
        grad, overwritten = stretch.through(flat, whole), stretch.through(flat, part)
    if not needs_rest:
        return None, overwritten
    taken = overwritten.clone()
    overwritten.zero_()
    return grad, taken
