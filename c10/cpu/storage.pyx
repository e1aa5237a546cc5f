"""Storage in this process's memory."""

cimport cython
from cpython.exc cimport PyErr_Fetch, PyErr_Occurred, PyErr_Restore
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport intptr_t
from libc.string cimport memcpy

from c10.cpu.allocation cimport ALIGNMENT, Allocation
from c10.cpu.allocator cimport CPUAllocator
from c10.cpu.contexts cimport current_context
from c10.guts.cpython cimport new_object, set_dealloc, steal
from c10.guts.deferral cimport ELSEWHERE
from c10.guts.hold cimport is_pinned

cdef extern from "Python.h":
    void PyObject_Free(void*)

cdef enum:
    MAX_NESTING = 64

# Where every empty storage points, since to a consumer a null pointer means something else.
cdef char nowhere[ALIGNMENT]


cdef inline char* no_bytes() noexcept:
    return nowhere + (-<intptr_t>&nowhere[0] & (ALIGNMENT - 1))


cdef inline int allocate(Allocation* block, CPUContext context, int64_t nbytes) except -1:
    # Hold a reference, since the allocator's own code may replace `context.source`.
    cdef CPUAllocator allocator = context.source
    if nbytes > 0:
        allocator.allocate_raw(block, nbytes)
        count_in(block.data, nbytes)
    elif nbytes == 0:
        block.data, block.deleter = no_bytes(), NULL
    else:
        raise RuntimeError(f"CPUStorage: expected zero or more bytes, got {nbytes}")
    return 0


cdef inline void deallocate(Allocation block, int64_t nbytes) noexcept:
    if nbytes and block.data != NULL:
        count_out(block.data, nbytes)
    if block.deleter != NULL:
        block.deleter(block.data, block.context)


cdef inline Allocation block_of(CPUStorage storage) noexcept:
    return Allocation(storage.data, storage.deleter_context, storage.deleter)


cdef inline void set_block(CPUStorage storage, Allocation block) noexcept:
    storage.data, storage.deleter = block.data, block.deleter
    storage.deleter_context = block.context
    storage.deferred = block.data == NULL


# Note [Allocators run Python]
# An allocator or a deleter may run any code, and so let other threads at the storage. Each method
# therefore allocates, checks again, changes the storage in one step, and only then frees.
#
# Note [Values elsewhere]
# A storage that is deferred as ELSEWHERE has a deleter and no block. The deleter is called once:
# with the new block, which it must fill before it lets other code run, or with NULL if none is due.

@cython.final
@cython.no_gc
cdef class CPUStorage(Storage):
    """A block of this process's memory."""

    def __cinit__(self):
        self.borrowed = True  # one made from Python has no context, and so can never hold a block

    @property
    def lender(self):
        """The object that keeps borrowed bytes valid, if there is one."""
        return <object>self.deleter_context if self.deleter == drop_owner else None

    def move_into(self, buffer) -> None:
        """Copy the bytes to the start of a buffer, and borrow them from there from now on."""
        held = memoryview(buffer)
        cdef Py_buffer* view = PyMemoryView_GET_BUFFER(held)
        if view.readonly or not held.c_contiguous:
            raise ValueError("CPUStorage: expected a contiguous buffer that can be written")
        self.materialize()
        if is_pinned(self) or view.len < max(self.nbytes, 1):
            raise RuntimeError(
                f"CPUStorage: expected to move into {view.len} bytes, but the block is larger, "
                "or is pinned by a NumPy array, a buffer, a DLPack capsule or a running op"
            )
        cdef Allocation old = block_of(self)
        cdef int64_t counted = 0 if self.borrowed else self.nbytes
        memcpy(view.buf, old.data, self.nbytes)
        Py_INCREF(held)
        set_block(self, Allocation(<char*>view.buf, <void*>held, drop_owner))
        self.borrowed = True
        deallocate(old, counted)

    cdef int materialize(self) except -1:
        cdef Allocation block, promise
        cdef int64_t nbytes
        while self.deferred:
            nbytes = self.nbytes
            allocate(&block, self.context, nbytes)
            if self.deferred and self.nbytes == nbytes:
                promise = block_of(self)
                set_block(self, block)
                if promise.deleter != NULL:
                    promise.deleter(block.data, promise.context)
            else:
                deallocate(block, nbytes)
        return 0

    cdef int free(self) except -1:
        check_movable(self)
        cdef Allocation block = block_of(self)
        set_block(self, Allocation(NULL, NULL, NULL))
        deallocate(block, self.nbytes)
        return 0

    cdef int reallocate(self, int64_t nbytes, int64_t keep) except -1:
        if self.deferred == ELSEWHERE:
            self.materialize()
        check_movable(self)
        if self.deferred:
            self.nbytes = nbytes
            return 0
        cdef CPUAllocator allocator = self.context.source
        cdef Allocation old = block_of(self), block = old
        cdef int64_t old_nbytes = self.nbytes
        cdef bint replaced
        # While the allocator runs, no thread may move the block or view bytes past the new size.
        self.pins += 1
        self.nbytes = min(nbytes, old_nbytes)
        try:
            replaced = nbytes and keep and allocator.reallocate_raw(&block, nbytes)
            if not replaced:
                allocate(&block, self.context, nbytes)
        finally:
            self.pins -= 1
            self.nbytes = old_nbytes
        if replaced:
            count_out(old.data, old_nbytes)
            count_in(block.data, nbytes)
        elif is_pinned(self):
            deallocate(block, nbytes)
            raise RuntimeError("CPUStorage: expected a block at rest, got one that came into use")
        else:
            memcpy(block.data, old.data, min(keep, nbytes, old_nbytes))
        set_block(self, block)
        self.nbytes = nbytes
        if not replaced:
            deallocate(old, old_nbytes)
        return 0

    cdef bint keeps_slack(self, int64_t slack) except -1:
        return self.borrowed or (
            self.context.keep_on_shrink and not 0 <= self.context.max_slack < slack
        )


