"""Losses over several classes: `nll_loss` and `cross_entropy`. The binary ones are in loss.py."""

from __future__ import annotations

from math import inf

from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Launch, Tensor
from c10.op.declare import ops, structured
from c10.op.nn.loss import chosen_reduction, loss, mul_no_nan, reduced, weighted
from c10.op.nn.shape_rules import class_backward_rule, class_rule
from c10.op.reduce.scaling import widened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _no_weight_gradient(grad: Tensor) -> Tensor:
    raise RuntimeError("nll_loss: expected class weights that need no gradient, got some that do")


def _classes_sample(make: Any, n: int) -> tuple:
    return make(n, n), make(n, low=0, high=n, dtype=dtypes["int64"])


def _likelihood_gradient(
    grad: Tensor, input_shape: tuple, target: Tensor, weight: Tensor, reduction: str, ignore: int
) -> Tensor:
    return nll_loss_backward(grad, None, input_shape, target, weight, reduction, ignore)


def _likelihood_tangent(
    tangent: Tensor, target: Tensor, weight: Tensor, weight_tangent: Tensor | None, reduction: str,
    ignore: int,
) -> Tensor:  # fmt: skip
    if weight_tangent is not None:
        _no_weight_gradient(weight_tangent)
    return nll_loss_forward(tangent, target, weight, reduction, ignore)


def _logits_gradient(
    grad: Tensor, input: Tensor, target: Tensor, weight: Tensor, reduction: str, ignore: int
) -> Tensor:
    return nll_loss_backward(grad, input, input.shape, target, weight, reduction, ignore)


_CLASS_LOSS = {
    "forms": 0,
    "sample": lambda make, n: (*_classes_sample(make, n), None, "mean", -100),
    "group": "nn",
}


@structured(
    derivative={"input": _likelihood_gradient, "weight": _no_weight_gradient},
    tangent=_likelihood_tangent,
    **_CLASS_LOSS,
    raises=True,
)
def nll_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, ignore: int
) -> Launch:
    """`nll_loss` of a matrix."""
    return class_rule(input, target, weight, reduction, ignore, False)


@structured(
    derivative={"input": _logits_gradient, "weight": _no_weight_gradient},
    **_CLASS_LOSS,
    raises=True,
)
def cross_entropy_loss(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, ignore: int
) -> Launch:
    """`cross_entropy` of a matrix against class numbers."""
    return class_rule(input, target, weight, reduction, ignore, True)


def _labels(like: Tensor, target: Tensor, weight: Tensor | None, ignore: int) -> tuple:
    """Each row's class and weight, as columns. Both are 0 in an ignored row."""
    counted = (target != ignore).unsqueeze(1)
    classes = target.long().unsqueeze(1) * counted
    return classes, counted.to(like.dtype) if weight is None else weight[classes] * counted


@nll_loss_forward.define
@cross_entropy_loss.define
def _(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, ignore: int, logits: bool
) -> Tensor:
    scores = widened(input).log_softmax(1) if logits else widened(input)
    classes, weights = _labels(scores, target, weight, ignore)
    losses = (-scores.gather(1, classes)).masked_fill(weights == 0, 0)
    return reduced(losses.squeeze(1), reduction, weights.squeeze(1)).to(input.dtype)


@structured(
    forms=0,
    sample=lambda make, n: (
        make(n), make(n, n), (n, n), _classes_sample(make, n)[1], None, "none", -100
    ),
    group="nn",
    raises=True,
)  # fmt: skip
def nll_loss_backward(
    grad: Tensor,
    logits: Tensor | None,
    shape: Ints,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore: int,
) -> Launch:
    """The gradient of `cross_entropy_loss`, or without `logits` that of `nll_loss_forward`."""
    return class_backward_rule(grad, logits, shape, target, weight, reduction, ignore)


@nll_loss_backward.define
def _(
    grad: Tensor,
    logits: Tensor | None,
    shape: Ints,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
    ignore: int,
) -> Tensor:
    wide = widened(grad)
    classes, weights = _labels(wide, target, weight, ignore)
    classes.new_zeros(()).expand(shape).gather(1, classes)  # raises for a bad class
    if reduction == "mean":
        weights = (weights / weights.sum()).masked_fill(weights == 0, 0)
    factors = weights * (wide.unsqueeze(1) if wide.ndim else wide)
    result = ops.where(ops.arange(shape[1], device=grad.device) == classes, -factors, 0)
    if logits is not None:  # An ignored row may hold anything.
        result = widened(logits).masked_fill(weights == 0, 0).softmax(1) * factors + result
    return result.to(grad.dtype)


