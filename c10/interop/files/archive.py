"""The zip container of PyTorch's files: one folder of stored records, each 64-byte aligned."""

from __future__ import annotations

import mmap
import os
import pickle
import struct
import zipfile
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any

from c10._tensor import Tensor
from c10.cpu.pool import get_num_threads
from c10.guts.dtype import dtypes
from c10.interop.borrowing import frombuffer
from c10.op.table import ops

ALIGNMENT = 64
# A record's own header: its signature, fields that the directory repeats, and two lengths.
LOCAL_HEADER = struct.Struct("<4s22xHH")
ZIP64_FIELD_BYTES = 20
# PyTorch never compresses, but a file may have been zipped again. Weights barely shrink.
MAX_EXPANSION, EXPANSION_ALLOWANCE = 16, 1 << 24
# A checksum takes longer than a read, so those of records this large go on beside the reading.
THREADED_BYTES = 1 << 20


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


def read_into(file: IO[bytes], into: memoryview) -> None:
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


def _verify(data: Tensor, entry: zipfile.ZipInfo) -> None:
    if zlib.crc32(data) != entry.CRC:
        raise LoadError(f"load: the file is damaged: record {entry.filename!r} fails its checksum")


class Archive:
    """An open file whose directory has been checked against its size.

    Large records have passed their checksums only once the `with` block around it has ended.
    """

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
        self.checkers = ThreadPoolExecutor(get_num_threads())
        self.checks: list[Future[None]] = []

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
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            self._inflate(entry, memoryview(data))
            return data
        read_into(self.file, memoryview(data))
        if entry.CRC and entry.file_size >= THREADED_BYTES and name != "data.pkl":
            self.checks.append(self.checkers.submit(_verify, data, entry))
        elif entry.CRC:  # which PyTorch can be told to omit
            _verify(data, entry)
        return data

    def _inflate(self, entry: zipfile.ZipInfo, into: memoryview) -> None:
        try:
            with self.zip.open(entry) as record:
                read_into(record, into)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
            raise LoadError(f"load: the file is damaged: {error}") from error

    def __enter__(self) -> Archive:
        return self

    def __exit__(self, *exception: object) -> None:
        self.checkers.shutdown()
        for check in self.checks:
            check.result()
