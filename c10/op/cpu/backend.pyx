"""The CPU's entry in the device registry."""

from libc.stdint cimport int64_t

from c10.backend.base cimport Backend
from c10.cpu.storage cimport new_storage as new_cpu_storage
from c10.cpu.tensor_impl cimport CPUTensorImpl, take_from_shelf
from c10.guts.storage cimport Storage

from importlib import import_module

from c10.guts.dtype import dtypes
from c10.guts.type_id import TypeId


cdef class CPUBackend(Backend):
    def __cinit__(self):
        self.reuse = take_from_shelf

    cdef Storage new_storage(self, int64_t nbytes, bint defer):
        return new_cpu_storage(nbytes, defer)

    def fallback(self, op):
        return import_module("c10.op.cpu.engine.pointwise").fusing_kernel(op)

    def lowering(self):
        # It belongs to a later layer, which has been loaded by the time that a plan asks.
        return import_module("c10.ir.cpu.lowering").CPULowering(self)


cpu = CPUBackend("cpu", dtypes=dtypes.values(), type_id=TypeId.CPUTensor, impl_type=CPUTensorImpl)


def kernel(op, *, takes_complex=False, takes_unsigned=False, takes_site=False):
    """Decorator: c10's own CPU kernel of an op, whose work a plan may do by the op's role.

    With `takes_site`, a plan calls `function(out, *args, site=site)` without the op's rule, which
    must therefore pass its arguments on unchanged. engine/site.pxd says what a site offers.
    """

    def register(function):
        if takes_complex:
            function.takes_complex = True
        if takes_unsigned:
            function.takes_unsigned = True
        if takes_site:
            function.takes_site = True
        return cpu.register(op, function, replaceable=True)

    return register