def _as_matrix(op: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Scores (C,) or (N, C, ...) as (rows, C), and their classes as (rows,)."""
    shape = input.shape
    if len(shape) == 1 and target.ndim < 2 and target.numel() == 1:
        return input.unsqueeze(0), target.reshape(1)
    if len(shape) < 2 or target.shape != shape[:1] + shape[2:]:
        wrong_batch = len(shape) < 2 or target.shape[:1] != shape[:1]
        raise (ValueError if wrong_batch else RuntimeError)(
            f"{op}: expected scores (N, C, ...) and a target (N, ...), "
            f"got {tuple(shape)} and {tuple(target.shape)}"
        )
    return input.movedim(1, -1).reshape(target.numel(), shape[1]), target.flatten()


def _shaped_like(losses: Tensor, input: Tensor, target: Tensor) -> Tensor:
    if not losses.ndim:
        return losses
    return losses.view(target.shape if input.ndim > 1 else ())


@loss(sample=_classes_sample, autocast="float32")
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability in `input` (N, C, ...) of each class in `target` (N, ...)."""
    reduction = chosen_reduction("nll_loss", size_average, reduce, reduction)
    if input.ndim == 2 and target.ndim == 1:
        return nll_loss_forward(input, target, weight, reduction, ignore_index)
    scores, classes = _as_matrix("nll_loss", input, target)
    losses = nll_loss_forward(scores, classes, weight, reduction, ignore_index)
    return _shaped_like(losses, input, target)


@loss(sample=_classes_sample, autocast="float32")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross entropy of logits (N, C, ...) against classes (N, ...) or their probabilities."""
    reduction = chosen_reduction("cross_entropy", size_average, reduce, reduction)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(
            f"cross_entropy: expected label_smoothing from 0 to 1, got {label_smoothing}"
        )
    if input.ndim == 2 and target.ndim == 1 and not label_smoothing:
        return cross_entropy_loss(input, target, weight, reduction, ignore_index)
    if input.shape == target.shape:
        return _soft_cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)
    scores, classes = _as_matrix("cross_entropy", input, target)
    if not label_smoothing:
        losses = cross_entropy_loss(scores, classes, weight, reduction, ignore_index)
        return _shaped_like(losses, input, target)
    ignored = classes == ignore_index
    scores = widened(scores).masked_fill(ignored.unsqueeze(1), 0).log_softmax(1)
    weight = None if weight is None else widened(weight)
    losses = nll_loss_forward(scores, classes, weight, reduction, ignore_index)
    spread = weighted(scores, weight).mean(1).masked_fill(ignored, 0)
    if reduction != "none":
        spread = spread.sum()
    if reduction == "mean":
        spread = spread / _labels(scores, classes, weight, ignore_index)[1].sum()
    losses = losses * (1 - label_smoothing) - spread * label_smoothing
    return _shaped_like(losses.to(input.dtype), input, target)


def _soft_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    if not target.is_floating_point() or ignore_index >= 0 or not input.ndim:
        raise RuntimeError(
            "cross_entropy: expected a target of the input's shape to be probabilities, with no "
            f"ignore_index, got {target.dtype} of {tuple(target.shape)} and {ignore_index}"
        )
    dim = min(input.ndim - 1, 1)
    classes = input.shape[dim]
    if smoothing:
        target = target * (1 - smoothing) + smoothing / (classes or 1)
    if weight is not None:
        if weight.shape != (classes,):
            raise RuntimeError(
                f"cross_entropy: expected a weight for each of {classes} classes, "
                f"got {tuple(weight.shape)}"
            )
        target = target * weight.view(classes, *[1] * (input.ndim - 2))
    if input.numel():  # A row of padding has no finite logit, and no probability either.
        padding = (input.amax(dim, True) == -inf) & (target.amax(dim, True) == 0)
        input = input.masked_fill(padding, 0)
    return -reduced(mul_no_nan(input.log_softmax(dim), target).sum(dim), reduction)
