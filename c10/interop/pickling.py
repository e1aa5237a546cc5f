"""Pickle, `copy` and `deepcopy`."""

from __future__ import annotations

from c10._tensor import Tensor
from c10.guts.dtype import dtypes
from c10.interop.borrowing import frombuffer
from c10.op.table import ops
from c10.op.tensor.resize import window
from c10.op.tensor.storage import flat_storage, storage_key

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

uint8 = dtypes["uint8"]


def bytes_of(dense: Tensor) -> memoryview:
    """The bytes of a contiguous CPU tensor, which stay pinned while the view lives."""
    size = dense.element_size()
    start = dense.storage_offset() * size if dense.numel() else 0
    return memoryview(window(dense, uint8, (dense.numel() * size,), (1,), start))


def copy_of_bytes(data: Any) -> Tensor:
    """A uint8 tensor in a block of c10's own, which is aligned and can grow."""
    return frombuffer(data, dtype=uint8).clone()


def as_class(cls: type, tensor: Tensor, requires_grad: bool) -> Tensor:
    """A fresh tensor as a leaf of a subclass, whose own constructor may take anything."""
    if cls is not Tensor:
        tensor = Tensor.__new__(cls, tensor)
    return tensor.requires_grad_() if requires_grad else tensor


def packed(tensor: Tensor) -> tuple[Tensor, tuple[int, ...] | None]:
    """Just the tensor's elements, and the strides that arrange them unless they are dense."""
    if tensor.is_contiguous():
        return tensor, None
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    permuted = tensor.permute(order)
    return (permuted, tensor.stride()) if permuted.is_contiguous() else (tensor.contiguous(), None)


def rebuild(
    data: Any,
    dtype: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    device: str = "cpu",
    requires_grad: bool = False,
    cls: type = Tensor,
) -> Tensor:
    """Make the tensor that `reduce` described. Pickles name this function, so it can't move."""
    if data is None:
        return as_class(cls, ops.empty(shape, dtype=dtype, device=device), requires_grad)
    # In-band data arrives as bytes or a bytearray, and is copied. An out-of-band buffer is shared.
    flat = None if type(data) in (bytes, bytearray) else frombuffer(data, dtype=uint8)
    if flat is None or flat.data_ptr() % dtype.itemsize:
        flat = copy_of_bytes(data)
    tensor = window(flat, dtype, shape, strides, 0)
    return as_class(cls, tensor if device == "cpu" else tensor.to(device), requires_grad)


def reduce(self: Tensor, protocol: int) -> Any:
    """Describe this tensor, and only its own elements, to pickle."""
    cls = type(self)
    if cls.__reduce__ is not object.__reduce__:
        return self.__reduce__()
    if not self.defined():
        return Tensor.__new__, (cls,), self.__getstate__()
    data: Any = None
    strides = None
    if self.device.type != "meta":
        dense, strides = packed(self.detach().cpu())
        if protocol >= 5:
            from pickle import PickleBuffer

            data = PickleBuffer(bytes_of(dense))
        else:
            data = bytes(bytes_of(dense))
    args: tuple[Any, ...] = data, self.dtype, tuple(self.shape), strides
    if self.device.type != "cpu" or self.requires_grad or cls is not Tensor:
        args += str(self.device), self.requires_grad, cls
    return rebuild, args, self.__getstate__()


def set_state(tensor: Tensor, state: Any) -> Tensor:
    """Give a tensor the attributes that `__getstate__` took from another."""
    if state is None:
        return tensor
    if hasattr(tensor, "__setstate__"):
        tensor.__setstate__(state)
        return tensor
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(tensor).update(dict.items(attributes or {}))
    for name, value in slots.items():
        setattr(tensor, name, value)
    return tensor


def copy(self: Tensor) -> Tensor:
    """A new leaf on the same memory."""
    tensor = self.detach() if self.defined() else Tensor()
    requires_grad = self.defined() and self.requires_grad
    return set_state(as_class(type(self), tensor, requires_grad), self.__getstate__())


def deepcopy(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    """A new leaf on new memory. Tensors that shared a storage share its copy."""
    from copy import deepcopy as copy_deeply

    if not self.defined():
        made = memo[id(self)] = as_class(type(self), Tensor(), False)
        return set_state(made, copy_deeply(self.__getstate__(), memo))
    if not self.is_leaf:
        raise RuntimeError(
            "deepcopy: expected a leaf of the graph, got the result of a recorded op; "
            "use detach().clone()"
        )
    plain = self.detach()
    key = storage_key(plain)
    if key not in memo:
        memo[key] = flat_storage(plain).clone()
    tensor = window(memo[key], plain.dtype, plain.shape, plain.stride(), plain.storage_offset())
    made = memo[id(self)] = as_class(type(self), tensor, self.requires_grad)
    if self.grad is not None:
        made.grad = copy_deeply(self.grad, memo)
    return set_state(made, copy_deeply(self.__getstate__(), memo))
