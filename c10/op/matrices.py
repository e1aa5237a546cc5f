"""Linear algebra in terms of the factorisations and of products."""

from __future__ import annotations

import math

from c10.guts.limits import finfo
from c10.op import matrix_calculus as calculus
from c10.op.annotations import Ints, Operand, Tensor, Tensors, dtype
from c10.op.declare import FUNCTION, LINALG, METHOD, OUT, composite, declarer, ops
from c10.op.dispatch import Op
from c10.op.factorization import (
    LinAlgError,
    check_matrices,
    invertible,
    is_vectors_for,
    solved,
    system,
)
from c10.op.shapes import wrap_dim, wrap_dims

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

linalg = declarer(Op, forms=LINALG | OUT, group="wide", sample=invertible)
toplevel = declarer(Op, forms=FUNCTION | METHOD | OUT, group="wide", sample=invertible)


def _identity(like: Tensor, rows: int | None = None, columns: int | None = None) -> Tensor:
    rows = like.shape[-1] if rows is None else rows
    return ops.eye(rows, columns, dtype=like.dtype, device=like.device)


def _checked(info: Tensor, check: bool, op: str) -> Tensor:
    if check and info.any():
        raise LinAlgError(
            f"{op}: expected matrices that it can factor, got failures {info.tolist()}"
        )
    return info


# The forms that report failure in `info` and don't raise


@linalg(returns=("L", "info"))
def linalg_cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> Tensors:
    """As `cholesky`, with 0 or the order of the first minor that is not positive."""
    factor, info = ops.cholesky_with_info(input, upper)
    return factor, _checked(info, check_errors, "linalg.cholesky_ex")


@linalg(returns=("LU", "pivots", "info"))
def linalg_lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Tensors:
    """As `lu_factor`, with 0 or the position of the first zero pivot."""
    if not pivot:
        raise RuntimeError("linalg.lu_factor: expected pivot=True, got False")
    factors, swaps, info = ops.lu_with_info(A)
    return factors, swaps, _checked(info, check_errors, "linalg.lu_factor")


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
    solution = solved(A, B, left, "linalg.solve_ex" if check_errors else None)
    return solution, ops.lu_with_info(A.detach())[2]


# LU and Cholesky factors


def _factors(make: Any, n: int) -> tuple[Tensor, ...]:
    return linalg_lu_factor(*invertible(make, n))


def _factors_and_columns(make: Any, n: int) -> tuple[Tensor, ...]:
    a, b = system(make, n)
    return *linalg_lu_factor(a), b


@linalg(returns=("LU", "pivots"))
def linalg_lu_factor(A: Tensor, *, pivot: bool = True) -> Tensors:
    """L and U in one matrix, and for each row the row, from 1, that it was exchanged with."""
    return tuple(linalg_lu_factor_ex(A, pivot=pivot)[:2])


@toplevel(forms=FUNCTION, returns=("P", "L", "U"), sample=_factors)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor) -> Tensors:
    """The permutation and the two triangles whose product is the matrix that was factored."""
    m, n = LU_data.shape[-2:]
    rows = ops.arange(m, device=LU_data.device)
    order = rows.expand(*LU_data.shape[:-1])
    for row, other in enumerate((LU_pivots.long() - 1).unsqueeze(-1).unbind(-2)):
        moved = ops.where(rows == other, order[..., row : row + 1], order)
        order = ops.where(rows == row, order.gather(-1, other), moved)
    permutation = (rows.unsqueeze(-1) == order.unsqueeze(-2)).to(LU_data.dtype)
    k = min(m, n)
    lower = LU_data[..., :k].tril(-1) + _identity(LU_data, m, k)
    return permutation, lower, LU_data[..., :k, :].triu()


@linalg(returns=("P", "L", "U"))
def linalg_lu(A: Tensor, *, pivot: bool = True) -> Tensors:
    """A permutation, a unit lower triangle and an upper one whose product is each matrix."""
    return tuple(lu_unpack(*linalg_lu_factor(A, pivot=pivot)))


