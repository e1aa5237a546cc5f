# The addresses of the tables of loops for a dtype. See Note [Tables of loops].
cdef list tables(int dtype)
