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
    invertible,
    linalg,
    toplevel,
)
from c10.op.table import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _det_gradient(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    return as_factors(grad) * ops.cofactors(A, result)


@factorization(derivative=_det_gradient)
def linalg_det(A: Tensor) -> Launch:
    """The determinant of each matrix."""
    return rules.det_rule(A)


def _slogdet_gradient(grad: Tensors, A: Tensor) -> Tensor:
    return as_factors(grad[1]) * ops.solve_forward(A, None, None).mT


@factorization(returns=("sign", "logabsdet"), derivative=_slogdet_gradient)
def linalg_slogdet(A: Tensor) -> Launch:
    """The sign of each determinant, and the logarithm of its size."""
    return rules.slogdet_rule(A)


def _cofactors_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    inverse = ops.solve_forward(input, None, None).mT
    return as_factors((grad * inverse).sum((-2, -1))) * result - inverse @ grad.mT @ result


def _with_determinant(make: Any, n: int) -> Tensors:
    a = invertible(make, n)[0]
    a = a / a[0, 0]
    return a, ops.linalg_det(a)


@linalg(forms=0, derivative=_cofactors_gradient, sample=_with_determinant)
def cofactors(input: Tensor, det: Tensor) -> Tensor:
    """The derivative of the determinant, which a singular matrix has too. A kernel may use det."""
    permutation, lower, upper = ops.linalg_lu(input)
    # det(A) A^-T is a polynomial in the pivots, so one that is zero may as well be nearly zero.
    pivots = upper.diagonal(0, -2, -1)
    tiny = finfo(input.dtype).eps * input.abs().sum((-2, -1)).unsqueeze(-1).clamp(min=1e-10)
    upper = upper + ops.where(pivots == 0, tiny, 0).diag_embed()
    inverse = ops.linalg_solve_triangular(lower, permutation.mT, upper=False)
    inverse = ops.linalg_solve_triangular(upper, inverse, upper=True)
    determinant = ops.linalg_det(permutation) * upper.diagonal(0, -2, -1).prod(-1)
    return determinant[..., None, None] * inverse.mT


@toplevel
def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN where it is negative."""
    sign, size = ops.linalg_slogdet(input)
    return size + ops.zeros_like(size).masked_fill(sign < 0, math.nan)


declare_older_name("det", linalg_det)
declare_older_name("slogdet", linalg_slogdet)
