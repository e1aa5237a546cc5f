"""Copies that repeat a tensor, or each of its slices."""

from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, defined_impl
from c10.guts.geometry cimport Geometry, insert_dim, int_tuple, mul_overflows
from c10.guts.tensor_impl cimport load_geometry
from c10.op.dispatch cimport METHOD
from c10.op.shapes cimport check_dim_count

from c10.guts.dtype import dtypes
from c10.op.declare import CONSTANT, composite, ops
from c10.op.formats import contiguous_format
from c10.op.transforms import COUNTS

INT64 = dtypes["int64"]


@composite(forms=METHOD, sample=lambda make, n: (make(n, n), (2, 2)))
def repeat(input: Tensor, repeats: VarInts) -> Tensor:
    """The tensor repeated along each dimension, of which `repeats` may add more in front."""
    cdef Geometry geometry
    cdef int64_t times, size
    cdef int d
    load_geometry(&geometry, defined_impl(input, "repeat"))
    check_dim_count(len(repeats), "repeat")
    if len(repeats) < geometry.dim:
        raise RuntimeError(f"repeat: expected at least {geometry.dim} counts, got {repeats}")
    while geometry.dim < len(repeats):
        insert_dim(&geometry, 0, 1, 0)
    spread, expanded = [], []
    for d in range(geometry.dim):
        times, size = repeats[d], geometry.sizes[d]
        if times < 0 or mul_overflows(times, size, &geometry.sizes[d]):
            raise RuntimeError(f"repeat: expected counts of zero or more that fit, got {repeats}")
        if times != 1:
            spread.append(1)
            expanded.append(times)
        if size != 1:
            spread.append(size)
            expanded.append(size)
    copy = input.view(tuple(spread)).expand(tuple(expanded)).clone(memory_format=contiguous_format)
    return copy.view(int_tuple(geometry.sizes, geometry.dim))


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
    raises=True,
    uints=COUNTS,
)
def repeat_interleave_indices(counts: Tensor) -> Tensor:
    """Each position in a vector, as int64, as many times as the count there."""
    if not len(counts):
        return counts.new_empty(0, dtype=INT64)
    ends = counts.cumsum(0)
    least, least_sum, total = ops.stack((counts.min(), ends.min(), ends[len(ends) - 1])).tolist()
    if least < 0 or least_sum < 0:
        raise RuntimeError(
            "repeat_interleave: expected counts of zero or more whose sum fits 64 bits, "
            f"got a least of {least} and a sum of {total}"
        )
    steps = ends.new_zeros(total + 1).index_put_((ends,), ends.new_ones(()), True)
    return steps[:total].cumsum(0)


def repeated_positions(counts: Tensor, total: int | None) -> Tensor:
    if counts.ndim != 1 or not counts.dtype.name.endswith(("int64", "int32")):
        raise RuntimeError(
            "repeat_interleave: expected a vector of int64 or int32 counts, "
            f"got shape {tuple(counts.shape)} and {counts.dtype}"
        )
    if total is not None and counts.is_meta:
        return counts.new_empty(total, dtype=INT64)
    positions = repeat_interleave_indices(counts)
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
        return repeated_positions(input, output_size).to(input.dtype)
    if dim is None:
        input, dim = input.flatten(), 0
    size = input.size(dim)
    dim %= input.ndim
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise RuntimeError(
                f"repeat_interleave: expected 1 or {size} counts, got shape {tuple(repeats.shape)}"
            )
        indices = repeated_positions(repeats.expand(size), output_size)
        return input.index_select(dim, indices)
    if repeats < 0 or output_size not in (None, repeats * size):
        raise RuntimeError(
            "repeat_interleave: expected a count of zero or more that gives output_size, "
            f"got {repeats} for {size} slices"
        )
    shape = [*input.shape]
    shape.insert(dim + 1, repeats)
    spread = input.unsqueeze(dim + 1).expand(shape)
    return spread.clone(memory_format=contiguous_format).flatten(dim, dim + 1)
