"""Products of tensors over chosen dimensions, defined by matrix products and broadcasting."""

from __future__ import annotations

from itertools import zip_longest
from math import prod

from c10.guts.dtype import promote_types
from c10.op.annotations import Number, Tensor, VarTensors
from c10.op.declare import ALL_FORMS, FUNCTION, METHOD, NN, OUT, composite, ops
from c10.op.shapes import broadcast_shapes, wrap_dim

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VarArguments = tuple  # spread, like VarTensors, but unchecked
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_DISTANCE_BLOCK = 1 << 22  # the most differences that cdist holds at once
_plan: Any = None  # loaded on first use: `import c10` should not pay for the planner's imports


@composite(
    forms=FUNCTION, sample=lambda make, n: ("ij,kj->ik", (make(n, n), make(n, n))), group="nn"
)
def einsum(equation: str, operands: VarTensors) -> Tensor:
    """Sum the product of the operands over the subscripts that the result lacks: "ij,jk->ik".

    Without "->" the result has the subscripts that come once, in alphabetical order. "..." stands
    for dimensions that broadcast. Each operand may instead be followed by a list of ints.
    """
    global _plan
    if _plan is None:
        from c10.op._einsum import plan as _plan
    return _plan(equation, *[operand.shape for operand in operands]).evaluate(operands)


@einsum.overload
def _(equation: str | Tensor, operands: VarArguments = ()) -> tuple[Any, ...]:
    if not operands:
        raise ValueError("einsum: expected an equation and at least one operand")
    if not isinstance(equation, Tensor):
        return einsum, equation, operands
    given = (
        [equation, *operands] if isinstance(operands[0], (tuple, list)) else [equation, operands]
    )
    output = "->" + _subscripts(given.pop()) if len(given) % 2 else ""
    return einsum, ",".join(map(_subscripts, given[1::2])) + output, given[::2]


def _subscripts(numbers: Any) -> str:
    if not all(number is ... or number in range(len(_LETTERS)) for number in numbers):
        raise ValueError(f"einsum: expected subscripts from 0 to 51, or ..., got {numbers}")
    return "".join("..." if number is ... else _LETTERS[number] for number in numbers)


@composite(
    forms=FUNCTION | METHOD | OUT,
    aliases=("ger",),
    sample=lambda make, n: (make(n), make(n)),
    group="nn",
)
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The product of each element of one vector with each of another."""
    return ops.mul(*_outer(input, vec2)[1:])


@outer.overload(always=True)
def _outer(input: Tensor, vec2: Tensor) -> tuple:
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(
            f"outer: expected two vectors, got {tuple(input.shape)} and {tuple(vec2.shape)}"
        )
    return ops.mul, input.unsqueeze(1), vec2


@composite(forms=ALL_FORMS, sample=lambda make, n: (make(n, n), make(n), make(n)), group="wide")
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    dtype = promote_types(input.dtype, promote_types(vec1.dtype, vec2.dtype))
    vec1, vec2 = vec1.to(dtype), vec2.to(dtype)
    if dtype.is_floating_point and vec1.ndim == vec2.ndim == 1:
        column, row = vec1.unsqueeze(1), vec2.unsqueeze(0)
        return ops.addmm(input.to(dtype), column, row, beta=beta, alpha=alpha)
    product = outer(vec1, vec2)
    if input.shape != product.shape:
        input = input.expand(product.shape)
    if float in (type(beta), type(alpha)):
        raise RuntimeError(f"addr: expected integer factors for {dtype}, got {beta} and {alpha}")
    if alpha != 1:
        product = (product * alpha).to(dtype)
    if beta == 0:
        return product
    return product + (input if beta == 1 else (input.to(dtype) * beta).to(dtype))


@composite(
    forms=FUNCTION | METHOD | OUT,
    sample=lambda make, n: (make(n, n), make(2, n, n // 2), make(2, n // 2, n)),
    group="wide",
)
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    left, right = tuple(batch1.shape), tuple(batch2.shape)
    if len(left) != 3 or len(right) != 3 or left[::2] != right[:2]:
        raise RuntimeError(f"addbmm: expected (b, m, k) and (b, k, n), got {left} and {right}")
    rows = batch1.transpose(0, 1).flatten(1)
    return ops.addmm(input, rows, batch2.flatten(0, 1), beta=beta, alpha=alpha)


@composite(forms=METHOD, sample=addbmm.sample, group="wide")
def addbmm_(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`addbmm`, in place. An input that has to broadcast is resized."""
    result = addbmm(input, batch1, batch2, beta=beta, alpha=alpha)
    return (input if input.shape == result.shape else input.resize_(result.shape)).copy_(result)


