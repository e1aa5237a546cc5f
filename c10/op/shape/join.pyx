"""Joining tensors along a dimension."""

from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.dtype cimport dtype_of, promote
from c10.guts.geometry cimport Geometry, add_overflows, insert_dim
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, same_sizes, shape_of, sizes_of
from c10.op.dispatch cimport FUNCTION, OUT
from c10.op.registry cimport allocate, backend_of
from c10.op.shapes cimport check_dim_count, wrap_dim

from c10.op.declare import composite, ops, structured
from c10.op.roles import Join
from c10.op.transforms import LINEAR, Partwise, along


cdef inline bint is_placeholder(TensorImpl impl) noexcept:
    """An empty vector joins tensors of any shape, as in PyTorch."""
    return dim_of(impl) == 1 and not impl.numel


cdef TensorImpl leader(tuple tensors, int* dtype):
    """The tensor whose shape and device the result follows. Also finds the promoted dtype."""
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
    role=Join(),
    derivative=_cat_gradient,
    tangent=LINEAR,
    batch=along("dim"),
    sample=lambda make, n: ((make(n, n), make(n, n)), 1),
    complex=Partwise("tensors"), holomorphic=True,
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
    role=Join(stacks=True),
    derivative=lambda grad, dim: grad.unbind(dim),
    tangent=LINEAR,
    batch=along("dim", adds=1),
    sample=lambda make, n: ((make(n, n), make(n, n)), 1),
    complex=Partwise("tensors"), holomorphic=True,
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


def _pair(make, n):
    return ((make(n, n), make(n, n)),)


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


def _joining(arrange, *aliases) -> None:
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
