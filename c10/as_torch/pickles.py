"""The functions that PyTorch's pickles of tensors name, and pickling of tensors in that form."""

from __future__ import annotations

import io
from collections import OrderedDict
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.naming import move
from c10.interop import pickling
from c10.interop.files import reader, writer
from c10.interop.files import torch_names as names
from c10.nn.parameter import Parameter


def _named(name: str, function: Any) -> Any:
    """A function that pickle writes as `name`."""

    def named(*args: Any) -> Any:
        return function(*args)

    module, _, named.__name__ = name.rpartition(".")
    named.__qualname__ = named.__name__
    move(named, module)
    return named


def _load_from_bytes(data: bytes) -> Any:
    start = len(_header("cpu", 0))
    if len(data) >= start and data.startswith(_header("cpu", len(data) - start)):
        copied = pickling.copy_of_bytes(memoryview(data)[start:])
        return reader.Stored(copied, c10.uint8, "cpu", lambda flat, location: flat)
    return c10.load(io.BytesIO(data))


def _rebuild_subclass(function: Any, cls: type, args: tuple[Any, ...], state: Any) -> Tensor:
    tensor = function(*args)
    leaf = pickling.as_class(cls, tensor.detach(), tensor.requires_grad)
    return pickling.set_state(leaf, state or None)


_header = lru_cache(256)(writer.header_of_bytes)
_FUNCTIONS = {
    name: _named(name, function)
    for name, function in (
        reader.functions(lambda flat, location: flat.to(location))
        | {names.LOAD_FROM_BYTES: _load_from_bytes, names.REBUILD_SUBCLASS: _rebuild_subclass}
    ).items()
    if name.startswith(("torch._", "torch.storage", "torch.serialization"))
}
functions = SimpleNamespace(**{function.__name__: function for function in _FUNCTIONS.values()})


class _Bytes:
    """Pickles as a storage."""

    def __init__(self, dense: Tensor, location: str) -> None:
        data = pickling.bytes_of(dense)
        self.file = b"".join([_header(location, len(data)), data])

    def __reduce__(self) -> tuple[Any, ...]:
        return _FUNCTIONS[names.LOAD_FROM_BYTES], (self.file,)


def reduce(tensor: Tensor, protocol: int) -> Any:
    """Describe a tensor, and only its own elements, so that PyTorch can unpickle it too."""
    cls = type(tensor)
    if cls.__reduce__ is not object.__reduce__ or not tensor.defined():
        return pickling.reduce(tensor, protocol)
    plain, state = Tensor.__new__(Tensor, tensor.detach()), tensor.__getstate__()
    shape = tuple(plain.shape)
    args: tuple[Any, ...] = plain, tensor.requires_grad, OrderedDict()
    if cls is Parameter and state is None:
        return _FUNCTIONS[names.REBUILD_PARAMETER], args
    if tensor.is_meta:
        name, args = names.REBUILD_META, (tensor.dtype, shape, plain.stride(), tensor.requires_grad)
    else:
        dense, strides = pickling.packed(plain.cpu())
        window = 0, shape, strides or dense.stride(), tensor.requires_grad
        storage = _Bytes(dense, str(tensor.device))
        name, args = names.REBUILD_WITH_DTYPE, (storage, *window, OrderedDict(), tensor.dtype)
    if cls is Tensor and state is None:
        return _FUNCTIONS[name], args
    return _FUNCTIONS[names.REBUILD_SUBCLASS], (_FUNCTIONS[name], cls, args, state or {})
