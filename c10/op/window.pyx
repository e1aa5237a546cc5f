"""The geometry of sliding windows, shared by convolution and pooling.

Below the public ops everything is two-dimensional: a sequence is a plane of one row. A window is
described by pairs (down, across): how many there are, and their kernel, stride, dilation and the
padding before the first. Whatever lies beyond the plane counts as padding after the last.
"""

from libc.stdint cimport INT32_MAX, int64_t

from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport dim_of, shape_of, sizes_of


cpdef tuple pair(tuple values, int dims, int least, str name, str op):
    """One value for each of the `dims` axes, or one for all, as a pair."""
    if len(values) != 1 and len(values) != dims:
        raise RuntimeError(f"{op}: expected one {name}, or one for each of {dims} axes, got {values}")
    cdef int64_t down = values[0], across = values[len(values) - 1]
    if min(down, across) < least or max(down, across) > INT32_MAX:
        raise RuntimeError(f"{op}: expected a {name} from {least} to 2**31 - 1, got {values}")
    return values if len(values) == 2 else (down if dims == 2 else least, across)


def plane_of(Tensor input not None, int dims, str op) -> tuple:
    """The spatial sizes of an input of shape ([batch,] channels, *spatial)."""
    cdef int dim = dim_of(input.impl)
    if dim != dims + 1 and dim != dims + 2:
        raise RuntimeError(
            f"{op}: expected a {dims + 1}-d input or a {dims + 2}-d batch, got {shape_of(input.impl)}"
        )
    return sizes_of(input.impl)[dim - 2] if dims == 2 else 1, sizes_of(input.impl)[dim - 1]


def spacing(tuple stride, tuple padding, tuple dilation, int dims, str op) -> tuple:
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


def count_windows(
    tuple plane, tuple kernel, tuple stride, tuple padding, tuple dilation, bint ceil_mode, str op
) -> tuple:
    """How many windows fit down and across a plane that is padded at both ends."""
    cdef int64_t counts[2]
    for i in range(2):
        counts[i] = count_along(plane[i], kernel[i], stride[i], padding[i], dilation[i], ceil_mode)
        if counts[i] < 1:
            raise RuntimeError(
                f"{op}: expected a kernel no larger than the padded input, got a kernel of "
                f"{kernel[i]} with dilation {dilation[i]} on {plane[i]} with padding {padding[i]}"
            )
    return counts[0], counts[1]
