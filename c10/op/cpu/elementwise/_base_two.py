"""The CPU kernel of `nextafter`, which works on the bits of floats."""

from __future__ import annotations

from typing import Any

from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.cpu.backend import kernel
from c10.op.elementwise._base_two import next_bits

# For each float: the integer of its size, and the bits of infinity.
_FORMATS = {
    dtypes["float16"]: (dtypes["int16"], 0x1F << 10),
    dtypes["bfloat16"]: (dtypes["int16"], 0xFF << 7),
    dtypes["float32"]: (dtypes["int32"], 0xFF << 23),
    dtypes["float64"]: (dtypes["int64"], 0x7FF << 52),
}


@kernel("nextafter")
def _(input: Tensor, other: Tensor) -> Any:
    if (kind := input.dtype) is not other.dtype or kind not in _FORMATS:
        return NotImplemented
    bits, infinity = _FORMATS[kind]
    return next_bits(input.view(bits), other.view(bits), infinity).view(kind)
