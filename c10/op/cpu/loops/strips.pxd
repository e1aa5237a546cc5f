# Note [Strips]
# An input that has one value along a run need not be written out at the run's length, where it
# would crowd L1. If its bit is set by `with_repeats`, a table of loops reads the same STRIP
# elements of it over and over.

cdef extern from *:
    """
    enum { C10_STRIP = 128, C10_REPEATS_SHIFT = 16 };
    """
    enum:
        STRIP "C10_STRIP"
        REPEATS_SHIFT "C10_REPEATS_SHIFT"


cdef inline void* with_repeats(void* aux, size_t operands) noexcept nogil:
    return <void*>(<size_t>aux | operands << REPEATS_SHIFT)
