"""The less common views, in terms of the common ones."""

from __future__ import annotations

from c10.op.annotations import Ints, Tensor, Tensors, VarInts, VarTensors
from c10.op.declare import FUNCTION, METHOD, composite
from c10.op.shapes import broadcast_shapes, wrap_dim, wrap_dims
from c10.op.view import declare_view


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


@composite
def ravel(input: Tensor) -> Tensor:
    """The elements as a dense vector."""
    return input.contiguous().view(-1)


@composite(sample=lambda make, n: (make(n, n), 1, (1, n)))
def unflatten(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    """Split one dimension into several. One of their sizes may be -1."""
    if not sizes or not input.ndim:
        raise RuntimeError(f"unflatten: expected a dimension and sizes for it, got sizes {sizes}")
    shape = input.shape
    dim = wrap_dim(dim, input.ndim, "unflatten")
    known = 1
    for size in sizes:
        known *= abs(size)
    if sizes.count(-1) == 1 and known and shape[dim] % known == 0:
        sizes = tuple(shape[dim] // known if size == -1 else size for size in sizes)
    elif known != shape[dim] or min(sizes) < 0:
        raise RuntimeError(f"unflatten: expected sizes that multiply to {shape[dim]}, got {sizes}")
    return input.view(*shape[:dim], *sizes, *shape[dim + 1 :])


@composite(aliases=("moveaxis",), sample=lambda make, n: (make(n, n), 0, 1))
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move dimensions to new places, keeping the order of the others."""
    if len(source) != len(destination):
        raise RuntimeError(
            f"movedim: expected a destination for each source, got {source} and {destination}"
        )
    source = wrap_dims(source, input.ndim, "movedim")
    moved = dict(zip(wrap_dims(destination, input.ndim, "movedim"), source, strict=True))
    rest = (dim for dim in range(input.ndim) if dim not in source)
    return input.permute([moved[dim] if dim in moved else next(rest) for dim in range(input.ndim)])


@composite(forms=METHOD, sample=lambda make, n: (make(n, n), (n,)))
def sum_to_size(input: Tensor, size: VarInts) -> Tensor:
    """Sum over the dimensions along which `size` would be broadcast to the tensor's shape."""
    shape = input.shape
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


def _diagonal_gradient(
    grad: Tensor, input_shape: Ints, offset: int, dim1: int, dim2: int
) -> Tensor:
    whole = grad.new_zeros(input_shape)
    whole.diagonal(offset, dim1, dim2).copy_(grad)
    return whole


@declare_view(derivative=_diagonal_gradient, group="wide")
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A diagonal of each matrix over two dimensions, as the last dimension."""
    rows, columns = wrap_dims((dim1, dim2), input.ndim, "diagonal")
    sizes, strides = input.shape, input.stride()
    down, right = max(-offset, 0), max(offset, 0)
    length = max(min(sizes[rows] - down, sizes[columns] - right), 0)
    start = down * strides[rows] + right * strides[columns] if length else 0
    kept = [dim for dim in range(input.ndim) if dim not in (rows, columns)]
    return input.as_strided(
        [*(sizes[dim] for dim in kept), length],
        [*(strides[dim] for dim in kept), strides[rows] + strides[columns]],
        input.storage_offset() + start,
    )


def _unfold_gradient(
    grad: Tensor, input_shape: Ints, dimension: int, size: int, step: int
) -> Tensor:
    whole = grad.new_zeros(input_shape)
    windows = whole.unfold(dimension, size, step)
    # Windows overlap, but no `step` consecutive places within them do.
    for start in range(0, size, step):
        windows[..., start : start + step].add_(grad[..., start : start + step])
    return whole


@declare_view(
    forms=METHOD,
    derivative=_unfold_gradient,
    sample=lambda make, n: (make(n, n), 1, 2, 1),
    group="wide",
)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Sliding windows along a dimension, each window in a new last dimension."""
    dim = wrap_dim(dimension, input.ndim, "unfold")
    sizes, strides = list(input.shape), list(input.stride())
    length, stride = (sizes[dim], strides[dim]) if sizes else (1, 1)
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(
            f"unfold: expected a size from 0 to {length} and a positive step, got {size} and {step}"
        )
    if sizes:
        sizes[dim] = (length - size) // step + 1
        strides[dim] *= step if sizes[dim] > 1 else 1
    return input.as_strided([*sizes, size], [*strides, stride])
