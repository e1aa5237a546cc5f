"""Advanced indexing: reading and writing by index tensors or by a mask."""

from cpython.object cimport PyObject

from c10._tensor cimport defined_impl
from c10.guts.dtype cimport DType, dtype_of, is_differentiable
from c10.guts.geometry cimport count_elements, insert_dim, int_tuple
from c10.guts.tensor_impl cimport same_sizes, shape_of
from c10.op.dispatch cimport FUNCTION, INPLACE, METHOD, OUT, Op, dispatch
from c10.op.registry cimport allocate, backend_of
from c10.op.shapes cimport broadcast_sizes, check_dim_count

from c10.op.declare import CONSTANT, composite, ops, structured
from c10.op.index.batching import batched_index, batched_index_by_mask, batched_index_put
from c10.op.roles import IndexedWrite
from c10.op.transforms import COUNTS, GENERAL, LINEAR, PARTWISE, Partwise


def sample_indices(make, n, *shape):
    """For samples: indices into a dimension of size n."""
    return make(*shape, low=0, high=n - 1, dtype=dtype_of(DType.INT64))


def accumulator(grad, input_shape, into):
    """What the derivative of a read adds to: the input's gradient so far, or zeros."""
    return grad.new_zeros(input_shape) if into is None else into


cdef inline bint is_index_dtype(int dtype) noexcept:
    return dtype == DType.INT64 or dtype == DType.INT32


cdef int check_index_dtype(TensorImpl index, str op) except -1:
    if not is_index_dtype(index.dtype):
        raise RuntimeError(f"{op}: expected indices of int64 or int32, got {dtype_of(index.dtype)}")
    return 0


cdef int check_same_dtype(TensorImpl input, TensorImpl values, str op) except -1:
    if values.dtype != input.dtype:
        raise RuntimeError(
            f"{op}: expected values of {dtype_of(input.dtype)}, got {dtype_of(values.dtype)}"
        )
    return 0


cdef inline int check_countable(const Geometry* geometry, str op) except -1:
    if count_elements(geometry.sizes, geometry.dim) < 0:
        raise RuntimeError(f"{op}: expected a selection that 64 bits can count, got a larger one")
    return 0


cdef inline int leading_sizes(
    TensorImpl input, TensorImpl index, Geometry* geometry, IndexedDims* block, str op
) except -1:
    """`indexed_sizes` of one index, into the first dimension of a tensor that has elements."""
    cdef int d, count = dim_of(index)
    check_index_dtype(index, op)
    geometry.dim, block.start, block.dim = count + dim_of(input) - 1, 0, count
    check_dim_count(geometry.dim, op)
    for d in range(geometry.dim):
        geometry.sizes[d] = sizes_of(index)[d] if d < count else sizes_of(input)[d - count + 1]
    return check_countable(geometry, op)


cdef int indexed_sizes(
    TensorImpl input, tuple indices, Geometry* geometry, IndexedDims* block, str op
) except -1:
    cdef TensorImpl index
    cdef int d, first = -1, last = -1, used = 0, count = len(indices)
    cdef bint has_empty_dim = False
    if len(indices) > dim_of(input):
        raise IndexError(f"{op}: expected at most {dim_of(input)} indices, got {len(indices)}")
    if count == 1 and isinstance(indices[0], Tensor) and input.numel:
        return leading_sizes(input, (<Tensor>indices[0]).impl, geometry, block, op)
    geometry.dim = 0
    for d in range(count):
        if indices[d] is None:
            continue
        index = (<Tensor?>indices[d]).impl
        check_index_dtype(index, op)
        try:
            broadcast_sizes(geometry, sizes_of(index), dim_of(index), op)
        except RuntimeError as error:
            raise IndexError(*error.args) from None
        first, last, used = d if first < 0 else first, d, used + 1
        has_empty_dim |= sizes_of(input)[d] == 0
    if not used:
        raise RuntimeError(f"{op}: expected at least one index tensor, got none")
    if has_empty_dim and count_elements(geometry.sizes, geometry.dim):
        raise IndexError(f"{op}: expected no index into a dimension of size 0, got some")
    check_dim_count(geometry.dim + dim_of(input) - used, op)
    # As in NumPy, the indices' dimensions replace adjacent indexed ones, and otherwise come first.
    block.start, block.dim = first if last - first + 1 == used else 0, geometry.dim
    for d in range(dim_of(input)):
        if d >= count or indices[d] is None:
            insert_dim(geometry, d if d < block.start else geometry.dim, sizes_of(input)[d], 0)
    return check_countable(geometry, op)


