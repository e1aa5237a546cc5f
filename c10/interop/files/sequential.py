"""PyTorch's format before 1.6, and plain pickles, which hold each storage as a file of that format.

A file is five pickles: a magic number, a version, facts about the machine, the object, and the keys
of its storages. Each storage then follows, as a count of elements and their bytes.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from typing import IO, Any

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.interop.files import reader
from c10.interop.files import torch_names as names
from c10.interop.files.archive import LoadError, read_parts
from c10.interop.files.guard import Anything, GuardedUnpickler
from c10.interop.files.reader import Placer, StorageClass, Stored, checked
from c10.op.table import ops


class _Skimmer(GuardedUnpickler):
    """Finds where a pickle ends and which storages it refers to, and runs none of it.

    So the storages can be read first, and an object that looks at its tensors as it is rebuilt
    finds their values.
    """

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.anything = Anything()
        super().__init__(b"", [], [self.anything, Anything], encoding="latin1")
        self._file_read = lambda count: file.read(min(count, size))
        self._file_readline = file.readline
        self.max_parts += size
        self.storages: dict[str, tuple[dtype, int]] = {}

    def find_class(self, module: str, name: str) -> Any:
        return reader.storage_class(module, name) or self.anything

    def persistent_load(self, reference: Any) -> Any:
        if checked(reference, tuple)[0] == "storage":
            _, cls, key, _, count, _ = reference
            self.storages.setdefault(key, (checked(cls, StorageClass).dtype, checked(count, int)))
        return self.anything


def _skim(file: IO[bytes], size: int) -> tuple[Any, _Skimmer]:
    skimmer = _Skimmer(file, size)
    with reader.blaming_the_file():
        return skimmer.load(), skimmer


def _read_storages(file: IO[bytes], size: int, wanted: dict[str, Any]) -> dict[str, Tensor]:
    keys = _skim(file, size)[0]
    if type(keys) is not list or sorted(map(repr, keys)) != sorted(map(repr, wanted)):
        raise LoadError("load: the file is inconsistent: it lists other storages than it uses")
    found, starts, end = {}, [], file.tell()
    for key in keys:
        kind, count = wanted[key]
        starts.append(end + 8)
        end += 8 + count * kind.itemsize
        if count < 0 or end > size:
            raise LoadError(f"load: the file is truncated: expected {end} bytes, got {size}")
        file.seek(starts[-1] - 8)
        if (stated := int.from_bytes(file.read(8), "little")) != count:
            raise LoadError(
                f"load: the file is inconsistent: expected {count} elements of {kind}, got {stated}"
            )
        found[key] = ops.empty(count * kind.itemsize, dtype=dtypes["uint8"], device="cpu")
    read_parts(file, [memoryview(data) for data in found.values()], starts, checks=False)
    file.seek(end)  # Another file may follow.
    return found


def _supplier(records: dict[str, Tensor], place: Placer) -> Callable[[Any], Any]:
    made: dict[str, Stored] = {}

    def supply(reference: tuple[Any, ...]) -> Any:
        if reference[0] in ("module", b"module"):  # a class, with its source code for comparison
            return reference[1]
        _, cls, key, location, _, view = reference
        key, location = (x.decode("latin1") if type(x) is bytes else x for x in (key, location))
        if key not in made or not made[key].nbytes():
            made[key] = Stored(records[key], cls.dtype, checked(location, str), place)
        if view is None:
            return made[key]
        part = object.__new__(Stored)  # Before 0.4 a storage could be a view of another.
        vars(part).update(vars(made[key]), start=checked(view[1], int))
        return part

    return supply


def read(
    file: IO[bytes],
    place: Placer,
    allowed: dict[str, Any] | None,
    pickle_module: Any,
    options: dict[str, Any],
    is_nested: bool = False,
) -> Any:
    """The object that starts at the file's position. With `allowed` None, the file is trusted."""
    start = file.tell()
    size = file.seek(0, os.SEEK_END) or file.tell()
    file.seek(start)
    first, skimmer = _skim(file, size)
    has_storages = type(first) is int and first == names.MAGIC_NUMBER
    if has_storages:
        version, machine = _skim(file, size)[0], _skim(file, size)[0]
        if version != names.FORMAT_VERSION or type(machine) is not dict:
            raise LoadError("load: the file is inconsistent: it has an unknown version")
        if sys.byteorder != "little":  # The elements are little-endian wherever they were written.
            raise LoadError(f"load: expected {sys.byteorder}-endian data, got little-endian")
        start, skimmer = file.tell(), _skim(file, size)[1]
    length = file.tell() - start
    file.seek(start)
    data = file.read(length)
    records = _read_storages(file, size, skimmer.storages) if has_storages else {}
    nested: dict[bytes, Any] = {}  # so that naming the same bytes again takes no more memory

    def load_from_bytes(inner: bytes) -> Any:
        if is_nested:
            raise TypeError("expected a storage, got a file inside a file")
        if checked(inner, bytes) not in nested:
            nested[inner] = read(io.BytesIO(inner), place, {}, None, {}, True)
        return nested[inner]

    more = {names.LOAD_FROM_BYTES: load_from_bytes}
    supply = _supplier(records, place)
    return reader.unpickle(data, supply, place, allowed, pickle_module, more, **options)
