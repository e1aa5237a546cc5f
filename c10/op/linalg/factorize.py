"""Cholesky, LU and QR factorisations."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.op.annotations import Launch, Tensors
from c10.op.declare import CONSTANT, FUNCTION, METHOD, OUT
from c10.op.linalg import shape_rules as rules
from c10.op.linalg.batches import (
    LinAlgError,
    factorization,
    identity,
    linalg,
    system,
    toplevel,
)
from c10.op.roles import Decomposition
from c10.op.table import ops
from c10.op.transforms import ON_HOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _between(left: Tensor, middle: Tensor, right: Tensor, unit: bool) -> Tensor:
    """left^-T middle right^-T, for a lower `left`, perhaps of unit diagonal, and an upper one."""
    middle = ops.linalg_solve_triangular(left.mT, middle, upper=True, unitriangular=unit)
    return ops.linalg_solve_triangular(right.mT, middle, upper=False, left=False)


def _cholesky_gradient(grad: Tensor, result: Tensor, upper: bool) -> Tensor:
    lower, grad = (result.mH, grad.mH) if upper else (result, grad)
    inner = (lower.mH @ grad).tril()
    return _between(lower.conj(), (inner + inner.tril(-1).mH) / 2, lower.mT, False)


def _cholesky_tangent(tangent: Tensor, result: Tensor, upper: bool) -> Tensor:
    # dA = dL L^T + L dL^T, so L^-1 dA L^-T is the triangle L^-1 dL plus its transpose.
    lower = result.mH if upper else result
    inner = ops.linalg_solve_triangular(lower, tangent, upper=False)
    inner = ops.linalg_solve_triangular(lower.mH, inner, upper=True, left=False)
    moved = lower @ ((inner.tril() + inner.tril(-1)) / 2)
    return moved.mH if upper else moved


@factorization(
    derivative=_cholesky_gradient, raises=True, tangent=_cholesky_tangent, complex=ON_HOST,
)
def linalg_cholesky(input: Tensor, *, upper: bool = False) -> Launch:
    """The lower triangle L for which `L @ L.mH` is each positive-definite matrix; or `L.mH`."""
    return rules.cholesky_rule(input, upper)


@factorization(
    forms=0,
    derivative=lambda grad, result, upper: _cholesky_gradient(grad[0], result[0], upper),
    tangent=lambda tangent, result, upper: (_cholesky_tangent(tangent, result[0], upper), None),
    complex=ON_HOST,
)
def cholesky_ex(input: Tensor, upper: bool = False) -> Launch:
    """The factor, and for each matrix 0 or the order of the first minor that is not positive."""
    return rules.cholesky_ex_rule(input, upper)


@linalg(returns=("L", "info"), autocast="float32")
def linalg_cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> Tensors:
    """As `cholesky`, with 0 or the order of the first minor that is not positive."""
    factor, info = ops.cholesky_ex(input, upper)
    if check_errors and info.any():
        raise LinAlgError(
            f"linalg.cholesky_ex: expected positive-definite matrices, got failures {info.tolist()}"
        )
    return factor, info


@toplevel(autocast="float32")
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return ops.linalg_cholesky(input, upper=upper)


def _lu_gradient(grad: Tensors, result: Tensors) -> Tensor:
    factors, swaps, _ = result
    m, n = factors.shape[-2:]
    k = min(m, n)
    permutation, lower, upper = ops.lu_unpack(factors, swaps)
    of_lower, of_upper = grad[0][..., :k].tril(-1), grad[0][..., :k, :].triu()
    by_lower, by_upper = lower.mT @ of_lower, of_upper @ upper.mT
    square_lower, square_upper = lower[..., :k, :], upper[..., :k]
    # Outside the square part, U = L^-1 A for the extra columns, and L = A U^-1 for the extra rows.
    solve = ops.linalg_solve_triangular
    if n > m:
        by_lower = by_lower - of_upper[..., k:] @ upper[..., k:].mT
        by_upper = of_upper[..., :k] @ square_upper.mT
        rest = solve(lower.mT, of_upper[..., k:], upper=True, unitriangular=True)
    elif m > n:
        by_upper = by_upper - lower[..., k:, :].mT @ of_lower[..., k:, :]
        by_lower = square_lower.mT @ of_lower[..., :k, :]
        rest = solve(upper.mT, of_lower[..., k:, :], upper=False, left=False)
    found = _between(square_lower, by_lower.tril(-1) + by_upper.triu(), square_upper, True)
    return permutation @ (found if m == n else ops.cat([found, rest], -1 if n > m else -2))


@factorization(forms=0, derivative=_lu_gradient, raises=True, complex=ON_HOST, holomorphic=True)
def lu_factor_ex(input: Tensor, op: str | None = None) -> Launch:
    """L and U in one matrix, the row exchanges, and 0 or the position of the first zero pivot.

    A singular matrix raises in the name of `op`, unless that is None.
    """
    return rules.lu_factor_ex_rule(input, op)


@linalg(returns=("LU", "pivots", "info"))
def linalg_lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Tensors:
    """As `lu_factor`, with 0 or the position of the first zero pivot."""
    if not pivot:
        raise RuntimeError("linalg.lu_factor: expected pivot=True, got False")
    return ops.lu_factor_ex(A, "linalg.lu_factor" if check_errors else None)


def factored_system(make: Any, n: int) -> tuple:
    """A sample: a system's matrix, its LU factors and swaps, its right side, and `adjoint`."""
    a, b = system(make, n)
    return a, *lu_factor_ex(a)[:2], b, False