cdef int check_movable(CPUStorage storage) except -1:
    if storage.borrowed or is_pinned(storage):
        state = "borrowed" if storage.borrowed else "exported or in use"
        raise RuntimeError(f"CPUStorage: expected a block that can move, got one that is {state}")
    return 0


# Many ops make a storage and drop one, so these skip Cython's chain of constructors and
# destructors: a new one is a copy of a blank one.

cdef CPUStorage blank = CPUStorage()


cdef inline CPUStorage copy_of_blank(CPUContext context):
    cdef PyObject* made = new_object(<PyTypeObject*>CPUStorage)
    memcpy(made + 1, <PyObject*>blank + 1, sizeof(CPUStorage) - sizeof(PyObject))
    Py_INCREF(context)
    (<PyObject**>(<char*>made + sizeof(CPUStorage)))[-1] = <PyObject*>context  # the last field
    return <CPUStorage>steal(made)


cdef inline void destroy_now(PyObject* address) noexcept:
    cdef Allocation block = Allocation(
        (<CPUStorage>address).data,
        (<CPUStorage>address).deleter_context,
        (<CPUStorage>address).deleter,
    )
    cdef int64_t counted = 0 if (<CPUStorage>address).borrowed else (<CPUStorage>address).nbytes
    cdef PyObject* context = <PyObject*>(<CPUStorage>address).context
    cdef PyObject* error[3]
    PyObject_Free(address)
    if PyErr_Occurred() == NULL:
        deallocate(block, counted)
    else:
        PyErr_Fetch(&error[0], &error[1], &error[2])
        deallocate(block, counted)
        PyErr_Restore(error[0], error[1], error[2])
    Py_DECREF(<object>context)


# A borrowed storage's owner may keep another borrowed storage alive, in a chain of any length. To
# bound the recursion, dying storages wait in a list, linked through their unused `nbytes` field.
cdef int nesting = 0
cdef PyObject* waiting = NULL


cdef void destroy(PyObject* address) noexcept:
    global nesting, waiting
    if not (<CPUStorage>address).borrowed:
        destroy_now(address)
        return
    (<CPUStorage>address).nbytes = <intptr_t>waiting
    waiting = address
    while waiting != NULL and nesting < MAX_NESTING:
        address = waiting
        waiting = <PyObject*><intptr_t>(<CPUStorage>address).nbytes
        nesting += 1
        destroy_now(address)
        nesting -= 1


set_dealloc(<PyTypeObject*>CPUStorage, destroy)


cdef Storage new_storage(int64_t nbytes, bint defer):
    cdef CPUContext context = current_context()
    cdef CPUStorage storage = copy_of_blank(context)
    cdef Allocation block = Allocation(NULL, NULL, NULL)
    storage.borrowed = False
    if not defer:
        allocate(&block, context, nbytes)
    # Field by field: a vector load of fields that were just stored would miss store forwarding.
    storage.data, storage.deferred = block.data, block.data == NULL
    storage.nbytes, storage.deleter = nbytes, block.deleter
    storage.deleter_context = block.context
    return storage


cdef Storage borrow(void* data, int64_t nbytes, bint readonly, Deleter deleter, void* context):
    if nbytes < 0 or (nbytes and data == NULL):
        raise ValueError(f"CPUStorage: expected memory to borrow, got {nbytes} bytes or no address")
    cdef CPUStorage storage = copy_of_blank(None)
    if data == NULL:
        data = no_bytes()
    set_block(storage, Allocation(<char*>data, context, deleter))
    storage.nbytes, storage.readonly = nbytes, readonly
    return storage


cdef void drop_owner(void* data, void* owner) noexcept:
    Py_DECREF(<object>owner)


cdef Storage borrow_from(owner, void* data, int64_t nbytes, bint readonly):
    cdef Storage storage = borrow(data, nbytes, readonly, drop_owner, <void*>owner)
    Py_INCREF(owner)
    return storage
