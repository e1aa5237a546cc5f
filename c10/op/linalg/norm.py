"""Norms of vectors and matrices, and the distances that they measure."""

from __future__ import annotations

import math

from c10.op.annotations import Ints, Number, Tensor, dtype
from c10.op.declare import FUNCTION, LINALG, METHOD, NN, OUT, composite, ops
from c10.op.linalg.batches import linalg
from c10.op.reduce.scaling import peak_of, range_factor, widened
from c10.op.reduce.sum_mean_prod import summed
from c10.op.reduction import FLOATING, SIZE, reduced_count, reduction, unreduce
from c10.op.shapes import wrap_dims
from c10.op.transforms import GENERAL, leading
from c10.op.writing import are_alike

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _norm_gradient(
    grad: Tensor, input: Tensor, result: Tensor, ord: Number, dim: Ints | None
) -> Tensor | None:
    grad, result = unreduce(grad, input.shape, dim), unreduce(result, input.shape, dim)
    if ord == 2:
        return ops.norm_backward(grad, input, result)
    if ord == 1:
        return input.sgn() * grad
    if ord == 0:
        return None
    if math.isinf(ord):
        chosen = (input.abs() == result) | input.isnan()
        return input.sgn() * chosen * (grad / chosen.sum(dim, True))
    # Zeros are masked, because the power or its derivative may be infinite there.
    flat = (input == 0) | (result == 0)
    ratio = (input.abs() / result.masked_fill(result == 0, 1)).masked_fill(flat, 1)
    return input.sgn().masked_fill(flat, 0) * ratio ** (ord - 1) * grad


def _norm_tangent(
    tangent: Tensor, input: Tensor, result: Tensor, ord: Number, dim: Ints | None
) -> Tensor | None:
    # A magnitude moves by the real part of the element's direction times the tangent's conjugate.
    terms = _norm_gradient(tangent.conj(), input, result, ord, dim)
    return None if terms is None else summed(terms.real.to(result.dtype), result, dim)


