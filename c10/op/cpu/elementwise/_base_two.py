"""CPU kernels that work on the bits of floats, viewed as integers."""

from __future__ import annotations

from math import log2
from typing import Any

from c10.guts.dtype import dtypes
from c10.guts.limits import finfo
from c10.op.annotations import Tensor
from c10.op.cpu.backend import kernel
from c10.op.table import ops

# For each float: the integer of its size, the bits of its fraction, and its exponent's bias.
_FORMATS = {
    dtypes[name]: (dtypes[f"int{info.bits}"], -int(log2(info.eps)), 1 - int(log2(info.tiny)))
    for name in ("float16", "bfloat16", "float32", "float64")
    for info in [finfo(dtypes[name])]
}


@kernel("nextafter")
def _(input: Tensor, other: Tensor) -> Any:
    if input.dtype not in _FORMATS or other.dtype is not input.dtype:
        return NotImplemented
    # A zero takes the sign of its goal. Then the bits count up exactly where the gap has that sign.
    gap = other - input
    x = input.where(input != 0, input.copysign(other))
    bits = x.view(_FORMATS[x.dtype][0])
    step = (gap.view(bits.dtype) ^ bits) >> 8 * bits.itemsize - 1 | 1
    return ops.where(gap.abs_() > 0, step.add_(bits).view(x.dtype), other.where(x == x, x))


@kernel("frexp")
def _(input: Tensor) -> Any:
    if input.dtype not in _FORMATS or not input.numel():
        return NotImplemented
    integer, fraction, bias = _FORMATS[input.dtype]
    bits = input.view(integer)
    field = (bits >> fraction).bitwise_and_(2 * bias + 1)
    field = field.masked_fill_(input == 0, bias - 1)
    if field.min() == 0 or field.max() > 2 * bias:  # subnormals, infinities and NaN
        return NotImplemented
    exponent = field.sub_(bias - 1)
    return bits.sub(exponent, alpha=1 << fraction).view(input.dtype), exponent.int()
