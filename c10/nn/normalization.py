"""Normalisation layers."""

from __future__ import annotations

import warnings
from typing import Any

import c10
from c10 import Tensor
from c10.nn import functional as F
from c10.nn import init
from c10.nn.layer import Layer, Sizes, per_dimension


class _Norm(Layer):
    """A layer with an optional scale that starts at one, and shift that starts at zero."""

    _repr_unnamed = 1
    weight: Tensor

    def _register_affine(
        self, shape: tuple[int, ...], weight: bool, bias: bool, device: Any, dtype: Any
    ) -> None:
        self._register_weight("weight", shape, device, dtype, wanted=weight)
        self._register_weight("bias", shape, device, dtype, wanted=weight and bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Norm):
    """Zero mean and unit variance over the last dimensions."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = per_dimension(normalized_shape, 1)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self._register_affine(shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Unit root mean square over the last dimensions."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = per_dimension(normalized_shape, 1)
        super().__init__(normalized_shape=shape, eps=eps, elementwise_affine=elementwise_affine)
        self._register_affine(shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Zero mean and unit variance over each group of channels of each sample."""

    _repr_unnamed = 2

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: expected groups that divide {num_channels} channels, got {num_groups}"
            )
        super().__init__(num_groups=num_groups, num_channels=num_channels, eps=eps, affine=affine)
        self._register_affine((num_channels,), affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class LocalResponseNorm(Layer):
    """Divides by a power of the mean square over neighbouring channels."""

    _repr_unnamed = 1

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)


class CrossMapLRN2d(LocalResponseNorm):
    """`LocalResponseNorm` of a batch of images."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() != 4:
            raise ValueError(f"CrossMapLRN2d: expected 4 dimensions, got {input.dim()}")
        # PyTorch's layer takes an even size as the odd one below, and divides by the size given.
        odd = self.size - 1 | 1
        return F.local_response_norm(input, odd, self.alpha * odd / self.size, self.beta, self.k)


class RunningNorm(_Norm):
    """Normalises each channel, and may keep running statistics to use in evaluation."""

    _input_dims: tuple[int, ...] = ()
    _version = 2  # the one that added num_batches_tracked

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features=num_features,
            eps=eps,
            momentum=momentum,
            affine=affine,
            track_running_stats=track_running_stats,
        )
        statistics = {
            "running_mean": c10.empty(num_features, device=device, dtype=dtype),
            "running_var": c10.empty(num_features, device=device, dtype=dtype),
            "num_batches_tracked": c10.empty((), device=device, dtype=c10.int64),
        }
        for name, buffer in statistics.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self._register_affine((num_features,), affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._input_dims:
            raise ValueError(
                f"{type(self).__name__}: expected {' or '.join(map(str, self._input_dims))} "
                f"dimensions, got {tuple(input.shape)}"
            )

    def _load_from_state_dict(  # type: ignore[override]
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        if (count := self.num_batches_tracked) is not None and local_metadata.get("version", 1) < 2:
            count = c10.tensor(0, device="cpu") if count.is_meta else count
            state_dict.setdefault(prefix + "num_batches_tracked", count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)


class BatchNorm(RunningNorm):
    """With `momentum=None` the running statistics are the plain mean over all batches."""

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            if momentum is None:
                momentum = 1 / self.num_batches_tracked.item()
        from_batch = self.training or mean is None
        return F.batch_norm(
            input, mean, var, self.weight, self.bias, from_batch, momentum or 0.0, self.eps
        )


class InstanceNorm(RunningNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def _get_no_batch_dim(self) -> int:
        return self._input_dims[0]

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        if input.dim() == self._get_no_batch_dim():
            return InstanceNorm.forward(self, input.unsqueeze(0)).squeeze(0)
        if input.shape[1] != self.num_features:
            wanted, got = self.num_features, input.shape[1]
            message = f"{self._get_name()}: expected {wanted} channels, got {got}"
            if self.affine:
                raise ValueError(message)
            message += "; check num_features, which is not used because affine=False"
            warnings.warn(message, stacklevel=2)
        return F.instance_norm(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self.training or not self.track_running_stats,
            self.momentum or 0.0,
            self.eps,
        )


class BatchNorm1d(BatchNorm):
    """Normalises each channel of vectors or sequences over the batch."""

    _input_dims = (2, 3)


class BatchNorm2d(BatchNorm):
    """Normalises each channel of images over the batch."""

    _input_dims = (4,)


class BatchNorm3d(BatchNorm):
    """Normalises each channel of volumes over the batch."""

    _input_dims = (5,)


class SyncBatchNorm(BatchNorm):
    """BatchNorm for any number of dimensions. A process group may have only this process."""

    _input_dims = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if process_group is not None and (size := process_group.size()) != 1:
            raise NotImplementedError(f"SyncBatchNorm: expected a group of 1 process, got {size}")
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    @classmethod
    def convert_sync_batchnorm(cls, module: Any, process_group: Any = None) -> Any:
        """The module, with each BatchNorm replaced by one of these that shares its tensors."""
        result = module
        if isinstance(module, BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            result = cls(module.num_features, *settings, process_group).train(module.training)
            for name in [*result._parameters, *result._buffers]:
                setattr(result, name, getattr(module, name))
        for name, child in list(module.named_children()):
            result.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return result


class InstanceNorm1d(InstanceNorm):
    """Normalises each channel of sequences within each sample."""

    _input_dims = (2, 3)


class InstanceNorm2d(InstanceNorm):
    """Normalises each channel of images within each sample."""

    _input_dims = (3, 4)


class InstanceNorm3d(InstanceNorm):
    """Normalises each channel of volumes within each sample."""

    _input_dims = (4, 5)
