"""The less common views, in terms of the common ones."""

from __future__ import annotations

from c10.op.annotations import Tensor, Tensors, VarInts, VarTensors
from c10.op.declare import FUNCTION, METHOD, composite
from c10.op.shapes import broadcast_shapes


@composite(forms=METHOD)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """A view with the shape of `other`."""
    return input.view(other.shape)


@composite(forms=METHOD)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """The same elements with the shape of `other`."""
    return input.reshape(other.shape)


@composite(forms=METHOD)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor expanded to the shape of `other`."""
    return input.expand(other.shape)


@composite(sample=lambda make, n: (make(n), (n, n)))
def broadcast_to(input: Tensor, size: VarInts) -> Tensor:
    """The tensor expanded to a shape."""
    return input.expand(size)


@composite(forms=FUNCTION, sample=lambda make, n: (make(n, 1), make(n)))
def broadcast_tensors(tensors: VarTensors = ()) -> Tensors:
    """The tensors expanded to the shape that they all broadcast to."""
    shape = broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple(tensor if tensor.shape == shape else tensor.expand(shape) for tensor in tensors)


@composite(forms=METHOD, sample=lambda make, n: (make(n, n), (n,)))
def sum_to_size(input: Tensor, size: VarInts) -> Tensor:
    """Sum over the dimensions along which `size` would be broadcast to the tensor's shape."""
    shape = input.shape
    if not size:
        return input.sum()
    if shape == size:
        return input
    lead = len(shape) - len(size)
    dims = [dim for dim in range(len(shape)) if dim < lead or size[dim - lead] != shape[dim]]
    if lead < 0 or any(dim >= lead and size[dim - lead] != 1 for dim in dims):
        raise RuntimeError(
            f"sum_to_size: expected a size that broadcasts to {tuple(shape)}, got {size}"
        )
    if len(dims) == lead:
        return input.sum(dims)
    return input.sum(dims, True).view(size)
