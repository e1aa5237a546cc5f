from libc.stdint cimport int64_t

cdef tuple new_size(const int64_t* sizes, int dim)
