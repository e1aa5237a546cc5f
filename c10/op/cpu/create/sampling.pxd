from c10._tensor cimport Tensor


# Raise, in the name of `op`, unless every element lies from `low` to `high`.
cdef int check_within(Tensor tensor, double low, double high, op) except -1
