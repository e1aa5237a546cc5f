"""`t[key]`, `t[key] = value` and iteration: splits a key into a view and advanced indexing."""

cimport cython
from cpython.contextvars cimport PyContextVar_New
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, defined_impl
from c10.guts.cpython cimport items_of
from c10.guts.dtype cimport DType, Element, is_differentiable, itemsize
from c10.guts.scalar cimport Scalar, load_scalar, scalar_fits, store_scalar, unpack_scalar
from c10.guts.tensor_impl cimport TensorImpl, dim_of, is_tracked, sizes_of, strides_of
from c10.op.binding cimport as_number
from c10.op.dispatch cimport Op, dispatch
from c10.op.index.advanced cimport read_at, write_at
from c10.op.lent cimport mark_lent
from c10.op.registry cimport backend_of
from c10.op.state cimport open_modes
from c10.op.tensor.copy cimport check_fits, dispatch_copy
from c10.op.writing cimport begin_write

from c10._tensor import fill_slot
from c10.op.index.advanced import byte_mask
from c10.op.registry import host_device
from c10.op.shape.slice import subscript, unbind
from c10.op.table import ops

cdef extern from "Python.h":
    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop
        PyObject* step

cdef Op subscript_op = subscript
cdef slice EVERYTHING = slice(None)
# Exports set this. See Note [0-d indices].
gathers_at_scalars = PyContextVar_New("gathers_at_scalars", <PyObject*><object>False)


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


cdef inline Tensor plain_subscript(Tensor input, key):
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>input, <PyObject*>key
    return dispatch(subscript_op, args)


cdef object normalise(item, bint gathers):
    """One item of a key as an int, a slice, None, `...`, a bool or an index tensor."""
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
        mark_lent((<Tensor>item).impl)
        if not item.numel() and item.is_floating_point():
            item = item.long()
    impl = (<Tensor>item).impl
    if is_differentiable(defined_impl(item, "index").dtype):
        raise IndexError(f"index: expected a tensor of integers or bools, got one of {item.dtype}")
    if dim_of(impl) or not backend_of(impl).is_host:
        return byte_mask(item) if impl.dtype == DType.UINT8 else item
    if impl.dtype in (DType.BOOL, DType.UINT8):
        return bool(item)
    return item.long() if gathers else item.item()


cdef bint has_only_scalar_tensors(tuple key) except -1:
    """Beside an index with dimensions, an int and a 0-d tensor give those different places."""
    for item in key:
        if isinstance(item, Tensor):
            if item.ndim or (<Tensor>item).impl.dtype in (DType.BOOL, DType.UINT8):
                return False
        elif not (is_plain(item) or type(item) is slice):
            return False
    return True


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
    key = tuple(key) if isinstance(key, tuple) else (key,)
    cdef bint gathers = open_modes and gathers_at_scalars.get() and has_only_scalar_tensors(key)
    cdef list items = [normalise(item, gathers) for item in <tuple>key]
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


cdef inline bint write_element(TensorImpl impl, key, number) except -1:
    """Fast path of `t[i, j] = number`, for when neither autograd nor a mode needs to see it."""
    cdef PyObject* single = <PyObject*>key
    cdef PyObject** items = items_of(single) if type(key) is tuple else &single
    cdef Py_ssize_t i, count = len(<tuple>key) if type(key) is tuple else 1
    cdef int64_t index, at = impl.offset
    cdef Element element
    cdef int overflow
    cdef Scalar scalar
    if count != dim_of(impl) or open_modes or is_tracked(impl):
        return False
    if not (impl.contiguous and backend_of(impl).is_host) or impl.storage.deferred:
        return False
    for i in range(count):
        if type(<object>items[i]) is not int:
            return False
        index = PyLong_AsLongLongAndOverflow(<object>items[i], &overflow)
        index += sizes_of(impl)[i] if index < 0 else 0
        if overflow or not 0 <= index < sizes_of(impl)[i]:
            return False
        at += index * strides_of(impl)[i]
    unpack_scalar(number, &scalar)
    if not scalar_fits(scalar, impl.dtype):
        return False
    begin_write(impl, "copy_")
    store_scalar(&element, impl.dtype, scalar)
    impl.storage.write(at * itemsize(impl.dtype), &element, itemsize(impl.dtype))
    return True


cdef object fitted(number, int dtype):
    """As in PyTorch, a number that the dtype can't hold is refused, but for a 16-bit float."""
    cdef Scalar scalar
    unpack_scalar(number, &scalar)
    if dtype in (DType.FLOAT16, DType.BFLOAT16) and not scalar_fits(scalar, dtype):
        store_scalar(&scalar.integer, dtype, scalar)
        return load_scalar(&scalar.integer, dtype).real
    check_fits(number, dtype, "index_put")
    return number


def _set_item(Tensor input not None, key, value):
    cdef Tensor view
    defined_impl(input, "index_put")
    if type(value) in (float, int, bool) and write_element(input.impl, key, value):
        return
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
            value = fitted(number, input.impl.dtype)
        else:
            dispatch_copy(view, fitted(number, input.impl.dtype))
            return
    if indices:
        write_at(view, indices, value)
        return
    cdef Tensor source = value
    while dim_of(source.impl) > dim_of(view.impl) and sizes_of(source.impl)[0] == 1:
        source = source.squeeze(0)
    dispatch_copy(view, source)


@cython.final
cdef class Slices:
    """An iterator over a tensor's first dimension."""

    cdef Tensor input
    cdef Py_ssize_t passed
    cdef Py_ssize_t count

    def __iter__(self):
        return self

    def __next__(self):
        if self.passed == self.count:
            raise StopIteration
        self.passed += 1
        return plain_subscript(self.input, self.passed - 1)


def _iterate(Tensor input not None):
    if not dim_of(defined_impl(input, "iter")):
        raise TypeError("iter: expected at least one dimension, got a 0-d tensor")
    if is_tracked(input.impl):
        return iter(unbind(input))  # one autograd node for all slices, not one each
    cdef Slices slices = Slices.__new__(Slices)
    slices.input, slices.count = input, sizes_of(input.impl)[0]
    return slices


fill_slot("getitem", _get_item)
fill_slot("setitem", _set_item)
fill_slot("iter", _iterate)
