# The checks and steps that come with writing to an existing tensor.

from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport TensorImpl

# Refuse a tensor that can't be written, and count the write. Call it once all else is checked.
cdef int begin_write(TensorImpl target, str op) except -1
# Raise unless a result of this dtype may be written to the target.
cdef int check_castable(int dtype, TensorImpl target, str op) except -1
# Copy a finished result to where the in-place or the `out=` form wants it.
cdef Tensor deliver_in_place(result, Tensor target, str op)
cdef object deliver_out(result, out, str op)
