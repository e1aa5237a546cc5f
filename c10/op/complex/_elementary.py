"""Pointwise ops on complex tensors, over their real and imaginary parts.

Each function is the definition of the op of its name, for operands of one complex dtype. The
inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987), so the sign
of a zero chooses the side of a cut.
"""

from __future__ import annotations

from math import inf, pi
from math import log as real_log

from c10._tensor import Tensor
from c10.op.table import ops

from_parts, where = ops.from_parts, ops.where


def _parts(z: Tensor) -> tuple[Tensor, ...]:
    return ops.view_as_real(z).unbind(-1)


def _swapped(z: Tensor) -> Tensor:
    """i conj(z), which turns each odd hyperbolic function into its circular one."""
    return from_parts(*_parts(z)[::-1])


def _times(factor: Tensor, other: Tensor) -> Tensor:
    """The product, where a `factor` of zero wins over an `other` that has overflowed."""
    return factor * where((factor == 0) & other.isinf(), other.sign(), other)


def mul(input: Tensor, other: Tensor) -> Tensor:
    (a, b), (c, d) = _parts(input), _parts(other)
    return from_parts(a * c - b * d, a * d + b * c)


def div(input: Tensor, other: Tensor) -> Tensor:
    # Smith's method: dividing through by the larger part of the divisor avoids overflow.
    (a, b), (c, d) = _parts(input), _parts(other)
    upright = c.abs() >= d.abs()
    a, b, c, d = (where(upright, *pair) for pair in ((a, b), (b, -a), (c, d), (d, -c)))
    ratio = d / c.masked_fill(c == 0, 1)
    # Near the top of the range the sums below would still overflow, so their terms are halved.
    is_huge = a.abs() + b.abs() + c.abs() > (1e307 if c.element_size() == 8 else 1e38)
    is_halved = is_huge & (c.abs() > 0.25)
    a, b, c, d = (where(is_halved, part / 2, part) for part in (a, b, c, d))
    size = c + d * ratio
    return from_parts((a + b * ratio) / size, (b - a * ratio) / size)


def abs(input: Tensor) -> Tensor:
    # Unlike hypot, the norm has a gradient at 0.
    size = ops.linalg_vector_norm(ops.view_as_real(input), 2, -1)
    return size.masked_fill(isinf(input), inf)


def eq(input: Tensor, other: Tensor) -> Tensor:
    return (input.real == other.real) & (input.imag == other.imag)


def isinf(input: Tensor) -> Tensor:
    return input.real.isinf() | input.imag.isinf()


def isfinite(input: Tensor) -> Tensor:
    return input.real.isfinite() & input.imag.isfinite()


def nan_to_num(input: Tensor, nan: float, posinf: float, neginf: float) -> Tensor:
    return from_parts(*(part.nan_to_num(nan, posinf, neginf) for part in _parts(input)))


def exp(input: Tensor) -> Tensor:
    x, y = _parts(input)
    size = x.exp()
    return from_parts(size * y.cos(), _times(y.sin(), size))


def exp2(input: Tensor) -> Tensor:
    x, y = _parts(input)
    size, angle = x.exp2(), y * real_log(2)
    return from_parts(size * angle.cos(), _times(angle.sin(), size))


def expm1(input: Tensor) -> Tensor:
    x, y = _parts(input)
    return from_parts(x.expm1() * y.cos() - 2 * (y / 2).sin().square(), _times(y.sin(), x.exp()))


def log(input: Tensor) -> Tensor:
    x, y = _parts(input)
    size = ops.hypot(x, y)
    long, short = ops.maximum(x.abs(), y.abs()), ops.minimum(x.abs(), y.abs())
    near_one = ((long - 1) * (long + 1) + short * short).log1p() / 2
    return from_parts(where((size - 1).abs() < 0.25, near_one, size.log()), ops.atan2(y, x))


def log1p(input: Tensor) -> Tensor:
    x, y = _parts(input)
    near_zero = (x * (2 + x) + y * y).log1p() / 2
    size = where(ops.hypot(x, y) < 0.5, near_zero, ops.hypot(1 + x, y).log())
    return from_parts(size, ops.atan2(y, 1 + x))


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    first = input.real > other.real
    high, low = where(first, input, other), where(first, other, input)
    gap = where((high.real == low.real) & high.real.isinf(), 0, low - high)  # inf - inf is NaN
    return high + gap.exp().log1p()


