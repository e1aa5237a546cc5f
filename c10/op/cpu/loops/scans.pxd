# Line kernels for scans, in which each result depends on the elements before it.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.guts.scalar cimport Scalar
from c10.op.cpu.loops.batch cimport LineLoop

# Running sums or products of floats (kept in double), doubles or int64s. The operands are the
# input and the result, and `settings` point to a bint: whether to multiply.
cdef LineLoop scan_loop(DType dtype, bint columns) noexcept nogil
# For floats or doubles. The operands are the input, the result's gradient and the input's.
cdef LineLoop cumprod_backward_loop(DType dtype) noexcept nogil
# cummin, for floats, doubles, int32s or int64s. Ties go to the later position, and NaN wins. The
# operands are the input, the int64 positions and the values. `settings` points to a bint, which is
# true for cummax.
cdef LineLoop running_extreme_loop(DType dtype, bint columns) noexcept nogil

# Evenly spaced values.
cdef struct Range:
    char* out
    int dtype
    int64_t count
    Scalar start
    Scalar step
    int64_t origin  # floating values are start + (position - origin) * step

cdef enum:
    RANGE_CHUNK = 32768

cdef void range_task(void* range, int64_t chunk) noexcept nogil

cdef struct Line:
    double slope, offset

# As `Recurrence` in c10/op/elementwise/_polynomials.py, with the highest degree to take.
cdef struct Family:
    Line a, b, c, d, start, argument
    double limit

# The family's polynomial of one degree, at each input.
cdef void recur(
    const Family* family, double degree, const double* inputs, double* out, int64_t count
) noexcept nogil
