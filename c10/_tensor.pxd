from cpython.object cimport PyObject

from c10.guts.tensor_impl cimport TensorImpl


cdef class Tensor:
    cdef TensorImpl impl  # never None
    cdef PyObject* attributes  # the instance dict, NULL until first use
    cdef object __weakref__

# A new handle on `impl`.
cdef Tensor wrap(TensorImpl impl)
# The handle's impl; raises, naming `op`, if it is the undefined one.
cdef TensorImpl defined_impl(Tensor tensor, str op)
# Have the cycle collector track a handle. Call it once user objects can be reached from its impl.
cdef void track(Tensor tensor) noexcept

# The buffer protocol's slots, for the layer that implements them to fill.
cdef int (*get_buffer)(Tensor tensor, Py_buffer* buffer, int flags) except -1
cdef void (*release_buffer)(Py_buffer* buffer) noexcept
