# A vectorised quicksort of distinct int64s.

from libc.stdint cimport int64_t

# Sort the words of ranks `first` to `last - 1` into place, with all smaller words before them and
# all larger ones after. `spare` has room for n words. Long sorts use the pool.
cdef void sort_words(
    int64_t* words, int64_t* spare, int64_t n, int64_t first, int64_t last
) noexcept nogil

cdef enum:
    SHORT = 16  # Lines up to this long are sorted together.
    TOGETHER = 16  # how many such lines are sorted at once, one in each vector lane

# For each line, the positions 0 to n - 1 in the stable order of its keys, which may tie.
cdef void rank_lines(int64_t[TOGETHER]* keys, int64_t n, int64_t[SHORT]* orders) noexcept nogil
