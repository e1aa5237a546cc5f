"""The less common ways to join tensors and to split them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate, pairwise

from c10.guts.dtype import dtypes
from c10.op.annotations import Tensor, Tensors, VarTensors
from c10.op.declare import FUNCTION, OUT, composite, ops
from c10.op.shapes import wrap_dim
from c10.op.slicing import check_piece_count


def _pair(make, n):  # type: ignore[no-untyped-def]
    return ((make(n, n), make(n, n)),)


def _vectors(make, n):  # type: ignore[no-untyped-def]
    return ((make(n), make(n)),)


def _at_least(tensor: Tensor, count: int) -> Tensor:
    if tensor.ndim >= count:
        return tensor
    if count < 3:
        return tensor.view(*[1] * (count - tensor.ndim), *tensor.shape)
    return _at_least(tensor, 2).unsqueeze(2)


def _declare_at_least(count: int) -> None:
    def at_least(tensors: VarTensors = ()) -> Tensor | Tensors:
        views = tuple(_at_least(tensor, count) for tensor in tensors)
        return views[0] if len(views) == 1 else views

    doc = f"Views of the tensors with at least {count} dimensions."
    composite(
        at_least, name=f"atleast_{count}d", doc=doc, forms=FUNCTION, sample=_pair, group="wide"
    )


for _count in (1, 2, 3):
    _declare_at_least(_count)


def _some(tensors: Tensors, op: str) -> Tensors:
    if not tensors:
        raise RuntimeError(f"{op}: expected at least one tensor, got none")
    return tensors


def _joining(arrange: Callable[[Tensors], tuple[list[Tensor], int]], *aliases: str) -> None:
    """Declare an op from its arguments for `cat`, which can then write straight to `out=`."""
    name = arrange.__name__.lstrip("_")

    def as_cat(tensors: Tensors) -> tuple:
        return ops.cat, *arrange(_some(tensors, name))

    def join(tensors: Tensors) -> Tensor:
        return ops.cat(*as_cat(tensors)[1:])

    declaration = {"forms": FUNCTION | OUT, "sample": _pair, "group": "wide"}
    op = composite(join, name=name, doc=arrange.__doc__, aliases=aliases, **declaration)
    op.overload(as_cat, always=True)


def _hstack(tensors: Tensors) -> tuple[list[Tensor], int]:
    """Join vectors end to end, or other tensors along dimension 1."""
    return [_at_least(tensor, 1) for tensor in tensors], 0 if tensors[0].ndim <= 1 else 1


def _vstack(tensors: Tensors) -> tuple[list[Tensor], int]:
    """Join along dimension 0, taking vectors as rows."""
    return [_at_least(tensor, 2) for tensor in tensors], 0


def _dstack(tensors: Tensors) -> tuple[list[Tensor], int]:
    """Join along dimension 2, after `atleast_3d`."""
    return [_at_least(tensor, 3) for tensor in tensors], 2


def _column_stack(tensors: Tensors) -> tuple[list[Tensor], int]:
    """Join along dimension 1, taking vectors as columns."""
    return [t if t.ndim > 1 else t.view(t.numel(), 1) for t in tensors], 1


_joining(_hstack)
_joining(_vstack, "row_stack")
_joining(_dstack)
_joining(_column_stack)


@composite(forms=FUNCTION, sample=_pair, group="wide")
def block_diag(tensors: VarTensors = ()) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere."""
    if not tensors:
        return ops.empty(1, 0)
    blocks = [_at_least(tensor, 2) for tensor in tensors]
    for block in blocks:
        if block.ndim > 2:
            raise RuntimeError(f"block_diag: expected at most 2 dimensions, got {block.ndim}")
    rows, columns = ([0, *accumulate(block.shape[d] for block in blocks)] for d in (0, 1))
    # Made from every block, so that under vmap it is batched if any of them is.
    like = ops.cat([block.new_empty(0) for block in blocks])
    matrix = like.new_zeros((rows[-1], columns[-1]))
    for i, block in enumerate(blocks):
        matrix[rows[i] : rows[i + 1], columns[i] : columns[i + 1]] = block
    return matrix


