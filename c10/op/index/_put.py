"""Writing at indices into a flattened tensor."""

from __future__ import annotations

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.declare import FUNCTION, INPLACE, METHOD, deferred

INT64 = dtypes["int64"]


@deferred(
    forms=FUNCTION | METHOD | INPLACE,
    sample=lambda make, n: (make(n, n), make(n, low=0, high=n, dtype=INT64), make(n), True),
)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written, or added, at indices into the flattened input."""
    check(
        index.dtype is INT64 and source.dtype is input.dtype,
        "put: expected int64 indices and a source of {}, got {} and {}",
        input.dtype, index.dtype, source.dtype,
    )  # fmt: skip
    message = "put: expected a value for each of {} indices, got {}"
    check(index.numel() == source.numel(), message, index.numel(), source.numel(), error=IndexError)
    flat = input.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate)
    return flat.view(input.shape)
