"""Bessel functions of orders 0 and 1, and Airy's. The formulas are from DLMF, chapters 9 and 10.

Small arguments take a power series. Large ones take an asymptotic series for I. For J, Y, K and Ai
they take an elementary factor times a polynomial in 1 / x. That is fitted on first use to an
integral against exp(-s * s), on which the trapezoid rule converges geometrically.
"""

from __future__ import annotations

from collections.abc import Callable
from math import cos, exp, factorial, fsum, gamma, inf, nan, pi, sin, sqrt

from c10.op.annotations import Tensor
from c10.op.declare import ALL_FORMS, OUT, TO_FLOAT, declarer, ops
from c10.op.elementwise.exp_log_pow import POSITIVE
from c10.op.pointwise import Pointwise

EULER = 0.5772156649015329
special = declarer(Pointwise, forms=OUT, promote=TO_FLOAT, group="wide", built_in=True)
FIT_POINTS = 40
_FITS: dict[tuple[object, int], list[float]] = {}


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


def _fit(f: Callable[[float, int], float], order: int, least: float) -> list[float]:
    """The coefficients of f(w, order) on (0, 1] in 2 w - 1, from its Chebyshev series."""
    n = FIT_POINTS
    cosines = [cos(pi * k / (2 * n)) for k in range(4 * n)]
    values = [f(cos(pi * (2 * j + 1) / (4 * n)) ** 2, order) for j in range(n)]
    found, power, before = [fsum(values) / n], [0.0, 1.0], [1.0]
    values, least = [value - found[0] for value in values], least * abs(found[0])
    for k in range(1, n):
        term = 2 / n * fsum(v * cosines[k * (2 * j + 1) % (4 * n)] for j, v in enumerate(values))
        found = [a + term * b for a, b in zip([*found, 0], power, strict=True)]
        if abs(term) < least:
            break
        pairs = zip([0, *power], [*before, 0, 0], strict=True)
        power, before = [2 * a - b for a, b in pairs], power
    return found


def _fitted(f: Callable[[float, int], float], order: int, w: Tensor) -> Tensor:
    """f(w, order), for a smooth function of a `w` from 0 to 1."""
    key = f, 2 * order + _is_double(w)
    if key not in _FITS:
        _FITS[key] = _fit(f, order, 1e-16 if _is_double(w) else 3e-8)
    return _polynomial(2 * w - 1, _FITS[key])


def _mean(slope: complex, order: int) -> complex:
    """The mean of (1 + slope s s) ** (order - 1/2), under s ** (2 order) exp(-s * s)."""
    squares = [(k / 4) ** 2 for k in range(27, -1, -1)]
    terms = ((2 * u) ** order * exp(-u) * (1 + slope * u) ** (order - 0.5) for u in squares)
    return (sum(terms) - (not order) / 2) / (2 * sqrt(pi))


def _k_factor(w: float, order: int) -> float:
    """K(x) exp(x) sqrt(x), at w = 2 / x."""
    return _mean(w / 4, order).real * sqrt(pi / 2)


def _hankel_p(w: float, order: int) -> float:
    """Hankel's P(x), at w = 16 / x**2."""
    return _mean(1j * sqrt(w) / 8, order).real


def _hankel_q(w: float, order: int) -> float:
    """x Q(x), at w = 16 / x**2."""
    return _mean(1j * sqrt(w) / 8, order).imag * 4 / sqrt(w)


def _modified_second_kind(x: Tensor, order: int, scaled: bool) -> Tensor:
    small = (x / 2).log() * _series(x, order, 1, 2) - _series(x, order, 1, 2, True) / 2
    small = ops.where(x == 0, inf, 1 / x + small if order else -small)
    large = _fitted(_k_factor, order, 2 / x) * x.rsqrt()
    if scaled:
        return ops.where(x <= 2, small * x.exp(), large)
    return ops.where(x <= 2, small, large * (-x).exp())


def _oscillating(x: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """J and Y for x > 4."""
    w = (4 / x).square()
    p, q = _fitted(_hankel_p, order, w), _fitted(_hankel_q, order, w) / x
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
    cube = x * x * x
    return _polynomial(cube, even) + x * _polynomial(cube, odd)


def _airy_factor(w: float, part: int) -> float:
    """The factor of exp(-phase), cos(phase) or sin(phase) in Ai, at w = (1.5 / |x|) ** 1.5.

    This is DLMF 9.5.7, a mean of cos(s ** 3 / (3 |x| ** 0.75)) under exp(-s * s). For a negative x
    the path is turned by pi / 12, which changes only the weights.
    """
    step, rate, terms = 0.15, sqrt(w) / 1.5**0.75 / 3, []
    for s in (k * step for k in range(46)):
        turned = 2 * exp(-s * s * sqrt(3) / 2) * (cos, sin)[part == 2](pi / 3 - s * s / 2)
        terms.append((turned if part else exp(-s * s)) * cos(rate * s**3))
    return (fsum(terms) - terms[0] / 2) * step / pi


@special
def special_airy_ai(input: Tensor) -> Tensor:
    """The Airy function Ai, for each element."""
    is_small = input.abs() <= 1.5
    size = input.abs().masked_fill(is_small | input.isinf(), 2)
    phase = size * size.sqrt() * (2 / 3)
    decaying, p, q = (_fitted(_airy_factor, part, sqrt(1.5) / phase) for part in range(3))
    large = ops.where(input > 0, decaying * (-phase).exp(), p * phase.cos() + q * phase.sin())
    large = ops.where(input.isinf() | (phase == inf), 0, large * size.sqrt().rsqrt())
    return ops.where(is_small, _airy_near_zero(input.where(is_small, 0)), large)
