"""Variances, standard deviations and covariances."""

from __future__ import annotations

from c10.op.annotations import Ints, Tensor
from c10.op.declare import FUNCTION, METHOD, OUT, composite, ops
from c10.op.elementwise.overloads import take_unbiased
from c10.op.reduce.scaling import deviations, peak_of, range_factor, widened
from c10.op.reduce.sum_mean_prod import summed
from c10.op.reduction import FLOATING, SIZE, VALUE, reduced_count, reduction, unreduce
from c10.op.transforms import GENERAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _freedom(input: Tensor, dim: Ints | None, correction: float) -> float:
    return max(0.0, reduced_count(input.shape, dim) - correction)


def _var_gradient(grad: Tensor, input: Tensor, dim: Ints | None, correction: float) -> Tensor:
    factor = unreduce(grad, input.shape, dim) / (_freedom(input, dim, correction) / 2)
    return deviations(input, dim) * factor


def _std_gradient(
    grad: Tensor, input: Tensor, result: Tensor, dim: Ints | None, correction: float
) -> Tensor:
    grad, result = unreduce(grad, input.shape, dim), unreduce(result, input.shape, dim)
    share = grad / _freedom(input, dim, correction)
    return ops.norm_backward(share, deviations(input, dim), result)


def _var_mean_gradient(grad: tuple, input: Tensor, dim: Ints | None, correction: float) -> Tensor:
    of_mean = unreduce(grad[1], input.shape, dim) / reduced_count(input.shape, dim)
    return _var_gradient(grad[0], input, dim, correction) + of_mean


def _std_mean_gradient(
    grad: tuple, input: Tensor, result: tuple, dim: Ints | None, correction: float
) -> Tensor:
    of_mean = unreduce(grad[1], input.shape, dim) / reduced_count(input.shape, dim)
    return _std_gradient(grad[0], input, result[0], dim, correction) + of_mean


def _var_tangent(
    tangent: Tensor, input: Tensor, result: Tensor, dim: Ints | None, correction: float
) -> Tensor:
    return summed(_var_gradient(tangent, input, dim, correction), result, dim)


def _std_tangent(
    tangent: Tensor, input: Tensor, result: Tensor, dim: Ints | None, correction: float
) -> Tensor:
    return summed(_std_gradient(tangent, input, result, dim, correction), result, dim)


def _spread(body: Any, **declaration: Any) -> Any:
    """Declare a variance or a standard deviation."""
    return reduction(
        body,
        takes=FLOATING,
        refusal=RuntimeError,
        complex=GENERAL,
        sample=lambda make, n: (make(n, n), -1),
        **declaration,
    )


def _alone(derivative: Any, rule: Any) -> Any:
    return lambda body: _spread(
        body, derivative=derivative, tangent=rule, gives=(SIZE,), forms=FUNCTION | METHOD | OUT
    )


def _with_mean(derivative: Any, rule: Any) -> Any:
    def both(
        tangent: Tensor, input: Tensor, result: tuple, dim: Ints | None, correction: float,
        keepdim: bool,
    ) -> tuple:  # fmt: skip
        return rule(tangent, input, result[0], dim, correction), tangent.mean(dim, keepdim)

    return lambda body: _spread(
        body, derivative=derivative, tangent=both, gives=(SIZE, VALUE), forms=FUNCTION, group="wide"
    )


@_alone(_var_gradient, _var_tangent)
def var(input: Tensor, dim: Ints | None, correction: float, keepdim: bool) -> Tensor:
    """The variance over `dim`, or of all elements, with n - `correction` degrees of freedom."""
    return deviations(input, dim).square().sum(dim, keepdim) / _freedom(input, dim, correction)


@_alone(_std_gradient, _std_tangent)
def std(input: Tensor, dim: Ints | None, correction: float, keepdim: bool) -> Tensor:
    """The square root of `var`."""
    factor = range_factor(peak_of(input, dim))  # See Note [Squares in range].
    return var(input * factor, dim, correction, True).sqrt() / factor


@_with_mean(_var_mean_gradient, _var_tangent)
def var_mean(input: Tensor, dim: Ints | None, correction: float, keepdim: bool) -> tuple:
    """`var` and `mean` together."""
    return var(input, dim, correction, keepdim), input.mean(dim, keepdim)


@_with_mean(_std_mean_gradient, _std_tangent)
def std_mean(input: Tensor, dim: Ints | None, correction: float, keepdim: bool) -> tuple:
    """`std` and `mean` together."""
    return std(input, dim, correction, keepdim), input.mean(dim, keepdim)


for _op in var, std, var_mean, std_mean:
    take_unbiased(_op)


def _observation_weights(weights: Tensor, name: str, count: int, floating: bool) -> Tensor:
    fits = weights.is_floating_point() == floating and not weights.is_complex()
    if weights.ndim > 1 or weights.numel() != count or not fits:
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
        centred = deviations(rows if rows.dtype.is_differentiable else rows / 1, (1,))
        return (centred @ centred.mH / max(count - correction, 0)).squeeze()
    total = weights.sum()
    if count and total == 0:
        raise RuntimeError("cov: expected weights with a positive sum, got a sum of 0")
    centred = rows - (rows * weights).sum(1, True) / total
    centred = centred - (centred * weights).sum(1, True) / total  # as in `deviations`
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return (centred @ (centred * weights).mH / (total - lost).clamp(min=0)).squeeze()


@composite(group="wide")
def corrcoef(input: Tensor) -> Tensor:
    """The matrix of Pearson's correlations between the rows."""
    rows = widened(input)
    if rows.dtype.is_differentiable:
        rows = rows * range_factor(peak_of(rows, (-1,)))
    covariance = cov(rows)
    dtype = input.dtype if input.dtype.is_differentiable else covariance.dtype
    if not covariance.ndim:
        return (covariance / covariance).to(dtype)
    deviation = covariance.diagonal().real.sqrt()
    found = covariance / deviation[:, None] / deviation
    if found.is_complex():
        return ops.view_as_complex(ops.view_as_real(found).clamp(-1, 1))
    return found.clamp(-1, 1).to(dtype)
