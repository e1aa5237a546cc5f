"""The meta backend, whose tensors have shapes and dtypes but no data."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from c10.backend.base cimport Backend
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl
from c10.op.pointwise cimport Pointwise, PointwiseKernel
from c10.op.reduction cimport Reduction, ReductionCall, ReductionKernel

from c10.guts.dtype import dtypes
from c10.op.roles import Copy


@cython.final
@cython.no_gc
cdef class MetaStorage(Storage):
    cdef int materialize(self) except -1:
        self.deferred = False
        return 0

    cdef int free(self) except -1:
        self.deferred = True
        return 0

    cdef int reallocate(self, int64_t nbytes, int64_t keep) except -1:
        self.nbytes = nbytes
        return 0

    cdef int read(self, int64_t start, void* into, int64_t nbytes) except -1:
        raise NotImplementedError("meta: expected a tensor with data to read, got a meta tensor")

    cdef int write(self, int64_t start, const void* source, int64_t nbytes) except -1:
        return 0


def _do_nothing(*args) -> None:
    """The op's rule has made the result already."""


cdef class NoPointwiseWork(PointwiseKernel):
    """Unlike a function, it is given its operands as they came, which costs nothing."""

    cdef bint launch(self, TensorImpl out, PyObject** operands, int count, int compute) except -1:
        return True


cdef class NoReductionWork(ReductionKernel):
    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, ReductionCall* call
    ) except -1:
        return True


cdef class MetaBackend(Backend):
    cdef Storage new_storage(self, int64_t nbytes, bint defer):
        cdef MetaStorage storage = MetaStorage.__new__(MetaStorage)
        storage.nbytes, storage.deferred = nbytes, defer
        return storage

    def fallback(self, op):
        def refuse(*args):
            raise NotImplementedError(
                f"{op.name}: expected data, on which its result's shape depends, got a meta tensor"
            )

        if isinstance(op, Pointwise) or isinstance(op.role, Copy):
            return NoPointwiseWork()
        if isinstance(op, Reduction):
            return NoReductionWork()
        return refuse if op.dynamic else _do_nothing


meta = MetaBackend("meta", dtypes=dtypes.values())
