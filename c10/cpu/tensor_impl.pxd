cimport cython

from c10.guts.tensor_impl cimport TensorImpl


@cython.no_gc
cdef class CPUTensorImpl(TensorImpl):
    pass
