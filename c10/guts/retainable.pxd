cimport cython


# The base of impls and storages. Its intrusive count is the object's own CPython count.
@cython.no_gc
cdef class Retainable:
    pass
