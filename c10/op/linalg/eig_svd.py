"""Eigenvalues and singular values, with their vectors."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.op.annotations import Launch, Tensors
from c10.op.linalg import shape_rules as rules
from c10.op.linalg.batches import (
    Gradients,
    factorization,
    identity,
    invertible,
    linalg,
    toplevel,
)
from c10.op.registry import backend_of_tensor
from c10.op.roles import Decomposition
from c10.op.table import ops
from c10.op.transforms import AS_IS, ON_HOST, leading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _real_place(vectors: Tensor) -> Tensor:
    """The position of each column's largest real element."""
    return (vectors.real.abs() * (vectors.imag == 0)).argmax(-2, True)


def _over_differences(inner: Tensor, values: Tensor) -> Tensor:
    """Each element (i, j) over value j less value i, and zeros on the diagonal."""
    unit = identity(inner)
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1) + unit
    # Take 0 / 0 as 0, so that repeated values give a finite gradient if the loss ignores vectors.
    return inner * (1 - unit) / gaps.masked_fill((gaps == 0) & (inner == 0), 1)


def _eig_tangent(tangent: Tensor, result: Tensors) -> Tensors:
    values, vectors = result
    inner = ops.linalg_solve_ex(vectors, tangent.to(vectors.dtype) @ vectors)[0]
    moved = vectors @ _over_differences(inner, values)
    if vectors.numel():  # Each vector keeps its length of 1, and its largest element stays real.
        largest = _real_place(vectors)
        turn = moved.imag.gather(-2, largest) / vectors.real.gather(-2, largest)
        moved = moved - vectors * ops.from_parts((vectors.conj() * moved).real.sum(-2, True), turn)
    return inner.diagonal(0, -2, -1), moved


def _eig_gradient(grad: Tensors, result: Tensors, input_dtype: object) -> Tensor:
    (of_values, of_vectors), (values, vectors) = grad, result
    # Each vector has length 1, and its largest element is real. Keeping them so takes its share of
    # the gradient: the real part of `along` for the length, and the imaginary part for the phase.
    along = (vectors.conj() * of_vectors).sum(-2, True)
    of_vectors = of_vectors - vectors * along.real
    if vectors.numel():
        largest = _real_place(vectors)
        turn = along.imag / vectors.real.gather(-2, largest)
        of_vectors = of_vectors.scatter_add(-2, largest, turn * -1j)
    inner = _over_differences(vectors.mH @ of_vectors, values.conj()) + of_values.diag_embed()
    found = ops.linalg_solve_ex(vectors.mH, inner @ vectors.mH)[0]
    return found if input_dtype == found.dtype else found.real


def _values_for(input: Tensor, op: str) -> Tensor:
    rules.check_matrices(input, op, True, not input.is_complex())
    return input.new_empty(input.shape[:-1], dtype=input.dtype.to_complex())


@factorization(
    returns=("eigenvalues", "eigenvectors"), derivative=_eig_gradient, tangent=_eig_tangent,
    raises=True, role=Decomposition(), complex=AS_IS,
)  # fmt: skip
def linalg_eig(input: Tensor) -> Launch:
    """The complex eigenvalues of each matrix, in no order, and its unit eigenvectors as columns."""
    values = _values_for(input, "linalg.eig")
    return (values, values.new_empty(input.shape)), input


@factorization(raises=True, complex=AS_IS)
def linalg_eigvals(input: Tensor) -> Launch:
    """The complex eigenvalues of each matrix, in no order."""
    return _values_for(input, "linalg.eigvals"), input


linalg_eigvals.define(lambda input: linalg_eig(input)[0])


def _over_gaps(numerator: Tensor, values: Tensor) -> Tensor:
    """Element (i, j) over values[j] - values[i], off the diagonal of an antisymmetric matrix."""
    identity = ops.eye(values.shape[-1], dtype=values.dtype, device=values.device)
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1) + identity
    # Take 0 / 0 as 0, so that repeated values give a finite gradient if the loss ignores their
    # vectors.
    return numerator / gaps.masked_fill((gaps == 0) & (numerator == 0), 1)


