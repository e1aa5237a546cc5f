"""Gathers and scatters: one tensor of indices reads or writes along one dimension."""

from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport TensorImpl, dim_of, shape_of
from c10.op.dispatch cimport FUNCTION, METHOD, NN, OUT
from c10.op.index.advanced cimport check_index_dtype, check_same_dtype, size_at
from c10.op.registry cimport allocate_like
from c10.op.shapes cimport wrap_dim
from c10.op.tensor.copy cimport check_fits

from math import inf

from c10.guts.dtype import dtypes
from c10.guts.limits import iinfo
from c10.op.declare import ALL_FORMS, composite, ops, structured
from c10.op.index.advanced import accumulator, sample_indices
from c10.op.index.mask import check_dtype
from c10.op.roles import IndexedWrite
from c10.op.shapes import broadcast_shapes
from c10.op.transforms import DEFINITION, LINEAR, PARTWISE, Partwise, along

INT64 = dtypes["int64"]
ON_ELEMENTS = IndexedWrite("gather", "scatter_", "dim", "index")


def sample_scatter(make, n):
    # Which of several writes to one element wins is up to the backend.
    return make(n, n), 1, make(n, n).argsort(), make(n, n)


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
    role=ON_ELEMENTS,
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
    role=ON_ELEMENTS,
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
    role=ON_ELEMENTS,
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


def with_dims(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim else tensor.view(1)


def from_front(index: Tensor, input: Tensor, dim: int) -> Tensor:
    """Push negative indices out of range: these ops refuse them, but `ops.index` wraps them."""
    return ops.where(index < 0, index - with_dims(input).shape[dim], index)


def _coordinates(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, ...]:
    """Indices for every dimension: `index` along `dim`, and its own positions along the rest."""
    index = with_dims(from_front(index, input, dim))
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
    return with_dims(src)[tuple(map(slice, with_dims(index).shape))].reshape(index.shape)


def _from_corner(grad: Tensor, src_shape: Ints) -> Tensor | None:
    if not grad.numel():
        return grad.new_zeros(src_shape)
    if grad.shape == src_shape or not src_shape:
        return grad.reshape(src_shape)
    grad = with_dims(grad)
    missing = [whole - part for whole, part in zip(src_shape, grad.shape, strict=True)]
    return ops.constant_pad_nd(grad, [width for after in missing[::-1] for width in (0, after)])


def put_at(input: Tensor, indices: tuple[Tensor | None, ...], values: Tensor, add: bool) -> Tensor:
    return with_dims(input).index_put(indices, values, add).reshape(input.shape)


def _scattered(input: Tensor, dim: int, index: Tensor, src: Operand, add: bool = False) -> Tensor:
    if not index.numel():
        return input.clone()
    values = _corner(src, index) if isinstance(src, Tensor) else input.new_full((), src)
    return put_at(input, _coordinates(input, dim, index), values, add)


scatter.define(_scattered)
scatter_add.define(lambda input, dim, index, src: _scattered(input, dim, index, src, True))


@gather.define
def _(input: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.index(with_dims(input), _coordinates(input, dim, index)).reshape(index.shape)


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


def _reduce_into(out, input, dim, index, src, reduce, *, include_self):
    if out is not input or not include_self or reduce not in ("sum", "prod", "amax", "amin"):
        return False
    if reduce == "sum":
        out.scatter_add_(dim, index, src)
    else:
        scatter_reduce_forward.in_place(out, dim, index, src, reduce)
    return True


@composite(
    forms=ALL_FORMS,
    into=_reduce_into,
    sample=lambda make, n: (*sample_scatter(make, n), "amax"),
    group="wide",
)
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
