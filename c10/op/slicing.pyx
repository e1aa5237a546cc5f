"""Views of part of a tensor, and `[]`."""

from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport PyObject
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, defined_impl
from c10.guts.dtype cimport DType, Kind, is_floating, kind_of
from c10.guts.geometry cimport Geometry, insert_dim, remove_dim
from c10.guts.iter_args cimport items_of
from c10.guts.tensor_impl cimport dim_of, load_geometry, requires_grad, sizes_of
from c10.op.binding cimport as_number
from c10.op.copying cimport dispatch_copy
from c10.op.dispatch cimport METHOD, Op, dispatch
from c10.op.indexing cimport read_at, write_at
from c10.op.registry cimport backend_of
from c10.op.shapes cimport check_dim_count, wrap_dim
from c10.op.view cimport view_of

from c10._tensor import fill_slot
from c10.op.declare import composite, ops
from c10.op.registry import host_device
from c10.op.view import declare_view

cdef extern from "Python.h":
    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop
        PyObject* step
    Py_ssize_t PyNumber_AsSsize_t(object number, object overflow_error) except? -1

# Splitting makes a tensor of each piece, so an expanded or empty tensor could ask for endless ones.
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


@declare_view(derivative=lambda grad, dim: ops.stack(grad, dim))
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


@declare_view(
    derivative=lambda grad, input_shape, into, offset, dim1, dim2: placed(
        grad, input_shape, into, diagonal, (offset, dim1, dim2)
    ),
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
    # Windows overlap, but no `step` consecutive places within them do.
    for start in range(0, size, step):
        windows[..., start:start + step].add_(grad[..., start:start + step])
    return whole


@declare_view(
    forms=METHOD,
    derivative=_unfold_gradient,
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


cdef inline bint is_bound(PyObject* value) noexcept:
    return value == <PyObject*>None or type(<object>value) is int


cdef inline bint is_plain(item) noexcept:
    cdef PySliceObject* cut = <PySliceObject*><void*>item
    if type(item) is slice:
        return is_bound(cut.start) and is_bound(cut.stop) and is_bound(cut.step)
    return type(item) is int or item is None or item is Ellipsis


cdef inline bint is_plain_key(key) noexcept:
    if type(key) is not tuple:
        return is_plain(key)
    for item in <tuple>key:
        if not is_plain(item):
            return False
    return True


@declare_view(
    forms=0,
    derivative=lambda grad, input_shape, into, key: placed(
        grad, input_shape, into, subscript, (key,)
    ),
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


cdef Op subscript_op = subscript
cdef slice EVERYTHING = slice(None)


cdef inline Tensor plain_subscript(Tensor input, key):
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>input, <PyObject*>key
    return dispatch(subscript_op, args)


cdef object normalise(item):
    """One item of a key as a plain one, a bool or an index tensor."""
    if is_plain(item) or item is True or item is False:
        return item
    if type(item) is slice:
        return slice(*[
            None if bound is None else PyNumber_Index(bound)
            for bound in (item.start, item.stop, item.step)
        ])
    if not isinstance(item, Tensor):
        number = as_number(item)
        if isinstance(number, int):
            return number
        if number is not None or isinstance(item, str) or not hasattr(item, "__len__"):
            if not PyIndex_Check(item):
                raise IndexError(
                    "index: expected ints, slices, None, ... or tensors of integers or bools, "
                    f"got {type(item).__name__}"
                )
            return PyNumber_Index(item)
        item = ops.as_tensor(item, device=host_device())
        if not item.numel() and item.is_floating_point():
            item = item.long()
    impl = (<Tensor>item).impl
    if is_floating(defined_impl(item, "index").dtype):
        raise IndexError(f"index: expected a tensor of integers or bools, got one of {item.dtype}")
    if dim_of(impl) or not backend_of(impl).is_host:
        return item.bool() if impl.dtype == DType.UINT8 else item
    return bool(item) if impl.dtype <= DType.UINT8 else item.item()


cdef inline int dims_taken(item) noexcept:
    if isinstance(item, Tensor):
        return dim_of((<Tensor>item).impl) if (<Tensor>item).impl.dtype == DType.BOOL else 1
    return not (item is None or item is Ellipsis or item is True or item is False)


cdef tuple split_key(Tensor input, key):
    """The view that a key's plain items select, and the index tensors to apply to it, if any.

    A mask stands for as many dimensions as it has, and None for a dimension that is kept whole.
    """
    # PyTorch reads a short list that holds more than numbers as a tuple.
    if type(key) is list and len(key) < 32 and any([
        item is None or item is Ellipsis or isinstance(item, (slice, list, tuple, Tensor))
        for item in key
    ]):
        key = tuple(key)
    cdef list items = [
        normalise(item) for item in key
    ] if isinstance(key, tuple) else [normalise(key)]
    cdef list plain = [], indices = []
    cdef Py_ssize_t untouched = dim_of(input.impl), used = 0
    cdef bint needs_view = False
    for item in items:
        untouched -= dims_taken(item)
    if untouched < 0:
        dim = dim_of(input.impl)
        raise IndexError(f"index: expected at most {dim} indices, got {dim - untouched}")
    for item in items:
        if item is True or item is False:
            plain.append(None)
            indices.append(ops.zeros((int(item),), dtype=int, device=input.device))
            used, needs_view = len(indices), True
        elif isinstance(item, Tensor):
            plain += [EVERYTHING] * dims_taken(item) or [None]
            indices.append(item if dims_taken(item) else item.view(1))
            used, needs_view = len(indices), needs_view or not dims_taken(item)
        elif item is Ellipsis:
            plain += [EVERYTHING] * untouched
            indices += [None] * untouched
            untouched = 0
        else:
            plain.append(item)
            needs_view = needs_view or item != EVERYTHING
            if type(item) is not int:
                indices.append(None)
    if needs_view or not used:
        input = plain_subscript(input, tuple(plain))
    return input, tuple(indices[:used])


cdef inline bint is_index_tensor(key) noexcept:
    return isinstance(key, Tensor) and dim_of((<Tensor>key).impl) and (
        (<Tensor>key).impl.dtype == DType.INT64 or (<Tensor>key).impl.dtype == DType.BOOL
    )


cdef inline bint is_everything(item) noexcept:
    cdef PySliceObject* cut = <PySliceObject*><void*>item
    return type(item) is slice and cut.start == cut.stop == cut.step == <PyObject*>None


cdef inline tuple as_indices(key):
    """The indices of a key that has only whole slices and tensors, a tensor last; or None."""
    if type(key) is not tuple:
        return (key,) if is_index_tensor(key) else None
    for item in <tuple>key:
        if not (is_index_tensor(item) or is_everything(item)):
            return None
    if not is_index_tensor((<tuple>key)[len(<tuple>key) - 1]):
        return None
    return tuple([None if type(item) is slice else item for item in <tuple>key])


def _get_item(Tensor input not None, key):
    if is_plain_key(key):
        return plain_subscript(input, key)
    cdef tuple indices = as_indices(key)
    if indices is None:
        input, indices = split_key(input, key)
    return read_at(input, indices) if indices else input


def _set_item(Tensor input not None, key, value):
    cdef Tensor view
    defined_impl(input, "index_put")
    if is_plain_key(key):
        view, indices = plain_subscript(input, key), None
    else:
        view, indices = input, as_indices(key)
        if indices is None:
            view, indices = split_key(input, key)
    if not isinstance(value, Tensor):
        number = value if type(value) is float else as_number(value)
        if number is None:
            value = ops.as_tensor(value, dtype=input.dtype, device=input.device)
        elif indices:
            value = number
        else:
            dispatch_copy(view, number)
            return
    if indices:
        write_at(view, indices, value)
        return
    while dim_of(
        (<Tensor>value).impl
    ) > dim_of(view.impl) and sizes_of((<Tensor>value).impl)[0] == 1:
        value = value.squeeze(0)
    dispatch_copy(view, value)


def _iterate(Tensor input not None):
    if not dim_of(defined_impl(input, "iter")):
        raise TypeError("iter: expected at least one dimension, got a 0-d tensor")
    if requires_grad(input.impl):
        return iter(unbind(input))  # one node, whose gradient is put together once
    return (plain_subscript(input, i) for i in range(len(input)))


fill_slot("getitem", _get_item)
fill_slot("setitem", _set_item)
fill_slot("iter", _iterate)
