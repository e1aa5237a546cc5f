"""Names around `torch.nn` that c10 has no use for itself."""

from __future__ import annotations

import copy
from abc import ABCMeta
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from enum import Enum
from functools import partial
from types import SimpleNamespace
from typing import Any

import c10
from c10.as_torch import scripting
from c10.as_torch.devices import answering
from c10.as_torch.module_states import extend_modules
from c10.as_torch.naming import move
from c10.nn import Linear, Module, activation, container, conv, functional, init, pooling, utils
from c10.nn.conv import ConvBase
from c10.nn.hooks import registration_hooks
from c10.nn.layer import Sizes, per_dimension
from c10.nn.loss import Loss, WeightedLoss
from c10.nn.members import Members
from c10.nn.normalization import BatchNorm, InstanceNorm, RunningNorm
from c10.nn.parallel import DataParallel
from c10.nn.state import IncompatibleKeys, _WrappedHook
from c10.nn.utils import norm_hooks

_ConvNd, _Loss, _WeightedLoss = ConvBase, Loss, WeightedLoss
_NormBase, _BatchNorm, _InstanceNorm = RunningNorm, BatchNorm, InstanceNorm
_ConvTransposeNd, _DropoutNd = conv._ConvTranspose, activation._Dropout
_MaxPoolNd, _AvgPoolNd = pooling._MaxPool, pooling._AvgPool
_AdaptiveMaxPoolNd, _AdaptiveAvgPoolNd = pooling._AdaptiveMaxPool, pooling._AdaptiveAvgPool
_global_parameter_registration_hooks = registration_hooks["_parameters"]
_global_buffer_registration_hooks = registration_hooks["_buffers"]
_global_module_registration_hooks = registration_hooks["_modules"]
_IncompatibleKeys = IncompatibleKeys
NonDynamicallyQuantizableLinear = Linear

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"
_size_any_t = _size_1_t = _size_2_t = _size_3_t = _size_4_t = _size_5_t = _size_6_t = Sizes
_size_any_opt_t = _size_2_opt_t = _size_3_opt_t = Sizes | None
_ratio_any_t = _ratio_2_t = _ratio_3_t = float | Sequence[float]


def _ntuple(dims: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    return partial(per_dimension, dims=dims)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: Sequence[Any], n: int) -> tuple[Any, ...]:
    return tuple(item for item in reversed(t) for _ in range(n))


def _get_activation_fn(name: str) -> Any:
    if name not in ("relu", "gelu"):
        raise RuntimeError(f"expected the activation 'relu' or 'gelu', got {name!r}")
    return getattr(functional, name)


def _get_clones(module: Module, N: int) -> Module:
    return c10.nn.ModuleList(copy.deepcopy(module) for _ in range(N))


def _addindent(text: str, spaces: int) -> str:
    return text.replace("\n", "\n" + " " * spaces)


def _member(self: Module, name: str) -> Any:
    for table in "_parameters", "_buffers", "_modules":
        if name in vars(self).get(table, ()):
            return vars(self)[table][name]
    raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


# c10's Module has no __getattr__, but programs written for PyTorch call super().__getattr__.
Module.__getattr__ = Members.usual_getattr = _member  # type: ignore[method-assign]
extend_modules()

container._List._get_abs_string_index = lambda self, idx: str(container._position(self, idx))  # type: ignore[attr-defined]

# Names that PyTorch has deprecated.
old_init = SimpleNamespace(**{name[:-1]: f for name, f in vars(init).items() if name.endswith("_")})
vars(old_init).update(
    _no_grad_uniform_=init.uniform_, _no_grad_normal_=init.normal_, _no_grad_fill_=init.constant_,
    _no_grad_trunc_normal_=init.trunc_normal_, _no_grad_zero_=init.zeros_,
)  # fmt: skip
old_utils = SimpleNamespace(clip_grad_norm=utils.clip_grad_norm_)


class DistributedDataParallel(DataParallel):
    """Calls `module`: a group has one process, so its gradients are their own average."""

    require_backward_grad_sync = True
    no_sync = join = answering(nullcontext())

    def __init__(self, module: Module, *args: Any, **kwargs: Any) -> None:
        from c10.as_torch.distributed import _get_default_group

        super().__init__(module)
        self.process_group = _get_default_group()


move(_WrappedHook, "torch.nn.modules.module")
move(norm_hooks.WeightNorm, "torch.nn.utils.weight_norm")
for _name in "", "StateDictHook", "LoadStateDictPreHook":
    move(getattr(norm_hooks, f"SpectralNorm{_name}"), "torch.nn.utils.spectral_norm")
move(DataParallel, "torch.nn.parallel.data_parallel")
move(DistributedDataParallel, "torch.nn.parallel.distributed")


def swap_tensor(module: Module, name: str, tensor: Any, allow_missing: bool = False) -> Any:
    """Put any tensor in the place of a parameter, buffer or attribute. Returns the old value."""
    before = getattr(module, name, None) if allow_missing else getattr(module, name)
    tables = (table for table in (module._parameters, module._buffers) if name in table)
    next(tables, vars(module))[name] = tensor
    return before


def consume_prefix_in_state_dict_if_present(state_dict: Any, prefix: str) -> None:
    for table in state_dict, getattr(state_dict, "_metadata", {}):
        for key in list(table):
            if key.startswith(prefix) or (table is not state_dict and f"{key}." == prefix):
                table[key[len(prefix) :]] = table.pop(key)


class _Scripted(ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        was_scripted = cls is ScriptModule and id(instance) in scripting.scripted
        return was_scripted or type.__instancecheck__(cls, instance)


class ScriptModule(Module, metaclass=_Scripted):
    """A plain Module. Those that went through `jit.script` count as instances."""


scripted = SimpleNamespace(ScriptModule=ScriptModule, RecursiveScriptModule=ScriptModule)


attention = SimpleNamespace(
    SDPBackend=Enum("SDPBackend", "MATH FLASH_ATTENTION EFFICIENT_ATTENTION CUDNN_ATTENTION"),
    sdpa_kernel=answering(nullcontext()),
)
