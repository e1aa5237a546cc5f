"""The zip container of PyTorch's files: one folder of stored records, each 64-byte aligned."""

from __future__ import annotations

import io
import os
import pickle
import struct
import zipfile
import zlib
from functools import partial
from types import SimpleNamespace
from typing import IO, Any

from c10._tensor import Tensor
from c10.guts.dtype import dtypes
from c10.interop.files.bulk import transfer
from c10.interop.files.mapping import FileMap
from c10.op.table import ops

ALIGNMENT = 64
# A record's own header: its signature, fields that the directory repeats, and two lengths.
LOCAL_HEADER = struct.Struct("<4s22xHH")
ZIP64_FIELD_BYTES = 20
# PyTorch never compresses, but a file may have been zipped again. Weights barely shrink.
MAX_EXPANSION, EXPANSION_ALLOWANCE = 16, 1 << 24
WRITE_BYTES = 1 << 26  # the most that is offered to a file at once


class LoadError(pickle.UnpicklingError, RuntimeError):
    """A file is damaged, or holds something that `load` may not build."""


def write_all(file: IO[bytes], data: Any) -> int:
    """Write a buffer of bytes, in as many calls as the file needs."""
    done = 0
    while done < len(data):
        count = file.write(piece := data[done : done + WRITE_BYTES])
        if type(count) is not int and not isinstance(file, io.RawIOBase):
            count = len(piece)  # Many file-like objects take everything and return nothing.
        if not count:
            raise BlockingIOError("save: expected a file that takes bytes, got one that is full")
        done += count
    return len(data)


def write_archive(file: IO[bytes], records: dict[str, Any]) -> None:
    """Write buffers by name. zipfile makes the headers, but its checksums would take too long."""
    parts, write = [memoryview(data) for data in records.values()], partial(write_all, file)
    # With no `tell`, offsets count from the archive's start, and a device such as /dev/null works.
    stream: Any = SimpleNamespace(write=write, flush=getattr(file, "flush", lambda: None))
    with zipfile.ZipFile(stream, "w") as archive:
        stream = archive.fp
        for name, data, crc in zip(records, parts, transfer(parts), strict=True):
            entry = zipfile.ZipInfo(f"archive/{name}")
            entry.CRC, entry.file_size, entry.compress_size = crc, len(data), len(data)
            entry.header_offset, is_large = archive.start_dir, len(data) > zipfile.ZIP64_LIMIT
            header = LOCAL_HEADER.size + len(entry.filename) + 4 + ZIP64_FIELD_BYTES * is_large
            padding = -(archive.start_dir + header) % ALIGNMENT
            entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            stream.write(entry.FileHeader(is_large))
            stream.write(data)
            archive.filelist.append(entry)
            archive.start_dir += header + padding + len(data)


def _read_into(file: IO[bytes], into: memoryview) -> None:
    """Fill a buffer from a file."""
    done = 0
    while done < len(into):
        if hasattr(file, "readinto"):
            count = file.readinto(into[done:])
        else:
            count = len(data := file.read(len(into) - done))
            into[done : done + count] = data
        if not count:
            raise LoadError(f"load: the file is truncated: expected {len(into)} bytes, got {done}")
        done += count


def read_parts(
    file: IO[bytes], parts: list[memoryview], offsets: list[int], checks: bool = True
) -> list[int]:
    """Fill buffers from places in a file, and give their CRC-32s."""
    # Other classes, such as GzipFile, have a descriptor whose bytes are not theirs.
    is_plain = type(file.raw if type(file) is io.BufferedReader else file) is io.FileIO
    if is_plain or type(file) is io.BytesIO:
        source = file.getvalue() if isinstance(file, io.BytesIO) else file.fileno()
        try:
            return transfer(parts, source, offsets, checks)
        except EOFError:
            raise LoadError("load: the file was truncated while it was read") from None
    for part, offset in zip(parts, offsets, strict=True):
        file.seek(offset)
        _read_into(file, part)
    return transfer(parts, checks=checks)


class Archive:
    """An open file whose directory has been checked against its size."""

    def __init__(self, file: IO[bytes], mapped: bool) -> None:
        self.file, self.size = file, file.seek(0, os.SEEK_END) or file.tell()
        try:
            self.zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError) as error:
            raise LoadError(
                f"load: the file is truncated or damaged: its zip directory is unreadable ({error})"
            ) from error
        entries = self.zip.infolist()
        self.entries = {entry.filename.partition("/")[2]: entry for entry in entries}
        stored = sum(entry.compress_size for entry in entries)
        expanded = sum(entry.file_size for entry in entries)
        if stored > self.size or expanded > MAX_EXPANSION * self.size + EXPANSION_ALLOWANCE:
            raise LoadError(
                f"load: the file is oversized: its records claim {max(stored, expanded)} bytes, "
                f"but it has {self.size}"
            )
        self.map = FileMap(file.fileno(), self.size) if mapped else None

    def entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self.entries:
            raise LoadError(f"load: the file is inconsistent: it has no record {name!r}")
        return self.entries[name]

    def _start(self, entry: zipfile.ZipInfo) -> int:
        """Where the bytes of a stored record are."""
        if 0 <= entry.header_offset <= self.size - LOCAL_HEADER.size:
            self.file.seek(entry.header_offset)
            signature, *lengths = LOCAL_HEADER.unpack(self.file.read(LOCAL_HEADER.size))
            start = entry.header_offset + LOCAL_HEADER.size + sum(lengths)
            fits = entry.file_size == entry.compress_size <= self.size - start
            if signature == b"PK\3\4" and fits:
                return start
        raise LoadError(
            f"load: the file is inconsistent: record {entry.filename!r} is not where, or of the "
            "size that, its directory says"
        )

    def read(self, names: list[str]) -> dict[str, Tensor]:
        """The bytes of each record. Reading many at once lets threads share them."""
        records, stored, byte = {}, {}, dtypes["uint8"]
        for name in names:
            entry = self.entry(name)
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise LoadError(
                    f"load: expected record {name!r} to be stored or deflated, "
                    f"got compression method {entry.compress_type}"
                )
            start = self._start(entry) if entry.compress_type == zipfile.ZIP_STORED else None
            if self.map is not None and start is not None and start % ALIGNMENT == 0:
                records[name] = self.map.lend(start, entry.file_size)
                continue
            records[name] = ops.empty(entry.file_size, dtype=byte, device="cpu")
            if start is None:
                self._inflate(entry, memoryview(records[name]))
            else:
                stored[name] = start
        parts = [memoryview(records[name]) for name in stored]
        for name, crc in zip(stored, read_parts(self.file, parts, [*stored.values()]), strict=True):
            if self.entries[name].CRC not in (crc, 0):  # PyTorch can be told to omit them
                raise LoadError(f"load: the file is damaged: record {name!r} fails its checksum")
        return records

    def _inflate(self, entry: zipfile.ZipInfo, into: memoryview) -> None:
        try:
            with self.zip.open(entry) as record:
                _read_into(record, into)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
            raise LoadError(f"load: the file is damaged: {error}") from error
