from cpython.object cimport PyObject

from c10.guts.overlap cimport may_overlap
from c10.guts.tensor_impl cimport TensorImpl
from c10.op.dispatch cimport Op, Recorder


# Reverse mode. Forward mode derives from it.
cdef class Autograd(Recorder):
    pass

# Whether any thread has a level of forward mode open, so that tensors may have tangents.
cpdef bint forward_mode_is_on() noexcept
# Run an op's definition in its place, so that the ops inside it are differentiated.
cdef object decompose(Op op, PyObject** args)


cdef inline bint can_decompose(Op op) noexcept:
    """Whether the op is differentiated by way of its definition."""
    return op.derivative is None and op.definition is not None and (op.holds or not op.written)


cdef inline bint shares_memory(TensorImpl impl, TensorImpl target) noexcept:
    """Whether a write to the target spoils a saved tensor. Sharing a version counter is enough."""
    return impl.storage is target.storage or may_overlap(impl, target)
