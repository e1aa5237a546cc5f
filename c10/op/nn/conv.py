"""Convolutions, and the patches that they are defined by.

Three internal ops on batches of planes (see sliding_window.pyx) are one another's derivatives:
given two of image, weight and response, each computes the third.
"""

from __future__ import annotations

from c10.op.annotations import Ints, Launch, Tensor
from c10.op.declare import FUNCTION, NN, composite, ops, structured
from c10.op.nn.sliding_window import count_windows, kernel_of, pair, plane_of, spacing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _reach(windows: Ints, kernel: Ints, stride: Ints, dilation: Ints) -> list[int]:
    """The padded sizes that the windows cover."""
    return [(windows[i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1 for i in (0, 1)]


def _patches(
    image: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Tensor:
    """(batch, channels, *plane) as a view of shape (batch, channels, *kernel, *windows)."""
    reach = _reach(windows, kernel, stride, dilation)
    below, right = (max(reach[i] - image.shape[2 + i] - padding[i], 0) for i in (0, 1))
    if below or right or any(padding):
        image = ops.pad(image, (padding[1], right, padding[0], below))
    for i in (0, 1):
        span = (kernel[i] - 1) * dilation[i] + 1
        image = image.narrow(2 + i, 0, reach[i]).unfold(2 + i, span, stride[i])[..., :: dilation[i]]
    return image.permute(0, 1, 4, 5, 2, 3)


def _summed_patches(
    patches: Tensor, plane: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Tensor:
    """The adjoint of `_patches`: each patch added to its place in the image."""
    kernel, windows = patches.shape[2:4], patches.shape[4:]
    reach = _reach(windows, kernel, stride, dilation)
    padded = [max(reach[i], padding[i] + plane[i]) for i in (0, 1)]
    image = patches.new_zeros((*patches.shape[:2], *padded))
    places = _patches(image, windows, kernel, stride, (0, 0), dilation)
    for i in range(kernel[0]):
        for j in range(kernel[1]):  # Windows overlap, but not at one tap.
            places[:, :, i, j].add_(patches[:, :, i, j])
    return image.narrow(2, padding[0], plane[0]).narrow(3, padding[1], plane[1]).contiguous()


def _grouped(tensor: Tensor, dim: int, groups: int) -> Tensor:
    return tensor.unflatten(dim, (groups, tensor.shape[dim] // groups))


def _columns(image: Tensor, groups: int, *window: Ints) -> Tensor:
    """(batch, groups, channels of a group * taps, windows)."""
    return _grouped(_patches(image, *window), 1, groups).flatten(5).flatten(2, 4)


def _biased(planes: Tensor, bias: Tensor | None) -> Tensor:
    return planes if bias is None else planes + bias[:, None, None]


def _sample(make: Callable[..., Tensor], n: int, *rest: Any) -> tuple[Any, ...]:
    side = max(n // 4, 3)
    return make(2, 8, side, side), *rest, (1, 1), (1, 1), (1, 1), 1


@structured(
    forms=0,
    derivative={
        "image": lambda grad, weight, image_shape, stride, padding, dilation, groups: (
            convolution_transpose(
                grad, weight, None, image_shape[2:], stride, padding, dilation, groups
            )
        ),
        "weight": lambda grad, image, weight_shape, stride, padding, dilation, groups: (
            ops.convolution_backward_weight(
                image, grad, weight_shape[2:], stride, padding, dilation, groups
            )
        ),
        "bias": lambda grad: grad.sum((0, 2, 3)),
    },
    sample=lambda make, n: _sample(make, n, make(8, 8, 3, 3), make(8), (max(n // 4, 3),) * 2),
    group="nn",
)
def convolution(
    image: Tensor, weight: Tensor, bias: Tensor | None,
    windows: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Launch:  # fmt: skip
    """The response of a weight to an image, at the given number of windows."""
    out = image.new_empty((len(image), len(weight), *windows))
    return out, image, weight, bias, windows, stride, padding, dilation, groups


@convolution.define
def _convolution(
    image: Tensor, weight: Tensor, bias: Tensor | None,
    windows: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Tensor:  # fmt: skip
    columns = _columns(image, groups, windows, weight.shape[2:], stride, padding, dilation)
    response = _grouped(weight.flatten(1), 0, groups) @ columns
    return _biased(response.reshape(len(image), len(weight), *windows), bias)


@structured(
    forms=0,
    derivative={
        "response": lambda grad, weight, response_shape, stride, padding, dilation, groups: (
            ops.convolution(
                grad, weight, None, response_shape[2:], stride, padding, dilation, groups
            )
        ),
        "weight": lambda grad, response, weight_shape, stride, padding, dilation, groups: (
            ops.convolution_backward_weight(
                grad, response, weight_shape[2:], stride, padding, dilation, groups
            )
        ),
        "bias": lambda grad: grad.sum((0, 2, 3)),
    },
    sample=lambda make, n: _sample(make, n, make(8, 8, 3, 3), make(8), (max(n // 4, 3),) * 2),
    group="nn",
)
def convolution_transpose(
    response: Tensor, weight: Tensor, bias: Tensor | None,
    plane: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Launch:  # fmt: skip
    """The adjoint of `convolution` in its image, whose sizes are `plane`."""
    out = response.new_empty((len(response), weight.shape[1] * groups, *plane))
    return out, response, weight, bias, plane, stride, padding, dilation, groups


@convolution_transpose.define
def _convolution_transpose(
    response: Tensor, weight: Tensor, bias: Tensor | None,
    plane: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Tensor:  # fmt: skip
    columns = _grouped(weight.flatten(1), 0, groups).mT @ _grouped(response.flatten(2), 1, groups)
    channels = weight.shape[1] * groups
    patches = columns.reshape(len(response), channels, *weight.shape[2:], *response.shape[2:])
    return _biased(_summed_patches(patches, plane, stride, padding, dilation), bias)


@structured(
    forms=0,
    derivative={
        "image": lambda grad, response, image_shape, stride, padding, dilation, groups: (
            ops.convolution_transpose(
                response, grad, None, image_shape[2:], stride, padding, dilation, groups
            )
        ),
        "response": lambda grad, image, response_shape, stride, padding, dilation, groups: (
            convolution(image, grad, None, response_shape[2:], stride, padding, dilation, groups)
        ),
    },
    sample=lambda make, n: _sample(make, n, _sample(make, n)[0], (3, 3)),
    group="nn",
)
def convolution_backward_weight(
    image: Tensor, response: Tensor,
    kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Launch:  # fmt: skip
    """The adjoint of `convolution` in its weight."""
    out = image.new_empty((response.shape[1], image.shape[1] // groups, *kernel))
    return out, image, response, kernel, stride, padding, dilation, groups


@convolution_backward_weight.define
def _convolution_backward_weight(
    image: Tensor, response: Tensor,
    kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Tensor:  # fmt: skip
    columns = _columns(image, groups, response.shape[2:], kernel, stride, padding, dilation)
    weight = _grouped(response.flatten(2), 1, groups) @ columns.mT
    return weight.sum(0, dtype=weight.dtype).reshape(
        response.shape[1], image.shape[1] // groups, *kernel
    )


def _on_planes(op: Any, dims: int, input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    if input.ndim == dims + 1:
        return _on_planes(op, dims, input.unsqueeze(0), weight, *rest).squeeze(0)
    if dims == 1:
        return op(input.unsqueeze(2), weight.unsqueeze(2), *rest).squeeze(2)
    return op(input, weight, *rest)


def _public(name: str, dims: int) -> Callable[..., Any]:
    def sample(make: Callable[..., Tensor], n: int) -> tuple[Tensor, Tensor]:
        side = max(n * n // 16 if dims == 1 else n // 4, 3)
        return make(2, 8, *[side] * dims), make(8, 8, *[3] * dims)

    return composite(name=name, forms=FUNCTION | NN, sample=sample, group="nn")


def _declare_convolution(dims: int) -> None:
    op = f"conv{dims}d"

    @_public(op, dims)
    def public(
        input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = (1,),
        padding: Ints | str | int = 0, dilation: Ints = (1,), groups: int = 1,
    ) -> Tensor:  # fmt: skip
        """Slide a weight (out channels, in channels / groups, *kernel) over the input.

        The input is ([batch,] channels, *spatial). `padding` may also be "valid" or "same".
        """
        plane = plane_of(input, dims, op)
        kernel = kernel_of(op, dims, input, weight, bias, groups, False)
        same = isinstance(padding, str) and padding == "same"
        stride, before, dilation = spacing(stride, _amounts(padding, op), dilation, dims, op)
        if not same:
            windows = count_windows(plane, kernel, stride, before, dilation, False, op)
        elif stride == (1, 1):
            windows, before = plane, tuple((kernel[i] - 1) * dilation[i] // 2 for i in (0, 1))
        else:
            raise RuntimeError(f"{op}: expected a stride of 1 with padding='same', got {stride}")
        return _on_planes(
            convolution, dims, input, weight, bias, windows, stride, before, dilation, groups
        )


def _amounts(padding: Any, op: str) -> Ints:
    if type(padding) is int:
        return (padding,)
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise RuntimeError(f"{op}: expected padding of 'same' or 'valid', got {padding!r}")
        return (0,)
    amounts = tuple(padding) if isinstance(padding, (tuple, list)) else (padding,)
    for amount in amounts:
        if not hasattr(amount, "__index__"):
            raise TypeError(f"{op}: expected 'padding' to be ints or a str, got {padding!r}")
    return amounts


def _declare_transposed_convolution(dims: int) -> None:
    op = f"conv_transpose{dims}d"

    @_public(op, dims)
    def transposed(
        input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = (1,),
        padding: Ints = (0,), output_padding: Ints = (0,), groups: int = 1, dilation: Ints = (1,),
    ) -> Tensor:  # fmt: skip
        """The adjoint of a convolution by a weight (in channels, out channels / groups, *kernel).

        Strides map several sizes to one; `output_padding` chooses among them.
        """
        windows = plane_of(input, dims, op)
        kernel = kernel_of(op, dims, input, weight, bias, groups, True)
        stride, padding, dilation = spacing(stride, padding, dilation, dims, op)
        extra = pair(output_padding, dims, 0, "output padding", op)
        if any(extra[i] >= max(stride[i], dilation[i]) for i in (0, 1)):
            raise RuntimeError(
                f"{op}: expected output padding below the stride or the dilation, got {extra}"
            )
        reach = _reach(windows, kernel, stride, dilation)
        plane = tuple(reach[i] - 2 * padding[i] + extra[i] for i in (0, 1))
        if min(plane) < 1:
            raise RuntimeError(f"{op}: expected a result of positive size, got {plane[-dims:]}")
        return _on_planes(
            convolution_transpose,
            dims,
            input,
            weight,
            bias,
            plane,
            stride,
            padding,
            dilation,
            groups,
        )


for _dims in (1, 2):
    _declare_convolution(_dims)
    _declare_transposed_convolution(_dims)


@composite(
    forms=NN,
    derivative=lambda grad, input_shape, kernel_size, dilation, padding, stride: ops.col2im(
        grad, input_shape[-2:], kernel_size, dilation, padding, stride
    ),
    sample=lambda make, n: (make(1, 2, n, n // 2), 2),
    group="wide",
)
def im2col(
    input: Tensor,
    kernel_size: Ints,
    dilation: Ints = (1,),
    padding: Ints = (0,),
    stride: Ints = (1,),
) -> Tensor:
    """Each window of ([batch,] channels, height, width) as a column of channels * taps elements."""
    plane, kernel = plane_of(input, 2, "unfold"), pair(kernel_size, 2, 1, "kernel size", "unfold")
    if 0 in input.shape[-3:]:
        raise RuntimeError(f"unfold: expected no empty dimension but the batch, got {input.shape}")
    steps = spacing(stride, padding, dilation, 2, "unfold")
    windows = count_windows(plane, kernel, *steps, False, "unfold")
    patches = _patches(input if input.ndim == 4 else input[None], windows, kernel, *steps)
    columns = patches.new_empty(patches.shape).copy_(patches).flatten(4).flatten(1, 3)
    return columns if input.ndim == 4 else columns[0]


@composite(
    forms=NN,
    derivative=lambda grad, kernel_size, dilation, padding, stride: im2col(
        grad, kernel_size, dilation, padding, stride
    ),
    sample=lambda make, n: (make(1, 4, n * (n // 2)), (n + 1, n // 2 + 1), 2),
    group="wide",
)
def col2im(
    input: Tensor, output_size: Ints, kernel_size: Ints,
    dilation: Ints = (1,), padding: Ints = (0,), stride: Ints = (1,),
) -> Tensor:  # fmt: skip
    """The adjoint of `unfold`: add each column to its window of a plane of `output_size`."""
    plane = pair(output_size, 2, 1, "output size", "fold")
    kernel = pair(kernel_size, 2, 1, "kernel size", "fold")
    steps = spacing(stride, padding, dilation, 2, "fold")
    windows = count_windows(plane, kernel, *steps, False, "fold")
    (_, count), taps = plane_of(input, 1, "fold"), kernel[0] * kernel[1]
    if count != windows[0] * windows[1] or input.shape[-2] % taps:
        raise RuntimeError(
            f"fold: expected {windows[0] * windows[1]} columns of a multiple of {taps} elements, "
            f"got {tuple(input.shape)}"
        )
    batch = len(input) if input.ndim == 3 else 1
    patches = input.reshape(batch, input.shape[-2] // taps, *kernel, *windows)
    image = _summed_patches(patches, plane, *steps)
    return image if input.ndim == 3 else image[0]
