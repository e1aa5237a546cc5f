# The inner loops of LSTM and GRU cells. Their operands are the op's results and then its arguments,
# with a tensor of gates given as one operand for each gate.

from libc.stdint cimport int64_t

from c10.op.cpu.loops.loop cimport Loop

cdef enum Cell:
    LSTM
    LSTM_BACKWARD
    GRU
    GRU_BACKWARD

cdef Loop gates_loop(Cell cell, int dtype) noexcept nogil
# total += terms, for dense runs.
cdef void accumulate(int dtype, void* total, const void* terms, int64_t n) noexcept nogil
