# Sorting and searching.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.batch cimport LineLoop

# Sorts take floats, doubles, int32s or int64s. Their operands are the input, the int64
# positions of the chosen elements, and those elements. NaN counts as the largest.
cdef enum Middle:
    NO_MIDDLE
    MEDIAN  # the lower one, or the first NaN
    MEDIAN_OF_NUMBERS
    MODE  # the last of the first longest run of equal elements

cdef struct Ordering:
    bint descending
    int64_t skip  # how many elements come before those to be chosen
    int64_t k  # how many to choose
    Middle middle  # unless NO_MIDDLE, this sets `skip` for each line
    bint wants_values  # whether there is a third operand
    bint unsigned_words  # the int64s are to be ordered as uint64s

# k elements of a stable sort, with a scratch of 2n int64s.
cdef LineLoop ordering_loop(DType dtype) noexcept nogil

# Binary searches in dense arrays, of floats, doubles or int64s.
cdef struct Search:
    char* boundaries
    char* values
    int64_t* out  # may be `values`
    int64_t length  # of a line of boundaries
    int64_t each  # values searched in each line of boundaries
    int64_t count
    bint right
    DType dtype

cdef enum:
    SEARCHES = 2048  # searches in a chunk; more use the pool, and must run without the GIL

cdef void run_search(Search* search) noexcept nogil
