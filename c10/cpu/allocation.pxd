# A block of CPU memory. It carries its own deleter, so it may outlive its allocator.

cdef enum:
    ALIGNMENT = 64

# Called with the GIL held.
ctypedef void (*Deleter)(void* data, void* context) noexcept


cdef struct Allocation:
    char* data
    void* context
    Deleter deleter  # NULL if there is nothing to free
