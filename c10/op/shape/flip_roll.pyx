"""Copies that flip, turn or shift a tensor."""

from libc.stdint cimport uint64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport dim_of
from c10.op.registry cimport backend_of
from c10.op.shapes cimport dim_mask
from c10.op.tensor.copy cimport allocate_in_format

from c10.op.declare import composite, ops, structured
from c10.op.shapes import wrap_dims
from c10.op.transforms import DEFINITION, LINEAR, PARTWISE, along


def check_least_dims(input: Tensor, least: int, op: str) -> None:
    if input.ndim < least:
        raise RuntimeError(f"{op}: expected at least {least} dimensions, got {input.ndim}")


@structured(
    derivative=lambda grad, dims: grad.flip(dims),
    tangent=LINEAR,
    batch=along("dims"),
    sample=lambda make, n: (make(n, n), (1,)),
    complex=PARTWISE,
)
def flip(input: Tensor, dims: VarInts) -> Launch:
    """A copy reversed along `dims`."""
    cdef int d, count = dim_of(input.impl)
    cdef uint64_t flipped = dim_mask(dims, count, "flip")
    dims = tuple([d for d in range(count) if flipped >> d & 1])
    out = allocate_in_format(input.impl, backend_of(input.impl), input.impl.dtype, None, "flip")
    return out, input, dims


@flip.define
def _flip(input, dims):
    steps = [slice(None, None, -1 if d in dims else 1) for d in range(input.ndim)]
    return input[tuple(steps)].clone()


@composite(group="wide")
def flipud(input: Tensor) -> Tensor:
    """A copy reversed along dimension 0."""
    check_least_dims(input, 1, "flipud")
    return input.flip(0)


@composite(group="wide")
def fliplr(input: Tensor) -> Tensor:
    """A copy reversed along dimension 1."""
    check_least_dims(input, 2, "fliplr")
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
    tangent=LINEAR,
    sample=lambda make, n: (make(n, n), (1,), (1,)),
    group="wide",
    complex=DEFINITION,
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
