"""Bessel functions of orders 0 and 1, and Airy's. The formulas are from DLMF, chapters 9 and 10.

Small arguments take a power series. Large ones take an asymptotic series for I, and for J, Y and K
an integral against exp(-s * s), on which the trapezoid rule converges geometrically.
"""

from __future__ import annotations

from math import cos, exp, factorial, gamma, inf, nan, pi, sin, sqrt

from c10.op.annotations import Tensor
from c10.op.declare import ALL_FORMS, OUT, TO_FLOAT, declarer, ops
from c10.op.elementwise.exp_log_pow import POSITIVE
from c10.op.pointwise import Pointwise

EULER = 0.5772156649015329
special = declarer(Pointwise, forms=OUT, promote=TO_FLOAT, group="wide", built_in=True)


def _is_double(x: Tensor) -> bool:
    return x.element_size() == 8


def _polynomial(x: Tensor, coefficients: list[float]) -> Tensor:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _digamma(n: int) -> float:
    return sum(1 / k for k in range(1, n)) - EULER


def _series(x: Tensor, order: int, sign: int, limit: float, digammas: bool = False) -> Tensor:
    """I (sign 1) or J (sign -1) up to `limit`; with `digammas`, the like sum within K or Y."""
    # The variable is scaled to at most 1, which keeps the coefficients in float32's range.
    terms, least = [1.0], 1e-18 if _is_double(x) else 1e-9
    while abs(terms[-1]) > least * max(map(abs, terms)):
        k = len(terms)
        terms.append((sign * limit**2 / 4) ** k / (factorial(k) * factorial(k + order)))
    if digammas:
        terms = [t * (_digamma(k + 1) + _digamma(k + order + 1)) for k, t in enumerate(terms)]
    total = _polynomial((x / limit).square(), terms)
    return total * x / 2 if order else total


def _modified_first_kind(x: Tensor, order: int, scaled: bool) -> Tensor:
    limit, count = (20, 24) if _is_double(x) else (10, 9)
    size, terms = x.abs(), [1 / sqrt(2 * pi)]
    for k in range(1, count):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    small, large = _series(size, order, 1, limit), _polynomial(1 / size, terms) * size.rsqrt()
    if scaled:
        small = small * (-size).exp()
    else:  # exp(size) alone would overflow before the result does.
        root = (size / 2).exp()
        large = ops.where(size == inf, inf, large * root * root)
    found = ops.where(size <= limit, small, large)
    return found.copysign(x) if order else found


def _nodes(x: Tensor, order: int) -> list[tuple[float, float]]:
    """Pairs of s * s and a weight, for the mean of f(s * s) under s ** (2 order) exp(-s * s)."""
    step, count = (0.3, 23) if _is_double(x) else (0.55, 9)
    squares = [(k * step) ** 2 for k in range(order, count)]
    return [(u, (2 * u) ** order * exp(-u) * step * (2 if u else 1) / sqrt(pi)) for u in squares]


def _modified_second_kind(x: Tensor, order: int, scaled: bool) -> Tensor:
    small = (x / 2).log() * _series(x, order, 1, 2) - _series(x, order, 1, 2, True) / 2
    small = ops.where(x == 0, inf, 1 / x + small if order else -small)
    half_inverse, mean = 0.5 / x, ops.zeros_like(x)
    for u, weight in _nodes(x, order):
        mean = mean + weight * (1 + u * half_inverse) ** (order - 0.5)
    large = mean * (pi * half_inverse).sqrt()
    if scaled:
        return ops.where(x <= 2, small * x.exp(), large)
    return ops.where(x <= 2, small, large * (-x).exp())