cdef int check_mask(TensorImpl input, int start, TensorImpl mask, str op) except -1:
    cdef int d
    cdef bint fits = start + dim_of(mask) <= dim_of(input)
    for d in range(dim_of(mask) if fits else 0):
        fits = fits and sizes_of(mask)[d] == sizes_of(input)[start + d]
    if not fits:
        raise IndexError(
            f"{op}: expected a mask that matches {shape_of(input)} from dimension {start}, "
            f"got {shape_of(mask)}"
        )
    return 0


cdef inline bint are_ready(TensorImpl input, tuple indices) noexcept:
    for index in indices:
        if index is not None and not (
            isinstance(index, Tensor)
            and is_index_dtype((<Tensor>index).impl.dtype)
            and (<Tensor>index).impl.dense_id == input.dense_id
        ):
            return False
    return True


cdef tuple as_indices(indices, str op):
    if not isinstance(indices, (tuple, list)):
        raise TypeError(f"{op}: expected a tuple of tensors, got {type(indices).__name__}")
    return tuple(indices)


cdef inline Tensor beside(Tensor index, Tensor input):
    cdef TensorImpl impl = defined_impl(index, "index")
    if impl.dense_id == input.impl.dense_id or not backend_of(impl).is_host:
        return index
    return index.to(input.device)


cdef tuple integer_indices(Tensor input, tuple indices, str op):
    """The indices on the input's device, with each mask as the coordinates that it selects."""
    cdef list result = []
    cdef int dtype
    for index in indices:
        if index is None:
            result.append(None)
            continue
        dtype = defined_impl(<Tensor?>index, op).dtype
        if is_differentiable(dtype):
            raise IndexError(f"{op}: expected indices of integers or bools, got {index.dtype}")
        index = beside(index, input)
        if dtype == DType.UINT64:  # The largest must not turn into negative indices.
            index = index.clamp(max=2**63 - 1)
        if dtype not in (DType.BOOL, DType.UINT8):
            result.append(index if is_index_dtype(dtype) else index.long())
        elif dim_of((<Tensor>index).impl):
            check_mask(input.impl, len(result), (<Tensor>index).impl, op)
            coordinates = nonzero(byte_mask(index) if dtype == DType.UINT8 else index)
            result += coordinates.unbind(1) if index.ndim > 1 else (coordinates.view(-1),)
        else:
            raise IndexError(f"{op}: expected a mask with dimensions, got a 0-d one")
    return tuple(result)


def byte_mask(Tensor index not None) -> Tensor:
    """As in PyTorch, uint8 selects as a mask does. Whoever meant positions should hear of it."""
    from warnings import warn

    warn("index: a tensor of uint8 is a mask, not positions; use bool() or long()", stacklevel=1)
    return index.bool()


cdef int lone_mask(tuple indices) noexcept:
    """The position of a mask that is the only index tensor, or -1."""
    cdef int d, found = -1
    for d in range(len(indices)):
        index = indices[d]
        if index is not None:
            if found >= 0 or not isinstance(index, Tensor):
                return -1
            if (<Tensor>index).impl.dtype != DType.BOOL:
                return -1
            found = d
    return found


@structured(
    forms=0,
    derivative=lambda grad, input_shape, into, indices: (
        accumulator(grad, input_shape, into).index_put_(indices, grad, True)
    ),
    tangent=LINEAR,
    batch=batched_index,
    sample=lambda make, n: (make(n, n), (sample_indices(make, n, n),)),
    raises=True,
    complex=PARTWISE, holomorphic=True,
)
def index(input: Tensor, indices) -> Launch:
    """`input[indices]`, as in NumPy. Each is a tensor of integers, or None for a whole dimension.

    Its kernel is `kernel(out, input, indices)`. The indices are int64 or int32 and broadcast
    together. They may count from the end, and the kernel raises IndexError for one out of range.
    """
    cdef Geometry geometry
    cdef IndexedDims block
    indexed_sizes(input.impl, <tuple?>indices, &geometry, &block, "index")
    return allocate(backend_of(input.impl), input.impl.dtype, &geometry, "index"), input, indices


