"""Tensors made from a shape and a value."""

from cpython.object cimport PyObject

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor, wrap
from c10.guts.cpython cimport items_of
from c10.guts.dtype cimport default_float, dtype as dtype_object, dtype_of
from c10.guts.geometry cimport Geometry, set_dense_strides
from c10.guts.tensor_impl cimport TensorImpl, shape_of
from c10.op.dispatch cimport FACTORY, FUNCTION, METHOD, OUT, Op, dispatch
from c10.op.pointwise cimport number_tensor
from c10.op.promotion cimport dtype_of_number
from c10.op.registry cimport BackendBase, allocate_dense, allocate_strided, backend_of, find_backend
from c10.op.shapes cimport load_sizes
from c10.op.tensor.copy cimport allocate_in_format, check_fits, copy_into
from c10.op.writing cimport begin_write

from c10.op.declare import CONSTANT, composite, declarer
from c10.op.formats import contiguous_format
from c10.op.roles import Copy, Empty, Fill
from c10.op.transforms import like_input


def _square(make, n):
    return ((n, n),)


def _tensor_and_square(make, n):
    return make(1), (n, n)


def _filling(str name, value=None):
    """The `out=` fast path of a factory that fills with `value`, `fill_value` or nothing."""

    def into(Tensor out, size, fill_value=value, *, dtype, device, **layout) -> bool:
        if size != shape_of(out.impl) or dtype is not dtype_of(out.impl.dtype):
            return False
        if find_backend(device) is not backend_of(out.impl):
            return False
        check_fits(fill_value or 0, out.impl.dtype, name)
        begin_write(out.impl, name)
        if fill_value is not None:
            copy_into(out, fill_value)
        return True

    return into


factory = declarer(
    Op, forms=FUNCTION | OUT | FACTORY, derivative=CONSTANT, sample=_square, any_dtype=True
)


cdef inline int code_of(dtype_object dtype, int default) noexcept:
    return default if dtype is None else dtype.code


cdef inline BackendBase backend_like(TensorImpl model, device):
    return backend_of(model) if device is None else find_backend(device)


cdef Tensor uninitialised(tuple size, int dtype, BackendBase backend, str op):
    cdef Geometry geometry
    load_sizes(&geometry, size, op)
    return allocate_dense(backend, dtype, geometry.sizes, geometry.dim, op)


cdef Tensor filled(Tensor tensor, value, str op):
    check_fits(value, tensor.impl.dtype, op)
    copy_into(tensor, value)
    return tensor


@factory(into=_filling("empty"), role=Empty())
def empty(
    size: VarInts, *, dtype: dtype | None = None, device: Device | None = None,
    memory_format=None, defer: bool = False,
) -> Tensor:
    """A tensor of uninitialised elements. With `defer`, memory is allocated at first use."""
    cdef Geometry geometry
    cdef BackendBase backend = find_backend(device)
    cdef int code = code_of(dtype, default_float)
    cdef bint dense = memory_format is None or memory_format is contiguous_format
    if dense and not defer:
        return uninitialised(size, code, backend, "empty")
    load_sizes(&geometry, size, "empty")
    set_dense_strides(&geometry)
    cdef TensorImpl impl = allocate_strided(backend, code, &geometry, True, "empty")
    return wrap(impl) if dense else allocate_in_format(impl, backend, code, memory_format, "empty")


