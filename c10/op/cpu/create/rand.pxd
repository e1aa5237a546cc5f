from c10.op.cpu.loops.random cimport Draw


cdef double value_below(double bound, int dtype) noexcept

# Fill in a job's distribution, its parameters and the dtype that it draws in.
cdef int describe(Draw* job, str distribution, first, second, int dtype) except -1
