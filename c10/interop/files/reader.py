"""Rebuilds the object in one of PyTorch's files."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.guts.size import Size
from c10.interop.files import torch_names as names
from c10.interop.files.archive import Archive, LoadError
from c10.interop.files.guard import PLAIN_DATA, GuardedUnpickler, from_collection
from c10.interop.pickling import as_class, set_state
from c10.nn.parameter import Parameter
from c10.op.registry import device
from c10.op.table import ops
from c10.op.tensor.resize import window
from c10.op.tensor.storage import UntypedStorage

# Moves a flat CPU tensor to where it belongs, given the device that it was saved from.
Placer = Callable[[Tensor, str], Tensor]


class StorageClass(NamedTuple):
    dtype: dtype


class Stored(UntypedStorage):
    """One storage of the file."""

    def __init__(self, data: Tensor, kind: dtype, location: str, place: Placer) -> None:
        self._anchor = data
        self.dtype, self.location, self.place = kind, location, place
        self.placed: dict[dtype, Tensor] = {}

    def flat(self, kind: dtype) -> Tensor:
        if kind not in self.placed:
            elements = window(self._anchor, kind, (self.nbytes() // kind.itemsize,), None, 0)
            self.placed[kind] = self.place(elements, self.location)
        return self.placed[kind]


def _checked(value: Any, cls: type) -> Any:
    if not isinstance(value, cls):
        raise TypeError(f"expected a {cls.__name__}, got a {type(value).__name__}")
    return value


def _rebuild_with_dtype(
    stored: Stored,
    offset: int,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool,
    hooks: object,
    kind: dtype,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    flat = _checked(stored, Stored).flat(_checked(kind, dtype))
    tensor = window(flat, kind, _checked(sizes, tuple), _checked(strides, tuple), offset)
    if metadata is not None and metadata.get("neg") is True:  # PyTorch negates some views lazily
        tensor = window(-flat, kind, sizes, strides, offset)
    return as_class(Tensor, tensor, requires_grad is True)


def _rebuild(
    stored: Stored,
    offset: int,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool = False,
    hooks: object = None,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    kind = _checked(stored, Stored).dtype
    return _rebuild_with_dtype(stored, offset, sizes, strides, requires_grad, hooks, kind, metadata)


def _rebuild_meta(kind: dtype, sizes: tuple[int, ...], strides: object, needs_grad: bool) -> Tensor:
    return as_class(Tensor, ops.empty(sizes, dtype=kind, device="meta"), needs_grad is True)


def _rebuild_parameter(data: Tensor, needs_grad: bool, hooks: object, state: Any = None) -> Tensor:
    return set_state(Parameter(data, needs_grad is True), state)


_CONSTANTS = {
    names.TENSOR: Tensor,
    names.PARAMETER: Parameter,
    names.UNTYPED_STORAGE: StorageClass(dtypes["uint8"]),
    **{name: StorageClass(kind) for kind, name in names.STORAGE_CLASSES.items()},
    **{f"torch.{name}": kind for name, kind in dtypes.items()},
}
_TENSOR_BUILDERS = {
    names.REBUILD: _rebuild,
    names.REBUILD_WITH_DTYPE: _rebuild_with_dtype,
    names.REBUILD_META: _rebuild_meta,
}


def _rebuild_subclass(function: Any, cls: type, args: tuple[Any, ...], state: Any) -> Tensor:
    if not any(function is builder for builder in _TENSOR_BUILDERS.values()):
        raise TypeError("expected a function that rebuilds a tensor")
    tensor = function(*_checked(args, tuple))
    return set_state(as_class(cls, tensor.detach(), tensor.requires_grad), state or None)


_FUNCTIONS = _TENSOR_BUILDERS | {
    names.REBUILD_PARAMETER: _rebuild_parameter,
    names.REBUILD_PARAMETER_WITH_STATE: _rebuild_parameter,
    names.REBUILD_SUBCLASS: _rebuild_subclass,
    names.SIZE: from_collection(Size),
    names.DEVICE: device,
}


def _rebuild_on_device(
    place: Placer, data: Tensor, kind: dtype, location: str, needs_grad: bool
) -> Tensor:
    """A tensor of a device that has no storages, such as XLA, which was saved as a CPU copy."""
    flat = _checked(data, Tensor).detach().to(_checked(kind, dtype)).reshape(-1)
    placed = place(flat, _checked(location, str)).view(data.shape)
    return as_class(Tensor, placed.detach(), needs_grad is True)


def _functions(place: Placer) -> dict[str, Any]:
    return _FUNCTIONS | {names.REBUILD_ON_DEVICE: partial(_rebuild_on_device, place)}


def _c10_name(module: str, name: str) -> tuple[str, str]:
    """Where c10 has what a file names in PyTorch."""
    if module.startswith("torch.nn.modules."):
        return "c10.nn", name.removeprefix("NonDynamicallyQuantizable")
    if module == "torch._C._nn":
        return "c10.nn.functional", name
    if module.partition(".")[0] == "torch":
        return "c10" + module.removeprefix("torch"), name
    return module, name


class Storages:
    """Gives each storage that the pickle refers to."""

    def __init__(self, archive: Archive, place: Placer) -> None:
        self.archive, self.place = archive, place
        self.records = archive.read([name for name in archive.entries if name.startswith("data/")])
        self.read: dict[str, Stored] = {}

    def __call__(self, reference: Any) -> Stored:
        _, cls, key, location, count = _checked(reference, tuple)
        if _checked(key, str) not in self.read:
            kind, name = _checked(cls, StorageClass).dtype, f"data/{key}"
            nbytes = self.archive.entry(name).file_size
            if _checked(count, int) * kind.itemsize != nbytes:
                raise LoadError(
                    f"load: the file is inconsistent: expected {count} elements of {kind} in "
                    f"record {name!r}, got {nbytes} bytes"
                )
            self.read[key] = Stored(self.records[name], kind, _checked(location, str), self.place)
        stored = self.read[key]
        if stored.nbytes():
            return stored
        # PyTorch lets only an empty storage be saved under several dtypes.
        return Stored(stored._anchor, _checked(cls, StorageClass).dtype, location, self.place)


class SafeReader(GuardedUnpickler):
    """Knows tensors, plain data and the `allowed` globals, and imports nothing."""

    def __init__(self, data: bytes, place: Placer, allowed: dict[str, Any], **options: Any) -> None:
        functions = _functions(place)
        callables = [*functions.values(), *PLAIN_DATA.values()]
        super().__init__(data, callables, list(allowed.values()), **options)
        self.known = PLAIN_DATA | allowed | _CONSTANTS | functions

    def find_class(self, module: str, name: str) -> Any:
        # Before protocol 3, pickle writes Python 2's names.
        module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        if f"{module}.{name}" not in self.known:
            if module.startswith("torch."):  # a class of c10's stands for PyTorch's
                home, own_name = _c10_name(module, name)
                found = getattr(sys.modules.get(home), "__dict__", {}).get(own_name)
                if found is not None and id(found) in self.allowed:
                    return found
            if module == "torch" and (name.endswith("Storage") or any(map(str.isdigit, name))):
                raise LoadError(f"load: expected tensors of c10's dtypes, got a torch.{name}")
            raise LoadError(
                f"load: expected only tensors and plain data, got {module}.{name}. If you trust "
                "it, allow it with c10.serialization.safe_globals, or pass weights_only=False"
            )
        return self.known[f"{module}.{name}"]


def _trusting_reader(data: bytes, place: Placer, pickle_module: Any, **options: Any) -> Any:
    """An unpickler that imports and calls whatever the file names, with c10 in PyTorch's place."""
    known = _CONSTANTS | _functions(place)
    base: Any = getattr(pickle_module, "Unpickler", pickle.Unpickler)

    class TrustingReader(base):
        def find_class(self, module: str, name: str) -> Any:
            if f"{module}.{name}" in known:
                return known[f"{module}.{name}"]
            if module == "torch.torch_version":
                return str
            if module == "torch.return_types":  # which is given its fields as one tuple
                cls = super().find_class("c10.return_types", name)
                return lambda fields, extras=None: cls(*fields)
            return super().find_class(*_c10_name(module, name))

    return TrustingReader(io.BytesIO(data), **options)


def read(
    archive: Archive,
    place: Placer,
    allowed: dict[str, Any] | None,
    pickle_module: Any,
    **options: Any,
) -> Any:
    """The object in an archive. With `allowed` None, the file is trusted."""
    if "constants.pkl" in archive.entries:
        raise LoadError("load: expected a file from `save`, got a TorchScript archive")
    records = archive.read(["data.pkl", *archive.entries.keys() & {"byteorder"}])
    data, *orders = [bytes(memoryview(record)) for record in records.values()]
    if orders and orders[0] != sys.byteorder.encode():
        raise LoadError(f"load: expected {sys.byteorder}-endian data, got {orders[0][:16]!r}")
    reader: Any
    if allowed is None:
        reader = _trusting_reader(data, place, pickle_module, **options)
    else:
        reader = SafeReader(data, place, allowed, **options)
    reader.persistent_load = Storages(archive, place)
    try:
        return reader.load()
    except (LoadError, MemoryError, OSError):
        raise
    except Exception as error:
        if allowed is None:
            raise
        cause = str(error) or "its pickle ends early"
        raise LoadError(f"load: the file is inconsistent: {cause}") from error
