"""The standard's `linalg` extension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import c10
from c10 import Tensor
from c10.array_api import reductions
from c10.array_api.elementwise import promoted
from c10.array_api.manipulation import Axes
from c10.array_api.manipulation import matrix_transpose as matrix_transpose
from c10.linalg import LinAlgError as LinAlgError


def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    return c10.linalg.cholesky(x, upper=upper)


def _vectors(op: str, x1: Tensor, x2: Tensor, axis: int) -> list[Tensor]:
    """Both tensors with `axis` moved last, and their other dimensions broadcast."""
    x1, x2 = (x.movedim(axis, -1) for x in promoted(x1, x2))
    if x1.shape[-1:] != x2.shape[-1:]:
        raise ValueError(f"{op}: expected vectors of one size, got {x1.shape} and {x2.shape}")
    return list(c10.broadcast_tensors(x1, x2))


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    return c10.linalg.cross(*_vectors("cross", x1, x2, axis)).movedim(-1, axis)


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    x1, x2 = _vectors("vecdot", x1, x2, axis)
    return (x1.conj() * x2).sum(-1, dtype=x1.dtype)


def det(x: Tensor, /) -> Tensor:
    return c10.linalg.det(x)


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    return x.diagonal(offset, -2, -1)


def eig(x: Tensor, /) -> Any:
    return c10.linalg.eig(x)


def eigh(x: Tensor, /) -> Any:
    return c10.linalg.eigh(x)


def eigvals(x: Tensor, /) -> Tensor:
    return c10.linalg.eigvals(x)


def eigvalsh(x: Tensor, /) -> Tensor:
    return c10.linalg.eigvalsh(x)


def inv(x: Tensor, /) -> Tensor:
    return c10.linalg.inv(x)


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    return c10.matmul(*promoted(x1, x2))


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    return c10.linalg.matrix_norm(x, ord, keepdim=keepdims)


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    return c10.linalg.matrix_power(x, n)


def matrix_rank(x: Tensor, /, *, rtol: Any = None) -> Tensor:
    return c10.linalg.matrix_rank(x, rtol=rtol)


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    return c10.outer(x1, x2)


def pinv(x: Tensor, /, *, rtol: Any = None) -> Tensor:
    return c10.linalg.pinv(x, rtol=rtol)


def qr(x: Tensor, /, *, mode: str = "reduced") -> Any:
    return c10.linalg.qr(x, mode)


def slogdet(x: Tensor, /) -> Any:
    return c10.linalg.slogdet(x)


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    x1, x2 = promoted(x1, x2)
    # Only a 1-d tensor is a vector here, where `c10.linalg.solve` also takes a batch of them.
    return c10.linalg.solve(x1, x2[None] if 1 < x2.ndim == x1.ndim - 1 else x2)


def svd(x: Tensor, /, *, full_matrices: bool = True) -> Any:
    return c10.linalg.svd(x, full_matrices)


def svdvals(x: Tensor, /) -> Tensor:
    return c10.linalg.svdvals(x)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | Sequence[Any] = 2) -> Tensor:
    x1, x2 = promoted(x1, x2)
    return c10.tensordot(x1, x2, axes)


def trace(x: Tensor, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    return reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def vector_norm(
    x: Tensor, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    return reductions.reduced(c10.linalg.vector_norm, x, axis, keepdims, ord=ord)
