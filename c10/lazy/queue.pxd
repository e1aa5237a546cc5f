# Ops that have been checked but not yet run, and the storages that wait for them.
#
# Note [Pending storages]
# A storage that an op in a queue will write to has no data, and is `deferred`. So whatever reaches
# for its data, on any thread and by any path, runs the queue first. The queue does not own it: one
# that has died by then is never computed.
#
# Note [Placeholders]
# Another device's kernels know only its own storages. So there a result waits on a placeholder: a
# deferred storage of that device, from which its tensors move once the data exists. Nothing but an
# op can reach such memory, and the queue's mode runs the queue before any op that is given one.
#
# Note [Sketches]
# For each storage that it knows, a queue has a cell with a sketch: a storage of the same size on
# the meta device. An op runs on sketches as it is queued, which gives its errors and the shapes of
# its results, and the call on sketches is what the queue keeps.
#
# Note [When a queue fails]
# If a plan stops, at an error or at Ctrl-C, the queue's ops are run again one by one, and only the
# tensors that depend on a failed op are lost: they raise from then on. That needs the sources as
# they were. So an op that data can make raise is never queued after a write to a source, and a plan
# that writes to one does not stop for signals. If it stops even so, all that it wrote is lost.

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
    cdef readonly Tensor sketch  # with the geometry of the first tensor seen on the storage
    cdef readonly Tensor source  # that tensor's data, or None if a queued op makes it
    cdef PyObject* storage  # the PendingStorage that waits for it, or NULL
    cdef TensorImpl placeholder  # or else, an impl on the placeholder that waits for it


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
    cdef bint on_host  # its plans run there; else see Note [Placeholders]
    cdef list calls
    cdef list cells
    cdef dict cells_by_sketch  # by the address of the storage
    cdef dict cells_by_source
    cdef dict being_read  # `cells_by_source` of the plan that is running
    cdef bint writes_sources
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
cdef dict placeholders  # each one's Cell, by its address

# Run whatever queue the tensor waits for, and allocate its memory if that has been put off.
cdef int fetch_data(TensorImpl impl) except -1
cdef Storage new_settled_storage(int64_t nbytes, bint defer)


cdef inline Cell cell_awaited(TensorImpl impl):
    """The cell whose ops must run before the tensor has its data, or None."""
    if type(impl.storage) is PendingStorage:
        return (<PendingStorage>impl.storage).cell
    return placeholders.get(<size_t><void*>impl.storage) if placeholders else None


cdef inline bint is_pending(TensorImpl impl) noexcept:
    return cell_awaited(impl) is not None


cdef inline bint is_own(Queue queue, TensorImpl impl) noexcept:
    """Whether the tensor waits for this queue."""
    cdef Cell cell = cell_awaited(impl)
    return cell is not None and cell.queue is queue