@linalg(sample=_factors_and_columns)
def linalg_lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """`solve` with a matrix that `lu_factor` has factored, or with its transpose."""
    if not left:
        return linalg_lu_solve(LU, pivots, B.mT, adjoint=not adjoint).mT
    permutation, solve = lu_unpack(LU, pivots).P, ops.linalg_solve_triangular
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
    return cholesky_solve(_identity(input), input, upper)


@linalg(forms=0, derivative=calculus.cofactors)
def cofactors(input: Tensor) -> Tensor:
    """The derivative of the determinant, which a singular matrix has too."""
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


@linalg(derivative={})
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


@linalg(returns=("solution", "residuals", "rank", "singular_values"), sample=system)
def linalg_lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> Tensors:
    """The least X that minimises the norm of `input @ X - b`, by the singular values.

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
    rcond = None if rcond is None or rcond < 0 else rcond
    solution = linalg_pinv(input, rcond) @ columns
    nothing = residuals = input.new_empty(0)
    rank = nothing.long() if driver == "gels" else linalg_matrix_rank(input, rtol=rcond)
    m, n = input.shape[-2:]
    if m > n and driver != "gelsy" and (driver == "gels" or (rank == n).all()):
        residuals = (input @ solution - columns).square().sum(-2)
    values = ops.linalg_svdvals(input.detach()) if driver in ("gelsd", "gelss") else nothing.clone()
    return solution.squeeze(-1) if vectors else solution, residuals, rank, values


# Powers and products


@linalg(sample=lambda make, n: (*invertible(make, n), 3))
def linalg_matrix_power(input: Tensor, n: int) -> Tensor:
    """Each matrix to an integer power."""
    check_matrices(input, "linalg.matrix_power", True, False)
    if n in (0, 1):
        return input.clone() if n else input * 0 + _identity(input)
    square, n = input if n > 0 else ops.linalg_inv(input), abs(n)
    power: Any = None
    while True:
        if n & 1:
            power = square if power is None else power @ square
        if not (n := n >> 1):
            return power
        square = square @ square


@toplevel(
    forms=FUNCTION | METHOD, derivative=calculus.exponential, sample=lambda make, n: (make(4, 4),)
)
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix."""
    check_matrices(input, "matrix_exp", True, False)
    if not input.is_floating_point():
        raise RuntimeError(f"matrix_exp: expected a floating dtype, got {input.dtype}")
    if not input.numel() or input.shape[-1] == 1:
        return input.exp()
    # Halve each matrix to a norm of at most 1, where 18 terms of the series are exact in float64,
    # and square the sum back.
    a = input.double()
    norms = a.abs().sum(-2, True).amax(-1, True)
    halvings = norms.log2().ceil().clamp(min=0).nan_to_num(0, 0)
    a = a * (-halvings).exp2()
    total = identity = _identity(a)
    for term in range(18, 0, -1):
        total = identity + a @ total / term
    for step in range(int(halvings.max())):
        total = ops.where(halvings > step, total @ total, total)
    return total.to(input.dtype)


matrix_exp.over_matrices = True


@linalg(sample=lambda make, n: ((make(n, 3), make(3, n), make(n, 2)),))
def linalg_multi_dot(tensors: Tensors) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    count = len(tensors)
    if count < 2 or any(
        t.ndim != 2 and (t.ndim != 1 or 0 < i < count - 1) for i, t in enumerate(tensors)
    ):
        shapes = [tuple(tensor.shape) for tensor in tensors]
        raise RuntimeError(f"linalg.multi_dot: expected two or more matrices, got {shapes}")
    first, last = tensors[0], tensors[-1]
    chain = [first if first.ndim == 2 else first[None], *tensors[1:-1]]
    chain.append(last if last.ndim == 2 else last[:, None])
    sizes = [len(matrix) for matrix in chain] + [chain[-1].shape[1]]
    best = {(i, i + 1): (0, i) for i in range(count)}  # the cost of each run, and where to cut it
    for length in range(2, count + 1):
        for i in range(count - length + 1):
            j = i + length
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )
    return _product(chain, best, 0, count).view(first.shape[:-1] + last.shape[1:])


