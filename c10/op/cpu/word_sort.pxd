# Sorts distinct int64s with NumPy's vectorised sort, on the pool if there are many.

from libc.stdint cimport int64_t

# Import NumPy and find its sort, unless that has been done. Call it before `sort_words`.
cdef int bind_word_sort() except -1
cdef void sort_words(int64_t* words, int64_t n) noexcept nogil
