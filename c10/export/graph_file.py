"""The file that holds saved graphs: a JSON header, then blocks of memory. See docs/deploy.md."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from io import BytesIO
from math import isfinite
from typing import IO, Any, NamedTuple
from zlib import crc32

from c10._tensor import Tensor
from c10.guts.dtype import dtype, dtypes
from c10.op import formats, ops
from c10.op.tensor.resize import window

MAGIC, VERSION = b"c10graph", 1
PREFIX = struct.Struct("<8sIIQ")  # the magic, the version, and the header's CRC-32 and length
MAX_HEADER_BYTES = 1 << 26
ALIGNMENT = 64
_BYTE = dtypes["uint8"]


class Contents(NamedTuple):
    """Recordings, and the tables that they refer to by position."""

    recordings: list[dict[str, Any]]
    devices: list[Any]
    tensors: list[Tensor]
    # For each tensor: "name", "grad" (a position), and the flags "parameter" and "whole".
    notes: list[dict[str, Any]]
    generators: list[Any]
    training: bool | None  # a Module's mode


class Output:
    """Stands in a result for the graph's output at a position."""

    def __init__(self, position: int) -> None:
        self.position = position


class Unreadable(Exception):
    """Why a file can't be loaded."""


# Values


def encoded(value: Any, other: Callable[[Any], Any]) -> Any:
    """A plain value as JSON. What JSON lacks is an object of one key; `other` gives the rest."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
        return value
    if isinstance(value, dict):
        return {"dict": [encoded(pair, other) for pair in value.items()]}
    if isinstance(value, (tuple, list)):
        items = [encoded(item, other) for item in value]
        if hasattr(value, "_fields"):
            return {"namedtuple": [kind.__name__, list(value._fields), items]}
        return items if isinstance(value, tuple) else {"list": items}
    if kind is slice:
        return {"slice": encoded((value.start, value.stop, value.step), other)}
    if kind is complex:
        return {"complex": encoded((value.real, value.imag), other)}
    if kind is float:
        return {"float": repr(value)}
    if kind is dtype:
        return {"dtype": value.name}
    if kind in (formats.memory_format, formats.layout):
        return {"format": value.name}
    return {"ellipsis": None} if value is ... else other(value)


def _named_tuple(name: str, fields: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    from collections import namedtuple

    if len(fields) > 1024:
        raise ValueError(f"a named tuple has {len(fields)} fields")
    kind: Any = namedtuple(name, fields, rename=True)  # type: ignore[misc]
    return kind._make(items)  # `namedtuple` has checked that the names are identifiers.


def _format(name: str) -> Any:
    if not isinstance(found := getattr(formats, name), (formats.memory_format, formats.layout)):
        raise KeyError(name)
    return found


DECODERS: dict[str, Callable[[Any], Any]] = {
    "complex": lambda parts: complex(*parts),
    "dict": dict,
    "dtype": dtypes.__getitem__,
    "ellipsis": lambda _: ...,
    "float": float,
    "format": _format,
    "list": list,
    "namedtuple": lambda parts: _named_tuple(*parts),
    "slice": lambda parts: slice(*parts),
}


def decoded(value: Any, decoders: dict[str, Callable[[Any], Any]]) -> Any:
    if type(value) is list:
        return tuple([decoded(item, decoders) for item in value])
    if type(value) is not dict:
        return value
    ((key, content),) = value.items()
    return decoders[key](decoded(content, decoders))


def entry(table: Any, position: Any) -> Any:
    """`table[position]`, for a position that a file gives."""
    if type(position) is not int or not 0 <= position < len(table):
        raise IndexError(f"expected a position below {len(table)}, got {position!r}")
    return table[position]


# Writing


def _blocks(contents: Contents) -> tuple[list[Tensor], list[dict[str, Any]]]:
    """The part of each storage that the tensors cover, and each tensor as a window on its block."""
    from c10.jit.facts import facts_of

    sharing: dict[int, list[int]] = {}
    for at, tensor in enumerate(contents.tensors):
        sharing.setdefault(facts_of(tensor)[1], []).append(at)
    blocks, entries = [], [dict(note) for note in contents.notes]
    for positions in sharing.values():
        tensors = [contents.tensors[at].detach() for at in positions]
        kinds = {tensor.dtype for tensor in tensors}
        kind = kinds.pop() if len(kinds) == 1 else _BYTE
        spans = [_span(tensor) for tensor in tensors if tensor.numel()] or [(0, 0)]
        low, high = min(start for start, _ in spans), max(end for _, end in spans)
        low -= low % 16  # keeps every dtype aligned
        if any(entries[at].get("whole") for at in positions):
            low, high = 0, tensors[0].untyped_storage().nbytes()
        size = kind.itemsize
        blocks.append(window(tensors[0], kind, ((high - low) // size,), None, low // size))
        for at, tensor in zip(positions, tensors, strict=True):
            offset = tensor.storage_offset() - low // tensor.element_size()
            entries[at].update(
                block=len(blocks) - 1,
                dtype=tensor.dtype.name,
                shape=tuple(tensor.shape),
                strides=tensor.stride(),
                offset=offset if tensor.numel() else 0,
                requires_grad=contents.tensors[at].requires_grad,
            )
    return blocks, entries


def _span(tensor: Tensor) -> tuple[int, int]:
    reaches = [(size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)]
    low = tensor.storage_offset() + sum(reach for reach in reaches if reach < 0)
    return low * tensor.element_size(), (low + sum(map(abs, reaches)) + 1) * tensor.element_size()


def _bytes_of(block: Tensor) -> memoryview:
    return memoryview(window(block, _BYTE, (block.nbytes,), None, 0))


def write(contents: Contents, file: IO[bytes]) -> None:
    blocks, tensors = _blocks(contents)
    # A copy, so that a write by another thread can't make the bytes differ from their checksum.
    data = [_bytes_of(block.to("cpu", copy=True)) for block in blocks]
    header = {
        "training": contents.training,
        "devices": [str(device) for device in contents.devices],
        "generators": [generator.get_state().tolist() for generator in contents.generators],
        "blocks": [
            {"dtype": b.dtype.name, "size": len(b), "device": str(b.device), "crc32": crc32(part)}
            for b, part in zip(blocks, data, strict=True)
        ],
        "tensors": tensors,
        "recordings": contents.recordings,
    }
    text = json.dumps(header, separators=(",", ":"), allow_nan=False).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise RuntimeError(
            f"jit.save: expected graphs of at most {MAX_HEADER_BYTES} bytes, got {len(text)}"
        )
    position = PREFIX.size + len(text)
    file.write(PREFIX.pack(MAGIC, VERSION, crc32(text), len(text)) + text)
    for part in data:
        file.write(bytes(padding := -position % ALIGNMENT))
        file.write(part)
        position += padding + len(part)


# Reading


def _read_header(file: IO[bytes], size: int) -> tuple[Any, int]:
    prefix = file.read(PREFIX.size)
    if not (prefix and MAGIC.startswith(prefix[:8])):
        hint = (
            "a zip file, as c10.save and TorchScript write" if prefix[:2] == b"PK" else prefix[:8]
        )
        raise Unreadable(f"expected a file that c10.jit.save wrote, got {hint or 'an empty one'!s}")
    if len(prefix) < PREFIX.size:
        raise Unreadable(f"the file is truncated: it ends after {len(prefix)} bytes")
    _, version, checksum, length = PREFIX.unpack(prefix)
    if version != VERSION:
        raise Unreadable(f"expected format version {VERSION}, got {version}; try a later c10")
    if length > MAX_HEADER_BYTES:
        raise Unreadable(f"expected a header of at most {MAX_HEADER_BYTES} bytes, got {length}")
    if PREFIX.size + length > size:
        raise Unreadable(f"the file is truncated: expected {length} bytes of header, got fewer")
    if crc32(text := file.read(length)) != checksum:
        raise Unreadable("the file is damaged: its header does not match its checksum")
    return json.loads(text.decode()), PREFIX.size + length


def read(file: IO[bytes], place: Callable[[str], Any]) -> Contents:
    """`place` gives the device for a saved one's name. A malformed header may raise anything."""
    if not (hasattr(file, "readinto") and file.seekable()):
        file = BytesIO(file.read())
    origin = file.tell()
    size = file.seek(0, 2) - origin
    file.seek(origin)
    header, end = _read_header(file, size)
    starts = []
    for block in header["blocks"]:
        if type(block["size"]) is not int or block["size"] < 0:
            raise ValueError(f"a block has the size {block['size']!r}")
        starts.append(end + -end % ALIGNMENT)
        end = starts[-1] + block["size"] * dtypes[block["dtype"]].itemsize
    if end != size:  # So nothing is allocated that the file does not fill.
        fault = "truncated" if end > size else "oversized"
        raise Unreadable(f"the file is {fault}: expected {end} bytes, got {size}")
    blocks = []
    for at, (block, start) in enumerate(zip(header["blocks"], starts, strict=True)):
        flat = ops.empty(block["size"], dtype=dtypes[block["dtype"]], device="cpu")
        file.seek(origin + start)
        with _bytes_of(flat) as memory:
            done = 0
            while done < len(memory) and (count := file.readinto(memory[done:])):  # type: ignore[attr-defined]
                done += count
            if done < len(memory) or crc32(memory) != block["crc32"]:
                raise Unreadable(f"the file is damaged: block {at} does not match its checksum")
        blocks.append(flat.to(place(block["device"])))
    tensors = [_tensor(blocks, **given) for given in header["tensors"]]
    notes = [{key: given[key] for key in _NOTES if key in given} for given in header["tensors"]]
    for tensor, note in zip(tensors, notes, strict=True):
        if "grad" in note:
            tensor.grad = entry(tensors, note["grad"])
    generators = [_generator(state) for state in header["generators"]]
    devices = [place(name) for name in header["devices"]]
    return Contents(header["recordings"], devices, tensors, notes, generators, header["training"])


_NOTES = ("name", "grad", "parameter", "whole")


def _tensor(blocks: list[Tensor], **given: Any) -> Tensor:
    geometry = tuple(given["shape"]), tuple(given["strides"]), given["offset"]
    tensor = window(entry(blocks, given["block"]), dtypes[given["dtype"]], *geometry)
    return tensor.requires_grad_() if given["requires_grad"] else tensor


def _generator(state: list[int]) -> Any:
    from c10.op.random import Generator

    return Generator().set_state(ops.tensor(state, dtype=_BYTE, device="cpu"))
