# The addresses of this module's tables for a dtype.
cdef list tables(int dtype)
