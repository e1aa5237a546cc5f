"""Writes an object as PyTorch would: a pickle, and beside it one record for each storage."""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable
from functools import cache, lru_cache
from types import FunctionType
from typing import IO, Any, NamedTuple

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.guts.naming import borrowed, own_module
from c10.guts.size import Size
from c10.interop.files import torch_names as names
from c10.interop.files.archive import ALIGNMENT, write_all, write_archive
from c10.interop.files.mapping import live as live_maps
from c10.interop.pickling import bytes_of
from c10.nn.parameter import Parameter
from c10.op.registry import device
from c10.op.tensor.item import unsafe_address
from c10.op.tensor.storage import UntypedStorage, flat_storage, storage_key


class Global:
    """A global's name, pickled as a reference without being imported."""

    def __init__(self, name: str) -> None:
        module, _, attribute = name.rpartition(".")
        self.opcodes = pickle.GLOBAL + f"{module}\n{attribute}\n".encode()

    def __call__(self) -> None:
        """Pickle asks that a reduction's function be callable."""


named = cache(Global)


class Record(NamedTuple):
    dtype: dtype
    data: memoryview | bytes
    name: str
    location: str


class Arguments(NamedTuple):
    """What a tensor is rebuilt from. It is most of a pickle, so its opcodes are written at once."""

    record: Record
    window: tuple[Any, ...]  # offset, sizes, strides and requires_grad
    dtype: dtype


@lru_cache(maxsize=1024, typed=True)  # Shapes repeat.
def _opcodes(*values: Any) -> bytes:
    """Push ints, bools, strings and tuples of those."""
    parts: list[bytes] = []
    for value in values:
        if type(value) is tuple:
            parts += pickle.MARK, _opcodes(*value), pickle.TUPLE
        elif type(value) is str:
            parts += pickle.BINUNICODE, len(text := value.encode()).to_bytes(4, "little"), text
        else:
            parts.append(pickle.dumps(value, 2)[2:-1])  # without the PROTO and STOP opcodes
    return b"".join(parts)


def _is_unimportable(value: Any) -> bool:
    """Whether it is a function or class of the script, or has a name such as <lambda>."""
    is_named = isinstance(value, type | FunctionType)
    return is_named and (value.__module__ == "__main__" or "<" in value.__qualname__)


# The pickler in C insists on importing each name that it writes; the Python one can be overridden.
_PythonPickler: Any = pickle._Pickler


