"""`torch.sparse`: the constructors of sparse tensors, their arithmetic and their products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.missing import refuses
from c10.as_torch.sparse_tensor import COO, CSC, CSR, RULES, SparseTensor, built

# Linear in the values, so that repeated coordinates do no harm.
_LINEAR = "clone detach neg contiguous cpu cuda float double half bfloat16"
# These give 0 for 0.
_POINTWISE = """
    abs asin asinh atan atanh ceil erf expm1 floor log1p nan_to_num relu round sign sin sinh sqrt
    square tan tanh trunc bool int long
"""
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "amax", "amin": "amin"}
_REDUCTIONS |= {"max": "amax", "min": "amin"}


def _is_sparse(value: Any) -> bool:
    return isinstance(value, SparseTensor)


def sparse_coo_tensor(
    indices: Any, values: Any, size: Any = None, *, dtype: Any = None, device: Any = None,
    requires_grad: bool = False, check_invariants: Any = None, is_coalesced: Any = None,
) -> SparseTensor:  # fmt: skip
    if requires_grad:
        raise refuses("sparse leaves that require grad; let the values require it")
    of = c10.as_tensor(values, dtype=dtype, device=device)
    at = c10.as_tensor(indices, dtype=c10.int64, device=of.device)
    if at.dim() != 2 or at.shape[1:] != of.shape[:1]:
        shapes = f"{tuple(at.shape)} and {tuple(of.shape)}"
        raise RuntimeError(f"sparse_coo_tensor: expected (dims, n) and (n, ...), got {shapes}")
    least = [*(at.amax(1) + 1 if len(of) else at.sum(1)).tolist(), *of.shape[1:]]
    size = least if size is None else size
    if len(size) != len(least) or any(map(int.__gt__, least, size)) or (at < 0).any():
        raise RuntimeError(f"sparse_coo_tensor: expected indices from 0 within {tuple(size)}")
    return built(at, of, size, bool(is_coalesced))


def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **options: Any
) -> SparseTensor:
    starts, columns = (c10.as_tensor(each).long() for each in (crow_indices, col_indices))
    if starts.dim() != 1:
        raise refuses("batches of compressed sparse matrices")
    if not len(starts) or starts[0] != 0 or starts[-1] != len(columns):
        raise RuntimeError(f"sparse_csr_tensor: expected offsets from 0 to {len(columns)}")
    at = c10.stack([c10.repeat_interleave(starts.diff()), columns])
    made = sparse_coo_tensor(at, values, size, **options)
    if size is not None and size[0] != len(starts) - 1:
        raise RuntimeError(f"sparse_csr_tensor: expected {size[0] + 1} offsets, got {len(starts)}")
    return built(made._at, made._of, (len(starts) - 1, *made.shape[1:]), True, CSR)


def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **options: Any
) -> SparseTensor:
    size = size and (size[1], size[0], *size[2:])
    return sparse_csr_tensor(ccol_indices, row_indices, values, size, **options).transpose(0, 1)


FloatTensor = partial(sparse_coo_tensor, dtype=c10.float32)
DoubleTensor = partial(sparse_coo_tensor, dtype=c10.float64)
LongTensor = partial(sparse_coo_tensor, dtype=c10.int64)


def _distinct(input: SparseTensor) -> SparseTensor:
    return input.coalesce() if input.layout is COO else input


def _on_values(name: str, prepare: Callable[[Any], Any]) -> Callable[..., SparseTensor]:
    def rule(input: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
        input = prepare(input)
        return input.with_values(getattr(input._of, name)(*args, **kwargs))

    return rule


def _to(input: SparseTensor, *args: Any, **kwargs: Any) -> Tensor:
    args = tuple(arg._of if _is_sparse(arg) else arg for arg in args)
    if not _is_sparse(input):
        return input.to(*args, **kwargs)
    if not input._of[:0].to(*args, **kwargs).dtype.is_differentiable:  # It rounds each sum.
        input = _distinct(input)
    return input.with_values(input._of.to(*args, **kwargs))


def _pow(input: Any, exponent: Any) -> SparseTensor:
    if isinstance(exponent, Tensor) or exponent == 0:
        raise RuntimeError(f"pow: expected a number other than 0 as the exponent, got {exponent}")
    return _on_values("pow", _distinct)(input, exponent)


def _add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    is_tensor = isinstance(input, Tensor)
    if not (_is_sparse(other) and is_tensor):
        if isinstance(other, Tensor) and input.layout is not COO:
            return input.to_dense().add(other, alpha=alpha)
        raise RuntimeError("add: expected dense + sparse or sparse + sparse, got another order")
    if not _is_sparse(input):
        return input.add(other.to_dense(), alpha=alpha)
    if input.shape != other.shape or len(input._at) != len(other._at):
        raise RuntimeError(f"add: expected one sparse shape, got {input.shape} and {other.shape}")
    added = other._of.to(c10.promote_types(input.dtype, other.dtype))
    at = c10.cat([input._at, other._at], 1)
    of = c10.cat([input._of, added if alpha == 1 else added * alpha])
    return built(at, of, input.shape).coalesce().to_sparse(layout=input.layout)


def _picked(dense: Tensor, like: SparseTensor) -> Tensor:
    return dense.expand(like.shape)[tuple(like._at)]


def _mul(input: Any, other: Any) -> SparseTensor:
    if not _is_sparse(input):
        input, other = other, input
    if not _is_sparse(other):
        is_number = not isinstance(other, Tensor) or not other.dim()
        return input.with_values(input._of * (other if is_number else _picked(other, input)))
    if input.shape != other.shape or len(input._at) != len(other._at):
        raise RuntimeError(f"mul: expected one sparse shape, got {input.shape} and {other.shape}")
    first, second = input.coalesce(), other.coalesce()
    both = c10.cat([first._at, second._at], 1)
    _, place, counts = both.unique(dim=1, return_inverse=True, return_counts=True)
    ours, theirs = (counts[place] == 2).split([first._nnz(), second._nnz()])
    product = built(first._at[:, ours], first._of[ours] * second._of[theirs], input.shape, True)
    return product.to_sparse(layout=input.layout)


def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> SparseTensor:
    if not _is_sparse(input) or (isinstance(other, Tensor) and other.dim()):
        raise RuntimeError("div: expected a sparse tensor and a number, got a tensor to divide by")
    return _on_values("div", _distinct)(input, other, rounding_mode=rounding_mode)


def sum(input: SparseTensor, dim: Any = None, dtype: Any = None) -> Tensor:
    """Sparse while any sparse dimension is left."""
    count, dims = len(input._at), range(input.dim())
    gone = {dims[each] for each in (dims if dim is None else [dim] if type(dim) is int else dim)}
    of = input._of.unsqueeze(-1).sum(
        [d - count + 1 for d in gone if d >= count] + [-1], dtype=dtype
    )
    if not (kept := [d for d in range(count) if d not in gone]):
        return of.sum(0)
    return built(input._at[kept], of, [input.shape[d] for d in dims if d not in gone]).coalesce()


def log_softmax(input: SparseTensor, dim: int, *, dtype: Any = None) -> SparseTensor:
    """Elements that are not stored count as -inf."""
    input = input.coalesce()
    input = input.with_values(input._of.to(dtype or input.dtype))
    dim, at, of = range(input.dim())[dim], input._at, input._of
    if dim >= len(at):
        return input.with_values(of.log_softmax(dim - len(at) + 1))
    others = at.index_fill(0, c10.tensor([dim], device=at.device), 0)
    line = others.unique(dim=1, return_inverse=True)[1]
    largest = c10.zeros_like(of).index_reduce(0, line, of.detach(), "amax", include_self=False)
    shifted = of - largest[line]
    totals = c10.zeros_like(of).index_add(0, line, shifted.exp())
    return input.with_values(shifted - totals[line].log())


def softmax(input: SparseTensor, dim: int, *, dtype: Any = None) -> SparseTensor:
    logs = log_softmax(input, dim, dtype=dtype)
    return logs.with_values(logs._of.exp())


def _sparse_product(left: SparseTensor, right: SparseTensor) -> SparseTensor:
    """Each element on the left meets one row on the right."""
    right = right.to_sparse(layout=CSR)
    starts, (rows, inner) = right.crow_indices(), left._at
    counts = starts.diff()[inner]
    ours = c10.repeat_interleave(counts)
    shifts = starts[inner] - (counts.cumsum(0) - counts)
    theirs = c10.arange(len(ours), device=ours.device) + shifts[ours]
    at, of = c10.stack([rows[ours], right._at[1][theirs]]), left._of[ours] * right._of[theirs]
    return built(at, of, (left.shape[0], right.shape[1])).coalesce().to_sparse(layout=left.layout)


def mm(mat1: Any, mat2: Any, reduce: str = "sum") -> Tensor:
    """A product of matrices, or with a vector. It is sparse only if both are."""
    if not _is_sparse(mat1) and not _is_sparse(mat2):
        return c10.mm(mat1, mat2)
    if any(_is_sparse(each) and (len(each._at), each.dim()) != (2, 2) for each in (mat1, mat2)):
        raise refuses("sparse products other than of matrices")
    if not _is_sparse(mat1):
        flat = mm(mat2.t(), mat1.reshape(-1, mat1.shape[-1]).T)
        return flat.T.reshape(*mat1.shape[:-1], len(flat))
    if mat2.dim() > 2:
        flat = mm(mat1, mat2.movedim(-2, 0).flatten(1))
        return flat.view(len(flat), *mat2.shape[:-2], mat2.shape[-1]).movedim(0, -2)
    if mat1.shape[1:] != mat2.shape[:1]:
        raise RuntimeError(f"mm: the inner sizes must match, got {mat1.shape} and {mat2.shape}")
    if reduce not in _REDUCTIONS or (reduce != "sum" and _is_sparse(mat2)):
        allowed = ["sum"] if _is_sparse(mat2) else [*_REDUCTIONS]
        raise RuntimeError(f"mm: expected a reduce in {allowed}, got {reduce!r}")
    if _is_sparse(mat2):
        return _sparse_product(mat1, mat2)
    rows, columns = mat1._at
    terms = mat2.index_select(0, columns) * mat1._of.view(-1, *[1] * (mat2.dim() - 1))
    zeros = terms.new_zeros((mat1.shape[0], *mat2.shape[1:]))
    if reduce == "sum":
        return zeros.index_add(0, rows, terms)
    return zeros.index_reduce(0, rows, terms, _REDUCTIONS[reduce], include_self=False)


def addmm(input: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = mm(mat1, mat2) * alpha
    return product + input * beta if beta else product


def _bmm(input: Any, mat2: Any) -> Tensor:
    """One product with a matrix that has the batch along its diagonal."""
    if not _is_sparse(input) or _is_sparse(mat2) or (len(input._at), input.dim()) != (3, 3):
        raise refuses("bmm other than of a sparse batch and a dense one")
    (count, rows, columns), (batch, row, column) = input.shape, input._at
    if mat2.shape[:-1] != (count, columns):
        raise RuntimeError(f"bmm: the sizes must match, got {input.shape} and {mat2.shape}")
    at = c10.stack([batch * rows + row, batch * columns + column])
    diagonal = built(at, input._of, (count * rows, count * columns))
    return mm(diagonal, mat2.flatten(0, 1)).unflatten(0, (count, rows))


def sparse_mask(input: Any, mask: SparseTensor) -> SparseTensor:
    """The elements of `input` at the coordinates of `mask`."""
    if not _is_sparse(mask) or input.shape != mask.shape:
        raise RuntimeError(
            f"sparse_mask: expected a sparse mask of {input.shape}, got {mask.shape}"
        )
    return mask.with_values(_picked(input.to_dense(), mask))


def to_layout(layout: str, input: Any, dense_dim: int | None = None) -> SparseTensor:
    options = {"dense_dim": dense_dim} if dense_dim else {}
    return input.to_sparse(layout={"coo": COO, "csr": CSR, "csc": CSC}[layout], **options)


def rebuilt(layout: str, parts: tuple[Any, ...]) -> SparseTensor:
    """The tensor that a pickle describes. Its claim to be coalesced is checked."""
    if layout == "torch.sparse_coo":
        made = sparse_coo_tensor(*parts[:3])
        is_ordered = parts[3:] == (True,) and c10.equal(made._at, made.coalesce()._at)
        return made._coalesced_(is_ordered)
    if layout not in ("torch.sparse_csr", "torch.sparse_csc"):
        raise refuses(f"the layout {layout}")
    return (sparse_csr_tensor if layout.endswith("csr") else sparse_csc_tensor)(*parts[:4])


RULES.update({name: _on_values(name, lambda input: input) for name in _LINEAR.split()})
RULES.update({name: _on_values(name, _distinct) for name in _POINTWISE.split()})
RULES.update(dict.fromkeys(["mm", "matmul", "mv"], mm))
RULES.update(
    to=_to, type_as=_to, pow=_pow, add=_add, mul=_mul, div=_div, sum=sum, addmm=addmm, bmm=_bmm,
    copy=lambda input, source, non_blocking=False: source.clone().to(input.device),
    sub=lambda input, other, *, alpha=1: _add(input, other, alpha=-alpha),
    linear=lambda input, weight, bias=None: mm(input, weight.t()) + (0 if bias is None else bias),
)  # fmt: skip
