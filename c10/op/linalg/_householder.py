"""QR in LAPACK's packed form: Q is a product of reflections I - tau v v^H.

Each v has a 1 on the diagonal of a matrix, and its other elements in the column below that.
"""

from __future__ import annotations

from c10.guts.checks import check
from c10.op.annotations import Tensor, Tensors
from c10.op.declare import FUNCTION, LINALG, METHOD, OUT, deferred, ops
from c10.op.linalg.batches import identity, invertible
from c10.op.linalg.shape_rules import check_matrices


@deferred(
    forms=FUNCTION | METHOD | OUT, returns=("a", "tau"), sample=invertible, autocast="float32"
)
def geqrf(input: Tensor) -> Tensors:
    """R with the reflections of Q below its diagonal, and their factors."""
    check_matrices(input, "geqrf", False)
    packed, factors = input.clone(), [input.new_zeros((*input.shape[:-2], 0))]
    for k in range(min(input.shape[-2:])):
        block = packed[..., k:, k:].clone()
        head, below = block[..., :1, :1], block[..., 1:, :1]
        is_done = (below == 0).all(-2, keepdim=True) & head.isreal()
        length = ops.linalg_vector_norm(block[..., :1], dim=-2, keepdim=True)
        pivot = ops.where(is_done, 1, -length.copysign(head.real))
        tau = ops.where(is_done, 0, (pivot - head) / pivot)
        v = ops.cat([ops.ones_like(head), below / ops.where(is_done, 1, head - pivot)], -2)
        packed[..., k:, k:] = block - tau.conj() * v * (v.mH @ block)
        packed[..., k + 1 :, k : k + 1] = v[..., 1:, :]
        factors.append(tau[..., 0])
    return packed, ops.cat(factors, -1)


def _times_q(op: str, packed: Tensor, tau: Tensor, other: Tensor, transpose: bool) -> Tensor:
    """Q or its conjugate transpose, times `other`.

    Q is I - V inv(I + D U) D V^H, where D is diag(tau) and U is V^H V above its diagonal.
    """
    check(
        tau.ndim and tau.shape[:-1] == packed.shape[:-2] and tau.dtype is packed.dtype
        and tau.shape[-1] <= min(packed.shape[-2:]),
        "{}: expected at most a factor of {} for each column of matrices {}, got {} of {}",
        op, packed.dtype, tuple(packed.shape), tuple(tau.shape), tau.dtype,
    )  # fmt: skip
    count, scales = tau.shape[-1], (tau.conj() if transpose else tau).unsqueeze(-1)
    v = packed[..., :count].tril(-1) + identity(packed, packed.shape[-2], count)
    overlaps = v.mH @ v
    overlaps = scales * (overlaps.tril(-1) if transpose else overlaps.triu(1))
    amounts = ops.linalg_solve_triangular(
        overlaps, scales * (v.mH @ other), upper=not transpose, unitriangular=True
    )
    return other - v @ amounts


@deferred(
    forms=LINALG | OUT, sample=lambda make, n: (make(n, 3), make(3, low=0, high=1)),
    autocast="float32",
)  # fmt: skip
def linalg_householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the Q that `geqrf` packed, as many as `input` has."""
    op = "linalg.householder_product"
    check_matrices(input, op, False)
    rows, columns = input.shape[-2:]
    check(rows >= columns, "{}: expected no more columns than {} rows, got {}", op, rows, columns)
    return _times_q(op, input, tau, identity(input, rows, columns), False)


@deferred(
    forms=FUNCTION | METHOD | OUT, sample=linalg_householder_product.sample, autocast="float32"
)
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`, under LAPACK's name."""
    return linalg_householder_product(input, input2)


@deferred(
    forms=FUNCTION | METHOD | OUT,
    sample=lambda make, n: (*linalg_householder_product.sample(make, n), make(n, n)),
    autocast="float32",
)
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`input3` times the Q that `geqrf` packed in `input` and `input2`, from the left or right."""
    check_matrices(input, "ormqr", False)
    check_matrices(input3, "ormqr", False)
    other = input3 if left else input3.mH
    check(
        other.shape[:-1] == input.shape[:-1],
        "ormqr: expected matrices that fit reflections of shape {}, got {}",
        tuple(input.shape), tuple(input3.shape),
    )  # fmt: skip
    product = _times_q("ormqr", input, input2, other, transpose == left)
    return product if left else product.mH
