"""Layers that learn the width of their input from their first call, or from a state dict.

Until then their weights have no elements. They stay the same objects, which an optimiser may hold.
"""

from __future__ import annotations

from typing import Any

from c10 import Tensor
from c10.nn.conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from c10.nn.layer import Layer
from c10.nn.linear import Linear
from c10.nn.normalization import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)


class _Lazy(Layer):
    """A mixin that comes before a layer class, and takes its arguments without the first."""

    _width_setting: str  # the name of that first argument
    _width_dim: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]

    def reset_parameters(self) -> None:
        super().reset_parameters()  # type: ignore[misc]
        self.__forget_writes()

    def __forget_writes(self) -> None:
        """Start the version counters of the unsized tensors afresh."""
        for tensor in self.__unsized().values():
            tensor.data = tensor.new_empty(tensor.shape)

    def has_uninitialized_params(self) -> bool:
        return not getattr(self, self._width_setting)

    def __unsized(self) -> dict[str, Tensor]:
        tensors = self._parameters | self._buffers
        return {name: t for name, t in tensors.items() if t is not None and 0 in t.shape}

    @property
    def __split(self) -> int:
        """The width, divided by the size that it gives the weight."""
        return 1 if getattr(self, "transposed", False) else getattr(self, "groups", 1)

    def __size(self, width: int) -> None:
        if width % getattr(self, "groups", 1):
            raise ValueError(
                f"{self._get_name()}: expected {self.groups} equal groups, got {width} channels"
            )
        for tensor in self.__unsized().values():
            tensor.data = tensor.new_empty([size or width // self.__split for size in tensor.shape])
        setattr(self, self._width_setting, width)
        self.reset_parameters()

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.has_uninitialized_params():
            if written := [name for name, t in self.__unsized().items() if t._version]:
                self.__forget_writes()
                raise ValueError(
                    f"{self._get_name()}: {written} had no elements yet when written to; "
                    "initialise a lazy layer after its first call"
                )
            self.__size(input.size(self._width_dim))
        return super().forward(input, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # type: ignore[override]
        for name, tensor in self.__unsized().items():
            saved = state_dict.get(prefix + name)
            if isinstance(saved, Tensor) and saved.dim() == tensor.dim() and 0 in tensor.shape:
                self.__size(saved.shape[tensor.shape.index(0)] * self.__split)
        super()._load_from_state_dict(state_dict, prefix, *rest)
        self.__forget_writes()


class LazyLinear(_Lazy, Linear):
    """Linear without `in_features`."""

    _width_setting, _width_dim = "in_features", -1


class LazyConv1d(_Lazy, Conv1d):
    """Conv1d without `in_channels`."""

    _width_setting, _width_dim = "in_channels", -2


class LazyConv2d(_Lazy, Conv2d):
    """Conv2d without `in_channels`."""

    _width_setting, _width_dim = "in_channels", -3


class LazyConv3d(_Lazy, Conv3d):
    """Conv3d without `in_channels`."""

    _width_setting, _width_dim = "in_channels", -4


class LazyBatchNorm1d(_Lazy, BatchNorm1d):
    """BatchNorm1d without `num_features`."""

    _width_setting, _width_dim = "num_features", 1


class LazyBatchNorm2d(_Lazy, BatchNorm2d):
    """BatchNorm2d without `num_features`."""

    _width_setting, _width_dim = "num_features", 1


class LazyBatchNorm3d(_Lazy, BatchNorm3d):
    """BatchNorm3d without `num_features`."""

    _width_setting, _width_dim = "num_features", 1


class LazyConvTranspose1d(_Lazy, ConvTranspose1d):
    """ConvTranspose1d without `in_channels`."""

    _width_setting, _width_dim = "in_channels", -2


class LazyConvTranspose2d(_Lazy, ConvTranspose2d):
    """ConvTranspose2d without `in_channels`."""

    _width_setting, _width_dim = "in_channels", -3


class LazyConvTranspose3d(_Lazy, ConvTranspose3d):
    """ConvTranspose3d without `in_channels`."""

    _width_setting, _width_dim = "in_channels", -4


class _LazyInstanceNorm(_Lazy):
    """As in PyTorch, it has weights and running statistics by default."""

    _width_setting = "num_features"

    def __init__(
        self, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True,
        track_running_stats: bool = True, *args: Any, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)


class LazyInstanceNorm1d(_LazyInstanceNorm, InstanceNorm1d):
    """InstanceNorm1d without `num_features`."""

    _width_dim = -2


class LazyInstanceNorm2d(_LazyInstanceNorm, InstanceNorm2d):
    """InstanceNorm2d without `num_features`."""

    _width_dim = -3


class LazyInstanceNorm3d(_LazyInstanceNorm, InstanceNorm3d):
    """InstanceNorm3d without `num_features`."""

    _width_dim = -4
