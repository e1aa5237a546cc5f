"""The CPU kernels of recurrent cells, for one step and for a sequence.

The rows of a batch are independent, so a thread takes its rows through every time step without
synchronising. If the weight is too large to stay in each thread's cache, the threads share each
step's product instead.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10._tensor cimport Tensor
from c10.cpu.pool cimport Task, parallel_for, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport DType, arithmetic_dtype, itemsize
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.blas.gemm cimport Products, run_product
from c10.op.cpu.engine.driver cimport Access, LoopJob, add_operand, begin_job, run_job_nogil
from c10.op.cpu.engine.staging cimport copy_elements, dense, dense_room
from c10.op.cpu.loops.gates cimport Cell, accumulate, gates_loop
from c10.op.cpu.loops.tiles cimport RawMatrix

from c10.op.cpu.backend import kernel

cdef enum:
    COST = 1200  # picoseconds for the gates of one element
    MAX_TENSORS = 9
    LEAST_ROWS = 6  # of a chunk: one register tile of a product
    MOST_ROWS = 48
    LONG_SEQUENCE = 4  # steps for which transposing the weight once beats packing it at each
    CACHED_WEIGHT_BYTES = 512 << 10

# For each Cell, a letter for each result and argument: G for a tensor of all gates, S for a state.
# Capitals are written, and lower-case letters read.
cdef const char* OPERANDS[4]
OPERANDS[:] = [b"SSgs", b"GSgsss", b"Sggs", b"GGSggss"]

cdef struct RnnJob:
    Cell cell
    DType dtype
    int gates
    Products products
    bint by_columns  # whether the weight, as the right factor of a product, has dense columns
    int64_t steps, batch, width, chunks
    char* tensors[MAX_TENSORS]  # dense: the op's results, and then its arguments

# Some rows of the batch.
cdef struct Chunk:
    RnnJob* work
    int64_t first, rows
    int64_t row_bytes  # of a state


cdef void run_gates(const RnnJob* work, int64_t rows, char** tensors) noexcept nogil:
    cdef const char* kinds = OPERANDS[<int>work.cell]
    cdef int64_t[2] sizes = [rows, work.width], strides = [0, 1]
    cdef int place = 0, gate, gates
    cdef LoopJob job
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


cdef inline Chunk chunk_of(RnnJob* work, int64_t index) noexcept nogil:
    cdef int64_t first = work.batch * index // work.chunks
    cdef int64_t end = work.batch * (index + 1) // work.chunks
    return Chunk(work, first, end - first, work.width * itemsize(work.dtype))


cdef inline char* at(const Chunk* chunk, int tensor, int64_t step, int gates) noexcept nogil:
    """The chunk's rows at one step of a tensor that is `gates` states wide."""
    cdef int64_t row = step * chunk.work.batch + chunk.first
    return chunk.work.tensors[tensor] + row * gates * chunk.row_bytes


cdef inline void product(
    const Chunk* chunk, char* out, int out_gates, char* a, int a_gates, int tensor, RawMatrix addend
) noexcept nogil:
    """out = a @ weight + addend for the chunk's rows, where `tensor` is the weight's place."""
    cdef RnnJob* work = chunk.work
    cdef int64_t size = itemsize(work.dtype), n = out_gates * work.width, k = a_gates * work.width
    cdef char* b = work.tensors[tensor]
    cdef RawMatrix weight = RawMatrix(b, n * size, size)
    if work.by_columns:
        weight = RawMatrix(b, size, k * size)
    run_product(
        &work.products, chunk.rows, n, k, 1, RawMatrix(a, k * size, size), weight, addend,
        RawMatrix(out, n * size, size),
    )


cdef inline RawMatrix rows_of(const Chunk* chunk, char* data, int gates) noexcept nogil:
    """Rows that are `gates` states wide. With 0 gates, one row is broadcast, as for a bias."""
    return RawMatrix(data, gates * chunk.row_bytes, itemsize(chunk.work.dtype))


cdef void lstm_forward(void* context, int64_t index) noexcept nogil:
    cdef int hiddens = 0, cells = 1, gates = 2, from_input = 3, weight = 4
    cdef Chunk c = chunk_of(<RnnJob*>context, index)
    cdef char* hidden = at(&c, 5, 0, 1)
    cdef char* cell = at(&c, 6, 0, 1)
    cdef char* operands[4]
    cdef int64_t t
    for t in range(c.work.steps):
        operands[:] = [at(&c, hiddens, t, 1), at(&c, cells, t, 1), at(&c, gates, t, 4), cell]
        product(&c, operands[2], 4, hidden, 1, weight, rows_of(&c, at(&c, from_input, t, 4), 4))
        run_gates(c.work, c.rows, operands)
        hidden, cell = operands[0], operands[1]


