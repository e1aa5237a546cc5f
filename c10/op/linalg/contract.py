"""Products of tensors over chosen dimensions, defined by matrix products and broadcasting."""

from __future__ import annotations

from functools import lru_cache
from itertools import zip_longest
from math import prod

from c10.guts.dtype import promote_types
from c10.op.annotations import Number, Tensor, Tensors, VarTensors
from c10.op.declare import ALL_FORMS, FUNCTION, METHOD, NN, OUT, composite, ops
from c10.op.linalg.batches import linalg, toplevel
from c10.op.shapes import broadcast_shapes, wrap_dim
from c10.op.transforms import DEFINITION, Bilinear
from c10.op.writing import are_alike

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VarArguments = tuple  # given as *args, like VarTensors, but unchecked
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_plan: Any = None  # loaded on first use: `import c10` should not pay for the planner's imports


@composite(
    forms=FUNCTION, sample=lambda make, n: ("ij,kj->ik", (make(n, n), make(n, n))), group="nn",
    autocast="lower",
)
def einsum(equation: str, operands: VarTensors) -> Tensor:
    """Sum the product of the operands over the subscripts that the result lacks: "ij,jk->ik".

    Without "->" the result has the subscripts that come once, in alphabetical order. "..." stands
    for dimensions that broadcast. Each operand may instead be followed by a list of ints.
    """
    global _plan
    if _plan is None:
        from c10.op.linalg._einsum import plan as _plan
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


def _addr_into(
    out: Tensor, input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number, alpha: Number
) -> bool:
    if not (beta == 1 and are_alike(out, input) and out.dtype is vec1.dtype is vec2.dtype):
        return False
    fits = vec1.ndim == vec2.ndim == 1 and out.shape == (len(vec1), len(vec2))
    if fits := fits and out.is_floating_point() and type(alpha) is not complex:
        ops.addcmul(input, vec1.unsqueeze(1), vec2, value=alpha, out=out)
    return fits


@composite(
    forms=ALL_FORMS, sample=lambda make, n: (make(n, n), make(n), make(n)), group="wide",
    into=_addr_into, autocast="lower on gpu",
)
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
    dtype = promote_types(input.dtype, promote_types(vec1.dtype, vec2.dtype))
    vec1, vec2 = vec1.to(dtype), vec2.to(dtype)
    if dtype.is_differentiable and vec1.ndim == vec2.ndim == 1:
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
    autocast="lower",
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


def _listed(dims: Any, count: int) -> list[int]:
    if isinstance(dims, int):
        dims = (dims,)
    return [wrap_dim(dim, count, "tensordot") for dim in dims]


@composite(forms=FUNCTION | OUT, group="wide", autocast="promote on gpu")
def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    """Sum the product over the last `dims` of `a` and the first of `b`, or over two lists."""
    dims = dims.tolist() if hasattr(dims, "tolist") else dims
    if isinstance(dims, (tuple, list)) and len(dims) == 1:
        (dims,) = dims
    if isinstance(dims, int) and 0 <= dims <= min(a.ndim, b.ndim):
        dims = range(-dims, 0), range(dims)
    if not isinstance(dims, (tuple, list)) or len(dims) != 2:
        raise RuntimeError(f"tensordot: expected a count of dimensions or two lists, got {dims}")
    left, right = _listed(dims[0], a.ndim), _listed(dims[1], b.ndim)
    if len(left) != len(right) or len(set(left)) + len(set(right)) != 2 * len(left):
        raise RuntimeError(f"tensordot: expected as many distinct dimensions of each, got {dims}")
    if len(left) > 1 and not a.is_contiguous():  # In the order of memory, `reshape` need not copy.
        strides = a.stride()
        pairs = sorted(zip(left, right, strict=True), key=lambda pair: -strides[pair[0]])
        left, right = ([pair[side] for pair in pairs] for side in (0, 1))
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


@composite(forms=FUNCTION | METHOD | OUT, group="wide", autocast="lower")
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
    forms=FUNCTION | METHOD | OUT, sample=lambda make, n: (make(n * n), make(n * n)), group="wide",
    autocast="promote on gpu",
)
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """The inner product of two vectors, the first conjugated."""
    return ops.conjugate_dot(input, other) if input.is_complex() else input.dot(other)


