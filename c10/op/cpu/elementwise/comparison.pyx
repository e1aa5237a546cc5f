"""The CPU kernel of `equal`."""

from libc.stdint cimport int64_t
from libc.string cimport memcmp

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, is_complex, itemsize
from c10.guts.scalar cimport load_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, same_sizes, sizes_of
from c10.op.cpu.engine.staging cimport FEW, byte_stride, dense, is_integral

from c10.op.cpu.backend import kernel


cdef bint differ_at_once(TensorImpl a, TensorImpl b) except -1:
    """Unequal tensors usually differ in the first few elements of their first row already."""
    cdef int64_t count = min(sizes_of(a)[dim_of(a) - 1], 8) if a.numel > FEW else 1
    cdef char* ours = data_of(a)
    cdef char* theirs = data_of(b)
    for _ in range(count):
        if load_scalar(ours, a.dtype).real != load_scalar(theirs, b.dtype).real:
            return True
        ours, theirs = ours + byte_stride(a, 1), theirs + byte_stride(b, 1)
    return False


@kernel("equal", takes_complex=True, takes_unsigned=True)
def equal(Tensor input not None, Tensor other not None):
    cdef TensorImpl a = input.impl, b = other.impl
    cdef int64_t i
    if a.dtype != b.dtype or a.dense_id != b.dense_id or not same_sizes(a, b) or not a.numel:
        return NotImplemented
    cdef bint is_exact = is_integral(a) and not is_complex(a.dtype)
    if differ_at_once(a, b):
        return False
    if is_exact and (a.numel <= FEW or a.contiguous and b.contiguous and a.numel < 1 << 16):
        a, b = dense(a, a.dtype, "equal"), dense(b, b.dtype, "equal")
        return memcmp(data_of(a), data_of(b), a.numel * itemsize(a.dtype)) == 0
    if a.numel > FEW:
        return NotImplemented
    cdef int wide = DType.COMPLEX128 if is_complex(a.dtype) else DType.FLOAT64
    a, b = dense(a, wide, "equal"), dense(b, wide, "equal")
    cdef const double* ours = <double*>data_of(a)
    cdef const double* theirs = <double*>data_of(b)
    for i in range(a.numel * itemsize(wide) // 8):
        if ours[i] != theirs[i]:
            return False
    return True