cdef void gru_forward(void* context, int64_t index) noexcept nogil:
    cdef int hiddens = 0, from_input = 1, weight = 2, bias = 3
    cdef Chunk c = chunk_of(<RnnJob*>context, index)
    cdef char* hidden = at(&c, 4, 0, 1)
    cdef char* from_hidden = workspace(KERNEL, c.rows * 3 * c.row_bytes)
    cdef char* operands[4]
    cdef int64_t t
    if not from_hidden:
        c.work.products.failed = True
        return
    for t in range(c.work.steps):
        operands[:] = [at(&c, hiddens, t, 1), at(&c, from_input, t, 3), from_hidden, hidden]
        product(&c, from_hidden, 3, hidden, 1, weight, rows_of(&c, c.work.tensors[bias], 0))
        run_gates(c.work, c.rows, operands)
        hidden = operands[0]


cdef inline char* zeroed_state(const Chunk* chunk, int tensor) noexcept nogil:
    """Zero the initial state's gradient, which carries each step's gradient back through time."""
    return <char*>memset(at(chunk, tensor, 0, 1), 0, chunk.rows * chunk.row_bytes)


cdef void lstm_backward(void* context, int64_t index) noexcept nogil:
    cdef int of_gates = 0, gates = 3, weight = 4, cells = 5
    cdef int grad_hiddens = 6, grad_cells = 7, grad_gates = 8
    cdef Chunk c = chunk_of(<RnnJob*>context, index)
    cdef char* of_hidden = zeroed_state(&c, 1)
    cdef char* of_cell = zeroed_state(&c, 2)
    cdef char* operands[6]
    cdef int64_t t, count = c.rows * c.work.width
    for t in range(c.work.steps - 1, -1, -1):
        accumulate(c.work.dtype, of_hidden, at(&c, grad_hiddens, t, 1), count)
        accumulate(c.work.dtype, of_cell, at(&c, grad_cells, t, 1), count)
        operands[:] = [
            at(&c, of_gates, t, 4), of_cell,
            at(&c, gates, t, 4), at(&c, cells, t, 1), of_hidden, of_cell,
        ]
        run_gates(c.work, c.rows, operands)
        accumulate(c.work.dtype, operands[0], at(&c, grad_gates, t, 4), 4 * count)
        product(&c, of_hidden, 1, operands[0], 4, weight, rows_of(&c, NULL, 0))


cdef void gru_backward(void* context, int64_t index) noexcept nogil:
    cdef int of_from_input = 0, of_from_hidden = 1
    cdef int from_input = 3, from_hidden = 4, weight = 5, hiddens = 6, grad_hiddens = 7
    cdef Chunk c = chunk_of(<RnnJob*>context, index)
    cdef char* of_hidden = zeroed_state(&c, 2)
    cdef char* operands[7]
    cdef int64_t t
    for t in range(c.work.steps - 1, -1, -1):
        accumulate(c.work.dtype, of_hidden, at(&c, grad_hiddens, t, 1), c.rows * c.work.width)
        operands[:] = [
            at(&c, of_from_input, t, 3), at(&c, of_from_hidden, t, 3), of_hidden,
            at(&c, from_input, t, 3), at(&c, from_hidden, t, 3), at(&c, hiddens, t, 1), of_hidden,
        ]
        run_gates(c.work, c.rows, operands)
        product(&c, of_hidden, 1, operands[1], 3, weight, rows_of(&c, of_hidden, 1))


cdef Task SCANS[4]  # by Cell
SCANS[:] = [lstm_forward, lstm_backward, gru_forward, gru_backward]


cdef void run(Cell cell, bint is_scan, tuple results, tuple arguments) except *:
    cdef TensorImpl impl = (<Tensor>arguments[0]).impl
    cdef RnnJob work
    cdef Py_ssize_t place
    if not impl.numel:
        return
    work.cell, work.dtype = cell, arithmetic_dtype(impl.dtype)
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
    work.products = Products(work.dtype, thread_count() if work.chunks == 1 else 1, False)
    with nogil:
        if is_scan:
            parallel_for(SCANS[<int>cell], &work, work.chunks)
        else:
            run_gates(&work, work.batch, work.tensors)
    if work.products.failed:
        raise MemoryError("recurrence: no memory is left for scratch space")
    for place in range(len(results)):
        copy_elements((<Tensor>results[place]).impl, <TensorImpl>staged[place])


def _register(str name, Cell cell, bint is_scan):
    @kernel(name)
    def launch(results, *arguments):
        run(cell, is_scan, results if isinstance(results, tuple) else (results,), arguments)


for _name, _is_scan in ("fused_{}_cell", False), ("{}_layer", True):
    _register(_name.format("lstm"), Cell.LSTM, _is_scan)
    _register(_name.format("lstm") + "_backward", Cell.LSTM_BACKWARD, _is_scan)
    _register(_name.format("gru"), Cell.GRU, _is_scan)
    _register(_name.format("gru") + "_backward", Cell.GRU_BACKWARD, _is_scan)
