"""Losses. `size_average` and `reduce` are the old spelling of `reduction`."""

from __future__ import annotations

from math import inf

from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Launch, Tensor
from c10.op.declare import FLOATS, NN, composite, declarer, ops, pointwise, structured
from c10.op.dispatch import Op
from c10.op.nn.shape_rules import REDUCTIONS, class_backward_rule, class_rule
from c10.op.reduce.scaling import widened
from c10.op.shapes import broadcast_shapes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

loss = declarer(Op, forms=NN, group="nn")


def chosen_reduction(
    op: str, size_average: bool | None, reduce: bool | None, reduction: str
) -> str:
    if size_average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if size_average is False else "mean"
    if reduction not in REDUCTIONS:
        raise ValueError(f"{op}: expected a reduction among {REDUCTIONS}, got {reduction!r}")
    return reduction


@pointwise(
    forms=0,
    accepts=FLOATS,
    derivative={
        "input": lambda grad, weight: grad * weight,
        "weight": lambda grad, input, weight: (
            grad * ops.where((weight == 0) & ~input.isfinite(), 0, input)
        ),
    },
    group="nn",
)
def mul_no_nan(input: Tensor, weight: Tensor) -> Tensor:
    """`input * weight`, but 0 where the weight is 0, even if the input is infinite or NaN."""
    return ops.where(weight == 0, 0, input * weight)


def check_broadcasts_to(op: str, name: str, tensor: Tensor | None, input: Tensor) -> None:
    """Broadcasting `tensor` must not multiply the number of losses."""
    if tensor is not None and broadcast_shapes(tensor.shape, input.shape) != input.shape:
        raise RuntimeError(
            f"{op}: expected a {name} that broadcasts to {tuple(input.shape)}, "
            f"got {tuple(tensor.shape)}"
        )


