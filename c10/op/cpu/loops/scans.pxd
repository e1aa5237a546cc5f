# Kernels in which each element follows from those before it.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.guts.scalar cimport Scalar
from c10.op.cpu.loops.batch cimport LineLoop

# Running sums or products of floats (kept in double), doubles or int64s. The operands are the
# input and the result, and `settings` point to a bint: whether to multiply.
cdef LineLoop scan_loop(DType dtype, bint columns) noexcept nogil
# For floats or doubles. The operands are the input, the result's gradient and the input's.
cdef LineLoop cumprod_backward_loop(DType dtype) noexcept nogil
# The last of the smallest elements so far, where NaN wins, among floats, doubles, int32s or int64s.
# The operands are the input, the int64 positions and the elements, and `settings` point to a bint:
# whether to take the largest instead.
cdef LineLoop running_extreme_loop(DType dtype, bint columns) noexcept nogil

# Evenly spaced values.
cdef struct Range:
    char* out
    int dtype
    int64_t count
    Scalar start
    Scalar step
    int64_t origin  # the position at which real values equal `start`

cdef enum:
    RANGE_CHUNK = 32768

cdef void range_task(void* range, int64_t chunk) noexcept nogil
