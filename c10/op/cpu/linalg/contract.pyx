"""The CPU kernel of the cross product."""

from libc.stdint cimport int64_t

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, same_sizes, sizes_of, strides_of
from c10.op.cpu.engine.staging cimport copy_elements, dense, dense_room
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.registry cimport allocate_like
from c10.op.shapes cimport wrap_dim

from c10.op.cpu.backend import kernel


cdef inline void cross_blocks(
    real* out, const real* a, const real* b, int64_t count, int64_t step
) noexcept nogil:
    """For dense arrays of `count` elements, in which a vector's components are `step` apart."""
    cdef int64_t block, x, y, z
    for block in range(count // (3 * step)):
        for x in range(3 * step * block, 3 * step * block + step):
            y, z = x + step, x + 2 * step
            out[x] = a[y] * b[z] - a[z] * b[y]
            out[y] = a[z] * b[x] - a[x] * b[z]
            out[z] = a[x] * b[y] - a[y] * b[x]


@kernel("linalg_cross")
def cross(Tensor input not None, Tensor other not None, *, dim):
    cdef TensorImpl a = input.impl, b = other.impl
    cdef int axis = wrap_dim(dim, dim_of(a), "cross"), dtype = arithmetic_dtype(a.dtype)
    cdef bint alike = a.dense_id == b.dense_id and a.dtype == b.dtype and same_sizes(a, b)
    if not (alike and is_floating(dtype) and a.numel > 1 and sizes_of(a)[axis] == 3):
        return NotImplemented
    cdef Tensor out = allocate_like(a, a.dtype, "cross")
    cdef TensorImpl room = dense_room(out.impl, dtype, "cross")
    cdef int64_t step = strides_of(room)[axis]
    a, b = dense(a, dtype, "cross"), dense(b, dtype, "cross")
    cdef void* into = data_of(room)
    if dtype == DType.FLOAT32:
        cross_blocks(<float*>into, <float*>data_of(a), <float*>data_of(b), a.numel, step)
    else:
        cross_blocks(<double*>into, <double*>data_of(a), <double*>data_of(b), a.numel, step)
    copy_elements(out.impl, room)
    return out
