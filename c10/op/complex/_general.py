"""Factories, reductions and layers on complex tensors, over their real and imaginary parts.

Each function is the definition of the op of its name. That of a reduction gets its arguments as
the op's usual definition does, and any other gets the op's own.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod as product_of
from math import sqrt, tau
from typing import Any

from c10._tensor import Tensor
from c10.guts.checks import check
from c10.guts.dtype import dtype, get_default_dtype
from c10.guts.limits import finfo
from c10.op.annotations import Device, Ints, Tensors
from c10.op.reduce.scan import positions_along
from c10.op.table import ops


def draw(
    size: Ints, distribution: str, first: float, second: float, dtype: dtype, *rest: Any
) -> Tensor:
    if distribution not in ("uniform", "normal") or not dtype.is_complex:
        raise NotImplementedError(f"{distribution}: expected a real dtype and bounds, got {dtype}")
    if distribution == "normal":  # The parts share the variance.
        second /= sqrt(2)
    parts = ops.draw((*size, 2), distribution, first, second, dtype.to_real(), *rest)
    return ops.view_as_complex(parts)


def _complex_dtype(op: str, dtype: dtype | None) -> dtype:
    dtype = dtype or get_default_dtype().to_complex()
    check(dtype.is_complex, "{}: expected a complex dtype for complex bounds, got {}", op, dtype)
    return dtype


def linspace(
    start: complex, end: complex, steps: int, *, dtype: dtype | None, device: Device | None
) -> Tensor:
    rest = steps, _complex_dtype("linspace", dtype).to_real(), device
    real = ops.linspace.apply((start.real, end.real, *rest))
    if not (start.imag or end.imag):
        return real.to(real.dtype.to_complex())
    return ops.from_parts(real, ops.linspace.apply((start.imag, end.imag, *rest)))


def logspace(
    start: complex,
    end: complex,
    steps: int,
    base: float,
    *,
    dtype: dtype | None,
    device: Device | None,
) -> Tensor:
    dtype = _complex_dtype("logspace", dtype)
    return base ** linspace(start, end, steps, dtype=dtype, device=device)


def nonzero(input: Tensor) -> Tensor:
    return input.bool().nonzero()


def prod(input: Tensor, dim: int, keepdim: bool, *, dtype: None) -> Tensor:
    if not input.shape[dim]:
        return input.sum(dim) + 1
    while (length := input.shape[dim]) > 1:
        first, second, odd = input.split_with_sizes((length // 2, length // 2, length % 2), dim)
        input = ops.cat((first * second, odd), dim) if length % 2 else first * second
    return input


def _spread_of_parts(op: Callable[..., Tensor], input: Tensor, *rest: Any) -> Tensor:
    """The variance or the deviation of each part, along a new last dimension."""
    return op.apply((ops.view_as_real(input), *rest))  # type: ignore[attr-defined]


def var(input: Tensor, dim: Ints, correction: float, keepdim: bool) -> Tensor:
    return _spread_of_parts(ops.var, input, dim, correction, keepdim).sum(-1)


def std(input: Tensor, dim: Ints, correction: float, keepdim: bool) -> Tensor:
    return _spread_of_parts(ops.std, input, dim, correction, keepdim).norm(2, -1)


def var_mean(input: Tensor, dim: Ints, correction: float, keepdim: bool) -> Tensors:
    return var(input, dim, correction, keepdim), input.mean(dim, keepdim)


def std_mean(input: Tensor, dim: Ints, correction: float, keepdim: bool) -> Tensors:
    return std(input, dim, correction, keepdim), input.mean(dim, keepdim)


def linalg_vector_norm(
    input: Tensor, ord: float, dim: Ints, keepdim: bool, *, dtype: None
) -> Tensor:
    if ord == 2:
        return ops.linalg_vector_norm(ops.view_as_real(input), 2, (*dim, -1))
    return ops.linalg_vector_norm(input.abs(), ord, dim)


def logsumexp(input: Tensor, dim: Ints, keepdim: bool) -> Tensor:
    if not input.numel():
        return input.sum(dim).log()
    peak = input.detach().real.amax(dim, True).nan_to_num(0, 0, 0)
    return (input - peak).exp().sum(dim, True).log() + peak


def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    totals, length = ops.logcumsumexp.definition(input, dim), input.shape[dim]
    if length < 2:
        return totals
    # The scan groups terms otherwise than a loop would, and so may land on another branch of the
    # logarithm. In a loop each total stays within a quarter turn of the larger of its two terms.
    z, found = input.detach(), totals.detach()
    before = ops.cat((z.narrow(dim, 0, 1), found.narrow(dim, 0, length - 1)), dim)
    restarts = z.real >= before.real
    turns = ((ops.where(restarts, z.imag, before.imag) - found.imag) / tau).round().nan_to_num(0)
    start = (positions_along(z, dim) * restarts).cummax(dim)[0]
    sums = turns.cumsum(dim)
    return totals + (sums - (sums - turns).gather(dim, start)) * (tau * 1j)


def rms_norm(
    input: Tensor, normalized_shape: Ints, weight: Tensor | None, eps: float | None
) -> Tensor:
    # The real op checks the shapes. As in PyTorch, the squares are not those of the magnitudes.
    ops.rms_norm(input.detach().real, normalized_shape, weight if weight is None else weight.real)
    squares = input.square().sum(tuple(range(-len(normalized_shape), 0)), True)
    eps = finfo(input.dtype).eps if eps is None else eps
    scaled = input * (squares / product_of(normalized_shape) + eps).rsqrt()
    return scaled if weight is None else scaled * weight


def bilinear(op: Callable[..., Tensor], left: Tensor, right: Tensor, name: str) -> Tensor:
    """A real product `op(left, right)`, extended to complex factors."""
    message = "{}: expected operands of one dtype, got {} and {}"
    check(left.dtype is right.dtype, message, name, left.dtype, right.dtype)
    a, b, c, d = (x.contiguous() for z in (left, right) for x in (z.real, z.imag))
    return ops.from_parts(op(a, c) - op(b, d), op(a, d) + op(b, c))


def _convolved(op: Any, input: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    result = bilinear(lambda x, w: op(x, w, None, *rest), input, weight, op.name)
    return result if bias is None else result + bias[:, *[None] * (result.ndim - 2)]


def convolution(*args: Any) -> Tensor:
    return _convolved(ops.convolution, *args)


def convolution_transpose(*args: Any) -> Tensor:
    return _convolved(ops.convolution_transpose, *args)


def convolution_backward_weight(image: Tensor, response: Tensor, *rest: Any) -> Tensor:
    op = ops.convolution_backward_weight
    return bilinear(lambda x, y: op(x, y, *rest), image, response, op.name)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    return bilinear(ops.bmm, input, mat2, "bmm")
