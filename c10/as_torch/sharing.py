"""Tensors in memory that processes share, and how `multiprocessing` sends them."""

from __future__ import annotations

import os
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

import c10
from c10 import Tensor
from c10.interop import pickling
from c10.interop.files.mapping import FileMap
from c10.op.tensor.resize import storage_of, window


class _SharedMap(FileMap):
    """A file with no name. Its descriptor stays open, to be sent to other processes."""

    descriptor: int

    def buffer(self) -> Tensor:
        """All its bytes. A storage that borrows them leads back to this map."""
        flat: Any = self.lend(0, self.nbytes)
        flat.shared_map = self
        return flat


def _mapped(descriptor: int, nbytes: int) -> _SharedMap:
    """Takes the descriptor over."""
    try:
        os.ftruncate(descriptor, nbytes)
        if hasattr(os, "posix_fallocate"):  # Otherwise a lack of room would be a SIGBUS later.
            os.posix_fallocate(descriptor, 0, nbytes)
        memory = _SharedMap(descriptor, nbytes, True)
    except BaseException:
        os.close(descriptor)
        raise
    memory.descriptor = descriptor
    weakref.finalize(memory, os.close, descriptor)
    _maps[memory.file] = memory
    return memory


# By device and inode, so that tensors which share memory also share addresses after they arrive.
_maps: weakref.WeakValueDictionary[Any, _SharedMap] = weakref.WeakValueDictionary()


def _map_under(tensor: Tensor) -> _SharedMap | None:
    lender = getattr(storage_of(tensor), "lender", None)
    if not isinstance(lender, memoryview):
        return None
    memory = getattr(lender.obj, "shared_map", None)
    return memory if memory is not None and lender.nbytes == memory.nbytes else None


def is_shared(tensor: Tensor) -> bool:
    return _map_under(tensor) is not None


def _new_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("c10")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def share_memory_(tensor: Tensor) -> Tensor:
    """Move the tensor's storage, and so its views too. One that is not on the CPU stays."""
    if tensor.is_cpu and not is_shared(tensor):
        storage = tensor.untyped_storage()
        storage_of(tensor).move_into(_mapped(_new_file(), max(storage.nbytes(), 1)).buffer())
        _send_by_reference(type(tensor))
    return tensor


def _send_by_reference(cls: type) -> None:
    for each in {cls, Tensor, c10.nn.Parameter}:
        if each.__reduce_ex__ is Tensor.__reduce_ex__ and each.__reduce__ is Tensor.__reduce__:
            reduction.ForkingPickler.register(each, _reduce)


def _reduce(tensor: Tensor) -> Any:
    memory = _map_under(tensor) if tensor.defined() else None
    if memory is None:
        return tensor.__reduce_ex__(4)
    place = tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    return _rebuild, (memory, place, type(tensor), tensor.requires_grad), tensor.__getstate__()


def _rebuild(memory: _SharedMap, place: Any, cls: type, requires_grad: bool) -> Tensor:
    _send_by_reference(cls)
    flat = c10.frombuffer(memory.buffer(), dtype=c10.uint8)
    return pickling.as_class(cls, window(flat, *place), requires_grad)


def _received(sent: Any, nbytes: int) -> _SharedMap:
    status = os.fstat(descriptor := sent.detach())
    if (memory := _maps.get((status.st_dev, status.st_ino))) is None:
        return _mapped(descriptor, nbytes)
    os.close(descriptor)
    return memory


reduction.ForkingPickler.register(
    _SharedMap, lambda memory: (_received, (reduction.DupFd(memory.descriptor), memory.nbytes))
)
