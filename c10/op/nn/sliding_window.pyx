"""The geometry of sliding windows, shared by convolution and pooling.

The internal ops have two or three spatial axes: a sequence is an image of one row. Tuples with a
value for each axis give the number of windows, and their kernel size, stride, dilation and the
padding before the first. A tap is one position of the kernel. Whatever a window reaches beyond the
input counts as padding too.
"""

from cpython.number cimport PyIndex_Check
from libc.stdint cimport INT32_MAX, int64_t

from c10._tensor cimport Tensor, defined_impl
from c10.guts.dtype cimport DType, dtype, dtype_of
from c10.guts.geometry cimport Geometry, int_tuple
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, shape_of, sizes_of
from c10.op.nn.shape_rules cimport allocate_last, suggests_channels_last
from c10.op.registry cimport allocate, backend_of


cpdef tuple per_axis(tuple values, int dims, int least, str name, str op):
    """Check one value for each of the `dims` axes, or one for all, and give one for each."""
    cdef int64_t value
    if len(values) != 1 and len(values) != dims:
        raise RuntimeError(f"{op}: expected one {name}, or one for each axis, got {values}")
    for value in values:
        if not least <= value <= INT32_MAX:
            raise RuntimeError(f"{op}: expected a {name} from {least} to 2**31 - 1, got {values}")
    if len(values) > 1:
        return values
    only = values[0]
    return (only, only) if dims == 2 else (least, only) if dims == 1 else (only, only, only)


cpdef tuple spatial_sizes(Tensor input, int dims, str op):
    """The sizes after the channels of an input of shape ([batch,] channels, *spatial)."""
    cdef int dim = dim_of(defined_impl(input, op))
    if dim != dims + 1 and dim != dims + 2:
        raise RuntimeError(
            f"{op}: expected {dims + 1} or {dims + 2} dimensions, got {shape_of(input.impl)}"
        )
    cdef const int64_t* sizes = sizes_of(input.impl) + dim - dims
    return (1, sizes[0]) if dims == 1 else int_tuple(sizes, dims)


cpdef tuple spacing(tuple stride, tuple padding, tuple dilation, int dims, str op):
    """The stride, the padding and the dilation, each checked by `per_axis`."""
    return (
        per_axis(stride, dims, 1, "stride", op),
        per_axis(padding, dims, 0, "padding", op),
        per_axis(dilation, dims, 1, "dilation", op),
    )


cdef int64_t count_along(
    int64_t size, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation, bint ceil_mode
) noexcept:
    cdef int64_t room = size + 2 * padding - dilation * (kernel - 1) - 1
    if ceil_mode:
        room += stride - 1
    if room < 0:
        return 0
    # Rounding up must not add a window that begins in the padding at the end.
    return room // stride + (not ceil_mode or room - room % stride < size + padding)


cpdef tuple count_windows(
    tuple sizes, tuple kernel, tuple stride, tuple padding, tuple dilation, bint ceil_mode, str op
):
    """How many windows fit along each axis of an input that is padded at both ends."""
    cdef int64_t counts[3]
    cdef int i
    for i in range(min(len(sizes), 3)):
        counts[i] = count_along(sizes[i], kernel[i], stride[i], padding[i], dilation[i], ceil_mode)
        if counts[i] < 1:
            raise RuntimeError(
                f"{op}: expected a kernel no larger than the padded input, got a kernel of "
                f"{kernel[i]} with dilation {dilation[i]} on {sizes[i]} with padding {padding[i]}"
            )
    return int_tuple(counts, min(len(sizes), 3))


def allocate_pooled(Tensor model not None, tuple sizes not None, dtype kind=None) -> Tensor:
    """A tensor like `model`, in its layout, but for the sizes of its last dimensions."""
    cdef TensorImpl impl = defined_impl(model, "pool")
    cdef Geometry geometry
    load_geometry(&geometry, impl)
    cdef Py_ssize_t i, dims = len(sizes)
    if not 2 <= dims <= min(geometry.dim, 3):
        raise RuntimeError(f"pool: expected 2 or 3 last sizes for {shape_of(impl)}, got {sizes}")
    for i in range(dims):
        geometry.sizes[geometry.dim - dims + i] = sizes[i]
    cdef int code = impl.dtype if kind is None else kind.code
    if geometry.dim == dims + 2 and suggests_channels_last(model):
        return allocate_last(impl, code, geometry.sizes, geometry.dim, "pool")
    return allocate(backend_of(impl), code, &geometry, "pool")


