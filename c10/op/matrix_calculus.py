"""The derivatives of the factorisations. Each takes the gradient of the results and gives A's."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.guts.limits import finfo
from c10.op.table import ops

Tensors = tuple[Tensor, ...]
Gradients = tuple[Tensor | None, ...]


def _scaling(values: Tensor) -> Tensor:
    """One number for each matrix, ready to multiply it."""
    return values[..., None, None]


def _solve(
    grad: Tensor, a: Tensor, b_shape: object, result: Tensor, needs: tuple[bool, bool]
) -> Gradients:
    of_b = result.mT @ grad if b_shape is None else ops.solve_general(a.mT, grad, None)
    return -of_b @ result.mT if needs[0] else None, of_b


def _factored(
    grad: Tensor,
    a: Tensor,
    factors: Tensor,
    swaps: Tensor,
    adjoint: bool,
    result: Tensor,
    needs: tuple[bool, bool],
) -> Gradients:
    of_b = ops.solve_factored(a, factors, swaps, grad, not adjoint)
    if not needs[0]:
        return None, of_b
    return result @ -of_b.mT if adjoint else -of_b @ result.mT, of_b


def _triangle(
    grad: Tensor, a: Tensor, result: Tensor, upper: bool, unit: bool, needs: tuple[bool, bool]
) -> Gradients:
    of_b = ops.solve_triangle(a.mT, grad, not upper, unit)
    if not needs[0]:
        return None, of_b
    of_a = -of_b @ result.mT
    return of_a.triu(int(unit)) if upper else of_a.tril(-int(unit)), of_b


def _spectrum(grad: Tensor, left: Tensor, right: Tensor) -> Gradients:
    # The vectors are listed so that they keep their history, which a second derivative needs.
    return (left * grad.unsqueeze(-2)) @ right, None, None


SOLVE = {("a", "b"): _solve}
FACTORED = {("a", "b"): _factored}
TRIANGLE = {("a", "b"): _triangle}
SPECTRUM = {("input", "left", "right"): _spectrum}


def determinant(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    return _scaling(grad) * ops.cofactors(A, result)


def log_determinant(grad: Tensors, A: Tensor) -> Tensor:
    return _scaling(grad[1]) * ops.solve_general(A, None, None).mT


def cofactors(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    inverse = ops.solve_general(input, None, None).mT
    return _scaling((grad * inverse).sum((-2, -1))) * result - inverse @ grad.mT @ result


def _between(left: Tensor, middle: Tensor, right: Tensor, unit: bool) -> Tensor:
    """left^-T middle right^-T, for a lower `left`, perhaps of unit diagonal, and an upper one."""
    middle = ops.linalg_solve_triangular(left.mT, middle, upper=True, unitriangular=unit)
    return ops.linalg_solve_triangular(right.mT, middle, upper=False, left=False)


def cholesky(grad: Tensor, result: Tensor, upper: bool) -> Tensor:
    lower, grad = (result.mT, grad.mT) if upper else (result, grad)
    inner = (lower.mT @ grad).tril()
    return _between(lower, (inner + inner.tril(-1).mT) / 2, lower.mT, False)


def lu(grad: Tensors, result: Tensors) -> Tensor:
    factors, swaps, _ = result
    m, n = factors.shape[-2:]
    k = min(m, n)
    permutation, lower, upper = ops.lu_unpack(factors, swaps)
    of_lower, of_upper = grad[0][..., :k].tril(-1), grad[0][..., :k, :].triu()
    by_lower, by_upper = lower.mT @ of_lower, of_upper @ upper.mT
    square_lower, square_upper = lower[..., :k, :], upper[..., :k]
    # Past the square part, U is L^-1 times those columns of the matrix, or L its rows times U^-1.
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


def _over_gaps(numerator: Tensor, values: Tensor) -> Tensor:
    """Element (i, j) over values[j] - values[i], off the diagonal of an antisymmetric matrix."""
    identity = ops.eye(values.shape[-1], dtype=values.dtype, device=values.device)
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1) + identity
    # Where values repeat, a loss that does not depend on their vectors still has a gradient.
    return numerator / gaps.masked_fill((gaps == 0) & (numerator == 0), 1)


def _skew(matrix: Tensor) -> Tensor:
    return matrix - matrix.mT


def eigh(grad: Tensors, result: Tensors) -> Tensor:
    values, vectors = result
    inner = _over_gaps(_skew(vectors.mT @ grad[1]) / 2, values) + grad[0].diag_embed()
    return vectors @ inner @ vectors.mT


def svd(grad: Tensors, result: Tensors) -> Tensor:
    values = result[1]
    k = values.shape[-1]
    u, vh, of_u, of_vh = (
        result[0][..., :k],
        result[2][..., :k, :],
        grad[0][..., :k],
        grad[2][..., :k, :],
    )
    across, down = values.unsqueeze(-2), values.unsqueeze(-1)
    mixing = _skew(u.mT @ of_u) * across + down * _skew(vh @ of_vh.mT)
    found = u @ (_over_gaps(mixing, values * values) + grad[1].diag_embed()) @ vh
    # A rectangular matrix can also turn its longer vectors out of their span.
    if u.shape[-2] > k:
        outside = of_u - u @ (u.mT @ of_u)
        found = found + (outside / across.masked_fill(across == 0, 1)) @ vh
    if vh.shape[-1] > k:
        outside = of_vh - (of_vh @ vh.mT) @ vh
        found = found + u @ (outside / down.masked_fill(down == 0, 1))
    return found


def _square_qr(of_q: Tensor, of_r: Tensor, q: Tensor, r: Tensor) -> Tensor:
    inner = (of_r @ r.mT - q.mT @ of_q).triu()
    turned = of_q + q @ (inner + inner.triu(1).mT)
    return ops.linalg_solve_triangular(r.mT, turned, upper=False, left=False)


def qr(grad: Tensors, result: Tensors, mode: str) -> Tensor:
    (of_q, of_r), (q, r) = grad, result
    rank, n = r.shape[-2:]
    if mode == "r" or rank > n:
        raise RuntimeError(f"linalg.qr: expected mode 'reduced' for a derivative, got {mode!r}")
    if rank == n:
        return _square_qr(of_q, of_r, q, r)
    # The columns past the square part are only rotated by Q.
    of_q = of_q + q @ r[..., rank:] @ of_r[..., rank:].mT
    square = _square_qr(of_q, of_r[..., :rank], q, r[..., :rank])
    return ops.cat([square, q @ of_r[..., rank:]], -1)


def pseudo_inverse(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """Golub and Pereyra's formula, which holds while the rank stays the same."""
    off_range = grad.mT - input @ (result @ grad.mT)
    off_domain = grad.mT - (grad.mT @ result) @ input
    return (
        off_range @ result @ result.mT
        + result.mT @ (result @ off_domain)
        - result.mT @ grad @ result.mT
    )


def exponential(grad: Tensor, input: Tensor) -> Tensor:
    """The corner of the exponential of [[A^T, G], [0, A^T]]."""
    n = input.shape[-1]
    # The answer is linear in G, and a large G would only cost accuracy.
    size = _scaling(grad.detach().abs().sum((-2, -1))).clamp(min=finfo(grad.dtype).tiny)
    top = ops.cat([input.mT, grad / size], -1)
    bottom = ops.cat([ops.zeros_like(input), input.mT], -1)
    return ops.matrix_exp(ops.cat([top, bottom], -2))[..., :n, n:] * size
