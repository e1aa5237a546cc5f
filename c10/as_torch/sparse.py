"""Sparse tensors in coordinate format, as far as building them and multiplying by dense ones."""

from __future__ import annotations

from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.missing import refuses
from c10.as_torch.unsupported import unsupported

_METADATA = frozenset(["dim", "dtype", "ndim", "ndimension", "numel", "shape", "size"])


class SparseTensor(Tensor):
    """The sum of `values[k]` at each `indices[:, k]`. Beneath it is a meta tensor, with no data.

    Gradients reach the values that it was built from. Any op that is not listed here raises.
    """

    is_sparse, layout = True, unsupported("torch", "sparse_coo")  # type: ignore[assignment]
    _at: Tensor
    _of: Tensor
    _is_coalesced: bool

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", func), "__name__", repr(func)).strip("_")
        if name in _METADATA or name in ("is_floating_point", "len"):
            with c10.overrides.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        if name in ("mm", "matmul", "mv") and not kwargs:
            return mm(*args)
        if name in vars(cls) and type(args[0]) is cls:
            return getattr(args[0], name)(*args[1:], **kwargs or {})
        raise refuses(f"{name} for sparse tensors")

    device = property(lambda self: self._of.device)  # type: ignore[assignment]
    is_cuda = property(lambda self: self._of.is_cuda)  # type: ignore[assignment]
    requires_grad = property(lambda self: self._of.requires_grad)  # type: ignore[assignment]
    T = mT = property(lambda self: self.transpose(-2, -1))  # type: ignore[assignment]

    def _indices(self) -> Tensor:
        return self._at

    def _values(self) -> Tensor:
        return self._of.detach()

    def _nnz(self) -> int:
        return len(self._of)

    def is_coalesced(self) -> bool:
        return self._is_coalesced

    def _checked(self, part: Tensor) -> Tensor:
        if not self._is_coalesced:
            raise RuntimeError("expected a coalesced sparse tensor; call coalesce() first")
        return part

    def indices(self) -> Tensor:
        return self._checked(self._at)

    def values(self) -> Tensor:
        return self._checked(self._of)

    def coalesce(self) -> SparseTensor:
        """The same tensor with its indices sorted, and each only once."""
        at, place = self._at.unique(dim=1, return_inverse=True)
        of = self._of.new_zeros((at.shape[1], *self._of.shape[1:])).index_add(0, place, self._of)
        return _built(at, of, self.shape, True)

    def to_dense(self) -> Tensor:
        return self._of.new_zeros(self.shape).index_put(tuple(self._at), self._of, accumulate=True)

    def transpose(self, dim0: Any, dim1: Any) -> SparseTensor:
        order = list(range(self.dim()))
        order[dim0], order[dim1] = order[dim1], order[dim0]
        return _built(self._at[order], self._of, [self.shape[dim] for dim in order])

    def t(self) -> SparseTensor:
        return self.transpose(0, -1)

    def to(self, *args: Any, **kwargs: Any) -> SparseTensor:
        of = self._of.to(*args, **kwargs)
        return _built(self._at.to(of.device), of, self.shape, self._is_coalesced)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _built, (self._at, self._of, tuple(self.shape), self._is_coalesced)

    def __repr__(self) -> str:
        return f"tensor(indices={self._at}, values={self._of}, size={tuple(self.shape)})"


def _built(at: Tensor, of: Tensor, size: Any, is_coalesced: bool = False) -> SparseTensor:
    made = Tensor.__new__(SparseTensor, c10.empty(tuple(size), dtype=of.dtype, device="meta"))
    made._at, made._of, made._is_coalesced = at, of, is_coalesced
    return made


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
    return _built(at, of, size, bool(is_coalesced))


def to_sparse(self: Tensor) -> SparseTensor:
    at = self.nonzero().T
    return _built(at, self[tuple(at)], self.shape, True)


def mm(mat1: Any, mat2: Any) -> Tensor:
    """The dense product of a sparse matrix and a dense matrix or vector, in either order."""
    if mat2.is_sparse and not mat1.is_sparse and mat1.dim() == 2:
        return mm(mat2.t(), mat1.T).T
    if not mat1.is_sparse:
        return c10.mm(mat1, mat2)
    if mat2.is_sparse or (len(mat1._at), mat1.dim()) != (2, 2) or mat2.dim() > 2:
        raise refuses("sparse products other than of a matrix with a dense matrix or vector")
    if mat1.shape[1:] != mat2.shape[:1]:
        raise RuntimeError(f"mm: the inner sizes must match, got {mat1.shape} and {mat2.shape}")
    rows, columns = mat1._at
    terms = mat2.index_select(0, columns) * mat1._of.view(-1, *[1] * (mat2.dim() - 1))
    return terms.new_zeros((mat1.shape[0], *mat2.shape[1:])).index_add(0, rows, terms)
