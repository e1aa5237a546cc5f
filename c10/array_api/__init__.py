"""The Python array API standard over c10's ops. `Tensor.__array_namespace__()` gives this module.

The standard describes each function: https://data-apis.org/array-api/2025.12/
"""

from __future__ import annotations

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from types import ModuleType
from typing import TYPE_CHECKING, Any

import c10
from c10.array_api import (
    creation,
    data_types,
    elementwise,
    fft,
    linalg,
    manipulation,
    reductions,
    searching,
)

__array_api_version__ = "2025.12"
_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)
newaxis = None

_CONTENTS = {
    c10: """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64
        complex128""",
    creation: """arange asarray empty empty_like eye from_dlpack full full_like linspace meshgrid
        ones ones_like tril triu zeros zeros_like""",
    data_types: "__array_namespace_info__ astype can_cast finfo iinfo isdtype result_type",
    elementwise: "clip round sign where",
    linalg: "matmul tensordot vecdot",
    manipulation: """broadcast_arrays broadcast_shapes broadcast_to concat expand_dims flip
        matrix_transpose moveaxis permute_dims repeat reshape roll squeeze stack take
        take_along_axis tile unstack""",
    reductions: """all any argmax argmin count_nonzero cumulative_prod cumulative_sum diff max mean
        min prod std sum var""",
    searching: """argsort isin nonzero searchsorted sort unique_all unique_counts unique_inverse
        unique_values""",
}
_FOUND = {name: getattr(home, name) for home, names in _CONTENTS.items() for name in names.split()}
globals().update(_FOUND, **elementwise.OVER_OPS)
__all__ = ["e", "fft", "inf", "linalg", "nan", "newaxis", "pi", *_FOUND, *elementwise.OVER_OPS]

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


def namespace_of(tensor: c10.Tensor, /, *, api_version: str | None = None) -> ModuleType:
    """The module of the array API standard's functions for tensors."""
    if api_version is not None and api_version not in _VERSIONS:
        raise ValueError(f"__array_namespace__: expected one of {_VERSIONS}, got {api_version!r}")
    return c10.array_api


def to_device(tensor: c10.Tensor, device: Any, /, *, stream: Any = None) -> c10.Tensor:
    """The array API standard's name for `to(device)`."""
    if stream is not None:
        raise ValueError(f"to_device: expected no stream, got {stream!r}")
    return tensor.to(device)
