"""The CPU's entry in the device registry."""

from libc.stdint cimport int64_t

from c10.cpu.storage cimport new_storage
from c10.cpu.tensor_impl cimport CPUTensorImpl
from c10.guts.storage cimport Storage
from c10.op.registry cimport BackendBase

from c10.guts.type_id import TypeId
from c10.op.table import find_op


cdef class CPUBackend(BackendBase):
    cdef Storage new_storage(self, int64_t nbytes, bint defer):
        return new_storage(nbytes, defer)


cpu = CPUBackend("cpu", TypeId.CPUTensor, impl_type=CPUTensorImpl)


def kernel(name: str):
    """Decorator: register a CPU kernel for the op of this name."""
    return lambda function: find_op(name).register(cpu.type_id, function)
