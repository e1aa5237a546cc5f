"""`linear_cross_entropy` over a few rows at a time, so that all the logits never exist at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import c10
from c10 import Tensor

_POLICIES = ("accurate", "balanced", "compact", "auto")


class LinearCrossEntropyOptions:
    """How `linear_cross_entropy` cuts up its batch. Each chunk is computed again for the gradient.

    A chunk has `batch_chunk_size` rows. Without that, "aspect_ratio:N" gives its logits about 1 / N
    of the input's memory, "auto" is "aspect_ratio:2", and None makes one chunk.
    It computes in `acc_dtype`: by default float32 for 16-bit inputs, unless `acc_policy` is
    "compact". The graph can always be retained, whatever `allow_retain_graph` says.
    """

    def __init__(
        self,
        allow_retain_graph: bool = False,
        batch_chunk_size: int | None = None,
        chunking_method: str | None = "auto",
        acc_policy: str = "auto",
        acc_dtype: c10.dtype | None = None,
    ) -> None:
        self.allow_retain_graph, self.batch_chunk_size = allow_retain_graph, batch_chunk_size
        self.chunking_method, self.acc_policy, self.acc_dtype = (
            chunking_method,
            acc_policy,
            acc_dtype,
        )
        is_size = batch_chunk_size is None or (
            type(batch_chunk_size) is int and batch_chunk_size > 0
        )
        for is_valid, expected, given in (
            (is_size, "a positive batch_chunk_size", batch_chunk_size),
            (_share(chunking_method), "'auto', 'aspect_ratio:N' or None", chunking_method),
            (acc_policy in _POLICIES, f"an acc_policy among {_POLICIES}", acc_policy),
        ):
            if not is_valid:
                raise ValueError(f"LinearCrossEntropyOptions: expected {expected}, got {given!r}")


def _share(method: Any) -> int:
    """The N of a chunking method, or 0 if it is none."""
    usual = {None: 1, "auto": 2, "aspect_ratio": 1}
    factor = str(method).removeprefix("aspect_ratio:")
    return int(factor) if factor.isdecimal() and factor != str(method) else usual.get(method, 0)


def _rows_in_chunk(options: LinearCrossEntropyOptions, input: Tensor, classes: int) -> int:
    if options.batch_chunk_size or options.chunking_method is None:
        return options.batch_chunk_size or max(len(input), 1)
    return max(input.numel() // max(classes * _share(options.chunking_method), 1), 1)


def in_chunks(
    loss: Callable[..., Tensor],
    options: LinearCrossEntropyOptions,
    ignored: int,
    reduction: str,
    input: Tensor,
    target: Tensor,
    *parameters: Any,
) -> Tensor:
    """`loss(reduction, input, target, matrix, bias, class_weights)`, a chunk at a time."""
    from c10.utils.checkpoint import checkpoint

    if not isinstance(options, LinearCrossEntropyOptions):
        raise TypeError(
            f"linear_cross_entropy: expected LinearCrossEntropyOptions, got {options!r}"
        )
    kind = dtype = input.dtype
    if all(t is None or t.dtype is dtype for t in parameters):  # else the loss says what is wrong
        widens = dtype.itemsize == 2 and options.acc_policy != "compact"
        kind = options.acc_dtype or (c10.float32 if widens else dtype)
        parameters = tuple(t if t is None else t.to(kind) for t in parameters)
    count = _rows_in_chunk(options, input, len(parameters[0]))
    has_classes, parts = not target.is_floating_point(), []
    for rows, wanted in zip(input.split(count), target.split(count), strict=True):
        args = rows.to(kind), wanted if has_classes else wanted.to(kind), *parameters
        how = "sum" if reduction == "mean" else reduction
        if c10.is_grad_enabled() and any(t is not None and t.requires_grad for t in args):
            parts.append(
                checkpoint(loss, how, *args, use_reentrant=False, preserve_rng_state=False)
            )
        else:
            parts.append(loss(how, *args))
    total = c10.cat(parts) if reduction == "none" else c10.stack(parts).sum()
    if reduction == "mean" and not has_classes:
        total = total / (target.numel() // max(target.shape[1], 1))
    elif reduction == "mean":
        counts, weights = target != ignored, parameters[2]
        total = (
            total / (counts if weights is None else weights[target.long() * counts] * counts).sum()
        )
    return total.to(dtype)
