"""The error function, the gamma function and their relatives."""

from __future__ import annotations

from math import inf, log, nan, pi, sqrt

from c10._tensor import install
from c10.op.annotations import Operand, Tensor
from c10.op.declare import FUNCTION, OUT, TO_FLOAT, composite, declarer, ops
from c10.op.elementwise.exp_log_pow import POSITIVE, between, floating
from c10.op.pointwise import Pointwise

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
    autocast="float32 on gpu",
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


# These are public in `c10.special` only.
special = declarer(Pointwise, forms=OUT, promote=TO_FLOAT, group="wide")
LOG_ROOT_TWO_PI = log(2 * pi) / 2


def _erfcx_fraction(x: Tensor) -> tuple[Tensor, Tensor]:
    """Where x is large, and there t in erfcx(x) = 1 / (sqrt(pi) (x + t)), a continued fraction."""
    start = 8 if x.element_size() == 8 else 3
    is_large = x > start
    x = ops.where(is_large, x, start)
    tail = 6 / x
    for k in range(11, 0, -1):
        tail = (k / 2) / (x + tail)
    return is_large, tail


@special(forms=0, sample=between(0.1, 4, 3))
def erfcx_backward(outer: Tensor, input: Tensor, value: Tensor) -> Tensor:
    """The gradient through `erfcx`, given its value."""
    is_large, tail = _erfcx_fraction(input)
    return outer * ops.where(is_large, -2 * tail * value, 2 * input * value - SLOPE)


@special(derivative=lambda grad, input, result: erfcx_backward(grad, input, result))
def special_erfcx(input: Tensor) -> Tensor:
    """e**(x * x) erfc(x) for each element, which does not underflow."""
    is_large, tail = _erfcx_fraction(input)
    return ops.where(is_large, SLOPE / 2 / (input + tail), input.square().exp() * erfc(input))


@special(derivative=lambda grad, input: grad * (input.square() / -2 - LOG_ROOT_TWO_PI).exp())
def special_ndtr(input: Tensor) -> Tensor:
    """The probability that a standard normal is below each element."""
    return erfc(input * -sqrt(0.5)) / 2


@special(forms=0)
def log_ndtr_slope(x: Tensor) -> Tensor:
    """The derivative of `log_ndtr`."""
    below, above = ops.where(x < 0, x, 0), ops.where(x < 0, 0, x)
    density = (above.square() / -2 - LOG_ROOT_TWO_PI).exp()
    lower_tail = sqrt(2 / pi) / special_erfcx(below * -sqrt(0.5))
    return ops.where(x < 0, lower_tail, density / special_ndtr(above))


@special(derivative=lambda grad, input: grad * log_ndtr_slope(input))
def special_log_ndtr(input: Tensor) -> Tensor:
    """The logarithm of `ndtr`, which does not underflow."""
    scaled = input * -sqrt(0.5)
    lower_tail = (special_erfcx(scaled) / 2).log() - scaled.square()
    return ops.where(input < 0, lower_tail, (-special_ndtr(-input)).log1p())


def lower_tail_quantile(log_p: Tensor) -> Tensor:
    """The x at which `log_ndtr` is `log_p`, for a p below 0.1, by Newton's method."""
    x = -(-2 * log_p - (log_p * -4 * pi).log()).sqrt()
    for _ in range(4 if log_p.element_size() == 8 else 3):
        x = x - (special_log_ndtr(x) - log_p) / log_ndtr_slope(x)
    return x


