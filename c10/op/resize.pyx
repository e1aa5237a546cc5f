"""Changing a tensor's size in place."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor, defined_impl
from c10.guts.dtype cimport itemsize
from c10.guts.geometry cimport Geometry, count_elements, set_dense_strides
from c10.guts.hold cimport check_not_held
from c10.guts.tensor_impl cimport TensorImpl, set_window
from c10.op.dispatch cimport METHOD
from c10.op.shapes cimport load_sizes

from c10.op.declare import composite


@composite(forms=METHOD, mutates=("input",), holds=False)
def resize_(input: Tensor, size: VarInts) -> Tensor:
    """Give the tensor another size."""
    cdef TensorImpl impl = defined_impl(input, "resize_")
    cdef Geometry geometry
    check_not_held(impl, "resize_")
    load_sizes(&geometry, size, "resize_")
    set_dense_strides(&geometry)
    geometry.offset = impl.offset
    cdef int64_t need = (impl.offset + count_elements(geometry.sizes, geometry.dim))
    if need * itemsize(impl.dtype) > impl.storage.nbytes:
        impl.storage.reallocate(need * itemsize(impl.dtype), impl.storage.nbytes)
    set_window(impl, impl, &geometry, "resize_")
    return input
