# Converts the arguments of a convolution or a pool to the Axis that the inner loops take.

from libc.stdint cimport INT32_MAX, int64_t

from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of
from c10.op.cpu.loops.windows cimport Axis


cdef inline Axis load_axis(
    TensorImpl planes, TensorImpl results, int index, tuple kernels, tuple strides, tuple paddings,
    tuple dilations,
) except *:
    """Axis `index` of the kernel's, checked so that the loops stay within their tensors."""
    cdef Py_ssize_t dims = len(kernels)
    if not len(strides) == len(paddings) == len(dilations) == dims:
        raise ValueError(f"expected {dims} of each, got {strides}, {paddings} and {dilations}")
    cdef int64_t kernel = kernels[index], stride = strides[index]
    cdef int64_t padding = paddings[index], dilation = dilations[index]
    cdef int64_t size = sizes_of(planes)[dim_of(planes) - dims + index]
    cdef int64_t windows = sizes_of(results)[dim_of(results) - dims + index]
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
