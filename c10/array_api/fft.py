"""The standard's `fft` extension."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor


def _named(function: Any, name: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = getattr(c10.fft, name).__doc__
    return function


def _along_one(name: str) -> Callable[..., Tensor]:
    op = getattr(c10.fft, name)
    return _named(lambda x, /, *, n=None, axis=-1, norm="backward": op(x, n, axis, norm), name)


def _along_many(name: str) -> Callable[..., Tensor]:
    op = getattr(c10.fft, name)
    return _named(lambda x, /, *, s=None, axes=None, norm="backward": op(x, s, axes, norm), name)


fft, ifft, rfft, irfft = map(_along_one, ("fft", "ifft", "rfft", "irfft"))
hfft, ihfft = map(_along_one, ("hfft", "ihfft"))
fftn, ifftn, rfftn, irfftn = map(_along_many, ("fftn", "ifftn", "rfftn", "irfftn"))


def fftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.fft.fftfreq(n, d, dtype=dtype, device=device)


def rfftfreq(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    return c10.fft.rfftfreq(n, d, dtype=dtype, device=device)


def fftshift(x: Tensor, /, *, axes: Any = None) -> Tensor:
    return c10.fft.fftshift(x, axes)


def ifftshift(x: Tensor, /, *, axes: Any = None) -> Tensor:
    return c10.fft.ifftshift(x, axes)
