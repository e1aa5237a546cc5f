from c10.op.cpu.loops.rows cimport Found

cdef bint find(const char* name, int dtype, Found* found) noexcept nogil
