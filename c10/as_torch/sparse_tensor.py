"""Sparse tensors. Whatever the layout, one holds a list of coordinates and one of values."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import c10
from c10 import Tensor
from c10.as_torch.missing import refuses
from c10.as_torch.unsupported import unsupported

COO, CSR, CSC = (unsupported("torch", f"sparse_{name}") for name in ("coo", "csr", "csc"))
# By an op's name, what it does when any operand is sparse. `sparse.py` has most of them.
RULES: dict[str, Callable[..., Any]] = {}
_METADATA = frozenset([
    "dim", "dtype", "element_size", "is_complex", "is_floating_point", "len", "ndim", "ndimension",
    "numel", "shape", "size",
])  # fmt: skip
_OF_VALUES = "device is_cpu is_cuda is_meta requires_grad grad_fn is_leaf"
_OPERATORS = {"truediv": "div", "true_divide": "div", "iadd": "add_", "isub": "sub_"}
_OPERATORS |= {"imul": "mul_", "itruediv": "div_", "divide": "div", "multiply": "mul"}


class _LayoutName(str):
    def __reduce__(self) -> tuple[Any, ...]:
        from c10.as_torch.pickles import functions

        return functions._get_layout, (str(self),)


class SparseTensor(Tensor):
    """The sum of `values[k]` at each `indices[:, k]`. Beneath it is a meta tensor, with no data.

    Gradients reach the values that it was built from. An op with no rule raises. In the layouts
    CSR and CSC the coordinates are in order of their rows or columns.
    """

    layout: Any = COO
    _at: Tensor
    _of: Tensor
    _is_coalesced: bool

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", func), "__name__", repr(func))
        name, kwargs = name.strip("_") if name[:2] == "__" else name, dict(kwargs or {})
        name = _OPERATORS.get(name, name)
        if name in _METADATA:
            with c10.overrides.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if callable(vars(cls).get(name)) and type(args[0]) is cls:
            return getattr(args[0], name)(*args[1:], **kwargs)
        if name[0] == "r" and name[1:] in ("add", "sub", "mul", "matmul"):
            name, args = name[1:], args[::-1]
        from c10.as_torch import sparse  # noqa: F401

        target = args[0] if name.endswith("_") else kwargs.pop("out", None)
        if (rule := RULES.get(name.removesuffix("_"))) is None:
            raise refuses(f"{name} for sparse tensors")
        return rule(*args, **kwargs) if target is None else _write(target, rule(*args, **kwargs))

    is_sparse = property(lambda self: self.layout is COO)  # type: ignore[assignment]
    is_sparse_csr = property(lambda self: self.layout is CSR)
    T = mT = property(lambda self: self.transpose(-2, -1))  # type: ignore[assignment]

    @property
    def grad(self) -> Any:
        """The gradient at the stored elements."""
        return None if self._of.grad is None else self.with_values(self._of.grad)

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None:
            raise refuses("assigning a gradient to a sparse tensor")
        self._of.grad = None

    def requires_grad_(self, requires_grad: bool = True) -> SparseTensor:
        if requires_grad != self._of.requires_grad:  # The values may be another tensor's too.
            self._of = (self._of.detach() if self.is_leaf else self._of).requires_grad_(
                requires_grad
            )
        return self

    def with_values(self, of: Tensor) -> SparseTensor:
        """The same coordinates and layout, with other values."""
        size = *self.shape[: len(self._at)], *of.shape[1:]
        return built(self._at.to(of.device), of, size, self._is_coalesced, self.layout)

    def _expect(self, layout: Any, part: Tensor) -> Tensor:
        if self.layout is not layout:
            raise RuntimeError(f"expected a tensor of layout {layout}, got {self.layout}")
        return part

    def _indices(self) -> Tensor:
        return self._expect(COO, self._at)

    def _values(self) -> Tensor:
        return self._of.detach()

    def _nnz(self) -> int:
        return len(self._of)

    def sparse_dim(self) -> int:
        return len(self._at)

    def dense_dim(self) -> int:
        return self._of.dim() - 1

    def is_coalesced(self) -> bool:
        return self._is_coalesced

    def _coalesced_(self, coalesced: bool) -> SparseTensor:
        self._is_coalesced = coalesced
        return self

    def values(self) -> Tensor:
        if not self._is_coalesced:
            raise RuntimeError("expected a coalesced sparse tensor; call coalesce() first")
        return self._of

    def indices(self) -> Tensor:
        self.values()
        return self._indices()

    def _starts(self, dim: int) -> Tensor:
        lines = c10.arange(self.shape[dim] + 1, device=self.device)
        return c10.searchsorted(self._at[dim].contiguous(), lines)

    def crow_indices(self) -> Tensor:
        return self._expect(CSR, self._starts(0))

    def col_indices(self) -> Tensor:
        return self._expect(CSR, self._at[1])

    def ccol_indices(self) -> Tensor:
        return self._expect(CSC, self._starts(1))

    def row_indices(self) -> Tensor:
        return self._expect(CSC, self._at[0])

    def coalesce(self) -> SparseTensor:
        """The same tensor as COO, with its indices sorted, and each only once."""
        if self._is_coalesced and self.layout is COO:
            return self
        at, place = self._at.unique(dim=1, return_inverse=True)
        of = self._of.new_zeros((at.shape[1], *self._of.shape[1:])).index_add(0, place, self._of)
        return built(at, of, self.shape, True)

    def to_dense(self, dtype: Any = None, *, masked_grad: Any = None) -> Tensor:
        zeros = self._of.new_zeros(self.shape)
        dense = zeros.index_put(tuple(self._at), self._of, accumulate=True)
        return dense if dtype is None else dense.to(dtype)

    def to_sparse(self, sparse_dim: int | None = None, *, layout: Any = None) -> SparseTensor:
        if sparse_dim not in (None, len(self._at)):
            raise RuntimeError(f"to_sparse: expected {len(self._at)} dimensions, got {sparse_dim}")
        if (layout := layout or COO) is self.layout:
            return self
        if layout is CSC:
            return self.t().to_sparse(layout=CSR).t()
        if layout is not COO and (layout is not CSR or len(self._at) != 2):
            raise refuses(f"{layout} with {len(self._at)} sparse dimensions")
        ordered = self.coalesce()
        return built(ordered._at, ordered._of, self.shape, True, layout)

    def transpose(self, dim0: Any, dim1: Any) -> SparseTensor:
        order = list(range(self.dim()))
        order[dim0], order[dim1] = order[dim1], order[dim0]
        if order == sorted(order):
            return self
        if max(dim0 % self.dim(), dim1 % self.dim()) >= len(self._at):
            raise RuntimeError(f"transpose: expected sparse dimensions, got {dim0} and {dim1}")
        layout = {CSR: CSC, CSC: CSR}.get(self.layout, COO)
        at, size = self._at[order[: len(self._at)]], [self.shape[dim] for dim in order]
        return built(at, self._of, size, layout is not COO, layout)

    def t(self) -> SparseTensor:
        return self.transpose(0, -1)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """In PyTorch's form."""
        from c10.as_torch.pickles import functions

        at: Any = [self._at]
        if self.layout is not COO:
            dim = int(self.layout is CSC)
            at = self._starts(dim), self._at[1 - dim]
        of = self._of.detach().requires_grad_(self.requires_grad)
        parts = *at, of, self.shape, *[self._is_coalesced] * (self.layout is COO)
        described = functions._rebuild_sparse_tensor, (_LayoutName(repr(self.layout)), parts)
        if not isinstance(self, c10.nn.Parameter):
            return described
        return functions._rebuild_parameter, (self.detach(), self.requires_grad, OrderedDict())

    def __deepcopy__(self, memo: Any) -> SparseTensor:
        from copy import deepcopy

        return self.with_values(deepcopy(self._of, memo))

    def __repr__(self) -> str:
        parts = f"indices={self._at}, values={self._of}, size={tuple(self.shape)}"
        return f"tensor({parts}, nnz={len(self._of)}, layout={self.layout})"


