"""Whether tensors share memory."""

from libc.stdint cimport int64_t, uint8_t

from c10.guts.array_ref cimport equals
from c10.guts.dtype cimport itemsize
from c10.guts.geometry cimport Geometry, Span, magnitude, order_by_stride
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport load_geometry, same_sizes, span_of, strides_ref


cdef inline int64_t address(TensorImpl impl, int64_t element) noexcept:
    return <int64_t>impl.storage.data + element * itemsize(impl.dtype)


cdef inline bint comparable(TensorImpl a, TensorImpl b) noexcept:
    return a.storage is b.storage or (a.storage.data != NULL and b.storage.data != NULL)


cdef bint spans_meet(TensorImpl a, TensorImpl b) noexcept:
    if not (a.numel and b.numel and comparable(a, b)):
        return False
    cdef Span first = span_of(a), second = span_of(b)
    return (
        address(a, first.low) < address(b, second.high)
        and address(b, second.low) < address(a, first.high)
    )


cdef bint same_elements(TensorImpl a, TensorImpl b) noexcept:
    return a is b or (
        comparable(a, b)
        and a.dtype == b.dtype
        and address(a, a.offset) == address(b, b.offset)
        and same_sizes(a, b)
        and (a.contiguous and b.contiguous or equals(strides_ref(a), strides_ref(b)))
    )


cdef bint overlaps_itself(TensorImpl impl) except -1:
    cdef Geometry geometry
    cdef int order[MAX_DIMS]
    cdef int64_t reach = 0
    cdef bint nested = True
    cdef int i, dim
    if impl.contiguous:
        return False
    load_geometry(&geometry, impl)
    order_by_stride(geometry.strides, geometry.dim, order)
    for i in range(geometry.dim - 1, -1, -1):
        dim = order[i]
        if geometry.sizes[dim] > 1:
            if geometry.strides[dim] == 0:
                return True
            nested &= magnitude(geometry.strides[dim]) > reach
            reach += magnitude(geometry.strides[dim]) * (geometry.sizes[dim] - 1)
    if nested:
        return False
    # Only as_strided makes strides that interleave. Deciding those takes a visit to each element.
    if impl.numel > reach + 1:
        return True
    cdef bytearray seen = bytearray(reach // 8 + 1)
    return revisits(&geometry, 0, 0, <uint8_t*><char*>seen)


cdef bint revisits(const Geometry* geometry, int dim, int64_t at, uint8_t* seen) noexcept:
    cdef int64_t i
    if dim == geometry.dim:
        seen[at >> 3] ^= 1 << (at & 7)
        return not seen[at >> 3] >> (at & 7) & 1
    for i in range(geometry.sizes[dim]):
        if revisits(geometry, dim + 1, at + i * magnitude(geometry.strides[dim]), seen):
            return True
    return False
