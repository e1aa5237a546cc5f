"""Maximum and average pooling in one to three dimensions.

The internal ops work on the last dimensions; sliding_window.pyx describes their parameters. A
kernel size of 0 means adaptive pooling: window i of n over a size s runs from floor(i * s / n) up
to ceil((i + 1) * s / n).
"""

from __future__ import annotations

from math import inf, prod

from c10.guts.dtype import dtypes
from c10.guts.limits import iinfo
from c10.op.annotations import Ints, Launch, Tensor
from c10.op.declare import FUNCTION, NN, OUT, composite, ops, structured
from c10.op.nn.sliding_window import adaptive_windows, allocate_pooled, as_one_row, pool_windows
from c10.op.roles import Pool
from c10.op.transforms import LINEAR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _axis_taps(
    like: Tensor, size: int, windows: int, kernel: int, stride: int, padding: int, dilation: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Three (windows, taps) matrices: the index of each tap's element, whether the tap lies in the
    input, and whether it lies in the padded input. A tap outside gets an index from its window."""
    window = ops.arange(windows, device=like.device).unsqueeze(1)
    if kernel:
        start, end = window * stride - padding, window * 0 + size + padding
    else:
        start, end = window * size // windows, -(-(window + 1) * size // windows)
        kernel = size // windows + 2
    index = start + ops.arange(kernel, device=like.device) * dilation
    padded = index < end
    inside = padded & (index >= 0) & (index < size)
    first = ops.where(start < 0, start % dilation, start).clamp(max=size - 1)
    return ops.where(inside, index, first), inside, padded


def _taps(like: Tensor, sizes: Ints, *window: Ints) -> list[Tensor]:
    """`_axis_taps` over all axes, with the elements, the windows and their taps each flattened."""
    axes = [_axis_taps(like, *axis) for axis in zip(sizes, *window, strict=True)]
    found = [*axes[0]]
    for size, axis in zip(sizes[1:], axes[1:], strict=True):
        outer = [tensor[:, None, :, None] for tensor in found]
        inner = [tensor[:, None, :] for tensor in axis]
        joined = outer[0] * size + inner[0], outer[1] & inner[1], outer[2] & inner[2]
        found = [tensor.flatten(2).flatten(0, 1) for tensor in joined]
    return found


def _tapped(input: Tensor, dims: int, index: Tensor) -> Tensor:
    return input.flatten(-dims).index_select(-1, index.flatten()).unflatten(-1, index.shape)


def _picked(values: Tensor, indices: Tensor, dims: int) -> Tensor:
    return values.flatten(-dims).gather(-1, indices.flatten(-dims)).reshape(indices.shape)


def _added_at(values: Tensor, index: Tensor, sizes: Ints) -> Tensor:
    zeros = values.new_zeros((*values.shape[:-1], prod(sizes)))
    return zeros.scatter_add(-1, index.expand(values.shape), values).unflatten(-1, sizes)


@structured(
    forms=0,
    derivative=lambda grad, result, input_shape, windows: ops.max_pool_backward(
        grad[0], result[1], input_shape[-len(windows) :]
    ),
    tangent=lambda tangent, result, windows: (_picked(tangent, result[1], len(windows)), None),
    sample=lambda make, n: (make(8, n, n // 4 + 2), (n // 2, 1), (2, 2), (2, 2), (0, 0), (1, 1)),
    group="nn",
)
def max_pool_with_indices(
    input: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Launch:
    """The largest element of each window, and its index in the flattened spatial dimensions."""
    out = allocate_pooled(input, windows), allocate_pooled(input, windows, dtypes["int64"])
    return out, input, windows, kernel, stride, padding, dilation


@max_pool_with_indices.define
def _max_pool_with_indices(input: Tensor, windows: Ints, *window: Ints) -> tuple[Tensor, Tensor]:
    dims = len(windows)
    index, inside, _ = _taps(input, input.shape[-dims:], windows, *window)
    lowest = -inf if input.is_floating_point() else iinfo(input.dtype).min
    values = ops.where(inside, _tapped(input, dims, index), lowest)
    largest, tap = values.max(-1, keepdim=True)
    shape = (*input.shape[:-dims], *windows)
    return largest.reshape(shape), index.expand(values.shape).gather(-1, tap).reshape(shape)


@composite(forms=0, sample=max_pool_with_indices.sample, group="nn", role=Pool())
def max_pool(
    input: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Tensor:
    """The largest element of each window, for when neither indices nor a gradient are wanted."""
    return max_pool_with_indices(input, windows, kernel, stride, padding, dilation)[0]


@structured(
    forms=0,
    derivative=lambda grad, indices, sizes: _picked(grad, indices, len(sizes)),
    tangent=LINEAR,
    sample=lambda make, n: (
        make(n, n),
        make(n, n, low=0, high=4, dtype=dtypes["int64"]),
        (n, n + 3),
    ),
    group="nn",
    raises=True,
)
def max_pool_backward(values: Tensor, indices: Tensor, sizes: Ints) -> Launch:
    """Zeros of these spatial sizes, to which each value is added at its flat index."""
    return allocate_pooled(indices, sizes, values.dtype), values, indices, sizes


@max_pool_backward.define
def _max_pool_backward(values: Tensor, indices: Tensor, sizes: Ints) -> Tensor:
    return _added_at(values.flatten(-len(sizes)), indices.flatten(-len(sizes)), sizes)


def _divisors(inside: Tensor, padded: Tensor, count_padding: bool, divisor: int) -> Tensor | int:
    return divisor or (padded if count_padding else inside).sum(-1)


@structured(
    forms=0,
    derivative=lambda grad, input_shape, kernel, stride, padding, count_padding, divisor: (
        ops.avg_pool_backward(
            grad, input_shape[-len(kernel) :], kernel, stride, padding, count_padding, divisor
        )
    ),
    tangent=LINEAR,
    sample=lambda make, n: (make(n, n), (n // 2, n // 2), (2, 2), (2, 2), (0, 0), True, 0),
    group="nn",
    role=Pool(),
)
def avg_pool(
    input: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints,
    count_padding: bool, divisor: int,
) -> Launch:  # fmt: skip
    """The sum of each window over its number of taps, or over `divisor` if that is not 0."""
    out = allocate_pooled(input, windows)
    return out, input, windows, kernel, stride, padding, count_padding, divisor


@avg_pool.define
def _avg_pool(
    input: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints,
    count_padding: bool, divisor: int,
) -> Tensor:  # fmt: skip
    dims = len(windows)
    window = windows, kernel, stride, padding, (1,) * dims
    index, inside, padded = _taps(input, input.shape[-dims:], *window)
    sums = ops.where(inside, _tapped(input, dims, index), 0).sum(-1)
    rounding = None if input.is_floating_point() else "trunc"
    means = sums.div(_divisors(inside, padded, count_padding, divisor), rounding_mode=rounding)
    return means.to(input.dtype).unflatten(-1, windows)


@structured(
    forms=0,
    derivative=lambda grad, means_shape, kernel, stride, padding, count_padding, divisor: avg_pool(
        grad, means_shape[-len(kernel) :], kernel, stride, padding, count_padding, divisor
    ),
    tangent=LINEAR,
    sample=lambda make, n: (make(n // 2, n // 2), (n, n), (2, 2), (2, 2), (0, 0), True, 0),
    group="nn",
)
def avg_pool_backward(
    means: Tensor, sizes: Ints, kernel: Ints, stride: Ints, padding: Ints,
    count_padding: bool, divisor: int,
) -> Launch:  # fmt: skip
    """The gradient of `avg_pool`'s input."""
    out = allocate_pooled(means, sizes)
    return out, means, sizes, kernel, stride, padding, count_padding, divisor


@avg_pool_backward.define
def _avg_pool_backward(
    means: Tensor, sizes: Ints, kernel: Ints, stride: Ints, padding: Ints,
    count_padding: bool, divisor: int,
) -> Tensor:  # fmt: skip
    dims = len(sizes)
    window = means.shape[-dims:], kernel, stride, padding, (1,) * dims
    index, inside, padded = _taps(means, sizes, *window)
    shares = means.flatten(-dims) / _divisors(inside, padded, count_padding, divisor)
    return _added_at(ops.where(inside, shares.unsqueeze(-1), 0).flatten(-2), index.flatten(), sizes)


def _maximum(dims: int, input: Tensor, window: tuple[Ints, ...], return_indices: bool) -> Any:
    op = max_pool_with_indices if return_indices else max_pool
    if dims > 1:
        return op(input, *window)
    found = op(as_one_row(input), *window)
    return (found[0].squeeze(-2), found[1].squeeze(-2)) if return_indices else found.squeeze(-2)


def _average(dims: int, input: Tensor, *arguments: Any) -> Tensor:
    if dims > 1:
        return avg_pool(input, *arguments)
    return avg_pool(as_one_row(input), *arguments).squeeze(-2)


def _declare_pools(dims: int) -> None:
    def declare(kind: str) -> Callable[..., Any]:
        return composite(
            name=f"{kind}_pool{dims}d",
            forms=NN | (FUNCTION if dims == 1 or kind == "max" else OUT if kind == "avg" else 0),
            sample=lambda make, n: (
                make(2, 8, *[max(round((n * n / 16) ** (1 / dims)), 2)] * dims),
                2,
            ),
            group="nn",
            autocast="float32 on host" if dims == 3 else None,
        )

    @declare("max")
    def maximum(
        input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = (0,),
        dilation: Ints = (1,), ceil_mode: bool = False, return_indices: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
        """The largest element of each window. The stride defaults to the kernel size."""
        op = maximum.name
        window = pool_windows(op, dims, input, kernel_size, stride, padding, dilation, ceil_mode)
        return _maximum(dims, input, window, return_indices)

    @declare("avg")
    def average(
        input: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = (0,),
        ceil_mode: bool = False, count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:  # fmt: skip
        """The mean of each window. The stride defaults to the kernel size."""
        window = pool_windows(
            average.name, dims, input, kernel_size, stride, padding, (1,), ceil_mode
        )
        if divisor_override == 0:
            raise RuntimeError(f"{average.name}: expected a divisor other than 0, got 0")
        return _average(dims, input, *window[:4], count_include_pad, divisor_override or 0)

    @declare("adaptive_max")
    def adaptive_maximum(
        input: Tensor, output_size: int | tuple[int | None, ...], return_indices: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """The largest element of each of `output_size` windows that evenly cover the input."""
        window = adaptive_windows(adaptive_maximum.name, dims, input, output_size)
        return _maximum(dims, input, window, return_indices)

    @declare("adaptive_avg")
    def adaptive_average(input: Tensor, output_size: int | tuple[int | None, ...]) -> Tensor:
        """The mean of each of `output_size` windows that evenly cover the input."""
        window = adaptive_windows(adaptive_average.name, dims, input, output_size)
        if prod(window[0]) == 1:
            return input.mean((-3, -2, -1)[-dims:], keepdim=True)
        return _average(dims, input, *window[:4], False, 0)


for _dims in (1, 2, 3):
    _declare_pools(_dims)
