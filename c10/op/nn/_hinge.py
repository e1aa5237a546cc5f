"""Hinge losses."""

from __future__ import annotations

from c10.guts.checks import check
from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor
from c10.op.declare import FUNCTION, NN, deferred, ops
from c10.op.nn.loss import chosen_reduction, reduced

INT64 = dtypes["int64"]


@deferred(forms=FUNCTION | NN, autocast="float32")
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`input` where `target` is 1, and max(0, margin - input) where it is -1."""
    reduction = chosen_reduction("hinge_embedding_loss", size_average, reduce, reduction)
    apart = ops.where(target != 1, (margin - input).clamp(min=0), 0)
    return reduced(apart + ops.where(target != -1, input, 0), reduction)


def _check_scores(op: str, input: Tensor, target: Tensor, fits: bool) -> None:
    has_classes = not input.ndim or input.size(-1)
    if not (input.ndim <= 2 and has_classes and fits and target.dtype is INT64):
        raise RuntimeError(
            f"{op}: expected scores (N, C) or (C) of one or more classes, and int64 targets to "
            f"match, got {tuple(input.shape)} and {tuple(target.shape)} of {target.dtype}"
        )


@deferred(
    forms=NN,
    sample=lambda make, n: (make(n, n), make(n, low=0, high=n, dtype=INT64)),
    raises=True,
    autocast="float32",
)
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin - the target's score + another class's) ** p, summed and divided by C."""
    op = "multi_margin_loss"
    reduction = chosen_reduction(op, size_average, reduce, reduction)
    check(p in (1, 2), "{}: expected a p of 1 or 2, got {}", op, p, error=ValueError)
    scores = ops.atleast_2d(input)
    if weight is not None and weight.shape != scores.shape[1:]:
        raise (RuntimeError if weight.ndim == 1 else ValueError)(
            f"{op}: expected a vector of {scores.shape[1]} weights, got {tuple(weight.shape)}"
        )
    _check_scores(op, input, target, target.ndim <= 1 and target.numel() == len(scores))
    chosen = target.reshape(-1, 1)
    hinges = (margin - scores.gather(1, chosen) + scores).relu().scatter(1, chosen, 0)
    losses = (hinges if p == 1 else hinges.square()).mean(1)
    if weight is not None:
        losses = losses * weight[chosen[:, 0]]
    return reduced(losses if input.ndim == 2 else losses.view(target.shape), reduction)


@deferred(
    forms=NN,
    sample=lambda make, n: (make(n, 4), make(n, 4, low=-1, high=4, dtype=INT64)),
    raises=True,
    autocast="float32",
)
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, 1 - a target's score + a non-target's), summed over such pairs and divided by C.

    A row of `target` lists its classes, up to the first -1.
    """
    op = "multilabel_margin_loss"
    reduction = chosen_reduction(op, size_average, reduce, reduction)
    scores = input if input.ndim > 1 else input.reshape(1, input.numel())
    labels = target if target.ndim > 1 else target.reshape(1, target.numel())
    _check_scores(op, input, target, scores.is_same_size(labels))
    if len(scores) > scores.size(1):  # The longer dimension goes innermost.
        scores, labels = scores.T.contiguous(), labels.T.contiguous()
    else:
        scores, labels = scores.T, labels.T
    listed = labels.cummin(0)[0] >= 0
    labels = labels * listed
    is_other = ops.zeros_like(labels).scatter_add(0, labels, listed.long()) == 0
    hinges = ((1 - scores.gather(0, labels)).unsqueeze(1) + scores).relu()
    losses = ops.where(listed.unsqueeze(1) & is_other, hinges, 0).sum(0).mean(0)
    return reduced(losses if input.ndim == 2 else losses[0], reduction)
