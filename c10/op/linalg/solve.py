"""Linear systems, inverses, least squares and rank."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.guts.limits import finfo
from c10.op.annotations import Launch, Operand, Tensors
from c10.op.declare import CONSTANT, LINALG, OUT, composite
from c10.op.linalg import shape_rules as rules
from c10.op.linalg.batches import (
    Gradients,
    declare_older_name,
    factorization,
    identity,
    invertible,
    linalg,
    system,
    toplevel,
)
from c10.op.linalg.factorize import factored_system, permutation_matrix
from c10.op.linalg.shape_rules import check_matrices, common_batch, is_vectors_for, solved
from c10.op.table import ops
from c10.op.transforms import DEFINITION, ON_HOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _solve_gradients(
    grad: Tensor, a: Tensor, b_shape: object, result: Tensor, needs: tuple[bool, bool]
) -> Gradients:
    of_b = result.mT @ grad if b_shape is None else ops.solve_forward(a.mT, grad, None)
    return -of_b @ result.mT if needs[0] else None, of_b


def _shortfall(a_tangent: Tensor | None, b_tangent: Tensor | None, x: Tensor) -> Any:
    """dB - dA X, which is A dX where A X = B."""
    if a_tangent is None:
        return b_tangent
    return -(a_tangent @ x) if b_tangent is None else b_tangent - a_tangent @ x


def _solve_tangent(
    a: Tensor, b: Tensor | None, a_tangent: Tensor | None, b_tangent: Tensor | None, result: Tensor
) -> Tensor:
    shortfall = _shortfall(a_tangent, b_tangent, result)
    return result @ shortfall if b is None else ops.solve_forward(a, shortfall, None)


@factorization(
    forms=0,
    derivative={("a", "b"): _solve_gradients},
    tangent=_solve_tangent,
    sample=lambda make, n: (*system(make, n), None),
    raises=True,
    complex=ON_HOST, holomorphic=True,
)
def solve_forward(a: Tensor, b: Tensor | None, op: str | None) -> Launch:
    """`a^-1 b`, or `a^-1`. A singular matrix raises in the name of `op`, unless that is None."""
    return rules.solve_forward_rule(a, b, op)


def _factored_gradients(
    grad: Tensor,
    a: Tensor,
    factors: Tensor,
    swaps: Tensor,
    adjoint: bool,
    result: Tensor,
    needs: tuple[bool, bool],
) -> Gradients:
    of_b = ops.solve_with_lu(a, factors, swaps, grad, not adjoint)
    if not needs[0]:
        return None, of_b
    return result @ -of_b.mT if adjoint else -of_b @ result.mT, of_b


def _factored_tangent(
    a: Tensor, factors: Tensor, swaps: Tensor, adjoint: bool, a_tangent: Tensor | None,
    b_tangent: Tensor | None, result: Tensor,
) -> Tensor:  # fmt: skip
    a_tangent = a_tangent.mT if adjoint and a_tangent is not None else a_tangent
    return ops.solve_with_lu(a, factors, swaps, _shortfall(a_tangent, b_tangent, result), adjoint)


@linalg(
    forms=0, derivative={("a", "b"): _factored_gradients}, tangent=_factored_tangent,
    sample=factored_system, raises=True, complex=DEFINITION, holomorphic=True,
)
def solve_with_lu(a: Tensor, factors: Tensor, swaps: Tensor, b: Tensor, adjoint: bool) -> Tensor:
    """`a^-1 b`, or `a^-T b`. A kernel may use the results of `lu_factor_ex(a)`."""
    return ops.solve_forward(a.mT if adjoint else a, b, None)


@composite(forms=LINALG | OUT, sample=system, group="wide", autocast="float32")
def linalg_solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X for which `A @ X = B`, or `X @ A = B` if not `left`."""
    return solved(A, B, left, "linalg.solve")


@linalg(returns=("result", "info"), sample=system)
def linalg_solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> Tensors:
    """As `solve`, with 0 or the position of the first zero pivot."""
    factored = ops.lu_factor_ex(A.detach(), "linalg.solve_ex" if check_errors else None)
    return solved(A, B, left, None, factored), factored[2]


@composite(forms=LINALG | OUT, sample=invertible, group="wide", autocast="float32")
def linalg_inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return solve_forward(A, None, "linalg.inv")


declare_older_name("inverse", linalg_inv)


