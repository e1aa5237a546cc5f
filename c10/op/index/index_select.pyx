"""Ops on the slices that a vector of indices names: select, add, copy and fill, and embeddings."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.geometry cimport Geometry, insert_dim, int_tuple
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, shape_of, sizes_of
from c10.op.dispatch cimport FUNCTION, INPLACE, METHOD, NN, OUT
from c10.op.index.advanced cimport check_index_dtype, check_same_dtype, size_at
from c10.op.registry cimport allocate, backend_of
from c10.op.shapes cimport check_dim_count, wrap_dim

from c10.guts.dtype import dtypes
from c10.op.declare import ALL_FORMS, composite, ops, structured
from c10.op.index.advanced import accumulator, sample_indices
from c10.op.index.gather_scatter import from_front, put_at, with_dims
from c10.op.roles import IndexedWrite
from c10.op.transforms import LINEAR, PARTWISE, Partwise, on_input_alone

BOOL, INT64 = dtypes["bool"], dtypes["int64"]
ON_SLICES = IndexedWrite("index_select", "index_copy_", "dim", "index")


def sample_slices(make, n):
    return make(n, n), 0, make(n).argsort(), make(n, n)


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
    role=ON_SLICES,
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
    role=ON_SLICES,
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


def _along(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor | None, ...]:
    return (*[None] * dim, with_dims(from_front(index, input, dim)))


index_add.define(
    lambda input, dim, index, source: put_at(input, _along(input, dim, index), source, True)
)
index_copy.define(
    lambda input, dim, index, source: put_at(input, _along(input, dim, index), source, False)
)
embedding.define(lambda input, weight: ops.index(weight, (from_front(input, weight, 0),)))


@index_select.define
def _(input: Tensor, dim: int, index: Tensor) -> Tensor:
    slices = ops.index(with_dims(input), _along(input, dim, index))
    return slices if input.ndim else slices.view(())


@composite(
    forms=FUNCTION | METHOD | INPLACE,
    sample=lambda make, n: (make(n, n), 0, sample_indices(make, n, 2), 1.0),
    group="wide",
)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with the slices that `index` names set to a number or to a 0-d tensor."""
    dim = wrap_dim(dim, dim_of(input.impl), "index_fill")
    none = input.new_zeros(input.shape[dim] if input.ndim else 1, dtype=BOOL)
    chosen = none.index_put((index,), none.new_ones(()))
    shape = (*input.shape[dim : dim + 1], *[1] * (input.ndim - dim - 1))
    value = value.to(input.dtype) if isinstance(value, Tensor) else input.new_full((), value)
    return ops.where(chosen.view(shape), value, input)


@index_fill.overload(always=True)
def _index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> tuple:
    dim = wrap_dim(dim, dim_of(input.impl), "index_fill")
    if index.dtype not in (INT64, dtypes["int32"]):
        raise IndexError(f"index_fill: expected indices of int64 or int32, got {index.dtype}")
    if index.ndim > 1 or (isinstance(value, Tensor) and value.ndim):
        raise RuntimeError("index_fill: expected a vector of indices and one value, got more")
    # A few slices are written by index, so that the in-place form need not visit the rest. That
    # path would count a repeated index twice in the gradient of `value`, so it is only for
    # constants.
    is_little = input.ndim and (input.numel() <= 1024 or 8 * index.numel() <= input.size(dim))
    if is_little and not isinstance(value, Tensor):
        return ops.index_put, input, (*[None] * dim, index), input.new_full((), value), False
    return index_fill, input, dim, index, value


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
