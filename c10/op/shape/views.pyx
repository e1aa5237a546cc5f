"""The view family, and the views that rearrange dimensions. They need no kernels."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport defined_impl
from c10.guts.dtype cimport (
    DType, complex_dtype, dtype as dtype_object, dtype_of, is_complex, itemsize, real_dtype,
)
from c10.guts.geometry cimport count_elements, insert_dim, int_tuple, remove_dim, set_dense_strides
from c10.guts.hold cimport check_not_held
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport (
    bump_version, dim_of, load_geometry, same_window, set_window, shape_of,
)
from c10.op.dispatch cimport FUNCTION, INPLACE, METHOD, dispatch
from c10.op.shapes cimport check_dim_count, dim_mask, load_sizes, wrap_dim

from c10._tensor import install
from c10.op.declare import CONSTANT, composite, declarer
from c10.op.formats import contiguous_format
from c10.op.roles import Reinterpret
from c10.op.shape.aliasing import move_gradient, paired
from c10.op.shapes import broadcast_shapes
from c10.op.transforms import along, leading, same_order


cdef class View(Op):
    """An op whose results share the storage of its first argument.

    Its in-place form gives the tensor itself the geometry of the view.
    """

    def __init__(self, body, **declaration):
        Op.__init__(self, body, holds=False, any_dtype=True, **declaration)
        self.is_view = True

    cdef object run(self, PyObject** args):
        return self.signature.call(self.body, args)

    cdef object run_into(self, PyObject** args, Tensor out):
        cdef Geometry geometry
        load_geometry(&geometry, (<Tensor?>self.run(args)).impl)
        check_not_held(out.impl, self.name)
        set_window(out.impl, out.impl, &geometry, self.name)
        bump_version(out.impl)
        return out


declare_view = declarer(View)


def _reshaped(grad, input_shape):
    return grad.reshape(input_shape)


cdef int load_new_sizes(Geometry* geometry, tuple sizes, int64_t numel, str op) except -1:
    """Load sizes for `numel` elements, of which one may be -1 for "the rest"."""
    cdef int i, inferred = -1
    load_sizes(geometry, sizes, op)
    for i in range(geometry.dim):
        if geometry.sizes[i] == -1 and inferred < 0:
            inferred, geometry.sizes[i] = i, 1
    cdef int64_t known = count_elements(geometry.sizes, geometry.dim)
    if inferred >= 0 and known > 0 and numel % known == 0:
        geometry.sizes[inferred] = numel // known
    elif inferred >= 0 or known != numel:
        raise RuntimeError(f"{op}: expected one clear shape for {numel} elements, got {sizes}")
    return 0


cdef bint find_strides(Geometry* new, TensorImpl impl) noexcept:
    """Strides under which the new sizes walk the elements in their present order, if any exist."""
    cdef Geometry old
    cdef int i, j = new.dim - 1
    cdef int64_t run, covered, step
    set_dense_strides(new)
    new.offset = impl.offset
    if impl.contiguous:
        return True
    load_geometry(&old, impl)
    i = old.dim - 1
    while i >= 0:
        # Take the longest run of old dimensions that is evenly spaced, and cover it with new ones.
        run, step = old.sizes[i], old.strides[i]
        i -= 1
        if run == 1:
            continue
        while i >= 0 and (old.sizes[i] == 1 or old.strides[i] == run * step):
            run *= old.sizes[i]
            i -= 1
        covered = 1
        while j >= 0 and (covered < run or new.sizes[j] == 1):
            new.strides[j] = covered * step
            covered *= new.sizes[j]
            j -= 1
        if covered != run:
            return False
    return True


@declare_view(
    forms=METHOD,
    derivative=_reshaped,
    batch=same_order,
    sample=lambda make, n: (make(n, n), (n, 1, n)),
)
def view(input: Tensor, size: VarInts) -> Tensor:
    """The same elements under another shape, or, given a dtype, the same bytes as that dtype."""
    cdef Geometry geometry
    load_new_sizes(&geometry, size, input.impl.numel, "view")
    if not find_strides(&geometry, input.impl):
        raise RuntimeError(
            f"view: expected a shape that fits the strides {input.stride()} of a tensor of "
            f"{shape_of(input.impl)}, got {size}; reshape() copies where it must"
        )
    return view_of(input, &geometry, "view")


cdef Op view_op = view


@view.overload
def _view(input: Tensor, size: VarAny = None, *, dtype: dtype | None = None):
    if dtype is None and type(size) is tuple and len(size) == 1 and is_dtype(size[0]):
        dtype = size[0]
    return (view_op, input, size) if dtype is None else (view_dtype, input, dtype)


cdef inline bint is_dtype(value) noexcept:
    return isinstance(value, dtype_object)


@declare_view(
    forms=0, role=Reinterpret(), derivative=CONSTANT,
    batch=leading,
    sample=lambda make, n: (x := make(n, n), x.dtype),
)
def view_dtype(input: Tensor, dtype: dtype) -> Tensor:
    """The same bytes as another dtype."""
    cdef Geometry geometry
    cdef int i, old = itemsize(input.impl.dtype), new = itemsize((<dtype_object?>dtype).code)
    load_geometry(&geometry, input.impl)
    cdef int last = geometry.dim - 1
    if old != new:
        fits = last >= 0 and geometry.strides[last] == 1 and geometry.offset * old % new == 0
        for i in range(geometry.dim):
            measure = &geometry.sizes[i] if i == last else &geometry.strides[i]
            fits = fits and measure[0] * old % new == 0
            measure[0] = measure[0] * old // new
        if not fits:
            raise RuntimeError(
                f"view: expected rows that are dense and divide into elements of {dtype}, got "
                f"shape {shape_of(input.impl)} and strides {input.stride()} of {input.dtype}"
            )
        geometry.offset = geometry.offset * old // new
    return wrap(new_alias(input.impl, (<dtype_object?>dtype).code, &geometry, "view"))


cdef Tensor view_as_dtype(Tensor input, int dtype, const Geometry* geometry, str op):
    cdef TensorImpl impl = new_alias(input.impl, dtype, geometry, op)
    impl.base = input.impl if input.impl.base is None else input.impl.base
    return wrap(impl)


def _same_view(level, op, args):
    return level.view(op, args, lambda view: op(level.physical(args[0])))


@declare_view(
    forms=FUNCTION, role=Reinterpret(), derivative=lambda grad: paired(grad), batch=_same_view,
    sample=lambda make, n: (make(n, n).to(dtype_of(DType.COMPLEX128)),),
)
def view_as_real(input: Tensor) -> Tensor:
    """A complex tensor as a real one, with each element's two parts along a new last dimension."""
    cdef Geometry geometry
    if not is_complex(defined_impl(input, "view_as_real").dtype):
        raise RuntimeError(f"view_as_real: expected a complex tensor, got one of {input.dtype}")
    load_geometry(&geometry, input.impl)
    check_dim_count(geometry.dim + 1, "view_as_real")
    for i in range(geometry.dim):
        geometry.strides[i] = <int64_t>(2 * <uint64_t>geometry.strides[i])
    geometry.offset = <int64_t>(2 * <uint64_t>geometry.offset)
    insert_dim(&geometry, geometry.dim, 2, 1)
    return view_as_dtype(input, real_dtype(input.impl.dtype), &geometry, "view_as_real")


