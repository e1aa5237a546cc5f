# What every export of raw memory has in common, whichever protocol carries it.

cimport cython
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.geometry cimport Geometry
from c10.guts.storage cimport Storage


# An export. While it lives the storage does too, and its block stays where it is.
@cython.final
@cython.no_gc
cdef class Pin:
    cdef Storage storage
    cdef char* data  # the tensor's first element
    cdef int dtype

# Pin a tensor's memory and copy out its geometry. If it can't be handed out, raise `error`, or
# with None the class that `Tensor.numpy` raises. With `any_device`, `data` may be on a device.
cdef Pin export(Tensor tensor, Geometry* geometry, str op, type error, bint any_device=*)


cdef inline int64_t stride_in_bytes(const Geometry* geometry, int dim, int itemsize) noexcept:
    # The stride of a dimension of size 0 or 1 may be anything, and so may overflow.
    cdef int64_t stride = geometry.strides[dim]
    return stride * itemsize if -(1LL << 59) < stride < 1LL << 59 else itemsize
