"""The CPU kernels of recurrent cells, for one step and for a sequence.

The rows of a batch never meet, so a thread takes some rows through every step without waiting for
another. Where the weight is too large for that to pay, each step's product is shared out.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.pool cimport parallel_for, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport DType, arithmetic_dtype, itemsize
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.driver cimport Access, Job, add_operand, begin_job, run_job_nogil
from c10.op.cpu.gemm cimport multiply
from c10.op.cpu.loops.gates cimport Cell, accumulate, gates_loop
from c10.op.cpu.loops.tiles cimport Matrix
from c10.op.cpu.staging cimport copy_elements, dense, dense_room

from c10.op.cpu.backend import kernel

cdef enum:
    COST = 1200  # picoseconds for the gates of one element
    MAX_TENSORS = 9
    LEAST_ROWS = 6  # of a chunk: one register tile of a product
    MOST_ROWS = 48
    LONG_SEQUENCE = 4  # steps for which transposing the weight once beats packing it at each
    CACHED_WEIGHT_BYTES = 512 << 10

# For each Cell, its results and arguments in order. A capital is written; G holds all the gates.
cdef const char* OPERANDS[4]
OPERANDS[:] = [b"SSggs", b"GSggsss", b"Sggs", b"GGSggss"]

cdef struct Work:
    Cell cell
    DType dtype
    int gates
    int threads  # for each product
    bint by_columns  # how the weight lies, as the right factor of a product
    bint failed
    int64_t steps, batch, width, chunks
    char* tensors[MAX_TENSORS]  # dense: the op's results, and then its arguments

# Some rows of the batch.
cdef struct Chunk:
    Work* work
    int64_t first, rows
    int64_t row_bytes  # of a state


cdef void run_gates(const Work* work, int64_t rows, char** tensors) noexcept nogil:
    cdef const char* kinds = OPERANDS[<int>work.cell]
    cdef int64_t[2] sizes = [rows, work.width], strides = [0, 1]
    cdef int place = 0, gate, gates
    cdef Job job
    begin_job(&job, gates_loop(work.cell, work.dtype), NULL, COST, sizes, 2)
    while kinds[place]:
        gates = work.gates if kinds[place] in b"Gg" else 1
        strides[0] = gates * work.width
        for gate in range(gates):
            add_operand(
                &job, Access.WRITE if kinds[place] in b"GS" else Access.READ,
                tensors[place] + gate * work.width * itemsize(work.dtype), work.dtype, work.dtype,
                sizes, strides, 2,
            )
        place += 1
    run_job_nogil(&job)


cdef inline Chunk chunk_of(Work* work, int64_t index) noexcept nogil:
    cdef int64_t first = work.batch * index // work.chunks
    cdef int64_t end = work.batch * (index + 1) // work.chunks
    return Chunk(work, first, end - first, work.width * itemsize(work.dtype))


cdef inline char* at(const Chunk* chunk, int tensor, int64_t step, int gates) noexcept nogil:
    """The chunk's rows at one step of a tensor that is `gates` states wide."""
    cdef int64_t row = step * chunk.work.batch + chunk.first
    return chunk.work.tensors[tensor] + row * gates * chunk.row_bytes


cdef inline void product(
    const Chunk* chunk, char* out, int64_t n, char* a, int64_t k, char* b, Matrix addend
) noexcept nogil:
    """out = a @ b + addend for the chunk's rows, all dense."""
    cdef Work* work = chunk.work
    cdef int64_t size = itemsize(work.dtype)
    cdef Matrix weight = Matrix(b, size, k * size) if work.by_columns else Matrix(b, n * size, size)
    if not multiply(
        work.dtype, work.threads, chunk.rows, n, k, 1, Matrix(a, k * size, size), weight, addend,
        Matrix(out, n * size, size),
    ):
        work.failed = True


cdef void scan_forward(void* context, int64_t index) noexcept nogil:
    cdef Work* work = <Work*>context
    cdef Chunk chunk = chunk_of(work, index)
    cdef int gates = work.gates, states = 2 if work.cell == Cell.LSTM else 1, state
    # After one result for each state come from_input, weight, bias and the first states.
    cdef char* weight = work.tensors[states + 1]
    cdef Matrix bias = Matrix(work.tensors[states + 2], 0, itemsize(work.dtype))
    cdef char* from_hidden = workspace(KERNEL, chunk.rows * gates * chunk.row_bytes)
    cdef char* previous[2]
    cdef char* operands[5]
    cdef int64_t step
    if not from_hidden:
        work.failed = True
        return
    for state in range(states):
        operands[state] = at(&chunk, states + 3 + state, 0, 1)
    for step in range(work.steps):
        for state in range(states):
            previous[state], operands[state] = operands[state], at(&chunk, state, step, 1)
        product(&chunk, from_hidden, gates * work.width, previous[0], work.width, weight, bias)
        operands[states] = at(&chunk, states, step, gates)
        operands[states + 1], operands[states + 2] = from_hidden, previous[states - 1]
        run_gates(work, chunk.rows, operands)


