from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport TensorImpl

# Whether the results of layers are to have their channels last, given this operand of theirs.
cpdef bint suggests_channels_last(Tensor tensor) except -1
# A dense tensor of two or more dimensions, with dimension 1 innermost, on the device of `model`.
cdef Tensor allocate_last(TensorImpl model, int dtype, const int64_t* sizes, int dim, str op)
