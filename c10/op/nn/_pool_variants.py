"""Unpooling, power-average pooling and fractional max pooling."""

from __future__ import annotations

from math import prod

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Launch, Tensor
from c10.op.declare import CONSTANT, NN, deferred, ops, structured
from c10.op.nn.sliding_window import per_axis, spatial_sizes
from c10.op.reduce.scaling import widened
from c10.op.transforms import leading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INT64, FLOAT64 = dtypes["int64"], dtypes["float64"]


def _unpooled_sizes(
    op: str, sizes: Ints, kernel: Ints, stride: Ints | None, padding: Ints, wanted: Ints | None
) -> Ints:
    dims = len(sizes)
    stride = per_axis(stride or kernel, dims, 1, "stride", op)[-dims:]
    kernel = per_axis(kernel, dims, 1, "kernel_size", op)[-dims:]
    padding = per_axis(padding, dims, 0, "padding", op)[-dims:]
    axes = zip(sizes, kernel, stride, padding, strict=True)
    usual = tuple((size - 1) * step + window - 2 * pad for size, window, step, pad in axes)
    wanted = usual if wanted is None else wanted
    check(
        dims <= len(wanted) <= dims + 2
        and all(
            size >= 0 and abs(size - near) < step
            for size, near, step in zip(wanted[-dims:], usual, stride, strict=True)
        ),
        "{}: expected an output size of 0 or more, less than a stride from {}, got {}",
        op, usual, wanted, error=ValueError,
    )  # fmt: skip
    return wanted[-dims:]


def _declare_unpool(dims: int) -> None:
    op = f"max_unpool{dims}d"

    def sample(make: Any, n: int) -> tuple:
        input = make(n, n, *[1] * dims)
        return input, make(*input.shape, low=0, high=2, dtype=INT64), 2

    @deferred(name=op, forms=NN, sample=sample, autocast="float32 on host" if dims > 1 else None)
    def unpool(
        input: Tensor, indices: Tensor, kernel_size: Ints, stride: Ints | None = None,
        padding: Ints = (0,), output_size: Ints | None = None,
    ) -> Tensor:  # fmt: skip
        """Zeros, with each element back at the index that max pooling returned for it."""
        pooled = spatial_sizes(input, dims, op)[-dims:]
        sizes = _unpooled_sizes(op, pooled, kernel_size, stride, padding, output_size)
        check(
            indices.shape == input.shape and indices.dtype is INT64,
            "{}: expected int64 indices of shape {}, got {} of {}",
            op, tuple(input.shape), tuple(indices.shape), indices.dtype,
        )  # fmt: skip
        zeros = input.new_zeros((*input.shape[:-dims], prod(sizes)))
        return zeros.scatter(-1, indices.flatten(-dims), input.flatten(-dims)).unflatten(-1, sizes)


