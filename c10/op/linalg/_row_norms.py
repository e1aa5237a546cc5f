"""Limits on the norms of slices, and distances between rows."""

from __future__ import annotations

from math import inf

from c10.guts.checks import check
from c10.op.annotations import Tensor
from c10.op.declare import ALL_FORMS, FUNCTION, NN, deferred, ops
from c10.op.reduce.scaling import widened
from c10.op.shapes import wrap_dim
from c10.op.writing import are_alike

_FEW_DIFFERENCES = 1 << 22  # that `pdist` holds at once, where `cdist` would take each twice


def _renorm_factors(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    check(
        input.ndim > 1 and p > 0 and maxnorm >= 0,
        "renorm: expected 2 or more dimensions, p > 0 and maxnorm >= 0, got {}, {} and {}",
        input.ndim, p, maxnorm,
    )  # fmt: skip
    dim = wrap_dim(dim, input.ndim, "renorm")
    others = [d for d in range(input.ndim) if d != dim]
    norms = ops.linalg_vector_norm(widened(input), p, others, True)
    return ops.where(norms > maxnorm, maxnorm / (norms + 1e-7), 1)


def _renorm_into(out: Tensor, input: Tensor, p: float, dim: int, maxnorm: float) -> bool:
    fits = are_alike(out, input)
    return fits and ops.mul(input, _renorm_factors(input, p, dim, maxnorm), out=out) is out


@deferred(
    forms=ALL_FORMS, into=_renorm_into, sample=lambda make, n: (make(n, n), 2.0, 0, 1.0),
    autocast="float32 on gpu",
)  # fmt: skip
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose p-norm is above `maxnorm`, to that norm."""
    return (input * _renorm_factors(input, p, dim, maxnorm)).to(input.dtype)


@deferred(forms=FUNCTION | NN, sample=lambda make, n: (make(n, 3),), autocast="float32")
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance between each two rows, in the order of the upper triangle."""
    message = "pdist: expected a matrix and a p of 0 or more, got shape {} and {}"
    check(input.ndim == 2 and p >= 0, message, tuple(input.shape), p)
    first, second = ops.triu_indices(len(input), len(input), 1, device=input.device)
    if p not in (1, inf) and 0 < len(first) * input.size(1) <= _FEW_DIFFERENCES:
        return ops.linalg_vector_norm(input[first] - input[second], p, 1)
    distances = ops.cdist(input, input, p, "donot_use_mm_for_euclid_dist")
    return distances[first, second]
