"""A tensor's storage as a whole, and `untyped_storage()`."""

from __future__ import annotations

from c10._tensor import Tensor, install
from c10.guts.dtype import dtype, dtypes
from c10.op.registry import backend_of_tensor, host_device
from c10.op.registry import device as Device
from c10.op.table import ops
from c10.op.tensor.resize import bytes_in_use, storage_of, window

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_BYTE = dtypes["uint8"]


def _flat_dtype(tensor: Tensor) -> dtype:
    # Only the host is sure to allow one block to be read as several dtypes.
    return _BYTE if backend_of_tensor(tensor).is_host else tensor.dtype


def flat_storage(tensor: Tensor) -> Tensor:
    """All of a tensor's storage but its spare capacity, as a 1-d tensor: of bytes on the host."""
    ops.expose(tensor)
    kind = _flat_dtype(tensor)
    return window(tensor, kind, (bytes_in_use(tensor) // kind.itemsize,), None, 0)


def storage_key(tensor: Tensor) -> object:
    """A dictionary key that is equal for tensors with the same `flat_storage`."""
    ops.expose(tensor)
    return storage_of(tensor), _flat_dtype(tensor)


class UntypedStorage:
    """The bytes under a tensor. `UntypedStorage(nbytes)` makes new ones."""

    __module__ = "c10"
    # From `c10.interop`, which has the ways to share memory.
    from_file: Callable[..., UntypedStorage]
    _sliced: Callable[..., UntypedStorage]

    def __init__(self, nbytes: int = 0, *, device: Device | str | None = None) -> None:
        self._anchor = _anchor(ops.empty(nbytes, dtype=_BYTE, device=device))

    @classmethod
    def _of(cls, tensor: Tensor) -> UntypedStorage:
        storage = cls.__new__(cls)
        storage._anchor = _anchor(tensor)
        return storage

    def _bytes(self) -> Tensor:
        return window(self._anchor, _BYTE, (self.nbytes(),), None, 0)

    def __getitem__(self, index: int | slice) -> UntypedStorage | int:
        if isinstance(index, slice):
            return self._sliced(index)
        return int(self._bytes()[index.__index__()])

    def __setitem__(self, index: int | slice, value: int) -> None:
        self._bytes()[index] = value

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> UntypedStorage:
        """Take the bytes of a storage of the same size."""
        if len(source) != len(self):
            raise RuntimeError(f"copy_: expected {len(self)} bytes, got {len(source)}")
        self._bytes().copy_(source._bytes())
        return self

    def fill_(self, value: int) -> UntypedStorage:
        """Set every byte."""
        self._bytes().fill_(value)
        return self

    def untyped(self) -> UntypedStorage:
        """This storage."""
        return self

    def clone(self) -> UntypedStorage:
        """A copy."""
        return UntypedStorage._of(self._bytes().clone())

    @property
    def device(self) -> Device:
        """Where the bytes are."""
        return self._anchor.device

    def nbytes(self) -> int:
        """The number of bytes."""
        return storage_of(self._anchor).nbytes

    size = __len__ = nbytes

    def element_size(self) -> int:
        """The bytes in one element, which is a byte."""
        return 1

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._bytes().data_ptr()

    def tolist(self) -> list[int]:
        """The bytes as a list."""
        return self._bytes().tolist()

    def to(self, *, device: Device | str, non_blocking: bool = False) -> UntypedStorage:
        """These bytes on a device."""
        return UntypedStorage._of(self._bytes().to(device))

    def cpu(self) -> UntypedStorage:
        """These bytes on the CPU."""
        return self.to(device=host_device())

    def __reduce__(self) -> tuple[object, ...]:
        return UntypedStorage._of, (self._bytes(),)

    def __repr__(self) -> str:
        return f"<c10.UntypedStorage of {self.nbytes()} bytes on {self.device}>"


def _anchor(tensor: Tensor) -> Tensor:
    """A tensor that keeps the storage alive, but covers none of it, so that it may shrink."""
    return window(tensor, _BYTE, (0,), None, 0)


def untyped_storage(self: Tensor) -> UntypedStorage:
    """The storage that holds this tensor's elements."""
    ops.expose(self)
    return UntypedStorage._of(self)


install("untyped_storage", untyped_storage)
