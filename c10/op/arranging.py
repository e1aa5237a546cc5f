"""Copies that rearrange a tensor's elements: shifts, turns, repeats and diagonals."""

from __future__ import annotations

from math import prod

from c10.guts.dtype import dtypes
from c10.op.annotations import Device, Ints, Operand, Tensor, VarInts, dtype
from c10.op.declare import CONSTANT, FACTORY, FUNCTION, METHOD, NN, OUT, composite, ops
from c10.op.formats import contiguous_format
from c10.op.shapes import wrap_dims

INT64 = dtypes["int64"]


def _need_dims(input: Tensor, least: int, op: str) -> None:
    if input.ndim < least:
        raise RuntimeError(f"{op}: expected at least {least} dimensions, got {input.ndim}")


@composite(group="wide")
def flipud(input: Tensor) -> Tensor:
    """A copy reversed along dimension 0."""
    _need_dims(input, 1, "flipud")
    return input.flip(0)


@composite(group="wide")
def fliplr(input: Tensor) -> Tensor:
    """A copy reversed along dimension 1."""
    _need_dims(input, 2, "fliplr")
    return input.flip(1)


@composite(group="wide")
def rot90(input: Tensor, k: int = 1, dims: Ints = (0, 1)) -> Tensor:
    """A copy given `k` quarter turns from the first of two dimensions towards the second."""
    count = input.ndim
    if len(dims) != 2 or not all(-count <= dim < count for dim in dims):
        raise RuntimeError(f"rot90: expected two of the {count} dimensions, got {dims}")
    first, second = wrap_dims(dims, count, "rot90")
    flipped = input.flip([(), (second,), (first, second), (first,)][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


@composite(
    derivative=lambda grad, shifts, dims: grad.roll([-shift for shift in shifts], dims),
    sample=lambda make, n: (make(n, n), (1,), (1,)),
    group="wide",
)
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """A copy shifted cyclically along `dims`, or without them as if it were flat."""
    if not shifts or len(shifts) != len(dims or (0,)):
        raise RuntimeError(
            f"roll: expected a shift for each of the dimensions {dims}, got {shifts}"
        )
    if not dims:
        return roll(input.reshape(-1), shifts, (0,)).view(input.shape)
    if not input.numel():
        return input.clone()
    for shift, dim in zip(shifts, dims, strict=True):
        size = input.size(dim)
        head, tail = input.split_with_sizes((size - shift % size, shift % size), dim)
        input = ops.cat((tail, head), dim)
    return input


@composite(sample=lambda make, n: (make(n, n), (2,)), group="wide")
def tile(input: Tensor, dims: VarInts) -> Tensor:
    """`repeat`, with any missing counts in front taken as 1."""
    return input.repeat((1,) * (input.ndim - len(dims)) + dims)


@composite(
    forms=0,
    derivative=CONSTANT,
    dynamic=True,
    sample=lambda make, n: (make(n * n, low=0, high=3, dtype=INT64),),
    group="nn",
)
def repeated_positions(counts: Tensor) -> Tensor:
    """Each position in a vector, as int64, as many times as the count there."""
    if not len(counts):
        return counts.new_empty(0, dtype=INT64)
    ends = counts.cumsum(0)
    least, least_sum, total = ops.stack((counts.min(), ends.min(), ends[-1])).tolist()
    if least < 0 or least_sum < 0:
        raise RuntimeError(
            "repeat_interleave: expected counts of zero or more whose sum fits 64 bits, "
            f"got a least of {least} and a sum of {total}"
        )
    steps = ends.new_zeros(total + 1).index_put_((ends,), ends.new_ones(()), True)
    return steps[:total].cumsum(0)


def _repeated_positions(counts: Tensor, total: int | None) -> Tensor:
    if counts.ndim != 1 or counts.dtype not in (INT64, dtypes["int32"]):
        raise RuntimeError(
            "repeat_interleave: expected a vector of int64 or int32 counts, "
            f"got shape {tuple(counts.shape)} and {counts.dtype}"
        )
    if total is not None and counts.is_meta:
        return counts.new_empty(total, dtype=INT64)
    positions = repeated_positions(counts)
    if total is not None and total != len(positions):
        raise RuntimeError(
            f"repeat_interleave: expected counts that add up to {total}, got {len(positions)}"
        )
    return positions


@composite(sample=lambda make, n: (make(n, n), 2, 0), group="nn")
def repeat_interleave(
    input: Tensor,
    repeats: Operand | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice of `dim` (or each element) repeated in place, all alike or each by its own count.

    Given only counts, it repeats their positions.
    """
    if repeats is None:
        return _repeated_positions(input, output_size).to(input.dtype)
    if dim is None:
        input, dim = input.flatten(), 0
    size = input.size(dim)
    dim %= input.ndim
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise RuntimeError(
                f"repeat_interleave: expected 1 or {size} counts, got shape {tuple(repeats.shape)}"
            )
        return input.index_select(dim, _repeated_positions(repeats.expand(size), output_size))
    if repeats < 0 or output_size not in (None, repeats * size):
        raise RuntimeError(
            "repeat_interleave: expected a count of zero or more that gives output_size, "
            f"got {repeats} for {size} slices"
        )
    shape = [*input.shape]
    shape.insert(dim + 1, repeats)
    spread = input.unsqueeze(dim + 1).expand(shape)
    return spread.clone(memory_format=contiguous_format).flatten(dim, dim + 1)


@composite(
    derivative=lambda grad, offset, dim1, dim2: grad.diagonal(offset, dim1, dim2).clone(),
    sample=lambda make, n: (make(n),),
    group="wide",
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


@composite(group="wide")
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {tuple(input.shape)}")
    return input.diagonal().sum()


def _declare_triangle_indices(name: str) -> None:
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: dtype = INT64, device: Device | None = None
    ) -> Tensor:
        if min(row, col) < 0:
            raise RuntimeError(f"{name}_indices: expected sizes of zero or more, got {(row, col)}")
        shift = max(-row, min(offset, col)) + (name == "tril")
        edges = (ops.arange(row, device=device) + shift).clamp(0, col)
        counts, ends = (edges, edges) if name == "tril" else (col - edges, col)
        rows = _repeated_positions(counts, None)
        columns = ops.arange(len(rows), device=device) + (ends - counts.cumsum(0))[rows]
        return ops.stack((rows, columns)).to(dtype)

    composite(
        indices,
        name=f"{name}_indices",
        doc=f"The rows, and below them the columns, of the elements that `{name}` keeps.",
        forms=FUNCTION | FACTORY,
        derivative=CONSTANT,
        sample=lambda make, n: (n, n),
        group="wide",
    )


_declare_triangle_indices("tril")
_declare_triangle_indices("triu")


@composite(forms=FUNCTION | NN, sample=lambda make, n: (make(4, n, n), 2), group="wide")
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn each r * r channels into one that is r times as high and as wide."""
    _need_dims(input, 3, "pixel_shuffle")
    (*batch, channels, height, width), r = input.shape, upscale_factor
    if r <= 0 or channels % (r * r):
        raise RuntimeError(f"pixel_shuffle: expected a square that divides {channels}, got {r}**2")
    left = channels // (r * r)
    blocks = input.reshape(prod(batch) * left, r, r, height, width).permute(0, 3, 1, 4, 2)
    return blocks.clone(memory_format=contiguous_format).view(*batch, left, height * r, width * r)


@composite(forms=FUNCTION | NN, sample=lambda make, n: (make(1, 2 * n, 2 * n), 2), group="wide")
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    _need_dims(input, 3, "pixel_unshuffle")
    (*batch, channels, height, width), r = input.shape, downscale_factor
    if r <= 0 or height % r or width % r:
        raise RuntimeError(f"pixel_unshuffle: expected a divisor of {height} and {width}, got {r}")
    rows, columns = height // r, width // r
    blocks = input.reshape(prod(batch) * channels, rows, r, columns, r).permute(0, 2, 4, 1, 3)
    copy = blocks.clone(memory_format=contiguous_format)
    return copy.view(*batch, channels * r * r, rows, columns)