@index.overload(always=True)
def _index(input: Tensor, indices):
    if type(indices) is not tuple:
        indices = as_indices(indices, "index")
    if are_ready(input.impl, indices):
        return index, input, indices
    if lone_mask(indices) == 0:
        return index_by_mask, input, beside(indices[0], input)
    return index, input, integer_indices(input, indices, "index")


def _index_put_gradients(grad, owns_grad, needs, indices, accumulate):
    of_values = index(grad, indices) if needs[1] else None
    if accumulate or not needs[0]:
        return grad, of_values
    put = grad.index_put_ if owns_grad else grad.index_put
    return put(indices, grad.new_zeros(())), of_values


@structured(
    forms=FUNCTION | METHOD | INPLACE,
    updates=True,
    role=IndexedWrite("index", "index_put_", "indices"),
    keeps_layout=True,
    derivative={("input", "values"): _index_put_gradients},
    tangent=LINEAR,
    batch=batched_index_put,
    sample=lambda make, n: (make(n, n), (sample_indices(make, n, n),), make(n, n), True),
    raises=True,
    autocast="promote on gpu",
    complex=Partwise("input", "values"),
)
def index_put(input: Tensor, indices, values: Tensor, accumulate: bool = False) -> Launch:
    """A copy with `values` written, or with `accumulate` added, at `input[indices]`.

    Its kernel is `kernel(input, indices, values, accumulate)`, and changes `input`. The indices are
    as for `index`, and are to be checked before any write. `values` has the dtype of `input`, and
    broadcasts to the shape selected.
    """
    cdef Geometry geometry
    cdef IndexedDims block
    cdef TensorImpl source = values.impl
    indexed_sizes(input.impl, <tuple?>indices, &geometry, &block, "index_put")
    check_same_dtype(input.impl, source, "index_put")
    cdef int d, lead = geometry.dim - dim_of(source)
    for d in range(dim_of(source)):
        if lead < 0 or sizes_of(source)[d] not in (1, geometry.sizes[lead + d]):
            raise RuntimeError(
                "index_put: expected values that broadcast to "
                f"{int_tuple(geometry.sizes, geometry.dim)}, got {shape_of(source)}"
            )
    return input, indices, values, accumulate


@index_put.overload(always=True)
def _index_put(input: Tensor, indices, values: Tensor, accumulate: bool = False):
    cdef Geometry geometry
    cdef IndexedDims block
    cdef Tensor mask
    cdef int start
    if type(indices) is not tuple:
        indices = as_indices(indices, "index_put")
    if values.impl.numel == 1 and values.impl.dtype != input.impl.dtype:
        values = values.to(input.dtype)
    if not are_ready(input.impl, indices):
        start = lone_mask(indices)
        if start >= 0 and values.impl.numel == 1 and not accumulate:
            mask = beside(indices[start], input)
            check_mask(input.impl, start, mask.impl, "index_put")
            trailing = dim_of(input.impl) - start - dim_of(mask.impl)
            if trailing:
                mask = mask[(...,) + (None,) * trailing]
            return ops.masked_fill, input, mask, values.view(()) if dim_of(values.impl) else values
        indices = integer_indices(input, indices, "index_put")
    if dim_of(values.impl) and sizes_of(values.impl)[0] == 1:
        indexed_sizes(input.impl, indices, &geometry, &block, "index_put")
        while dim_of(values.impl) > geometry.dim and sizes_of(values.impl)[0] == 1:
            values = values.squeeze(0)
    return index_put, input, indices, values, accumulate


