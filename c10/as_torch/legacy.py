"""Old and private names of PyTorch's that programs and popular packages still use."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.methods import nextafter


class _EveryTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """Once a wrapper for tensors with gradients. Now every tensor counts as one."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


def set_default_tensor_type(tensor_type: Any) -> None:
    if isinstance(tensor_type, str):
        tensor_type = getattr(c10, tensor_type.removeprefix("torch."))
    c10.set_default_dtype(tensor_type().dtype)


def _for_each(method: str) -> Callable[..., Any]:
    """`_foreach_<method>`. An argument that is a list has an item for each tensor."""

    def apply(*args: Any, **kwargs: Any) -> Any:
        count = len(next(arg for arg in args if isinstance(arg, (list, tuple))))
        scaled = method.startswith("addc") and len(args) == 4
        if scaled and isinstance(args[3], Tensor):
            args = (*args[:3], args[3].tolist())
        columns = [arg if isinstance(arg, (list, tuple)) else [arg] * count for arg in args]
        function: Any = c10.pow if method == "pow" else getattr(Tensor, method)
        return tuple(
            function(*row[:3], value=row[3]) if scaled else function(*row, **kwargs)
            for row in zip(*columns, strict=True)
        )

    return apply


# Unlike Tensor.maximum and minimum, the clamps accept numbers and have in-place forms.
_FOREACH_METHODS = {"maximum": "clamp_min", "minimum": "clamp_max"}


class _MissingDtype:
    """A dtype that packages put in their tables at import. Every op refuses it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"torch.{self.name}"


class _TopLevel:
    set_default_tensor_type = staticmethod(set_default_tensor_type)
    nextafter = staticmethod(nextafter)
    set_anomaly_enabled = c10.autograd.set_detect_anomaly
    detach_, is_inference = staticmethod(Tensor.detach_), staticmethod(Tensor.is_inference)
    OutOfMemoryError = MemoryError
    complex64 = _MissingDtype("complex64")

    def __getattr__(self, name: str) -> Any:
        # `_foreach_add_(tensors, ...)` and the like, which others' optimisers call.
        method = name.removeprefix("_foreach_")
        for theirs, ours in _FOREACH_METHODS.items():
            method = method.replace(theirs, ours)
        if not name.startswith("_foreach_") or not hasattr(Tensor, method):
            raise AttributeError(name)
        return _for_each(method)

    def typename(self, value: Any) -> str:
        return value.type() if isinstance(value, Tensor) else type(value).__qualname__

    def range(self, start: float, end: float, step: float = 1, **options: Any) -> Tensor:
        """`arange` with the end included."""
        count = math.floor((end - start) / step) + 1
        return c10.linspace(start, start + step * (count - 1), count, **options)

    def _assert(self, condition: Any, message: str) -> None:
        if not condition:
            raise AssertionError(message)


class _Extension:
    """`torch._C`."""

    TensorBase = _TensorBase = Tensor

    def __getattr__(self, name: str) -> Any:
        if name == "_LinAlgError":
            return c10.linalg.LinAlgError
        if name not in ("Generator", "Size", "device", "dtype"):
            raise AttributeError(name)
        return getattr(c10, name)

    def _get_tracing_state(self) -> None:
        """None: c10's tracer guards branches and sizes, so a program has nothing to avoid."""

    def _log_api_usage_once(self, event: str) -> None:
        pass


class _TensorStr:
    """`torch._tensor_str`."""

    @property
    def PRINT_OPTS(self) -> SimpleNamespace:
        return SimpleNamespace(**c10.get_printoptions())


top_level, extension, tensor_str = _TopLevel(), _Extension(), _TensorStr()
autograd = SimpleNamespace(Variable=Variable)
types = SimpleNamespace(
    Number=int | float | bool,
    Device=c10.device | str | int | None,
    FileLike=str | os.PathLike,
    Tensor=Tensor,
    _size=Sequence[int],
    _dtype=c10.dtype,
    _device=c10.device,
)
distribution_tools = SimpleNamespace(
    lazy_property=cached_property,
    _standard_normal=lambda shape, dtype, device: c10.randn(shape, dtype=dtype, device=device),
    _sum_rightmost=lambda value, dim: c10.distributions.distribution.sum_rightmost(value, dim),
)