def _product(chain: list[Tensor], best: dict[Any, tuple[int, int]], i: int, j: int) -> Tensor:
    if j == i + 1:
        return chain[i]
    cut = best[i, j][1]
    return _product(chain, best, i, cut).mm(_product(chain, best, cut, j))


@linalg(sample=None)
def linalg_vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of vectors along a dimension."""
    if x.dtype != y.dtype or not x.is_floating_point():
        raise RuntimeError(
            f"linalg.vecdot: expected one floating dtype, got {x.dtype} and {y.dtype}"
        )
    return (x * y).sum(dim)


def _triples(make: Any, n: int) -> tuple[Tensor, Tensor]:
    return make(n * n // 3, 3), make(n * n // 3, 3)


@linalg(sample=_triples)
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of 3-vectors along a dimension."""
    if (
        input.ndim != other.ndim
        or input.dtype != other.dtype
        or (input.size(dim), other.size(dim)) != (3, 3)
    ):
        raise RuntimeError(
            f"linalg.cross: expected like tensors of size 3 along dimension {dim}, got "
            f"{input.dtype} of {tuple(input.shape)} and {other.dtype} of {tuple(other.shape)}"
        )
    (a, b, c), (x, y, z) = input.unbind(dim), other.unbind(dim)
    return ops.stack(
        (b * z - c * y, c * x - a * z, a * y - b * x), wrap_dim(dim, input.ndim, "cross")
    )


@toplevel(sample=_triples)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """As `linalg.cross`, by default along the first dimension of size 3."""
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: expected a dimension of size 3, got {tuple(input.shape)}")
    return linalg_cross(input, other, dim=input.shape.index(3) if dim is None else dim)


# Norms


@linalg
def linalg_matrix_norm(
    input: Tensor,
    ord: Any = "fro",
    dim: Ints = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """The norm of each matrix over `dim`: "fro", "nuc", or plus or minus 1, 2 or inf."""
    op = "linalg.matrix_norm"
    if input.ndim < 2 or len(dim) != 2 or not input.is_floating_point():
        raise RuntimeError(
            f"{op}: expected floating matrices over two dimensions, "
            f"got {input.dtype} of {tuple(input.shape)} over {dim}"
        )
    rows, columns = dim = wrap_dims(dim, input.ndim, op)
    input = input.to(dtype)
    if ord == "fro":
        return ops.linalg_vector_norm(input, 2, dim, keepdim)
    if ord in ("nuc", 2, -2):
        sizes = ops.linalg_svdvals(input.movedim(dim, (-2, -1)))
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = input.movedim(dim, (-2, -1)).abs().sum(-2 if ord in (1, -1) else -1)
    else:
        raise RuntimeError(
            f"{op}: expected an order of fro, nuc, 1, 2, inf or minus those, got {ord!r}"
        )
    if ord == "nuc" or (ord > 0 and not sizes.shape[-1]):
        norms = sizes.sum(-1)
    else:
        norms = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return norms.unsqueeze(min(rows, columns)).unsqueeze(max(rows, columns)) if keepdim else norms


@linalg
def linalg_norm(
    input: Tensor,
    ord: Any = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """A vector norm over one dimension or a matrix norm over two. By default, the 2-norm of all."""
    count = input.ndim if dim is None else len(dim)
    if count not in (1, 2) and (ord is not None or dim is not None):
        raise RuntimeError(f"linalg.norm: expected one or two dimensions, got {count}")
    if isinstance(ord, str) or (ord is not None and count == 2):
        return linalg_matrix_norm(input, ord, dim or (0, 1), keepdim, dtype=dtype)
    return ops.linalg_vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@linalg
def linalg_cond(input: Tensor, p: Any = None) -> Tensor:
    """The condition number of each matrix in a norm, by default the 2-norm."""
    if p in (None, 2, -2):
        values = ops.linalg_svdvals(input)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse = ops.solve_general(input, None, None)
    return (linalg_matrix_norm(input, p) * linalg_matrix_norm(inverse, p)).nan_to_num(
        *[math.inf] * 2
    )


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


@toplevel(sample=linalg_matrix_power.sample)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`."""
    return linalg_matrix_power(input, n)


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
