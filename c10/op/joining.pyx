"""Joining tensors, and copies that rearrange or frame one."""

from libc.stdint cimport int64_t, uint64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, defined_impl
from c10.guts.dtype cimport dtype_of, promote
from c10.guts.geometry cimport Geometry, add_overflows, insert_dim, int_tuple, mul_overflows
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, same_sizes, shape_of, sizes_of
from c10.op.copying cimport allocate_in_format, check_fits
from c10.op.dispatch cimport FUNCTION, METHOD, OUT
from c10.op.registry cimport allocate, allocate_like, backend_of
from c10.op.shapes cimport check_dim_count, dim_mask, wrap_dim

from c10.op.declare import ALL_FORMS, composite, ops, structured
from c10.op.formats import contiguous_format


cdef inline bint is_placeholder(TensorImpl impl) noexcept:
    """An empty vector joins tensors of any shape, as in PyTorch."""
    return dim_of(impl) == 1 and not impl.numel


cdef TensorImpl leader(tuple tensors, int* dtype):
    """The first tensor that says most about the result's shape and device."""
    cdef TensorImpl impl, found = (<Tensor>tensors[0]).impl
    dtype[0] = found.dtype
    for tensor in tensors:
        impl = (<Tensor>tensor).impl
        dtype[0] = promote(dtype[0], impl.dtype)
        if is_placeholder(found) or not dim_of(found) and backend_of(found).is_host:
            found = impl
    return found


def _cat_gradient(grad, tensors_shape, dim):
    sizes = [0 if shape == (0,) else shape[dim] for shape in tensors_shape]
    pieces = grad.split_with_sizes(sizes, dim if any(sizes) or grad.ndim > 1 else 0)
    return [
        piece.reshape(0) if shape == (0,) else piece for piece, shape in zip(pieces, tensors_shape)
    ]


@structured(
    forms=FUNCTION | OUT,
    aliases=("concat", "concatenate"),
    derivative=_cat_gradient,
    sample=lambda make, n: ((make(n, n), make(n, n)), 1),
)
def cat(tensors: Tensors, dim: int = 0) -> Launch:
    """Join tensors along one of their dimensions."""
    cdef Geometry geometry
    cdef int dtype, d
    cdef int64_t total = 0
    cdef bint fits, skipped = False
    if not <tuple>tensors:
        raise ValueError("cat: expected at least one tensor, got none")
    cdef TensorImpl impl, model = leader(tensors, &dtype)
    for tensor in <tuple>tensors:
        if not dim_of((<Tensor>tensor).impl):
            raise RuntimeError("cat: expected tensors with dimensions, got a 0-d tensor")
    load_geometry(&geometry, model)
    cdef int axis = 0 if is_placeholder(model) else wrap_dim(dim, geometry.dim, "cat")
    for tensor in <tuple>tensors:
        impl = (<Tensor>tensor).impl
        if is_placeholder(impl):
            skipped = True
            continue
        fits = dim_of(impl) == geometry.dim
        for d in range(geometry.dim if fits else 0):
            fits = fits and (d == axis or sizes_of(impl)[d] == geometry.sizes[d])
        if not fits or add_overflows(total, sizes_of(impl)[axis], &total):
            raise RuntimeError(
                f"cat: expected shapes that differ only in dimension {axis}, "
                f"got {shape_of(model)} and {shape_of(impl)}"
            )
    geometry.sizes[axis] = total
    out = allocate(backend_of(model), dtype, &geometry, "cat")
    if skipped and not is_placeholder(model):
        tensors = tuple([t for t in tensors if not is_placeholder((<Tensor>t).impl)])
    return out, tensors, axis, dtype_of(dtype)


@cat.define
def _cat(tensors, dim, dtype):
    sizes = [tensor.shape[dim] for tensor in tensors]
    shape = list(tensors[0].shape)
    shape[dim], start = sum(sizes), 0
    out = tensors[0].new_empty(shape, dtype=dtype)
    for tensor, size in zip(tensors, sizes):
        out.narrow(dim, start, size).copy_(tensor)
        start += size
    return out


@structured(
    forms=FUNCTION | OUT,
    derivative=lambda grad, dim: grad.unbind(dim),
    sample=lambda make, n: ((make(n, n), make(n, n)), 1),
)
def stack(tensors: Tensors, dim: int = 0) -> Launch:
    """Join tensors of one shape along a new dimension."""
    cdef Geometry geometry
    cdef int dtype
    if not <tuple>tensors:
        raise RuntimeError("stack: expected at least one tensor, got none")
    cdef TensorImpl model = leader(tensors, &dtype)
    load_geometry(&geometry, model)
    check_dim_count(geometry.dim + 1, "stack")
    cdef int axis = wrap_dim(dim, geometry.dim + 1, "stack")
    for tensor in <tuple>tensors:
        if not same_sizes((<Tensor>tensor).impl, model):
            raise RuntimeError(
                f"stack: expected tensors of one shape, got {shape_of(model)} and "
                f"{shape_of((<Tensor>tensor).impl)}"
            )
    insert_dim(&geometry, axis, len(<tuple>tensors), 0)
    return allocate(backend_of(model), dtype, &geometry, "stack"), tensors, axis


@stack.define
def _stack(tensors, dim):
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@structured(
    derivative=lambda grad, dims: grad.flip(dims), sample=lambda make, n: (make(n, n), (1,))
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
        derivative=lambda grad, diagonal: op(grad, diagonal),
    )
    op.define(definition)


_declare_triangle("tril", "Each matrix with zeros above a diagonal.", True)
_declare_triangle("triu", "Each matrix with zeros below a diagonal.", False)


@structured(
    forms=FUNCTION,
    derivative=lambda grad, pad: constant_pad_nd(grad, [-width for width in pad]),
    sample=lambda make, n: (make(n, n), (1, 2, 0, 1)),
    group="nn",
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
