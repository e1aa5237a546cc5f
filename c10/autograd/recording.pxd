from cpython.object cimport PyObject

from c10.op.dispatch cimport Op, Recorder


# Reverse mode. Forward mode derives from it.
cdef class Autograd(Recorder):
    pass

# Run an op's definition in its place, so that the ops inside it are differentiated.
cdef object decompose(Op op, PyObject** args)


cdef inline bint can_decompose(Op op) noexcept:
    """Whether the op is differentiated by way of its definition."""
    return op.derivative is None and op.definition is not None and (op.holds or not op.written)