@lru_cache(maxsize=256)
def _interleaved(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """For `kron`: the shapes of its two factors, of their product, and of its result."""
    pairs = [*zip_longest(first[::-1], second[::-1], fillvalue=1)][::-1]
    return (
        tuple(size for m, _ in pairs for size in (m, 1)),
        tuple(size for _, n in pairs for size in (1, n)),
        tuple(size for pair in pairs for size in pair),
        tuple(m * n for m, n in pairs),
    )


def _are_transposed(input: Tensor, other: Tensor) -> bool:
    """Whether both are matrices stored by columns. Their Kronecker product is then so too."""
    if other.is_contiguous() or input.is_contiguous() or not input.ndim == other.ndim == 2:
        return False
    return input.T.is_contiguous() and other.T.is_contiguous()


def _kron_into(out: Tensor, input: Tensor, other: Tensor) -> bool:
    if out.ndim == 2 and _are_transposed(input, other):
        out, input, other = out.T, input.T, other.T
    left, right, both, merged = _interleaved(input.shape, other.shape)
    if fits := out.dtype is input.dtype is other.dtype and out.shape == merged:
        ops.mul(input.contiguous().view(left), other.contiguous().view(right), out=out.view(both))
    return fits


@composite(
    forms=FUNCTION | METHOD | OUT, sample=lambda make, n: (make(2, 2), make(n, n)), group="wide",
    into=_kron_into,
)
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `element * other` for each element of `input`."""
    if _are_transposed(input, other):
        return kron(input.T, other.T).T
    left, right, _, merged = _interleaved(input.shape, other.shape)
    return (input.contiguous().view(left) * other.contiguous().view(right)).reshape(merged)


@composite(
    forms=FUNCTION | NN,
    sample=lambda make, n: (make(n, n), make(n, 3), make(2, n, 3), make(2)),
    group="wide",
    autocast="promote on gpu",
)
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[i] @ input2 + bias[i]` for each output i."""
    result = einsum("...i,oij,...j->...o", input1, weight, input2)
    return result if bias is None else result + bias


@linalg(sample=lambda make, n: ((make(n, 3), make(3, n), make(n, 2)),), autocast="lower")
def linalg_multi_dot(tensors: Tensors) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    if len(tensors) == 3 and tensors[0].ndim == tensors[1].ndim == tensors[2].ndim == 2:
        (a, b, c), (m, k), (n, p) = tensors, tensors[0].shape, tensors[2].shape
        return a.mm(b.mm(c)) if k * p * (m + n) <= m * n * (k + p) else a.mm(b).mm(c)
    chain = [*tensors]
    if len(chain) > 1:
        first, last = chain[0], chain[-1]
        chain[0] = first[None] if first.ndim == 1 else first
        chain[-1] = last[:, None] if last.ndim == 1 else last
    if len(chain) < 2 or {matrix.ndim for matrix in chain} != {2}:
        shapes = [tuple(tensor.shape) for tensor in tensors]
        raise RuntimeError(f"linalg.multi_dot: expected two or more matrices, got {shapes}")
    product = _product(chain, _cheapest_order((*map(len, chain), chain[-1].size(1))))
    if first.ndim == last.ndim == 2:
        return product
    return product.view(first.shape[:-1] + last.shape[1:])


@lru_cache(maxsize=256)
def _cheapest_order(sizes: tuple[int, ...]) -> Any:
    """How to bracket a chain of matrices, as nested pairs of their positions."""
    count = len(sizes) - 1
    costs = {(i, i + 1): 0 for i in range(count)}
    orders: dict[tuple[int, int], Any] = {(i, i + 1): i for i in range(count)}
    for length in range(2, count + 1):
        for i in range(count - length + 1):
            j = i + length
            costs[i, j], cut = min(
                (costs[i, k] + costs[k, j] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )
            orders[i, j] = orders[i, cut], orders[cut, j]
    return orders[0, count]


def _product(chain: list[Tensor], order: Any) -> Tensor:
    if type(order) is int:
        return chain[order]
    return _product(chain, order[0]).mm(_product(chain, order[1]))


@linalg(sample=None, autocast="lower")
def linalg_vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of vectors along a dimension, those of `x` conjugated."""
    if (dtype := x.dtype) is not y.dtype or not dtype.is_differentiable:
        raise RuntimeError(
            f"linalg.vecdot: expected one floating dtype, got {x.dtype} and {y.dtype}"
        )
    return ((x.conj() if dtype.is_complex else x) * y).sum(dim)


def _triples(make: Any, n: int) -> tuple[Tensor, Tensor]:
    return make(n * n // 3, 3), make(n * n // 3, 3)


@linalg(
    sample=_triples,
    derivative={
        "input": lambda grad, other, dim: linalg_cross(other, grad, dim=dim),
        "other": lambda grad, input, dim: linalg_cross(grad, input, dim=dim),
    },
    tangent=Bilinear("input", "other"),
    complex=DEFINITION,
    holomorphic=True,
)
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of 3-vectors along a dimension."""
    if (
        input.ndim != other.ndim
        or input.dtype != other.dtype
        or (input.size(dim), other.size(dim)) != (3, 3)
    ):
        raise RuntimeError(
            f"linalg.cross: expected like tensors of size 3 along dimension {dim}, got "
            f"{input.dtype} of {tuple(input.shape)} and {other.dtype} of {tuple(other.shape)}"
        )
    (a, b, c), (x, y, z) = input.unbind(dim), other.unbind(dim)
    return ops.stack(
        (b * z - c * y, c * x - a * z, a * y - b * x), wrap_dim(dim, input.ndim, "cross")
    )


@toplevel(sample=_triples, autocast="promote on gpu")
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """As `linalg.cross`, by default along the first dimension of size 3."""
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: expected a dimension of size 3, got {tuple(input.shape)}")
    return linalg_cross(input, other, dim=input.shape.index(3) if dim is None else dim)
