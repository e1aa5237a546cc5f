"""Compiled kernels on disk, in `$XDG_CACHE_HOME/c10/kernels` or `~/.cache/c10/kernels`.

A file is named after the hash of its source and compiler, and starts with the hash of its binary.
It appears whole or not at all, so processes can share the folder. Kernels are code, so a folder
that anyone else can write to is not used. Without a cache, c10 only compiles more.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from hashlib import sha256


def _folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME", "")
    home = home if os.path.isabs(home) else os.path.expanduser("~/.cache")
    folder = os.path.join(home, "c10", "kernels")
    os.makedirs(folder, 0o700, exist_ok=True)
    status = os.stat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(folder)
    return folder


def _path(key: str) -> str:
    return os.path.join(_folder(), sha256(key.encode()).hexdigest())


def read(key: str) -> bytes | None:
    with suppress(OSError), open(_path(key), "rb") as file:
        digest, binary = file.read(32), file.read()
        if sha256(binary).digest() == digest:
            return binary
    return None


def write(key: str, binary: bytes) -> None:
    with suppress(OSError):
        path = _path(key)
        draft = f"{path}.{os.getpid()}.{threading.get_ident()}"
        try:
            with open(draft, "xb") as file:
                file.write(sha256(binary).digest() + binary)
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft)
