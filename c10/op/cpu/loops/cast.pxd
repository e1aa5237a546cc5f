# Copies between any two dtypes. Strides count elements, and may be zero or negative.
#
# Any byte but 0 is a true bool. Integers wrap. A float that an integer type can't hold, or NaN,
# becomes the least int64 (for int64) or the least int32, wrapped. The two sides must not overlap.

from libc.stdint cimport int64_t

cdef void convert(
    void* dst, int dst_dtype, int64_t dst_stride,
    const void* src, int src_dtype, int64_t src_stride, int64_t n,
) noexcept nogil

# dst[i * dst_stride + j] = src[j * src_stride + i], for i < rows and j < columns.
cdef void transpose(
    void* dst, int64_t dst_stride, const void* src, int64_t src_stride,
    int64_t rows, int64_t columns, int itemsize,
) noexcept nogil

# memcpy whose stores bypass the cache. Call `finish_streams` before another thread may read them.
cdef void stream(char* dst, const char* src, int64_t nbytes) noexcept nogil
cdef void finish_streams() noexcept nogil

# Copy a three-dimensional box that fits the cache. Dimension 0 is the destination's innermost.
cdef void move_box(
    void* dst, const int64_t* dst_strides, const void* src, const int64_t* src_strides,
    const int64_t* extents, int itemsize,
) noexcept nogil
