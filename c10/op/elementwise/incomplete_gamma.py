"""The regularised incomplete gamma functions: the two tails of a gamma distribution.

Note [Tails of the gamma distribution]
Below x = 1.5 the lower tail is x**a / gamma(a + 1) times a short power series. Elsewhere the
smaller tail is x density(x) times the integral of exp(a v - x expm1(v)), over the v > 0 if x >= a
and the v < 0 if not. That integrand is smooth and falls from 1, so a Gauss-Legendre rule takes it.
Both methods cost the same for every element, and so read no values.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import cos, factorial, inf, nan, pi

from c10.guts.dtype import dtypes
from c10.op.annotations import Operand, Tensor
from c10.op.declare import ALL_FORMS, FLOATS, composite, declarer, ops
from c10.op.elementwise.exp_log_pow import between
from c10.op.elementwise.special import lgamma1p
from c10.op.pointwise import Pointwise

internal = declarer(Pointwise, forms=0, accepts=FLOATS, group="wide", built_in=True)
_SERIES_BELOW = 1.5
_WIDE = dtypes["float32"], dtypes["float64"]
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
    total = ops.zeros_like(x)
    for n in range(22 if x.element_size() == 8 else 13, 0, -1):
        total = (total + (-1) ** n / factorial(n) / (a + n)) * x
    return total


def _quadrature(x: Tensor, gap: Tensor) -> tuple[Iterator[tuple[float, float]], Tensor]:
    """Pairs of a node and a weight, and the v at the far end of the integral."""
    count, depth = (40, 38) if x.element_size() == 8 else (20, 18)
    # Beyond `reach` the integrand is below exp(-depth).
    c, gap = depth / x.detach(), gap.detach()
    reach = ops.where(gap >= 0, (c + (2 * c).sqrt()).log1p(), (c + (c * (c + 8)).sqrt()) / 2)
    reach = reach.minimum(depth / gap.abs())
    return zip(*_gauss_legendre(count), strict=True), ops.where(gap >= 0, reach, -reach)


@internal(sample=between(1.5, 4, 3))
def gamma_slope_integral(x: Tensor, gap: Tensor, offset: Tensor) -> Tensor:
    """The integral of `gamma_slope_term` over v, for x >= 1.5."""
    rule, reach = _quadrature(x, gap)
    total = ops.zeros_like(x)
    for node, weight in rule:
        total = total + weight * ops.gamma_slope_term(node, reach, x, gap, offset)
    return total * reach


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
    by_series = ops.gamma_series_slope(shape, near, offset) / a
    return ops.where(small, by_series, gamma_slope_integral(far, gap, far_offset))


def _by_x(grad: Tensor, a: Tensor, x: Tensor, upper: bool) -> Tensor:
    density = ops.gamma_log_density(a, x).exp()
    return grad * (-density if upper else density)


def _by_shape(grad: Tensor, a: Tensor, x: Tensor, upper: bool) -> Tensor:
    at_an_end = (x == 0) | (x == inf)
    x = ops.where(at_an_end, 1, x)
    slope = x * log_quantile_slope(a, x, x.log(), x.element_size() == 8)
    return _by_x(grad, a, x, not upper) * slope.masked_fill(at_an_end, 0)


@internal(
    derivative={"a": _by_shape, "x": _by_x},
    sample=lambda make, n: (*between(0.5, 4, 2)(make, n), False),
)
def gamma_tail(a: Tensor, x: Tensor, upper: Operand) -> Tensor:
    """`igamma`, or `igammac` if `upper`, which is a bool."""
    small, gap, is_upper = x < _SERIES_BELOW, x - a, upper != 0
    log_lower = a * x.log() - lgamma1p(a) + (a * _series(a, x)).log1p()
    by_series = ops.where(is_upper, -log_lower.expm1(), log_lower.exp())
    (rule, reach), total = _quadrature(x, gap), ops.zeros_like(x)
    for node, weight in rule:
        total = total + weight * ops.gamma_tail_term(node, reach, x, gap)
    smaller = (ops.gamma_log_density(a, x) + x.log()).exp() * total * reach.abs()
    found = ops.where(small, by_series, ops.where((x >= a) == is_upper, smaller, 1 - smaller))
    found = ops.where(a == inf, upper, ops.where(x == inf, 1 - upper, found))
    return found.masked_fill((a < 0) | (x < 0) | a.isnan() | x.isnan() | (a == x) & x.isinf(), nan)


def _tail(op: str, input: Tensor, other: Tensor, upper: bool) -> Tensor:
    if (dtype := input.dtype) is not other.dtype:
        dtype = ops.result_type(input, other)
    elif dtype in _WIDE:
        return gamma_tail(input, other, upper)
    if not dtype.is_floating_point:
        raise RuntimeError(f"{op}: expected a floating dtype, got {input.dtype} and {other.dtype}")
    wide = dtype if dtype.itemsize >= 4 else dtypes["float32"]
    return gamma_tail(input.to(wide), other.to(wide), upper).to(dtype)


@composite(forms=ALL_FORMS, group="wide", sample=between(0.5, 4, 2))
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The probability that a gamma variable of shape `input` and rate 1 is below `other`."""
    return _tail("igamma", input, other, False)


@composite(forms=ALL_FORMS, group="wide", sample=between(0.5, 4, 2))
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """1 - `igamma`, accurate where it is tiny."""
    return _tail("igammac", input, other, True)
