"""Convolutions, plain and transposed, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c10 import Tensor
from c10.nn import functional as F
from c10.nn.layer import Layer, Sizes, per_dimension
from c10.nn.linear import Affine


class _unless_assigned:
    """A property that gives way to an attribute of the instance."""

    def __init__(self, getter: Any) -> None:
        self.getter = getter

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.getter(instance)


class ConvBase(Affine):
    """The settings and weights of a convolution."""

    _spatial_dims: int
    _functional_name: Any
    _repr_unnamed = 2
    _repr_omits = dict(padding=0, dilation=1, output_padding=0, groups=1, padding_mode="zeros")
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        sizes = dict(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)
        if transposed:
            sizes["output_padding"] = output_padding
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: expected groups that divide {in_channels} and {out_channels} channels, "
                f"got {groups}"
            )
        modes = ["zeros"] if transposed else ["zeros", "reflect", "replicate", "circular"]
        if padding_mode not in modes:
            raise ValueError(f"{name}: expected a padding_mode in {modes}, got {padding_mode!r}")
        super().__init__(
            in_channels=in_channels,
            out_channels=out_channels,
            **{
                setting: size if isinstance(size, str) else per_dimension(size, len(kernel_size))
                for setting, size in sizes.items()
            },
            groups=groups,
            padding_mode=padding_mode,
        )
        self.transposed = transposed
        self.output_padding = per_dimension(output_padding, len(kernel_size))
        first, second = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        shape = (first, second // groups, *self.kernel_size)
        self._register_affine(shape, out_channels, bias, device, dtype)

    def extra_repr(self) -> str:
        return super().extra_repr().removesuffix(", bias=True")

    def _window_spans(self) -> list[int]:
        """How far the window reaches past its first element, in each dimension."""
        return [d * (k - 1) for d, k in zip(self.dilation, self.kernel_size, strict=True)]

    @_unless_assigned
    def _reversed_padding_repeated_twice(self) -> Sequence[int]:
        """The padding as `F.pad` takes it, under the name that PyTorch's subclasses use."""
        if not isinstance(self.padding, str):
            return tuple(size for size in reversed(self.padding) for _ in range(2))
        totals = [span if self.padding == "same" else 0 for span in self._window_spans()]
        return [side for total in reversed(totals) for side in (total // 2, total - total // 2)]


class _Conv(ConvBase):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"{name}: expected padding 'same' or 'valid', got {padding!r}")
        if padding == "same" and set(per_dimension(stride, 1)) != {1}:
            raise ValueError(f"{name}: expected stride 1 with padding 'same', got {stride}")
        super().__init__(
            in_channels, out_channels, per_dimension(kernel_size, self._spatial_dims), stride,
            padding, dilation, False, 0, groups, bias, padding_mode, device, dtype,
        )  # fmt: skip

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            margins = self._reversed_padding_repeated_twice
            input, padding = F.pad(input, margins, self.padding_mode), 0
        convolve = getattr(F, self._functional_name)
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTranspose(ConvBase):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, per_dimension(kernel_size, self._spatial_dims), stride,
            padding, dilation, True, output_padding, groups, bias, padding_mode, device, dtype,
        )  # fmt: skip

    def _output_padding(self, input: Tensor, output_size: Any, *settings: Any, **more: Any) -> Any:
        """The output padding that gives `output_size`. It ignores the settings subclasses pass."""
        if output_size is None:
            return self.output_padding
        dims = self._spatial_dims
        geometry = zip(
            input.shape[-dims:], self.stride, self.padding, self._window_spans(), strict=True
        )
        least = [(size - 1) * step - 2 * pad + span + 1 for size, step, pad, span in geometry]
        extra = [want - size for want, size in zip(output_size[-dims:], least, strict=True)]
        if not all(0 <= more < step for more, step in zip(extra, self.stride, strict=True)):
            raise ValueError(
                f"{type(self).__name__}: expected an output_size less than one stride above "
                f"{least}, got {list(output_size)}"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return getattr(F, self._functional_name)(
            input,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self._output_padding(input, output_size),
            self.groups,
            self.dilation,
        )


class Conv1d(_Conv):
    """Convolution over (batch, channels, length)."""

    _spatial_dims, _functional_name = 1, "conv1d"


class Conv2d(_Conv):
    """Convolution over (batch, channels, height, width)."""

    _spatial_dims, _functional_name = 2, "conv2d"


class Conv3d(_Conv):
    """Convolution over (batch, channels, depth, height, width)."""

    _spatial_dims, _functional_name = 3, "conv3d"


class ConvTranspose1d(_ConvTranspose):
    """The transpose of Conv1d."""

    _spatial_dims, _functional_name = 1, "conv_transpose1d"


class ConvTranspose2d(_ConvTranspose):
    """The transpose of Conv2d."""

    _spatial_dims, _functional_name = 2, "conv_transpose2d"


class ConvTranspose3d(_ConvTranspose):
    """The transpose of Conv3d."""

    _spatial_dims, _functional_name = 3, "conv_transpose3d"


class Unfold(Layer):
    """Each sliding window of an image as a column."""

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Layer):
    """Sums columns back into an image, at the places that Unfold takes them from."""

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        window = dict(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)
        super().__init__(output_size=output_size, **window)

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.dilation, self.padding, self.stride
        return F.fold(input, self.output_size, *window)