def reduced(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    """Apply `reduction`. With `weight`, the mean is a weighted mean."""
    if weight is None:
        return (
            losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses
        )
    losses = _weighted(losses, weight)
    if reduction != "mean":
        return reduced(losses, reduction)
    return (widened(losses).sum() / widened(weight).sum()).to(ops.result_type(losses, 1.0))


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    return mul_no_nan(losses, weight) if losses.is_floating_point() else losses * weight


def _check_pair(op: str, input: Tensor, target: Tensor, weight: Tensor | None = None) -> None:
    if weight is not None and weight.shape != input.shape:
        raise ValueError(f"{op}: expected a weight of {input.shape}, got {weight.shape}")
    if input.shape != target.shape:
        import warnings

        warnings.warn(
            f"{op}: the target's shape {tuple(target.shape)} differs from the input's "
            f"{tuple(input.shape)}; broadcasting them is probably a mistake",
            stacklevel=3,
        )


@loss(autocast="float32")
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error."""
    reduction = chosen_reduction("mse_loss", size_average, reduce, reduction)
    _check_pair("mse_loss", input, target, weight)
    error = input - target
    if weight is not None or reduction == "none":
        return reduced(error.square(), reduction, weight)
    return ops.mean_square(error) if reduction == "mean" else ops.sum_square(error)


@loss(autocast="float32")
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error."""
    reduction = chosen_reduction("l1_loss", size_average, reduce, reduction)
    _check_pair("l1_loss", input, target, weight)
    error = input - target
    if weight is not None or reduction == "none" or error.element_size() < 4:
        return reduced(error.abs(), reduction, weight)
    total = ops.linalg_vector_norm(error, 1) if error.is_floating_point() else error.abs().sum()
    return total / error.numel() if reduction == "mean" else total


@pointwise(
    forms=0,
    accepts=FLOATS,
    derivative={
        "input": lambda grad, input, target, delta, scale: huber_loss_backward(
            grad, input, target, delta, scale
        ),
        "target": lambda grad, input, target, delta, scale: huber_loss_backward(
            grad, input, target, delta, -scale
        ),
    },
    sample=lambda make, n: (make(n, n), make(n, n), 0.5, 2.0),
    group="nn",
)
def huber_loss_forward(input: Tensor, target: Tensor, delta: float, scale: float) -> Tensor:
    """`scale` times half the squared error, continued in a straight line beyond `delta`."""
    error = input - target
    slope = error.clamp(-delta, delta)
    return slope * scale * (error - slope * 0.5)


@pointwise(
    forms=0,
    accepts=FLOATS,
    sample=lambda make, n: (make(n, n), make(n, n), make(n, n), 0.5, 2.0),
    group="nn",
)
def huber_loss_backward(
    grad: Tensor, input: Tensor, target: Tensor, delta: float, scale: float
) -> Tensor:
    """The gradient of `huber_loss_forward`'s input."""
    return (input - target).clamp(-delta, delta) * scale * grad


@loss(autocast="float32")
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """The absolute error, rounded into a parabola within `beta` of zero."""
    reduction = chosen_reduction("smooth_l1_loss", size_average, reduce, reduction)
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: expected a beta of zero or more, got {beta}")
    _check_pair("smooth_l1_loss", input, target)
    losses = huber_loss_forward(input, target, beta, 1 / beta) if beta else (input - target).abs()
    return reduced(losses, reduction)


@loss(autocast="float32")
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error within `delta` of zero, and a straight line beyond."""
    reduction = chosen_reduction("huber_loss", None, None, reduction)
    if not delta > 0:
        raise RuntimeError(f"huber_loss: expected a positive delta, got {delta}")
    _check_pair("huber_loss", input, target, weight)
    return reduced(_weighted(huber_loss_forward(input, target, delta, 1.0), weight), reduction)


def _probabilities_sample(make: Any, n: int) -> tuple:
    return make(n, n, low=0.1, high=0.9), make(n, n, low=0.1, high=0.9)


@loss(sample=_probabilities_sample, autocast="float32")
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """The Kullback-Leibler divergence of log-probabilities `input` from `target`."""
    per_sample = reduction == "batchmean" and size_average is None and reduce is None
    reduction = chosen_reduction("kl_div", size_average, reduce, "sum" if per_sample else reduction)
    if not (input.is_floating_point() and target.is_floating_point()):
        raise RuntimeError(f"kl_div: expected floating dtypes, got {input.dtype}, {target.dtype}")
    dtype, input, target = ops.result_type(input, target), widened(input), widened(target)
    if log_target:
        result = reduced(mul_no_nan(target - input, target.exp()), reduction)
    else:
        result = reduced(target.xlogy(target) - mul_no_nan(input, target), reduction)
    return (result / input.shape[0] if per_sample and input.ndim else result).to(dtype)


def _check_same_shape(op: str, input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(f"{op}: expected a target of {input.shape}, got {target.shape}")


def _floored_logs(input: Tensor) -> tuple[Tensor, Tensor]:
    return input.log().clamp(min=-100), (-input).log1p().clamp(min=-100)


@pointwise(
    forms=0,
    accepts=FLOATS,
    sample=lambda make, n: (make(n, n), *_probabilities_sample(make, n)),
    group="nn",
)
def bce_loss_backward(grad: Tensor, input: Tensor, target: Tensor) -> Tensor:
    """The gradient of `bce_loss_unchecked`'s input."""
    return grad * (input - target) / (input * (1 - input)).clamp(min=1e-12)


def _bernoulli_target_gradient(grad: Tensor, input: Tensor) -> Tensor:
    of_one, of_zero = _floored_logs(input)
    return grad * (of_zero - of_one)


_BERNOULLI = {
    "forms": 0,
    "derivative": {
        "input": lambda grad, input, target: bce_loss_backward(grad, input, target),
        "target": _bernoulli_target_gradient,
    },
    "sample": _probabilities_sample,
    "group": "nn",
}


@pointwise(accepts=FLOATS, **_BERNOULLI)
def bce_loss_unchecked(input: Tensor, target: Tensor) -> Tensor:
    """-(t log x + (1 - t) log(1 - x)), with each logarithm at least -100."""
    of_one, of_zero = _floored_logs(input)
    return (target - 1) * of_zero - target * of_one


@composite(**_BERNOULLI, raises=True)
def bce_loss(input: Tensor, target: Tensor) -> Tensor:
    """`bce_loss_unchecked`. A backend that can read values cheaply checks their range."""
    return bce_loss_unchecked(input, target)


@loss(sample=_probabilities_sample, autocast="float32")
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The cross entropy of probabilities `input` against `target`, each from 0 to 1."""
    op = "binary_cross_entropy"
    reduction = chosen_reduction(op, size_average, reduce, reduction)
    _check_same_shape(op, input, target)
    if input.dtype != target.dtype:
        raise RuntimeError(f"{op}: expected a target of {input.dtype}, got {target.dtype}")
    check_broadcasts_to(op, "weight", weight, input)
    return reduced(_weighted(bce_loss(input, target), weight), reduction)


@pointwise(
    forms=0,
    accepts=FLOATS,
    derivative={
        "input": lambda grad, input, target: bce_with_logits_backward(grad, input, target),
        "target": lambda grad, input: input * -grad,
    },
    group="nn",
)
def bce_with_logits(input: Tensor, target: Tensor) -> Tensor:
    """`bce_loss_unchecked` of sigmoid(x)."""
    slope = ops.where(input > 0, 1 - target, -target)
    return mul_no_nan(input, slope) - ops.logsigmoid(ops.where(input > 0, input, -input))


@pointwise(forms=0, accepts=FLOATS, group="nn")
def bce_with_logits_backward(grad: Tensor, input: Tensor, target: Tensor) -> Tensor:
    """The gradient of `bce_with_logits`'s input."""
    # The sigmoid of a large input rounds to 1, so its complement is used there.
    return ops.where(input > 0, 1 - target - (-input).sigmoid(), input.sigmoid() - target) * grad


@loss(sample=_probabilities_sample, autocast="float32")
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), with positive examples weighted by `pos_weight`."""
    op = "binary_cross_entropy_with_logits"
    reduction = chosen_reduction(op, size_average, reduce, reduction)
    _check_same_shape(op, input, target)
    check_broadcasts_to(op, "weight", weight, input)
    check_broadcasts_to(op, "pos_weight", pos_weight, input)
    if pos_weight is None:
        losses = bce_with_logits(input, target)
    else:
        target = target if target.is_floating_point() else target.to(input.dtype)
        of_ones = mul_no_nan(ops.logsigmoid(input), pos_weight * target)
        losses = mul_no_nan(ops.logsigmoid(-input), target - 1) - of_ones
    return reduced(_weighted(losses, weight), reduction)


def _no_weight_gradient(grad: Tensor) -> Tensor:
    raise RuntimeError("nll_loss: expected class weights that need no gradient, got some that do")


def _classes_sample(make: Any, n: int) -> tuple:
    return make(n, n), make(n, low=0, high=n, dtype=dtypes["int64"])


def _likelihood_gradient(
    grad: Tensor, input_shape: tuple, target: Tensor, weight: Tensor, reduction: str, ignore: int
) -> Tensor:
    return nll_loss_backward(grad, None, input_shape, target, weight, reduction, ignore)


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
    derivative={"input": _likelihood_gradient, "weight": _no_weight_gradient}, **_CLASS_LOSS,
    raises=True,
)
def nll_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, ignore: int
) -> Launch:
    """`nll_loss` of a matrix."""
    return class_rule(input, target, weight, reduction, ignore, False)


@structured(
    derivative={"input": _logits_gradient, "weight": _no_weight_gradient}, **_CLASS_LOSS,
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
    spread = _weighted(scores, weight).mean(1).masked_fill(ignored, 0)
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