def _skew(matrix: Tensor) -> Tensor:
    return matrix - matrix.mH


def _check_phases(op: str, turning: Tensor) -> None:
    """Complex vectors are unique only up to a phase. The diagonal is the gradient of each phase."""
    # Forward mode differentiates the formula at arbitrary gradients, which then require grad.
    is_known = not turning.requires_grad and backend_of_tensor(turning).is_host
    if not (turning.is_complex() and turning.numel() and is_known):
        return
    if turning.diagonal(0, -2, -1).abs().max() > 1e-2 * (1 + turning.abs().max()):
        raise RuntimeError(
            f"{op}: expected a loss that does not depend on the phases of the vectors, which are "
            "arbitrary, got one that does"
        )


def _eigh_gradient(grad: Tensors, result: Tensors) -> Tensor:
    values, vectors = result
    turning = _skew(vectors.mH @ grad[1]) / 2
    _check_phases("linalg.eigh", turning)
    inner = _over_gaps(turning, values) + grad[0].diag_embed()
    return vectors @ inner @ vectors.mH


def _eigh_tangent(tangent: Tensor, result: Tensors) -> Tensors:
    values, vectors = result
    inner = vectors.mH @ tangent @ vectors
    turn = _over_gaps(inner.tril(-1) + inner.triu(1), values)
    return inner.diagonal(0, -2, -1).real, vectors @ turn


@factorization(
    returns=("eigenvalues", "eigenvectors"),
    derivative=_eigh_gradient,
    kernel_parameters="out input",
    raises=True,
    tangent=_eigh_tangent,
    role=Decomposition(),
    complex=ON_HOST,
)
def linalg_eigh(input: Tensor, UPLO: str = "L") -> Launch:
    """The eigenvalues, ascending, and eigenvectors of each Hermitian matrix, from one triangle."""
    return rules.eigh_rule(input, UPLO)


def _svd_gradient(grad: Tensors, result: Tensors) -> Tensor:
    values = result[1]
    k = values.shape[-1]
    u, vh, of_u, of_vh = (
        result[0][..., :k],
        result[2][..., :k, :],
        grad[0][..., :k],
        grad[2][..., :k, :],
    )
    across, down = values.unsqueeze(-2), values.unsqueeze(-1)
    left, right = _skew(u.mH @ of_u), _skew(vh @ of_vh.mH)
    mixing, of_values = left * across + down * right, grad[1]
    if u.is_complex():
        _check_phases("linalg.svd", left + right)
        of_values = of_values + left.diagonal(0, -2, -1) / (2 * values.masked_fill(values == 0, 1))
    # The gap between two squares is taken as a sum times a difference, so nothing underflows.
    sums = across + down
    mixing = mixing / sums.masked_fill(sums == 0, 1)
    found = u @ (_over_gaps(mixing, values) + of_values.diag_embed()) @ vh
    # For a rectangular matrix, add the part of the gradient outside the span of the singular
    # vectors.
    if u.shape[-2] > k:
        outside = of_u - u @ (u.mH @ of_u)
        found = found + (outside / across.masked_fill(across == 0, 1)) @ vh
    if vh.shape[-1] > k:
        outside = of_vh - (of_vh @ vh.mH) @ vh
        found = found + u @ (outside / down.masked_fill(down == 0, 1))
    return found


