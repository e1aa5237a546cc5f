"""The tensors that running ops are using. See Note [Holds]."""

from cpython.mem cimport PyMem_RawCalloc, PyMem_RawRealloc

import os


cdef Hold* find_free_hold() except NULL:
    global holds
    cdef Hold* hold = holds
    while hold != NULL and hold.is_open:
        hold = hold.next
    if hold == NULL:
        hold = <Hold*>PyMem_RawCalloc(1, sizeof(Hold))
        if hold == NULL:
            raise MemoryError
        hold.next, holds = holds, hold
    return hold


cdef int grow_hold(Hold* hold) except -1:
    cdef Py_ssize_t capacity = 2 * hold.capacity + 16
    cdef void* impls = PyMem_RawRealloc(hold.impls, capacity * sizeof(PyObject*))
    if impls == NULL:
        raise MemoryError
    hold.impls, hold.capacity = <PyObject**>impls, capacity
    return 0


cdef bint holds_either(TensorImpl impl, Storage storage) noexcept:
    cdef Hold* hold = holds
    cdef Py_ssize_t i
    while hold != NULL:
        for i in range(hold.count):
            if hold.impls[i] == <PyObject*>impl or (<TensorImpl>hold.impls[i]).storage is storage:
                return True
        hold = hold.next
    return False


cdef bint is_held(TensorImpl impl) noexcept:
    return holds_either(impl, None)


cdef bint is_pinned(Storage storage) noexcept:
    return storage.pins > 0 or holds_either(None, storage)


cdef int check_not_held(TensorImpl impl, str op) except -1:
    if is_held(impl):
        raise RuntimeError(f"{op}: expected a tensor at rest, got one that a running op is using")
    return 0


def _forget_holds() -> None:
    global holds
    holds = NULL  # not freed, since the forking thread may yet close one


os.register_at_fork(after_in_child=_forget_holds)