@linalg(returns=("inverse", "info"), autocast="float32")
def linalg_inv_ex(A: Tensor, *, check_errors: bool = False) -> Tensors:
    """As `inv`, with 0 or the position of the first zero pivot."""
    inverse = ops.solve_forward(A, None, "linalg.inv_ex" if check_errors else None)
    return inverse, ops.lu_factor_ex(A.detach())[2]


def _triangle_gradients(
    grad: Tensor, a: Tensor, result: Tensor, upper: bool, unit: bool, needs: tuple[bool, bool]
) -> Gradients:
    of_b = ops.solve_triangular_forward(a.mT, grad, not upper, unit)
    if not needs[0]:
        return None, of_b
    of_a = -of_b @ result.mT
    return of_a.triu(int(unit)) if upper else of_a.tril(-int(unit)), of_b


def _triangle_tangent(
    a: Tensor, upper: bool, unit: bool, a_tangent: Tensor | None, b_tangent: Tensor | None,
    result: Tensor,
) -> Tensor:  # fmt: skip
    if a_tangent is not None:
        a_tangent = a_tangent.triu(int(unit)) if upper else a_tangent.tril(-int(unit))
    return ops.solve_triangular_forward(a, _shortfall(a_tangent, b_tangent, result), upper, unit)


@factorization(
    forms=0,
    derivative={("a", "b"): _triangle_gradients},
    tangent=_triangle_tangent,
    sample=lambda make, n: (*system(make, n), True, False),
    complex=ON_HOST, holomorphic=True,
)
def solve_triangular_forward(a: Tensor, b: Tensor, upper: bool, unit: bool) -> Launch:
    """`a^-1 b`, reading one triangle of `a`, and if `unit` taking its diagonal as ones."""
    return rules.solve_triangular_forward_rule(a, b, upper, unit)


