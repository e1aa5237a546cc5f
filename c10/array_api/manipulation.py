"""The functions that reshape, join and index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import c10
from c10 import Tensor
from c10.op.emulation import as_int64
from c10.op.shapes import wrap_dim

Axes = int | Sequence[int] | None


def axes_of(axis: Axes, count: int, op: str) -> tuple[int, ...]:
    """Distinct dimensions among `count`, from the front. None means all of them."""
    if axis is None:
        return tuple(range(count))
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)
    if not all(-count <= each < count for each in axes):
        raise IndexError(f"{op}: expected axes among {count} dimensions, got {axis}")
    found = tuple(wrap_dim(each, count, op) for each in axes)
    if len({*found}) < len(found):
        raise ValueError(f"{op}: expected distinct axes, got {axis}")
    return found


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    return tuple(c10.broadcast_tensors(*arrays))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(c10.broadcast_shapes(*shapes))
    except RuntimeError as error:
        raise ValueError(*error.args) from None


def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    return x.broadcast_to(shape)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    return c10.cat([x.flatten() for x in arrays]) if axis is None else c10.cat(arrays, axis)


def expand_dims(x: Tensor, /, axis: int | Sequence[int] = 0) -> Tensor:
    added = len(axis) if isinstance(axis, Sequence) else 1
    for each in sorted(axes_of(axis, x.ndim + added, "expand_dims")):
        x = x.unsqueeze(each)
    return x


def flip(x: Tensor, /, *, axis: Axes = None) -> Tensor:
    return x.flip(axes_of(axis, x.ndim, "flip"))


def matrix_transpose(x: Tensor, /) -> Tensor:
    axes_of(-2, x.ndim, "matrix_transpose")
    return x.mT


def moveaxis(x: Tensor, source: Any, destination: Any, /) -> Tensor:
    return x.movedim(source, destination)


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return x.permute(axes)


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    return x.repeat_interleave(_as_index(repeats) if isinstance(repeats, Tensor) else repeats, axis)


def reshape(x: Tensor, /, shape: Sequence[int], *, copy: bool | None = None) -> Tensor:
    if copy:
        return x.clone(memory_format=c10.contiguous_format).view(shape)
    found = x.reshape(shape)
    if copy is False:
        try:
            return x.view(shape)
        except RuntimeError:
            raise ValueError(f"reshape: expected a shape that needs no copy, got {shape}") from None
    return found


def roll(x: Tensor, /, shift: Any, *, axis: Axes = None) -> Tensor:
    if axis is None:
        return x.roll(shift)
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)
    shifts = shift if isinstance(shift, Sequence) else (shift,) * len(axes)
    return x.roll(shifts, axes) if axes else x.clone()


def squeeze(x: Tensor, /, axis: Axes) -> Tensor:
    axes = [d for d in axes_of(axis, x.ndim, "squeeze") if axis is not None or x.shape[d] == 1]
    if any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: expected axes of size 1, got {axis} of {tuple(x.shape)}")
    return x.view([size for each, size in enumerate(x.shape) if each not in axes])


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    return c10.stack(arrays, axis)


def tile(x: Tensor, repetitions: Sequence[int], /) -> Tensor:
    return x.tile(repetitions)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(x.unbind(axis))


def _as_index(indices: Tensor) -> Tensor:
    if "int" not in indices.dtype.name:
        raise TypeError(f"expected integer indices or counts, got {indices.dtype}")
    return as_int64(indices).long()


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    if axis is None and x.ndim != 1:
        raise ValueError(f"take: expected an axis for a tensor of shape {tuple(x.shape)}")
    return x[(*[slice(None)] * axes_of(axis or 0, x.ndim, "take")[0], _as_index(indices))]


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    indices = _as_index(indices)
    return x.take_along_dim(indices + (indices < 0) * x.shape[axis], axis)
