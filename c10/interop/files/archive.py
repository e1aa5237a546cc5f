"""The zip container of PyTorch's files: one folder of stored records, each 64-byte aligned."""

from __future__ import annotations

import mmap
import os
import pickle
import struct
import zipfile
import zlib
from typing import IO, Any

from c10._tensor import Tensor
from c10.guts.dtype import dtypes
from c10.interop.borrowing import frombuffer
from c10.op.table import ops

ALIGNMENT = 64
# A record's own header: its signature, fields that the directory repeats, and two lengths.
LOCAL_HEADER = struct.Struct("<4s22xHH")
ZIP64_FIELD_BYTES = 20
# PyTorch never compresses, but a file may have been zipped again. Weights barely shrink.
MAX_EXPANSION, EXPANSION_ALLOWANCE = 16, 1 << 24
# Small enough that the checksum finds what was just read in the processor's cache.
PIECE_BYTES = 1 << 18


class LoadError(pickle.UnpicklingError, RuntimeError):
    """A file is damaged, or holds something that `load` may not build."""


def write_archive(file: IO[bytes], records: dict[str, Any]) -> None:
    """Write buffers by name."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in records.items():
            entry = zipfile.ZipInfo(f"archive/{name}")
            is_large = len(data) > zipfile.ZIP64_LIMIT // 2
            header = LOCAL_HEADER.size + len(entry.filename) + 4 + ZIP64_FIELD_BYTES * is_large
            padding = -(archive.start_dir + header) % ALIGNMENT
            entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=is_large) as record:
                record.write(data)


def read_into(file: IO[bytes], into: memoryview, *, checksum: bool = False) -> int:
    """Fill a buffer from a file, and return the CRC-32 of its bytes if asked."""
    crc = done = 0
    while done < len(into):
        piece = into[done : done + PIECE_BYTES] if checksum else into[done:]
        if hasattr(file, "readinto"):
            count = file.readinto(piece)
        else:
            count = len(data := file.read(len(piece)))
            piece[:count] = data
        if not count:
            raise LoadError(f"load: the file is truncated: expected {len(into)} bytes, got {done}")
        crc = zlib.crc32(piece[:count], crc) if checksum else 0
        done += count
    return crc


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
        self.map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if mapped else None

    def entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self.entries:
            raise LoadError(f"load: the file is inconsistent: it has no record {name!r}")
        return self.entries[name]

    def _seek(self, entry: zipfile.ZipInfo) -> int:
        """Move to the bytes of a stored record."""
        if 0 <= entry.header_offset <= self.size - LOCAL_HEADER.size:
            self.file.seek(entry.header_offset)
            signature, *lengths = LOCAL_HEADER.unpack(self.file.read(LOCAL_HEADER.size))
            start = entry.header_offset + LOCAL_HEADER.size + sum(lengths)
            fits = entry.file_size == entry.compress_size <= self.size - start
            if signature == b"PK\3\4" and fits:
                self.file.seek(start)
                return start
        raise LoadError(
            f"load: the file is inconsistent: record {entry.filename!r} is not where, or of the "
            "size that, its directory says"
        )

    def read(self, name: str) -> Tensor:
        """A record's bytes."""
        entry, byte = self.entry(name), dtypes["uint8"]
        if entry.compress_type == zipfile.ZIP_STORED:
            start = self._seek(entry)
            if self.map is not None and start % ALIGNMENT == 0:
                return frombuffer(self.map, dtype=byte, count=entry.file_size, offset=start)
        elif entry.compress_type != zipfile.ZIP_DEFLATED:
            raise LoadError(f"load: expected record {name!r} to be stored or deflated")
        data = ops.empty(entry.file_size, dtype=byte, device="cpu")
        with memoryview(data) as into:
            if entry.compress_type == zipfile.ZIP_STORED:
                crc = read_into(self.file, into, checksum=entry.CRC != 0)  # PyTorch may omit it
            else:
                crc = self._inflate(entry, into)
        if crc != entry.CRC:
            raise LoadError(f"load: the file is damaged: record {name!r} fails its checksum")
        return data

    def _inflate(self, entry: zipfile.ZipInfo, into: memoryview) -> int:
        try:
            with self.zip.open(entry) as record:
                return read_into(record, into, checksum=True)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise LoadError(f"load: the file is damaged: {error}") from error