@composite(forms=FUNCTION | OUT, group="wide")
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sum the product over the last `dims` of `a` and the first of `b`, or over two lists."""
    dims = dims.tolist() if hasattr(dims, "tolist") else dims
    if isinstance(dims, (tuple, list)) and len(dims) == 1:
        (dims,) = dims
    if isinstance(dims, int) and 0 <= dims <= min(a.ndim, b.ndim):
        dims = range(-dims, 0), range(dims)
    if not isinstance(dims, (tuple, list)) or len(dims) != 2:
        raise RuntimeError(f"tensordot: expected a count of dimensions or two lists, got {dims}")
    left, right = (
        [
            wrap_dim(dim, tensor.ndim, "tensordot")
            for dim in ([some] if isinstance(some, int) else some)
        ]
        for tensor, some in zip((a, b), dims, strict=True)
    )
    if len(left) != len(right) or len(set(left)) + len(set(right)) != 2 * len(left):
        raise RuntimeError(f"tensordot: expected as many distinct dimensions of each, got {dims}")
    rows = [dim for dim in range(a.ndim) if dim not in left]
    columns = [dim for dim in range(b.ndim) if dim not in right]
    a, b = a.permute(rows + left), b.permute(right + columns)
    before, after = a.shape[: len(rows)], b.shape[len(right) :]
    inner = a.shape[len(rows) :]
    if inner != b.shape[: len(right)]:
        inner = broadcast_shapes(inner, b.shape[: len(right)])
        a, b = a.expand(*before, *inner), b.expand(*inner, *after)
    product = a.reshape(prod(before), prod(inner)) @ b.reshape(prod(inner), prod(after))
    return product.reshape((*before, *after))


@composite(forms=FUNCTION | METHOD | OUT, group="wide")
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum the product over the last dimension of each."""
    if not (input.ndim and other.ndim):
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(
            f"inner: the last sizes must match, got {tuple(input.shape)} and {tuple(other.shape)}"
        )
    if other.ndim <= 2:
        return ops.linear(input, other)
    return ops.linear(input, other.flatten(0, -2)).unflatten(-1, other.shape[:-1])


@composite(
    forms=FUNCTION | METHOD | OUT, sample=lambda make, n: (make(n * n), make(n * n)), group="wide"
)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return input.dot(other)


@composite(
    forms=FUNCTION | METHOD | OUT, sample=lambda make, n: (make(2, 2), make(n, n)), group="wide"
)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `element * other` for each element of `input`."""
    left: list[int] = []
    right: list[int] = []
    merged: list[int] = []
    for m, n in zip_longest(input.shape[::-1], other.shape[::-1], fillvalue=1):
        left, right, merged = [m, 1, *left], [1, n, *right], [m * n, *merged]
    return (input.contiguous().view(left) * other.contiguous().view(right)).reshape(merged)


@composite(
    forms=FUNCTION | NN,
    sample=lambda make, n: (make(n, n), make(n, 3), make(2, n, 3), make(2)),
    group="wide",
)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[i] @ input2 + bias[i]` for each output i."""
    result = einsum("...i,oij,...j->...o", input1, weight, input2)
    return result if bias is None else result + bias


@composite(
    forms=0,
    derivative=lambda grad, result: (
        (grad / (2 * result.masked_fill(result == 0, 1))) * (result != 0)
    ),
    group="wide",
)
def distance_from_square(input: Tensor) -> Tensor:
    """The root of a square that rounding may have made negative. Its slope at 0 is taken as 0."""
    return input.clamp(min=0).sqrt_()


@composite(forms=FUNCTION, sample=lambda make, n: (make(n, 8), make(n, 8)), group="wide")
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The p-norm distance from each row of `x1` to each row of `x2`.

    For p=2 and more than 25 rows it uses a matrix product, which is faster but loses precision for
    close points; "use_mm_for_euclid_dist" and "donot_use_mm_for_euclid_dist" force the choice.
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
    if (p == 2 and by_product[compute_mode]) or not left[-1]:
        # One product gives |a|**2 - 2 a.b + |b|**2.
        first, second = (x.square().sum(-1, keepdim=True) for x in (x1, x2))
        rows = ops.cat([x1 * -2, first, ops.ones_like(first)], -1)
        columns = ops.cat([x2, ops.ones_like(second), second], -1)
        return distance_from_square(rows @ columns.mT)
    per_row = prod(broadcast_shapes(left[:-2], right[:-2])) * right[-2] * right[-1]
    blocks = x1.split(max(_DISTANCE_BLOCK // max(per_row, 1), 1), -2)
    distances = [(block.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1) for block in blocks]
    return distances[0] if len(distances) == 1 else ops.cat(distances, -2)
