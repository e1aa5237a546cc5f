# Note [Holds]
# Between an op's checks and the end of its kernel other threads may run. The dispatcher holds the
# op's tensors for that time: their handles can't be pointed elsewhere, their geometry can't change
# and their storages can't move. So a kernel may trust what the checks saw, and drop the GIL.
#
# Few holds are open at once, so they are kept in one linked list and tensors carry no field for
# them. The rare call that changes a geometry or moves a block searches that list. A forked child
# starts with no holds.

from cpython.object cimport PyObject

from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl


cdef struct Hold:
    PyObject** impls  # borrowed: whoever opened the hold keeps the handles alive
    Py_ssize_t count
    Py_ssize_t capacity
    bint is_open
    Hold* next

cdef Hold* holds

cdef Hold* find_free_hold() except NULL
cdef int grow_hold(Hold* hold) except -1
cdef bint is_held(TensorImpl impl) noexcept
# Whether the block is exported or in use by an op, and so must stay where it is.
cdef bint is_pinned(Storage storage) noexcept
# Raise unless the impl's geometry, and which handles point to it, may change now.
cdef int check_not_held(TensorImpl impl, str op) except -1


cdef inline Hold* open_hold() except NULL:
    cdef Hold* hold = holds if holds != NULL and not holds.is_open else find_free_hold()
    hold.is_open = True
    return hold


cdef inline int add_to_hold(Hold* hold, TensorImpl impl) except -1:
    cdef Py_ssize_t count = hold.count
    if count == hold.capacity:
        grow_hold(hold)
    hold.impls[count], hold.count = <PyObject*>impl, count + 1
    return 0


cdef inline void close_hold(Hold* hold) noexcept:
    hold.count, hold.is_open = 0, False
