"""Queries of a tensor's dtype, shape and device."""

from __future__ import annotations

from c10._tensor import Tensor, fill_slot, install
from c10.op.annotations import Number, Operand
from c10.op.declare import FUNCTION, METHOD, composite
from c10.op.formats import strided
from c10.op.registry import device_of


def is_tensor(obj: object) -> bool:
    """Whether the object is a tensor."""
    return isinstance(obj, Tensor)


@composite(forms=FUNCTION)
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


@composite(forms=FUNCTION)
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating one."""
    return input.is_floating_point()


@composite
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
    return input.dtype.is_complex


@composite
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative values."""
    return input.dtype.is_signed


@composite
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return input.shape == other.shape


@composite(forms=METHOD)
def is_pinned(input: Tensor) -> bool:
    """Whether its memory is locked for a device to read, which none is."""
    return False


@composite(forms=METHOD)
def pin_memory(input: Tensor) -> Tensor:
    """The tensor itself: no backend needs its source memory locked."""
    return input


def _contains(tensor: Tensor, value: Operand) -> bool:
    if not isinstance(value, Tensor | Number | complex):
        raise RuntimeError(f"in: expected a Tensor or a number, got {type(value).__name__}")
    return bool((tensor == value).any())


def _reversed(tensor: Tensor) -> Tensor:
    return tensor.flip(0) if tensor.ndim else tensor


fill_slot("contains", _contains)
install("__reversed__", _reversed)
install("device", property(device_of, doc="Where the tensor lives."))
install("layout", strided)
install("is_sparse", False)
install("is_nested", False)
install("is_quantized", False)
install("itemsize", property(Tensor.element_size))
install("nbytes", property(lambda tensor: tensor.numel() * tensor.element_size()))
install("nelement", Tensor.numel)
install("ndimension", Tensor.dim)
