"""The safetensors format, through the package of that name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import IO, Any

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.interop.files.archive import LoadError, read_parts
from c10.interop.pickling import bytes_of, rebuild
from c10.op.table import ops

try:
    import safetensors
except ImportError as error:
    raise ImportError("a .safetensors file needs `pip install 'c10[safetensors]'`") from error

_DTYPES = {
    name.replace("float", "f").replace("uint", "u").replace("int", "i").upper(): kind
    for name, kind in dtypes.items()
}  # by code, such as BF16 or U8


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
        dense = tensor.detach().cpu().contiguous()
        pinned.append(bytes_of(dense))
        specs[name] = safetensors.TensorSpec(
            dtype=dense.dtype.name,
            shape=dense.shape,
            data_ptr=dense.data_ptr() or dense.element_size(),  # never null, even when empty
            data_len=len(pinned[-1]),
        )
    safetensors.serialize_file(specs, path, metadata={"format": "pt"})


def _dtype(code: str, name: str) -> dtype:
    if code not in _DTYPES:
        raise LoadError(f"load: expected one of c10's dtypes for {name!r}, got {code}")
    return _DTYPES[code]


def _read_path(file: IO[bytes], path: str) -> dict[str, Tensor]:
    # The package checks that the tensors fill the file without gaps. It has no way to give
    # bfloat16 without PyTorch, so their bytes are read here, which also saves a copy.
    tensors, offsets = {}, [8 + int.from_bytes(file.read(8), "little")]
    with safetensors.safe_open(path, "numpy") as opened:
        for name in opened.offset_keys():
            entry = opened.get_slice(name)
            kind = _dtype(entry.get_dtype(), name)
            tensors[name] = ops.empty(entry.get_shape(), dtype=kind, device="cpu")
            offsets.append(offsets[-1] + tensors[name].nbytes)
    read_parts(file, [*map(bytes_of, tensors.values())], offsets[:-1], checks=False)
    return tensors


def _read_stream(file: IO[bytes]) -> dict[str, Tensor]:
    entries: list[tuple[str, Any]] = safetensors.deserialize(file.read())
    return {
        name: rebuild(entry["data"], _dtype(entry["dtype"], name), entry["shape"], None)
        for name, entry in entries
    }


def read(file: IO[bytes], path: str | None) -> dict[str, Tensor]:
    """The tensors in an open file, by name."""
    try:
        return _read_stream(file) if path is None else _read_path(file, path)
    except safetensors.SafetensorError as error:
        raise LoadError(f"load: the file is truncated or inconsistent: {error}") from error
