"""Questions about dtypes and devices, and conversions between them."""

from __future__ import annotations

from functools import reduce
from types import SimpleNamespace
from typing import Any

import c10
from c10 import Tensor
from c10.backend import find_backend
from c10.guts.dtype import dtypes

_SIGNED, _UNSIGNED = "int8 int16 int32 int64", "uint8 uint16 uint32 uint64"
_REAL, _COMPLEX = "float32 float64", "complex64 complex128"
# The standard's dtypes of each kind.
_KINDS = {
    "bool": "bool",
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": f"{_SIGNED} {_UNSIGNED}",
    "real floating": _REAL,
    "complex floating": _COMPLEX,
    "numeric": f"{_SIGNED} {_UNSIGNED} {_REAL} {_COMPLEX}",
}


def _dtype_of(value: Any) -> c10.dtype:
    return value.dtype if isinstance(value, Tensor) else value


def astype(x: Tensor, dtype: c10.dtype, /, *, copy: bool = True, device: Any = None) -> Tensor:
    return x.to(device=device or x.device, dtype=dtype, copy=copy)


def isdtype(dtype: c10.dtype, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(dtype, c10.dtype):
        raise TypeError(f"isdtype: expected a dtype of c10, got {dtype!r}")
    if isinstance(kind, c10.dtype):
        return dtype is kind
    if kind not in _KINDS:
        raise ValueError(f"isdtype: expected a dtype or one of {[*_KINDS]}, got {kind!r}")
    return ("float32" if dtype.is_floating_point else dtype.name) in _KINDS[kind].split()


def result_type(*arrays_and_dtypes: Any) -> c10.dtype:
    """Unlike in `c10.result_type`, a 0-d tensor promotes as any other tensor does."""
    numbers: list[Any] = [x for x in arrays_and_dtypes if isinstance(x, int | float | complex)]
    given = [_dtype_of(x) for x in arrays_and_dtypes if not isinstance(x, int | float | complex)]
    if not given:
        raise ValueError(f"result_type: expected a tensor or a dtype, got {arrays_and_dtypes}")
    found = reduce(c10.promote_types, given, given[0])
    for number in numbers:
        found = c10.result_type(c10.empty(0, dtype=found, device="meta"), number)
    return found


def can_cast(from_: Any, to: c10.dtype, /) -> bool:
    source = _dtype_of(from_)
    groups = "bool", "integral", ("real floating", "complex floating")
    is_akin = any(isdtype(source, group) and isdtype(to, group) for group in groups)
    return is_akin and c10.promote_types(source, to) is to


def finfo(type: Any, /) -> Any:
    real = _dtype_of(type).to_real()
    return SimpleNamespace(**vars(c10.finfo(real)) | {"dtype": real})


def iinfo(type: Any, /) -> Any:
    return SimpleNamespace(**vars(c10.iinfo(_dtype_of(type))) | {"dtype": _dtype_of(type)})


class __array_namespace_info__:
    """What this library and its devices can do."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> c10.device:
        return c10.get_default_device()

    def default_dtypes(self, *, device: Any = None) -> dict[str, c10.dtype]:
        real, index = c10.get_default_dtype(), dtypes["int64"]
        pair = c10.promote_types(real, dtypes["complex64"])
        return {
            "real floating": real,
            "complex floating": pair,
            "integral": index,
            "indexing": index,
        }

    def devices(self) -> tuple[c10.device, ...]:
        gpu = c10.accelerator.current_accelerator()
        count = c10.accelerator.device_count() if gpu else 0
        return c10.device("cpu"), *(c10.device(gpu.type, index) for index in range(count))

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, c10.dtype]:
        backend, kind = find_backend(device), kind or ("bool", "numeric")
        every = {name: dtypes[name] for name in ("bool", *_KINDS["numeric"].split())}
        return {name: d for name, d in every.items() if isdtype(d, kind) and backend.supports(d)}
