"""`save` and `load`, and the list of what a file may ask to have built."""

from __future__ import annotations

import fcntl
import io
import os
import pickle
import shutil
import signal
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeAlias

from c10._tensor import Tensor
from c10.interop.files import reader, writer
from c10.interop.files.archive import Archive, LoadError
from c10.interop.files.torch_names import MAGIC_NUMBER
from c10.op.registry import device, find_backend
from c10.op.tensor.storage import UntypedStorage

__all__ = [
    "LoadError",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]

MapLocation: TypeAlias = device | str | Mapping[str, str] | Callable[..., Any] | None

_added: list[Any] = []
_scoped: ContextVar[tuple[Any, ...]] = ContextVar("c10.serialization.safe_globals", default=())


def _by_name(entries: Iterable[Any]) -> dict[str, Any]:
    named = {}
    for entry in entries:
        if isinstance(entry, tuple):
            named[entry[1]] = entry[0]
        elif hasattr(entry, "__qualname__"):
            named[f"{entry.__module__}.{entry.__qualname__}"] = entry
        else:
            raise TypeError(f"safe_globals: expected a class or a function, got {entry!r}")
    return named


def _checked(entries: Iterable[Any]) -> list[Any]:
    _by_name(entries := list(entries))
    return entries


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files name these classes and functions. `(object, "module.name")` gives the name."""
    _added.extend(entry for entry in _checked(safe_globals) if entry not in _added)


def get_safe_globals() -> list[Any]:
    """What files may name now, besides tensors and plain data."""
    return [*_added, *_scoped.get()]


def clear_safe_globals() -> None:
    """Undo every `add_safe_globals`."""
    _added.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for this thread, within a `with` block."""
    token = _scoped.set((*_scoped.get(), *_checked(safe_globals)))
    try:
        yield
    finally:
        _scoped.reset(token)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _may_be_open(path: str) -> bool:
    """False if no process has the file open, which Linux tells by granting a lease on it."""
    try:
        with open(path, "rb", buffering=0) as file:
            # Whoever opens it meanwhile causes a signal, and the usual one would end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except (AttributeError, OSError):
        return True
    return False


def _fill(path: str, draft: str) -> None:
    """Copy into an empty file, which a handle such as a NamedTemporaryFile's may have open."""
    try:
        shutil.copyfile(draft, path)
        _sync(path)
    except BaseException:
        os.truncate(path, 0)
        raise


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """A path to write to, whose file takes the place of `path` once it is whole and on disk."""
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):  # a pipe or a device can only be written
        yield path
        return
    path = os.path.realpath(path)
    if not os.path.isdir(folder := os.path.dirname(path)):
        raise RuntimeError(f"save: expected a folder that exists, got {folder!r}")
    draft = os.path.join(folder, f".c10-{os.urandom(8).hex()}.part")
    try:
        open(draft, "xb").close()
        os.chmod(draft, mode := stat.S_IMODE((old or os.stat(draft)).st_mode))
        yield draft
        if old and not old.st_size and _may_be_open(path):
            _fill(path, draft)
            return
        os.chmod(draft, mode)  # again, as the safetensors package makes a new file
        _sync(draft)
        os.replace(draft, path)
        with suppress(OSError):  # Not every folder can be read, or synced.
            _sync(folder)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def path_of(f: object, method: str, op: str) -> str | None:
    if isinstance(f, str | os.PathLike):
        return os.fsdecode(f)
    if not hasattr(f, method):
        raise AttributeError(f"{op}: expected a path or a binary file, got {type(f).__name__}")
    return None


def save(
    obj: object,
    f: Any,
    pickle_module: object = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write an object to a path or a binary file, in a form that PyTorch reads too.

    A path is replaced atomically, once the new file is on disk; an empty file that is open is
    filled instead. One that ends in `.safetensors` takes a flat dict of tensors.
    A `pickle_module` such as cloudpickle writes the functions and classes that can't be imported.
    """
    path = path_of(f, "write", "save")
    options = pickle_protocol, pickle_module, _use_new_zipfile_serialization
    if path is None:
        writer.write(obj, f, *options)
        return
    with replacing(path) as draft:
        if path.endswith(".safetensors"):
            from c10.interop.files import safetensors

            safetensors.write(obj, draft)
        else:
            with open(draft, "wb") as file:
                writer.write(obj, file, *options)


def _placer(map_location: MapLocation) -> reader.Placer:
    def place(flat: Tensor, saved_on: str) -> Tensor:
        wanted = map_location
        if callable(map_location):
            wanted = getattr(map_location(UntypedStorage._of(flat), saved_on), "device", None)
        elif isinstance(map_location, Mapping):
            wanted = map_location.get(saved_on)
        try:
            backend = find_backend(wanted or saved_on)
        except RuntimeError as error:
            raise LoadError(
                f"load: cannot put tensors on {wanted or saved_on} ({error}); "
                "pass map_location='cpu'"
            ) from error
        return flat.to(backend.device)

    return place


def load(
    f: Any,
    map_location: MapLocation = None,
    pickle_module: object = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save`, `torch.save`, `pickle` or the safetensors package wrote.

    Nothing in the file is run: it may hold tensors, plain data and what `safe_globals` allows.
    `weights_only=False` lifts that, and is only for a file that you would run as a program.
    It then uses the Unpickler of `pickle_module`. TORCH_FORCE_WEIGHTS_ONLY_LOAD=1 overrides it.
    With `mmap`, the tensors of a zip file lie on a private mapping of it, read as they are used.
    Those of a safetensors file do too, unless `mmap` is False.
    """
    path = path_of(f, "read", "load")
    if mmap and path is None:
        raise ValueError(f"load: expected a path to go with mmap, got {type(f).__name__}")
    place = _placer(map_location)
    if os.environ.get("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "").lower() in ("1", "y", "yes", "true"):
        weights_only = True
    with ExitStack() as stack:
        file = f if path is None else stack.enter_context(open(path, "rb"))
        if not (file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")):
            file, path, mmap = io.BytesIO(file.read()), None, False
        start = file.tell()
        head = file.read(9)
        file.seek(start)
        allowed = None if weights_only is False else _by_name(get_safe_globals())
        options = {"encoding": "utf-8"} | pickle_load_args
        if head.startswith(b"PK\3\4"):
            return reader.read(Archive(file, bool(mmap)), place, allowed, pickle_module, **options)
        # The length of a safetensors header is under 2**32, and may start as a pickle does.
        if head[4:] == b"\0\0\0\0{":
            from c10.interop.files import safetensors

            tensors = safetensors.read(file, path, mmap is not False)
            return {name: place(tensor, "cpu") for name, tensor in tensors.items()}
        if head.startswith((pickle.PROTO, (pickle.LONG + b"%d" % MAGIC_NUMBER)[:9])):
            from c10.interop.files import sequential

            return sequential.read(file, place, allowed, pickle_module, options)
    found = f"one that starts with {head!r}"
    if len(head) < 9:
        found = f"one truncated to {len(head)} bytes"
    elif head.startswith(b"c10graph"):
        found = "a saved graph, which jit.load opens"
    elif head[8:] == b"{":
        found = "one that is truncated, or whose header is oversized"
    raise LoadError(f"load: expected a zip, pickle or safetensors file, got {found}")
