"""Rebuilds the object in one of PyTorch's files."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.guts.naming import borrowed
from c10.guts.size import Size
from c10.interop.files import torch_names as names
from c10.interop.files.archive import Archive, LoadError
from c10.interop.files.guard import PLAIN_DATA, Anything, GuardedUnpickler, from_collection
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

    start = 0  # in elements

    def __init__(self, data: Tensor, kind: dtype, location: str, place: Placer) -> None:
        self._anchor = data
        self.dtype, self.location, self.place = kind, location, place
        self.placed: dict[dtype, Tensor] = {}

    def flat(self, kind: dtype) -> Tensor:
        if kind not in self.placed:
            elements = window(self._anchor, kind, (self.nbytes() // kind.itemsize,), None, 0)
            self.placed[kind] = self.place(elements, self.location)
        return self.placed[kind]


def checked(value: Any, cls: type) -> Any:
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
    flat = checked(stored, Stored).flat(checked(kind, dtype))
    offset += stored.start
    tensor = window(flat, kind, checked(sizes, tuple), checked(strides, tuple), offset)
    for flag in "neg", "conj":  # PyTorch applies these to some views lazily.
        if metadata is not None and metadata.get(flag) is True:
            flat = getattr(flat, flag)()
            tensor = window(flat, kind, sizes, strides, offset)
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
    kind = checked(stored, Stored).dtype
    return _rebuild_with_dtype(stored, offset, sizes, strides, requires_grad, hooks, kind, metadata)


def _rebuild_meta(kind: dtype, sizes: tuple[int, ...], strides: object, needs_grad: bool) -> Tensor:
    return as_class(Tensor, ops.empty(sizes, dtype=kind, device="meta"), needs_grad is True)


def _rebuild_parameter(data: Tensor, needs_grad: bool, hooks: object, state: Any = None) -> Tensor:
    return set_state(Parameter(data, needs_grad is True), state)


_STORAGE_CLASSES = {name: StorageClass(kind) for kind, name in names.STORAGE_CLASSES.items()}
_STORAGE_CLASSES[names.UNTYPED_STORAGE] = StorageClass(dtypes["uint8"])


def storage_class(module: str, name: str) -> StorageClass | None:
    """What a name stands for if it is that of a storage's class."""
    found = _STORAGE_CLASSES.get(f"{module.removesuffix('.cuda')}.{name}")
    if found is None and module == "torch" and name.endswith("Storage"):
        raise LoadError(f"load: expected tensors of c10's dtypes, got a torch.{name}")
    return found


_CONSTANTS = {
    names.TENSOR: Tensor,
    names.PARAMETER: Parameter,
    **{f"torch.{name}": kind for name, kind in dtypes.items()},
}
_TENSOR_BUILDERS = {
    names.REBUILD_OLDEST: _rebuild,
    names.REBUILD: _rebuild,
    names.REBUILD_WITH_DTYPE: _rebuild_with_dtype,
    names.REBUILD_META: _rebuild_meta,
}


def _rebuild_subclass(function: Any, cls: type, args: tuple[Any, ...], state: Any) -> Tensor:
    if not any(function is builder for builder in _TENSOR_BUILDERS.values()):
        raise TypeError("expected a function that rebuilds a tensor")
    tensor = function(*checked(args, tuple))
    return set_state(as_class(cls, tensor.detach(), tensor.requires_grad), state or None)


def _rebuild_sparse(layout: str, parts: tuple[Any, ...]) -> Tensor:
    if not borrowed:
        raise LoadError("load: expected dense tensors, got a sparse one, which needs as_torch")
    return import_module("torch.sparse").rebuilt(checked(layout, str), checked(parts, tuple))


