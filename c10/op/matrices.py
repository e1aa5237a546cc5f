"""Solving, inverting and ranking matrices, in terms of the factorisations."""

from __future__ import annotations

import math

from c10.guts.limits import finfo
from c10.op import matrix_calculus as calculus
from c10.op.annotations import Operand, Tensor, Tensors
from c10.op.declare import CONSTANT, FUNCTION, LINALG, METHOD, OUT, composite, declarer, ops
from c10.op.dispatch import Op
from c10.op.factorization import (
    LinAlgError,
    check_matrices,
    factored_system,
    invertible,
    is_vectors_for,
    solved,
    system,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

linalg = declarer(Op, forms=LINALG | OUT, group="wide", sample=invertible)
toplevel = declarer(Op, forms=FUNCTION | METHOD | OUT, group="wide", sample=invertible)


def identity(like: Tensor, rows: int | None = None, columns: int | None = None) -> Tensor:
    rows = like.shape[-1] if rows is None else rows
    return ops.eye(rows, columns, dtype=like.dtype, device=like.device)


# Ops that keep a factorisation for their derivative


@linalg(forms=0, derivative=calculus.FACTORED, sample=factored_system)
def solve_factored(a: Tensor, factors: Tensor, swaps: Tensor, b: Tensor, adjoint: bool) -> Tensor:
    """`a^-1 b`, or `a^-T b`. A kernel may use the results of `lu_with_info(a)`."""
    return ops.solve_general(a.mT if adjoint else a, b, None)


def _decomposed(make: Any, n: int) -> Tensors:
    (a,) = invertible(make, n)
    return a, *ops.linalg_svd(a)


@linalg(forms=0, derivative=calculus.SPECTRUM, sample=_decomposed)
def spectrum(input: Tensor, left: Tensor, values: Tensor, right: Tensor) -> Tensor:
    """The values in `input = left @ diag(values) @ right`, whose derivative is one product."""
    return values.clone()


spectrum.over_matrices = True
ops.linalg_svdvals.define(lambda input: spectrum(input, *ops.linalg_svd(input, False)))


@ops.linalg_eigvalsh.define
def _(input: Tensor) -> Tensor:
    values, vectors = ops.linalg_eigh(input)
    return spectrum(input, vectors, values, vectors.mT)


# The forms that report failure in `info` and don't raise


@linalg(returns=("L", "info"))
def linalg_cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> Tensors:
    """As `cholesky`, with 0 or the order of the first minor that is not positive."""
    factor, info = ops.cholesky_with_info(input, upper)
    if check_errors and info.any():
        raise LinAlgError(
            f"linalg.cholesky_ex: expected positive-definite matrices, got failures {info.tolist()}"
        )
    return factor, info


@linalg(returns=("LU", "pivots", "info"))
def linalg_lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Tensors:
    """As `lu_factor`, with 0 or the position of the first zero pivot."""
    if not pivot:
        raise RuntimeError("linalg.lu_factor: expected pivot=True, got False")
    return ops.lu_with_info(A, "linalg.lu_factor" if check_errors else None)


@linalg(returns=("inverse", "info"))
def linalg_inv_ex(A: Tensor, *, check_errors: bool = False) -> Tensors:
    """As `inv`, with 0 or the position of the first zero pivot."""
    inverse = ops.solve_general(A, None, "linalg.inv_ex" if check_errors else None)
    return inverse, ops.lu_with_info(A.detach())[2]


@linalg(returns=("result", "info"), sample=system)
def linalg_solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> Tensors:
    """As `solve`, with 0 or the position of the first zero pivot."""
    factored = ops.lu_with_info(A.detach(), "linalg.solve_ex" if check_errors else None)
    return solved(A, B, left, None, factored), factored[2]


# LU and Cholesky factors


def _factors(make: Any, n: int) -> Tensors:
    return factored_system(make, n)[1:3]


def _factors_and_columns(make: Any, n: int) -> tuple[Tensor, ...]:
    return factored_system(make, n)[1:4]


@linalg(returns=("LU", "pivots"))
def linalg_lu_factor(A: Tensor, *, pivot: bool = True) -> Tensors:
    """L and U in one matrix, and for each row the row, from 1, that it was exchanged with."""
    return linalg_lu_factor_ex(A, pivot=pivot, check_errors=True)[:2]


@toplevel(forms=0, derivative=CONSTANT, sample=lambda make, n: (_factors(make, n)[1], n))
def exchanged_rows(pivots: Tensor, count: int) -> Tensor:
    """The order of `count` rows after each in turn is exchanged with its pivot, counted from 1."""
    rows = ops.arange(count, device=pivots.device)
    order = rows.expand(*pivots.shape[:-1], count).clone()
    for row, other in enumerate((pivots.long() - 1).unsqueeze(-1).unbind(-2)):
        moved = ops.where(rows == other, order[..., row : row + 1], order)
        order = ops.where(rows == row, order.gather(-1, other), moved)
    return order


def _permutation(LU: Tensor, pivots: Tensor) -> Tensor:
    count = LU.size(-2)
    rows = ops.arange(count, device=LU.device)
    return (rows.unsqueeze(-1) == exchanged_rows(pivots, count).unsqueeze(-2)).to(LU.dtype)


@toplevel(forms=FUNCTION | OUT, returns=("P", "L", "U"), sample=_factors)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor) -> Tensors:
    """The permutation and the two triangles whose product is the matrix that was factored."""
    m, n = LU_data.shape[-2:]
    k = min(m, n)
    lower = LU_data[..., :k].tril(-1) + identity(LU_data, m, k)
    return _permutation(LU_data, LU_pivots), lower, LU_data[..., :k, :].triu()


