"""`Tensor.storage()` and the storages with a dtype, which PyTorch has deprecated."""

from __future__ import annotations

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor, UntypedStorage
from c10.op.create.legacy import WORDS


class TypedStorage:
    """A storage whose sizes and indices count elements of `dtype`."""

    dtype: Any = None

    def __init__(
        self, data: Any = 0, *, wrap_storage: Any = None, dtype: Any = None, device: Any = None,
        _internal: bool = False,
    ) -> None:  # fmt: skip
        self.dtype = dtype or self.dtype or c10.get_default_dtype()
        if wrap_storage is None:
            make = c10.empty if isinstance(data, int) else c10.tensor
            wrap_storage = make(data, dtype=self.dtype, device=device).untyped_storage()
        self._untyped_storage: UntypedStorage = wrap_storage

    def __getattr__(self, name: str) -> Any:
        if name in ("device", "data_ptr", "nbytes", "_anchor", "_bytes"):
            return getattr(self._untyped_storage, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _flat(self) -> Tensor:
        return c10.empty(0, dtype=self.dtype, device=self.device).set_(self._untyped_storage)

    def _like(self, storage: Any) -> TypedStorage:
        return TypedStorage(wrap_storage=storage, dtype=self.dtype)

    def untyped(self) -> UntypedStorage:
        return self._untyped_storage

    def element_size(self) -> int:
        return self.dtype.itemsize

    def size(self) -> int:
        return self.nbytes() // self.dtype.itemsize

    __len__ = size

    def __getitem__(self, index: int) -> Any:
        return self._flat()[index.__index__()].item()

    def __setitem__(self, index: Any, value: Any) -> None:
        self._flat()[index] = value

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def tolist(self) -> list[Any]:
        return self._flat().tolist()

    def fill_(self, value: Any) -> TypedStorage:
        self._flat().fill_(value)
        return self

    def copy_(self, source: TypedStorage, non_blocking: bool = False) -> TypedStorage:
        self._untyped_storage.copy_(source.untyped())
        return self

    def clone(self) -> TypedStorage:
        return self._like(self._untyped_storage.clone())

    def is_shared(self) -> bool:
        return self._untyped_storage.is_shared()  # type: ignore[attr-defined]

    def share_memory_(self) -> TypedStorage:
        self._untyped_storage.share_memory_()  # type: ignore[attr-defined]
        return self

    @classmethod
    def from_buffer(cls, buffer: Any, byte_order: str = "native", *, dtype: Any = None) -> Any:
        data = c10.frombuffer(buffer, dtype=c10.uint8).clone()
        made = cls(wrap_storage=data.untyped_storage(), dtype=dtype)
        if byte_order == "big" and made.element_size() > 1:
            data.copy_(data.view(-1, made.dtype.to_real().itemsize).flip(1).flatten())
        return made

    @classmethod
    def from_file(cls, filename: Any, shared: bool = False, size: int = 0) -> TypedStorage:
        nbytes = size * cls().element_size()
        return cls(wrap_storage=UntypedStorage.from_file(filename, shared, nbytes))


def storage(tensor: Tensor) -> TypedStorage:
    return TypedStorage(wrap_storage=tensor.untyped_storage(), dtype=tensor.dtype)


def _share_memory_(storage: Any) -> UntypedStorage:
    storage._anchor.share_memory_()
    return storage


def extend_untyped_storage() -> None:
    cls: Any = UntypedStorage
    cls.share_memory_, cls.is_shared = _share_memory_, lambda self: self._anchor.is_shared()
    cls.__sizeof__ = lambda self: object.__sizeof__(self) + self.nbytes()


_CLASSES = [type(f"{word}Storage", (TypedStorage,), {"dtype": of}) for of, word in WORDS.items()]
top_level = SimpleNamespace(TypedStorage=TypedStorage, **{cls.__name__: cls for cls in _CLASSES})
top_level.Storage = top_level.FloatStorage