_FUNCTIONS = _TENSOR_BUILDERS | {
    names.REBUILD_SPARSE: _rebuild_sparse,
    names.GET_LAYOUT: lambda name: checked(name, str),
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
    flat = checked(data, Tensor).detach().to(checked(kind, dtype)).reshape(-1)
    placed = place(flat, checked(location, str)).view(data.shape)
    return as_class(Tensor, placed.detach(), needs_grad is True)


def functions(place: Placer) -> dict[str, Any]:
    """By name, c10's version of each function that PyTorch's pickles call."""
    return _FUNCTIONS | {names.REBUILD_ON_DEVICE: partial(_rebuild_on_device, place)}


def _c10_names(module: str, name: str) -> Iterator[tuple[str, str]]:
    """Where c10 may have what a file names in PyTorch, which has a module for almost each class."""
    top, *path = module.split(".")
    if module == "torch._C._nn":
        yield "c10.nn.functional", name
    elif name == "_WrappedHook":
        yield "c10.nn.state", name
    elif module in ("torch.nn.utils.weight_norm", "torch.nn.utils.spectral_norm"):
        yield "c10.nn.utils.norm_hooks", name
    for length in range(len(path) if top == "torch" else -1, -1, -1):
        yield ".".join(["c10", *path[:length]]), name.removeprefix("NonDynamicallyQuantizable")


class Storages:
    """Gives each storage that the pickle refers to."""

    def __init__(self, archive: Archive, place: Placer) -> None:
        self.archive, self.place = archive, place
        self.records = archive.read([name for name in archive.entries if name.startswith("data/")])
        self.read: dict[str, Stored] = {}

    def __call__(self, reference: Any) -> Stored:
        _, cls, key, location, count = checked(reference, tuple)
        if checked(key, str) not in self.read:
            kind, name = checked(cls, StorageClass).dtype, f"data/{key}"
            nbytes = self.archive.entry(name).file_size
            if checked(count, int) * kind.itemsize != nbytes:
                raise LoadError(
                    f"load: the file is inconsistent: expected {count} elements of {kind} in "
                    f"record {name!r}, got {nbytes} bytes"
                )
            self.read[key] = Stored(self.records[name], kind, checked(location, str), self.place)
        stored = self.read[key]
        if stored.nbytes():
            return stored
        # PyTorch lets only an empty storage be saved under several dtypes.
        return Stored(stored._anchor, checked(cls, StorageClass).dtype, location, self.place)


class SafeReader(GuardedUnpickler):
    """Knows tensors, plain data and the `allowed` globals, and imports nothing."""

    def __init__(
        self, data: bytes, builders: dict[str, Any], allowed: dict[str, Any], **options: Any
    ) -> None:
        callables = [*builders.values(), *PLAIN_DATA.values()]
        super().__init__(data, callables, list(allowed.values()), **options)
        self.known = PLAIN_DATA | allowed | _CONSTANTS | builders

    def find_class(self, module: str, name: str) -> Any:
        # Before protocol 3, pickle writes Python 2's names.
        module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        if f"{module}.{name}" not in self.known:
            if found := storage_class(module, name):
                return found
            for home, own_name in _c10_names(module, name):  # c10's class stands for PyTorch's.
                found = getattr(sys.modules.get(home), "__dict__", {}).get(own_name)
                if found is not None and id(found) in self.allowed:
                    return found
            if module == "torch" and any(map(str.isdigit, name)):
                raise LoadError(f"load: expected tensors of c10's dtypes, got a torch.{name}")
            raise LoadError(
                f"load: expected only tensors and plain data, got {module}.{name}. If you trust "
                "it, allow it with c10.serialization.safe_globals, or pass weights_only=False"
            )
        return self.known[f"{module}.{name}"]


_COMPILER = "torch._dynamo.", "torch._inductor.", "torch._TorchCompile"


def _trusting_reader(
    data: bytes, builders: dict[str, Any], pickle_module: Any, **options: Any
) -> Any:
    """An unpickler that imports and calls whatever the file names, with c10 in PyTorch's place."""
    known = _CONSTANTS | builders
    base: Any = getattr(pickle_module, "Unpickler", pickle.Unpickler)

    class TrustingReader(base):
        def find_class(self, module: str, name: str) -> Any:
            if module.partition(".")[0] != "torch":
                return super().find_class(module, name)
            if found := known.get(f"{module}.{name}") or storage_class(module, name):
                return found
            if module == "torch.torch_version":
                return str
            if name == "_VariableFunctionsClass":  # of which torch.relu is pickled as an attribute
                return sys.modules["c10"]
            if name == "OptimizedModule":
                return lambda wrapped, context: sys.modules["c10"].compile(wrapped)
            if f"{module}.{name}".startswith(_COMPILER):
                return Anything  # a part of that context
            # Under as_torch, PyTorch's own names work.
            for home in [(module, name)] * bool(borrowed) + [*_c10_names(module, name)]:
                with suppress(ImportError, AttributeError):
                    return super().find_class(*home)
            raise LoadError(f"load: expected what c10 can build, got a {module}.{name}")

    return TrustingReader(io.BytesIO(data), **options)


@contextmanager
def blaming_the_file() -> Iterator[None]:
    """For a block that runs only c10's code, in which any error means that the file is bad."""
    try:
        yield
    except (LoadError, MemoryError, OSError):
        raise
    except Exception as error:
        cause = str(error) or "its pickle ends early"
        raise LoadError(f"load: the file is inconsistent: {cause}") from error


def unpickle(
    data: bytes,
    supply: Callable[[Any], Any],
    place: Placer,
    allowed: dict[str, Any] | None,
    pickle_module: Any,
    more: dict[str, Any],
    **options: Any,
) -> Any:
    """The object in a pickle, whose storages `supply` gives. It may also call those in `more`."""
    reader: Any
    if allowed is None:
        reader = _trusting_reader(data, functions(place) | more, pickle_module, **options)
    else:
        reader = SafeReader(data, functions(place) | more, allowed, **options)
    reader.persistent_load = supply
    with nullcontext() if allowed is None else blaming_the_file():
        return reader.load()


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
    return unpickle(data, Storages(archive, place), place, allowed, pickle_module, {}, **options)
