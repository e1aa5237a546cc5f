"""The CPU kernels of recurrent cells."""

from libc.stdint cimport int64_t

from c10._tensor cimport Tensor
from c10.guts.dtype cimport arithmetic_dtype, itemsize
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.driver cimport Access, Job, add_operand, begin_job, run_job
from c10.op.cpu.loops.gates cimport Cell, gates_loop

from c10.op.cpu.backend import kernel

cdef enum:
    COST = 1200  # picoseconds for the gates of one element


cdef void run(Cell cell, tuple results, tuple arguments) except *:
    cdef TensorImpl state = (<Tensor>arguments[2]).impl, impl
    cdef int dim = dim_of(state), dtype = arithmetic_dtype(state.dtype)
    cdef int64_t width = sizes_of(state)[dim - 1], gate, gate_bytes
    cdef Py_ssize_t place
    cdef Job job
    if not state.numel:
        return
    begin_job(&job, gates_loop(cell, dtype), NULL, COST, sizes_of(state), dim)
    for place, tensor in enumerate(results + arguments):
        impl = (<Tensor>tensor).impl
        gate_bytes = width * strides_of(impl)[dim - 1] * itemsize(impl.dtype)
        for gate in range(sizes_of(impl)[dim - 1] // width):
            add_operand(
                &job, Access.WRITE if place < len(results) else Access.READ,
                data_of(impl) + gate * gate_bytes, impl.dtype, dtype,
                sizes_of(state), strides_of(impl), dim,
            )
    run_job(&job)


@kernel("lstm_gates")
def lstm_gates(results, *arguments):
    run(Cell.LSTM, results, arguments)


@kernel("lstm_gates_backward")
def lstm_gates_backward(results, *arguments):
    run(Cell.LSTM_BACKWARD, results, arguments)


@kernel("gru_gates")
def gru_gates(result, *arguments):
    run(Cell.GRU, (result,), arguments)


@kernel("gru_gates_backward")
def gru_gates_backward(results, *arguments):
    run(Cell.GRU_BACKWARD, results, arguments)
