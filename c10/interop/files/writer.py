"""Writes an object as PyTorch would: a pickle, and beside it one record for each storage."""

from __future__ import annotations

import io
import pickle
import sys
from collections import OrderedDict
from functools import cache, lru_cache
from types import FunctionType
from typing import IO, Any, NamedTuple

from c10._tensor import Tensor
from c10.guts.dtype import dtype
from c10.guts.naming import own_module
from c10.guts.size import Size
from c10.interop.files import torch_names as names
from c10.interop.files.archive import ALIGNMENT, write_archive
from c10.interop.pickling import bytes_of
from c10.nn.parameter import Parameter
from c10.op.registry import device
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

    def __init__(self, file: IO[bytes], protocol: int, module: Any) -> None:
        super().__init__(file, protocol)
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
            data: memoryview | bytes = bytes_of(flat_storage(tensor).cpu())
            size = tensor.element_size()
            if len(data) % size:  # a tensor of a narrower dtype reaches past the last element
                data = bytes(data) + bytes(-len(data) % size)
            name = str(len(self.records))
            self.records[key] = Record(tensor.dtype, data, name, str(tensor.device))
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


def write(value: object, file: IO[bytes], protocol: int, module: Any) -> None:
    """Write an object to an open file, which is left alone if the object can't be pickled."""
    pickled = io.BytesIO()
    writer = Writer(pickled, protocol, module)
    writer.dump(value)
    records: dict[str, Any] = {
        "data.pkl": pickled.getvalue(),
        "byteorder": sys.byteorder.encode(),
        ".storage_alignment": b"%d" % ALIGNMENT,
    }
    records |= {f"data/{record.name}": record.data for record in writer.records.values()}
    write_archive(file, records | {"version": b"3\n"})