@reduction(
    takes=FLOATING, refusal=RuntimeError, forms=LINALG | OUT, derivative=_norm_gradient, group="nn",
    autocast="float32 on gpu", tangent=_norm_tangent,
    gives=(SIZE,), complex=GENERAL,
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
        factor = range_factor(peak_of(input, dim))  # See Note [Squares in range].
        return (input * factor).square().sum(dim, True).sqrt() / factor
    sizes = input.abs()
    if math.isinf(ord):
        return sizes.amax(dim, keepdim) if ord > 0 else sizes.amin(dim, keepdim)
    if ord == 1:
        return sizes.sum(dim, keepdim)
    # Relative to the element whose power is the largest, no power overflows.
    unit = sizes.detach()
    unit = unit.amin(dim, True) if ord < 0 else unit.amax(dim, True) if unit.numel() else unit.sum()
    unit = ops.where((unit > 0) & (unit < math.inf), unit, 1)
    return ((sizes / unit) ** ord).sum(dim, True) ** (1 / ord) * unit


@composite(forms=FUNCTION | METHOD | OUT, group="nn", autocast="float32 on gpu")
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


@composite(group="wide", autocast="float32 on gpu")
def dist(input: Tensor, other: Tensor, p: Number = 2) -> Tensor:
    """The `p`-norm of the difference."""
    return linalg_vector_norm(input - other, p)


@composite(forms=FUNCTION | NN, group="wide")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of x1 - x2 + eps over the last dimension."""
    return linalg_vector_norm(x1 - x2 + eps, p, -1, keepdim)


def _divisors(input: Tensor, p: float, dim: Ints | None, eps: float) -> Tensor:
    return linalg_vector_norm(input, p, dim, True).clamp(min=eps)


def _normalize_into(out: Tensor, input: Tensor, p: float, dim: Ints | None, eps: float) -> bool:
    fits = are_alike(out, input) and input.element_size() > 2
    return fits and ops.div(input, _divisors(input, p, dim, eps), out=out) is out


@composite(forms=NN | OUT, into=_normalize_into, group="nn")
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = (1,), eps: float = 1e-12) -> Tensor:
    """The tensor divided by its `p`-norm over `dim`, or by `eps` where that is larger."""
    if input.element_size() == 2 and input.is_floating_point():
        return normalize(input.float(), p, dim, eps).to(input.dtype)
    return input / _divisors(input, p, dim, eps)


@composite(
    forms=0, derivative=lambda grad: grad, sample=lambda make, n: (make(n, n), -1e3, 1e3),
    batch=leading, group="nn",
)
def clamp_value(input: Tensor, min: float, max: float) -> Tensor:
    """`clamp`, except that the gradient passes through every element."""
    return input.clamp(min, max)


@composite(forms=FUNCTION | NN, group="nn", autocast="float32 on gpu")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`, whose norms count as at least `eps`."""
    if not (x1.is_floating_point() or x2.is_floating_point()) or eps < 0:
        raise RuntimeError(
            "cosine_similarity: expected a floating dtype and an eps of zero or more, "
            f"got {x1.dtype}, {x2.dtype} and {eps}"
        )
    common = ops.result_type(x1, x2)
    x1, x2 = widened(x1.to(common)), widened(x2.to(common))
    whole = ops.broadcast_tensors(x1, x2)

    def direction(x: Tensor, expanded: Tensor) -> Tensor:
        if x.ndim != expanded.ndim or (x.ndim and x.size(dim) != expanded.size(dim)):
            x = expanded
        return x / clamp_value(linalg_vector_norm(x, 2, dim, True), eps, math.inf)

    cosine = (direction(x1, whole[0]) * direction(x2, whole[1])).sum(dim)
    return clamp_value(cosine, -1, 1).to(common)  # Rounding may carry it past 1.


@linalg(autocast="float32 on gpu")
def linalg_matrix_norm(
    input: Tensor,
    ord: Any = "fro",
    dim: Ints = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """The norm of each matrix over `dim`: "fro", "nuc", or plus or minus 1, 2 or inf."""
    op = "linalg.matrix_norm"
    if input.ndim < 2 or len(dim) != 2 or not input.dtype.is_differentiable:
        raise RuntimeError(
            f"{op}: expected floating matrices over two dimensions, "
            f"got {input.dtype} of {tuple(input.shape)} over {dim}"
        )
    rows, columns = dim = wrap_dims(dim, input.ndim, op)
    input = input.to(dtype)
    if ord == "fro":
        return linalg_vector_norm(input, 2, dim, keepdim)
    if ord in ("nuc", 2, -2):
        sizes = ops.linalg_svdvals(input.movedim(dim, (-2, -1)))
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = input.movedim(dim, (-2, -1)).abs().sum(-2 if ord in (1, -1) else -1)
    else:
        raise RuntimeError(
            f"{op}: expected an order of fro, nuc, 1, 2, inf or minus those, got {ord!r}"
        )
    if ord == "nuc" or (ord > 0 and not sizes.shape[-1]):
        norms = sizes.sum(-1)
    else:
        norms = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return norms.unsqueeze(min(rows, columns)).unsqueeze(max(rows, columns)) if keepdim else norms


@linalg
def linalg_norm(
    input: Tensor,
    ord: Any = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """A vector norm over one dimension or a matrix norm over two. By default, the 2-norm of all."""
    count = input.ndim if dim is None else len(dim)
    if count not in (1, 2) and (ord is not None or dim is not None):
        raise RuntimeError(f"linalg.norm: expected one or two dimensions, got {count}")
    if isinstance(ord, str) or (ord is not None and count == 2):
        return linalg_matrix_norm(input, ord, dim or (0, 1), keepdim, dtype=dtype)
    return linalg_vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@linalg(autocast="float32")
def linalg_cond(input: Tensor, p: Any = None) -> Tensor:
    """The condition number of each matrix in a norm, by default the 2-norm."""
    if p in (None, 2, -2):
        values = ops.linalg_svdvals(input)
        if not values.shape[-1]:
            return values.sum(-1)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse = ops.solve_forward(input, None, None)
    product = linalg_matrix_norm(input, p) * linalg_matrix_norm(inverse, p)
    return product.nan_to_num(math.inf, math.inf)
