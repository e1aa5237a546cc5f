"""Sums, means, products and logical reductions."""

from __future__ import annotations

import math

from c10.op.annotations import Ints, Tensor, dtype
from c10.op.declare import FUNCTION, METHOD, OUT, composite, ops
from c10.op.reduction import FLOATING, TRUTH, WIDEN, reduced_count, reduction, unreduce
from c10.op.transforms import DEFINITION, GENERAL, LINEAR, MODULAR, PARTWISE

FORMS = FUNCTION | METHOD | OUT


@reduction(
    name="sum",
    autocast="float32 on gpu",
    primitive=True,
    takes=WIDEN,
    forms=FORMS,
    derivative=lambda grad, input_shape, dim: unreduce(grad, input_shape, dim),
    tangent=LINEAR,
    complex=PARTWISE, holomorphic=True, uints=MODULAR,
)
def total(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The sum over `dim`, or of all elements. Integers are summed as int64 unless `dtype` says."""


def summed(terms: Tensor, result: Tensor, dim: Ints | int | None) -> Tensor:
    """A reduction's tangent, from what its gradient gives with the input's tangent as `grad`.

    Each element affects one result, so a gradient that only scales `grad` gives its term.
    """
    return terms.sum(dim, terms.ndim == result.ndim)


def _mean_gradient(grad: Tensor, input_shape: Ints, dim: Ints | None) -> Tensor:
    return unreduce(grad, input_shape, dim) / reduced_count(input_shape, dim)


@reduction(
    takes=FLOATING,
    refusal=RuntimeError,
    forms=FORMS,
    derivative=_mean_gradient,
    tangent=LINEAR,
    complex=PARTWISE, holomorphic=True,
)
def mean(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The mean over `dim`, or of all elements."""
    return input.sum(dim, keepdim) / reduced_count(input.shape, dim)


def _prod_gradient(grad: Tensor, input: Tensor, dim: int | None) -> Tensor:
    # The product before each element times that after it: nothing is divided, so zeros are safe.
    if not input.ndim or not input.numel():
        return grad if input.numel() else input.new_zeros(input.shape)
    lines, axis = (input.flatten(), 0) if dim is None else (input, dim)
    lines = lines if lines.element_size() >= 4 else lines.float()
    one, others = ops.ones_like(lines.narrow(axis, 0, 1)), lines.shape[axis] - 1
    before = ops.cat((one, lines.narrow(axis, 0, others)), axis).cumprod(axis)
    after = ops.cat((lines.narrow(axis, 1, others), one), axis).flip(axis).cumprod(axis)
    products = before * after.flip(axis)
    # Among finite factors, a NaN is a zero that has met an overflow.
    finite = lines.abs().amax(axis, True) < math.inf
    products = products.masked_fill(products.isnan() & finite, 0)
    return products.reshape(input.shape) * unreduce(grad, input.shape, dim)


@reduction(
    primitive=True, takes=WIDEN, forms=FORMS, derivative=_prod_gradient, autocast="float32",
    tangent=lambda tangent, input, result, dim: summed(
        _prod_gradient(tangent, input.to(result.dtype), dim), result, dim
    ),
    complex=GENERAL, holomorphic=True, uints=MODULAR,
)
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The product over `dim`, or of all elements. Integers are multiplied as int64 by default."""


@reduction(forms=0, takes=FLOATING, derivative=lambda grad, input: input * (grad * 2), group="nn")
def sum_square(input: Tensor) -> Tensor:
    """The sum of the squares of all elements."""
    return (input * input).sum()


@reduction(
    forms=0,
    takes=FLOATING,
    derivative=lambda grad, input: input * (grad * (2 / (input.numel() or 1))),
    group="nn",
)
def mean_square(input: Tensor) -> Tensor:
    """The mean of the squares of all elements."""
    return (input * input).mean()


@reduction(name="any", gives=(TRUTH,), forms=FORMS, complex=DEFINITION)
def some(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether any element over `dim`, or of the whole tensor, is nonzero."""
    return (input != 0).sum(dim, keepdim) > 0 if dim else input != 0


@reduction(name="all", gives=(TRUTH,), forms=FORMS, complex=DEFINITION)
def every(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether every element over `dim`, or of the whole tensor, is nonzero."""
    return (input == 0).sum(dim, keepdim) == 0 if dim else input != 0


@reduction(
    forms=0,
    takes=FLOATING,
    derivative=lambda grad, input, dim: ops.where(
        input.isnan(), 0, unreduce(grad, input.shape, dim)
    ),
    group="wide",
    complex=DEFINITION,
)
def nansum_forward(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """`nansum` in the input's own floating dtype."""
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim)


@composite(forms=FORMS, group="wide")
def nansum(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The sum over `dim`, or of all elements, leaving out NaNs."""
    if not input.dtype.is_differentiable:
        return input.sum(dim, keepdim, dtype=dtype)
    if dtype is None:
        return nansum_forward(input, dim, keepdim)
    return input.masked_fill(input.isnan(), 0).sum(dim, keepdim, dtype=dtype)


@composite(forms=FORMS, group="wide")
def nanmean(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The mean over `dim`, or of all elements, leaving out NaNs."""
    if not input.dtype.is_differentiable:
        raise RuntimeError(f"nanmean: expected a floating dtype, got {input.dtype}")
    return nansum(input, dim, keepdim, dtype=dtype) / (input == input).sum(dim, keepdim)
