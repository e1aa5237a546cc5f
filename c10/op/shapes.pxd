# The checks on dimensions and shapes that many rules share.

from libc.stdint cimport int64_t, uint64_t

from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport TensorImpl

cdef int refuse_dim(int64_t dim, int count, str op) except -1
# A bit for each of the dimensions, none of which may come twice.
cdef uint64_t dim_mask(tuple dims, int count, str op) except? 0
# Set the geometry's dim and sizes from a tuple of ints.
cdef int load_sizes(Geometry* geometry, tuple sizes, str op) except -1
cdef int check_dim_count(Py_ssize_t count, str op) except -1
# Grow the geometry's sizes to what they and `sizes` broadcast to.
cdef int broadcast_sizes(Geometry* geometry, const int64_t* sizes, int dim, str op) except -1
# Whether `source` broadcasts to the shape of `target`.
cdef bint broadcasts_to(TensorImpl source, TensorImpl target) noexcept


cdef inline int wrap_dim(int64_t dim, int count, str op) except -1:
    """A dimension counted from the front. A 0-d tensor takes 0 and -1."""
    count = max(count, 1)
    if not -count <= dim < count:
        refuse_dim(dim, count, op)
    return dim + count if dim < 0 else dim
