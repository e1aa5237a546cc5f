"""Eigenvalues and eigenvectors of general square matrices."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.op.annotations import Launch, Tensors
from c10.op.linalg import shape_rules as rules
from c10.op.linalg.batches import factorization, identity
from c10.op.roles import Decomposition
from c10.op.table import ops
from c10.op.transforms import AS_IS


def _eig_gradient(grad: Tensors, result: Tensors, input_dtype: object) -> Tensor:
    (of_values, of_vectors), (values, vectors) = grad, result
    # Each vector has length 1, and its largest element is real. Keeping them so takes its share of
    # the gradient: the real part of `along` for the length, and the imaginary part for the phase.
    along = (vectors.conj() * of_vectors).sum(-2, True)
    of_vectors = of_vectors - vectors * along.real
    if vectors.numel():
        largest = (vectors.real.abs() * (vectors.imag == 0)).argmax(-2, True)
        turn = along.imag / vectors.real.gather(-2, largest)
        of_vectors = of_vectors.scatter_add(-2, largest, turn * -1j)
    inner, unit = vectors.mH @ of_vectors, identity(vectors)
    gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).conj() + unit
    # Take 0 / 0 as 0, so that repeated values give a finite gradient if the loss ignores vectors.
    inner = inner * (1 - unit) / gaps.masked_fill((gaps == 0) & (inner == 0), 1)
    inner = inner + of_values.diag_embed()
    found = ops.linalg_solve_ex(vectors.mH, inner @ vectors.mH)[0]
    return found if input_dtype == found.dtype else found.real


def _values_for(input: Tensor, op: str) -> Tensor:
    rules.check_matrices(input, op, True, not input.is_complex())
    return input.new_empty(input.shape[:-1], dtype=input.dtype.to_complex())


@factorization(
    returns=("eigenvalues", "eigenvectors"), derivative=_eig_gradient, raises=True,
    role=Decomposition(), complex=AS_IS,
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
