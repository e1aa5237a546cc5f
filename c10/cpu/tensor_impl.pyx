"""The impl of tensors in this process's memory.

Note [Shelves]
Putting an impl, a storage and a block together, and taking them apart again, would be a third of a
small op's time. So a dead impl that was the last owner of a small block from the default heap keeps
its storage and that block, and waits on the shelf of the block's size class for the next tensor.
memory_stats counts that block as free until it is reused.
"""

cimport cython
from cpython.object cimport PyTypeObject
from libc.stdint cimport uint64_t

cimport c10.guts.inlining  # no-cython-lint
from c10.cpu.allocator cimport CPUAllocator
from c10.cpu.contexts cimport current_context, ever_scoped, global_context
from c10.cpu.heap cimport MAX_SMALL, SMALL_CLASSES, cache_limit, give_small, small_class
from c10.cpu.storage cimport CPUStorage, account, count_in, count_out
from c10.guts.cpython cimport references, set_dealloc, set_references, type_of
from c10.guts.dtype cimport itemsize
from c10.guts.small_vector cimport INLINE_SIZE
from c10.guts.tensor_impl cimport unsafe_set_dense

from c10.guts.type_id import TypeId

cdef enum:
    SHELF_ROOM = 127

cdef struct Shelf:
    Py_ssize_t count
    PyObject* impls[SHELF_ROOM]

cdef int CPU_ID = TypeId.CPUTensor
cdef Shelf shelves[SMALL_CLASSES]
cdef Py_ssize_t room = SHELF_ROOM  # 0 while the cache limit is 0
cdef void (*dispose)(PyObject*) noexcept


@cython.no_gc
cdef class CPUTensorImpl(TensorImpl):
    """The body of a CPU tensor."""


cdef inline PyObject* storage_of(PyObject* impl) noexcept:
    return <PyObject*>(<TensorImpl>impl).storage


cdef inline Shelf* shelf_for(PyObject* impl) noexcept:
    """NULL if the impl is not one to keep."""
    cdef PyObject* storage = storage_of(impl)
    cdef Shelf* shelf
    if (
        references(storage) != 1
        or type_of(storage) != <PyTypeObject*>CPUStorage
        or (<CPUStorage>storage).deleter != give_small
        or (<CPUStorage>storage).context is not global_context
        or type_of(impl) != <PyTypeObject*>CPUTensorImpl
        or (<TensorImpl>impl).sizes.heap_capacity | (<TensorImpl>impl).strides.heap_capacity
        or small_class((<CPUStorage>storage).nbytes) >= SMALL_CLASSES
    ):
        return NULL
    shelf = &shelves[small_class((<CPUStorage>storage).nbytes)]
    return shelf if shelf.count < room else NULL


cdef void drop_history(PyObject* impl) noexcept:
    # Releasing the base or the autograd object can run any code, so both fields are cleared first.
    _base, _autograd = (<TensorImpl>impl).base, (<TensorImpl>impl).autograd
    (<TensorImpl>impl).base = (<TensorImpl>impl).autograd = None


cdef void shelve_or_dispose(PyObject* impl) noexcept:
    cdef Shelf* shelf = shelf_for(impl)
    if shelf == NULL:
        dispose(impl)
        return
    count_out((<CPUStorage>storage_of(impl)).data, (<CPUStorage>storage_of(impl)).nbytes)
    shelf.impls[shelf.count] = impl
    shelf.count += 1
    if (<TensorImpl>impl).base is not None or (<TensorImpl>impl).autograd is not None:
        drop_history(impl)


dispose = (<PyTypeObject*>TensorImpl).tp_dealloc
set_dealloc(<PyTypeObject*>CPUTensorImpl, shelve_or_dispose)


cdef bint is_scoped() noexcept:
    return current_context() is not global_context


cdef PyObject* take_from_shelf(int dtype, const int64_t* sizes, int dim) noexcept:
    cdef int64_t nbytes = itemsize(dtype)
    cdef Py_ssize_t i
    if dim > INLINE_SIZE or type(global_context.source) is not CPUAllocator:
        return NULL
    for i in range(dim):
        if <uint64_t>sizes[i] > MAX_SMALL:
            return NULL
        nbytes *= sizes[i]
    if small_class(nbytes) >= SMALL_CLASSES or ever_scoped and is_scoped():
        return NULL
    cdef Shelf* shelf = &shelves[small_class(nbytes)]
    if not shelf.count:
        return NULL
    shelf.count -= 1
    cdef PyObject* impl = shelf.impls[shelf.count]
    cdef PyObject* storage = storage_of(impl)
    set_references(impl, 1)
    (<TensorImpl>impl).dense_id, (<TensorImpl>impl).dtype = CPU_ID, dtype
    (<TensorImpl>impl).version_index = 0
    unsafe_set_dense(<TensorImpl>impl, sizes, dim)
    (<CPUStorage>storage).nbytes = nbytes
    (<CPUStorage>storage).versions[0] = (<CPUStorage>storage).versions[1] = 0
    (<CPUStorage>storage).readonly = (<CPUStorage>storage).marks = 0
    count_in((<CPUStorage>storage).data, nbytes)
    return impl


cdef void clear_shelves() noexcept:
    global room
    cdef PyObject* impl
    room = SHELF_ROOM if cache_limit() else 0
    for i in range(SMALL_CLASSES):
        while shelves[i].count:
            shelves[i].count -= 1
            impl = shelves[i].impls[shelves[i].count]
            account.live_bytes += (<CPUStorage>storage_of(impl)).nbytes  # dispose subtracts them
            dispose(impl)
