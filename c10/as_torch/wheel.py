"""A wheel named torch, which satisfies other packages' requirements and forwards to c10."""

from __future__ import annotations

import base64
import hashlib
import zipfile
from pathlib import Path

from c10.as_torch.version import METADATA, __version__


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def write_wheel(folder: str) -> Path:
    stem = f"torch-{__version__}+c10"
    info = f"{stem}.dist-info"
    files = {
        "torch.py": Path(__file__).with_name("shim").joinpath("torch.py").read_bytes(),
        f"{info}/METADATA": METADATA.encode(),
        f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    records = "".join(_record(*file) for file in files.items())
    files[f"{info}/RECORD"] = f"{records}{info}/RECORD,,\n".encode()
    path = Path(folder, f"{stem}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path
