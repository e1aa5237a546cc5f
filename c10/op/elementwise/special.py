"""The error function, the gamma function and their relatives."""

from __future__ import annotations

from math import nan, pi, sqrt

from c10._tensor import install
from c10.op.annotations import Tensor
from c10.op.declare import FUNCTION, OUT, composite, ops
from c10.op.elementwise.exponential import POSITIVE, between, floating

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

SLOPE = 2 / sqrt(pi)  # of erf at 0


def _erf_gradient(grad: Tensor, input: Tensor, slope: float) -> Tensor:
    return ops.mul_scaled(grad, ops.mul_scaled(input, input, -1).exp(), slope)


@floating(primitive=True, derivative=lambda grad, input: _erf_gradient(grad, input, SLOPE))
def erf(input: Tensor) -> None:
    """The error function of each element."""


@floating(
    group="wide",
    primitive=True,
    derivative=lambda grad, input: _erf_gradient(grad, input, -SLOPE),
)
def erfc(input: Tensor) -> None:
    """1 - erf(x) for each element, accurate where it is tiny."""


@floating(
    group="wide",
    primitive=True,
    derivative=lambda grad, input: input.erfinv().square().exp() * grad / SLOPE,
    sample=between(-0.9, 0.9),
)
def erfinv(input: Tensor) -> None:
    """The inverse of the error function, for each element."""


@floating(
    group="wide",
    primitive=True,
    derivative=lambda grad, input: grad * digamma(input),
    sample=POSITIVE,
)
def lgamma(input: Tensor) -> None:
    """The logarithm of the magnitude of the gamma function, for each element."""


@floating(
    group="wide",
    primitive=True,
    derivative=lambda grad, input: grad * polygamma_forward(input, 1),
    sample=POSITIVE,
)
def digamma(input: Tensor) -> None:
    """The derivative of `lgamma`, for each element."""


@floating(
    group="wide",
    forms=0,
    primitive=True,
    derivative=lambda grad, input, n: grad * polygamma_forward(input, n + 1),
    sample=lambda make, n: (*POSITIVE(make, n), 1),
)
def polygamma_forward(input: Tensor, n: int) -> None:
    """`polygamma` for an n of 1 or more."""


def _order(n: int) -> int:
    if n < 0:
        raise RuntimeError(f"polygamma: expected an order of zero or more, got {n}")
    return n


@composite(forms=FUNCTION | OUT, group="wide", sample=lambda make, n: (1, *POSITIVE(make, n)))
def polygamma(n: int, input: Tensor) -> Tensor:
    """The nth derivative of `digamma`, for each element."""
    return polygamma_forward(input, _order(n)) if n else digamma(input)


def _polygamma_method(self: Tensor, n: int) -> Tensor:
    """The nth derivative of `digamma`, for each element."""
    return polygamma(n, self)


def _polygamma_in_place(self: Tensor, n: int) -> Tensor:
    """`polygamma`, in place."""
    return ops.digamma_(self) if n == 0 else polygamma_forward.in_place(self, _order(n))


install("polygamma", _polygamma_method)
install("polygamma_", _polygamma_in_place)


def _logit_sample(make: Callable[..., Tensor], n: int) -> tuple:
    return make(n, n, low=0.1, high=0.9), 1e-6


@floating(group="wide", forms=0, sample=lambda make, n: (make(n, n), *_logit_sample(make, n)))
def logit_backward(outer: Tensor, input: Tensor, eps: float) -> Tensor:
    """The gradient through `logit`."""
    low = max(eps, 0)
    inside = (input >= low) & (input <= 1 - low)
    return ops.where(inside, outer / (input * (1 - input)), nan if eps < 0 else 0)


@floating(
    group="wide",
    derivative=lambda grad, input, eps: logit_backward(grad, input, eps),
    sample=_logit_sample,
)
def logit(input: Tensor, eps: float) -> Tensor:
    """log(x / (1 - x)) for each element, first kept `eps` away from 0 and 1 if that is given."""
    if eps >= 0:
        input = ops.where(input < eps, eps, input.clamp_max(1 - eps))
    return (input / (1 - input)).log()


@logit.overload
def _logit(input: Tensor, eps: float | None = None) -> tuple:
    return logit, input, -1.0 if eps is None else eps
