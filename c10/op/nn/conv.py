"""Convolutions in one to three dimensions, and the patches that they are defined by.

A convolution relates three tensors: the image (its input), the weight and the response (its
output). Three internal ops each compute one from the other two, so they are one another's
derivatives. sliding_window.pyx describes their parameters.
"""

from __future__ import annotations

from itertools import product

from c10.op.annotations import Ints, Launch, Tensor
from c10.op.declare import FUNCTION, NN, composite, ops, structured
from c10.op.nn.shape_rules import allocate_result
from c10.op.nn.sliding_window import (
    as_one_row,
    count_windows,
    kernel_of,
    per_axis,
    spacing,
    spatial_sizes,
)
from c10.op.roles import Convolution
from c10.op.transforms import GENERAL, LINEAR, PARTWISE, Bilinear

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _reach(windows: Ints, kernel: Ints, stride: Ints, dilation: Ints) -> list[int]:
    """The padded sizes that the windows cover."""
    axes = zip(windows, kernel, stride, dilation, strict=True)
    return [(count - 1) * step + (taps - 1) * gap + 1 for count, taps, step, gap in axes]


def patches_of(
    image: Tensor, windows: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Tensor:
    """(batch, channels, *spatial, *rest) as (batch, channels, *kernel, *windows, *rest).

    The result is a view of the image, or of a padded copy.
    """
    reach, axes = _reach(windows, kernel, stride, dilation), range(len(windows))
    widths = [0, 0] * (image.ndim - 2 - len(axes))
    for i in reversed(axes):
        widths += padding[i], max(reach[i] - image.shape[2 + i] - padding[i], 0)
    if any(widths):
        image = ops.pad(image, widths)
    for i in axes:
        span = (kernel[i] - 1) * dilation[i] + 1
        image = image.narrow(2 + i, 0, reach[i]).unfold(2 + i, span, stride[i])[..., :: dilation[i]]
    return image.movedim([i - len(axes) for i in axes], [2 + i for i in axes])


def summed_patches(
    patches: Tensor, sizes: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Tensor:
    """The adjoint of `patches_of`: each patch added to its place in an image of these sizes."""
    shape, dims = patches.shape, len(sizes)
    kernel, windows, rest = shape[2:][:dims], shape[2 + dims :][:dims], shape[2 + 2 * dims :]
    reach = _reach(windows, kernel, stride, dilation)
    padded = [max(reach[i], padding[i] + sizes[i]) for i in range(dims)]
    image = patches.new_zeros((*shape[:2], *padded, *rest))
    places = patches_of(image, windows, kernel, stride, (0,) * dims, dilation)
    for tap in product(*map(range, kernel)):  # Windows overlap, but never at the same tap.
        places[:, :, *tap].add_(patches[:, :, *tap])
    for i in range(dims):
        image = image.narrow(2 + i, padding[i], sizes[i])
    return image.contiguous()


def _grouped(tensor: Tensor, dim: int, groups: int) -> Tensor:
    return tensor.unflatten(dim, (groups, tensor.shape[dim] // groups))


def _columns(image: Tensor, groups: int, *window: Ints) -> Tensor:
    """The patches as matrices: (batch, groups, channels of a group * taps, windows)."""
    patches = _grouped(patches_of(image, *window), 1, groups)
    return patches.flatten(image.ndim + 1).flatten(2, -2)


def _biased(result: Tensor, bias: Tensor | None) -> Tensor:
    return result if bias is None else result + bias[:, *[None] * (result.ndim - 2)]


def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum((0, 2, 3, 4)[: grad.ndim - 1])


def _sample(make: Callable[..., Tensor], n: int, *rest: Any) -> tuple[Any, ...]:
    side = max(n // 4, 3)
    return make(2, 8, side, side), *rest, (1, 1), (1, 1), (1, 1), 1


def _as_more_images(level: Any, op: Any, args: tuple) -> Any:
    """Under vmap, examples that share their weight are one larger batch."""
    if any(map(level.has, args[1:])):
        return NotImplemented
    images = level.physical(args[0])
    return level.batched(op(images.flatten(0, 1), *args[1:]).unflatten(0, images.shape[:2]))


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
        "bias": _bias_gradient,
    },
    tangent=Bilinear("image", "weight"),
    role=Convolution(),
    batch=_as_more_images,
    sample=lambda make, n: _sample(make, n, make(8, 8, 3, 3), make(8), (max(n // 4, 3),) * 2),
    group="nn",
    complex=GENERAL, holomorphic=True,
)
def convolution(
    image: Tensor, weight: Tensor, bias: Tensor | None,
    windows: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Launch:  # fmt: skip
    """The convolution of an image by a weight, with the given number of windows on each axis."""
    out = allocate_result(image, (len(image), len(weight), *windows), weight)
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
        "bias": _bias_gradient,
    },
    tangent=Bilinear("response", "weight"),
    batch=_as_more_images,
    sample=lambda make, n: _sample(make, n, make(8, 8, 3, 3), make(8), (max(n // 4, 3),) * 2),
    group="nn",
    complex=GENERAL, holomorphic=True,
)
def convolution_transpose(
    response: Tensor, weight: Tensor, bias: Tensor | None,
    sizes: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Launch:  # fmt: skip
    """The transposed convolution: the gradient of `convolution`'s image, of the given sizes."""
    out = allocate_result(response, (len(response), weight.shape[1] * groups, *sizes), weight)
    return out, response, weight, bias, sizes, stride, padding, dilation, groups


@convolution_transpose.define
def _convolution_transpose(
    response: Tensor, weight: Tensor, bias: Tensor | None,
    sizes: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Tensor:  # fmt: skip
    columns = _grouped(weight.flatten(1), 0, groups).mT @ _grouped(response.flatten(2), 1, groups)
    channels = weight.shape[1] * groups
    patches = columns.reshape(len(response), channels, *weight.shape[2:], *response.shape[2:])
    return _biased(summed_patches(patches, sizes, stride, padding, dilation), bias)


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
    tangent=Bilinear("image", "response"),
    sample=lambda make, n: _sample(make, n, _sample(make, n)[0], (3, 3)),
    group="nn",
    complex=GENERAL, holomorphic=True,
)
def convolution_backward_weight(
    image: Tensor, response: Tensor,
    kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int,
) -> Launch:  # fmt: skip
    """The gradient of `convolution`'s weight."""
    out = allocate_result(image, (response.shape[1], image.shape[1] // groups, *kernel))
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


def _with_batch(op: Any, dims: int, input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    if input.ndim == dims + 1:
        return _with_batch(op, dims, input.unsqueeze(0), weight, *rest).squeeze(0)
    if dims == 1:
        return op(as_one_row(input), as_one_row(weight), *rest).squeeze(2)
    return op(input, weight, *rest)


def _public(name: str, dims: int) -> Callable[..., Any]:
    def sample(make: Callable[..., Tensor], n: int) -> tuple[Tensor, Tensor]:
        side = max(round((n * n / 16) ** (1 / dims)), 3)
        return make(2, 8, *[side] * dims), make(8, 8, *[3] * dims)

    return composite(name=name, forms=FUNCTION | NN, sample=sample, group="nn", autocast="lower")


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
        sizes = spatial_sizes(input, dims, op)
        kernel = kernel_of(op, dims, input, weight, bias, groups, False)
        same = isinstance(padding, str) and padding == "same"
        stride, before, dilation = spacing(stride, _amounts(padding, op), dilation, dims, op)
        if not same:
            windows = count_windows(sizes, kernel, stride, before, dilation, False, op)
        elif max(stride) == 1:
            windows = sizes
            before = tuple([(taps - 1) * dilation[i] // 2 for i, taps in enumerate(kernel)])
        else:
            raise RuntimeError(f"{op}: expected a stride of 1 with padding='same', got {stride}")
        return _with_batch(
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

        With a stride, several output sizes are possible; `output_padding` chooses among them.
        """
        windows = spatial_sizes(input, dims, op)
        kernel = kernel_of(op, dims, input, weight, bias, groups, True)
        stride, padding, dilation = spacing(stride, padding, dilation, dims, op)
        extra = per_axis(output_padding, dims, 0, "output padding", op)
        if any(width >= max(stride[i], dilation[i]) for i, width in enumerate(extra)):
            raise RuntimeError(
                f"{op}: expected output padding below the stride or the dilation, got {extra}"
            )
        reach = _reach(windows, kernel, stride, dilation)
        sizes = tuple([size - 2 * padding[i] + extra[i] for i, size in enumerate(reach)])
        if min(sizes) < 1:
            raise RuntimeError(f"{op}: expected a result of positive size, got {sizes[-dims:]}")
        return _with_batch(
            convolution_transpose,
            dims,
            input,
            weight,
            bias,
            sizes,
            stride,
            padding,
            dilation,
            groups,
        )


for _dims in (1, 2, 3):
    _declare_convolution(_dims)
    _declare_transposed_convolution(_dims)


@composite(
    forms=NN,
    derivative=lambda grad, input_shape, kernel_size, dilation, padding, stride: ops.col2im(
        grad, input_shape[-2:], kernel_size, dilation, padding, stride
    ),
    tangent=LINEAR,
    sample=lambda make, n: (make(1, 2, n, n // 2), 2),
    group="wide",
    complex=PARTWISE,
)
def im2col(
    input: Tensor,
    kernel_size: Ints,
    dilation: Ints = (1,),
    padding: Ints = (0,),
    stride: Ints = (1,),
) -> Tensor:
    """Each window of ([batch,] channels, height, width) as a column of channels * taps elements."""
    sizes, kernel = (
        spatial_sizes(input, 2, "unfold"),
        per_axis(kernel_size, 2, 1, "kernel size", "unfold"),
    )
    if 0 in input.shape[-3:]:
        raise RuntimeError(f"unfold: expected no empty dimension but the batch, got {input.shape}")
    steps = spacing(stride, padding, dilation, 2, "unfold")
    windows = count_windows(sizes, kernel, *steps, False, "unfold")
    patches = patches_of(input if input.ndim == 4 else input[None], windows, kernel, *steps)
    columns = patches.new_empty(patches.shape).copy_(patches).flatten(4).flatten(1, 3)
    return columns if input.ndim == 4 else columns[0]


@composite(
    forms=NN,
    derivative=lambda grad, kernel_size, dilation, padding, stride: im2col(
        grad, kernel_size, dilation, padding, stride
    ),
    tangent=LINEAR,
    sample=lambda make, n: (make(1, 4, n * (n // 2)), (n + 1, n // 2 + 1), 2),
    group="wide",
    complex=PARTWISE,
)
def col2im(
    input: Tensor, output_size: Ints, kernel_size: Ints,
    dilation: Ints = (1,), padding: Ints = (0,), stride: Ints = (1,),
) -> Tensor:  # fmt: skip
    """The adjoint of `unfold`: add each column to its window of an image of `output_size`."""
    sizes = per_axis(output_size, 2, 1, "output size", "fold")
    kernel = per_axis(kernel_size, 2, 1, "kernel size", "fold")
    steps = spacing(stride, padding, dilation, 2, "fold")
    windows = count_windows(sizes, kernel, *steps, False, "fold")
    (_, count), taps = spatial_sizes(input, 1, "fold"), kernel[0] * kernel[1]
    if count != windows[0] * windows[1] or input.shape[-2] % taps:
        raise RuntimeError(
            f"fold: expected {windows[0] * windows[1]} columns of a multiple of {taps} elements, "
            f"got {tuple(input.shape)}"
        )
    batch = len(input) if input.ndim == 3 else 1
    patches = input.reshape(batch, input.shape[-2] // taps, *kernel, *windows)
    image = summed_patches(patches, sizes, *steps)
    return image if input.ndim == 3 else image[0]
