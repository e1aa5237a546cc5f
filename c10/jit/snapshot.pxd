cimport cython


@cython.final
cdef class Snapshot:
    # Each list is flat, and repeats the fields in its comment. ABSENT stands for no value.
    cdef list entries  # a dict, a key, its value
    cdef list dicts  # a dict, and a tuple of its keys and values
    cdef bytearray versions  # for each of those, 0 or a `dict_version` at which it was as expected
    cdef list lists  # a list, and a tuple of its items
    cdef list cells  # a cell, and its value
    cdef list readings  # a function, the tuple that it gave, its name in a message, `is_shared`
    cdef list tensors  # a tensor, and its spec
    cdef list outlines  # of Outline

    # Whether all is as it was. The value of each Variable is put in `numbers`.
    cpdef bint holds(self, list numbers=*, bint only_shared=*) except -1

# Whether two lists hold alike values. The value of each Variable in `then` is put in `numbers`.
cdef bint are_same_items(list now, list then, list numbers) except -1
