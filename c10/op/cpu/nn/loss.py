"""The CPU kernel that checks `bce_loss`'s range. The other losses have loops in loss_loops.pxd."""

from c10.op.annotations import Tensor
from c10.op.cpu.backend import kernel
from c10.op.cpu.create.random import check_within
from c10.op.table import ops


@kernel("bce_loss")
def bce_loss(input: Tensor, target: Tensor) -> Tensor:
    check_within(input, 0, 1, "binary_cross_entropy")
    check_within(target, 0, 1, "binary_cross_entropy")
    return ops.bce_loss_unchecked(input, target)
