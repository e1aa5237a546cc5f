from c10.guts.deferral cimport ELSEWHERE
from c10.guts.tensor_impl cimport TensorImpl

cdef TensorImpl window_on_store(TensorImpl impl)


cdef inline TensorImpl for_reading(TensorImpl impl):
    """The same matrices, perhaps further apart. See Note [Growing caches]."""
    return window_on_store(impl) if impl.storage.deferred == ELSEWHERE else impl
