"""Dropout of elements and of whole channels."""

from __future__ import annotations

from c10.op.annotations import Tensor
from c10.op.create.rand import drop, sampler
from c10.op.declare import FUNCTION, NN


@sampler(forms=FUNCTION | NN, group="nn")
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zero each element with probability `p` and scale the rest by 1 / (1 - p)."""
    return drop(input, None, p, training, inplace)


def _declare_channel_dropout(spatial: int) -> None:
    def dropout(
        input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor:
        # As in PyTorch, dropout2d always takes the first two dimensions as batch and channel.
        is_batched = {1: input.ndim > 2, 2: True, 3: input.ndim == 5}[spatial]
        kept = 1 + is_batched
        if input.ndim < 2 and training and p:
            raise RuntimeError(
                f"dropout{spatial}d: expected 2 or more dimensions, got {input.ndim}"
            )
        return drop(input, (*input.shape[:kept], *[1] * (input.ndim - kept)), p, training, inplace)

    sampler(
        dropout,
        name=f"dropout{spatial}d",
        doc=f"`dropout` of whole {spatial}-dimensional channels.",
        forms=NN,
        sample=lambda make, n: (make(n, n, *[2] * spatial),),
        group="nn",
    )


for _spatial in (1, 2, 3):
    _declare_channel_dropout(_spatial)
