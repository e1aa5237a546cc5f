"""Variances, covariances and norms."""

from __future__ import annotations

import math

from c10.op.annotations import Ints, Number, Tensor, dtype
from c10.op.declare import FUNCTION, LINALG, METHOD, NN, OUT, composite, ops
from c10.op.reduction import FLOATING, VALUE, reduced_count, reduction, unreduce

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _freedom(input: Tensor, dim: Ints | None, correction: float) -> float:
    return max(0.0, reduced_count(input.shape, dim) - correction)


def _var_gradient(grad: Tensor, input: Tensor, dim: Ints | None, correction: float) -> Tensor:
    factor = unreduce(grad, input.shape, dim) / (_freedom(input, dim, correction) / 2)
    return (input - input.mean(dim, True)) * factor


def _over(grad: Tensor, length: Tensor) -> Tensor:
    """grad / length, with 0 as the subgradient at a length of 0."""
    return grad / length.masked_fill(length == 0, math.inf)


def _std_gradient(
    grad: Tensor, input: Tensor, result: Tensor, dim: Ints | None, correction: float
) -> Tensor:
    return _var_gradient(_over(grad, result) / 2, input, dim, correction)


def _var_mean_gradient(grad: tuple, input: Tensor, dim: Ints | None, correction: float) -> Tensor:
    of_mean = unreduce(grad[1], input.shape, dim) / reduced_count(input.shape, dim)
    return _var_gradient(grad[0], input, dim, correction) + of_mean


def _std_mean_gradient(
    grad: tuple, input: Tensor, result: tuple, dim: Ints | None, correction: float
) -> Tensor:
    return _var_mean_gradient((_over(grad[0], result[0]) / 2, grad[1]), input, dim, correction)


def _spread(body: Any, **declaration: Any) -> Any:
    """Declare a variance or a deviation. `overloads` gives it PyTorch's signatures."""
    return reduction(
        body,
        takes=FLOATING,
        refusal=RuntimeError,
        sample=lambda make, n: (make(n, n), -1),
        **declaration,
    )


def _alone(derivative: Any) -> Any:
    return lambda body: _spread(body, derivative=derivative, forms=FUNCTION | METHOD | OUT)


def _with_mean(derivative: Any) -> Any:
    return lambda body: _spread(
        body, derivative=derivative, gives=(VALUE, VALUE), forms=FUNCTION, group="wide"
    )


@_alone(_var_gradient)
def var(input: Tensor, dim: Ints | None, correction: float, keepdim: bool) -> Tensor:
    """The variance over `dim`, or of all elements, with n - `correction` degrees of freedom."""
    deviations = input - input.mean(dim, True)
    # The second mean takes out what rounding left in the first.
    deviations = deviations - deviations.mean(dim, True)
    return (deviations * deviations).sum(dim, keepdim) / _freedom(input, dim, correction)


@_alone(_std_gradient)
def std(input: Tensor, dim: Ints | None, correction: float, keepdim: bool) -> Tensor:
    """The square root of `var`."""
    return var(input, dim, correction, keepdim).sqrt()


@_with_mean(_var_mean_gradient)
def var_mean(input: Tensor, dim: Ints | None, correction: float, keepdim: bool) -> tuple:
    """`var` and `mean` together."""
    return var(input, dim, correction, keepdim), input.mean(dim, keepdim)


@_with_mean(_std_mean_gradient)
def std_mean(input: Tensor, dim: Ints | None, correction: float, keepdim: bool) -> tuple:
    """`std` and `mean` together."""
    return std(input, dim, correction, keepdim), input.mean(dim, keepdim)


def _observation_weights(weights: Tensor, name: str, count: int, floating: bool) -> Tensor:
    if weights.ndim > 1 or weights.numel() != count or weights.is_floating_point() != floating:
        raise RuntimeError(
            f"cov: expected {name} to be {count} {'floats' if floating else 'integers'}, "
            f"got {weights.dtype} of shape {tuple(weights.shape)}"
        )
    if count and weights.min() < 0:
        raise RuntimeError(f"cov: expected {name} of zero or more, got {weights.min().item()}")
    return weights.reshape(count)


