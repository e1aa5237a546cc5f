"""Linear systems whose unknown is a tensor, and the matrices of polynomial systems."""

from __future__ import annotations

from math import prod

from c10.guts.checks import check
from c10.op.annotations import Ints, Tensor
from c10.op.declare import FUNCTION, LINALG, OUT, deferred, ops
from c10.op.linalg.batches import invertible


def _as_square(op: str, A: Tensor, split: int) -> Tensor:
    rows, columns = A.shape[:split], A.shape[split:]
    message = "{}: expected as many equations as unknowns, got shapes {} and {}"
    check(prod(rows) == prod(columns), message, op, tuple(rows), tuple(columns))
    return A.reshape(prod(rows), prod(columns))


@deferred(forms=LINALG | OUT, sample=lambda make, n: (*invertible(make, n), 1), autocast="float32")
def linalg_tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse of `A` under `tensordot` over `ind` dimensions."""
    check(ind > 0, "linalg.tensorinv: expected a positive ind, got {}", ind)
    inverse = ops.linalg_inv(_as_square("linalg.tensorinv", A, ind))
    return inverse.reshape((*A.shape[ind:], *A.shape[:ind]))


@deferred(
    forms=LINALG | OUT,
    sample=lambda make, n: ((a := invertible(make, n)[0]), make(len(a))),
    autocast="float32",
)
def linalg_tensorsolve(A: Tensor, B: Tensor, dims: Ints | None = None) -> Tensor:
    """The X with `tensordot(A, X, X.ndim) == B`, after `dims` of `A` are moved to its end."""
    if dims:
        A = A.movedim(dims, tuple(range(-len(dims), 0)))
    square = _as_square("linalg.tensorsolve", A, B.ndim)
    return ops.linalg_solve(square, B.reshape(-1)).reshape(A.shape[B.ndim :])


def _powers(x: Tensor, count: int) -> Tensor:
    factors = ops.cat([ops.ones_like(x)[..., None], x[..., None].expand(*x.shape, count)], -1)
    return factors[..., :count].cumprod(-1)


@deferred(forms=LINALG, sample=lambda make, n: (make(n, n), {"N": 3}))
def linalg_vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers 0 to N - 1 of each element, along a new last dimension."""
    x = ops.atleast_1d(x)
    count = x.shape[-1] if N is None else N
    check(count > 1, "linalg.vander: expected an N of 2 or more, got {}", count)
    return _powers(x, count)


@deferred(forms=FUNCTION, sample=lambda make, n: (make(n), 3))
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The Vandermonde matrix of a vector, by default with the highest power first."""
    message = "vander: expected a vector and an N of 0 or more, got shape {} and {}"
    check(x.ndim == 1 and (N or 0) >= 0, message, tuple(x.shape), N)
    powers = _powers(x, len(x) if N is None else N)
    return powers if increasing else powers.flip(-1)