@composite(
    forms=FUNCTION | FACTORY, derivative=CONSTANT, role=Empty(), any_dtype=True,
    sample=lambda make, n: ((n, n), (1, n)),
)
def empty_strided(
    size: Ints, stride: Ints, *, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """A tensor of uninitialised elements with the given strides."""
    cdef Geometry geometry
    if len(size) != len(stride) or stride and min(stride) < 0:
        raise RuntimeError(
            f"empty_strided: expected a stride of zero or more for each of {size}, got {stride}"
        )
    load_sizes(&geometry, size, "empty_strided")
    for i in range(geometry.dim):
        geometry.strides[i] = stride[i]
    return wrap(allocate_strided(
        find_backend(device), code_of(dtype, default_float), &geometry, False, "empty_strided"
    ))


@factory(into=_filling("zeros", 0), role=Fill(0))
def zeros(size: VarInts, *, dtype: dtype | None = None, device: Device | None = None) -> Tensor:
    """A tensor of zeros."""
    tensor = uninitialised(size, code_of(dtype, default_float), find_backend(device), "zeros")
    copy_into(tensor, 0)
    return tensor


@factory(into=_filling("ones", 1), role=Fill(1))
def ones(size: VarInts, *, dtype: dtype | None = None, device: Device | None = None) -> Tensor:
    """A tensor of ones."""
    tensor = uninitialised(size, code_of(dtype, default_float), find_backend(device), "ones")
    copy_into(tensor, 1)
    return tensor


@factory(into=_filling("full"), role=Fill("fill_value"), sample=lambda make, n: ((n, n), 2.5))
def full(
    size: Ints, fill_value: Number, *, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """A tensor whose every element is `fill_value`."""
    cdef int code = code_of(dtype, dtype_of_number(fill_value))
    return filled(uninitialised(size, code, find_backend(device), "full"), fill_value, "full")


@factory(forms=FUNCTION | FACTORY, role=Copy("s"), sample=lambda make, n: (2.5,))
def scalar_tensor(s: Number, *, dtype: dtype | None = None, device: Device | None = None) -> Tensor:
    """A 0-d tensor that holds a number, converted as a cast would."""
    return number_tensor(s, code_of(dtype, default_float), find_backend(device))


cdef inline Tensor uninitialised_like(Tensor input, dtype_object dtype, device, format, str op):
    cdef TensorImpl model = input.impl
    return allocate_in_format(
        model, backend_like(model, device), code_of(dtype, model.dtype), format, op
    )


@factory(forms=FUNCTION | FACTORY, role=Empty(), batch=like_input, sample=None)
def empty_like(
    input: Tensor, *, dtype: dtype | None = None, device: Device | None = None, memory_format=None
) -> Tensor:
    """A tensor of uninitialised elements with the shape, dtype and device of `input`."""
    return uninitialised_like(input, dtype, device, memory_format, "empty_like")


@factory(
    forms=FUNCTION | FACTORY,
    role=Fill("fill_value"),
    batch=like_input,
    sample=lambda make, n: (make(n, n), 2),
)
def full_like(
    input: Tensor, fill_value: Number, *, dtype: dtype | None = None, device: Device | None = None,
    memory_format=None,
) -> Tensor:
    """A tensor like `input` whose every element is `fill_value`."""
    tensor = uninitialised_like(input, dtype, device, memory_format, "full_like")
    return filled(tensor, fill_value, "full_like")


def _batched_new(level, op, args):
    return level.batched(op.apply((level.physical(args[0]), (level.size, *args[1]), *args[2:])))


@factory(forms=METHOD | FACTORY, role=Empty(), batch=_batched_new, sample=_tensor_and_square)
def new_empty(
    input: Tensor, size: VarInts, *, dtype: dtype | None = None, device: Device | None = None
) -> Tensor:
    """A tensor of uninitialised elements with this one's dtype and device."""
    cdef TensorImpl model = input.impl
    return uninitialised(
        size, code_of(dtype, model.dtype), backend_like(model, device), "new_empty"
    )


@factory(
    forms=METHOD | FACTORY,
    role=Fill("fill_value"),
    batch=_batched_new,
    sample=lambda make, n: (make(1), (n, n), 2),
)
def new_full(
    input: Tensor, size: Ints, fill_value: Number, *, dtype: dtype | None = None,
    device: Device | None = None,
) -> Tensor:
    """A tensor with this one's dtype and device whose every element is `fill_value`."""
    cdef TensorImpl model = input.impl
    tensor = uninitialised(
        size, code_of(dtype, model.dtype), backend_like(model, device), "new_full"
    )
    return filled(tensor, fill_value, "new_full")


cdef Op full_like_op = full_like, new_full_op = new_full


cdef inline object apply(Op op, tuple bound):
    return dispatch(op, items_of(<PyObject*>bound))


def _declare_filled_with(str word, value):
    def like(
        input: Tensor, *, dtype: dtype | None = None, device: Device | None = None,
        memory_format=None,
    ) -> Tensor:
        return apply(full_like_op, (input, value, dtype, device, memory_format))

    def new(
        input: Tensor, size: VarInts, *, dtype: dtype | None = None, device: Device | None = None
    ) -> Tensor:
        return apply(new_full_op, (input, size, value, dtype, device))

    composite(
        like, name=f"{word}_like", forms=FUNCTION | FACTORY,
        doc=f"A tensor of {word} with the shape, dtype and device of `input`.",
    )
    composite(
        new, name=f"new_{word}", forms=METHOD | FACTORY, sample=_tensor_and_square,
        doc=f"A tensor of {word} with this one's dtype and device.",
    )


_declare_filled_with("zeros", 0)
_declare_filled_with("ones", 1)
