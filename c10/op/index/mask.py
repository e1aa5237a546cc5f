"""Reading and writing where a mask is set. `nonzero` and `t[mask]` are in advanced.pyx."""

from __future__ import annotations

from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.declare import FUNCTION, INPLACE, METHOD, OUT, composite, ops
from c10.op.shapes import broadcast_shapes

BOOL = dtypes["bool"]


def check_dtype(tensor: Tensor, wanted: object, role: str, op: str) -> None:
    if tensor.dtype is not wanted:
        raise RuntimeError(f"{op}: expected {role} of {wanted}, got {tensor.dtype}")


@composite(sample=lambda make, n: (make(n, n) > 0,), group="wide")
def argwhere(input: Tensor) -> Tensor:
    """A row of coordinates for each nonzero element."""
    return input.nonzero()


@composite(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    sample=lambda make, n: (make(n, n), make(n, n) > 0),
    group="wide",
)
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements at which the mask is set. The two broadcast."""
    check_dtype(mask, BOOL, "a mask", "masked_select")
    if mask.shape != input.shape or not mask.ndim:
        shape = broadcast_shapes(input.shape, mask.shape) or (1,)
        input, mask = input.expand(shape), mask.expand(shape)
    return ops.index_by_mask(input, mask)


@composite(
    forms=FUNCTION | METHOD | INPLACE,
    sample=lambda make, n: (make(n, n), make(n, n) > 0, make(n, n)),
    raises=True,
    any_dtype=True,
    group="wide",
)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the first elements of `source` written, in order, where the mask is set."""
    check_dtype(mask, BOOL, "a mask", "masked_scatter")
    check_dtype(source, input.dtype, "a source", "masked_scatter")
    shape = input.shape
    if mask.shape != shape:
        shape = broadcast_shapes(shape, mask.shape)
        input, mask = input.expand(shape), mask.expand(shape)
    if mask.is_meta:  # The result's shape is the same for any places.
        places = ops.arange(min(mask.numel(), source.numel()), device=mask.device)
    else:
        places = mask.flatten().nonzero().view(-1)
    if places.numel() > source.numel():
        raise RuntimeError(f"masked_scatter: expected {len(places)} values, got {source.numel()}")
    return input.flatten().scatter(0, places, source.flatten()).view(shape)
