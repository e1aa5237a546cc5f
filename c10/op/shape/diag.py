"""Matrices built around a diagonal, and the trace. The view `diagonal` is in slice.pyx."""

from __future__ import annotations

from itertools import accumulate

from c10.op.annotations import Operand, Tensor, VarTensors
from c10.op.declare import FUNCTION, METHOD, OUT, composite, ops
from c10.op.shapes import wrap_dims
from c10.op.transforms import LINEAR


@composite(
    derivative=lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2).clone(),
    tangent=LINEAR,
    sample=lambda make, n: (make(n),),
    group="wide",
    any_dtype=True,
)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices over two dimensions that have the last one of `input` as a diagonal."""
    shape = list(input.shape)
    side = input.size(-1) + abs(offset)
    del shape[-1]
    first, second = wrap_dims((dim1, dim2), len(shape) + 2, "diag_embed")
    shape.insert(first if first < second else second, side)
    shape.insert(second if first < second else first, side)
    matrices = input.new_zeros(shape)
    matrices.diagonal(offset, dim1, dim2).copy_(input)
    return matrices


@composite(forms=FUNCTION | METHOD | OUT, group="wide")
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's diagonal, or the matrix that has a vector as its diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected 1 or 2 dimensions, got {input.ndim}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@composite(sample=lambda make, n: (make(n),), group="wide")
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix that has all the elements as a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@composite(forms=METHOD, sample=lambda make, n: (make(n, n), 0), group="wide")
def fill_diagonal_(input: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """Set the elements whose indices are all equal. With `wrap`, a tall matrix starts over."""
    shape = input.shape
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: expected a matrix or a cube, got shape {tuple(shape)}")
    for start in range(0, shape[0] if wrap and shape[1] else 1, shape[1] + 1):
        line = input[start:] if start else input
        while line.ndim > 1:
            line = line.diagonal()
        line.fill_(fill_value)
    return input


@composite(group="wide", autocast="float32 on host")
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {tuple(input.shape)}")
    return input.diagonal().sum()


@composite(forms=FUNCTION, sample=lambda make, n: ((make(n, n), make(n, n)),), group="wide")
def block_diag(tensors: VarTensors = ()) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere."""
    if not tensors:
        return ops.empty(1, 0)
    blocks = [ops.atleast_2d(tensor) for tensor in tensors]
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