def sqrt(input: Tensor) -> Tensor:
    x, y = _parts(input)
    long = where(y.isinf(), inf, (x.abs() / 2 + ops.hypot(x, y) / 2).sqrt())
    short = where(y.isinf(), inf, y.abs() / (2 * long.masked_fill(long == 0, 1)))
    real = where(x < 0, short, long)
    return from_parts(real, where(x < 0, long, short).copysign(y))


def pow(input: Tensor, exponent: Tensor) -> Tensor:
    power = (exponent * input.log()).exp()
    return where(exponent == 0, 1, where((input == 0) & (exponent.real > 0), 0, power))


def sigmoid(input: Tensor) -> Tensor:
    is_left = input.real < 0
    small = where(is_left, input, -input).exp()
    return where(is_left, small, 1) / (1 + small)


def sinh(input: Tensor) -> Tensor:
    x, y = _parts(input)
    return from_parts(x.sinh() * y.cos(), _times(y.sin(), x.cosh()))


def cosh(input: Tensor) -> Tensor:
    x, y = _parts(input)
    return from_parts(x.cosh() * y.cos(), _times(y.sin(), x.sinh()))


def tanh(input: Tensor) -> Tensor:
    x, y = _parts(input)
    t, u = x.tanh(), y.tan()
    size = 1 + (t * u).square()
    return from_parts(t * (1 + u * u) / size, u / x.cosh().square() / size)


def sin(input: Tensor) -> Tensor:
    return _swapped(_swapped(input).sinh())


def cos(input: Tensor) -> Tensor:
    return _swapped(input).cosh().conj()


def tan(input: Tensor) -> Tensor:
    return _swapped(_swapped(input).tanh())


def _roots(z: Tensor) -> tuple[Tensor, ...]:
    """The parts of sqrt(1 - z) and then those of sqrt(1 + z)."""
    x, y = _parts(z)
    return *_parts(from_parts(1 - x, -y).sqrt()), *_parts(from_parts(1 + x, y).sqrt())


# Where a part is infinite or NaN, the inverse functions have the values of C99's annex G.


def asin(input: Tensor) -> Tensor:
    (a, b, c, d), (x, y), is_far = _roots(input), _parts(input), isinf(input)
    angle = ops.atan2(x, where(is_far, y.abs(), a * c - b * d))
    return from_parts(where(x == 0, x, angle), _unless_far(is_far, (a * d - b * c).asinh(), y))


def acos(input: Tensor) -> Tensor:
    (a, b, c, d), (x, y), is_far = _roots(input), _parts(input), isinf(input)
    angle = where(is_far, ops.atan2(y.abs(), x), 2 * ops.atan2(a, c)).masked_fill(x == 0, pi / 2)
    return from_parts(angle, _unless_far(is_far, (b * c - a * d).asinh(), -y))


def _unless_far(is_far: Tensor, value: Tensor, sign: Tensor) -> Tensor:
    return where(is_far, ops.full_like(sign, inf).copysign(sign), value)


def asinh(input: Tensor) -> Tensor:
    return _swapped(_swapped(input).asin())


def acosh(input: Tensor) -> Tensor:
    angle, size = _parts(input.acos())
    return from_parts(size.abs(), angle.copysign(input.imag))


def atanh(input: Tensor) -> Tensor:
    (x, y), is_far = _parts(input), isinf(input)
    size, angle = (part / 2 for part in _parts(input.log1p() - (-input).log1p()))
    angle = where(is_far & ~y.isnan(), ops.full_like(y, pi / 2).copysign(y), angle)
    return from_parts(where(is_far | (x == 0), ops.zeros_like(x).copysign(x), size), angle)


def atan(input: Tensor) -> Tensor:
    return _swapped(_swapped(input).atanh())


def ldexp(input: Tensor, other: Tensor) -> Tensor:
    scaled = from_parts(*(part.ldexp(other.real) for part in _parts(input)))
    return scaled * (other - other.real).exp2()
