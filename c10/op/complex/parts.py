"""Complex tensors from their parts, and the parts of complex tensors."""

from __future__ import annotations

from math import inf, pi

from c10._tensor import Tensor, install
from c10.guts.checks import check
from c10.op.annotations import Operand
from c10.op.declare import (
    ALL_FORMS,
    FLOATS,
    FUNCTION,
    METHOD,
    OUT,
    TO_FLOAT,
    composite,
    ops,
    pointwise,
)
from c10.op.pointwise import Rules
from c10.op.roles import Involution
from c10.op.transforms import LINEAR


@composite(forms=FUNCTION)
def real(input: Tensor) -> Tensor:
    """The real parts, as a view. Of a real tensor, the tensor itself."""
    return ops.view_as_real(input).select(-1, 0) if input.dtype.is_complex else input


@composite(forms=FUNCTION, sample=lambda make, n: (make(n, n) * (1 + 2j),))
def imag(input: Tensor) -> Tensor:
    """The imaginary parts of a complex tensor, as a view."""
    check(input.dtype.is_complex, "imag: expected a complex tensor, got one of {}", input.dtype)
    return ops.view_as_real(input).select(-1, 1)


def _set_real(tensor: Tensor, value: Operand) -> None:
    real(tensor)[...] = value


def _set_imag(tensor: Tensor, value: Operand) -> None:
    imag(tensor)[...] = value


install("real", property(real, _set_real))
install("imag", property(imag, _set_imag))


def _conjugate(input: Tensor) -> Tensor:
    return from_parts(input.real, -input.imag)


@pointwise(forms=0, derivative=lambda grad: grad.conj(), role=Involution(), complex=_conjugate)
def conj_forward(input: Tensor) -> Tensor:
    """The complex conjugate of each element."""
    return input


@composite
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, computed at once. Of a real tensor, the tensor itself."""
    return conj_forward(input) if input.dtype.is_complex else input


@composite(forms=ALL_FORMS)
def conj_physical(input: Tensor) -> Tensor:
    """`conj`, which also works in place and takes `out=`."""
    return conj(input)


@composite(aliases=("resolve_neg",))
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since no conjugation or negation is ever pending."""
    return input


@composite(aliases=("is_neg",))
def is_conj(input: Tensor) -> bool:
    """False, since no conjugation or negation is ever pending."""
    return False


@composite
def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix."""
    return input.mH


@pointwise(
    forms=0,
    accepts=FLOATS,
    rules=Rules.COMPLEX_RESULT,
    derivative={"real": lambda grad: grad.real, "imag": lambda grad: grad.imag},
    tangent=LINEAR,
)
def from_parts(real: Operand, imag: Operand) -> Tensor:
    """`complex`, for operands that may be numbers or differ in dtype."""
    return ops.view_as_complex(ops.stack(ops.broadcast_tensors(real, imag), -1))


@pointwise(forms=0, group="wide", accepts=FLOATS, rules=Rules.COMPLEX_RESULT)
def from_polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`polar`, for operands that may differ in dtype."""
    return from_parts(abs * angle.cos(), abs * angle.sin())


def _check_parts(op: str, first: Tensor, second: Tensor) -> None:
    fits = first.dtype is second.dtype is first.dtype.to_complex().to_real()
    message = "{}: expected two tensors of float32 or two of float64, got {} and {}"
    check(fits, message, op, first.dtype, second.dtype)


@composite(name="complex", forms=FUNCTION | OUT, casts_out=False)
def _complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers that have these real and imaginary parts."""
    _check_parts("complex", real, imag)
    return from_parts(real, imag)


@composite(forms=FUNCTION | OUT, casts_out=False, autocast="float32 on host")
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers that have these magnitudes and angles."""
    _check_parts("polar", abs, angle)
    return from_polar(abs, angle)


def _direction(input: Tensor) -> Tensor:
    size = input.abs()
    size = size.masked_fill(size == 0, inf)
    return from_parts(input.real / size, input.imag / size)


def _direction_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """The part of `grad` at a right angle to the result, over the input's magnitude."""
    size = input.abs()
    return (grad - grad.conj() * result.square()) / (2 * size.masked_fill(size == 0, inf))


@pointwise(forms=0, accepts=FLOATS, derivative=_direction_gradient, complex=_direction)
def direction(input: Tensor) -> Tensor:
    """Each element over its magnitude, or 0."""
    return input.sign()


def _turn(input: Tensor) -> Tensor:
    """The gradient of the angle: i z / |z|^2, and 0 at 0."""
    if not input.is_complex():
        return input.new_zeros(())
    return ops.where(input == 0, 0, 1j / ops.where(input == 0, 1, input).conj())


@pointwise(
    forms=FUNCTION | METHOD | OUT,
    group="wide",
    promote=TO_FLOAT,
    rules=Rules.REAL_RESULT,
    derivative=lambda grad, input: grad * _turn(input),
    tangent=lambda tangent, input: (tangent * _turn(input).conj()).real,
    complex=lambda input: ops.atan2(input.imag, input.real),
)
def angle(input: Tensor) -> Tensor:
    """The angle of each element from the positive real axis, from -pi to pi."""
    return ops.where(input.isnan(), input, (input < 0).to(input.dtype) * pi)


@composite
def isreal(input: Tensor) -> Tensor:
    """Whether each element has no imaginary part."""
    return input.imag == 0 if input.dtype.is_complex else ops.ones_like(input, dtype=bool)
