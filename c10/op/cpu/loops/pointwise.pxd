from c10.op.cpu.loops.loop cimport Loop

# The addresses of the tables of loops for a dtype. See Note [Tables of loops].
cdef list tables(int dtype)
# For float32 or float64. Its operands are the mantissas, the int32 exponents and the input.
cdef Loop frexp_loop(int dtype) noexcept
