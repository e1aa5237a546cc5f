"""The CPU kernels of `nonzero_static` for small inputs, and of `combinations` for pairs."""

from __future__ import annotations

from typing import Any

from c10.op.annotations import Tensor
from c10.op.cpu.backend import kernel
from c10.op.table import ops

FEW = 4096  # elements, among which finding every nonzero one is cheap


@kernel("nonzero_static")
def nonzero_static(input: Tensor, *, size: int, fill_value: int) -> Any:
    if size < 0 or not (input.ndim and 0 < input.numel() <= FEW):
        return NotImplemented
    rows = input.nonzero()
    if len(rows) >= size:
        return rows[:size].clone()
    return ops.cat([rows, rows.new_full((size - len(rows), input.ndim), fill_value)])


@kernel("combinations")
def combinations(input: Tensor, r: int, with_replacement: bool) -> Any:
    if r != 2 or input.ndim != 1 or not 1 < len(input) < 2**30:
        return NotImplemented
    pairs = ops.triu_indices(len(input), len(input), 1 - with_replacement, device=input.device)
    return ops.stack(input[pairs].unbind(), 1)