def _factors(make: Any, n: int) -> Tensors:
    return factored_system(make, n)[1:3]


@linalg(returns=("LU", "pivots"))
def linalg_lu_factor(A: Tensor, *, pivot: bool = True) -> Tensors:
    """L and U in one matrix, and for each row the row, from 1, that it was exchanged with."""
    return linalg_lu_factor_ex(A, pivot=pivot, check_errors=True)[:2]


@toplevel(
    forms=0, derivative=CONSTANT, sample=lambda make, n: (_factors(make, n)[1], n), raises=True
)
def pivots_to_permutation(pivots: Tensor, count: int) -> Tensor:
    """The order of `count` rows after each in turn is exchanged with its pivot, counted from 1."""
    rows = ops.arange(count, device=pivots.device)
    order = rows.expand(*pivots.shape[:-1], count).clone()
    for row, other in enumerate((pivots.long() - 1).unsqueeze(-1).unbind(-2)):
        moved = ops.where(rows == other, order[..., row : row + 1], order)
        order = ops.where(rows == row, order.gather(-1, other), moved)
    return order


def permutation_matrix(LU: Tensor, pivots: Tensor) -> Tensor:
    count = LU.size(-2)
    rows = ops.arange(count, device=LU.device)
    return (rows.unsqueeze(-1) == pivots_to_permutation(pivots, count).unsqueeze(-2)).to(LU.dtype)


@toplevel(forms=FUNCTION | OUT, returns=("P", "L", "U"), sample=_factors)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor) -> Tensors:
    """The permutation and the two triangles whose product is the matrix that was factored."""
    m, n = LU_data.shape[-2:]
    k = min(m, n)
    lower = LU_data[..., :k].tril(-1) + identity(LU_data, m, k)
    return permutation_matrix(LU_data, LU_pivots), lower, LU_data[..., :k, :].triu()


@linalg(returns=("P", "L", "U"))
def linalg_lu(A: Tensor, *, pivot: bool = True) -> Tensors:
    """A permutation, a unit lower triangle and an upper one whose product is each matrix."""
    return tuple(lu_unpack(*linalg_lu_factor_ex(A, pivot=pivot)[:2]))


@toplevel(forms=FUNCTION | METHOD, autocast="float32")
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Tensors:
    """`linalg.lu_factor`, or `linalg.lu_factor_ex` if `get_infos`."""
    return tuple(linalg_lu_factor_ex(A, pivot=pivot)[: 2 + get_infos])


def _square_qr(of_q: Tensor, of_r: Tensor, q: Tensor, r: Tensor) -> Tensor:
    inner = (of_r @ r.mH - q.mH @ of_q).triu()
    inner = inner + inner.triu(1).mH
    turned = of_q + q @ ((inner + inner.mH) / 2 if q.is_complex() else inner)
    return ops.linalg_solve_triangular(r.mH, turned, upper=False, left=False)


def _differentiable_shape(r: Tensor, mode: str) -> tuple[int, int]:
    rank, n = r.shape[-2:]
    if mode == "r" or rank > n:
        raise RuntimeError(f"linalg.qr: expected mode 'reduced' for a derivative, got {mode!r}")
    return rank, n


def _qr_tangent(tangent: Tensor, result: Tensors, mode: str) -> Tensors:
    # Q^H dA R^-1 is the antihermitian Q^H dQ plus the upper triangle dR R^-1, of real diagonal.
    (q, r), rank = result, _differentiable_shape(result[1], mode)[0]
    adjoint = q.mH
    scaled = ops.linalg_solve_triangular(r[..., :rank], tangent[..., :rank], upper=True, left=False)
    inner = adjoint @ scaled
    inner = inner + inner.mH
    upper = (inner.triu() + inner.triu(1)) / 2
    moved = scaled - q @ upper
    return moved, upper @ r if rank == r.shape[-1] else (adjoint @ (tangent - moved @ r)).triu()


def _qr_gradient(grad: Tensors, result: Tensors, mode: str) -> Tensor:
    (of_q, of_r), (q, r) = grad, result
    rank, n = _differentiable_shape(r, mode)
    if rank == n:
        return _square_qr(of_q, of_r, q, r)
    # The columns past the square part are only rotated by Q.
    of_q = of_q + q @ r[..., rank:] @ of_r[..., rank:].mH
    square = _square_qr(of_q, of_r[..., :rank], q, r[..., :rank])
    return ops.cat([square, q @ of_r[..., rank:]], -1)


@factorization(
    returns=("Q", "R"), derivative=_qr_gradient, kernel_parameters="out input",
    tangent=_qr_tangent, role=Decomposition(), complex=ON_HOST,
)
def linalg_qr(A: Tensor, mode: str = "reduced") -> Launch:
    """An orthogonal Q and an upper triangular R whose product is each matrix.

    Q is square if `mode` is "complete", and empty if it is "r".
    """
    return rules.qr_rule(A, mode)


@toplevel(returns=("Q", "R"), autocast="float32")
def qr(input: Tensor, some: bool = True) -> Tensors:
    """`linalg.qr`."""
    return tuple(ops.linalg_qr(input, "reduced" if some else "complete"))
