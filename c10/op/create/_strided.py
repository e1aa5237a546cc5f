"""An uninitialised tensor with given strides, modelled on another."""

from __future__ import annotations

from c10.op.annotations import Device, Ints, Tensor, dtype
from c10.op.declare import FACTORY, METHOD, deferred, ops
from c10.op.roles import Empty


@deferred(forms=METHOD | FACTORY, role=Empty(), sample=lambda make, n: (make(1), (n, n), (1, n)))
def new_empty_strided(
    input: Tensor, size: Ints, stride: Ints, *, dtype: dtype | None = None,
    device: Device | None = None,
) -> Tensor:  # fmt: skip
    """`empty_strided`, by default with the dtype and device of `input`."""
    kind = dtype or input.dtype
    return ops.empty_strided(size, stride, dtype=kind, device=device or input.device)
