"""Views of part of a tensor: slices, diagonals, windows, and splits into pieces."""

from cpython.number cimport PyIndex_Check
from cpython.object cimport PyObject
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, defined_impl
from c10.guts.cpython cimport items_of
from c10.guts.dtype cimport DType, Kind, dtype_of, kind_of
from c10.guts.geometry cimport Geometry, insert_dim, remove_dim
from c10.guts.tensor_impl cimport dim_of, load_geometry
from c10.op.dispatch cimport METHOD
from c10.op.shape.views cimport view_of
from c10.op.shapes cimport check_dim_count, wrap_dim

from itertools import pairwise

from c10.op.declare import composite, ops
from c10.op.shape.views import declare_view
from c10.op.transforms import along

cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object number, object overflow_error) except? -1

# Each piece is a Python object, and an expanded or empty tensor could ask for any number of them.
cdef int64_t MAX_PIECES = 1 << 27


cdef inline int take_one(Geometry* geometry, int dim, int64_t index, str op) except -1:
    cdef int64_t size = geometry.sizes[dim]
    if not -size <= index < size:
        raise IndexError(f"{op}: expected an index into a dimension of size {size}, got {index}")
    geometry.offset += (index + size if index < 0 else index) * geometry.strides[dim]
    remove_dim(geometry, dim)
    return 0


cdef inline void take_range(Geometry* geometry, int dim, int64_t start, int64_t length) noexcept:
    # An empty range of a reversed tensor may start before the storage does.
    geometry.offset = max(geometry.offset + start * geometry.strides[dim], 0)
    geometry.sizes[dim] = length


cdef inline int load_for_dim(Geometry* geometry, Tensor input, int64_t dim, str op) except -1:
    load_geometry(geometry, defined_impl(input, op))
    if not geometry.dim:
        error = IndexError if op in ("select", "unbind") else RuntimeError
        raise error(f"{op}: expected at least one dimension, got a 0-d tensor")
    return wrap_dim(dim, geometry.dim, op)


cdef object placed(grad, input_shape, into, op, tuple rest):
    """The gradient of a whole tensor, given that of the part that `op(tensor, *rest)` selects."""
    if into is not None:
        op(into, *rest).add_(grad)
        return into
    whole = grad.new_zeros(input_shape)
    op(whole, *rest).copy_(grad)
    return whole


@declare_view(
    derivative=lambda grad, input_shape, into, dim, index: placed(
        grad, input_shape, into, select, (dim, index)
    ),
    batch=along("dim"),
    sample=lambda make, n: (make(n, n), 1, 0),
)
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at one index of a dimension, without that dimension."""
    cdef Geometry geometry
    take_one(&geometry, load_for_dim(&geometry, input, dim, "select"), index, "select")
    return view_of(input, &geometry, "select")


@declare_view(
    derivative=lambda grad, input_shape, into, dim, start, length: placed(
        grad, input_shape, into, narrow, (dim, start, length)
    ),
    batch=along("dim"),
    sample=lambda make, n: (make(n, n), 1, 1, n - 1),
)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` consecutive slices of a dimension."""
    cdef Geometry geometry
    cdef int axis = load_for_dim(&geometry, input, dim, "narrow")
    cdef int64_t first = start, count = length, size = geometry.sizes[axis]
    if not -size <= first <= size:
        raise IndexError(f"narrow: expected a start from {-size} to {size}, got {start}")
    first += size if first < 0 else 0
    if not 0 <= count <= size - first:
        raise RuntimeError(f"narrow: expected a length from 0 to {size - first}, got {length}")
    take_range(&geometry, axis, first, count)
    return view_of(input, &geometry, "narrow")


@narrow.overload
def _narrow(input: Tensor, dim: int, start, length: int):
    if isinstance(start, Tensor) and (
        dim_of((<Tensor>start).impl) or kind_of((<Tensor>start).impl.dtype) != Kind.INTEGRAL
    ):
        raise RuntimeError(
            "narrow: expected a 0-d integer tensor to start from, "
            f"got {start.dtype} of shape {tuple(start.shape)}"
        )
    return narrow, input, dim, start, length


@declare_view(
    derivative=lambda grad, dim: ops.cat(grad, dim),
    batch=along("dim"),
    sample=lambda make, n: (make(n, n), (1, n - 1)),
)
def split_with_sizes(input: Tensor, split_sizes: Ints, dim: int = 0) -> Tensors:
    """Consecutive pieces of a dimension, of the given sizes."""
    cdef Geometry geometry
    cdef int axis = load_for_dim(&geometry, input, dim, "split")
    cdef int64_t length, passed = 0
    if sum(split_sizes) != geometry.sizes[axis] or split_sizes and min(split_sizes) < 0:
        raise RuntimeError(
            f"split: expected sizes of zero or more that add up to {geometry.sizes[axis]}, "
            f"got {split_sizes}"
        )
    pieces = []
    for length in split_sizes:
        take_range(&geometry, axis, passed, length)
        pieces.append(view_of(input, &geometry, "split"))
        passed = length
    return tuple(pieces)


