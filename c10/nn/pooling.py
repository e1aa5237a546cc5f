"""Pooling layers."""

from __future__ import annotations

from typing import Any

from c10 import Tensor
from c10.nn import functional as F
from c10.nn.layer import Layer, Sizes, per_dimension


class _Pool(Layer):
    """Calls a function of `F` with the attributes named in `_pool_arguments`."""

    _functional_name: str
    _pool_arguments: tuple[str, ...]

    def forward(self, input: Tensor) -> Any:
        return getattr(F, self._functional_name)(input, *map(vars(self).get, self._pool_arguments))


class _MaxPool(_Pool):
    _pool_arguments = (
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "ceil_mode",
        "return_indices",
    )
    _repr_omits = {"return_indices": False}

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            dilation=dilation,
            ceil_mode=ceil_mode,
            return_indices=return_indices,
        )


class _AvgPool(_Pool):
    _pool_arguments = (
        "kernel_size",
        "stride",
        "padding",
        "ceil_mode",
        "count_include_pad",
        "divisor_override",
    )
    _repr_omits = {"ceil_mode": False, "count_include_pad": True, "divisor_override": None}

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=kernel_size if stride is None else stride,
            padding=padding,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            divisor_override=divisor_override,
        )


class _AdaptiveAvgPool(_Pool):
    _pool_arguments = ("output_size",)

    def __init__(self, output_size: Any) -> None:
        super().__init__(output_size=output_size)


class _AdaptiveMaxPool(_Pool):
    _pool_arguments = ("output_size", "return_indices")
    _repr_omits = _MaxPool._repr_omits

    def __init__(self, output_size: Any, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)


class MaxPool1d(_MaxPool):
    """The largest element of each window along the last dimension."""

    _functional_name = "max_pool1d"


class MaxPool2d(_MaxPool):
    """The largest element of each window over the last two dimensions."""

    _functional_name = "max_pool2d"


class AvgPool1d(_AvgPool):
    """The mean of each window along the last dimension."""

    _functional_name = "avg_pool1d"


class AvgPool2d(_AvgPool):
    """The mean of each window over the last two dimensions."""

    _functional_name = "avg_pool2d"


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """AvgPool1d with windows chosen to give `output_size`."""

    _functional_name = "adaptive_avg_pool1d"


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """AvgPool2d with windows chosen to give `output_size`."""

    _functional_name = "adaptive_avg_pool2d"


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """MaxPool1d with windows chosen to give `output_size`."""

    _functional_name = "adaptive_max_pool1d"


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """MaxPool2d with windows chosen to give `output_size`."""

    _functional_name = "adaptive_max_pool2d"


class MaxPool3d(_MaxPool):
    """MaxPool2d over the last three dimensions."""

    _functional_name = "max_pool3d"


class AvgPool3d(_AvgPool):
    """AvgPool2d over the last three dimensions."""

    _functional_name = "avg_pool3d"


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """AdaptiveAvgPool2d over the last three dimensions."""

    _functional_name = "adaptive_avg_pool3d"


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """AdaptiveMaxPool2d over the last three dimensions."""

    _functional_name = "adaptive_max_pool3d"


class _MaxUnpool(Layer):
    _unpooled_dims: int

    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        dims = self._unpooled_dims
        super().__init__(
            kernel_size=per_dimension(kernel_size, dims),
            stride=per_dimension(kernel_size if stride is None else stride, dims),
            padding=per_dimension(padding, dims),
        )

    def forward(self, input: Tensor, indices: Tensor, output_size: Sizes | None = None) -> Tensor:
        unpool = getattr(F, f"max_unpool{self._unpooled_dims}d")
        return unpool(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Puts the results of MaxPool1d back at their indices, among zeros."""

    _unpooled_dims = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts the results of MaxPool2d back at their indices, among zeros."""

    _unpooled_dims = 2


class MaxUnpool3d(_MaxUnpool):
    """Puts the results of MaxPool3d back at their indices, among zeros."""

    _unpooled_dims = 3


class _LPPool(_Pool):
    _pool_arguments = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            norm_type=norm_type, kernel_size=kernel_size, stride=stride, ceil_mode=ceil_mode
        )


class LPPool1d(_LPPool):
    """The root of the sum of powers over each 1-dimensional window."""

    _functional_name = "lp_pool1d"


class LPPool2d(_LPPool):
    """The root of the sum of powers over each 2-dimensional window."""

    _functional_name = "lp_pool2d"


class LPPool3d(_LPPool):
    """The root of the sum of powers over each 3-dimensional window."""

    _functional_name = "lp_pool3d"


class _FractionalMaxPool(Layer):
    _functional_name: str

    def __init__(
        self, kernel_size: Sizes, output_size: Sizes | None = None, output_ratio: Any = None,
        return_indices: bool = False, _random_samples: Tensor | None = None,
    ) -> None:  # fmt: skip
        if (output_size is None) == (output_ratio is None):
            raise ValueError(
                f"{type(self).__name__}: expected either an output_size or an output_ratio, "
                f"got {output_size} and {output_ratio}"
            )
        super().__init__(
            kernel_size=kernel_size,
            output_size=output_size,
            output_ratio=output_ratio,
            return_indices=return_indices,
        )
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        settings = self.kernel_size, self.output_size, self.output_ratio, self.return_indices
        return getattr(F, self._functional_name)(input, *settings, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool):
    """MaxPool2d with random steps, which shrinks by any ratio."""

    _functional_name = "fractional_max_pool2d"


class FractionalMaxPool3d(_FractionalMaxPool):
    """MaxPool3d with random steps, which shrinks by any ratio."""

    _functional_name = "fractional_max_pool3d"
