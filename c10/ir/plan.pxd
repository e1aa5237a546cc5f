# A plan is a list of steps, and keeps nothing between runs, so threads can share it.
#
# Note [Slots]
# Each run has a frame of slots, each a tensor and the address of its first element. Small buffers
# lie together in the slot of one arena. Slot 0 has address 0, so that offsets in it are the
# addresses of constants. The inputs come next.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from c10._tensor cimport Tensor

cdef struct Frame:
    PyObject** tensors  # owned, or NULL
    char** bases
    PyObject* numbers  # a tuple

cdef struct Place:
    Py_ssize_t slot
    int64_t offset  # in bytes


cdef inline char* address(const Frame* frame, Place place) noexcept nogil:
    return <char*>(<size_t>frame.bases[place.slot] + place.offset)


cdef inline Place as_place(place) except *:
    return Place(place[0], place[1])


# An op's argument, with a tensor in place of each Window and a number in place of each Number.
cdef object argument(arg, Frame* frame)


cdef class Step:
    cdef bint is_long  # worth a look for signals
    cdef int run(self, Frame* frame) except -1


cdef class Plan:
    cdef readonly object graph
    cdef tuple inputs
    cdef tuple steps
    cdef tuple outputs
    cdef Py_ssize_t slot_count

    cpdef list run(self, list inputs, tuple numbers=*, bint interruptible=*)
