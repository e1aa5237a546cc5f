"""The safetensors format, through the package of that name."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.interop.files.archive import LoadError, read_parts
from c10.interop.files.mapping import FileMap
from c10.interop.pickling import bytes_of, rebuild
from c10.op.table import ops
from c10.op.tensor.item import unsafe_address
from c10.op.tensor.resize import window

try:
    import safetensors
except ImportError as error:
    raise ImportError("a .safetensors file needs `pip install 'c10[safetensors]'`") from error

_SHORT = {"float": "f", "uint": "u", "int": "i", "complex": "c", "fn": ""}
_DTYPES = {
    re.sub("|".join(_SHORT), lambda word: _SHORT[word[0]], name).upper(): kind
    for name, kind in dtypes.items()
    if name != "complex128"
}  # by code, such as BF16 or F8_E4M3
_LEAST_MAPPED = 1 << 16  # A smaller tensor is read faster than its pages are mapped.


def write(tensors: object, path: str) -> None:
    """Write a flat mapping of names to tensors."""
    expected = "save: expected a flat dict of names and tensors for a .safetensors file"
    if not isinstance(tensors, Mapping):
        raise TypeError(f"{expected}, got {type(tensors).__name__}")
    if "__metadata__" in tensors:
        raise ValueError("save: expected a tensor's name, got the reserved __metadata__")
    specs, pinned = {}, []
    for name, tensor in tensors.items():
        if not (isinstance(name, str) and isinstance(tensor, Tensor)):
            raise TypeError(f"{expected}, got {type(tensor).__name__} under {name!r}")
        if tensor.dtype not in _DTYPES.values():
            raise TypeError(f"save: expected a dtype that safetensors has, got {tensor.dtype}")
        dense = tensor.detach().cpu().contiguous()
        pinned.append(bytes_of(dense))
        specs[name] = safetensors.TensorSpec(
            dtype=dense.dtype.name,
            shape=dense.shape,
            data_ptr=unsafe_address(dense) or dense.element_size(),  # never null, even when empty
            data_len=len(pinned[-1]),
        )
    safetensors.serialize_file(specs, path, metadata={"format": "pt"})


def _dtype(code: str, name: str) -> dtype:
    if code not in _DTYPES:
        raise LoadError(f"load: expected one of c10's dtypes for {name!r}, got {code}")
    return _DTYPES[code]


def _read_path(file: IO[bytes], path: str, maps: bool) -> dict[str, Tensor]:
    # The package checks that the tensors fill the file without gaps. It has no way to give
    # bfloat16 without PyTorch, so their bytes are mapped or read here, which also saves a copy.
    with safetensors.safe_open(path, "numpy") as opened:
        slices = {name: opened.get_slice(name) for name in opened.offset_keys()}
        entries = {name: (part.get_dtype(), part.get_shape()) for name, part in slices.items()}
    status = os.fstat(file.fileno())
    if not os.path.samestat(status, os.stat(path)):  # It was replaced before the package saw it.
        with open(path, "rb") as newer:
            return _read_path(newer, path, maps)
    start, whole = 8 + int.from_bytes(file.read(8), "little"), None
    if maps and status.st_size > _LEAST_MAPPED:
        with suppress(OSError):  # Not every file system can map.
            whole = FileMap(file.fileno(), status.st_size)
    tensors, parts, starts = {}, [], []
    for name, (code, shape) in entries.items():
        kind = _dtype(code, name)
        nbytes = math.prod(shape) * kind.itemsize
        if whole is not None and nbytes >= _LEAST_MAPPED:  # See Note [Unaligned elements].
            tensors[name] = window(whole.give(start, nbytes), kind, shape, None, 0)
        else:
            tensors[name] = ops.empty(shape, dtype=kind, device="cpu")
            parts.append(bytes_of(tensors[name]))
            starts.append(start)
        start += nbytes
    read_parts(file, parts, starts, checks=False)
    return tensors


def _read_stream(file: IO[bytes]) -> dict[str, Tensor]:
    entries: list[tuple[str, Any]] = safetensors.deserialize(file.read())
    return {
        name: rebuild(entry["data"], _dtype(entry["dtype"], name), entry["shape"], None)
        for name, entry in entries
    }


def read(file: IO[bytes], path: str | None, maps: bool) -> dict[str, Tensor]:
    """The tensors in an open file, by name. If it `maps`, large ones are read as they are used."""
    try:
        return _read_stream(file) if path is None else _read_path(file, path, maps)
    except safetensors.SafetensorError as error:
        raise LoadError(f"load: the file is truncated or inconsistent: {error}") from error
