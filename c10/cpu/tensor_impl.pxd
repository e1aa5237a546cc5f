cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from c10.guts.tensor_impl cimport TensorImpl


@cython.no_gc
cdef class CPUTensorImpl(TensorImpl):
    pass

# A new reference to a dense impl with memory of its own, or NULL. See Note [Shelves].
cdef PyObject* take_from_shelf(int dtype, const int64_t* sizes, int dim) noexcept
cdef void clear_shelves() noexcept
