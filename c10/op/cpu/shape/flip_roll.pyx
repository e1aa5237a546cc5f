"""The CPU kernel of `flip`."""

cimport c10.guts.inlining  # no-cython-lint
from c10._tensor cimport Tensor
from c10.guts.dtype cimport itemsize
from c10.guts.geometry cimport Geometry
from c10.guts.tensor_impl cimport TensorImpl, data_of, load_geometry
from c10.op.cpu.engine.staging cimport copy_region

from c10.op.cpu.backend import kernel


@kernel("flip", takes_complex=True)
def flip(Tensor out not None, Tensor input not None, tuple dims not None):
    cdef TensorImpl source = input.impl
    cdef Geometry region, backwards
    cdef int d
    if not source.numel:
        return
    cdef char* start = data_of(source)
    load_geometry(&region, out.impl)
    load_geometry(&backwards, source)
    for d in dims:
        start += (backwards.sizes[d] - 1) * backwards.strides[d] * itemsize(source.dtype)
        backwards.strides[d] = -backwards.strides[d]
    copy_region(out.impl, &region, start, source.dtype, backwards.strides, region.dim)