@composite(
    forms=LINALG | OUT, sample=lambda make, n: (*system(make, n), {"upper": True}), group="wide"
)
def linalg_solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """As `solve`, reading only one triangle of the matrix."""
    if left:
        return solve_triangular_forward(
            *common_batch(input, B, "linalg.solve_triangular"), upper, unitriangular
        )
    return linalg_solve_triangular(input.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT


@factorization(
    forms=0, sample=lambda make, n: factored_system(make, n)[1:], raises=True, complex=DEFINITION,
)
def lu_solve_forward(factors: Tensor, swaps: Tensor, b: Tensor, adjoint: bool) -> Launch:
    """`a^-1 b`, or `a^-T b`, from the results of `lu_factor_ex(a)`."""
    return rules.lu_solve_forward_rule(factors, swaps, b, adjoint)


@lu_solve_forward.define
def _(LU: Tensor, pivots: Tensor, B: Tensor, adjoint: bool) -> Tensor:
    permutation, solve = permutation_matrix(LU, pivots), ops.linalg_solve_triangular
    if adjoint:
        halfway = solve(LU.mT, B, upper=False)
        return permutation @ solve(LU.mT, halfway, upper=True, unitriangular=True)
    return solve(LU, solve(LU, permutation.mT @ B, upper=False, unitriangular=True), upper=True)


def _factors_and_columns(make: Any, n: int) -> tuple[Tensor, ...]:
    return factored_system(make, n)[1:4]


@linalg(sample=_factors_and_columns)
def linalg_lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve` with a matrix that `lu_factor` has factored, or with its conjugate transpose."""
    LU = LU.conj() if adjoint else LU
    if left:
        return ops.lu_solve_forward(LU, pivots, B, adjoint)
    return ops.lu_solve_forward(LU, pivots, B.mT, not adjoint).mT


@toplevel(
    sample=lambda make, n: (call := _factors_and_columns(make, n))[2:] + call[:2],
    autocast="float32",
)
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right side first."""
    return linalg_lu_solve(LU_data, LU_pivots, input)


def _cholesky_solve_gradients(grad: Tensor, input2: Tensor, upper: bool, result: Tensor) -> Tensors:
    of_b = cholesky_solve(grad, input2, upper)
    of_matrix = of_b @ result.mH
    of_matrix = -(of_matrix + of_matrix.mH)
    return of_b, input2 @ of_matrix if upper else of_matrix @ input2


def _cholesky_solve_tangent(
    input2: Tensor, upper: bool, input_tangent: Tensor | None, input2_tangent: Tensor | None,
    result: Tensor,
) -> Tensor:  # fmt: skip
    shortfall: Any = input_tangent
    if input2_tangent is not None:  # A is L L^H, so dA X is dL (L^H X) + L (dL^H X).
        lower, moved = (input2.mH, input2_tangent.mH) if upper else (input2, input2_tangent)
        shortfall = _shortfall(moved, shortfall, lower.mH @ result) - lower @ (moved.mH @ result)
    return cholesky_solve(shortfall, input2, upper)


def _with_factor(make: Any, n: int) -> Tensors:
    a, b = system(make, n)
    return b, a.tril()


@toplevel(
    derivative={("input", "input2"): _cholesky_solve_gradients},
    tangent=_cholesky_solve_tangent,
    sample=_with_factor,
    autocast="float32",
    complex=ON_HOST,
)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve for the right side `input`, given the matrix's Cholesky factor."""
    factor, right = common_batch(input2, input, "cholesky_solve")
    first, second = (factor.mH, factor) if upper else (factor, factor.mH)
    halfway = solve_triangular_forward(first, right, False, False)
    return solve_triangular_forward(second, halfway, True, False)


@toplevel(sample=lambda make, n: _with_factor(make, n)[1:], autocast="float32")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor."""
    return cholesky_solve(identity(input), input, upper)


@toplevel(
    returns=("solution", "cloned_coefficient"), sample=cholesky_solve.sample, autocast="float32"
)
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


def _cutoff(values: Tensor, matrices: Tensor, atol: Operand | None, rtol: Operand | None) -> Tensor:
    """The threshold at or below which each matrix's singular values count as zero."""
    atol = (
        values.new_zeros(()) if atol is None else ops.as_tensor(atol, values.dtype, values.device)
    )
    if rtol is None:
        rtol = (atol <= 0).to(values.dtype) * (finfo(values.dtype).eps * max(matrices.shape[-2:]))
    largest = values.amax(-1) if values.shape[-1] else values.sum(-1)
    return ops.maximum(atol, largest * rtol).unsqueeze(-1)


@linalg(derivative=CONSTANT, raises=True, autocast="float32", complex=ON_HOST)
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


def _pinv_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """Golub and Pereyra's formula, which holds while the rank stays the same."""
    off_range = grad.mH - input @ (result @ grad.mH)
    off_domain = grad.mH - (grad.mH @ result) @ input
    return (
        off_range @ result @ result.mH
        + result.mH @ (result @ off_domain)
        - result.mH @ grad @ result.mH
    )


@linalg(derivative=_pinv_gradient, raises=True, complex=ON_HOST)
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
        return input.mH.clone()
    if hermitian:
        values, u = ops.linalg_eigh(input)
        vh = u.mH
    else:
        u, values, vh = ops.linalg_svd(input, False)
    kept = values.abs() > _cutoff(values.abs(), input, atol, rtol if rcond is None else rcond)
    return (vh.mH * ops.where(kept, 1 / values, 0).unsqueeze(-2)) @ u.mH


@toplevel(autocast="float32")
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return linalg_pinv(input, rcond)


@factorization(
    forms=0,
    sample=lambda make, n: (system(make, n)[0][:, 1:], system(make, n)[1], 1e-5),
    raises=True,
    complex=DEFINITION,
)
def lstsq_forward(a: Tensor, b: Tensor, rcond: float) -> Launch:
    """`pinv(a, rcond) @ b` and the rank of `a`, for one batch of matrices that are not empty."""
    return rules.lstsq_forward_rule(a, b, rcond)


@lstsq_forward.define
def _by_pseudo_inverse(a: Tensor, b: Tensor, rcond: float) -> Tensors:
    inverse = linalg_pinv(a, rcond)
    # The inverse times the matrix is a projection, whose trace is its rank.
    return inverse @ b, (inverse.mT * a).sum((-2, -1)).real.round().long()


@linalg(
    returns=("solution", "residuals", "rank", "singular_values"), sample=system, autocast="float32"
)
def linalg_lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Tensors:
    """The shortest X that minimises the norm of `input @ X - b`. The matrix may lack full rank.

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
        solution, rank = ops.lstsq_forward(input, columns, rcond)
    else:
        solution, rank = _by_pseudo_inverse(input, columns, rcond)
    nothing = residuals = input.new_empty(0, dtype=input.dtype.to_real())
    rank = nothing.long() if driver == "gels" else rank
    if m > n and driver != "gelsy" and (driver == "gels" or (rank == n).all()):
        residuals = (input @ solution - columns).abs().square().sum(-2)
    values = ops.linalg_svdvals(input) if driver in ("gelsd", "gelss") else nothing.clone()
    return solution.squeeze(-1) if vectors else solution, residuals, rank, values
