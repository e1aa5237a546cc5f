"""The rules of ops in which one tensor of indices reads or writes along one dimension.

Their definitions and their longer derivatives are in `c10.op.scattering`.
"""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.geometry cimport Geometry, insert_dim, int_tuple
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, shape_of, sizes_of
from c10.op.copying cimport check_fits
from c10.op.dispatch cimport FUNCTION, METHOD, NN, OUT
from c10.op.indexing cimport check_index_dtype, check_same_dtype, size_at
from c10.op.registry cimport allocate, allocate_like, backend_of
from c10.op.shapes cimport check_dim_count, wrap_dim

from c10.op.declare import ALL_FORMS, ops, structured
from c10.op.indexing import sample_indices


def sample_scatter(make, n):
    # Which of several writes to one element wins is up to the backend.
    return make(n, n), 1, make(n, n).argsort(), make(n, n)


def sample_slices(make, n):
    return make(n, n), 0, make(n).argsort(), make(n, n)


cdef int check_within(TensorImpl index, TensorImpl tensor, int skipped, str op) except -1:
    """The index is no larger than the tensor, but for one dimension."""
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
    derivative=lambda grad, input_shape, dim, index: (
        grad.new_zeros(input_shape).scatter_add_(dim, index, grad)
    ),
    sample=lambda make, n: (make(n, n), 1, sample_indices(make, n, n, n)),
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


@structured(forms=ALL_FORMS, casts_out=False, updates=True, sample=sample_scatter)
def scatter(input: Tensor, dim: int, index: Tensor, src: Operand) -> Launch:
    """A copy with each element of `src`, or a number, written where `index` says along `dim`."""
    return scatter_launch(input, dim, index, src, "scatter")


@structured(forms=ALL_FORMS, casts_out=False, updates=True, sample=sample_scatter)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Launch:
    """A copy with each element of `src` added where `index` says along `dim`."""
    return scatter_launch(input, dim, index, src, "scatter_add")


@structured(forms=0, updates=True, sample=lambda make, n: (*sample_scatter(make, n), "amax"))
def scatter_combine(input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str) -> Launch:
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


@structured(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    derivative=lambda grad, input_shape, dim, index: (
        grad.new_zeros(input_shape).index_add_(dim, index, grad)
    ),
    sample=lambda make, n: (make(n, n), 0, sample_indices(make, n, n)),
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
    sample=sample_slices,
)
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Launch:
    """A copy with each slice of `source`, times `alpha`, added to the slice that `index` names."""
    return slices_launch(input, dim, index, source, "index_add")


@index_add.overload
def _index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1):
    if alpha != 1:
        source = (source * alpha).to(source.dtype)
    return index_add, input, dim, index, source


@structured(
    forms=ALL_FORMS,
    casts_out=False,
    updates=True,
    derivative={
        "input": lambda grad, dim, index: grad.index_fill(dim, index, 0),
        "source": _selected,
    },
    sample=sample_slices,
    group="wide",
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


@structured(forms=NN, sample=lambda make, n: (sample_indices(make, n, n), make(n, n), None, False))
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
