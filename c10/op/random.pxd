from libc.stdint cimport uint64_t


cdef class Generator:
    cdef uint64_t key
    cdef uint64_t draws
    cdef bint seeded  # by its user, and so not afresh in each process
    cdef long process  # the fork in which `key` was last set
    cdef object place
    cdef object __weakref__

# The generator, or the default one for None, ready to be read in this process.
cdef Generator current(generator)
