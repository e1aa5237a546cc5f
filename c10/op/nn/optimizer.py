"""The updates of optimisers, each as one op so that a backend can make it one pass over memory.

Every op changes its parameter and state in place and adds one to `step`, a 0-d tensor, so a traced
training step keeps counting. `weight_decay` adds that multiple of the parameter to the gradient.

A device that compiles a definition gives it 0-d tensors for its floats, and compiles again for each
new value that the definition branches on. So they take no branch on what a scheduler may change.
"""

from __future__ import annotations

from c10._tensor import Tensor
from c10.guts.dtype import dtypes, promote_types
from c10.op.declare import composite
from c10.op.reduce.scaling import widened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _update(*mutates: str, sample: Any) -> Any:
    return composite(forms=0, group="nn", mutates=("param", *mutates), sample=sample)


def _sample(make: Any, n: int, states: int) -> tuple[Tensor, ...]:
    return make(n, n), make(n, n), *(make(n, n, low=0.5, high=1) for _ in range(states))


def _descent(param: Tensor, grad: Tensor, weight_decay: float, maximize: bool) -> Tensor:
    grad = widened(-grad if maximize else grad)  # as the state of a 16-bit parameter is
    return grad.add(param, alpha=weight_decay) if weight_decay else grad


def _average_square(average: Tensor, value: Tensor, decay: float) -> Tensor:
    return average.mul_(decay).add_((1 - decay) * value * value)


def _bias_correction(beta: float, step: Tensor, like: Tensor) -> Tensor:
    """1 - beta ** step, without the cancellation."""
    step = step.to(promote_types(like.dtype, dtypes["float32"]))
    return -(step * step.new_empty(()).fill_(beta - 1).log1p()).expm1()


@_update("velocity", sample=lambda make, n: (*_sample(make, n, 1), 0.1, 0.9, 0.0, 0.1, True, False))
def sgd_update_(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor | None,
    lr: float,
    momentum: float,
    dampening: float,
    weight_decay: float,
    nesterov: bool,
    maximize: bool,
) -> Tensor:
    """A step of gradient descent, with momentum if there is a `velocity`."""
    direction = _descent(param, grad, weight_decay, maximize)
    if velocity is not None:
        velocity.mul_(momentum).add_(direction * (1 - dampening))
        direction = direction + velocity * momentum if nesterov else velocity
    return param.sub_(direction * lr)


@_update(
    "mean",
    "square",
    "peak",
    "step",
    sample=lambda make, n: (
        *_sample(make, n, 3),
        make(low=1, high=9),
        *(0.1, 0.9, 0.999, 1e-8, 0.1, True, False),
    ),
)
def adam_update_(
    param: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    peak: Tensor | None,
    step: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    maximize: bool,
) -> Tensor:
    """A step of Adam: AMSGrad if there is a `peak`, and AdamW if the decay is `decoupled`."""
    grad = _descent(param, grad, 0 if decoupled else weight_decay, maximize)
    step.add_(1)
    mean.lerp_(grad.to(mean.dtype), 1 - beta1)
    _average_square(square, grad, beta2)
    if peak is not None:
        square = peak.copy_(peak.maximum(square))
    if decoupled and weight_decay:
        param.mul_(1 - lr * weight_decay)
    spread = (square / _bias_correction(beta2, step, param)).sqrt() + eps
    return param.sub_(mean / spread * (lr / _bias_correction(beta1, step, param)))


@_update(
    "square",
    "mean",
    "velocity",
    "step",
    sample=lambda make, n: (
        *_sample(make, n, 1),
        *(None, make(n, n), make(low=1, high=9)),
        *(0.1, 0.99, 1e-8, 0.9, 0.1, False),
    ),
)
def rmsprop_update_(
    param: Tensor,
    grad: Tensor,
    square: Tensor,
    mean: Tensor | None,
    velocity: Tensor | None,
    step: Tensor,
    lr: float,
    alpha: float,
    eps: float,
    momentum: float,
    weight_decay: float,
    maximize: bool,
) -> Tensor:
    """A step of RMSprop: centred if there is a `mean`, with momentum if there is a `velocity`."""
    grad = _descent(param, grad, weight_decay, maximize)
    step.add_(1)
    variance = _average_square(square, grad, alpha)
    if mean is not None:
        variance = variance - mean.lerp_(grad.to(mean.dtype), 1 - alpha).square()
    direction = grad / (variance.sqrt() + eps)
    if velocity is not None:
        direction = velocity.mul_(momentum).add_(direction)
    return param.sub_(direction * lr)


@_update(
    "square",
    "square_delta",
    "step",
    sample=lambda make, n: (*_sample(make, n, 2), make(low=1, high=9), 1.0, 0.9, 1e-6, 0.1, False),
)
def adadelta_update_(
    param: Tensor,
    grad: Tensor,
    square: Tensor,
    square_delta: Tensor,
    step: Tensor,
    lr: float,
    rho: float,
    eps: float,
    weight_decay: float,
    maximize: bool,
) -> Tensor:
    """A step of Adadelta."""
    grad = _descent(param, grad, weight_decay, maximize)
    step.add_(1)
    delta = ((square_delta + eps) / (_average_square(square, grad, rho) + eps)).sqrt() * grad
    _average_square(square_delta, delta, rho)
    return param.sub_(delta * lr)
