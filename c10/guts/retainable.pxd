cimport cython


# The base of impls and storages. Its reference count is CPython's own.
@cython.no_gc
cdef class Retainable:
    pass
