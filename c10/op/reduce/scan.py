"""Running totals and extremes along a dimension, and differences between neighbours."""

from __future__ import annotations

from c10.op.annotations import Ints, Number, Tensor, dtype
from c10.op.declare import ALL_FORMS, FUNCTION, METHOD, OUT, composite, ops
from c10.op.elementwise.exp_log_pow import share_of_sum
from c10.op.reduce.minmax import chosen_tangent
from c10.op.reduction import FLOATING, INDEX, VALUE, WIDEN, linewise
from c10.op.shapes import wrap_dim
from c10.op.transforms import DEFINITION, GENERAL, LINEAR, MODULAR, ORDERED, PARTWISE
from c10.op.writing import are_alike

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Parts = tuple[Tensor, ...]

FORMS = FUNCTION | METHOD | OUT


def _scan(join: Callable[[Parts, Parts], Parts], parts: Parts, dim: int) -> Parts:
    """Run an associative `join(earlier, later)` along `dim`, doubling its reach at each step."""
    length, reach = parts[0].shape[dim], 1
    while reach < length:
        earlier = tuple(part.narrow(dim, 0, length - reach) for part in parts)
        later = tuple(part.narrow(dim, reach, length - reach) for part in parts)
        parts = tuple(
            ops.cat((part.narrow(dim, 0, reach), joined), dim)
            for part, joined in zip(parts, join(earlier, later), strict=True)
        )
        reach *= 2
    return parts


@linewise(
    primitive=True,
    takes=WIDEN,
    forms=ALL_FORMS,
    derivative=lambda grad, dim: grad.flip(dim).cumsum(dim).flip(dim),
    tangent=LINEAR,
    autocast="float32 on gpu",
    complex=PARTWISE, holomorphic=True, uints=MODULAR,
)
def cumsum(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """The running sum along `dim`. Integers are summed as int64 unless `dtype` says."""


@linewise(
    takes=WIDEN,
    forms=ALL_FORMS,
    derivative=lambda grad, input, dim: cumprod_backward(input.to(grad.dtype), grad, dim),
    tangent=lambda tangent, input, result, dim: cumprod_tangent(
        input.to(result.dtype), tangent.to(result.dtype), dim
    ),
    group="wide",
    autocast="float32 on gpu",
    complex=DEFINITION, holomorphic=True, uints=MODULAR,
)
def cumprod(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """The running product along `dim`. Integers are multiplied as int64 unless `dtype` says."""
    return _scan(lambda a, b: (a[0] * b[0],), (input,), dim)[0]


@linewise(takes=FLOATING, forms=0, complex=DEFINITION)
def cumprod_backward(input: Tensor, grad: Tensor, dim: int) -> Tensor:
    """The gradient of cumprod, computed without division so that zeros are safe."""
    length = input.shape[dim]
    if length < 2:
        return grad * 1
    one = ops.ones_like(input.narrow(dim, 0, 1))
    before = ops.cat((one, input.narrow(dim, 0, length - 1)), dim).cumprod(dim)
    # after[i] = grad[i] + input[i + 1] * after[i + 1]: a chain of affine maps, from the end.
    factors = ops.cat((input.narrow(dim, 1, length - 1), one), dim).flip(dim)
    chain = _scan(lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]), (factors, grad.flip(dim)), dim)
    return before * chain[1].flip(dim)


def _scanned_tangent(
    join: Callable[[Parts, Parts], Parts], input: Tensor, tangent: Tensor, dim: int
) -> Tensor:
    """The tangent of each prefix, where `join` combines pairs of a value and its tangent."""
    if input.shape[dim] < 2:
        return tangent.clone()
    return _scan(join, (input, tangent.to(input.dtype)), dim)[1]


@linewise(takes=FLOATING, forms=0, group="wide", complex=DEFINITION)
def cumprod_tangent(input: Tensor, grad: Tensor, dim: int) -> Tensor:
    """The tangent of cumprod, where `grad` is that of the input. Nothing is divided."""
    return _scanned_tangent(lambda a, b: (a[0] * b[0], a[1] * b[0] + a[0] * b[1]), input, grad, dim)


@linewise(takes=FLOATING, forms=0, group="wide", complex=DEFINITION)
def logcumsumexp_tangent(input: Tensor, grad: Tensor, dim: int) -> Tensor:
    """The tangent of logcumsumexp: the running mean of `grad`, weighted by exp(input)."""

    def share(own: Tensor, other: Tensor) -> Tensor:
        return (own - other).sigmoid() if own.is_complex() else share_of_sum(own, other)

    def join(earlier: Parts, later: Parts) -> Parts:
        (a, of_a), (b, of_b) = earlier, later
        return a.logaddexp(b), of_a * share(a, b) + of_b * share(b, a)

    return _scanned_tangent(join, input, grad, dim)