@linalg(returns=("P", "L", "U"))
def linalg_lu(A: Tensor, *, pivot: bool = True) -> Tensors:
    """A permutation, a unit lower triangle and an upper one whose product is each matrix."""
    return tuple(lu_unpack(*linalg_lu_factor_ex(A, pivot=pivot)[:2]))


@linalg(sample=_factors_and_columns)
def linalg_lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve` with a matrix that `lu_factor` has factored, or with its transpose."""
    if left:
        return ops.solve_by_lu(LU, pivots, B, adjoint)
    return ops.solve_by_lu(LU, pivots, B.mT, not adjoint).mT


@ops.solve_by_lu.define
def _(LU: Tensor, pivots: Tensor, B: Tensor, adjoint: bool) -> Tensor:
    permutation, solve = _permutation(LU, pivots), ops.linalg_solve_triangular
    if adjoint:
        halfway = solve(LU.mT, B, upper=False)
        return permutation @ solve(LU.mT, halfway, upper=True, unitriangular=True)
    return solve(LU, solve(LU, permutation.mT @ B, upper=False, unitriangular=True), upper=True)


def _cholesky_solve_gradients(grad: Tensor, input2: Tensor, upper: bool, result: Tensor) -> Tensors:
    of_b = cholesky_solve(grad, input2, upper)
    of_matrix = of_b @ result.mT
    of_matrix = -(of_matrix + of_matrix.mT)
    return of_b, input2 @ of_matrix if upper else of_matrix @ input2


@toplevel(
    derivative={("input", "input2"): _cholesky_solve_gradients},
    sample=lambda make, n: system(make, n)[::-1],
)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve for the right side `input`, given the matrix's Cholesky factor."""
    lower = input2.mT if upper else input2
    halfway = ops.linalg_solve_triangular(lower, input, upper=False)
    return ops.linalg_solve_triangular(lower.mT, halfway, upper=True)


@toplevel
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor."""
    return cholesky_solve(identity(input), input, upper)


def _with_determinant(make: Any, n: int) -> Tensors:
    a = invertible(make, n)[0]
    a = a / a[0, 0]
    return a, ops.linalg_det(a)


@linalg(forms=0, derivative=calculus.cofactors, sample=_with_determinant)
def cofactors(input: Tensor, det: Tensor) -> Tensor:
    """The derivative of the determinant, which a singular matrix has too. A kernel may use det."""
    permutation, lower, upper = linalg_lu(input)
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


# Rank and least squares


def _cutoff(values: Tensor, matrices: Tensor, atol: Operand | None, rtol: Operand | None) -> Tensor:
    """The size up to which each matrix's singular values count as zero."""
    atol = (
        values.new_zeros(()) if atol is None else ops.as_tensor(atol, values.dtype, values.device)
    )
    if rtol is None:
        rtol = (atol <= 0).to(values.dtype) * (finfo(values.dtype).eps * max(matrices.shape[-2:]))
    largest = values.amax(-1) if values.shape[-1] else values.sum(-1)
    return ops.maximum(atol, largest * rtol).unsqueeze(-1)


@linalg(derivative=CONSTANT)
def linalg_matrix_rank(
    input: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """How many singular values exceed both `atol` and `rtol` times the largest."""
    atol, rtol = (atol, rtol) if tol is None else (tol, 0.0)
    values = ops.linalg_eigvalsh(input).abs() if hermitian else ops.linalg_svdvals(input)
    return (values > _cutoff(values, input, atol, rtol)).sum(-1)


@linalg(derivative=calculus.pseudo_inverse)
def linalg_pinv(
    input: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The Moore-Penrose inverse, with small singular values taken as zero as in `matrix_rank`."""
    check_matrices(input, "linalg.pinv", hermitian)
    if not input.numel():
        return input.mT.clone()
    if hermitian:
        values, u = ops.linalg_eigh(input)
        vh = u.mT
    else:
        u, values, vh = ops.linalg_svd(input, False)
    kept = values.abs() > _cutoff(values.abs(), input, atol, rtol if rcond is None else rcond)
    return (vh.mT * ops.where(kept, 1 / values, 0).unsqueeze(-2)) @ u.mT


@ops.least_squares.define
def _by_pseudo_inverse(a: Tensor, b: Tensor, rcond: float) -> Tensors:
    inverse = linalg_pinv(a, rcond)
    # The inverse times the matrix is a projection, whose trace is its rank.
    return inverse @ b, (inverse.mT * a).sum((-2, -1)).round().long()


@linalg(returns=("solution", "residuals", "rank", "singular_values"), sample=system)
def linalg_lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Tensors:
    """The least X that minimises the norm of `input @ X - b`. The matrix may lack full rank.

    `driver` only chooses which of the other results are filled, as LAPACK's would.
    """
    driver = (driver or "gelsy").lower()
    check_matrices(input, "linalg.lstsq", False)
    vectors = is_vectors_for(b, input)
    columns = b.unsqueeze(-1) if vectors else b
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: expected gels, gelsy, gelsd or gelss, got {driver!r}")
    if columns.ndim != input.ndim or columns.shape[-2] != input.shape[-2]:
        raise RuntimeError(
            f"linalg.lstsq: expected shapes that fit, got {input.shape} and {b.shape}"
        )
    m, n = input.shape[-2:]
    if rcond is None or rcond < 0:
        rcond = finfo(input.dtype).eps * max(m, n)
    if input.numel() and b.numel() and input.shape[:-2] == columns.shape[:-2]:
        solution, rank = ops.least_squares(input, columns, rcond)
    else:
        solution, rank = _by_pseudo_inverse(input, columns, rcond)
    nothing = residuals = input.new_empty(0)
    rank = nothing.long() if driver == "gels" else rank
    if m > n and driver != "gelsy" and (driver == "gels" or (rank == n).all()):
        residuals = (input @ solution - columns).square().sum(-2)
    values = ops.linalg_svdvals(input.detach()) if driver in ("gelsd", "gelss") else nothing.clone()
    return solution.squeeze(-1) if vectors else solution, residuals, rank, values


# PyTorch's older names


def _declare_older_name(name: str, op: Op) -> None:
    def older(input: Tensor) -> Any:
        return op(input)

    composite(
        older,
        name=name,
        doc=op.__doc__,
        forms=FUNCTION | METHOD | OUT,
        group="wide",
        sample=invertible,
    )


_declare_older_name("inverse", ops.linalg_inv)
_declare_older_name("det", ops.linalg_det)
_declare_older_name("slogdet", ops.linalg_slogdet)


@toplevel
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return ops.linalg_cholesky(input, upper=upper)


@toplevel
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return linalg_pinv(input, rcond)


@toplevel(returns=("U", "S", "V"))
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Tensors:
    """`linalg.svd`, reduced by default, and with V rather than its transpose."""
    u, values, vh = ops.linalg_svd(input, not (some and compute_uv))
    return (u, values, vh.mT) if compute_uv else (ops.zeros_like(u), values, ops.zeros_like(vh))


@toplevel(returns=("Q", "R"))
def qr(input: Tensor, some: bool = True) -> Tensors:
    """`linalg.qr`."""
    return tuple(ops.linalg_qr(input, "reduced" if some else "complete"))


@toplevel(forms=FUNCTION | METHOD)
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> Tensors:
    """`linalg.lu_factor`, or `linalg.lu_factor_ex` if `get_infos`."""
    return tuple(linalg_lu_factor_ex(A, pivot=pivot)[: 2 + get_infos])


@toplevel(sample=lambda make, n: (call := _factors_and_columns(make, n))[2:] + call[:2])
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right side first."""
    return linalg_lu_solve(LU_data, LU_pivots, input)


@toplevel(returns=("solution", "cloned_coefficient"), sample=cholesky_solve.sample)
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Tensors:
    """`linalg.solve_triangular`, with the right side first."""
    matrix = A.mT if transpose else A
    options = {"upper": upper != transpose, "unitriangular": unitriangular}
    return ops.linalg_solve_triangular(matrix, input, **options), A.clone()
