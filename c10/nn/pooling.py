"""Pooling layers."""

from __future__ import annotations

from typing import Any

from c10 import Tensor
from c10.nn import functional as F
from c10.nn.layer import Layer, Sizes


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
