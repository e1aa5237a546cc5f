"""Exchange with other libraries, pickle and files.

Only the buffer protocol is loaded with c10. The other modules load when first used.
"""

from __future__ import annotations

from importlib import import_module

import c10.interop.lending
from c10._tensor import Tensor, install
from c10.op.binding import set_array_reader
from c10.op.tensor.storage import UntypedStorage


class _OnFirstUse:
    """Stands in for a method of Tensor until it is looked up."""

    def __init__(self, name: str, module: str, function: str) -> None:
        self.name, self.module, self.function = name, module, function

    def __get__(self, instance: object, owner: type | None = None) -> object:
        method = getattr(import_module(self.module, __name__), self.function)
        install(self.name, method)
        return vars(Tensor)[self.name].__get__(instance, owner)


def _read_first_array(value: object) -> object:
    from c10.interop.ndarray import read_array

    set_array_reader(read_array)
    return read_array(value)


class _OfStorages:
    """Stands in for a function of `storages` that UntypedStorage has."""

    def __init__(self, function: str) -> None:
        self.function = function

    def __get__(self, instance: object, owner: type | None = None) -> object:
        function = getattr(import_module(f"{__name__}.storages"), self.function)
        return function if self.function == "from_file" else function.__get__(instance, owner)


def _as_bytes(tensor: Tensor) -> bytes:
    """A vector of integers gives a byte for each, as a list does. Others give their memory."""
    is_listed = tensor.ndim < 2 and not tensor.dtype.is_differentiable and tensor.itemsize > 1
    return bytes(tensor.tolist() if is_listed else memoryview(tensor))


UntypedStorage.from_file = _OfStorages("from_file")  # type: ignore[assignment]
UntypedStorage._sliced = _OfStorages("sliced")  # type: ignore[assignment]
install("__bytes__", _as_bytes)
for _method in (
    _OnFirstUse("numpy", ".ndarray", "numpy"),
    _OnFirstUse("__array__", ".ndarray", "as_array"),
    _OnFirstUse("__array_ufunc__", ".ndarray", "array_ufunc"),
    _OnFirstUse("__array_wrap__", ".ndarray", "wrap_array"),
    _OnFirstUse("__array_namespace__", "c10.array_api", "namespace_of"),
    _OnFirstUse("to_device", "c10.array_api", "to_device"),
    _OnFirstUse("__dlpack__", ".dlpack", "dlpack"),
    _OnFirstUse("__dlpack_device__", ".dlpack", "dlpack_device"),
    _OnFirstUse("__reduce_ex__", ".pickling", "reduce"),
    _OnFirstUse("_reduce_for_c10", ".pickling", "reduce"),  # as_torch replaces the one above
    _OnFirstUse("__copy__", ".pickling", "copy"),
    _OnFirstUse("__deepcopy__", ".pickling", "deepcopy"),
):
    install(_method.name, _method)
install("__array_priority__", 1000)  # so that `array + tensor` calls Tensor.__radd__
set_array_reader(_read_first_array)
