"""The regularised incomplete gamma functions: the two tails of a gamma distribution.

Note [Tails of the gamma distribution]
Below x = 1.5 the lower tail is x**a / gamma(a + 1) times a short power series. Elsewhere the
smaller tail is x density(x) times the integral of exp(a v - x expm1(v)), over the v > 0 if x >= a
and the v < 0 if not. That integrand is smooth and falls from 1, so a Gauss-Legendre rule takes it.
Both methods cost the same for every element, and so read no values.
"""

from __future__ import annotations

from math import cos, inf, nan, pi

from c10.op.annotations import Tensor
from c10.op.declare import ALL_FORMS, composite, ops
from c10.op.elementwise.exp_log_pow import between
from c10.op.elementwise.special import lgamma1p

_SERIES_BELOW = 1.5
_RULES: dict[int, tuple[list[float], list[float]]] = {}


def _gauss_legendre(count: int) -> tuple[list[float], list[float]]:
    """Nodes in (0, 1) and their weights, by Newton's method on the Legendre polynomial."""
    if count not in _RULES:
        nodes, weights = [], []
        for k in range(count):
            x = cos(pi * (k + 0.75) / (count + 0.5))
            for _ in range(5):
                before, value = 1.0, x
                for n in range(1, count):
                    before, value = value, ((2 * n + 1) * x * value - n * before) / (n + 1)
                slope = count * (x * value - before) / (x * x - 1)
                x -= value / slope
            nodes.append((1 + x) / 2)
            weights.append(1 / ((1 - x * x) * slope * slope))
        _RULES[count] = nodes, weights
    return _RULES[count]


def _series(a: Tensor, x: Tensor) -> Tensor:
    """The sum of (-x)**n / (n! (a + n)) for n from 1."""
    n = ops.arange(1, 23 if x.element_size() == 8 else 14, dtype=x.dtype, device=x.device)
    return ((x.unsqueeze(-1) / -n).cumprod(-1) / (a.unsqueeze(-1) + n)).sum(-1)


def _quadrature(x: Tensor, gap: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Nodes and weights along a new first dimension, and the v at the far end of the integral."""
    count, depth = (48, 38) if x.element_size() == 8 else (20, 18)
    nodes, weights = x.new_tensor(_gauss_legendre(count)).view(2, count, *[1] * x.ndim)
    # Beyond `reach` the integrand is below exp(-depth).
    c, gap = depth / x.detach(), gap.detach()
    reach = ops.where(gap >= 0, (c + (2 * c).sqrt()).log1p(), (c + (c * (c + 8)).sqrt()) / 2)
    reach = reach.minimum(depth / gap.abs())
    return nodes, weights, ops.where(gap >= 0, reach, -reach)


def log_quantile_slope(a: Tensor, x: Tensor, log_x: Tensor, precise: bool) -> Tensor:
    """How log(x) moves with `a` while the tails stay the same. x may have underflowed to 0.

    The error is that of float64 if `precise`, and of float32 if not.
    """
    small = x < _SERIES_BELOW
    near, far = ops.where(small, x, 1), ops.where(small, 2, x)
    offset = log_x - (a + 1).digamma()
    parts = a, near, far, far - a, offset, offset + 1 / a
    # Only the differences above need more digits than the result.
    shape, near, far, gap, offset, far_offset = parts if precise else (t.float() for t in parts)
    nodes, weights, reach = _quadrature(far, gap)
    terms = ops.gamma_slope_term(nodes, reach, far, gap, far_offset).mul_(weights)
    return ops.where(small, ops.gamma_series_slope(shape, near, offset) / a, terms.sum(0) * reach)


def _by_x(grad: Tensor, a: Tensor, x: Tensor, upper: bool) -> Tensor:
    density = ops.gamma_log_density(a, x).exp()
    return grad * (-density if upper else density)


def _by_shape(grad: Tensor, a: Tensor, x: Tensor, upper: bool) -> Tensor:
    at_an_end = (x == 0) | (x == inf)
    x = ops.where(at_an_end, 1, x)
    slope = x * log_quantile_slope(a, x, x.log(), x.element_size() == 8)
    return _by_x(grad, a, x, not upper) * slope.masked_fill(at_an_end, 0)


@composite(
    forms=0,
    group="wide",
    derivative={"a": _by_shape, "x": _by_x},
    sample=lambda make, n: (*between(0.5, 4, 2)(make, n), False),
)
def gamma_tail(a: Tensor, x: Tensor, upper: bool) -> Tensor:
    """`igamma`, or `igammac` if `upper`, of float32 or float64 tensors of one shape."""
    small, gap = x < _SERIES_BELOW, x - a
    log_lower = a * x.log() - lgamma1p(a) + (a * _series(a, x)).log1p()
    by_series = -log_lower.expm1() if upper else log_lower.exp()
    nodes, weights, reach = _quadrature(x, gap)
    v = nodes * reach
    integral = ((-gap * v - x * (v.expm1() - v)).exp() * weights).sum(0) * reach.abs()
    smaller = (ops.gamma_log_density(a, x) + x.log()).exp() * integral
    found = ops.where(small, by_series, ops.where((x >= a) == upper, smaller, 1 - smaller))
    found = found.masked_fill(x == inf, float(not upper)).masked_fill(a == inf, float(upper))
    return found.masked_fill((a < 0) | (x < 0) | a.isnan() | x.isnan() | (a == x) & x.isinf(), nan)


def _tail(op: str, input: Tensor, other: Tensor, upper: bool) -> Tensor:
    dtype = ops.result_type(input, other)
    if not dtype.is_floating_point:
        raise RuntimeError(f"{op}: expected a floating dtype, got {input.dtype} and {other.dtype}")
    pair = (part.to(dtype) if dtype.itemsize >= 4 else part.float() for part in (input, other))
    return gamma_tail(*ops.broadcast_tensors(*pair), upper).to(dtype)


@composite(forms=ALL_FORMS, group="wide", sample=between(0.5, 4, 2))
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The probability that a gamma variable of shape `input` and rate 1 is below `other`."""
    return _tail("igamma", input, other, False)


@composite(forms=ALL_FORMS, group="wide", sample=between(0.5, 4, 2))
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """1 - `igamma`, accurate where it is tiny."""
    return _tail("igammac", input, other, True)
