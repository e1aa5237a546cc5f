"""The shuffling of channels between grouped convolutions."""

from __future__ import annotations

from c10.guts.checks import check
from c10.op.annotations import Tensor
from c10.op.declare import FUNCTION, NN, deferred, ops


@deferred(forms=FUNCTION | NN, sample=lambda make, n: (make(n, 4, n // 4 + 1), 2))
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Split the channels of an (N, C, ...) input into groups, and interleave the groups."""
    check(
        input.ndim > 2 and groups > 0 and input.shape[1] % groups == 0,
        "channel_shuffle: expected 3 or more dimensions and channels that divide into {} groups, "
        "got {}", groups, tuple(input.shape),
    )  # fmt: skip
    grouped = input.unflatten(1, (groups, input.shape[1] // groups))
    return ops.stack(grouped.unbind(1), 2).flatten(1, 2)
