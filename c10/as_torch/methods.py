"""Attributes of PyTorch's tensors that only a program written for it would look for."""

from __future__ import annotations

import warnings
from importlib import import_module
from typing import Any

import c10
from c10._tensor import Tensor, fill_slot, install, make_bare_tensor_empty
from c10.as_torch.devices import answering
from c10.as_torch.missing import refuses
from c10.as_torch.storages import extend_untyped_storage, storage
from c10.op.create.from_data import construct
from c10.op.create.legacy import TensorType


def _map_(self: Tensor, *others_and_function: Any) -> Tensor:
    """`apply_(f)`, `map_(a, f)` and `map2_(a, b, f)`, which call `f` on numbers."""
    *others, function = others_and_function
    if self.requires_grad or any(other.requires_grad for other in others):
        raise RuntimeError("apply_, map_: expected no tensor that requires grad; use detach()")
    columns = [tensor.expand_as(self).flatten().tolist() for tensor in (self, *others)]
    return self.copy_(c10.tensor(list(map(function, *columns)), dtype=self.dtype).view(self.shape))


# Where the pickles of release 0.1 look for these methods.
_apply_, _as_subclass, nextafter = _map_, Tensor.as_subclass, Tensor.nextafter


def _dim_order(self: Tensor, *, ambiguity_check: Any = False) -> tuple[int, ...]:
    """The dimensions from the outermost in memory. `ambiguity_check` may list memory formats."""
    formats = [] if isinstance(ambiguity_check, bool) else ambiguity_check
    fitting = sum(self.is_contiguous(memory_format=each) for each in formats)
    strides, order = self.stride(), list(range(self.dim()))
    is_ambiguous = 1 in self.shape or (self.dim() > 1 and len(set(strides) - {0}) < len(strides))
    if ambiguity_check is not False and is_ambiguous and fitting != 1:
        raise RuntimeError(f"dim_order: expected one order to fit, got the strides {strides}")
    is_last = self.dim() == 4 and self.is_contiguous(memory_format=c10.channels_last)
    if self.is_contiguous() != is_last:
        return (0, 2, 3, 1) if is_last else tuple(order)
    moving = [dim for dim in order if strides[dim]]  # An expanded dimension keeps its place.
    ranked = iter(sorted(moving, key=lambda dim: (-strides[dim], -self.shape[dim])))
    return tuple(next(ranked) if strides[dim] else dim for dim in order)


def _module_load(self: Tensor, other: Tensor, assign: bool = False) -> Tensor:
    return (other if assign else self.copy_(other)).detach()


def _allow_factor_first(name: str, operands: int, keyword: str) -> None:
    """Accept the deprecated `t.add_(0.1, u)` for `t.add_(u, alpha=0.1)`, as old optimisers need."""

    def older_form(op: Any, first: Any, factor: Any, *rest: Any, **kwargs: Any) -> Tensor:
        if len(rest) != operands - 1:
            raise TypeError(f"{op.name}: expected {operands} operands, got {len(rest) + 2}")
        return op(first, *rest, **{keyword: factor}, **kwargs)

    getattr(Tensor, name).older_form = older_form


def _on_host(dtype: c10.dtype, *args: Any, device: Any = None) -> Tensor:
    """`Tensor(...)` and `LongTensor(...)` are older than the default device, and ignore it."""
    return construct(dtype, *args, device=device or "cpu")


def _reduce(self: Tensor, protocol: int) -> Any:
    from c10.as_torch.pickles import reduce

    return reduce(self, protocol)


def _from(module: str, name: str, *first: Any) -> Any:
    """A method whose module loads on first use."""

    def method(*args: Any, **kwargs: Any) -> Any:
        return getattr(import_module(f"c10.as_torch.{module}"), name)(*first, *args, **kwargs)

    return method


def _volatile(self: Tensor) -> bool:
    warnings.warn("volatile is always False; use no_grad()", stacklevel=2)
    return False


def _refuse_wrapper(cls: type, *args: Any, **kwargs: Any) -> Any:
    raise refuses(f"__torch_dispatch__, on which the wrapper subclass {cls.__name__} rests")


def extend_tensor() -> None:
    install("__reduce_ex__", _reduce)
    make_bare_tensor_empty()
    extend_untyped_storage()
    fill_slot("new", lambda *args, **kwargs: _on_host(c10.get_default_dtype(), *args, **kwargs))
    TensorType.__call__ = lambda cls, *args, **kwargs: _on_host(cls.dtype, *args, **kwargs)  # type: ignore[method-assign, assignment]
    for name in "add", "sub":
        _allow_factor_first(name, 2, "alpha")
    for name in "addcmul", "addcdiv":
        _allow_factor_first(name, 3, "value")
    for name in "is_mps", "is_xpu", "is_xla", "is_mkldnn", "is_sparse_csr":
        install(name, property(answering(False)), overridable=False)
    install("volatile", property(_volatile))
    install("is_distributed", answering(False))
    for name in "is_shared", "share_memory_":
        install(name, _from("sharing", name))
    install("get_device", lambda self: -1 if self.device.index is None else self.device.index)
    install("storage", storage)
    install("_grad", vars(Tensor)["grad"])
    install("_grad_fn", vars(Tensor)["grad_fn"])
    install("_cdata", property(lambda self: id(self.get_impl())))
    install("_is_view", lambda self: self._base is not None)
    install("to_sparse", _from("sparse_tensor", "to_sparse"))
    install("sparse_mask", _from("sparse", "sparse_mask"), overridable=False)
    for name in "coo", "csr", "csc":
        install(f"to_sparse_{name}", _from("sparse", "to_layout", name), overridable=False)
    install("sparse_dim", answering(0))
    install("dense_dim", lambda self: self.dim())
    install("_is_all_true", Tensor.all)
    install("to_dense", lambda self, dtype=None, *, masked_grad=None: self)
    for name in "apply_", "map_", "map2_":
        install(name, _map_)
    for name in "split", "split_with_sizes", "chunk":  # Here a write to a part is always safe.
        install(f"unsafe_{name}", getattr(Tensor, name))
    install("_make_wrapper_subclass", staticmethod(_refuse_wrapper), overridable=False)
    install("__div__", Tensor.div)
    install("dim_order", _dim_order)
    install("module_load", _module_load)
    install("record_stream", answering(None))
