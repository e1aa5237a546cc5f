"""Norms of vectors and matrices, and the distances that they measure."""

from __future__ import annotations

import math
from math import prod

from c10.guts.dtype import dtypes
from c10.op.annotations import Ints, Number, Tensor, dtype
from c10.op.declare import FUNCTION, LINALG, METHOD, NN, OUT, composite, ops
from c10.op.linalg.batches import linalg
from c10.op.reduce.scaling import peak_of, range_factor, widened
from c10.op.reduce.statistics import over_length
from c10.op.reduction import FLOATING, reduced_count, reduction, unreduce
from c10.op.registry import backend_of_tensor
from c10.op.shapes import broadcast_shapes, wrap_dims

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DISTANCE_BLOCK = 1 << 22  # the most differences that cdist holds at once


def _norm_gradient(
    grad: Tensor, input: Tensor, result: Tensor, ord: Number, dim: Ints | None
) -> Tensor | None:
    grad, result = unreduce(grad, input.shape, dim), unreduce(result, input.shape, dim)
    if ord == 2:
        return over_length(input, result) * grad
    if ord == 1:
        return input.sign() * grad
    if ord == 0:
        return None
    if math.isinf(ord):
        chosen = (input.abs() == result) | input.isnan()
        return input.sign() * chosen * (grad / chosen.sum(dim, True))
    # Zeros are masked, because the power or its derivative may be infinite there.
    flat = (input == 0) | (result == 0)
    ratio = over_length(input.abs(), result).masked_fill(flat, 1)
    return input.sign().masked_fill(flat, 0) * ratio ** (ord - 1) * grad


@reduction(
    takes=FLOATING, refusal=RuntimeError, forms=LINALG | OUT, derivative=_norm_gradient, group="nn",
    autocast="float32 on gpu",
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
    unit = peak_of(input, dim) if ord > 0 else sizes.detach().amin(dim, True)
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


@composite(forms=NN | OUT, group="nn")
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = (1,), eps: float = 1e-12) -> Tensor:
    """The tensor divided by its `p`-norm over `dim`, or by `eps` where that is larger."""
    wide = widened(input)
    return (wide / linalg_vector_norm(wide, p, dim, True).clamp(min=eps)).to(input.dtype)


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
        length = linalg_vector_norm(x, 2, dim, True)
        # Clamp the norm's value but not its gradient, so that a short vector still has one.
        return x / (length + (eps - length.detach()).relu())

    cosine = (direction(x1, whole[0]) * direction(x2, whole[1])).sum(dim)
    value = cosine.detach()  # Rounding may carry it past 1, where a clamp would stop the gradient.
    return (cosine + (value.clamp(-1, 1) - value)).to(common)


@composite(
    forms=0,
    derivative=lambda grad, result: (
        (grad / (2 * result.masked_fill(result == 0, 1))) * (result != 0)
    ),
    group="wide",
)
def clamped_sqrt(input: Tensor) -> Tensor:
    """The root of a square that rounding may have made negative. Its slope at 0 is taken as 0."""
    return input.clamp(min=0).sqrt_()


def _distances_by_product(x1: Tensor, x2: Tensor, scales: bool) -> Tensor:
    """From |a|**2 - 2 a.b + |b|**2, whose rounding error grows with the points' own lengths."""
    if scales:  # See Note [Squares in range].
        peak = ops.maximum(*(peak_of(x, (-2, -1)) for x in (x1, x2)))
        factor = range_factor(peak.nan_to_num(1, 1))
        return _distances_by_product(x1 * factor, x2 * factor, False) / factor
    if x2.numel():  # Move the origin among the points. One outlier must not drag it away.
        origin = x2.detach()[..., :9, :].nanmedian(-2, True)[0].nan_to_num(0, 0, 0)
        x1, x2 = x1 - origin, x2 - origin
    first, second = (x.square().sum(-1, keepdim=True) for x in (x1, x2))
    if x1.element_size() == 8:  # Taking off the rounding error leaves equal points at exactly 0.
        first = first * (1 - (8 + 2 * x1.shape[-1] ** 0.5) * 2.0**-52)
    rows = ops.cat([x1 * -2, first, ops.ones_like(first)], -1)
    columns = ops.cat([x2, ops.ones_like(second), second], -1)
    return clamped_sqrt(rows @ columns.mT)


@composite(
    forms=FUNCTION, sample=lambda make, n: (make(n, 8), make(n, 8)), group="wide",
    autocast="float32",
)
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The p-norm distance from each row of `x1` to each row of `x2`.

    For p=2 and more than 25 rows it uses a matrix product in float64, which is faster than taking
    differences, and accurate to about 1e-7 of the points' spread. "use_mm_for_euclid_dist" takes
    the product in the inputs' own precision, and "donot_use_mm_for_euclid_dist" takes none.
    """
    left, right = tuple(x1.shape), tuple(x2.shape)
    if min(len(left), len(right)) < 2 or left[-1] != right[-1]:
        raise RuntimeError(f"cdist: expected (..., P, M) and (..., R, M), got {left} and {right}")
    if x1.dtype != x2.dtype or not x1.is_floating_point():
        raise RuntimeError(f"cdist: expected one floating dtype, got {x1.dtype} and {x2.dtype}")
    if not p >= 0:
        raise RuntimeError(f"cdist: expected p of 0 or more, got {p}")
    by_product = {
        "use_mm_for_euclid_dist_if_necessary": max(left[-2], right[-2]) > 25,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in by_product:
        raise ValueError(f"cdist: expected a mode among {list(by_product)}, got {compute_mode!r}")
    forced = compute_mode == "use_mm_for_euclid_dist" or not left[-1]
    in_double = not forced and backend_of_tensor(x1).supports(dtypes["float64"])
    if (p == 2 and by_product[compute_mode] and (forced or in_double)) or not left[-1]:
        first, second = (x.double() if in_double else widened(x) for x in (x1, x2))
        return _distances_by_product(first, second, not in_double or first is x1).to(x1.dtype)
    per_row = prod(broadcast_shapes(left[:-2], right[:-2])) * right[-2] * right[-1]
    blocks = x1.split(max(_DISTANCE_BLOCK // max(per_row, 1), 1), -2)
    distances = [(block.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1) for block in blocks]
    return distances[0] if len(distances) == 1 else ops.cat(distances, -2)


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
    if input.ndim < 2 or len(dim) != 2 or not input.is_floating_point():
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