@declare_view(
    forms=FUNCTION, role=Reinterpret(), derivative=lambda grad: view_as_real(grad),
    batch=_same_view, sample=lambda make, n: (make(n, n, 2),), autocast="float32 on host",
)
def view_as_complex(input: Tensor) -> Tensor:
    """A real tensor, whose last dimension holds real and imaginary parts, as a complex one."""
    cdef Geometry geometry
    cdef int i, dtype = complex_dtype(defined_impl(input, "view_as_complex").dtype)
    if real_dtype(dtype) != input.impl.dtype:
        raise RuntimeError(f"view_as_complex: expected float32 or float64, got {input.dtype}")
    load_geometry(&geometry, input.impl)
    geometry.dim -= 1
    fits = geometry.dim >= 0 and geometry.sizes[geometry.dim] == 2
    fits = fits and geometry.strides[geometry.dim] == 1 and geometry.offset % 2 == 0
    for i in range(geometry.dim):
        fits = fits and (geometry.strides[i] % 2 == 0 or geometry.sizes[i] == 1)
        geometry.strides[i] //= 2
    if not fits:
        raise RuntimeError(
            "view_as_complex: expected a last dimension of size 2 and stride 1, and even strides "
            f"and offset otherwise, got shape {shape_of(input.impl)}, strides {input.stride()} "
            f"and offset {geometry.offset}"
        )
    geometry.offset //= 2
    return view_as_dtype(input, dtype, &geometry, "view_as_complex")


