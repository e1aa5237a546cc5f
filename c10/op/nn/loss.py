"""Elementwise losses. `size_average` and `reduce` are the old spelling of `reduction`."""

from __future__ import annotations

from c10.op.annotations import Tensor
from c10.op.declare import FLOATS, NN, composite, declarer, ops, pointwise
from c10.op.dispatch import Op
from c10.op.nn.shape_rules import REDUCTIONS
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
    losses = weighted(losses, weight)
    if reduction != "mean":
        return reduced(losses, reduction)
    return (widened(losses).sum() / widened(weight).sum()).to(ops.result_type(losses, 1.0))


def weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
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
            f"{tuple(input.shape)}; broadcasting them is probably a mistake. "
            "Please ensure they have the same size.",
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
    return reduced(weighted(huber_loss_forward(input, target, delta, 1.0), weight), reduction)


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
    input, target = ops.assert_within(input, 0.0, 1.0), ops.assert_within(target, 0.0, 1.0)
    of_one, of_zero = _floored_logs(input)
    return (target - 1) * of_zero - target * of_one


@composite(**_BERNOULLI, raises=True)
def bce_loss(input: Tensor, target: Tensor) -> Tensor:
    """`bce_loss_unchecked`, after the CPU has checked the range of the values."""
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
    return reduced(weighted(bce_loss(input, target), weight), reduction)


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
    return reduced(weighted(losses, weight), reduction)