for _name in _OF_VALUES.split():
    setattr(SparseTensor, _name, property(attrgetter(f"_of.{_name}")))


def built(
    at: Tensor, of: Tensor, size: Any, is_coalesced: bool = False, layout: Any = COO
) -> SparseTensor:
    """A sparse tensor with the values `of` at the indices `at`."""
    made = Tensor.__new__(SparseTensor, c10.empty(tuple(size), dtype=of.dtype, device="meta"))
    made._at, made._of, made._is_coalesced = at, of, is_coalesced
    made.layout = layout
    return made


def _write(target: Any, result: Any) -> Tensor:
    """Give the target of an in-place op, or `out`, the result."""
    if not c10.can_cast(result.dtype, target.dtype) or result.shape != target.shape:
        raise RuntimeError(
            f"expected a result that fits {target.dtype} and {tuple(target.shape)}, "
            f"got {result.dtype} and {tuple(result.shape)}"
        )
    if type(target) is not SparseTensor:
        return target.copy_(result.to_dense())
    if type(result) is not SparseTensor:
        raise RuntimeError("expected a sparse result to write to a sparse tensor, got a dense one")
    is_trained = target.requires_grad and target.is_leaf
    if target.requires_grad and is_trained == c10.is_grad_enabled():
        raise refuses("this write to a sparse tensor that requires grad")
    vars(target).update(vars(result.to_sparse(layout=target.layout).to(target.dtype)))
    return target.requires_grad_() if is_trained else target


def to_sparse(
    self: Tensor, sparse_dim: int | None = None, *, layout: Any = None, dense_dim: int | None = None
) -> SparseTensor:
    """The elements, or the blocks over the later dimensions, that are not all zero."""
    count = self.dim() - (dense_dim or 0) if sparse_dim is None else sparse_dim
    if not 0 < count <= self.dim():
        raise RuntimeError(f"to_sparse: expected 1 to {self.dim()} sparse dimensions, got {count}")
    at = (self != 0).unsqueeze(-1).flatten(count).any(-1).nonzero().T
    return built(at, self[tuple(at)], self.shape, True).to_sparse(layout=layout)