cpdef int check_piece_count(int64_t count, str op) except -1:
    if count > MAX_PIECES:
        raise RuntimeError(f"{op}: expected at most {MAX_PIECES} pieces, got {count}")
    return 0


cdef object split_evenly(Tensor input, int64_t size, int64_t length, dim, str op):
    check_piece_count(size // length, op)
    sizes = (length,) * (size // length) + ((size % length,) if size % length else ())
    return split_with_sizes(input, sizes, dim)


@composite(sample=lambda make, n: (make(n, n), n // 2))
def split(tensor: Tensor, split_size_or_sections=None, dim: int = 0, *, split_size=None) -> Tensors:
    """Pieces of a dimension: of one size, the last perhaps smaller, or of the sizes listed."""
    cdef Geometry geometry
    sections = split_size if split_size_or_sections is None else split_size_or_sections
    if isinstance(sections, (tuple, list)):
        return split_with_sizes(tensor, sections, dim)
    if not PyIndex_Check(sections):
        raise TypeError(f"split: expected a size or a list of sizes, got {type(sections).__name__}")
    cdef int axis = load_for_dim(&geometry, tensor, dim, "split")
    cdef int64_t size = geometry.sizes[axis], length = sections
    if length < (size > 0):
        raise RuntimeError(f"split: expected a positive size, got {length}")
    if not size:
        return split_with_sizes(tensor, (0,), dim)
    return split_evenly(tensor, size, length, dim, "split")


@composite(sample=lambda make, n: (make(n, n), 2))
def chunk(input: Tensor, chunks: int, dim: int = 0) -> Tensors:
    """At most `chunks` pieces of a dimension, of one size but for the last."""
    cdef Geometry geometry
    cdef int axis = load_for_dim(&geometry, input, dim, "chunk")
    cdef int64_t size = geometry.sizes[axis], count = chunks
    if count <= 0:
        raise RuntimeError(f"chunk: expected a positive number of chunks, got {chunks}")
    if not size:
        check_piece_count(count, "chunk")
        return split_with_sizes(input, (0,) * count, dim)
    return split_evenly(input, size, (size - 1) // count + 1, dim, "chunk")


@declare_view(derivative=lambda grad, dim: ops.stack(grad, dim), batch=along("dim"))
def unbind(input: Tensor, dim: int = 0) -> Tensors:
    """Every slice of a dimension."""
    cdef Geometry geometry
    cdef int axis = load_for_dim(&geometry, input, dim, "unbind")
    cdef int64_t size = geometry.sizes[axis], stride = geometry.strides[axis]
    check_piece_count(size, "unbind")
    remove_dim(&geometry, axis)
    slices = []
    for _ in range(size):
        slices.append(view_of(input, &geometry, "unbind"))
        geometry.offset += stride
    return tuple(slices)


@composite(sample=lambda make, n: (make(n, n), 3), group="wide")
def tensor_split(
    input: Tensor,
    indices_or_sections: object = None,
    dim: int = 0,
    *,
    sections: int | None = None,
    indices: object = None,
) -> Tensors:
    """Views of a dimension: a number of nearly equal ones, or those between the indices listed."""
    cuts = indices_or_sections
    if cuts is None:
        cuts = indices if sections is None else sections
    if not input.ndim:
        raise RuntimeError("tensor_split: expected at least one dimension, got a 0-d tensor")
    dim = wrap_dim(dim, input.ndim, "tensor_split")
    if isinstance(cuts, Tensor):
        if cuts.dtype is not dtype_of(DType.INT64) or cuts.ndim > 1:
            raise RuntimeError(
                "tensor_split: expected a number or a vector of int64, "
                f"got shape {tuple(cuts.shape)} and {cuts.dtype}"
            )
        cuts = cuts.tolist()
    if isinstance(cuts, (tuple, list, range)):
        whole = (slice(None),) * dim
        return tuple([input[*whole, start:end] for start, end in pairwise([0, *cuts, None])])
    if not hasattr(cuts, "__index__"):
        raise TypeError(f"tensor_split: expected a number or indices, got {type(cuts).__name__}")
    count = cuts.__index__()
    if count <= 0:
        raise RuntimeError(f"tensor_split: expected a positive number of sections, got {count}")
    check_piece_count(count, "tensor_split")
    size, longer = divmod(input.shape[dim], count)
    return input.split_with_sizes([size + 1] * longer + [size] * (count - longer), dim)


def _declare_split(name: str, dim: int, least: int) -> None:
    def split(input: Tensor, indices_or_sections: object) -> Tensors:
        if input.ndim < least:
            raise RuntimeError(f"{name}: expected at least {least} dimensions, got {input.ndim}")
        axis, cuts = min(dim, input.ndim - 1), indices_or_sections
        if isinstance(cuts, int) and (cuts <= 0 or input.shape[axis] % cuts):
            raise RuntimeError(f"{name}: expected a divisor of {input.shape[axis]}, got {cuts}")
        return tensor_split(input, cuts, axis)

    composite(
        split,
        name=name,
        doc=f"`tensor_split` along dimension {dim}. A number of sections must divide its size.",
        sample=lambda make, n: (make(n, n, 2), (1,)),
        group="wide",
    )


_declare_split("vsplit", 0, 2)
_declare_split("hsplit", 1, 1)
_declare_split("dsplit", 2, 3)


@declare_view(
    derivative=lambda grad, input_shape, into, offset, dim1, dim2: placed(
        grad, input_shape, into, diagonal, (offset, dim1, dim2)
    ),
    batch=along("dim1", "dim2"),
    group="wide",
)
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A diagonal of each matrix over two dimensions, as the last dimension."""
    cdef Geometry geometry
    load_geometry(&geometry, defined_impl(input, "diagonal"))
    cdef int rows = wrap_dim(dim1, geometry.dim, "diagonal")
    cdef int columns = wrap_dim(dim2, geometry.dim, "diagonal")
    if rows == columns:
        raise RuntimeError(f"diagonal: expected two distinct dimensions, got {dim1} and {dim2}")
    cdef int64_t height = geometry.sizes[rows], width = geometry.sizes[columns]
    cdef int64_t shift = min(max(<int64_t>offset, -height), width)
    cdef int64_t down = max(-shift, 0), right = max(shift, 0)
    cdef int64_t length = min(height - down, width - right)
    cdef int64_t stride = geometry.strides[rows] + geometry.strides[columns]
    if length:
        geometry.offset += down * geometry.strides[rows] + right * geometry.strides[columns]
    remove_dim(&geometry, max(rows, columns))
    remove_dim(&geometry, min(rows, columns))
    insert_dim(&geometry, geometry.dim, length, stride)
    return view_of(input, &geometry, "diagonal")


def _unfold_gradient(grad, input_shape, dimension, size, step):
    whole = grad.new_zeros(input_shape)
    windows = whole.unfold(dimension, size, step)
    # Windows overlap, but `step` consecutive positions of each can be written at once.
    for start in range(0, size, step):
        windows[..., start:start + step].add_(grad[..., start:start + step])
    return whole


@declare_view(
    forms=METHOD,
    derivative=_unfold_gradient,
    batch=along("dimension"),
    sample=lambda make, n: (make(n, n), 1, 2, 1),
    group="wide",
)
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Sliding windows along a dimension, each window in a new last dimension."""
    cdef Geometry geometry
    cdef int64_t width = size, hop = step, length = 1, stride = 1
    load_geometry(&geometry, defined_impl(input, "unfold"))
    cdef int axis = wrap_dim(dimension, geometry.dim, "unfold")
    if geometry.dim:
        length, stride = geometry.sizes[axis], geometry.strides[axis]
    if not 0 <= width <= length or hop <= 0:
        raise RuntimeError(
            f"unfold: expected a size from 0 to {length} and a positive step, got {size} and {step}"
        )
    check_dim_count(geometry.dim + 1, "unfold")
    geometry.sizes[axis] = (length - width) // hop + 1
    geometry.strides[axis] = stride * hop if geometry.sizes[axis] > 1 else stride
    insert_dim(&geometry, geometry.dim, width, stride)
    return view_of(input, &geometry, "unfold")


def _batched_slice(level, op, args):
    key = args[1] if isinstance(args[1], tuple) else (args[1],)
    return level.view(op, args, lambda view: level.physical(args[0])[(slice(None), *key)])


@declare_view(
    name="slice",
    forms=0,
    derivative=lambda grad, input_shape, into, key: placed(
        grad, input_shape, into, subscript, (key,)
    ),
    batch=_batched_slice,
    sample=lambda make, n: (make(n, n), (slice(1, None), 0)),
)
def subscript(input: Tensor, key) -> Tensor:
    """`input[key]` for a key of ints, slices, None and `...`."""
    cdef Geometry geometry
    cdef PyObject* single = <PyObject*>key
    cdef PyObject** items = items_of(single) if type(key) is tuple else &single
    cdef Py_ssize_t i, count = len(<tuple>key) if type(key) is tuple else 1
    cdef Py_ssize_t start, stop, step, length, untouched
    cdef int dim = 0
    load_geometry(&geometry, defined_impl(input, "index"))
    untouched = geometry.dim
    for i in range(count):
        untouched -= items[i] != <PyObject*>None and items[i] != <PyObject*>Ellipsis
    if untouched < 0:
        raise IndexError(
            f"index: expected at most {geometry.dim} indices, got {geometry.dim - untouched}"
        )
    for i in range(count):
        item = <object>items[i]
        if type(item) is slice:
            PySlice_Unpack(item, &start, &stop, &step)
            length = PySlice_AdjustIndices(geometry.sizes[dim], &start, &stop, step)
            take_range(&geometry, dim, max(start, 0), length)
            if length > 1:
                geometry.strides[dim] *= step
            dim += 1
        elif item is None:
            check_dim_count(geometry.dim + 1, "index")
            step = 1 if dim == geometry.dim else geometry.sizes[dim] * geometry.strides[dim]
            insert_dim(&geometry, dim, 1, step)
            dim += 1
        elif item is Ellipsis:
            dim, untouched = dim + untouched, 0
        else:
            take_one(&geometry, dim, PyNumber_AsSsize_t(item, IndexError), "index")
    return view_of(input, &geometry, "index")
