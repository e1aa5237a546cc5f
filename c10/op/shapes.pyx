"""Checks on dimensions and shapes."""

cimport c10.guts.inlining  # no-cython-lint
from c10.guts.geometry cimport insert_dim, int_tuple
from c10.guts.size cimport new_size
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport dim_of, sizes_of


def _wrap_dim(int64_t dim, int count, str op) -> int:
    """`dim` counted from the front, for a tensor of `count` dimensions."""
    return wrap_dim(dim, count, op)


globals()["wrap_dim"] = _wrap_dim  # one name for Python and, inline, for Cython


cdef int refuse_dim(int64_t dim, int count, str op) except -1:
    raise IndexError(f"{op}: expected a dimension from {-count} to {count - 1}, got {dim}")


cdef uint64_t dim_mask(tuple dims, int count, str op) except? 0:
    cdef uint64_t mask = 0, bit
    for dim in dims:
        bit = <uint64_t>1 << wrap_dim(dim, count, op)
        if mask & bit:
            raise RuntimeError(f"{op}: expected each dimension at most once, got {dims}")
        mask |= bit
    return mask


def wrap_dims(tuple dims not None, int count, str op) -> tuple:
    """Each of `dims` counted from the front. None may come twice."""
    check_dim_count(count, op)
    dim_mask(dims, count, op)
    return tuple([wrap_dim(dim, count, op) for dim in dims])


cdef int check_dim_count(Py_ssize_t count, str op) except -1:
    if count > MAX_DIMS:
        raise RuntimeError(f"{op}: expected at most {MAX_DIMS} dimensions, got {count}")
    return 0


cdef int load_sizes(Geometry* geometry, tuple sizes, str op) except -1:
    check_dim_count(len(sizes), op)
    geometry.dim, geometry.offset = len(sizes), 0
    for i in range(geometry.dim):
        geometry.sizes[i] = sizes[i]
    return 0


cdef int broadcast_sizes(Geometry* geometry, const int64_t* sizes, int dim, str op) except -1:
    cdef int i, lead = geometry.dim - dim
    for i in range(max(-lead, 0), dim):
        if sizes[i] != geometry.sizes[lead + i] and sizes[i] != 1 and geometry.sizes[lead + i] != 1:
            raise RuntimeError(
                f"{op}: expected shapes that broadcast, got "
                f"{int_tuple(geometry.sizes, geometry.dim)} and {int_tuple(sizes, dim)}"
            )
    while geometry.dim < dim:
        insert_dim(geometry, 0, 1, 0)
    lead = geometry.dim - dim
    for i in range(dim):
        if sizes[i] != 1:
            geometry.sizes[lead + i] = sizes[i]
    return 0


cdef bint broadcasts_to(TensorImpl source, TensorImpl target) noexcept:
    cdef int i, lead = dim_of(target) - dim_of(source)
    if lead < 0:
        return False
    for i in range(dim_of(source)):
        if sizes_of(source)[i] != 1 and sizes_of(source)[i] != sizes_of(target)[lead + i]:
            return False
    return True


def broadcast_shapes(*shapes):
    """The shape that all the given ones broadcast to."""
    cdef Geometry common, one
    common.dim = 0
    for shape in shapes:
        sizes = (shape,) if isinstance(shape, int) else (*shape,)
        load_sizes(&one, sizes, "broadcast_shapes")
        for i in range(one.dim):
            if one.sizes[i] < 0:
                raise ValueError(f"broadcast_shapes: expected sizes of zero or more, got {sizes}")
        broadcast_sizes(&common, one.sizes, one.dim, "broadcast_shapes")
    return new_size(common.sizes, common.dim)
