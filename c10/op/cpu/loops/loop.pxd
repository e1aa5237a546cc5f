# The form of every pointwise inner loop.

from libc.stdint cimport int64_t

# `data` points to dense runs of n elements, the outputs first. An output may be exactly an input.
ctypedef void (*Loop)(char** data, int64_t n, void* aux) noexcept nogil
