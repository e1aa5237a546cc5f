# Runs a kernel over every line, along one dimension, of up to three strided arrays.

from libc.stdint cimport int64_t

from c10.guts.dtype cimport DType
from c10.op.cpu.loops.batch cimport LineLoop

cdef struct Operand:
    char* data
    DType dtype
    DType loop_dtype
    const int64_t* strides
    int64_t length  # of a line; the other sizes are the same for all operands

cdef struct Lines:
    int dim
    const int64_t* sizes
    int axis
    int inputs
    int count  # of operands: the inputs, then outputs that overlap nothing
    Operand operands[3]
    LineLoop rows
    LineLoop columns  # or NULL
    void* settings
    int64_t scratch_bytes
    int cost  # of an element, where 1 is about that of softmax
    int64_t max_chunks  # 0 for no limit

# Call it with the GIL, which it drops for a long job. Returns the number of chunks.
cdef int64_t run_lines(Lines* lines) except -1
