"""Bunch and Kaufman's L D L^T of a symmetric matrix, packed as LAPACK's `sytrf` packs it.

D has blocks of one or two rows. A positive pivot is the row, from 1, that was exchanged with a
block of one. Both rows of a block of two hold minus the row that was exchanged with the second. An
exchange does not move the columns of L before its block.
"""

from __future__ import annotations

from c10.guts.checks import check
from c10.op.annotations import Tensor, Tensors
from c10.op.declare import LINALG, OUT, deferred, ops
from c10.op.linalg.batches import identity, invertible, system
from c10.op.linalg.shape_rules import check_matrices
from c10.op.shapes import broadcast_shapes
from c10.op.transforms import readable

ALPHA = (1 + 17**0.5) / 8  # the threshold that best bounds the growth of the elements


def _mirrored(matrix: Tensor, hermitian: bool) -> Tensor:
    return matrix.mH if hermitian else matrix.mT


def _symmetric(lower: Tensor, hermitian: bool) -> Tensor:
    below, diagonal = lower.tril(-1), lower.diagonal(0, -2, -1)
    diagonal = diagonal.real if hermitian else diagonal
    return below + _mirrored(below, hermitian) + diagonal.diag_embed()


def _exchanged(rows: Tensor, first: Tensor | int, second: Tensor) -> Tensor:
    """A column of row numbers, with two of them exchanged in each matrix."""
    return ops.where(rows == first, second, ops.where(rows == second, first, rows))


def _choose_pivot(block: Tensor, rows: Tensor, is_done: Tensor) -> tuple[Tensor, Tensor]:
    """The row to bring forward, and whether it joins the first in a block of two."""
    sizes = block.real.abs() + block.imag.abs() if block.is_complex() else block.abs()
    corner, (largest, row) = sizes[..., :1, :1], sizes[..., 1:, :1].max(-2, True)
    row = row + 1
    rival = sizes.take_along_dim(row, -1)
    beside = rival.masked_fill(rows == row, 0).amax(-2, True)
    moves = (corner < ALPHA * largest * (largest / beside)) & ~is_done
    return row * moves, moves & (rival.take_along_dim(row, -2) < ALPHA * beside)


def _check_info(info: Tensor) -> None:
    message = "linalg.ldl_factor: expected an invertible matrix, got a zero in D"
    check(info.is_meta or not readable(info).any(), message)


@deferred(forms=LINALG | OUT, returns=("LD", "pivots", "info"), sample=invertible)
def linalg_ldl_factor_ex(
    input: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> Tensors:
    """As `ldl_factor`, with 0 or the position of the first zero in D."""
    check_matrices(input, "linalg.ldl_factor", True)
    n, packed = input.shape[-1], ops.zeros_like(input)
    pivots = input.new_zeros(input.shape[:-1]).real.int()
    info = pivots.new_zeros((*input.shape[:-2], 1, 1))
    is_done = info.bool()  # where the column is the second of a block
    # One more row and column of zeros let the last step treat two columns, as the others do.
    block = ops.pad(_symmetric(input, hermitian), (0, 1, 0, 1))
    for k in range(n):
        rows = ops.arange(n + 1 - k, device=input.device).unsqueeze(-1)
        row, is_pair = _choose_pivot(block, rows, is_done)
        order = _exchanged(rows, is_pair.long(), row)
        block = block.take_along_dim(order, -2).take_along_dim(order.mT, -1)
        is_zero = (block[..., :1, :1] == 0) & ~(is_pair | is_done)
        info = info.masked_fill(is_zero & (info == 0), k + 1)
        pivot = ops.where(is_pair, -row - k - 1, row + k + 1)[..., 0, 0]
        pivots[..., k] = ops.where(is_done[..., 0, 0], pivots[..., k - 1], pivot)
        inside = (rows <= is_pair) & ~(is_done | is_zero)
        used = inside[..., :2, :]
        eliminated = ~inside & used.mT
        columns = block[..., :2].where(eliminated, 0)
        corner = block[..., :2, :2].where(used & used.mT, identity(block, 2))
        factors = ops.linalg_solve_ex(corner, columns, left=False)[0]
        block = block - factors @ _mirrored(columns, hermitian)
        block[..., :2] = factors.where(eliminated, block[..., :2])
        packed[..., k:, k] = block[..., :-1, 0]
        block, is_done = block[..., 1:, 1:], is_pair
    if check_errors:
        _check_info(info)
    return packed, pivots, info[..., 0, 0]


@deferred(forms=LINALG | OUT, returns=("LD", "pivots"), sample=invertible)
def linalg_ldl_factor(input: Tensor, *, hermitian: bool = False) -> Tensors:
    """L and D of a symmetric matrix that need not be definite, and the exchanges."""
    packed, pivots, info = linalg_ldl_factor_ex(input, hermitian=hermitian)
    _check_info(info)
    return packed, pivots


def _factored_system(make: object, n: int) -> tuple:
    a, b = system(make, n)
    return *linalg_ldl_factor_ex(a)[:2], b


@deferred(forms=LINALG | OUT, sample=_factored_system, raises=True)
def linalg_ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """The X for which `A @ X = B`, from the results of `ldl_factor(A)`."""
    check_matrices(LD, "linalg.ldl_solve", True)
    n = LD.shape[-1]
    check(
        pivots.shape == LD.shape[:-1] and "int" in pivots.dtype.name
        and B.shape[-2:-1] == (n,) and B.dtype is LD.dtype,
        "linalg.ldl_solve: expected integer pivots and a B of {} to fit factors {}, "
        "got {} of {} and {} of {}",
        LD.dtype, tuple(LD.shape), tuple(pivots.shape), pivots.dtype, tuple(B.shape), B.dtype,
    )  # fmt: skip
    rows = ops.arange(n, device=LD.device).unsqueeze(-1)
    order, lower = rows.expand(*pivots.shape, 1), LD.tril(-1)
    in_d, is_second = (rows == rows.mT).expand_as(LD), ops.zeros_like(order[..., :1, :]).bool()
    # Give the earlier columns of L each exchange too, so that P A P^T is L D L^T.
    for k in range(n):
        pivot = pivots[..., k, None, None].long()
        is_first = (pivot < 0) & ~is_second
        exchange = _exchanged(rows, k, ops.where(is_first, k, pivot.abs() - 1))
        is_earlier, order = rows.mT < k - is_second.long(), order.gather(-2, exchange)
        lower = lower.gather(-2, exchange.expand_as(LD)).where(is_earlier, lower)
        in_d = in_d | (is_second & (rows == k) & (rows.mT == k - 1))
        lower, is_second = lower.masked_fill(in_d, 0), is_first
    order = order.expand(*broadcast_shapes(LD.shape[:-2], B.shape[:-2]), *B.shape[-2:])
    x = B.expand_as(order).gather(-2, order)
    x = ops.linalg_solve_triangular(lower, x, upper=False, unitriangular=True)
    blocks = _symmetric(LD.where(in_d, 0), hermitian).expand(*x.shape[:-1], n)
    x, upper = ops.linalg_solve_ex(blocks, x)[0], _mirrored(lower, hermitian)
    x = ops.linalg_solve_triangular(upper, x, upper=True, unitriangular=True)
    return ops.zeros_like(x).scatter(-2, order, x)
