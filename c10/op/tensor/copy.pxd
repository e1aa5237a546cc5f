from c10._tensor cimport Tensor
from c10.guts.tensor_impl cimport TensorImpl
from c10.op.registry cimport BackendBase

# Run the copy kernel, unseen by autograd and modes. `source` is a number, or a tensor on the same
# backend that broadcasts to `target` and does not overlap it.
cdef int copy_into(Tensor target, source) except -1
# `copy_` through the dispatcher.
cdef Tensor dispatch_copy(Tensor target, source)
# Raise if a Python number lies outside a dtype's range.
cdef int check_fits(number, int dtype, str op) except -1
# A new tensor with the sizes of `model`, laid out in a memory format; None keeps the model's order.
cdef Tensor allocate_in_format(TensorImpl model, BackendBase backend, int dtype, format, str op)
