"""Softmax and its relatives."""

from __future__ import annotations

import math

from c10.op.annotations import Ints, Tensor, dtype
from c10.op.declare import FUNCTION, METHOD, NN, OUT, composite
from c10.op.reduction import FLOATING, TO_FLOATING, linewise, reduction, unreduce
from c10.op.transforms import GENERAL

FORMS = FUNCTION | METHOD | NN | OUT


def _sample(make, n: int) -> tuple:  # type: ignore[no-untyped-def]
    return make(n, n), -1


def _backward_sample(make, n: int) -> tuple:  # type: ignore[no-untyped-def]
    return make(n, n, low=-3, high=0), make(n, n), -1


def _below_peak(input: Tensor, dim: Ints | int | None) -> Tensor:
    return input - input.amax(dim, True) if input.numel() else input


@linewise(
    takes=FLOATING,
    forms=FORMS,
    derivative=lambda grad, result, dim: softmax_backward(result, grad, dim),
    tangent=lambda tangent, result, dim: softmax_backward(result, tangent.to(result.dtype), dim),
    sample=_sample,
    autocast="float32 on gpu",
)
def softmax(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """exp(x), scaled to sum to 1 along `dim`."""
    powers = _below_peak(input, dim).exp()
    return powers / powers.sum(dim, True)


@linewise(
    takes=FLOATING,
    forms=FORMS,
    derivative=lambda grad, result, dim: log_softmax_backward(result, grad, dim),
    sample=_sample,
    autocast="float32 on gpu",
)
def log_softmax(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """The logarithm of `softmax`, computed without overflow or underflow."""
    shifted = _below_peak(input, dim)
    return shifted - shifted.exp().sum(dim, True).log()


@linewise(takes=FLOATING, forms=0, sample=_backward_sample)
def softmax_backward(input: Tensor, grad: Tensor, dim: int | None) -> Tensor:
    """The gradient of softmax, whose result was `input`."""
    return input * (grad - (grad * input).sum(dim, True))


@linewise(takes=FLOATING, forms=0, sample=_backward_sample)
def log_softmax_backward(input: Tensor, grad: Tensor, dim: int | None) -> Tensor:
    """The gradient of log_softmax, whose result was `input`."""
    return grad - input.exp() * grad.sum(dim, True)


@composite(forms=NN, sample=_sample, group="wide")
def softmin(input: Tensor, dim: int | None = None, dtype: dtype | None = None) -> Tensor:
    """The softmax of -x."""
    return softmax(-input, dim, dtype)


def _logsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: Ints) -> Tensor:
    # exp(input - result) would be wrong where the result has rounded, and NaN where it is infinite.
    finite = input.nan_to_num(math.nan)
    if dim and len(dim) == 1:
        shares = finite.softmax(dim[0])
    else:
        powers = _below_peak(finite, dim).exp()
        shares = powers / powers.sum(dim, True)
    return unreduce(grad.masked_fill(result == -math.inf, 0), input.shape, dim) * shares


@reduction(
    takes=TO_FLOATING, forms=FUNCTION | METHOD | OUT, derivative=_logsumexp_gradient, group="nn",
    autocast="float32 on gpu",
    complex=GENERAL,
)
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """log(sum(exp(x))) over `dim`, computed without overflow."""
    if not input.numel():
        return input.sum(dim, keepdim) - math.inf
    peak = input.amax(dim, True)
    peak = peak.masked_fill(peak.isinf(), 0)
    return (input - peak).exp().sum(dim, True).log() + peak