@linewise(
    takes=FLOATING,
    forms=FORMS,
    tangent=lambda tangent, input, dim: logcumsumexp_tangent(input, tangent, dim),
    group="wide",
    complex=GENERAL,
)
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """log(cumsum(exp(x))) along `dim`, computed without overflow."""
    return _scan(lambda a, b: (a[0].logaddexp(b[0]),), (input,), dim)[0]


def positions_along(input: Tensor, dim: int) -> Tensor:
    """Each element's position along `dim`, which is counted from the front."""
    positions = ops.arange(input.shape[dim], device=input.device)
    return positions.view(input.shape[dim], *[1] * (input.ndim - dim - 1)).expand(input.shape)


def _running_extreme(input: Tensor, dim: int, beats: Callable[..., Tensor]) -> Parts:
    def join(earlier: Parts, later: Parts) -> Parts:
        wins = beats(later[0], earlier[0]) | later[0].isnan()
        return ops.where(wins, later[0], earlier[0]), ops.where(wins, later[1], earlier[1])

    return _scan(join, (input, positions_along(input, dim).contiguous()), dim)


def _running_gradient(grad: tuple, result: tuple, input_shape: Ints, dim: int) -> Tensor:
    return grad[0].new_zeros(input_shape).scatter_add_(dim, result[1], grad[0])


_RUNNING = {
    "gives": (VALUE, INDEX), "returns": ("values", "indices"), "derivative": _running_gradient,
    "forms": FORMS, "group": "wide", "uints": ORDERED, "tangent": chosen_tangent,
}  # fmt: skip


@linewise(**_RUNNING)
def cummax(input: Tensor, dim: int) -> Parts:
    """The largest element so far along `dim`, and its last position."""
    return _running_extreme(input, dim, ops.ge)


@linewise(**_RUNNING)
def cummin(input: Tensor, dim: int) -> Parts:
    """The smallest element so far along `dim`, and its last position."""
    return _running_extreme(input, dim, ops.le)


def _neighbours(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    length = input.shape[dim]
    pairs = max(length - 1, 0)
    return input.narrow(dim, 0, pairs), input.narrow(dim, length - pairs, pairs)


def _diff_into(out: Tensor, input: Tensor, n: int, dim: int, *ends: Tensor | None) -> bool:
    if n != 1 or not input.ndim or any(end is not None for end in ends):
        return False
    before, after = _neighbours(input, wrap_dim(dim, input.ndim, "diff"))
    fits = are_alike(out, after) and out.dtype.name != "bool"
    return fits and ops.sub(after, before, out=out) is out


@composite(forms=FORMS, into=_diff_into, group="wide")
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The `n`-th difference between neighbours along `dim`; for bool, whether they differ."""
    if n < 0 or not input.ndim:
        raise RuntimeError(
            "diff: expected a tensor with a dimension and an order of zero or more, "
            f"got {input.ndim} dimensions and {n}"
        )
    dim = wrap_dim(dim, input.ndim, "diff")
    if n == 0:
        return input.clone()
    if prepend is not None or append is not None:
        input = ops.cat([part for part in (prepend, input, append) if part is not None], dim)
    for _ in range(min(n, input.shape[dim] or 1)):
        before, after = _neighbours(input, dim)
        input = after ^ before if input.dtype.name == "bool" else after - before
    return input


def _integration_dim(op: str, y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> int:
    dim = wrap_dim(dim, y.ndim, op)
    if y.dtype.name == "bool" or not y.ndim:
        raise RuntimeError(f"{op}: expected a line of numbers, got {y.ndim}-d {y.dtype}")
    if x is not None and dx is not None:
        raise TypeError(f"{op}: expected one of 'x' and 'dx', got both")
    return dim


def _doubled_areas(op: str, y: Tensor, x: Tensor | None, dx: Number | None, dim: int) -> Tensor:
    left, right = _neighbours(y, dim)
    if x is None:
        return (left + right) * (1 if dx is None else dx)
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(f"{op}: expected {y.shape[dim]} points in x, got {len(x)}")
        x = x.view(len(x), *[1] * (y.ndim - dim - 1))
    return (left + right) * diff(x[(None,) * (y.ndim - x.ndim)], 1, dim)


@composite(forms=FUNCTION, aliases=("trapz",), group="wide")
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1
) -> Tensor:
    """The integral along `dim` by the trapezoid rule, at the points `x` or in steps of `dx`."""
    dim = _integration_dim("trapezoid", y, x, dx, dim)
    if not y.shape[dim]:
        return y.sum(dim, dtype=y.dtype)
    if x is None:
        ends = y.select(dim, 0) + y.select(dim, -1)
        return (y.sum(dim) - ends * 0.5) * (1 if dx is None else dx)
    return _doubled_areas("trapezoid", y, x, dx, dim).sum(dim) / 2


@composite(forms=FUNCTION, group="wide")
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Number | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` from the first point to each later one."""
    dim = _integration_dim("cumulative_trapezoid", y, x, dx, dim)
    return _doubled_areas("cumulative_trapezoid", y, x, dx, dim).cumsum(dim) / 2
