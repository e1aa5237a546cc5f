"""The geometry of sliding windows, shared by convolution and pooling.

Below the public ops everything is two-dimensional: a sequence is a plane of one row. A window is
described by pairs (down, across): how many there are, and their kernel, stride, dilation and the
padding before the first. Whatever lies beyond the plane counts as padding after the last.
"""

from libc.stdint cimport INT32_MAX, int64_t

from c10._tensor cimport Tensor, defined_impl
from c10.guts.dtype cimport DType, dtype, dtype_of
from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport TensorImpl, dim_of, load_geometry, shape_of, sizes_of
from c10.op.registry cimport allocate, backend_of


cpdef tuple pair(tuple values, int dims, int least, str name, str op):
    """One value for each of the `dims` axes, or one for all, as a pair."""
    if len(values) != 1 and len(values) != dims:
        raise RuntimeError(f"{op}: expected one {name}, or one for each axis, got {values}")
    cdef int64_t down = values[0], across = values[len(values) - 1]
    if min(down, across) < least or max(down, across) > INT32_MAX:
        raise RuntimeError(f"{op}: expected a {name} from {least} to 2**31 - 1, got {values}")
    return values if len(values) == 2 else (down if dims == 2 else least, across)


cpdef tuple plane_of(Tensor input, int dims, str op):
    """The spatial sizes of an input of shape ([batch,] channels, *spatial)."""
    cdef int dim = dim_of(defined_impl(input, op))
    if dim != dims + 1 and dim != dims + 2:
        raise RuntimeError(
            f"{op}: expected {dims + 1} or {dims + 2} dimensions, got {shape_of(input.impl)}"
        )
    return sizes_of(input.impl)[dim - 2] if dims == 2 else 1, sizes_of(input.impl)[dim - 1]


cpdef tuple spacing(tuple stride, tuple padding, tuple dilation, int dims, str op):
    """The three, checked and as pairs."""
    return (
        pair(stride, dims, 1, "stride", op),
        pair(padding, dims, 0, "padding", op),
        pair(dilation, dims, 1, "dilation", op),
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
    tuple plane, tuple kernel, tuple stride, tuple padding, tuple dilation, bint ceil_mode, str op
):
    """How many windows fit down and across a plane that is padded at both ends."""
    cdef int64_t counts[2]
    cdef int i
    for i in range(2):
        counts[i] = count_along(plane[i], kernel[i], stride[i], padding[i], dilation[i], ceil_mode)
        if counts[i] < 1:
            raise RuntimeError(
                f"{op}: expected a kernel no larger than the padded input, got a kernel of "
                f"{kernel[i]} with dilation {dilation[i]} on {plane[i]} with padding {padding[i]}"
            )
    return counts[0], counts[1]


def allocate_planes(Tensor model not None, tuple plane not None, dtype kind=None) -> Tensor:
    """A tensor like `model` but for the sizes of its last two dimensions."""
    cdef TensorImpl impl = defined_impl(model, "pool")
    cdef Geometry geometry
    load_geometry(&geometry, impl)
    if geometry.dim < 2:
        raise RuntimeError(f"pool: expected at least 2 dimensions, got {shape_of(impl)}")
    geometry.sizes[geometry.dim - 2], geometry.sizes[geometry.dim - 1] = plane
    return allocate(backend_of(impl), impl.dtype if kind is None else kind.code, &geometry, "pool")


cpdef tuple pooled_plane(Tensor input, int dims, str op):
    """`plane_of`, for an input that can be pooled."""
    plane = plane_of(input, dims, op)
    if not (plane[0] and plane[1]):
        raise RuntimeError(f"{op}: expected spatial sizes above 0, got {shape_of(input.impl)}")
    if input.impl.dtype == DType.BOOL:
        raise NotImplementedError(f"{op}: expected an input of a numeric dtype, got bool")
    return plane


def pool_windows(
    str op, int dims, Tensor input not None, tuple size not None, tuple stride,
    tuple padding not None, tuple dilation not None, bint ceil_mode,
) -> tuple:
    """A pool's checked windows, kernel, stride, padding and dilation."""
    plane, kernel = pooled_plane(input, dims, op), pair(size, dims, 1, "kernel size", op)
    if not sizes_of(input.impl)[dim_of(input.impl) - 1 - dims]:
        raise RuntimeError(f"{op}: expected at least one channel, got {shape_of(input.impl)}")
    stride, padding, dilation = spacing(stride or size, padding, dilation, dims, op)
    if padding[0] > kernel[0] // 2 or padding[1] > kernel[1] // 2:
        raise RuntimeError(
            f"{op}: expected padding up to half the kernel, got {padding[2 - dims:]} and {size}"
        )
    windows = count_windows(plane, kernel, stride, padding, dilation, ceil_mode, op)
    return windows, kernel, stride, padding, dilation


def kernel_of(
    str op, int dims, Tensor input not None, Tensor weight not None, Tensor bias, int64_t groups,
    bint transposed,
) -> tuple:
    """Check a convolution's operands against one another, and return its kernel."""
    plane, shape = plane_of(input, dims, op), shape_of(defined_impl(weight, op))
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
    if 0 in plane and given and input_shape[0]:
        raise RuntimeError(f"{op}: expected spatial sizes above 0, got {input_shape}")
    return pair(shape[2:], dims, 1, "kernel size", op)
