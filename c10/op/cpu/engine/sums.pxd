# For kernels that keep partial sums in float64, and whose parameters may be absent.

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.storage cimport new_storage
from c10.guts.dtype cimport FLOAT64, itemsize
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of
from c10.op.cpu.engine.staging cimport dense
from c10.op.cpu.loops.cast cimport convert


cdef inline TensorImpl staged(Tensor tensor, int dtype):
    return None if tensor is None else dense(tensor.impl, dtype, "normalisation")


cdef inline char* data_or_null(TensorImpl impl) except? NULL:
    return NULL if impl is None else data_of(impl)


cdef inline Storage doubles(int64_t count):
    if count >> 56:
        raise MemoryError(f"out of memory for {count} partial results")
    return new_storage(8 * count, False)


cdef inline int store_sums(Tensor out, double* sums, int64_t rows, int64_t pitch) except -1:
    """Add up rows of partial sums, in order, into a dense vector."""
    cdef int64_t n = out.impl.numel, row, i
    if rows == 0:
        memset(data_of(out.impl), 0, n * itemsize(out.impl.dtype))
        return 0
    for row in range(1, rows):
        for i in range(n):
            sums[i] += sums[row * pitch + i]
    convert(data_of(out.impl), out.impl.dtype, 1, sums, FLOAT64, 1, n)
    return 0
