# Note [Strips]
# A broadcast input, which has one value along a whole run, need not be expanded to the run's
# length, which would crowd L1. It is expanded to a strip of STRIP elements, and if `with_repeats`
# has set its bit, the loop reads that strip over and over.

cdef extern from *:
    """
    enum { C10_STRIP = 128, C10_REPEATS_SHIFT = 16 };
    """
    enum:
        STRIP "C10_STRIP"
        REPEATS_SHIFT "C10_REPEATS_SHIFT"


cdef inline void* with_repeats(void* aux, size_t operands) noexcept nogil:
    return <void*>(<size_t>aux | operands << REPEATS_SHIFT)
