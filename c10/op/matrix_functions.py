"""Powers, products and norms of matrices."""

from __future__ import annotations

import math
from functools import lru_cache

from c10.op import matrix_calculus as calculus
from c10.op.annotations import Ints, Tensor, Tensors, dtype
from c10.op.declare import FUNCTION, METHOD, ops
from c10.op.factorization import check_matrices, invertible
from c10.op.matrices import identity, linalg, toplevel
from c10.op.shapes import wrap_dim, wrap_dims

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@linalg(sample=lambda make, n: (*invertible(make, n), 3))
def linalg_matrix_power(input: Tensor, n: int) -> Tensor:
    """Each matrix to an integer power."""
    check_matrices(input, "linalg.matrix_power", True, False)
    if n in (0, 1):
        return input.clone() if n else input.tril(-1).triu() + identity(input)
    square, n = input if n > 0 else ops.linalg_inv(input), abs(n)
    power: Any = None
    while True:
        if n & 1:
            power = square if power is None else power @ square
        if not (n := n >> 1):
            return power
        square = square @ square


_SERIES = [[1 / math.factorial(4 * row + i) for i in range(4)] for row in range(5)]


def _log_norms(a: Tensor) -> Tensor:
    """The binary logarithm of each matrix's 1-norm, or 0 if an element is not finite."""
    return a.abs().sum(-2, True).amax(-1, True).log2().nan_to_num(0, 0)


@toplevel(
    forms=FUNCTION | METHOD, derivative=calculus.exponential, sample=lambda make, n: (make(4, 4),)
)
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix."""
    check_matrices(input, "matrix_exp", True, False)
    if not input.is_floating_point():
        raise RuntimeError(f"matrix_exp: expected a floating dtype, got {input.dtype}")
    if not input.numel() or input.shape[-1] == 1:
        return input.exp()
    # Halve each matrix to a norm of at most 1, where 20 terms of the series are exact in float64
    # and 12 in float32, and square the sum back. Small matrices can afford float64.
    single = input.element_size() < 8 and input.shape[-1] > 32
    a = input.float() if single else input.double()
    halvings = _log_norms(a).ceil().clamp(min=0)
    a = a * (-halvings).exp2()
    square = a @ a
    cube, fourth = square @ a, square @ square
    # The roots of the norms of powers bound the rest of the series too (Al-Mohy and Higham, 2009).
    spare = -ops.maximum(_log_norms(cube) / 3, _log_norms(fourth) / 4)
    spare = ops.minimum(spare.floor().clamp(0, 8), halvings)
    halvings, factor = halvings - spare, spare.exp2()
    # Horner's rule in the fourth power, over sums of four terms (Paterson and Stockmeyer).
    powers = ops.stack([identity(a).expand_as(a), a * factor, square * factor**2, cube * factor**3])
    weights = a.new_tensor(_SERIES[: 3 if single else 5])
    total, *sums = (weights @ powers.view(4, -1)).view(-1, *a.shape).unbind()[::-1]
    fourth = fourth * factor**4
    for terms in sums:
        total = terms + fourth @ total
    for step in range(int(halvings.max())):
        total = ops.where(halvings > step, total @ total, total)
    return total.to(input.dtype)


matrix_exp.over_matrices = True


@linalg(sample=lambda make, n: ((make(n, 3), make(3, n), make(n, 2)),))
def linalg_multi_dot(tensors: Tensors) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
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


@linalg(sample=None)
def linalg_vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of vectors along a dimension."""
    if x.dtype != y.dtype or not x.is_floating_point():
        raise RuntimeError(
            f"linalg.vecdot: expected one floating dtype, got {x.dtype} and {y.dtype}"
        )
    return (x * y).sum(dim)


def _triples(make: Any, n: int) -> tuple[Tensor, Tensor]:
    return make(n * n // 3, 3), make(n * n // 3, 3)


@linalg(sample=_triples)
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


@toplevel(sample=_triples)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """As `linalg.cross`, by default along the first dimension of size 3."""
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: expected a dimension of size 3, got {tuple(input.shape)}")
    return linalg_cross(input, other, dim=input.shape.index(3) if dim is None else dim)


# Norms


@linalg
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
        return ops.linalg_vector_norm(input, 2, dim, keepdim)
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
    return ops.linalg_vector_norm(input, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


@linalg
def linalg_cond(input: Tensor, p: Any = None) -> Tensor:
    """The condition number of each matrix in a norm, by default the 2-norm."""
    if p in (None, 2, -2):
        values = ops.linalg_svdvals(input)
        if not values.shape[-1]:
            return values.sum(-1)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse = ops.solve_general(input, None, None)
    product = linalg_matrix_norm(input, p) * linalg_matrix_norm(inverse, p)
    return product.nan_to_num(math.inf, math.inf)


@toplevel(sample=linalg_matrix_power.sample)
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`."""
    return linalg_matrix_power(input, n)
