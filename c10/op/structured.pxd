from c10.op.dispatch cimport Op


cdef class Structured(Op):
    cdef readonly bint updates
