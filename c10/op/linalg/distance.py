"""The distances between all pairs of points."""

from __future__ import annotations

from math import inf, prod

from c10.guts.dtype import dtypes
from c10.op.annotations import Launch, Tensor
from c10.op.declare import FUNCTION, composite, ops, structured
from c10.op.reduce.scaling import peak_of, range_factor, widened
from c10.op.registry import backend_of_tensor
from c10.op.shapes import broadcast_shapes
from c10.op.transforms import leading

_DISTANCE_BLOCK = 1 << 22  # the most differences that cdist holds at once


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


def _centred(x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    """With the origin moved among the points. One outlier does not drag it away."""
    if not x2.numel():
        return x1, x2
    origin = x2.detach()[..., :9, :].nanmedian(-2, True)[0].nan_to_num(0, 0, 0)
    return x1 - origin, x2 - origin


def _distances_by_product(x1: Tensor, x2: Tensor, scales: bool) -> Tensor:
    """From |a|**2 - 2 a.b + |b|**2, whose rounding error grows with the points' own lengths."""
    if scales:  # See Note [Squares in range].
        peak = ops.maximum(*(peak_of(x, (-2, -1)) for x in (x1, x2)))
        factor = range_factor(peak.nan_to_num(1, 1))
        return _distances_by_product(x1 * factor, x2 * factor, False) / factor
    x1, x2 = _centred(x1, x2)
    first, second = (x.square().sum(-1, keepdim=True) for x in (x1, x2))
    if x1.element_size() == 8:  # Taking off the rounding error leaves equal points at exactly 0.
        first = first * (1 - (8 + 2 * x1.shape[-1] ** 0.5) * 2.0**-52)
    rows = ops.cat([x1 * -2, first, ops.ones_like(first)], -1)
    columns = ops.cat([x2, ops.ones_like(second), second], -1)
    return clamped_sqrt(rows @ columns.mT)


def _distances_gradient(grad: Tensor, x1: Tensor, x2: Tensor, result: Tensor) -> tuple:
    # The two terms of each gradient cancel where points are close, so they are float64.
    a, b = _centred(x1, x2) if x1.element_size() == 8 else (x1.double(), x2.double())
    weights = ops.norm_backward(grad.double(), 1, result)
    return (
        a * weights.sum(-1, True) - weights @ b,
        b * weights.sum(-2).unsqueeze(-1) - weights.mT @ a,
    )


def _result_shape(op: str, x1: Tensor, x2: Tensor, p: float = 1) -> tuple[int, ...]:
    left, right = tuple(x1.shape), tuple(x2.shape)
    alike = len(left) == len(right) >= 2 and left[:-2] == right[:-2] and left[-1] == right[-1]
    if not alike or x1.dtype != x2.dtype or x1.dtype.name not in ("float32", "float64"):
        raise RuntimeError(
            f"{op}: expected (..., P, M) and (..., R, M), both float32 or float64, "
            f"got {left} of {x1.dtype} and {right} of {x2.dtype}"
        )
    if p not in (1, inf):
        raise RuntimeError(f"{op}: expected a p of 1 or inf, got {p}")
    return *left[:-1], right[-2]


@structured(
    forms=0, derivative={("x1", "x2"): _distances_gradient}, batch=leading, group="wide",
    sample=lambda make, n: (make(n, 8), make(n, 8)),
)
def euclidean_distances(x1: Tensor, x2: Tensor) -> Launch:
    """`cdist` by a matrix product, for float32 or float64 points with one batch shape."""
    return x1.new_empty(_result_shape("euclidean_distances", x1, x2)), x1, x2


@euclidean_distances.define
def _(x1: Tensor, x2: Tensor) -> Tensor:
    return _distances_by_product(x1.double(), x2.double(), x1.element_size() == 8).to(x1.dtype)


def _by_differences(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    per_row = prod(broadcast_shapes(x1.shape[:-2], x2.shape[:-2])) * x2.size(-2) * x2.size(-1)
    blocks = x1.split(max(_DISTANCE_BLOCK // max(per_row, 1), 1), -2)
    distances = [(block.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1) for block in blocks]
    return distances[0] if len(distances) == 1 else ops.cat(distances, -2)


@structured(
    forms=0,
    derivative={
        "x1": lambda grad, x1, x2, p, result: cdist_backward(grad.mT, x2, x1, p, result.mT),
        "x2": lambda grad, x1, x2, p, result: cdist_backward(grad, x1, x2, p, result),
    },
    batch=leading,
    group="wide",
    sample=lambda make, n: (make(n, 8), make(n, 8), inf),
)
def cdist_forward(x1: Tensor, x2: Tensor, p: float) -> Launch:
    """`cdist` with a p of 1 or inf, for float32 or float64 points with one batch shape."""
    return x1.new_empty(_result_shape("cdist_forward", x1, x2, p)), x1, x2, p


cdist_forward.define(_by_differences)


@structured(
    forms=0, batch=leading, group="wide",
    sample=lambda make, n: (make(n, n), make(n, 8), make(n, 8), 1.0, make(n, n)),
)
def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, result: Tensor) -> Launch:
    """The gradient of `x2` in `cdist_forward`. For p = inf, tied coordinates each get all of it."""
    shape = _result_shape("cdist_backward", x1, x2, p)
    if grad.shape != shape or result.shape != shape:
        raise RuntimeError(f"cdist_backward: expected {shape}, got {grad.shape} and {result.shape}")
    return x2.new_empty(x2.shape), grad, x1, x2, p, result


@cdist_backward.define
def _(grad: Tensor, x1: Tensor, x2: Tensor, p: float, result: Tensor) -> Tensor:
    gaps = (x2.unsqueeze(-3) - x1.unsqueeze(-2)).detach()
    signs = gaps.sign() if p == 1 else gaps.sign() * (gaps.abs() == result.unsqueeze(-1))
    return (grad.unsqueeze(-1) * signs).sum(-3).to(x2.dtype)


def _on_one_batch(x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    if x1.shape[:-2] == x2.shape[:-2]:
        return widened(x1), widened(x2)
    batch = broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    return widened(x1).expand(*batch, -1, -1), widened(x2).expand(*batch, -1, -1)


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

    For p=2 and more than 25 rows it uses a matrix product, which is faster than taking differences.
    The CPU then measures close pairs again by their differences, and other devices take the product
    in float64. "use_mm_for_euclid_dist" takes a product for any number of rows, on those devices in
    the inputs' own precision, and "donot_use_mm_for_euclid_dist" takes none.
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
    if p in (1, inf) and left[-1]:
        return cdist_forward(*_on_one_batch(x1, x2), p).to(x1.dtype)
    backend, forced = backend_of_tensor(x1), compute_mode == "use_mm_for_euclid_dist"
    if (p == 2 and by_product[compute_mode]) or not left[-1]:
        if backend.is_host or (not forced and backend.supports(dtypes["float64"])):
            return euclidean_distances(*_on_one_batch(x1, x2)).to(x1.dtype)
        if forced or not left[-1]:
            return _distances_by_product(widened(x1), widened(x2), True).to(x1.dtype)
    return _by_differences(x1, x2, p)