cdef Tensor no_rows(TensorImpl model, int dtype):
    """An empty placeholder for a result whose length only the kernel can tell."""
    cdef Geometry geometry
    geometry.dim, geometry.sizes[0] = 1, 0
    return allocate(backend_of(model), dtype, &geometry, "nonzero")


@structured(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    dynamic=True,
    derivative=CONSTANT,
    sample=lambda make, n: (make(n, n) > 0,),
    complex=GENERAL, uints=COUNTS,
)
def nonzero(input: Tensor) -> Launch:
    """The coordinates of the nonzero elements: a row for each, or with `as_tuple` their columns.

    Its kernel is `kernel(out, input)`, and returns an int64 matrix made with `out.new_empty`.
    """
    return no_rows(input.impl, DType.INT64), input


@composite(forms=0, sample=lambda make, n: (make(n, n) > 0,))
def nonzero_numpy(input: Tensor) -> Tensors:
    """The coordinates of the nonzero elements, as a vector for each dimension."""
    return nonzero(input if input.ndim else input.view(1)).unbind(1)


@nonzero.overload
def _nonzero(input: Tensor, *, as_tuple: bool = False):
    return nonzero_numpy if as_tuple else nonzero, input


@structured(
    forms=0,
    dynamic=True,
    derivative=lambda grad, input_shape, mask: (
        grad.new_zeros(input_shape).index_put_((mask,), grad)
    ),
    tangent=LINEAR,
    batch=batched_index_by_mask,
    sample=lambda make, n: (make(n, n), make(n, n) > 0),
    complex=PARTWISE, holomorphic=True,
)
def index_by_mask(input: Tensor, mask: Tensor) -> Launch:
    """`input[mask]`, for a mask over one or more of the leading dimensions."""
    if mask.impl.dtype != DType.BOOL or not dim_of(mask.impl):
        raise RuntimeError(f"index: expected a mask of bools with dimensions, got {mask.dtype}")
    check_mask(input.impl, 0, mask.impl, "index")
    return no_rows(input.impl, input.impl.dtype), input, mask


index_by_mask.define(lambda input, mask: index(input, mask.nonzero().unbind(1)))


cdef Op index_op = index, index_by_mask_op = index_by_mask, put_in_place = index_put.in_place


cdef object read_at(Tensor input, tuple indices):
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>input, <PyObject*>indices
    if are_ready(input.impl, indices):
        return dispatch(index_op, args)
    if lone_mask(indices) == 0:
        args[1] = <PyObject*>indices[0]
        if (<Tensor>args[1]).impl.dense_id == input.impl.dense_id:
            return dispatch(index_by_mask_op, args)
    return index_op(input, indices)


@composite(
    forms=FUNCTION | METHOD | OUT,
    casts_out=False,
    sample=lambda make, n: (make(n, n), sample_indices(make, n * n, n, n)),
    group="wide",
)
def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements that `index` names, counting through the tensor as if it were flat."""
    if index.impl.dtype != DType.INT64:
        raise RuntimeError(f"take: expected indices of {dtype_of(DType.INT64)}, got {index.dtype}")
    return read_at(input.flatten(), (index,))


cdef object write_at(Tensor input, tuple indices, value):
    cdef PyObject* args[4]
    cdef TensorImpl target = input.impl, mask
    if not isinstance(value, Tensor):
        if len(indices) == 1 and lone_mask(indices) == 0:
            mask = (<Tensor>indices[0]).impl
            if same_sizes(mask, target) and mask.dense_id == target.dense_id:
                return ops.masked_fill_(input, indices[0], value)
        value = ops.scalar_tensor.apply((value, dtype_of(target.dtype), backend_of(target).device))
    cdef Tensor values = value
    cdef TensorImpl source = values.impl
    if source.numel != 1 and not are_ready(input.impl, indices):
        indices = integer_indices(input, indices, "index_put")
    if source.dtype != input.impl.dtype or dim_of(source) and sizes_of(source)[0] == 1 or (
        not are_ready(input.impl, indices)
    ):
        return put_in_place(input, indices, values)
    args[0], args[1], args[2] = <PyObject*>input, <PyObject*>indices, <PyObject*>values
    args[3] = <PyObject*><object>False
    return dispatch(put_in_place, args)
