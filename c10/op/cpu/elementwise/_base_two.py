"""The CPU kernel of `nextafter`, which works on the bits of floats."""

from __future__ import annotations

from typing import Any

from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.cpu.backend import kernel
from c10.op.elementwise._base_two import next_bits, next_float

FLOAT32, FLOAT64, INT16 = dtypes["float32"], dtypes["float64"], dtypes["int16"]
_INFINITY_BITS = {dtypes["float16"]: 0x1F << 10, dtypes["bfloat16"]: 0xFF << 7}


@kernel("nextafter")
def _(input: Tensor, other: Tensor) -> Any:
    if (kind := input.dtype) is not other.dtype:
        return NotImplemented
    if kind is FLOAT32 or kind is FLOAT64:
        return next_float(input, other)
    if kind not in _INFINITY_BITS:
        return NotImplemented
    return next_bits(input.view(INT16), other.view(INT16), _INFINITY_BITS[kind]).view(kind)
