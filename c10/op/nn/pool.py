"""Maximum and average pooling.

The internal ops work on the last two dimensions (see sliding_window.pyx). A kernel of 0 is
adaptive: window i of n over a size s runs from floor(i * s / n) up to ceil((i + 1) * s / n).
"""

from __future__ import annotations

from math import inf

from c10.guts.dtype import dtypes
from c10.guts.limits import iinfo
from c10.op.annotations import Ints, Launch, Tensor
from c10.op.declare import FUNCTION, NN, OUT, composite, ops, structured
from c10.op.nn.sliding_window import allocate_planes, pair, pool_windows, pooled_plane

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ADAPTIVE = (0, 0), (1, 1), (0, 0)  # kernel, stride and padding


def _axis_taps(
    like: Tensor, size: int, windows: int, kernel: int, stride: int, padding: int, dilation: int
) -> tuple[Tensor, Tensor, Tensor]:
    """As (windows, taps): an element for each tap, whether it is that tap's, and whether the tap
    lies within the padded size. A tap outside is given the first element of its window."""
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


def _taps(like: Tensor, plane: Ints, *window: Ints) -> list[Tensor]:
    """`_axis_taps` for a plane, with its elements, its windows and their taps each flattened."""
    down, across = (_axis_taps(like, *axis) for axis in zip(plane, *window, strict=True))
    rows = [tensor[:, None, :, None] for tensor in down]
    columns = [tensor[:, None, :] for tensor in across]
    joined = rows[0] * plane[1] + columns[0], rows[1] & columns[1], rows[2] & columns[2]
    return [tensor.flatten(2).flatten(0, 1) for tensor in joined]


def _tapped(input: Tensor, index: Tensor) -> Tensor:
    return input.flatten(-2).index_select(-1, index.flatten()).unflatten(-1, index.shape)


def _added_at(values: Tensor, index: Tensor, plane: Ints) -> Tensor:
    zeros = values.new_zeros((*values.shape[:-1], plane[0] * plane[1]))
    return zeros.scatter_add(-1, index.expand(values.shape), values).unflatten(-1, plane)


