"""Names around `torch.nn` that c10 has no use for itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from enum import Enum
from functools import partial
from types import SimpleNamespace
from typing import Any

from c10.as_torch.devices import answering
from c10.nn import Linear, Module, init, utils
from c10.nn.conv import ConvBase
from c10.nn.layer import Sizes, per_dimension
from c10.nn.loss import Loss, WeightedLoss
from c10.nn.normalization import BatchNorm, InstanceNorm, RunningNorm
from c10.nn.state import IncompatibleKeys

_ConvNd, _Loss, _WeightedLoss = ConvBase, Loss, WeightedLoss
_NormBase, _BatchNorm, _InstanceNorm = RunningNorm, BatchNorm, InstanceNorm
_IncompatibleKeys = IncompatibleKeys
NonDynamicallyQuantizableLinear = Linear

_size_any_t = _size_1_t = _size_2_t = _size_3_t = _size_4_t = Sizes


def _ntuple(dims: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    return partial(per_dimension, dims=dims)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _member(self: Module, name: str) -> Any:
    for table in "_parameters", "_buffers", "_modules":
        if name in vars(self).get(table, ()):
            return vars(self)[table][name]
    raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


# c10's Module has no __getattr__, but programs written for PyTorch call super().__getattr__.
Module.__getattr__ = _member  # type: ignore[method-assign]

# Names that PyTorch has deprecated.
old_init = SimpleNamespace(**{name[:-1]: f for name, f in vars(init).items() if name.endswith("_")})
old_utils = SimpleNamespace(clip_grad_norm=utils.clip_grad_norm_)


class DataParallel(Module):
    """Calls `module`, as PyTorch's does on a machine without GPUs."""

    def __init__(self, module: Module, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


class DistributedDataParallel(Module):
    """Can be imported and tested for with `isinstance`, but not made."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError("DistributedDataParallel: c10 has no process groups")


class ScriptModule(Module):
    """A plain Module."""


scripted = SimpleNamespace(ScriptModule=ScriptModule)


attention = SimpleNamespace(
    SDPBackend=Enum("SDPBackend", "MATH FLASH_ATTENTION EFFICIENT_ATTENTION CUDNN_ATTENTION"),
    sdpa_kernel=answering(nullcontext()),
)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """Calls `function`. The gradients are the same, but no memory is saved."""
    return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Sequence[Callable[..., Any]], segments: int, input: Any, **options: Any
) -> Any:
    for function in functions:
        input = function(input)
    return input
