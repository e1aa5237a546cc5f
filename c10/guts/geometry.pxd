# Sizes, strides and an offset, all in elements: a scratch value for building tensors and views.

from libc.stdint cimport int64_t

from c10.guts.small_vector cimport MAX_DIMS

cdef extern from * nogil:
    bint add_overflows "__builtin_add_overflow"(int64_t a, int64_t b, int64_t* total)
    bint mul_overflows "__builtin_mul_overflow"(int64_t a, int64_t b, int64_t* product)


cdef struct Geometry:
    int dim
    int64_t offset
    int64_t sizes[MAX_DIMS]
    int64_t strides[MAX_DIMS]


# The range of storage offsets that a tensor's elements lie in: `low` up to, but not with, `high`.
cdef struct Span:
    int64_t low
    int64_t high


cdef inline tuple int_tuple(const int64_t* values, int count):
    return tuple([values[i] for i in range(count)])


cdef inline int64_t count_elements(const int64_t* sizes, int dim) noexcept nogil:
    """The product of the sizes, or -1 if one is negative or dense strides would overflow."""
    cdef int64_t product = 1
    cdef bint empty = False
    cdef int i
    for i in range(dim):
        if sizes[i] == 0:
            empty = True
        elif sizes[i] < 0 or mul_overflows(product, sizes[i], &product):
            return -1
    return 0 if empty else product


cdef inline bint measure_span(
    const int64_t* sizes, const int64_t* strides, int dim, int64_t offset, Span* span
) noexcept nogil:
    """The span of a geometry that has elements. False if it overflows."""
    cdef int64_t reach
    cdef int64_t* end
    cdef int i
    span.low = span.high = offset
    for i in range(dim):
        end = &span.low if strides[i] < 0 else &span.high
        if mul_overflows(sizes[i] - 1, strides[i], &reach) or add_overflows(end[0], reach, end):
            return False
    return not add_overflows(span.high, 1, &span.high)


cdef inline void set_dense_strides(Geometry* geometry) noexcept nogil:
    cdef int64_t stride = 1
    cdef int i
    geometry.offset = 0
    for i in range(geometry.dim - 1, -1, -1):
        geometry.strides[i] = stride
        stride *= max(geometry.sizes[i], 1)


cdef inline void order_by_stride(const int64_t* strides, int dim, int* order) noexcept nogil:
    """The dimensions from the largest stride to the smallest; ties keep their order."""
    cdef int i, j
    for i in range(dim):
        j = i
        while j and magnitude(strides[order[j - 1]]) < magnitude(strides[i]):
            order[j] = order[j - 1]
            j -= 1
        order[j] = i


cdef inline int64_t magnitude(int64_t stride) noexcept nogil:
    return -stride if stride < 0 else stride


cdef inline void insert_dim(
    Geometry* geometry, int at, int64_t size, int64_t stride
) noexcept nogil:
    """The caller has checked that there is room for another dimension."""
    cdef int i
    for i in range(geometry.dim, at, -1):
        geometry.sizes[i], geometry.strides[i] = geometry.sizes[i - 1], geometry.strides[i - 1]
    geometry.sizes[at], geometry.strides[at] = size, stride
    geometry.dim += 1


cdef inline void remove_dim(Geometry* geometry, int at) noexcept nogil:
    cdef int i
    geometry.dim -= 1
    for i in range(at, geometry.dim):
        geometry.sizes[i], geometry.strides[i] = geometry.sizes[i + 1], geometry.strides[i + 1]