@special(
    derivative=lambda grad, result: grad * (result.square() / 2 + LOG_ROOT_TWO_PI).exp(),
    sample=between(0.1, 0.9),
)
def special_ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`, for each element."""
    in_tail = (input > 0) & (input < 0.05)  # where 2 x - 1 would lose the digits of x
    tail = lower_tail_quantile(ops.where(in_tail, input, 0.05).log())
    return ops.where(in_tail, tail, ops.where(input < 0, nan, erfinv(2 * input - 1) * sqrt(2)))


@special(derivative=lambda grad, input: grad * (-1 - input.log()), sample=POSITIVE)
def special_entr(input: Tensor) -> Tensor:
    """-x log(x) for each element: 0 at 0, and -inf below."""
    return ops.where(input < 0, -inf, -input.xlogy(input))


@special(
    derivative={
        "input": lambda grad, input, other: (
            grad * ops.where((input == 0) & (other <= -1), grad.new_zeros(()), other).log1p()
        ),
        "other": lambda grad, input, other: (
            grad * input / ops.where((input == 0) & (other == -1), 1, other + 1)
        ),
    },
    sample=between(0.5, 4, 2),
)
def special_xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, but 0 where `input` is 0."""
    return ops.where((input == 0) & (other == other), 0, input * other.log1p())


def _stirling_error(a: Tensor) -> Tensor:
    """lgamma(a) - ((a - 1/2) log(a) - a + log(2 pi) / 2), for an `a` of 10 or more."""
    w = 1 / a.square()
    series = w / 156 - 691 / 360360
    for coefficient in 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12:
        series = series * w + coefficient
    return series / a


def lgamma1p(a: Tensor) -> Tensor:
    """lgamma(1 + a). Near 0, where 1 + a loses the digits of a, by its Taylor series."""
    series = ops.zeros_like(a)
    for coefficient in reversed(_LGAMMA_AT_ONE):
        series = (series + coefficient) * a
    return ops.where(a < (0.005 if a.element_size() == 8 else 0.08), series, (1 + a).lgamma())


# Minus Euler's constant, and then zeta(k) / k with alternating signs.
_LGAMMA_AT_ONE = (
    -0.5772156649015329, 0.8224670334241132, -0.40068563438653143, 0.27058080842778454,
    -0.20738555102867398, 0.1695571769974082,
)  # fmt: skip


def _log_density_by_shape(grad: Tensor, shape: Tensor, x: Tensor) -> Tensor:
    # At 0 the density is 0, 1 or inf, which a small change of the shape does not move smoothly.
    return grad * ops.where(x == 0, 0, ops.where(x == 0, 1, x).log() - digamma(shape))


@floating(
    group="wide",
    forms=0,
    derivative={
        "shape": _log_density_by_shape,
        "x": lambda grad, shape, x: (
            grad * ((shape - 1) / ops.where((x == 0) & (shape == 1), 1, x) - 1)
        ),
    },
    sample=between(0.5, 30, 2),
)
def gamma_log_density(shape: Tensor, x: Tensor) -> Tensor:
    """(shape - 1) log(x) - x - lgamma(shape), without the cancellation of large terms.

    Every density with factorials is built from it. It is -inf for a shape of 0 or less.
    """
    excess = x - shape
    log_ratio = ops.where(excess.abs() < shape / 2, (excess / shape).log1p(), x.log() - shape.log())
    constant = shape.log() / 2 + _stirling_error(shape) + LOG_ROOT_TWO_PI
    large = (shape - 1) * log_ratio - excess - constant
    found = ops.where(shape < 10, (shape - 1).xlogy(x) - x - lgamma(shape), large)
    tiny = (shape - 1) * log_ratio + shape * shape.log() - x - lgamma1p(shape)
    found = ops.where(shape < 0.005, tiny, found)
    return ops.where((x == inf) | (shape <= 0), -inf, found)


# The costly parts of the slope of a gamma distribution's quantile. Both have precision to spare
# in float32. See Note [Tails of the gamma distribution].


@floating(group="wide", forms=0, sample=between(0.1, 1.4, 3))
def gamma_series_slope(shape: Tensor, x: Tensor, offset: Tensor) -> Tensor:
    """`shape` times the slope, for x < 1.5. `offset` is log(x) - digamma(shape + 1)."""
    power, total = -x, -offset
    for n in range(1, 23 if x.element_size() == 8 else 14):
        share = 1 / (shape + n)
        total = total - power * share * (shape * offset + n * share)
        power = power * x / -(n + 1)
    return total * x.exp()


@floating(group="wide", forms=0, sample=between(0.1, 1.4, 4))
def gamma_tail_term(node: Operand, reach: Tensor, x: Tensor, gap: Tensor) -> Tensor:
    """exp(-gap v - x (expm1(v) - v)), at v = node * reach, where that is at most 1."""
    v = node * reach
    series = v * v * (1 / 2 + v * (1 / 6 + v * (1 / 24 + v * (1 / 120 + v / 720))))
    # Near 0 the difference cancels, and a large x would magnify its error.
    bend = ops.where(v.abs() < (0.2 if v.element_size() < 8 else 0.004), series, v.expm1() - v)
    return (-gap * v - x * bend).exp()


@floating(group="wide", forms=0, sample=between(0.1, 1.4, 5))
def gamma_slope_term(
    node: Operand, reach: Tensor, x: Tensor, gap: Tensor, offset: Tensor
) -> Tensor:
    """exp(-gap v - x (expm1(v) - v)) (v + offset), at v = node * reach."""
    return gamma_tail_term(node, reach, x, gap) * (node * reach + offset)
