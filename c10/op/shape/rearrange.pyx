"""Copies that rearrange a tensor's elements: flips, shifts, repeats, triangles and padding."""

from libc.stdint cimport int64_t, uint64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, defined_impl
from c10.guts.geometry cimport Geometry, add_overflows, insert_dim, int_tuple, mul_overflows
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, sizes_of
from c10.op.dispatch cimport FUNCTION, METHOD
from c10.op.registry cimport allocate, allocate_like, backend_of
from c10.op.shapes cimport check_dim_count, dim_mask
from c10.op.tensor.copy cimport allocate_in_format, check_fits

from c10.guts.dtype import dtypes
from c10.op.declare import ALL_FORMS, CONSTANT, FACTORY, NN, composite, ops, structured
from c10.op.formats import contiguous_format
from c10.op.shapes import wrap_dims
from c10.op.transforms import COUNTS, DEFINITION, LINEAR, PARTWISE, Partwise, along, leading

INT64 = dtypes["int64"]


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


def _repeat_interleave_indices(counts: Tensor, total: int | None) -> Tensor:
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
        return _repeat_interleave_indices(input, output_size).to(input.dtype)
    if dim is None:
        input, dim = input.flatten(), 0
    size = input.size(dim)
    dim %= input.ndim
    if isinstance(repeats, Tensor):
        if repeats.ndim > 1 or repeats.numel() not in (1, size):
            raise RuntimeError(
                f"repeat_interleave: expected 1 or {size} counts, got shape {tuple(repeats.shape)}"
            )
        indices = _repeat_interleave_indices(repeats.expand(size), output_size)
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


def _declare_triangle(str name, str doc, bint lower):
    def rule(input: Tensor, diagonal: int = 0) -> Launch:
        cdef TensorImpl impl = input.impl
        if dim_of(impl) < 2:
            raise RuntimeError(f"{name}: expected 2 or more dimensions, got {dim_of(impl)}")
        rows, columns = sizes_of(impl)[dim_of(impl) - 2], sizes_of(impl)[dim_of(impl) - 1]
        return allocate_like(impl, impl.dtype, name), input, max(-rows, min(diagonal, columns))

    def definition(input, diagonal):
        rows = ops.arange(input.shape[input.ndim - 2], device=input.device)[:, None] + diagonal
        columns = ops.arange(input.shape[input.ndim - 1], device=input.device)
        return input.masked_fill(columns > rows if lower else columns < rows, 0)

    op = structured(
        rule, name=name, doc=doc, forms=ALL_FORMS, in_step=True,
        derivative=lambda grad, diagonal: op(grad, diagonal), tangent=LINEAR, batch=leading,
        complex=PARTWISE,
    )
    op.define(definition)


_declare_triangle("tril", "Each matrix with zeros above a diagonal.", True)
_declare_triangle("triu", "Each matrix with zeros below a diagonal.", False)


def _clamped_total(stop, most):
    """The sum of min(k, most) for k in range(stop)."""
    rising = max(min(stop, most), 0)
    return rising * (rising - 1) // 2 + max(stop - most, 0) * most


def _declare_triangle_indices(name: str) -> None:
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: dtype = INT64, device: Device | None = None
    ) -> Tensor:
        if min(row, col) < 0:
            raise RuntimeError(f"{name}_indices: expected sizes of zero or more, got {(row, col)}")
        shift = max(-row, min(offset, col)) + (name == "tril")
        edges = (ops.arange(row, device=device) + shift).clamp(0, col)
        counts, ends = (edges, edges) if name == "tril" else (col - edges, col)
        below = _clamped_total(shift + row, col) - _clamped_total(shift, col)  # the sum of `edges`
        rows = _repeat_interleave_indices(counts, below if name == "tril" else row * col - below)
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


@structured(
    forms=FUNCTION,
    derivative=lambda grad, pad: constant_pad_nd(grad, [-width for width in pad]),
    tangent=lambda tangent, pad: constant_pad_nd(tangent, pad),
    batch=leading,
    sample=lambda make, n: (make(n, n), (1, 2, 0, 1)),
    group="nn",
    complex=Partwise("input", "value"),
)
def constant_pad_nd(input: Tensor, pad: Ints, value: Number = 0) -> Launch:
    """Add `value` before and after the last dimensions, last first. Negative widths crop."""
    cdef Geometry geometry
    cdef int64_t before, after, size
    cdef int i, d
    load_geometry(&geometry, input.impl)
    if len(pad) % 2 or len(pad) > 2 * geometry.dim:
        raise RuntimeError(f"pad: expected at most {geometry.dim} pairs of widths, got {pad}")
    check_fits(value, input.impl.dtype, "pad")
    widths = [(0, 0)] * geometry.dim
    for i in range(len(pad) // 2):
        d, before, after = geometry.dim - 1 - i, pad[2 * i], pad[2 * i + 1]
        size = geometry.sizes[d]
        if min(before, after) < -size or size + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"pad: expected to crop at most {size} elements, got {pad}")
        if add_overflows(size, before, &size) or add_overflows(size, after, &geometry.sizes[d]):
            raise RuntimeError(f"pad: expected sizes that fit 64 bits, got {pad}")
        widths[d] = max(before, 0), max(after, 0)
        if before < 0 or after < 0:
            size = geometry.sizes[d] - max(before, 0) - max(after, 0)
            input = input.narrow(d, max(-before, 0), size)
    out = allocate(backend_of(input.impl), input.impl.dtype, &geometry, "pad")
    return out, input, tuple(widths), value