class Writer(_PythonPickler):
    """A pickler that gives c10's objects PyTorch's names, and collects their storages."""

    def __init__(self, file: IO[bytes], protocol: int, module: Any, is_zipped: bool) -> None:
        super().__init__(file, protocol)
        self.is_zipped = is_zipped
        self.check: Callable[[Tensor], None] = lambda flat: None  # sees each storage first
        self.module = None if module is pickle else module
        self.records: dict[object, Record] = {}

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        if isinstance(value, dtype):
            value = named(f"torch.{value.name}")
        elif value is Tensor or value is Parameter:
            value = named(names.TENSOR if value is Tensor else names.PARAMETER)
        if type(value) is Global:
            self.write(self._global(value))
        elif type(value) is Arguments:
            self._save_arguments(*value)
        elif isinstance(value, UntypedStorage):
            self.write(self._reference(self._record(value._bytes())))
        elif borrowed and hasattr(type(value), "untyped"):
            self.write(self._reference(self._record(value._flat())))  # as_torch's TypedStorage
        else:
            super().save(value, False)

    def _global(self, name: Global) -> bytes:
        if id(name) in self.memo:
            return self.get(self.memo[id(name)][0])
        self.memo[id(name)] = len(self.memo), name
        return name.opcodes + self.put(len(self.memo) - 1)

    def _reference(self, record: Record) -> bytes:
        return (
            pickle.MARK
            + _opcodes("storage")
            + self._global(named(names.STORAGE_CLASSES[record.dtype]))
            + _opcodes(record.name, record.location, len(record.data) // record.dtype.itemsize)
            + (b"" if self.is_zipped else pickle.NONE)
            + (pickle.TUPLE + pickle.BINPERSID)
        )

    def _save_arguments(self, record: Record, window: tuple[Any, ...], kind: dtype) -> None:
        self.write(
            pickle.MARK
            + self._reference(record)
            + _opcodes(*window)
            + self._global(named("collections.OrderedDict"))
            + (pickle.EMPTY_TUPLE + pickle.REDUCE)
        )
        if kind is not record.dtype:
            self.save(kind)
        self.write(pickle.TUPLE)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._reduce_tensor(value)
        if isinstance(value, Size):
            return named(names.SIZE), (tuple(value),)
        if isinstance(value, device):
            return named(names.DEVICE), (str(value),)
        if self.module is not None and _is_unimportable(value):
            return pickle.loads, (self.module.dumps(value),)
        return NotImplemented

    def _record(self, tensor: Tensor) -> Record:
        key = storage_key(tensor)
        if key not in self.records:
            flat = flat_storage(tensor).cpu()
            self.check(flat)
            data: memoryview | bytes = bytes_of(flat)
            kind = tensor.dtype if tensor.dtype in names.STORAGE_CLASSES else dtypes["uint8"]
            if len(data) % kind.itemsize:  # a narrower dtype reaches past the last element
                data = bytes(data) + bytes(-len(data) % kind.itemsize)
            self.records[key] = Record(kind, data, str(len(self.records)), str(tensor.device))
        return self.records[key]

    def _reduce_plain(self, tensor: Tensor, requires_grad: bool) -> tuple[Global, tuple[Any, ...]]:
        if any(stride < 0 for stride in tensor.stride()):  # PyTorch has no negative strides
            tensor = tensor.new_empty(tensor.shape).copy_(tensor)
        window = tuple(tensor.shape), tensor.stride()
        if tensor.device.type == "meta":
            return named(names.REBUILD_META), (tensor.dtype, *window, requires_grad)
        record = self._record(tensor)
        offset = tensor.storage_offset() if tensor.numel() else 0
        function = names.REBUILD if record.dtype is tensor.dtype else names.REBUILD_WITH_DTYPE
        return named(function), Arguments(record, (offset, *window, requires_grad), tensor.dtype)

    def _reduce_tensor(self, tensor: Tensor) -> tuple[Global, tuple[Any, ...]]:
        if not tensor.defined():
            raise RuntimeError("save: expected a defined tensor, got an undefined one")
        if borrowed and hasattr(type(tensor), "with_values"):  # as_torch's sparse tensors
            return tensor.__reduce_ex__(2)  # type: ignore[return-value]
        state = tensor.__getstate__()
        if isinstance(tensor, Parameter):
            args: tuple[Any, ...] = tensor.detach(), tensor.requires_grad, OrderedDict()
            if state is None:
                return named(names.REBUILD_PARAMETER), args
            return named(names.REBUILD_PARAMETER_WITH_STATE), (*args, state)
        function, plain = self._reduce_plain(tensor.detach(), tensor.requires_grad)
        # Another class of c10's own, such as Buffer, only marks a tensor for a Module.
        is_ours = own_module(type(tensor).__module__).startswith("c10.")
        cls = Tensor if is_ours else type(tensor)
        if cls is Tensor and state is None:
            return function, plain
        return named(names.REBUILD_SUBCLASS), (function, cls, plain, state or {})


def _spare_maps(file: IO[bytes]) -> Callable[[Tensor], None]:
    """Keep tensors that are mapped from a file as they are while it is overwritten.

    Returns a check that raises for a tensor whose part of the file is gone already.
    """
    try:
        status = os.fstat(file.fileno()) if live_maps else None
    except (AttributeError, OSError):
        status = None
    if status is None:
        return lambda flat: None
    maps = [each for each in live_maps if each.file == (status.st_dev, status.st_ino)]
    for each in maps:
        each.copy_pages(status.st_size)

    def check(flat: Tensor) -> None:
        for each in maps if flat.nbytes else ():
            start = each.offset_of(unsafe_address(flat))
            if start is not None and (each.shared or start + flat.nbytes > status.st_size):
                raise RuntimeError(
                    "save: expected another file than the one that a tensor is mapped from, got "
                    "that one, emptied or shared; give save the path, which it replaces safely"
                )

    return check


_HEADER = b"".join(
    pickle.dumps(part, 2)
    for part in (
        names.MAGIC_NUMBER,
        names.FORMAT_VERSION,
        {
            "protocol_version": names.FORMAT_VERSION,
            "little_endian": sys.byteorder == "little",
            "type_sizes": {"short": 2, "int": 4, "long": 4},
        },
    )
)


def header_of_bytes(location: str, count: int) -> bytes:
    """What makes a file of the format before 1.6 of the bytes after it. Its length is fixed."""
    length = count.to_bytes(8, "little")
    storage = _opcodes("storage") + named("torch.ByteStorage").opcodes + _opcodes("0", location)
    storage += pickle.LONG1 + b"\x08" + length + pickle.NONE + pickle.TUPLE + pickle.BINPERSID
    pickled = pickle.PROTO + b"\2" + pickle.MARK + storage + pickle.STOP
    return _HEADER + pickled + pickle.dumps(["0"], 2) + length


def write(value: object, file: IO[bytes], protocol: int, module: Any, is_zipped: bool) -> None:
    """Write an object to an open file, which is left alone if the object can't be pickled."""
    pickled = io.BytesIO()
    writer = Writer(pickled, protocol, module, is_zipped)
    writer.check = _spare_maps(file)
    writer.dump(value)
    stored = writer.records.values()
    if not is_zipped:  # See sequential.py.
        write_all(file, _HEADER + pickled.getvalue() + pickle.dumps([r.name for r in stored], 2))
        for record in stored:
            write_all(file, (len(record.data) // record.dtype.itemsize).to_bytes(8, "little"))
            write_all(file, record.data)
        getattr(file, "flush", lambda: None)()
        return
    records: dict[str, Any] = {
        "data.pkl": pickled.getvalue(),
        "byteorder": sys.byteorder.encode(),
        ".storage_alignment": b"%d" % ALIGNMENT,
    }
    records |= {f"data/{record.name}": record.data for record in stored}
    write_archive(file, records | {"version": b"3\n"})
