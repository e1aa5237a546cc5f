"""Gives layers the attributes that PyTorch's keep, so that a pickled module works in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any

from c10 import nn
from c10.nn import functional as F
from c10.nn.conv import ConvBase
from c10.nn.recurrent import RNNBase


def _weight_names(rnn: Any) -> list[list[str]]:
    kinds = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * bool(rnn.bias)]
    kinds += ["weight_hr"] * bool(rnn.proj_size)
    ways = ["", "_reverse"][: 1 + bool(rnn.bidirectional)]
    return [[f"{kind}_l{n}{way}" for kind in kinds] for n in range(rnn.num_layers) for way in ways]


def _computed(function: Callable[[Any], Any]) -> property:
    """Programs also assign to these, to refresh what is a cache in PyTorch."""
    return property(function, lambda self, value: None)


# By class, each attribute's value. One that the class has already is only listed, as `...`.
_IMPLIED: dict[type, dict[str, Any]] = {
    ConvBase: {"transposed": ..., "_reversed_padding_repeated_twice": ...},
    RNNBase: {
        "_all_weights": _computed(_weight_names),
        "_flat_weights_names": _computed(lambda rnn: [*chain(*_weight_names(rnn))]),
        "_flat_weights": ...,
    },
    nn.ParameterList: {"_size": _computed(lambda items: len(items._keys))},
    nn.LSTM: {"mode": ...},
    nn.GRU: {"mode": ...},
    nn.ReLU6: {"min_val": 0.0, "max_val": 6.0},
    **{pad: {"value": 0.0} for pad in (nn.ZeroPad1d, nn.ZeroPad2d, nn.ZeroPad3d)},
    nn.SyncBatchNorm: {"process_group": None},
    nn.Upsample: {"name": "Upsample"},
    nn.TransformerEncoder: {
        "enable_nested_tensor": False, "use_nested_tensor": False, "mask_check": True
    },
    nn.TransformerEncoderLayer: {
        "activation_relu_or_gelu": _computed(
            lambda layer: (layer.activation is F.relu) + 2 * (layer.activation is F.gelu)
        )
    },
}  # fmt: skip


def _reduce(module: nn.Module, protocol: int) -> Any:
    reduced = object.__reduce_ex__(module, protocol)
    if isinstance(reduced, str) or len(reduced) < 3 or type(reduced[2]) is not dict:
        return reduced
    # In PyTorch, a member that was also in `__dict__` would hide any that later took its place.
    tables = [reduced[2].get(table, ()) for table in ("_parameters", "_buffers", "_modules")]
    state = {k: v for k, v in reduced[2].items() if not any(k in table for table in tables)}
    for cls in type(module).__mro__ if "_modules" in state else ():
        state.update((name, getattr(module, name)) for name in _IMPLIED.get(cls, ()))
    return (*reduced[:2], state, *reduced[3:])


def _replicate(module: nn.Module) -> nn.Module:
    """A shallow copy with no parameters, in whose place the caller sets any tensors."""
    replica = type(module).__new__(type(module))
    state = nn.Module.__getstate__(module) | {"_parameters": {}, "_is_replica": True}
    nn.Module.__setstate__(replica, {k: v for k, v in state.items() if k not in module._parameters})
    return replica


def extend_modules() -> None:
    nn.Module.share_memory = lambda self: self._apply(lambda tensor: tensor.share_memory_())  # type: ignore[attr-defined]
    nn.Module._replicate_for_data_parallel = _replicate  # type: ignore[attr-defined]
    nn.Module.__reduce_ex__ = _reduce  # type: ignore[method-assign, assignment]
    for cls, attributes in _IMPLIED.items():
        for name, value in attributes.items():
            if value is not ...:
                setattr(cls, name, value)
