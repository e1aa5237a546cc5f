"""The impl of tensors in this process's memory."""

cimport cython


@cython.no_gc
cdef class CPUTensorImpl(TensorImpl):
    """The body of a CPU tensor."""
