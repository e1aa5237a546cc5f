"""`torch.hub`: downloading weights into PyTorch's cache folder."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import c10

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # as in resnet18-f37072fd.pth
_chosen_dir: str | None = None


class _NoProgressBar:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Any:
        return self

    update = write = close = __exit__ = __init__


try:
    from tqdm import tqdm
except ImportError:
    tqdm = _NoProgressBar


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    return os.path.join(_get_torch_home(), "hub") if _chosen_dir is None else _chosen_dir


def set_dir(d: str | os.PathLike[str]) -> None:
    global _chosen_dir
    _chosen_dir = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """`dst` appears only once it is whole, and its SHA-256 starts with `hash_prefix`."""
    from urllib.request import Request, urlopen

    target, digest = Path(dst).expanduser(), hashlib.sha256()
    partial = target.with_name(f"{target.name}.{uuid.uuid4().hex}.partial")
    request = Request(url, headers={"User-Agent": "torch.hub"})
    try:
        with urlopen(request) as response, partial.open("xb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with tqdm(total=size or None, disable=not progress, unit="B", unit_scale=True) as bar:
                while block := response.read(1 << 17):
                    digest.update(block)
                    bar.update(file.write(block))
            if file.tell() < size:
                raise OSError(f"download: expected {size} bytes from {url}, got {file.tell()}")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"download: invalid hash value: expected {hash_prefix}, got {digest.hexdigest()}"
            )
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Load a file from the cache, after downloading it if it is not there."""
    folder = Path(get_dir(), "checkpoints") if model_dir is None else Path(model_dir)
    path = folder / (file_name or os.path.basename(urlparse(url).path))
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        sys.stdout.write(f'Downloading: "{url}" to {path}\n')
        found = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, str(path), found[1] if found else None, progress)
    return c10.load(path, map_location=map_location, weights_only=weights_only)


load_url = load_state_dict_from_url  # its name in `torch.utils.model_zoo`