cdef Tensor reshaped(Tensor input, tuple shape, str op):
    cdef Geometry geometry
    cdef PyObject* args[2]
    if not input.impl.contiguous:
        load_new_sizes(&geometry, shape, input.impl.numel, op)
        if not find_strides(&geometry, input.impl):
            input = input.clone(memory_format=contiguous_format)
    args[0], args[1] = <PyObject*>input, <PyObject*>shape
    try:
        return dispatch(view_op, args)
    except RuntimeError as error:
        if str(error).startswith("view:"):
            raise RuntimeError(op + str(error).removeprefix("view")) from None
        raise


@composite(sample=lambda make, n: (make(n, n), (n, 1, n)))
def reshape(input: Tensor, shape: VarInts) -> Tensor:
    """The same elements under another shape: a view if the strides allow, else a copy."""
    return reshaped(input, shape, "reshape")


@composite
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim` into one."""
    cdef Geometry geometry
    load_geometry(&geometry, defined_impl(input, "flatten"))
    cdef int first = wrap_dim(start_dim, geometry.dim, "flatten")
    cdef int last = wrap_dim(end_dim, geometry.dim, "flatten")
    if first > last:
        raise RuntimeError(f"flatten: expected start_dim <= end_dim, got {start_dim} and {end_dim}")
    if first == last:
        return input if geometry.dim else reshaped(input, (1,), "flatten")
    geometry.sizes[last] = count_elements(geometry.sizes + first, last - first + 1)
    sizes = tuple([geometry.sizes[i] for i in range(geometry.dim) if not first <= i < last])
    return reshaped(input, sizes, "flatten")


@composite
def ravel(input: Tensor) -> Tensor:
    """The elements as a dense vector."""
    if not defined_impl(input, "ravel").contiguous:
        input = input.clone(memory_format=contiguous_format)
    return reshaped(input, (-1,), "ravel")


@composite(sample=lambda make, n: (make(n, n), 1, (1, n)))
def unflatten(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    """Split one dimension into several. One of their sizes may be -1."""
    cdef Geometry parts
    cdef tuple shape = shape_of(defined_impl(input, "unflatten"))
    if not sizes or not shape:
        raise RuntimeError(f"unflatten: expected a dimension and sizes for it, got sizes {sizes}")
    cdef int at = wrap_dim(dim, len(shape), "unflatten")
    load_new_sizes(&parts, sizes, shape[at], "unflatten")
    shape = shape[:at] + int_tuple(parts.sizes, parts.dim) + shape[at + 1:]
    return reshaped(input, shape, "unflatten")


@composite(forms=METHOD)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """A view with the shape of `other`."""
    return input.view(other.shape)


@composite(forms=METHOD)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """The same elements with the shape of `other`."""
    return input.reshape(other.shape)


def _batched_expand(level, op, args):
    return level.view(
        op, args, lambda view: level.aligned(args[0], view.ndim).expand(level.size, *view.shape)
    )


# Autograd sums a gradient back to its input's shape, so broadcasting needs no formula.
@declare_view(
    forms=METHOD,
    derivative=lambda grad: grad,
    batch=_batched_expand,
    sample=lambda make, n: (make(n), (n, n)),
)
def expand(input: Tensor, size: VarInts, *, implicit: bool = False) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying. -1 keeps a size."""
    cdef Geometry old, new
    load_geometry(&old, input.impl)
    load_sizes(&new, size, "expand")
    cdef int i, lead = new.dim - old.dim
    cdef bint fits = lead >= 0
    for i in range(new.dim if fits else 0):
        new.strides[i] = 0
        if i >= lead and (new.sizes[i] == -1 or new.sizes[i] == old.sizes[i - lead]):
            new.sizes[i], new.strides[i] = old.sizes[i - lead], old.strides[i - lead]
        elif new.sizes[i] < 0 or i >= lead and old.sizes[i - lead] != 1:
            fits = False
    if not fits:
        raise RuntimeError(
            f"expand: expected a shape that {shape_of(input.impl)} broadcasts to, got {size}"
        )
    new.offset = old.offset
    return view_of(input, &new, "expand")


@composite(forms=METHOD)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor expanded to the shape of `other`."""
    return input.expand(other.shape)


@composite(sample=lambda make, n: (make(n), (n, n)))
def broadcast_to(input: Tensor, size: VarInts) -> Tensor:
    """The tensor expanded to a shape."""
    return input.expand(size)


@composite(forms=FUNCTION, sample=lambda make, n: (make(n, 1), make(n)))
def broadcast_tensors(tensors: VarTensors = ()) -> Tensors:
    """The tensors expanded to the shape that they all broadcast to."""
    shape = broadcast_shapes(*[tensor.shape for tensor in tensors])
    return tuple(tensor if tensor.shape == shape else tensor.expand(shape) for tensor in tensors)


@composite(forms=METHOD, sample=lambda make, n: (make(n, n), (n,)))
def sum_to_size(input: Tensor, size: VarInts) -> Tensor:
    """Sum over the dimensions along which `size` would be broadcast to the tensor's shape."""
    shape = input.shape
    if not size:
        return input.sum()
    if shape == size:
        return input
    lead = len(shape) - len(size)
    dims = [dim for dim in range(len(shape)) if dim < lead or size[dim - lead] != shape[dim]]
    if lead < 0 or any(dim >= lead and size[dim - lead] != 1 for dim in dims):
        raise RuntimeError(
            f"sum_to_size: expected a size that broadcasts to {tuple(shape)}, got {size}"
        )
    if len(dims) == lead:
        return input.sum(dims)
    return input.sum(dims, True).view(size)


def _unpermuted(grad, dims):
    return grad.permute(sorted(range(len(dims)), key=lambda i: (dims[i] + len(dims)) % len(dims)))


def _batched_permute(level, op, args):
    def physical(view):
        whole, dims = level.past_batch(op, args, ("dims",), view.ndim)
        return whole.permute(0, *dims)

    return level.view(op, args, physical)


@declare_view(
    derivative=_unpermuted,
    batch=_batched_permute,
    sample=lambda make, n: (make(n, n), (1, 0)),
)
def permute(input: Tensor, dims: VarInts) -> Tensor:
    """The dimensions in another order."""
    cdef Geometry old, new
    cdef int i, dim
    load_geometry(&old, input.impl)
    if len(dims) != old.dim:
        raise RuntimeError(f"permute: expected an order of {old.dim} dimensions, got {dims}")
    dim_mask(dims, old.dim, "permute")
    new.dim, new.offset = old.dim, old.offset
    for i in range(old.dim):
        dim = wrap_dim(dims[i], old.dim, "permute")
        new.sizes[i], new.strides[i] = old.sizes[dim], old.strides[dim]
    return view_of(input, &new, "permute")


@composite(aliases=("moveaxis",), sample=lambda make, n: (make(n, n), 0, 1))
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move dimensions to new places, keeping the order of the others."""
    cdef int64_t order[MAX_DIMS]
    cdef int i, rest = 0, count = dim_of(defined_impl(input, "movedim"))
    if len(source) != len(destination):
        raise RuntimeError(
            f"movedim: expected a destination for each source, got {source} and {destination}"
        )
    cdef uint64_t moved = dim_mask(source, count, "movedim")
    cdef uint64_t taken = dim_mask(destination, count, "movedim")
    for i in range(len(source)):
        order[wrap_dim(destination[i], count, "movedim")] = wrap_dim(source[i], count, "movedim")
    for i in range(count):
        if not taken >> i & 1:
            while moved >> rest & 1:
                rest += 1
            order[i], rest = rest, rest + 1
    return permute(input, int_tuple(order, count))


cdef inline Tensor swapped(Tensor input, int64_t dim0, int64_t dim1, str op):
    cdef Geometry geometry
    load_geometry(&geometry, input.impl)
    cdef int a = wrap_dim(dim0, geometry.dim, op), b = wrap_dim(dim1, geometry.dim, op)
    if a != b:
        geometry.sizes[a], geometry.sizes[b] = geometry.sizes[b], geometry.sizes[a]
        geometry.strides[a], geometry.strides[b] = geometry.strides[b], geometry.strides[a]
    return view_of(input, &geometry, op)


@declare_view(
    forms=FUNCTION | METHOD | INPLACE,
    aliases=("swapaxes", "swapdims"),
    derivative=lambda grad, dim0, dim1: grad.transpose(dim0, dim1),
    batch=along("dim0", "dim1"),
    sample=lambda make, n: (make(n, n), 0, 1),
)
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Exchange two dimensions."""
    return swapped(input, dim0, dim1, "transpose")


def _batched_t(level, op, args):
    return level.view(
        op, args, lambda view: level.physical(args[0]).transpose(min(view.ndim, 1), -1)
    )


@declare_view(forms=FUNCTION | METHOD | INPLACE, derivative=lambda grad: grad.t(), batch=_batched_t)
def t(input: Tensor) -> Tensor:
    """The transpose of a tensor of at most two dimensions."""
    if dim_of(input.impl) > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got {dim_of(input.impl)}")
    return swapped(input, 0, -1, "t")


cdef Op t_op = t


def _reversed_dims(Tensor input not None) -> Tensor:
    """The tensor with its dimensions in reverse order."""
    cdef PyObject* arg = <PyObject*>input
    if dim_of(input.impl) <= 2:
        return dispatch(t_op, &arg)
    return permute(input, tuple(range(dim_of(input.impl) - 1, -1, -1)))


def _matrix_transpose(Tensor input not None) -> Tensor:
    """The tensor with its last two dimensions exchanged."""
    if dim_of(input.impl) == 1:
        raise RuntimeError("mT: expected a matrix or a batch of them, got 1 dimension")
    return transpose(input, -2 if dim_of(input.impl) else 0, -1)


def _adjoint(Tensor input not None) -> Tensor:
    """The conjugate transpose of each matrix."""
    transposed = _matrix_transpose(input)
    return transposed.conj() if is_complex(input.impl.dtype) else transposed


def _conjugate_transpose(Tensor input not None) -> Tensor:
    """The conjugate transpose of a matrix."""
    if dim_of(input.impl) not in (0, 2):
        raise RuntimeError(f"H: expected a matrix, got {dim_of(input.impl)} dimensions")
    return t(input).conj()


install("T", property(_reversed_dims))
install("mT", property(_matrix_transpose))
install("H", property(_conjugate_transpose))
install("mH", property(_adjoint))


@declare_view(forms=FUNCTION | METHOD | INPLACE, derivative=_reshaped, batch=same_order)
def squeeze(input: Tensor, dim: VarInts | None = None) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among `dim`."""
    cdef Geometry geometry
    cdef int i
    load_geometry(&geometry, input.impl)
    cdef uint64_t chosen = <uint64_t>-1 if dim is None else dim_mask(dim, geometry.dim, "squeeze")
    for i in range(geometry.dim - 1, -1, -1):
        if chosen >> i & 1 and geometry.sizes[i] == 1:
            remove_dim(&geometry, i)
    if geometry.dim < dim_of(input.impl):
        return view_of(input, &geometry, "squeeze")
    cdef TensorImpl same = same_window(input.impl)  # which needs no checks
    same.base = input.impl if input.impl.base is None else input.impl.base
    return wrap(same)


@declare_view(
    forms=FUNCTION | METHOD | INPLACE,
    derivative=lambda grad, dim: grad.squeeze(dim),
    batch=same_order,
)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    cdef Geometry geometry
    load_geometry(&geometry, input.impl)
    check_dim_count(geometry.dim + 1, "unsqueeze")
    cdef int at = wrap_dim(dim, geometry.dim + 1, "unsqueeze")
    insert_dim(
        &geometry, at, 1, 1 if at == geometry.dim else geometry.sizes[at] * geometry.strides[at]
    )
    return view_of(input, &geometry, "unsqueeze")


@declare_view(
    forms=FUNCTION | METHOD | INPLACE,
    role=Reinterpret(),
    derivative=lambda grad, input_window, result_window, into: move_gradient(
        grad, result_window, input_window, into
    ),
    sample=lambda make, n: (make(n, n), (n, n), (1, n)),
)
def as_strided(
    input: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None
) -> Tensor:
    """A view of the tensor's storage with any sizes, strides and offset that stay inside it."""
    cdef Geometry geometry
    if len(size) != len(stride):
        raise RuntimeError(f"as_strided: expected a stride for each size, got {size} and {stride}")
    load_sizes(&geometry, size, "as_strided")
    for i in range(geometry.dim):
        geometry.strides[i] = stride[i]
    geometry.offset = input.impl.offset if storage_offset is None else storage_offset
    return view_of(input, &geometry, "as_strided")


@declare_view(derivative=CONSTANT, batch=leading)
def detach(input: Tensor) -> Tensor:
    """The same memory, with no part in autograd."""
    return wrap(same_window(defined_impl(input, "detach")))


@declare_view(forms=0, derivative=CONSTANT, batch=leading)
def variable_data(input: Tensor) -> Tensor:
    """`input.data`: as `detach`, and autograd does not notice writes through it."""
    cdef TensorImpl impl = same_window(defined_impl(input, "data"))
    impl.version_index = 1
    return wrap(impl)
