cimport cython
from libc.stdint cimport int64_t, uint64_t

from c10.gpu.memory cimport BlockCache

# A gap in a launch's arguments: the address in a slot plus `detail`, or a number as that dtype.
cdef struct Gap:
    int place
    int source
    int64_t detail


@cython.final
cdef class Launch:
    cdef readonly object function  # what the runtime loaded, or None for a product of the BLAS
    cdef readonly unsigned int blocks
    cdef readonly bytearray arguments
    cdef readonly tuple pointer_places
    cdef readonly tuple after  # the positions of the launches that must finish first
    cdef void* handle  # `function`, if that is an integer
    cdef Gap* gaps
    cdef int pointer_count, gap_count

    cdef int fill(self, const uint64_t* addresses, list numbers) except -1


cdef class Launcher:
    cdef readonly BlockCache blocks
    cdef public uint64_t errors, tickets
    cdef readonly int64_t launches

    cdef int submit(self, Program program, const uint64_t* addresses, list numbers) except -1


@cython.final
cdef class Program:
    cdef Launcher launcher
    cdef readonly tuple launches
    cdef int tensor_count
    cdef readonly int64_t arena_bytes
    cdef tuple generators
    cdef dict replays  # the runtime's own, for a plan; None for one op's program

    cdef int run(self, list tensors, list numbers) except -1
