"""The CPU kernel of `equal`."""

from libc.stdint cimport int64_t
from libc.string cimport memcmp

from c10._tensor cimport Tensor
from c10.guts.dtype cimport DType, is_complex, itemsize
from c10.guts.scalar cimport load_scalar
from c10.guts.tensor_impl cimport TensorImpl, data_of, same_sizes
from c10.op.cpu.engine.staging cimport FEW, dense, is_integral

from c10.op.cpu.backend import kernel


@kernel("equal", takes_complex=True)
def equal(Tensor input not None, Tensor other not None):
    cdef TensorImpl a = input.impl, b = other.impl
    cdef int64_t i
    if a.dtype != b.dtype or a.dense_id != b.dense_id or not same_sizes(a, b) or not a.numel:
        return NotImplemented
    cdef bint is_exact = is_integral(a) and not is_complex(a.dtype)
    # Unequal tensors usually differ in their first element already.
    if load_scalar(data_of(a), a.dtype).real != load_scalar(data_of(b), b.dtype).real:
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
