"""Gathers and scatters: one tensor of indices reads or writes along one dimension."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.geometry cimport Geometry, insert_dim, int_tuple
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, shape_of, sizes_of
from c10.op.dispatch cimport FUNCTION, METHOD, NN, OUT
from c10.op.index.advanced cimport check_index_dtype, check_same_dtype, size_at
from c10.op.registry cimport allocate, allocate_like, backend_of
from c10.op.shapes cimport check_dim_count, wrap_dim
from c10.op.tensor.copy cimport check_fits

from math import inf

from c10.guts.dtype import dtypes
from c10.guts.limits import iinfo
from c10.op.declare import ALL_FORMS, composite, ops, structured
from c10.op.index.advanced import accumulator, sample_indices
from c10.op.index.mask import check_dtype
from c10.op.shapes import broadcast_shapes
from c10.op.transforms import DEFINITION, LINEAR, PARTWISE, Partwise, along, on_input_alone

INT64 = dtypes["int64"]


def sample_scatter(make, n):
    # Which of several writes to one element wins is up to the backend.
    return make(n, n), 1, make(n, n).argsort(), make(n, n)


def sample_slices(make, n):
    return make(n, n), 0, make(n).argsort(), make(n, n)


cdef int check_within(TensorImpl index, TensorImpl tensor, int skipped, str op) except -1:
    """Check that the index is no larger than the tensor, except in dimension `skipped`."""
    cdef int d, count = max(dim_of(index), 1)
    cdef bint fits = count == max(dim_of(tensor), 1)
    for d in range(count if fits else 0):
        fits = fits and (d == skipped or size_at(index, d) <= size_at(tensor, d))
    if not fits:
        raise RuntimeError(
            f"{op}: expected indices that lie within the shape {shape_of(tensor)}, "
            f"got some of shape {shape_of(index)}"
        )
    return 0


@structured(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    derivative=lambda grad, input_shape, into, dim, index: (
        accumulator(grad, input_shape, into).scatter_add_(dim, index, grad)
    ),
    tangent=LINEAR,
    batch=along("dim"),
    sample=lambda make, n: (make(n, n), 1, sample_indices(make, n, n, n)),
    raises=True,
    complex=PARTWISE, holomorphic=True,
)
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Launch:
    """For each element of `index`, the one of `input` that it names along `dim`."""
    cdef int axis = wrap_dim(dim, dim_of(input.impl), "gather")
    out = allocate_like(index.impl, input.impl.dtype, "gather")
    if not index.impl.numel:
        return out
    check_index_dtype(index.impl, "gather")
    check_within(index.impl, input.impl, axis, "gather")
    return out, input, axis, index


cdef tuple scatter_launch(Tensor input, dim, Tensor index, src, str op):
    cdef int axis = wrap_dim(dim, dim_of(input.impl), op)
    if isinstance(src, Tensor):
        check_same_dtype(input.impl, (<Tensor>src).impl, op)
    else:
        check_fits(src, input.impl.dtype, op)
    if index.impl.numel:
        check_index_dtype(index.impl, op)
        check_within(index.impl, input.impl, axis, op)
        if isinstance(src, Tensor):
            check_within(index.impl, (<Tensor>src).impl, -1, op)
    return input, axis, index, src


@structured(
    forms=ALL_FORMS,
    casts_out=False,
    updates=True,
    tangent=LINEAR,
    batch=along("dim"),
    sample=sample_scatter,
    raises=True,
    complex=Partwise("input", "src"),
)
def scatter(input: Tensor, dim: int, index: Tensor, src: Operand) -> Launch:
    """A copy with each element of `src`, or a number, written where `index` says along `dim`."""
    return scatter_launch(input, dim, index, src, "scatter")


@structured(
    forms=ALL_FORMS,
    casts_out=False,
    updates=True,
    tangent=LINEAR,
    batch=along("dim"),
    sample=sample_scatter,
    raises=True,
    autocast="promote on gpu",
    complex=Partwise("input", "src"),
)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Launch:
    """A copy with each element of `src` added where `index` says along `dim`."""
    return scatter_launch(input, dim, index, src, "scatter_add")


@structured(
    forms=0,
    updates=True,
    batch=along("dim"),
    sample=lambda make, n: (*sample_scatter(make, n), "amax"),
    raises=True,
    complex=DEFINITION, holomorphic=True,
)
def scatter_reduce_forward(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str
) -> Launch:
    """As `scatter_add`, with "prod", "amax" or "amin" in place of the sum."""
    if reduce not in ("prod", "amax", "amin"):
        raise RuntimeError(f"scatter_reduce: expected sum, prod, mean, amax or amin, got {reduce}")
    return scatter_launch(input, dim, index, src, "scatter_reduce") + (reduce,)


cdef int slice_sizes(Geometry* geometry, TensorImpl input, dim, TensorImpl index, str op) except -1:
    """Set the sizes of the slices that a vector of indices selects, and return the dimension."""
    cdef int axis = wrap_dim(dim, dim_of(input), op)
    if dim_of(index) > 1:
        raise IndexError(f"{op}: expected a vector of indices, got shape {shape_of(index)}")
    check_index_dtype(index, op)
    if not dim_of(input) and index.numel != 1:
        raise RuntimeError(f"{op}: expected one index into a 0-d tensor, got {index.numel}")
    load_geometry(geometry, input)
    geometry.sizes[axis] = index.numel
    return axis


def _batched_index_select(level, op, args):
    input, dim, index = args
    if not input.ndim or index.ndim != 1 or level.has(input) and level.has(index):
        return NotImplemented
    dim = wrap_dim(dim, input.ndim, "index_select")
    if level.has(input):
        return level.batched(op(level.physical(input), dim + 1, index))
    slices = op(input, dim, level.physical(index).flatten())
    return level.batched(slices.unflatten(dim, (level.size, len(index))).movedim(dim, 0))


@structured(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    derivative=lambda grad, input_shape, into, dim, index: (
        accumulator(grad, input_shape, into).index_add_(dim, index, grad)
    ),
    tangent=LINEAR,
    batch=_batched_index_select,
    sample=lambda make, n: (make(n, n), 0, sample_indices(make, n, n)),
    raises=True,
    complex=PARTWISE, holomorphic=True,
)
def index_select(input: Tensor, dim: int, index: Tensor) -> Launch:
    """The slices of a dimension that a vector of indices names."""
    cdef Geometry geometry
    cdef int axis = slice_sizes(&geometry, input.impl, dim, index.impl, "index_select")
    if index.impl.numel and not size_at(input.impl, axis):
        raise RuntimeError("index_select: expected no index into a dimension of size 0, got some")
    out = allocate(backend_of(input.impl), input.impl.dtype, &geometry, "index_select")
    return out, input, axis, index


cdef tuple slices_launch(Tensor input, dim, Tensor index, Tensor source, str op):
    cdef Geometry geometry
    cdef int d, axis = slice_sizes(&geometry, input.impl, dim, index.impl, op)
    cdef bint fits = max(geometry.dim, 1) == max(dim_of(source.impl), 1)
    check_same_dtype(input.impl, source.impl, op)
    for d in range(max(geometry.dim, 1) if fits else 0):
        fits = fits and size_at(source.impl, d) == geometry.sizes[d]
    if not fits:
        raise RuntimeError(
            f"{op}: expected a source of shape {int_tuple(geometry.sizes, geometry.dim)}, "
            f"got {shape_of(source.impl)}"
        )
    return input, axis, index, source


def _selected(grad, dim, index, source_shape):
    return grad.index_select(dim, index).reshape(source_shape)


@structured(
    forms=ALL_FORMS,
    casts_out=False,
    updates=True,
    derivative={"input": lambda grad: grad, "source": _selected},
    tangent=LINEAR,
    sample=sample_slices,
    raises=True,
    complex=Partwise("input", "source"),
)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Launch:
    """A copy with each slice of `source`, times `alpha`, added to the slice that `index` names."""
    return slices_launch(input, dim, index, source, "index_add")


@index_add.overload
def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1):
    if alpha != 1:
        source = (source * alpha).to(source.dtype)
    return index_add, input, dim, index, source


def _index_copy_gradients(grad, owns_grad, needs, dim, index, source_shape):
    of_source = _selected(grad, dim, index, source_shape) if needs[1] else None
    if not needs[0]:
        return None, of_source
    zeros = grad.new_zeros(()).expand(source_shape)
    return (grad.index_copy_ if owns_grad else grad.index_copy)(dim, index, zeros), of_source


@structured(
    forms=ALL_FORMS,
    casts_out=False,
    updates=True,
    derivative={("input", "source"): _index_copy_gradients},
    tangent=LINEAR,
    sample=sample_slices,
    group="wide",
    raises=True,
    autocast="promote",
    complex=Partwise("input", "source"),
)
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Launch:
    """A copy with each slice of `source` written to the slice that `index` names."""
    return slices_launch(input, dim, index, source, "index_copy")


cdef int check_table(TensorImpl weight, padding_idx) except -1:
    if dim_of(weight) != 2:
        raise RuntimeError(f"embedding: expected a 2-d weight, got shape {shape_of(weight)}")
    cdef int64_t rows = sizes_of(weight)[0]
    if padding_idx is not None and padding_idx != 0 and not -rows <= <int64_t>padding_idx < rows:
        raise AssertionError(f"embedding: expected a padding_idx below {rows}, got {padding_idx}")
    return 0


def _batched_embedding(level, op, args):
    scale_grad_by_freq = args[3]  # which counts within one example
    return NotImplemented if scale_grad_by_freq else on_input_alone(level, op, args)


@structured(
    forms=NN,
    tangent=LINEAR,
    batch=_batched_embedding,
    sample=lambda make, n: (sample_indices(make, n, n), make(n, n), None, False),
    raises=True,
    complex=Partwise("weight"),
)
def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None, scale_grad_by_freq: bool
) -> Launch:
    """The rows of `weight` that `input` names. Row `padding_idx` gets no gradient.

    With `max_norm`, the rows named are first scaled down in place to at most that norm.
    """
    cdef Geometry geometry
    check_table(weight.impl, padding_idx)
    check_index_dtype(input.impl, "embedding")
    check_dim_count(dim_of(input.impl) + 1, "embedding")
    load_geometry(&geometry, input.impl)
    insert_dim(&geometry, geometry.dim, sizes_of(weight.impl)[1], 0)
    out = allocate(backend_of(weight.impl), weight.impl.dtype, &geometry, "embedding")
    return out, input, weight


@embedding.overload
def _embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False,
):
    if max_norm is not None:
        check_table(weight.impl, padding_idx)
        ops.embedding_renorm_(weight, input, max_norm, norm_type)
    return embedding, input, weight, padding_idx, scale_grad_by_freq


@composite(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    sample=lambda make, n: (make(n, n), sample_indices(make, n, n, n), 1),
    group="wide",
)
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """`gather`, broadcasting the other dimensions. Without `dim`, both are flattened."""
    check_dtype(indices, INT64, "indices", "take_along_dim")
    if dim is None:
        return input.reshape(-1).gather(0, indices.reshape(-1))
    if input.ndim != indices.ndim:
        raise RuntimeError(f"take_along_dim: expected {input.ndim}-d indices, got {indices.ndim}-d")
    size = input.size(dim)
    dim %= input.ndim
    shape, chosen = input.shape, indices.shape
    before = broadcast_shapes(shape[:dim], chosen[:dim])
    after = broadcast_shapes(shape[dim + 1 :], chosen[dim + 1 :])
    indices = ops.where(indices < 0, indices + size, indices).expand(*before, -1, *after)
    return input.expand(*before, -1, *after).gather(dim, indices)


@composite(forms=NN, sample=lambda make, n: (sample_indices(make, n, n), n), group="nn")
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """For each class index, a row of zeros with a one there. By default, `max + 1` classes."""
    check_dtype(tensor, INT64, "classes", "one_hot")
    if num_classes == -1 and not tensor.numel():
        raise RuntimeError("one_hot: expected a number of classes for an empty tensor, got none")
    if num_classes == -1:
        num_classes = tensor.max().item() + 1
    if num_classes <= 0:
        raise RuntimeError(f"one_hot: expected a positive number of classes, got {num_classes}")
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter_(-1, tensor.unsqueeze(-1), 1)


def _with_dims(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim else tensor.view(1)


def _from_front(index: Tensor, input: Tensor, dim: int) -> Tensor:
    """Push negative indices out of range: these ops refuse them, but `ops.index` wraps them."""
    return ops.where(index < 0, index - _with_dims(input).shape[dim], index)


def _coordinates(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, ...]:
    """Indices for every dimension: `index` along `dim`, and its own positions along the rest."""
    index = _with_dims(_from_front(index, input, dim))
    return tuple(
        index
        if d == dim
        else ops.arange(size, device=index.device).view(-1, *[1] * (index.ndim - 1 - d))
        for d, size in enumerate(index.shape)
    )


def _corner(src: Tensor, index: Tensor) -> Tensor:
    """The part of `src` that a scatter reads."""
    if src.shape == index.shape:
        return src
    return _with_dims(src)[tuple(map(slice, _with_dims(index).shape))].reshape(index.shape)


def _from_corner(grad: Tensor, src_shape: Ints) -> Tensor | None:
    if not grad.numel():
        return grad.new_zeros(src_shape)
    if grad.shape == src_shape or not src_shape:
        return grad.reshape(src_shape)
    grad = _with_dims(grad)
    missing = [whole - part for whole, part in zip(src_shape, grad.shape, strict=True)]
    return ops.constant_pad_nd(grad, [width for after in missing[::-1] for width in (0, after)])


def _put(input: Tensor, indices: tuple[Tensor | None, ...], values: Tensor, add: bool) -> Tensor:
    return _with_dims(input).index_put(indices, values, add).reshape(input.shape)


def _scattered(input: Tensor, dim: int, index: Tensor, src: Operand, add: bool = False) -> Tensor:
    if not index.numel():
        return input.clone()
    values = _corner(src, index) if isinstance(src, Tensor) else input.new_full((), src)
    return _put(input, _coordinates(input, dim, index), values, add)


def _along(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor | None, ...]:
    return (*[None] * dim, _with_dims(_from_front(index, input, dim)))


scatter.define(_scattered)
scatter_add.define(lambda input, dim, index, src: _scattered(input, dim, index, src, True))
index_add.define(
    lambda input, dim, index, source: _put(input, _along(input, dim, index), source, True)
)
index_copy.define(
    lambda input, dim, index, source: _put(input, _along(input, dim, index), source, False)
)
embedding.define(lambda input, weight: ops.index(weight, (_from_front(input, weight, 0),)))


@gather.define
def _(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.index(_with_dims(input), _coordinates(input, dim, index)).reshape(index.shape)


@index_select.define
def _(input: Tensor, dim: int, index: Tensor) -> Tensor:
    slices = ops.index(_with_dims(input), _along(input, dim, index))
    return slices if input.ndim else slices.view(())


def _src_gradient(grad: Tensor, dim: int, index: Tensor, src_shape: Ints) -> Tensor | None:
    return _from_corner(grad.gather(dim, index), src_shape)


scatter.differentiate(
    {"input": lambda grad, dim, index: grad.scatter(dim, index, 0), "src": _src_gradient}
)
scatter_add.differentiate({"input": lambda grad: grad, "src": _src_gradient})


@scatter.overload
def _(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> tuple:
    if src is None:
        src, value = value, None
    if src is None or value is not None:
        raise TypeError("scatter: expected one of src and value, got both or neither")
    if reduce is None:
        return scatter, input, dim, index, src
    if reduce not in ("add", "multiply"):
        raise RuntimeError(f"scatter: expected reduce to be add or multiply, got {reduce}")
    if not isinstance(src, Tensor):
        src = ops.new_full(input, (), src).expand(index.shape)
    if reduce == "add":
        return scatter_add, input, dim, index, src
    return scatter_reduce_forward, input, dim, index, src, "prod"


@scatter_reduce_forward.define
def _(input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str) -> Tensor:
    result = input.flatten().clone()
    if not index.numel():
        return result.view(input.shape)
    combine = {"prod": ops.mul, "amax": ops.maximum, "amin": ops.minimum}[reduce]
    places = ops.arange(input.numel(), device=input.device)
    targets = places.view(input.shape).gather(dim, index).flatten()
    values = _corner(src, index).flatten()
    # Each round combines one pending value into every element that still has any.
    while len(targets):
        tickets = ops.arange(len(targets), device=input.device)
        won = places.index_put((targets,), tickets)[targets] == tickets
        result = result.index_put((targets[won],), combine(result[targets[won]], values[won]))
        targets, values = targets[~won], values[~won]
    return result.view(input.shape)


def _combine_gradients(
    grad: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, result: Tensor
) -> tuple[Tensor, Tensor | None]:
    if not index.numel():
        return grad, ops.zeros_like(src)
    shape, src = src.shape, _corner(src, index)

    def total(values):  # With a return type, Cython emits C that GCC 14 rejects.
        return ops.zeros_like(grad).scatter_add(dim, index, values.to(grad.dtype))

    if reduce != "prod":
        kept, chosen = input == result, src == result.gather(dim, index)
        share = grad / (total(chosen) + kept)
        return share * kept, _from_corner(share.gather(dim, index) * chosen, shape)
    # The product of the other factors. With one zero among them, it is linear in that zero.
    zero = src == 0
    nonzero = src.masked_fill(zero, 1)
    product = scatter_reduce_forward(input, dim, index, nonzero, "prod")
    rest = (grad * product).gather(dim, index) / nonzero
    other_zeros = total(zero).gather(dim, index) - zero.to(grad.dtype)
    zeros = src.masked_fill(~zero, 0)
    lone_zero = (total(zeros).gather(dim, index) - zeros) * (other_zeros == 1)
    return (
        grad * scatter_reduce_forward(ops.ones_like(input), dim, index, src, "prod"),
        _from_corner(rest * (lone_zero + (other_zeros == 0)), shape),
    )


scatter_reduce_forward.differentiate({("input", "src"): _combine_gradients})


def _identity(reduce: str, input: Tensor) -> Number:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if input.is_floating_point():
        return -inf if reduce == "amax" else inf
    if input.dtype is dtypes["bool"]:
        return reduce == "amin"
    return iinfo(input.dtype).min if reduce == "amax" else iinfo(input.dtype).max


@composite(forms=ALL_FORMS, sample=lambda make, n: (*sample_scatter(make, n), "amax"), group="wide")
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """A copy in which each element is the "sum", "prod", "mean", "amax" or "amin" of the elements
    of `src` that `index` sends to it along `dim`, and with `include_self` of itself."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if not include_self:
        input = input.scatter(dim, index, _identity(reduce, input))
    if reduce not in ("sum", "mean"):
        return scatter_reduce_forward(input, dim, index, src, reduce)
    total = input.scatter_add(dim, index, src)
    if reduce == "sum":
        return total
    counts = ops.full_like(
        input, include_self, dtype=dtypes["int64" if index.numel() >> 30 else "int32"]
    )
    counts = counts.scatter(dim, index, 1, reduce="add").clamp(min=1)
    return (total / counts if total.dtype.is_differentiable else total // counts).to(total.dtype)


def _embedding_gradient(
    grad: Tensor,
    input: Tensor,
    weight_shape: Ints,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
) -> Tensor:
    if scale_grad_by_freq:
        counts = input.new_zeros(weight_shape[0]).index_put_((input,), input.new_ones(()), True)
        grad = grad / counts[input].unsqueeze(-1)
    rows = grad.new_zeros(weight_shape).index_put_((input,), grad, True)
    if padding_idx is not None and weight_shape[0]:
        rows[padding_idx] = 0
    return rows


embedding.differentiate({"weight": _embedding_gradient})


@composite(
    forms=FUNCTION, sample=lambda make, n: (make(n, n), sample_indices(make, n, n), 1.0, 2.0)
)
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Scale down the rows that `indices` names to at most a norm, unseen by autograd."""
    weight = input.detach()
    rows = embedding(indices, weight, None, False)
    norms = rows.norm(norm_type, -1, True)
    weight.index_put_(
        (indices,), ops.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    )
    return input
