"""Powers and the exponential of a matrix."""

from __future__ import annotations

import math

from c10.guts.dtype import promote_types
from c10.guts.limits import finfo
from c10.op.annotations import Tensor
from c10.op.create.random import FLOAT32, widest_float
from c10.op.declare import FUNCTION, METHOD, ops
from c10.op.linalg.batches import as_factors, identity, invertible, linalg, toplevel
from c10.op.linalg.shape_rules import check_matrices
from c10.op.transforms import DEFINITION, leading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@linalg(sample=lambda make, n: (*invertible(make, n), 3))
def linalg_matrix_power(input: Tensor, n: int) -> Tensor:
    """Each matrix to an integer power."""
    check_matrices(input, "linalg.matrix_power", True, False)
    if n in (0, 1):
        return input.clone() if n else input.tril(-1).triu() + identity(input)
    square, n = input if n > 0 else ops.linalg_inv(input), abs(n)
    power: Any = None
    while True:
        if n & 1:
            power = square if power is None else power @ square
        if not (n := n >> 1):
            return power
        square = square @ square


@toplevel(sample=linalg_matrix_power.sample)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`."""
    return linalg_matrix_power(input, n)


def _exp_gradient(grad: Tensor, input: Tensor) -> Tensor:
    """The corner of the exponential of [[A^T, G], [0, A^T]]."""
    n = input.shape[-1]
    # The answer is linear in G, and a large G would only cost accuracy.
    size = as_factors(grad.detach().abs().sum((-2, -1))).clamp(min=finfo(grad.dtype).tiny)
    top = ops.cat([input.mT, grad / size], -1)
    bottom = ops.cat([ops.zeros_like(input), input.mT], -1)
    return ops.matrix_exp(ops.cat([top, bottom], -2))[..., :n, n:] * size


_SERIES = [[1 / math.factorial(4 * row + i) for i in range(4)] for row in range(5)]


def _log_norms(a: Tensor) -> Tensor:
    """The binary logarithm of each matrix's 1-norm, or 0 if an element is not finite."""
    return a.abs().sum(-2, True).amax(-1, True).log2().nan_to_num(0, 0)


@toplevel(
    forms=FUNCTION | METHOD,
    derivative=_exp_gradient,
    batch=leading,
    sample=lambda make, n: (make(4, 4),),
    complex=DEFINITION, holomorphic=True,
)
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix."""
    check_matrices(input, "matrix_exp", True, False)
    if not input.dtype.is_differentiable:
        raise RuntimeError(f"matrix_exp: expected a floating dtype, got {input.dtype}")
    return exponential(input, None)


def exponential(input: Tensor, squarings: int | None) -> Tensor:
    """Given a number of `squarings`, it reads no data, and a matrix that needs more gives NaN."""
    if not input.numel() or input.shape[-1] == 1:
        return input.exp()
    # Halve each matrix to a norm of at most 1, where 20 terms of the series are exact in float64
    # and 12 in float32, and square the sum back. Small matrices can afford float64.
    single = input.dtype.to_real().itemsize < 8 and input.shape[-1] > 32
    a = input.to(promote_types(input.dtype, FLOAT32 if single else widest_float(input)))
    halvings = _log_norms(a).ceil().clamp(min=0)
    a = a * (-halvings).exp2()
    square = a @ a
    cube, fourth = square @ a, square @ square
    # ||A^3||^(1/3) and ||A^4||^(1/4) bound the series' tail too (Al-Mohy and Higham, 2009).
    spare = -ops.maximum(_log_norms(cube) / 3, _log_norms(fourth) / 4)
    spare = ops.minimum(spare.floor().clamp(0, 8), halvings)
    halvings, factor = halvings - spare, spare.exp2()
    # Horner's rule in the fourth power, over sums of four terms (Paterson and Stockmeyer).
    powers = ops.stack([identity(a).expand_as(a), a * factor, square * factor**2, cube * factor**3])
    weights = a.new_tensor(_SERIES[: 3 if single else 5])
    total, *sums = (weights @ powers.view(4, -1)).view(-1, *a.shape).unbind()[::-1]
    fourth = fourth * factor**4
    for terms in sums:
        total = terms + fourth @ total
    if squarings:
        total = total.masked_fill(ops.assert_within(halvings, 0.0, squarings) > squarings, math.nan)
    for step in range(squarings or int(halvings.max())):
        total = ops.where(halvings > step, total @ total, total)
    return total.to(input.dtype)
