"""Modules that rearrange, pad or resample their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c10 import Tensor
from c10.nn import functional as F
from c10.nn.layer import Layer, Sizes, per_dimension


class Identity(Layer):
    """Returns its input. It stands in for any layer, so it accepts any arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Layer):
    """Merges a range of dimensions, by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Layer):
    """Splits one dimension into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        sizes = unflattened_size
        if not (isinstance(sizes, Sequence) and all(hasattr(n, "__index__") for n in sizes)):
            raise TypeError(f"Unflatten: expected a sequence of integers, got {sizes!r}")
        super().__init__(dim=dim, unflattened_size=unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class PixelShuffle(Layer):
    """Trades channels for height and width."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor=upscale_factor)

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Layer):
    """Undoes PixelShuffle."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor=downscale_factor)

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)


class ChannelShuffle(Layer):
    """Splits the channels into groups, and interleaves the groups."""

    def __init__(self, groups: int) -> None:
        super().__init__(groups=groups)

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)


class Upsample(Layer):
    """Resamples to `size`, or by `scale_factor`."""

    _repr_omits = dict.fromkeys(["size", "scale_factor", "align_corners", "recompute_scale_factor"])

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            recompute_scale_factor=recompute_scale_factor,
        )

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, self.size, self.scale_factor, *options)


class UpsamplingNearest2d(Upsample):
    """Upsample by repeating pixels."""

    def __init__(self, size: Sizes | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """Upsample bilinearly, with the corners aligned."""

    def __init__(self, size: Sizes | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class _Pad(Layer):
    _repr_unnamed = 1
    _padded_dims: int
    _pad_mode = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding=per_dimension(padding, 2 * self._padded_dims))

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._pad_mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ConstantPad1d(_ConstantPad):
    """Pads the last dimension with `value`."""

    _padded_dims = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two dimensions with `value`."""

    _padded_dims = 2


class ZeroPad1d(_Pad):
    """Pads the last dimension with zeros."""

    _padded_dims = 1


class ZeroPad2d(_Pad):
    """Pads the last two dimensions with zeros."""

    _padded_dims = 2


class ReflectionPad1d(_Pad):
    """Pads the last dimension with a mirror image."""

    _padded_dims, _pad_mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two dimensions with a mirror image."""

    _padded_dims, _pad_mode = 2, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last dimension by repeating the edge."""

    _padded_dims, _pad_mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two dimensions by repeating the edge."""

    _padded_dims, _pad_mode = 2, "replicate"


class CircularPad1d(_Pad):
    """Pads the last dimension by wrapping around."""

    _padded_dims, _pad_mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two dimensions by wrapping around."""

    _padded_dims, _pad_mode = 2, "circular"


class ConstantPad3d(_ConstantPad):
    """Pads the last three dimensions with `value`."""

    _padded_dims = 3


class ZeroPad3d(_Pad):
    """Pads the last three dimensions with zeros."""

    _padded_dims = 3


class ReflectionPad3d(_Pad):
    """Pads the last three dimensions with a mirror image."""

    _padded_dims, _pad_mode = 3, "reflect"


class ReplicationPad3d(_Pad):
    """Pads the last three dimensions by repeating the edge."""

    _padded_dims, _pad_mode = 3, "replicate"


class CircularPad3d(_Pad):
    """Pads the last three dimensions by wrapping around."""

    _padded_dims, _pad_mode = 3, "circular"
