"""Layers that learn the width of their input from their first call, or from a state dict.

Until then their weights are uninitialized. They stay the same objects, which an optimiser may hold.
"""

from __future__ import annotations

from typing import Any

import c10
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
from c10.nn.parameter import Parameter, UninitializedBuffer, UninitializedParameter, is_lazy


class LazyModuleMixin:
    """Comes before a Module among a class's bases, and has its first call size its tensors.

    `initialize_parameters` gets that call's arguments, and must `materialize` each uninitialized
    tensor. The module then takes the class `cls_to_become`, if there is one.
    """

    cls_to_become: type | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._await_first_call()

    def _await_first_call(self: Any) -> None:
        self._load_hook = self.register_load_state_dict_pre_hook(_size_from_state)
        self._initialize_hook = self.register_forward_pre_hook(_size_from_call, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters")

    def has_uninitialized_params(self: Any) -> bool:
        return any(map(is_lazy, (self._parameters | self._buffers).values()))

    def _lazy_load_hook(self: Any, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, tensor in (self._parameters | self._buffers).items():
            saved = state_dict.get(prefix + name)
            if is_lazy(tensor) and isinstance(saved, Tensor) and not is_lazy(saved):
                tensor.materialize(saved.shape)

    def _infer_parameters(self, module: Any, args: Any, kwargs: Any = None) -> None:
        module.initialize_parameters(*args, **kwargs or {})
        if module.has_uninitialized_params():
            raise RuntimeError(f"{module._get_name()}: its first call left tensors uninitialized")
        for handle in ("_initialize_hook", "_load_hook"):
            vars(module).pop(handle).remove()
        module.__class__ = module.cls_to_become or type(module)


# A hook that was a bound method would put the module in a cycle.
def _size_from_state(module: Any, *args: Any) -> None:
    module._lazy_load_hook(*args)


def _size_from_call(module: Any, args: Any, kwargs: Any) -> None:
    module._infer_parameters(module, args, kwargs)


class _Lazy(LazyModuleMixin, Layer):
    """A mixin that comes before a layer class, and takes its arguments without the first."""

    _width_setting: str  # the name of that first argument
    _width_dim: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ == __name__:
            cls.cls_to_become = cls.__bases__[-1]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        self.__defer()

    def __defer(self) -> None:
        """Replace the tensors that a width of 0 has left empty, and note their shapes."""
        self._shapes = {}
        for name, tensor in (self._parameters | self._buffers).items():
            if tensor is None:
                continue
            is_parameter = isinstance(tensor, Parameter)
            if is_parameter or 0 in tensor.shape:
                kind = UninitializedParameter if is_parameter else UninitializedBuffer
                self._shapes[name] = tensor.shape
                setattr(self, name, kind(tensor.requires_grad, tensor.device, tensor.dtype))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_shapes" not in state and not state[self._width_setting]:  # as version 0.1 wrote it
            self._await_first_call()
            self.__defer()

    def reset_parameters(self) -> None:
        if getattr(self, self._width_setting):
            super().reset_parameters()  # type: ignore[misc]

    @property
    def __split(self) -> int:
        """The input width over the weight's size along it: `groups` for a plain convolution."""
        return 1 if getattr(self, "transposed", False) else getattr(self, "groups", 1)

    def __size(self, width: int) -> None:
        if width % getattr(self, "groups", 1):
            raise ValueError(
                f"{self._get_name()}: expected {self.groups} equal groups, got {width} channels"
            )
        setattr(self, self._width_setting, width)
        for name, shape in self._shapes.items():
            if is_lazy(tensor := getattr(self, name)):
                tensor.materialize([size or width // self.__split for size in shape])
        with c10.no_grad():
            self.reset_parameters()

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        if self.has_uninitialized_params():
            self.__size(input.size(self._width_dim))
        elif not getattr(self, self._width_setting):
            setattr(self, self._width_setting, input.size(self._width_dim))

    def _lazy_load_hook(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, shape in self._shapes.items():
            saved = state_dict.get(prefix + name)
            if isinstance(saved, Tensor) and not is_lazy(saved) and is_lazy(getattr(self, name)):
                if saved.shape == shape and 0 in shape:  # Version 0.1 saved an unsized layer so.
                    state_dict.update({prefix + key: getattr(self, key) for key in self._shapes})
                elif saved.dim() == len(shape) and 0 in shape:
                    self.__size(saved.shape[shape.index(0)] * self.__split)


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