def _planes(make: Callable[..., Tensor], n: int, dims: int = 2) -> Tensor:
    return make(2, 8, *[max(n * n // 16 if dims == 1 else n // 4, 2)] * dims)


@structured(
    forms=0,
    derivative=lambda grad, result, input_shape: ops.max_pool_backward(
        grad[0], result[1], input_shape[-2:]
    ),
    sample=lambda make, n: (make(8, n, n // 4 + 2), (n // 2, 1), (2, 2), (2, 2), (0, 0), (1, 1)),
    group="nn",
)
def max_pool_with_indices(
    input: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Launch:
    """The largest element of each window, and its place in the flattened plane."""
    out = allocate_planes(input, windows), allocate_planes(input, windows, dtypes["int64"])
    return out, input, windows, kernel, stride, padding, dilation


@max_pool_with_indices.define
def _max_pool_with_indices(input: Tensor, windows: Ints, *window: Ints) -> tuple[Tensor, Tensor]:
    index, inside, _ = _taps(input, input.shape[-2:], windows, *window)
    lowest = -inf if input.is_floating_point() else iinfo(input.dtype).min
    values = ops.where(inside, _tapped(input, index), lowest)
    largest, tap = values.max(-1, keepdim=True)
    shape = (*input.shape[:-2], *windows)
    return largest.reshape(shape), index.expand(values.shape).gather(-1, tap).reshape(shape)


@composite(forms=0, sample=max_pool_with_indices.sample, group="nn")
def max_pool(
    input: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Tensor:
    """The largest element of each window, for when neither indices nor a gradient are wanted."""
    return max_pool_with_indices(input, windows, kernel, stride, padding, dilation)[0]


@structured(
    forms=0,
    derivative=lambda grad, indices: (
        grad.flatten(-2).gather(-1, indices.flatten(-2)).reshape(indices.shape)
    ),
    sample=lambda make, n: (
        make(n, n),
        make(n, n, low=0, high=4, dtype=dtypes["int64"]),
        (n, n + 3),
    ),
    group="nn",
)
def max_pool_backward(values: Tensor, indices: Tensor, plane: Ints) -> Launch:
    """Planes of zeros, to which each value is added at its place in the flattened plane."""
    return allocate_planes(values, plane), values, indices, plane


max_pool_backward.define(
    lambda values, indices, plane: _added_at(values.flatten(-2), indices.flatten(-2), plane)
)


def _divisors(inside: Tensor, padded: Tensor, count_padding: bool, divisor: int) -> Tensor | int:
    return divisor or (padded if count_padding else inside).sum(-1)


@structured(
    forms=0,
    derivative=lambda grad, input_shape, kernel, stride, padding, count_padding, divisor: (
        ops.avg_pool_backward(
            grad, input_shape[-2:], kernel, stride, padding, count_padding, divisor
        )
    ),
    sample=lambda make, n: (make(n, n), (n // 2, n // 2), (2, 2), (2, 2), (0, 0), True, 0),
    group="nn",
)
def avg_pool(
    input: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints,
    count_padding: bool, divisor: int,
) -> Launch:  # fmt: skip
    """The sum of each window over its number of taps, or over `divisor` if that is not 0."""
    out = allocate_planes(input, windows)
    return out, input, windows, kernel, stride, padding, count_padding, divisor


@avg_pool.define
def _avg_pool(
    input: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints,
    count_padding: bool, divisor: int,
) -> Tensor:  # fmt: skip
    index, inside, padded = _taps(input, input.shape[-2:], windows, kernel, stride, padding, (1, 1))
    sums = ops.where(inside, _tapped(input, index), 0).sum(-1)
    rounding = None if input.is_floating_point() else "trunc"
    means = sums.div(_divisors(inside, padded, count_padding, divisor), rounding_mode=rounding)
    return means.to(input.dtype).unflatten(-1, windows)


@structured(
    forms=0,
    derivative=lambda grad, means_shape, kernel, stride, padding, count_padding, divisor: avg_pool(
        grad, means_shape[-2:], kernel, stride, padding, count_padding, divisor
    ),
    sample=lambda make, n: (make(n // 2, n // 2), (n, n), (2, 2), (2, 2), (0, 0), True, 0),
    group="nn",
)
def avg_pool_backward(
    means: Tensor, plane: Ints, kernel: Ints, stride: Ints, padding: Ints,
    count_padding: bool, divisor: int,
) -> Launch:  # fmt: skip
    """The adjoint of `avg_pool`."""
    out = allocate_planes(means, plane)
    return out, means, plane, kernel, stride, padding, count_padding, divisor


@avg_pool_backward.define
def _avg_pool_backward(
    means: Tensor, plane: Ints, kernel: Ints, stride: Ints, padding: Ints,
    count_padding: bool, divisor: int,
) -> Tensor:  # fmt: skip
    index, inside, padded = _taps(means, plane, means.shape[-2:], kernel, stride, padding, (1, 1))
    shares = means.flatten(-2) / _divisors(inside, padded, count_padding, divisor)
    return _added_at(ops.where(inside, shares.unsqueeze(-1), 0).flatten(-2), index.flatten(), plane)


def _adapted(op: str, dims: int, input: Tensor, output_size: Any) -> Ints:
    """The number of windows. None stands for the input's own size."""
    if dims == 2 and isinstance(output_size, (tuple, list)) and input.ndim <= len(output_size):
        raise ValueError(f"{op}: expected more dimensions than {output_size}, got {input.ndim}")
    plane = pooled_plane(input, dims, op)
    sizes = output_size if isinstance(output_size, (tuple, list)) else (output_size,) * dims
    if len(sizes) != dims:
        raise RuntimeError(f"{op}: expected {dims} output sizes, got {output_size}")
    if not all(size is None or hasattr(size, "__index__") for size in sizes):
        raise TypeError(f"{op}: expected 'output_size' to be ints or None, got {output_size!r}")
    sizes = (1, *sizes)[-2:]
    return pair(
        tuple(plane[i] if sizes[i] is None else int(sizes[i]) for i in (0, 1)), 2, 0, "size", op
    )


def _maximum(dims: int, input: Tensor, window: tuple[Ints, ...], return_indices: bool) -> Any:
    op = max_pool_with_indices if return_indices else max_pool
    if dims == 2:
        return op(input, *window)
    found = op(input.unsqueeze(-2), *window)
    return (found[0].squeeze(-2), found[1].squeeze(-2)) if return_indices else found.squeeze(-2)


def _average(dims: int, input: Tensor, *arguments: Any) -> Tensor:
    if dims == 2:
        return avg_pool(input, *arguments)
    return avg_pool(input.unsqueeze(-2), *arguments).squeeze(-2)


def _declare_pools(dims: int) -> None:
    def declare(kind: str) -> Callable[..., Any]:
        return composite(
            name=f"{kind}_pool{dims}d",
            forms=NN | (FUNCTION if dims == 1 or kind == "max" else OUT if kind == "avg" else 0),
            sample=lambda make, n: (_planes(make, n, dims), 2),
            group="nn",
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
        windows = _adapted(adaptive_maximum.name, dims, input, output_size)
        return _maximum(dims, input, (windows, *_ADAPTIVE, (1, 1)), return_indices)

    @declare("adaptive_avg")
    def adaptive_average(input: Tensor, output_size: int | tuple[int | None, ...]) -> Tensor:
        """The mean of each of `output_size` windows that evenly cover the input."""
        windows = _adapted(adaptive_average.name, dims, input, output_size)
        if windows == (1, 1):
            return input.mean((-2, -1)[-dims:], keepdim=True)
        return _average(dims, input, windows, *_ADAPTIVE, False, 0)


_declare_pools(1)
_declare_pools(2)
