# Ops that have been checked but not yet run, and the storages that wait for them.
#
# Note [Pending storages]
# A storage that an op in a queue will write to has no data, and is `deferred`. So whatever reaches
# for its data, on any thread and by any path, runs the queue first. The queue does not own it: one
# that has died by then is never computed.
#
# Note [Sketches]
# For each storage that it knows, a queue has a cell with a sketch: a storage of the same size on
# the meta device. An op runs on sketches as it is queued, which gives its errors and the shapes of
# its results, and the call on sketches is what the queue keeps.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl
from c10.jit.spec cimport ArgumentSpec
from c10.op.dispatch cimport Op
from c10.op.registry cimport BackendBase

cdef class Queue


@cython.final
@cython.no_gc
cdef class Cell:
    cdef Queue queue
    cdef readonly Py_ssize_t index
    cdef readonly Tensor sketch  # with the window that the cell first had, its root
    cdef readonly Tensor source  # that window on the data, if there was data before the queue
    cdef PyObject* storage  # the PendingStorage that waits for it, or NULL


@cython.final
@cython.no_gc
cdef class PendingStorage(Storage):
    cdef TensorImpl block  # a CPU tensor at the start of the memory that holds the data, or None
    cdef Cell cell  # while it waits
    cdef str failure  # why it will never have its data


@cython.final
cdef class Queue:
    cdef object lock
    cdef BackendBase backend  # of its results
    cdef list calls
    cdef list cells
    cdef dict cells_by_sketch  # by the address of the storage
    cdef dict cells_by_source
    cdef list numbers
    cdef ArgumentSpec program
    cdef int64_t source_bytes
    # Totals so far, to judge whether queueing pays.
    cdef int64_t calls_run, calls_planned, bytes_saved

    # Queue the op and return its result; or return REFUSED, having done nothing.
    cdef object defer(self, Op op, tuple args)
    cdef bint reads(self, TensorImpl impl) except -1
    cpdef int flush(self) except -1

cdef object REFUSED

cdef Storage new_settled_storage(int64_t nbytes, bint defer)


cdef inline bint is_pending(TensorImpl impl) noexcept:
    return type(impl.storage) is PendingStorage and (<PendingStorage>impl.storage).cell is not None