def as_one_row(Tensor sequences not None) -> Tensor:
    """Sequences as images of one row, whose results have the channels first."""
    cdef Tensor images = sequences.unsqueeze(-2)
    return sequences.contiguous().unsqueeze(-2) if suggests_channels_last(images) else images


cdef tuple pooled_sizes(Tensor input, int dims, str op):
    """`spatial_sizes`, for an input that can be pooled."""
    sizes = spatial_sizes(input, dims, op)
    if 0 in sizes:
        raise RuntimeError(f"{op}: expected spatial sizes above 0, got {shape_of(input.impl)}")
    if input.impl.dtype == DType.BOOL:
        raise NotImplementedError(f"{op}: expected an input of a numeric dtype, got bool")
    return sizes


def pool_windows(
    str op, int dims, Tensor input not None, tuple size not None, tuple stride,
    tuple padding not None, tuple dilation not None, bint ceil_mode,
) -> tuple:
    """A pool's checked windows, kernel, stride, padding and dilation."""
    sizes, kernel = pooled_sizes(input, dims, op), per_axis(size, dims, 1, "kernel size", op)
    if not sizes_of(input.impl)[dim_of(input.impl) - 1 - dims]:
        raise RuntimeError(f"{op}: expected at least one channel, got {shape_of(input.impl)}")
    stride, padding, dilation = spacing(stride or size, padding, dilation, dims, op)
    for i in range(len(kernel)):
        if <int64_t>padding[i] > <int64_t>kernel[i] // 2:
            raise RuntimeError(
                f"{op}: expected padding up to half the kernel, "
                f"got {padding[dims == 1:]} and {size}"
            )
    windows = count_windows(sizes, kernel, stride, padding, dilation, ceil_mode, op)
    return windows, kernel, stride, padding, dilation


def adaptive_windows(str op, int dims, Tensor input not None, output_size) -> tuple:
    """As `pool_windows`, for an output size in which None stands for the input's own."""
    cdef bint is_one = not isinstance(output_size, (tuple, list))
    cdef tuple wanted = (output_size,) * dims if is_one else tuple(output_size)
    if dims > 1 and not is_one and dim_of(defined_impl(input, op)) <= len(wanted):
        raise ValueError(f"{op}: expected more dimensions than {output_size}, got {input.ndim}")
    cdef list windows = list(pooled_sizes(input, dims, op))
    if len(wanted) != dims:
        raise RuntimeError(f"{op}: expected {dims} output sizes, got {output_size}")
    cdef int i
    for i, size in enumerate(wanted, dims == 1):
        if PyIndex_Check(size):
            windows[i] = int(size)
        elif size is not None:
            raise TypeError(f"{op}: expected 'output_size' to be ints or None, got {output_size!r}")
    zeros, ones = (0,) * len(windows), (1,) * len(windows)
    return per_axis(tuple(windows), len(windows), 0, "size", op), zeros, ones, zeros, ones


def kernel_of(
    str op, int dims, Tensor input not None, Tensor weight not None, Tensor bias, int64_t groups,
    bint transposed,
) -> tuple:
    """Check a convolution's operands against one another, and return its kernel."""
    sizes, shape = spatial_sizes(input, dims, op), shape_of(defined_impl(weight, op))
    input_shape = shape_of(input.impl)
    if len(shape) != dims + 2:
        raise RuntimeError(f"{op}: expected a {dims + 2}-d weight, got {shape}")
    if groups < 1 or shape[0] < groups or shape[0] % groups:
        raise RuntimeError(
            f"{op}: expected a positive number of groups that divides the weight's first size, "
            f"got {groups} and {shape}"
        )
    given, made = (shape[0], shape[1] * groups) if transposed else (shape[1] * groups, shape[0])
    if input_shape[len(input_shape) - 1 - dims] != given:
        raise RuntimeError(f"{op}: expected an input of {given} channels, got {input_shape}")
    if bias is not None and shape_of(defined_impl(bias, op)) != (made,):
        raise RuntimeError(f"{op}: expected a bias of shape ({made},), got {shape_of(bias.impl)}")
    cdef Tensor other = weight if bias is None or bias.impl.dtype == input.impl.dtype else bias
    if other.impl.dtype != input.impl.dtype:
        raise RuntimeError(
            f"{op}: expected operands of one dtype, got {dtype_of(input.impl.dtype)} and "
            f"{dtype_of(other.impl.dtype)}"
        )
    if 0 in sizes and given and input_shape[0]:
        raise RuntimeError(f"{op}: expected spatial sizes above 0, got {input_shape}")
    return per_axis(shape[2:], dims, 1, "kernel size", op)
