# A vectorised quicksort of distinct int64s.

from libc.stdint cimport int64_t

# Put in their places the words whose ranks run from `first` to just before `last`, with all smaller
# ones before them and all larger ones after. `spare` has room for n words. Long sorts use the pool.
cdef void sort_words(
    int64_t* words, int64_t* spare, int64_t n, int64_t first, int64_t last
) noexcept nogil
