"""Storages on the memory of files, of buffers and of other storages."""

from __future__ import annotations

import operator
import os
from typing import Any

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.guts.overriding import no_handler
from c10.interop.borrowing import frombuffer
from c10.interop.files.mapping import FileMap
from c10.op.tensor.item import unsafe_address
from c10.op.tensor.storage import UntypedStorage

uint8 = dtypes["uint8"]
_WIDEST = max(kind.itemsize for kind in dtypes.values())


class _FilePart(UntypedStorage):
    """A private map of a file, or a slice of one.

    A file may hold a tensor at any offset, but c10's elements are aligned. So where the bytes are
    read as a dtype that their address does not suit, they are copied.
    """

    def _suiting(self, kind: dtype) -> Tensor:
        data = self._bytes()
        if unsafe_address(data) % kind.itemsize:
            return data.clone()
        is_doubtful = kind is uint8 and unsafe_address(data) % _WIDEST
        return Tensor.__new__(_UnalignedBytes, data) if is_doubtful else data


class _UnalignedBytes(Tensor):
    """The bytes of a `_FilePart`, which safetensors then views as their dtype."""

    __torch_function__ = no_handler

    def view(self, *args: Any, **kwargs: Any) -> Tensor:  # type: ignore[override]
        kind = kwargs.get("dtype", args[0] if args else None)
        must_move = isinstance(kind, dtype) and unsafe_address(self) % kind.itemsize
        return Tensor.view(self.clone() if must_move else self, *args, **kwargs)


def from_file(filename: Any, shared: bool = False, nbytes: int = 0) -> UntypedStorage:
    """The first `nbytes` of a file, mapped into memory.

    With `shared`, writes reach the file, which is made or lengthened if need be.
    """
    if (nbytes := operator.index(nbytes)) < 0:
        raise RuntimeError(f"from_file: expected nbytes of zero or more, got {nbytes}")
    try:
        descriptor = os.open(filename, os.O_RDWR | os.O_CREAT if shared else os.O_RDONLY, 0o600)
    except OSError as error:
        raise RuntimeError(f"from_file: cannot open {filename!r}: {error.strerror}") from error
    try:
        if (size := os.fstat(descriptor).st_size) < nbytes:
            if not shared:
                raise RuntimeError(f"from_file: expected a file of {nbytes} bytes, got {size}")
            os.ftruncate(descriptor, nbytes)
        if not nbytes:
            return UntypedStorage(device="cpu")
        data = frombuffer(FileMap(descriptor, nbytes, shared), dtype=uint8)
    finally:
        os.close(descriptor)
    return (UntypedStorage if shared else _FilePart)._of(data)


def sliced(storage: UntypedStorage, part: slice) -> UntypedStorage:
    """Some of a storage's bytes, which keep the rest where they are."""
    if part.step not in (None, 1) or storage.device.type != "cpu":
        raise RuntimeError(
            f"storage: expected a slice of step 1 on the CPU, got {part} on {storage.device}"
        )
    cls = _FilePart if type(storage) is _FilePart else UntypedStorage
    return cls._of(frombuffer(memoryview(storage._bytes())[part], dtype=uint8))
