from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport TensorImpl, dim_of, sizes_of


# The dimensions of an indexing result that come from the (broadcast) index tensors.
cdef struct IndexedDims:
    int start
    int dim

cdef int check_index_dtype(TensorImpl index, str op) except -1
cdef int check_same_dtype(TensorImpl input, TensorImpl values, str op) except -1
# Check integer indices against `input`, and set the sizes that they select.
cdef int indexed_sizes(
    TensorImpl input, tuple indices, Geometry* geometry, IndexedDims* block, str op
) except -1

# `index` and `index_put_`, skipping their overloads where those would change nothing.
# `value` is a tensor or a number.
cdef object read_at(Tensor input, tuple indices)
cdef object write_at(Tensor input, tuple indices, value)


cdef inline int64_t size_at(TensorImpl impl, int dim) noexcept:
    """A 0-d tensor counts as a vector of one element."""
    return sizes_of(impl)[dim] if dim_of(impl) else 1
