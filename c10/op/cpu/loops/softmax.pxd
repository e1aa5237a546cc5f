# Line kernels of the softmax family, for floats or doubles.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.batch cimport LineLoop

# A batch's `settings` point to one of these.
cdef enum Form:
    # The operands are the input and the result.
    SOFTMAX
    LOG_SOFTMAX
    LOGSUMEXP  # one result for each line
    # Rows only. The operands are the input, its labels and the result. A row's label is a pair of
    # doubles: its class, and a factor for the gradient, which is factor * (softmax - one-hot).
    CROSS_ENTROPY  # one result for each line
    CROSS_ENTROPY_BACKWARD
    # The operands are the result's gradient, the result and the input's gradient.
    SOFTMAX_BACKWARD
    LOG_SOFTMAX_BACKWARD

cdef LineLoop softmax_loop(DType dtype, bint columns) noexcept nogil