cdef enum:  # The arguments of either backward op, which follow its three results.
    FROM_INPUT = 3
    FROM_HIDDEN, WEIGHT, STATES, GRAD_HIDDENS, GRAD_CELLS


cdef void scan_backward(void* context, int64_t index) noexcept nogil:
    cdef Work* work = <Work*>context
    cdef Chunk chunk = chunk_of(work, index)
    cdef bint is_lstm = work.cell == Cell.LSTM_BACKWARD
    cdef int gates = work.gates, results = 2 if is_lstm else 3
    cdef int64_t step, count = chunk.rows * work.width
    # The gradients of the first state also hold those of each later one, on the way back.
    cdef char* of_hidden = at(&chunk, 1 if is_lstm else 2, 0, 1)
    cdef char* carried = at(&chunk, 2, 0, 1)
    cdef Matrix direct = Matrix(carried, chunk.row_bytes, itemsize(work.dtype))
    cdef char* operands[7]
    if is_lstm:
        direct.data = NULL
    memset(of_hidden, 0, chunk.rows * chunk.row_bytes)
    memset(carried, 0, chunk.rows * chunk.row_bytes)
    for step in range(work.steps - 1, -1, -1):
        accumulate(work.dtype, of_hidden, at(&chunk, GRAD_HIDDENS, step, 1), count)
        operands[0] = at(&chunk, 0, step, gates)
        if is_lstm:
            accumulate(work.dtype, carried, at(&chunk, GRAD_CELLS, step, 1), count)
            operands[6] = carried
        else:
            operands[1] = at(&chunk, 1, step, gates)
        operands[results - 1] = carried
        operands[results] = at(&chunk, FROM_INPUT, step, gates)
        operands[results + 1] = at(&chunk, FROM_HIDDEN, step, gates)
        operands[results + 2], operands[results + 3] = at(&chunk, STATES, step, 1), of_hidden
        run_gates(work, chunk.rows, operands)
        product(
            &chunk, of_hidden, work.width, operands[results - 2], gates * work.width,
            work.tensors[WEIGHT], direct,
        )


cdef void run(Cell cell, bint is_scan, tuple results, tuple arguments) except *:
    cdef TensorImpl impl = (<Tensor>arguments[0]).impl
    cdef Work work
    cdef Py_ssize_t place
    if not impl.numel:
        return
    work.cell, work.dtype, work.failed = cell, arithmetic_dtype(impl.dtype), False
    work.gates = 4 if cell in (Cell.LSTM, Cell.LSTM_BACKWARD) else 3
    work.steps = sizes_of(impl)[0] if is_scan else 1
    work.width = sizes_of(impl)[dim_of(impl) - 1] // work.gates
    work.batch = impl.numel // (work.steps * work.gates * work.width)
    work.by_columns = is_scan and cell in (Cell.LSTM, Cell.GRU)
    if work.by_columns and work.steps >= LONG_SEQUENCE:
        work.by_columns, arguments = False, (arguments[0], arguments[1].t()) + arguments[2:]
    cdef list staged = [dense_room((<Tensor>t).impl, work.dtype, "recurrence") for t in results]
    for tensor in arguments:
        impl = None if tensor is None else dense((<Tensor>tensor).impl, work.dtype, "recurrence")
        staged.append(impl)
    for place, impl in enumerate(staged):
        work.tensors[place] = NULL if impl is None else data_of(impl)
    work.chunks = 1
    if work.gates * work.width * work.width * itemsize(work.dtype) <= CACHED_WEIGHT_BYTES:
        work.chunks = max(work.batch // MOST_ROWS, min(work.batch // LEAST_ROWS, 2), 1)
        work.chunks += work.chunks % 2 if work.chunks > 1 else 0
    work.threads = thread_count() if work.chunks == 1 else 1
    with nogil:
        if not is_scan:
            run_gates(&work, work.batch, work.tensors)
        elif cell in (Cell.LSTM, Cell.GRU):
            parallel_for(scan_forward, &work, work.chunks)
        else:
            parallel_for(scan_backward, &work, work.chunks)
    if work.failed:
        raise MemoryError("recurrence: out of scratch memory")
    for place in range(len(results)):
        copy_elements((<Tensor>results[place]).impl, <TensorImpl>staged[place])


def _register(str name, Cell cell, bint is_scan):
    @kernel(name)
    def launch(results, *arguments):
        run(cell, is_scan, results if isinstance(results, tuple) else (results,), arguments)


for _kind in "gates", "scan":
    _register(f"lstm_{_kind}", Cell.LSTM, _kind == "scan")
    _register(f"lstm_{_kind}_backward", Cell.LSTM_BACKWARD, _kind == "scan")
    _register(f"gru_{_kind}", Cell.GRU, _kind == "scan")
    _register(f"gru_{_kind}_backward", Cell.GRU_BACKWARD, _kind == "scan")
