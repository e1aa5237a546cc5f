"""Tensor's repr and format. The code that lays tensors out is loaded on first use."""

from __future__ import annotations

from c10._tensor import Tensor, fill_slot, install
from c10.op.registry import backend_of_tensor


def _repr(tensor: Tensor) -> str:
    if not tensor.defined():
        return "tensor(undefined)"
    if (shown := backend_of_tensor(tensor).show(tensor)) is not None:
        return shown
    from c10.guts.naming import own_module
    from c10.op.tensor._text import tensor_repr

    kind = type(tensor)
    is_ours = own_module(kind.__module__).partition(".")[0] == "c10"
    return tensor_repr(tensor, "tensor" if is_ours else kind.__name__)


def _format(tensor: Tensor, spec: str) -> str:
    if tensor.defined() and not tensor.ndim and not tensor.is_meta:
        return backend_of_tensor(tensor).show(tensor) or format(tensor.item(), spec)
    return object.__format__(tensor, spec)


fill_slot("repr", _repr)
install("__format__", _format)
