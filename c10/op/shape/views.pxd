from c10._tensor cimport Tensor, wrap
from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport TensorImpl, new_alias
from c10.op.dispatch cimport Op


cdef class View(Op):
    pass


cdef inline Tensor view_of(Tensor input, const Geometry* geometry, str op):
    cdef TensorImpl source = input.impl
    cdef TensorImpl impl = new_alias(source, source.dtype, geometry, op)
    impl.base = source if source.base is None else source.base
    return wrap(impl)
