"""Solves and factorisations in other ops, a column at a time.

Each step works on whole matrices under masks, so that all the steps share the same few kernels.
"""

from __future__ import annotations

from typing import Any

from c10._tensor import Tensor
from c10.guts.dtype import dtypes
from c10.op import ops
from c10.op.linalg.batches import identity
from c10.op.linalg.matrix_functions import exponential

INT64 = dtypes["int64"]
SQUARINGS = 24  # enough for the exponential of a matrix whose norm is 2**24


def _positions(matrix: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (ops.arange(size, device=matrix.device) for size in matrix.shape[-2:])
    return rows.unsqueeze(1), columns


def _first(is_bad: Tensor, raises: bool) -> Tensor:
    """For each row, 0 or the position from 1 of its first true element."""
    found = ops.where(is_bad.any(-1), (is_bad.cumsum(-1) == 0).sum(-1) + 1, 0)
    if raises:
        ops.assert_within(found.float(), 0.0, 0.0)
    return found


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def _eliminated(a: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """L and U after `count` steps with partial pivoting, and the row that each step took."""
    (rows, columns), swaps = _positions(a), a.new_empty((*a.shape[:-2], count), dtype=INT64)
    for k in range(count):
        best = ops.where(rows >= k, a[..., k : k + 1].abs(), -1).argmax(-2, True)
        swaps[..., k] = best[..., 0, 0]
        order = ops.where(rows == k, best, ops.where(rows == best, k, rows))
        a = a.gather(-2, order.expand(a.shape))
        row, column = a[..., k : k + 1, :], a[..., k : k + 1]
        factors = ops.where(row[..., k : k + 1] == 0, column, column / row[..., k : k + 1])
        rest = ops.where(columns == k, factors, a - factors * row)
        a = ops.where((rows > k) & (columns >= k), rest, a)
    return a, swaps


def _lu_factor(a: Tensor, op: str | None) -> tuple[Tensor, ...]:
    factors, swaps = _eliminated(a, min(a.shape[-2:]))
    return factors, swaps + 1, _first(_diagonal(factors) == 0, op is not None)


def _solve_triangular(a: Tensor, b: Tensor, upper: bool, unit: bool) -> Tensor:
    rows, size = _positions(a)[0], a.shape[-1]
    for k in reversed(range(size)) if upper else range(size):
        found = (
            b[..., k : k + 1, :] if unit else b[..., k : k + 1, :] / a[..., k : k + 1, k : k + 1]
        )
        rest = ops.where(rows < k if upper else rows > k, b - a[..., k : k + 1] * found, b)
        b = ops.where(rows == k, found, rest)
    return b


def eye_beside(a: Tensor, columns: int) -> Tensor:
    """Identities with the batch and the rows of `a`."""
    return identity(a, a.shape[-2], columns).expand(*a.shape[:-1], columns)


def _solve(a: Tensor, b: Tensor | None, op: str | None) -> Tensor:
    size = a.shape[-1]
    both, _ = _eliminated(ops.cat((a, eye_beside(a, size) if b is None else b), -1), size)
    _first(_diagonal(both) == 0, op is not None)
    return _solve_triangular(both[..., :size], both[..., size:], True, False)


def _signed_pivots(a: Tensor) -> Tensor:
    """Numbers whose product is the determinant."""
    factors, swaps = _eliminated(a, a.shape[-1])
    return ops.where(swaps == _positions(a)[1], _diagonal(factors), -_diagonal(factors))


def _slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    pivots = _signed_pivots(a)
    return pivots.sign().prod(-1), pivots.abs().log().sum(-1)


def _cholesky(a: Tensor, upper: bool, raises: bool = False) -> tuple[Tensor, Tensor]:
    a, (rows, columns) = a.mT if upper else a, _positions(a)
    for k in range(a.shape[-1]):
        root = a[..., k : k + 1, k : k + 1].sqrt()
        column = ops.where(rows == k, root, a[..., k : k + 1] / root)
        a = ops.where(columns == k, column, ops.where(columns > k, a - column * column.mT, a))
    return a.tril().mT if upper else a.tril(), _first(~(_diagonal(a) > 0), raises)


def qr(a: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Q with `rank` columns, and R."""
    packed, factors = ops.geqrf(a)
    return ops.ormqr(packed, factors, eye_beside(a, rank)), packed[..., :rank, :].triu()


def matrix_exp(a: Tensor) -> Tensor:
    return exponential(a, SQUARINGS)


# For structured ops, with the parameters of their definitions.
DEFINITIONS: dict[Any, Any] = {
    ops.lu_factor_ex: _lu_factor,
    ops.solve_forward: _solve,
    ops.solve_triangular_forward: _solve_triangular,
    ops.linalg_det: lambda a: _signed_pivots(a).prod(-1),
    ops.linalg_slogdet: _slogdet,
    ops.cholesky_ex: _cholesky,
    ops.linalg_cholesky: lambda a, upper: _cholesky(a, upper, True)[0],
}