@constant_pad_nd.define
def _constant_pad_nd(input, widths, value):
    out = input.new_full([size + sum(pair) for size, pair in zip(input.shape, widths)], value)
    inside = [slice(pair[0], pair[0] + size) for size, pair in zip(input.shape, widths)]
    out[tuple(inside)] = input
    return out


def _pad_sources(size: int, before: int, after: int, mode: str, device: Device) -> Tensor:
    """For each position of a padded line, the source position that it copies."""
    places = ops.arange(-before, size + after, device=device)
    if mode == "reflect":
        return size - 1 - (places.abs() - (size - 1)).abs()
    return places % size if mode == "circular" else places.clamp(0, size - 1)


def _fold_borders(grad: Tensor, input_shape: Ints, pad: Ints, mode: str) -> Tensor:
    for dim in range(grad.ndim - len(pad) // 2, grad.ndim):
        size, at = input_shape[dim], 2 * (grad.ndim - 1 - dim)
        sources = _pad_sources(size, pad[at], pad[at + 1], mode, grad.device)[None]
        weights = grad.new_ones(sources.shape, dtype=grad.dtype.to_real())
        grad = ops.resample(grad, dim, sources, weights, size, True)
    return grad


@structured(
    forms=0,
    derivative=_fold_borders,
    tangent=LINEAR,
    sample=lambda make, n: (make(n, n), (1, 2), "reflect"),
    group="nn",
    complex=PARTWISE,
)
def border_pad_nd(input: Tensor, pad: Ints, mode: str) -> Launch:
    """`pad` for the modes that copy the tensor's own elements, with widths of zero or more."""
    sizes = input.shape
    shape = [*sizes]
    if len(pad) % 2 or not 0 < len(pad) <= 2 * len(shape):
        raise RuntimeError(f"pad: expected 1 to {len(shape)} pairs of widths, got {pad}")
    for i, width in enumerate(pad):
        size = sizes[len(sizes) - 1 - i // 2]
        most = size - 1 if mode == "reflect" else size if mode == "circular" else width
        if not (size and 0 <= width <= most):
            raise RuntimeError(f"pad: expected {mode} widths that suit a size of {size}, got {pad}")
        shape[len(shape) - 1 - i // 2] += width
    return input.new_empty(shape), input, pad, mode


@border_pad_nd.define
def _(input: Tensor, pad: Ints, mode: str) -> Tensor:
    for i in range(len(pad) // 2):
        sources = _pad_sources(input.size(-1 - i), pad[2 * i], pad[2 * i + 1], mode, input.device)
        input = input.index_select(-1 - i, sources)
    return input


@composite(forms=NN, sample=lambda make, n: (make(n, n), (1, 2, 0, 1)), group="nn")
def pad(input: Tensor, pad: Ints, mode: str = "constant", value: Number | None = None) -> Tensor:
    """Widen the last dimensions by pairs of widths, last first. Negative widths crop.

    The mode is "constant", "reflect", "replicate" or "circular".
    """
    if mode == "constant":
        return ops.constant_pad_nd(input, pad, 0 if value is None else value)
    if value or len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"pad: expected pairs of widths and no value for {mode}, got {pad}")
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(
            f"pad: expected constant, reflect, replicate or circular, got {mode}"
        )
    if not pad or input.ndim - len(pad) // 2 not in (1, 2):
        raise NotImplementedError(
            f"pad: expected {mode} widths for all but the first 1 or 2 of {input.ndim} dimensions, "
            f"got {pad}"
        )
    if min(pad) >= 0:
        return border_pad_nd(input, pad, mode)
    added, cropped = [max(width, 0) for width in pad], [min(width, 0) for width in pad]
    if mode == "circular":  # crop first, so that cropped elements don't wrap around
        return border_pad_nd(ops.constant_pad_nd(input, cropped), added, mode)
    return ops.constant_pad_nd(border_pad_nd(input, added, mode), cropped)
