"""Grids that several vectors span."""

from __future__ import annotations

from collections.abc import Callable

from c10.op.annotations import Tensor, Tensors, VarTensors
from c10.op.declare import FUNCTION, composite, ops


def _vectors(make: Callable[..., Tensor], n: int) -> tuple:
    return ((make(n), make(n)),)


@composite(forms=FUNCTION, sample=_vectors, group="wide")
def meshgrid(tensors: VarTensors = (), *, indexing: str | None = None) -> Tensors:
    """Each vector expanded over the grid that they span. "xy" swaps the first two dimensions."""
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f'meshgrid: expected indexing to be "ij" or "xy", got {indexing!r}')
    if not tensors:
        raise RuntimeError("meshgrid: expected at least one tensor, got none")
    for tensor in tensors:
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
