"""Randomised low-rank factorisations: Halko, Martinsson and Tropp, 2011, algorithms 4.4 and 5.1."""

from __future__ import annotations

from c10.guts.checks import check
from c10.op.annotations import Tensor, Tensors
from c10.op.declare import FUNCTION, deferred, ops
from c10.op.linalg.shape_rules import check_matrices
from c10.op.roles import Decomposition
from c10.op.transforms import DEFINITION


@deferred(forms=FUNCTION, random=True, raises=True, complex=DEFINITION, role=Decomposition())
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> Tensors:
    """U, S and V of rank `q`, with `A - M` near `U diag(S) V^H`. `niter` is at most 1000."""
    check_matrices(A, "svd_lowrank", False)
    niter = 2 if niter is None else niter
    message = "svd_lowrank: expected an niter of at most 1000, got {}"
    check(niter <= 1000, message, niter, error=ValueError)
    A = A if M is None else A - M
    rank = min(6 if q is None else q, *A.shape[-2:])
    basis = ops.linalg_qr(A @ ops.randn((A.shape[-1], rank), dtype=A.dtype, device=A.device))[0]
    for _ in range(niter):
        basis = ops.linalg_qr(A @ ops.linalg_qr(A.mH @ basis)[0])[0]
    left, values, right = ops.linalg_svd(basis.mH @ A, False)
    return basis @ left, values, right.mH


@deferred(forms=FUNCTION, random=True, raises=True, complex=DEFINITION, role=Decomposition())
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Tensors:
    """`svd_lowrank` of rows less their mean. The columns of V are the principal directions."""
    check_matrices(A, "pca_lowrank", False)
    most = min(A.shape[-2:])
    message = "pca_lowrank: expected a q from 0 to {} and an niter of 0 or more, got {} and {}"
    check(0 <= (q or 0) <= most and niter >= 0, message, most, q, niter, error=ValueError)
    return svd_lowrank(A, q, niter, A.mean(-2, keepdim=True) if center else None)
