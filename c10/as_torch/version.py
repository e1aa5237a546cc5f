"""The PyTorch release that c10 tracks."""

from __future__ import annotations

import re
from typing import Any


def _numbers(version: Any) -> tuple[int, ...]:
    text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
    release = re.match(r"[\d.]*", text)[0]  # type: ignore[index]
    return (*map(int, filter(None, release.split("."))), 0, 0, 0)[:3]


class TorchVersion(str):
    """A string that is ordered as a version, against strings and tuples: "2.13" > "2.2"."""

    __slots__ = ()

    def __lt__(self, other: Any) -> bool:
        return _numbers(self) < _numbers(other)

    def __le__(self, other: Any) -> bool:
        return _numbers(self) <= _numbers(other)

    def __gt__(self, other: Any) -> bool:
        return _numbers(self) > _numbers(other)

    def __ge__(self, other: Any) -> bool:
        return _numbers(self) >= _numbers(other)


__version__ = TorchVersion("2.13.0")
cuda = hip = xpu = None
debug = False

METADATA = f"""\
Metadata-Version: 2.1
Name: torch
Version: {__version__}+c10
Summary: Not PyTorch: makes `import torch` give c10
"""
# PyTorch requires these, so packages import them without saying so.
_BROUGHT = "filelock fsspec jinja2 networkx setuptools sympy typing-extensions"
METADATA += "".join(f"Requires-Dist: {name}\n" for name in _BROUGHT.split())