@composite(forms=FUNCTION, sample=_vectors, group="wide")
def meshgrid(tensors: VarTensors = (), *, indexing: str | None = None) -> Tensors:
    """Each vector expanded over the grid that they span. "xy" swaps the first two dimensions."""
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f'meshgrid: expected indexing to be "ij" or "xy", got {indexing!r}')
    for tensor in _some(tensors, "meshgrid"):
        if tensor.ndim > 1 or (tensor.dtype, tensor.device) != (
            tensors[0].dtype,
            tensors[0].device,
        ):
            raise RuntimeError(
                "meshgrid: expected vectors of one dtype and device, "
                f"got one of shape {tuple(tensor.shape)} and {tensor.dtype}"
            )
    shape = [tensor.numel() for tensor in tensors]
    grids = [
        tensor.view(shape[d], *[1] * (len(shape) - 1 - d)).expand(shape)
        for d, tensor in enumerate(tensors)
    ]
    swapped = indexing == "xy" and len(shape) > 1
    return tuple(grid.transpose(0, 1) if swapped else grid for grid in grids)


@composite(forms=FUNCTION, sample=_vectors, group="wide")
def cartesian_prod(tensors: VarTensors = ()) -> Tensor:
    """A row for each way to take one element from each vector."""
    for tensor in tensors:
        if tensor.ndim != 1:
            raise RuntimeError(f"cartesian_prod: expected vectors, got shape {tuple(tensor.shape)}")
    if len(tensors) == 1:
        return tensors[0]
    return ops.stack(meshgrid(tensors), -1).flatten(0, -2)


@composite(sample=lambda make, n: (make(n, n), 3), group="wide")
def tensor_split(
    input: Tensor,
    indices_or_sections: object = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: object = None,
) -> Tensors:
    """Views of a dimension: a number of nearly equal ones, or those between the indices listed."""
    cuts = indices_or_sections
    if cuts is None:
        cuts = indices if sections is None else sections
    if not input.ndim:
        raise RuntimeError("tensor_split: expected at least one dimension, got a 0-d tensor")
    dim = wrap_dim(dim, input.ndim, "tensor_split")
    if isinstance(cuts, Tensor):
        if cuts.dtype is not dtypes["int64"] or cuts.ndim > 1:
            raise RuntimeError(
                "tensor_split: expected a number or a vector of int64, "
                f"got shape {tuple(cuts.shape)} and {cuts.dtype}"
            )
        cuts = cuts.tolist()
    if isinstance(cuts, (tuple, list, range)):
        whole = (slice(None),) * dim
        return tuple([input[*whole, start:end] for start, end in pairwise([0, *cuts, None])])
    if not hasattr(cuts, "__index__"):
        raise TypeError(f"tensor_split: expected a number or indices, got {type(cuts).__name__}")
    count = cuts.__index__()
    if count <= 0:
        raise RuntimeError(f"tensor_split: expected a positive number of sections, got {count}")
    check_piece_count(count, "tensor_split")
    size, longer = divmod(input.shape[dim], count)
    return input.split_with_sizes([size + 1] * longer + [size] * (count - longer), dim)


def _declare_split(name: str, dim: int, least: int) -> None:
    def split(input: Tensor, indices_or_sections: object) -> Tensors:
        if input.ndim < least:
            raise RuntimeError(f"{name}: expected at least {least} dimensions, got {input.ndim}")
        along, cuts = min(dim, input.ndim - 1), indices_or_sections
        if isinstance(cuts, int) and (cuts <= 0 or input.shape[along] % cuts):
            raise RuntimeError(f"{name}: expected a divisor of {input.shape[along]}, got {cuts}")
        return tensor_split(input, cuts, along)

    composite(
        split,
        name=name,
        doc=f"`tensor_split` along dimension {dim}. A number of sections must divide its size.",
        sample=lambda make, n: (make(n, n, 2), (1,)),
        group="wide",
    )


_declare_split("vsplit", 0, 2)
_declare_split("hsplit", 1, 1)
_declare_split("dsplit", 2, 3)