def _svd_tangent(tangent: Tensor, result: Tensors) -> Tensors:
    """The transpose of `_svd_gradient`. The columns that complete a full U or V get zeros."""
    whole_u, values, whole_vh = result
    k, (m, n) = values.shape[-1], tangent.shape[-2:]
    u, vh = (whole_u, whole_vh) if m == n else (whole_u[..., :k], whole_vh[..., :k, :])
    across, down, v = values.unsqueeze(-2), values.unsqueeze(-1), vh.mH
    by_u = u.mH @ tangent
    inner = by_u @ v
    diagonal, sums = inner.diagonal(0, -2, -1), across + down
    mixing = _over_gaps(inner - diagonal.diag_embed(), values) / sums.masked_fill(sums == 0, 1)
    left, right = _skew(mixing * across), _skew(down * mixing)
    if u.is_complex():
        phases = (diagonal - diagonal.real) / (2 * values.masked_fill(values == 0, 1))
        left, right = left + phases.diag_embed(), right - phases.diag_embed()
    of_u, of_vh = u @ left, right.mH @ vh
    if m > k:
        of_u = of_u + (tangent @ v - u @ inner) / across.masked_fill(across == 0, 1)
        of_u = ops.constant_pad_nd(of_u, (0, whole_u.shape[-1] - k))
    if n > k:
        of_vh = of_vh + (by_u - inner @ vh) / down.masked_fill(down == 0, 1)
        of_vh = ops.constant_pad_nd(of_vh, (0, 0, 0, whole_vh.shape[-2] - k))
    return of_u, diagonal.real, of_vh


# Every backend must provide this primitive, because the nuclear `norm` needs it.
@factorization(
    returns=("U", "S", "Vh"),
    derivative=_svd_gradient,
    tangent=_svd_tangent,
    kernel_parameters="out input",
    group="nn",
    raises=True,
    role=Decomposition(),
    complex=ON_HOST,
)
def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Launch:
    """U, S and Vh for which `U @ diag(S) @ Vh` is each matrix. S descends.

    The shapes in `out` tell its kernel whether the factors are full.
    """
    return rules.svd_rule(A, full_matrices)


@toplevel(returns=("U", "S", "V"), autocast="float32", role=Decomposition())
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Tensors:
    """`linalg.svd`, reduced by default, and with V rather than Vh."""
    u, values, vh = ops.linalg_svd(input, not (some and compute_uv))
    return (u, values, vh.mH) if compute_uv else (ops.zeros_like(u), values, ops.zeros_like(vh))


def _spectrum_gradients(grad: Tensor, left: Tensor, right: Tensor) -> Gradients:
    # The vectors are arguments so that they keep their history, which a second derivative needs.
    return (left * grad.unsqueeze(-2)) @ right, None, None


def _decomposed(make: Any, n: int) -> Tensors:
    (a,) = invertible(make, n)
    return a, *ops.linalg_svd(a)


@linalg(
    forms=0,
    derivative={("input", "left", "right"): _spectrum_gradients},
    tangent=lambda tangent, left, right: (
        None if tangent is None else (left.conj() * (tangent @ right.mH)).sum(-2).real
    ),
    batch=leading,
    sample=_decomposed,
    complex=ON_HOST,
)
def spectral_values(input: Tensor, left: Tensor, values: Tensor, right: Tensor) -> Tensor:
    """The values in `input = left @ diag(values) @ right`, whose derivative is one product."""
    return values.clone()


@factorization(raises=True, complex=ON_HOST)
def linalg_eigvalsh(input: Tensor, UPLO: str = "L") -> Launch:
    """The eigenvalues, ascending, of each Hermitian matrix, from one triangle."""
    return rules.eigvalsh_rule(input, UPLO)


@factorization(raises=True, complex=ON_HOST)
def linalg_svdvals(A: Tensor, *, driver: str | None = None) -> Launch:
    """The singular values of each matrix, descending."""
    return rules.svdvals_rule(A)


linalg_svdvals.define(lambda input: spectral_values(input, *linalg_svd(input, False)))


@linalg_eigvalsh.define
def _(input: Tensor) -> Tensor:
    values, vectors = linalg_eigh(input)
    return spectral_values(input, vectors, values, vectors.mH)