@composite(group="wide")
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """The covariance matrix of the rows, whose columns are observations."""
    if input.ndim > 2 or input.dtype.name == "bool":
        raise RuntimeError(
            f"cov: expected numbers in at most 2 dimensions, got {input.dtype} in {input.ndim}"
        )
    rows = input if input.ndim == 2 else input.reshape(1, input.numel())
    count = rows.shape[1]
    weights = None
    if fweights is not None:
        weights = _observation_weights(fweights, "fweights", count, False)
    if aweights is not None:
        aweights = _observation_weights(aweights, "aweights", count, True)
        weights = aweights if weights is None else weights * aweights
    if weights is None:
        centred = rows - rows.sum(1, True) / count
        return (centred @ centred.mT / max(count - correction, 0)).squeeze()
    total = weights.sum()
    if count and total == 0:
        raise RuntimeError("cov: expected weights with a positive sum, got a sum of 0")
    centred = rows - (rows * weights).sum(1, True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return (centred @ (centred * weights).mT / (total - lost).clamp(min=0)).squeeze()


@composite(group="wide")
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlations between the rows."""
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviation = covariance.diagonal().sqrt()
    return (covariance / deviation[:, None] / deviation).clamp(-1, 1)


def _norm_gradient(
    grad: Tensor, input: Tensor, result: Tensor, ord: Number, dim: Ints | None
) -> Tensor | None:
    grad, result = unreduce(grad, input.shape, dim), unreduce(result, input.shape, dim)
    if ord == 2:
        return input * _over(grad, result)
    if ord == 1:
        return input.sign() * grad
    if ord == 0:
        return None
    if math.isinf(ord):
        chosen = (input.abs() == result) | input.isnan()
        return input.sign() * chosen * (grad / chosen.sum(dim, True))
    # Kept away from 0, where the power or its own derivative may be infinite.
    flat = (input == 0) | (result == 0)
    ratio = _over(input.abs(), result).masked_fill(flat, 1)
    return input.sign().masked_fill(flat, 0) * ratio ** (ord - 1) * grad


@reduction(
    takes=FLOATING, refusal=RuntimeError, forms=LINALG | OUT, derivative=_norm_gradient, group="nn"
)
def linalg_vector_norm(
    input: Tensor,
    ord: Number = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """The `ord`-norm over `dim`, or of all elements."""
    if (ord < 0 or ord == math.inf) and not reduced_count(input.shape, dim):
        raise RuntimeError(f"vector_norm: expected elements for the order {ord}, got none")
    if ord == 0:
        return (input != 0).sum(dim, keepdim)
    if ord == 2:
        return (input * input).sum(dim, keepdim).sqrt()
    sizes = input.abs()
    if math.isinf(ord):
        return sizes.amax(dim, keepdim) if ord > 0 else sizes.amin(dim, keepdim)
    return sizes.sum(dim, keepdim) if ord == 1 else (sizes**ord).sum(dim, keepdim) ** (1 / ord)


@composite(forms=FUNCTION | METHOD | OUT, group="nn")
def norm(
    input: Tensor,
    p: Any = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: dtype | None = None,
) -> Tensor:
    """The `p`-norm over `dim`, or of all elements; "fro" is 2, and "nuc" the nuclear norm."""
    if p is None or type(p) is str:
        if p == "nuc":
            return ops.linalg_matrix_norm(input, p, dim or (-2, -1), keepdim, dtype=dtype)
        if p not in (None, "fro"):
            raise RuntimeError(f"norm: expected a number, 'fro' or 'nuc' for p, got {p!r}")
        p = 2
    return linalg_vector_norm(input, p, dim, keepdim, dtype=dtype)


@composite(group="wide")
def dist(input: Tensor, other: Tensor, p: Number = 2) -> Tensor:
    """The `p`-norm of the difference."""
    return linalg_vector_norm(input - other, p)


@composite(forms=FUNCTION | NN, group="wide")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of x1 - x2 + eps over the last dimension."""
    return linalg_vector_norm(x1 - x2 + eps, p, -1, keepdim)


@composite(forms=NN | OUT, group="nn")
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = (1,), eps: float = 1e-12) -> Tensor:
    """The tensor divided by its `p`-norm over `dim`, or by `eps` where that is larger."""
    return input / linalg_vector_norm(input, p, dim, True).clamp(min=eps)


@composite(forms=FUNCTION | NN, group="nn")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`, whose norms count as at least `eps`."""
    if not (x1.is_floating_point() or x2.is_floating_point()) or eps < 0:
        raise RuntimeError(
            "cosine_similarity: expected a floating dtype and an eps of zero or more, "
            f"got {x1.dtype}, {x2.dtype} and {eps}"
        )
    if x1.dtype != x2.dtype:
        common = ops.result_type(x1, x2)
        x1, x2 = x1.to(common), x2.to(common)
    whole = ops.broadcast_tensors(x1, x2)

    def direction(x: Tensor, expanded: Tensor) -> Tensor:
        if x.ndim != expanded.ndim or (x.ndim and x.size(dim) != expanded.size(dim)):
            x = expanded
        length = linalg_vector_norm(x, 2, dim, True)
        # Only the value is raised to eps, so a short vector still has a gradient.
        return x / (length + (eps - length.detach()).relu())

    return (direction(x1, whole[0]) * direction(x2, whole[1])).sum(dim)
