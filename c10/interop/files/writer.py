"""Writes an object as PyTorch would: a pickle, and beside it one record for each storage."""

from __future__ import annotations

import io
import pickle
import sys
from collections import OrderedDict
from functools import cache
from typing import IO, Any, NamedTuple

from c10._tensor import Tensor
from c10.guts.dtype import dtype
from c10.guts.size import Size
from c10.interop.files import torch_names as names
from c10.interop.files.archive import ALIGNMENT, write_archive
from c10.interop.pickling import bytes_of
from c10.nn.parameter import Parameter
from c10.op.registry import device
from c10.op.storage import flat_storage, storage_key


class Global:
    """A name to pickle as a reference, though nothing here has it."""

    def __init__(self, name: str) -> None:
        module, _, attribute = name.rpartition(".")
        self.opcodes = pickle.GLOBAL + f"{module}\n{attribute}\n".encode()

    def __call__(self) -> None:
        """Pickle asks that a reduction's function be callable."""


named = cache(Global)


class Record(NamedTuple):
    dtype: dtype
    data: memoryview | bytes
    reference: tuple[Any, ...]


# The pickler in C insists on importing each name that it writes; the one in Python can be taught.
class Writer(pickle._Pickler):
    """A pickler that gives c10's objects PyTorch's names, and collects their storages."""

    def __init__(self, file: IO[bytes], protocol: int) -> None:
        super().__init__(file, protocol)
        self.records: dict[object, Record] = {}

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        if isinstance(value, dtype):
            value = named(f"torch.{value.name}")
        elif value is Tensor or value is Parameter:
            value = named(names.TENSOR if value is Tensor else names.PARAMETER)
        if type(value) is Global and id(value) not in self.memo:
            self.write(value.opcodes)
            self.memoize(value)
        elif type(value) is Record:
            self.save_pers(value.reference)
        else:
            super().save(value, False)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self._reduce_tensor(value)
        if isinstance(value, Size):
            return named(names.SIZE), (tuple(value),)
        if isinstance(value, device):
            return named(names.DEVICE), (str(value),)
        return NotImplemented

    def _record(self, tensor: Tensor) -> Record:
        key = storage_key(tensor)
        if key not in self.records:
            data: memoryview | bytes = bytes_of(flat_storage(tensor).cpu())
            size = tensor.element_size()
            if len(data) % size:  # a tensor of a narrower dtype sees further
                data = bytes(data) + bytes(-len(data) % size)
            kind, name = named(names.STORAGE_CLASSES[tensor.dtype]), str(len(self.records))
            reference = "storage", kind, name, str(tensor.device), len(data) // size
            self.records[key] = Record(tensor.dtype, data, reference)
        return self.records[key]

    def _reduce_plain(self, tensor: Tensor, requires_grad: bool) -> tuple[Global, tuple[Any, ...]]:
        if any(stride < 0 for stride in tensor.stride()):  # which PyTorch has no way to hold
            tensor = tensor.new_empty(tensor.shape).copy_(tensor)
        window = tuple(tensor.shape), tensor.stride()
        if tensor.device.type == "meta":
            return named(names.REBUILD_META), (tensor.dtype, *window, requires_grad)
        record = self._record(tensor)
        offset = tensor.storage_offset() if tensor.numel() else 0
        args = record, offset, *window, requires_grad, OrderedDict()
        if record.dtype is tensor.dtype:
            return named(names.REBUILD), args
        return named(names.REBUILD_WITH_DTYPE), (*args, tensor.dtype)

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
        cls = Tensor if type(tensor).__module__.startswith("c10.") else type(tensor)
        if cls is Tensor and state is None:
            return function, plain
        return named(names.REBUILD_SUBCLASS), (function, cls, plain, state or {})


def write(value: object, file: IO[bytes], protocol: int) -> None:
    """Write an object to an open file, which is left alone if the object can't be pickled."""
    pickled = io.BytesIO()
    writer = Writer(pickled, protocol)
    writer.dump(value)
    records: dict[str, Any] = {
        "data.pkl": pickled.getvalue(),
        "byteorder": sys.byteorder.encode(),
        ".storage_alignment": b"%d" % ALIGNMENT,
    }
    for number, record in enumerate(writer.records.values()):
        records[f"data/{number}"] = record.data
    write_archive(file, records | {"version": b"3\n"})
