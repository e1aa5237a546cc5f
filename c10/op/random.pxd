from libc.stdint cimport uint64_t


cdef class Generator:
    cdef uint64_t key
    cdef uint64_t draws
    cdef bint seeded  # by its user, and so not afresh in each process
    cdef bint twists  # seeding it starts a Twister
    cdef bytearray twister  # holds a Twister, or is None. See Note [PyTorch's streams].
    cdef long process  # the fork in which `key` was last set
    cdef object place
    cdef object __weakref__
    # See Note [Claims].
    cdef bint is_claim
    cdef Generator source  # the generator that it has yet to take `draws` from
    cdef bytearray start  # the Twister as the draw found it
    cdef tuple made  # what that draw was

# The generator, or the default one for None, ready to be read in this process.
cdef Generator current(generator)
