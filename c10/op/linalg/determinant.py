"""Determinants."""

from __future__ import annotations

import math

from c10._tensor import Tensor
from c10.guts.limits import finfo
from c10.op.annotations import Launch, Tensors
from c10.op.linalg import shape_rules as rules
from c10.op.linalg.batches import (
    as_factors,
    declare_older_name,
    factorization,
    identity,
    invertible,
    linalg,
    toplevel,
)
from c10.op.table import ops
from c10.op.transforms import DEFINITION, ON_HOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _det_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    return as_factors(grad) * ops.cofactors(A, result)


@factorization(
    derivative=_det_gradient, complex=ON_HOST, holomorphic=True,
    tangent=lambda tangent, A, result: (ops.cofactors(A, result) * tangent).sum((-2, -1)),
)  # fmt: skip
def linalg_det(A: Tensor) -> Launch:
    """The determinant of each matrix."""
    return rules.det_rule(A)


def _slogdet_gradient(grad: Tensors, A: Tensor, result: Tensors) -> Tensor:
    factors = grad[1]
    if A.is_complex():
        factors = ops.from_parts(factors, (grad[0] * result[0].conj()).imag)
    return as_factors(factors) * ops.solve_forward(A, None, None).mH


def _slogdet_tangent(tangent: Tensor, A: Tensor, result: Tensors) -> Tensors:
    trace = (ops.solve_forward(A, None, None).mT * tangent).sum((-2, -1))
    if A.is_complex():
        return result[0] * (trace - trace.real), trace.real
    return ops.zeros_like(trace), trace


@factorization(
    returns=("sign", "logabsdet"), derivative=_slogdet_gradient, tangent=_slogdet_tangent,
    complex=ON_HOST,
)  # fmt: skip
def linalg_slogdet(A: Tensor) -> Launch:
    """The sign of each determinant, and the logarithm of its size."""
    return rules.slogdet_rule(A)


def _products_of_the_rest(values: Tensor) -> Tensor:
    """Element (i, j) is the product of all the values but i and j, found without dividing."""
    count = values.shape[-1]
    rows = ops.where(identity(values, count, count) == 1, 1, values.unsqueeze(-2))
    one = ops.ones_like(rows[..., :1])
    before = ops.cat((one, rows[..., :-1]), -1).cumprod(-1)
    return before * ops.cat((rows[..., 1:], one), -1).flip(-1).cumprod(-1).flip(-1)


def _gradient_by_svd(grad: Tensor, input: Tensor) -> Tensor:
    """The cofactors of U S Vh are +-U C Vh, where those of a diagonal matrix, C, are plain."""
    u, values, vh = ops.linalg_svd(input)
    turned, rest = u.mH @ grad @ vh.mH, _products_of_the_rest(values)
    diagonal = (rest * turned.diagonal(0, -2, -1).unsqueeze(-2)).sum(-1)
    sign = linalg_det(u @ vh) if input.is_complex() else linalg_det((u @ vh).detach()).sign()
    return as_factors(sign) * (u.conj() @ (diagonal.diag_embed() - rest * turned.mT) @ vh.conj())


def _cofactors_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    count = input.shape[-1]
    if not count:
        return grad
    # The formula with the inverse loses a digit for each of the condition number. That with the
    # SVD has no derivative where singular values repeat. Each gets a harmless matrix when unused.
    values = ops.linalg_svdvals(input.detach().nan_to_num(0, 0, 0))
    is_singular = as_factors(values[..., -1] <= values[..., 0] * finfo(input.dtype).eps ** 0.25)
    harmless = ops.arange(1, count + 1, dtype=values.dtype, device=input.device)
    harmless = (harmless / count).diag_embed()
    inverse = ops.solve_forward(ops.where(is_singular, harmless, input), None, None).mT
    regular = as_factors((grad * inverse).sum((-2, -1))) * result - inverse @ grad.mT @ result
    singular = _gradient_by_svd(grad, ops.where(is_singular, input, harmless))
    return ops.where(is_singular, singular, regular)


def _with_determinant(make: Any, n: int) -> Tensors:
    a = invertible(make, n)[0]
    a = a / a[0, 0]
    return a, ops.linalg_det(a)


@linalg(
    forms=0, derivative=_cofactors_gradient, sample=_with_determinant,
    complex=DEFINITION, holomorphic=True,
)
def cofactors(input: Tensor, det: Tensor) -> Tensor:
    """The matrix of cofactors, which is the determinant's gradient even where `det` is 0."""
    permutation, lower, upper = ops.linalg_lu(input)
    # det(A) A^-T is a polynomial in the pivots, so one that is zero may as well be nearly zero.
    pivots = upper.diagonal(0, -2, -1)
    size = input.abs().sum((-2, -1)).unsqueeze(-1)
    tiny = finfo(input.dtype).eps * size.masked_fill(size == 0, 1e-10)
    upper = upper + ops.where(pivots == 0, tiny, 0).diag_embed()
    # The determinant may be out of range though the cofactors are not, so scale it to about 1.
    scale = upper.diagonal(0, -2, -1).detach().abs().log2().mean(-1).round().exp2()
    upper = upper / as_factors(scale)
    inverse = ops.linalg_solve_triangular(lower, permutation.mT, upper=False)
    inverse = ops.linalg_solve_triangular(upper, inverse, upper=True)
    determinant = ops.linalg_det(permutation) * upper.diagonal(0, -2, -1).prod(-1)
    return as_factors(determinant * scale ** (input.shape[-1] - 1)) * inverse.mT


@toplevel
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN where it is negative."""
    sign, size = ops.linalg_slogdet(input)
    if input.is_complex():
        return size + sign.log()
    return size + ops.zeros_like(size).masked_fill(sign < 0, math.nan)


declare_older_name("det", linalg_det)
declare_older_name("slogdet", linalg_slogdet)
