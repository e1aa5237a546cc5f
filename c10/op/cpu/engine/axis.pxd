# Converts the arguments of a convolution or a pool to the Axis that the inner loops take.

from libc.stdint cimport INT32_MAX, int64_t

from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of
from c10.op.cpu.loops.windows cimport Axis


cdef inline int64_t along(pair, int index) except? -1:
    down, across = pair
    return across if index else down


cdef inline Axis load_axis(
    TensorImpl planes, TensorImpl results, int index, kernels, strides, paddings, dilations
) except *:
    """Axis 0 (height) or 1 (width), checked so that the loops stay within their tensors."""
    cdef int64_t kernel = along(kernels, index), stride = along(strides, index)
    cdef int64_t padding = along(paddings, index), dilation = along(dilations, index)
    cdef int64_t size = sizes_of(planes)[dim_of(planes) - 2 + index]
    cdef int64_t windows = sizes_of(results)[dim_of(results) - 2 + index]
    if (
        min(stride, dilation) < 1 or min(kernel, padding) < 0
        or max(kernel, stride, padding, dilation) > INT32_MAX or <double>windows * stride > 4e18
        or kernel == 0 and dilation != 1
    ):
        raise RuntimeError(
            f"expected a valid window, got kernel {kernel}, stride {stride}, padding {padding} "
            f"and dilation {dilation}"
        )
    return Axis(size, windows, kernel, stride, padding, dilation)