def _declare_lp_pool(dims: int) -> None:
    op = f"lp_pool{dims}d"

    @deferred(name=op, forms=NN, sample=lambda make, n: (make(n, n, *[2] * dims), 2.0, 2))
    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Ints, stride: Ints | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:  # fmt: skip
        """The `norm_type`-th root of the sum of that power over each window."""
        check(norm_type, "{}: expected a norm_type other than 0, got 0", op, error=ValueError)
        if abs(norm_type) == float("inf"):
            sign, largest = (1 if norm_type > 0 else -1), getattr(ops, f"max_pool{dims}d")
            return sign * largest(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        average = getattr(ops, f"avg_pool{dims}d")
        means = average(widened(input) ** norm_type, kernel_size, stride, 0, ceil_mode)
        sums = means * prod(per_axis(kernel_size, dims, 1, "kernel_size", op))
        # `where` stops the root's infinite slope at a window of zeros.
        return (ops.where(sums == 0, 0, sums) ** (1 / norm_type)).to(input.dtype)


def _fractional_taps(offset: Tensor, size: int, windows: int, kernel: int) -> Tensor:
    """The (..., windows, kernel) indices along an axis, for one offset in [0, 1) a plane."""
    step = (size - kernel) / max(windows - 1, 1)
    window = ops.arange(windows, device=offset.device)
    offset = ops.where(offset.abs() < 1024, offset, 0)[..., None]  # so that int64 holds it
    starts = ((window + offset) * step).long() - (offset * step).long()
    starts = ops.where(window == windows - 1, size - kernel, starts.clamp(0, size - kernel))
    return starts[..., None] + ops.arange(kernel, device=offset.device)


@structured(
    forms=0, derivative=CONSTANT, group="wide", built_in=True, batch=leading,
    sample=lambda make, n: (make(n, 4, 4), make(n, 2, low=0, high=1), (2, 2), (2, 2)),
)  # fmt: skip
def fractional_argmax(input: Tensor, offsets: Tensor, windows: Ints, kernel: Ints) -> Launch:
    """The index in its plane of each window's maximum. A plane has an offset for each axis."""
    shape, dims = tuple(input.shape), len(windows)
    planes, sizes = shape[:-dims], shape[-dims:]
    fits = 1 < dims == len(kernel) == len(sizes) < 4 and offsets.shape == (*planes, dims)
    for size, count, window in zip(sizes, windows, kernel, strict=False):
        fits = fits and count > 0 and 0 < window <= size - count + 1
    if not fits:
        raise RuntimeError(
            f"fractional_max_pool{dims}d: expected room for {windows} windows of {kernel}, and an "
            f"offset for each axis of each plane, got shapes {shape} and {tuple(offsets.shape)}"
        )
    return input.new_empty(planes + windows, dtype=INT64), input, offsets, windows, kernel


@fractional_argmax.define
def _(input: Tensor, offsets: Tensor, windows: Ints, kernel: Ints) -> Tensor:
    dims = len(windows)
    planes, sizes = input.shape[:-dims], input.shape[-dims:]
    index = input.new_zeros((*planes, 1, 1), dtype=INT64)
    for offset, *axis in zip(offsets.unbind(-1), sizes, windows, kernel, strict=True):
        taps = _fractional_taps(offset, *axis)
        index = index[..., :, None, :, None] * axis[0] + taps[..., None, :, None, :]
        index = index.flatten(-2).flatten(-3, -2)
    values = input.flatten(-dims).gather(-1, index.flatten(-2)).view(index.shape)
    return index.gather(-1, values.argmax(-1, True)).view(*planes, *windows)


def _declare_fractional_pool(dims: int) -> None:
    op = f"fractional_max_pool{dims}d"

    @deferred(
        name=op, forms=NN, random=True, sample=lambda make, n: (make(2, n, *[4] * dims), 2, 2)
    )
    def fractional(
        input: Tensor, kernel_size: Ints, output_size: Ints | None = None,
        output_ratio: float | tuple[float, ...] | None = None, return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
        """The largest element of each of `output_size` windows that are a random step apart."""
        sizes, planes = spatial_sizes(input, dims, op), input.shape[:-dims]
        if output_size is None:
            message = "{}: expected an output_size or an output_ratio, got neither"
            check(output_ratio is not None, message, op, error=ValueError)
            ratios: Any = output_ratio
            ratios = ratios if isinstance(ratios, tuple | list) else [ratios] * dims
            output_size = tuple(int(n * ratio) for n, ratio in zip(sizes, ratios, strict=True))
        windows = per_axis(output_size, dims, 1, "output_size", op)
        kernel = per_axis(kernel_size, dims, 1, "kernel_size", op)
        if _random_samples is None:
            offsets = ops.rand((*planes, dims), device=input.device)
        else:
            offsets = widened(_random_samples.detach()).reshape(*planes, dims)
        # PyTorch takes the width's offset first in 2-d, and last in 3-d.
        offsets = offsets.flip(-1) if dims == 2 else offsets
        offsets = offsets.double() if input.dtype is FLOAT64 else offsets
        index = fractional_argmax(input, offsets, windows[-dims:], kernel[-dims:])
        largest = input.flatten(-dims).gather(-1, index.flatten(-dims)).view_as(index)
        return (largest, index) if return_indices else largest


for _dims in (1, 2, 3):
    _declare_unpool(_dims)
    _declare_lp_pool(_dims)
for _dims in (2, 3):
    _declare_fractional_pool(_dims)
