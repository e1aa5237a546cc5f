cimport cython


@cython.final
cdef class Snapshot:
    cdef list entries  # flat: a dict, a key, what it held or ABSENT
    cdef list dicts  # flat: a dict, and its keys and values
    cdef list sizes  # flat: a dict, and its length
    cdef list lists  # flat: a list, and its items
    cdef list cells  # flat: a cell, and what it held or ABSENT
    cdef list readings  # flat: a function, and the tuple that it gave
    cdef list tensors  # flat: a tensor, and its spec

    cpdef bint holds(self) except -1