def _oscillating(x: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """J and Y for x > 4, from Hankel's P + iQ: the mean of (1 + i s s / 2x) ** (order - 1/2)."""
    half_inverse, p, q = 0.5 / x, ops.zeros_like(x), ops.zeros_like(x)
    for u, weight in _nodes(x, order):
        slope = u * half_inverse
        modulus = (1 + slope.square()).sqrt()
        real = ((modulus + 1) / 2).sqrt()
        share = weight if order else weight / modulus
        p, q = p + share * real, q + share * slope / real * (order - 0.5)
    # The phase is x - pi / 4 - order pi / 2. Subtracting that from a large x would lose digits.
    cosine, sine = x.cos() + x.sin(), x.sin() - x.cos()
    if order:
        cosine, sine = sine, -cosine
    scale = x.rsqrt() / sqrt(pi)
    first, second = scale * (p * cosine - q * sine), scale * (p * sine + q * cosine)
    return ops.where(x == inf, 0, first), ops.where(x == inf, 0, second)


def _first_kind(x: Tensor, order: int) -> Tensor:
    large = _oscillating(x.abs(), order)[0]
    return ops.where(x.abs() <= 4, _series(x, order, -1, 4), large * x.sign() if order else large)


def _second_kind(x: Tensor, order: int) -> Tensor:
    small = 2 * (x / 2).log() * _series(x, order, -1, 4) - _series(x, order, -1, 4, True)
    small = ops.where(x == 0, -inf, (small - 2 / x if order else small) / pi)
    return ops.where(x < 0, nan, ops.where(x <= 4, small, _oscillating(x, order)[1]))


def _over(odd: Tensor, x: Tensor) -> Tensor:
    """A function of order 1 and the first kind, divided by x. The limit at 0 is 1/2."""
    return ops.where(x == 0, 0.5, odd / ops.where(x == 0, 1, x))


@special(forms=ALL_FORMS, derivative=lambda grad, input: grad * special_i1(input))
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0, for each element."""
    return _modified_first_kind(input, 0, False)


@special(derivative=lambda grad, input, result: grad * (i0(input) - _over(result, input)))
def special_i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1, for each element."""
    return _modified_first_kind(input, 1, False)


@special(derivative=lambda grad, input, result: grad * (special_i1e(input) - input.sign() * result))
def special_i0e(input: Tensor) -> Tensor:
    """exp(-|x|) i0(x) for each element, which does not overflow."""
    return _modified_first_kind(input, 0, True)


@special(
    derivative=lambda grad, input, result: (
        grad * (special_i0e(input) - input.sign() * result - _over(result, input))
    )
)
def special_i1e(input: Tensor) -> Tensor:
    """exp(-|x|) i1(x) for each element, which does not overflow."""
    return _modified_first_kind(input, 1, True)


@special(derivative=lambda grad, input: -grad * special_bessel_j1(input))
def special_bessel_j0(input: Tensor) -> Tensor:
    """The Bessel function of the first kind and order 0, for each element."""
    return _first_kind(input, 0)


@special(
    derivative=lambda grad, input, result: grad * (special_bessel_j0(input) - _over(result, input))
)
def special_bessel_j1(input: Tensor) -> Tensor:
    """The Bessel function of the first kind and order 1, for each element."""
    return _first_kind(input, 1)


@special(derivative=lambda grad, input: -grad * special_bessel_y1(input), sample=POSITIVE)
def special_bessel_y0(input: Tensor) -> Tensor:
    """The Bessel function of the second kind and order 0, for each element."""
    return _second_kind(input, 0)


@special(
    derivative=lambda grad, input, result: grad * (special_bessel_y0(input) - result / input),
    sample=POSITIVE,
)
def special_bessel_y1(input: Tensor) -> Tensor:
    """The Bessel function of the second kind and order 1, for each element."""
    return _second_kind(input, 1)


@special(derivative=lambda grad, input: -grad * special_modified_bessel_k1(input), sample=POSITIVE)
def special_modified_bessel_k0(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind and order 0, for each element."""
    return _modified_second_kind(input, 0, False)


@special(
    derivative=lambda grad, input, result: (
        -grad * (special_modified_bessel_k0(input) + result / input)
    ),
    sample=POSITIVE,
)
def special_modified_bessel_k1(input: Tensor) -> Tensor:
    """The modified Bessel function of the second kind and order 1, for each element."""
    return _modified_second_kind(input, 1, False)


@special(
    derivative=lambda grad, input, result: (
        grad * (result - special_scaled_modified_bessel_k1(input))
    ),
    sample=POSITIVE,
)
def special_scaled_modified_bessel_k0(input: Tensor) -> Tensor:
    """exp(x) K0(x) for each element, which does not underflow."""
    return _modified_second_kind(input, 0, True)


@special(
    derivative=lambda grad, input, result: (
        grad * (result - special_scaled_modified_bessel_k0(input) - result / input)
    ),
    sample=POSITIVE,
)
def special_scaled_modified_bessel_k1(input: Tensor) -> Tensor:
    """exp(x) K1(x) for each element, which does not underflow."""
    return _modified_second_kind(input, 1, True)


@special
def special_spherical_bessel_j0(input: Tensor) -> Tensor:
    """sin(x) / x for each element."""
    is_small, is_infinite = input.abs() < 1, input.isinf()
    x = input.masked_fill(is_small | is_infinite, 1)
    small = (input.where(is_small, 0) / pi).sinc()
    return ops.where(is_small, small, (x.sin() / x).masked_fill(is_infinite, 0))


def _airy_near_zero(x: Tensor) -> Tensor:
    even, odd = [3 ** (-2 / 3) / gamma(2 / 3)], [-(3 ** (-1 / 3)) / gamma(1 / 3)]
    for k in range(3, 33 if _is_double(x) else 21, 3):
        even.append(even[-1] / (k * (k - 1)))
        odd.append(odd[-1] / (k * (k + 1)))
    cube = x**3
    return _polynomial(cube, even) + x * _polynomial(cube, odd)


@special
def special_airy_ai(input: Tensor) -> Tensor:
    """The Airy function Ai, for each element."""
    # Away from 0 this is DLMF 9.5.7, a mean of cos(s ** 3 / (3 |x| ** 0.75)) under exp(-s * s).
    # For a negative x the path is turned by pi / 12, which changes only the weights.
    is_small = input.abs() <= 1.5
    size = input.abs().masked_fill(is_small | input.isinf(), 2)
    rate, phase = size**-0.75 / 3, size * size.sqrt() * (2 / 3)
    step, count = (0.17, 39) if _is_double(input) else (0.33, 15)
    decaying = p = q = ops.zeros_like(size)
    for s in [k * step for k in range(count)]:
        wave, weight = (rate * s**3).cos(), step if s else step / 2
        turned, angle = 2 * weight * exp(-s * s * sqrt(3) / 2), pi / 3 - s * s / 2
        decaying = decaying.add(wave, alpha=weight * exp(-s * s))
        p, q = p.add(wave, alpha=turned * cos(angle)), q.add(wave, alpha=turned * sin(angle))
    large = ops.where(input > 0, decaying * (-phase).exp(), p * phase.cos() + q * phase.sin())
    large = ops.where(input.isinf() | (phase == inf), 0, large * size**-0.25 / pi)
    return ops.where(is_small, _airy_near_zero(input.where(is_small, 0)), large)
