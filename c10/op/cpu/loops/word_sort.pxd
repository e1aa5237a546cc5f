# A vectorised quicksort of distinct int64s.

from libc.stdint cimport int64_t

# Put in their places the words whose ranks run from `first` to just before `last`, with all smaller
# ones before them and all larger ones after. `spare` has room for n words. Long sorts use the pool.
cdef void sort_words(
    int64_t* words, int64_t* spare, int64_t n, int64_t first, int64_t last
) noexcept nogil

cdef enum:
    SHORT = 16  # lines up to this long are sorted...
    TOGETHER = 16  # ...this many at a time, one in each lane of the vectors

# For each line, the positions 0 to n - 1 in the stable order of its keys, which may tie.
cdef void rank_lines(int64_t[TOGETHER]* keys, int64_t n, int64_t[SHORT]* orders) noexcept nogil
