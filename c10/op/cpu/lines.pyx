"""The driver of kernels that work on whole lines: softmax, normalisation, scans and sorting.

An operand that is not in the kernel's type, or not contiguous the way the kernel runs, passes
through a buffer one batch of lines at a time.
"""

from libc.stdlib cimport free, malloc

from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport itemsize
from c10.op.cpu.axes cimport Axis, Nest, Tile, add_axis, copy_tile, locate, merge_axes, pieces
from c10.op.cpu.loops.batch cimport MAX_COLUMNS, Batch

cdef enum:
    GRAIN = 16384  # elements in a chunk, at a cost of 1
    BUFFERED = 4096  # elements in a batch that passes through buffers
    STACK_BYTES = 32768


cdef struct Job:
    Lines* lines
    bint by_column
    int64_t steps[3]  # along a line
    int64_t buffer_bytes[3]  # 0 for an operand used in place
    int64_t memory  # scratch and buffers together
    int64_t width  # lines in a batch
    int64_t batches_per_run
    int64_t batches
    int64_t batches_per_chunk
    bint failed
    Nest others


cdef inline int64_t padded(int64_t nbytes) noexcept nogil:
    return (nbytes + 63) & -64


cdef inline void run_batch(Job* job, int64_t index, Batch* batch) noexcept nogil:
    cdef Lines* lines = job.lines
    cdef Axis* axis = job.others.axes
    cdef Tile homes[3]
    cdef Tile buffers[3]
    cdef int64_t rows[3]
    cdef int64_t n[3]
    cdef Operand* operand
    cdef char* spare = <char*>batch.scratch + padded(lines.scratch_bytes)
    cdef int64_t first = 0, offset
    cdef int i
    if job.batches_per_run > 1:
        index, first = index // job.batches_per_run, index % job.batches_per_run * job.width
    cdef Axis start = locate(&job.others, index)
    batch.count = min(job.width, axis.size - first)
    for i in range(lines.count):
        operand = &lines.operands[i]
        offset = (start.strides[i] + first * axis.strides[i]) * itemsize(operand.dtype)
        if job.by_column:
            homes[i] = Tile(operand.data + offset, operand.dtype, job.steps[i], axis.strides[i])
            rows[i], n[i] = operand.length, batch.count
        else:
            homes[i] = Tile(operand.data + offset, operand.dtype, axis.strides[i], job.steps[i])
            rows[i], n[i] = batch.count, operand.length
        batch.data[i], batch.pitch[i] = homes[i].data, homes[i].pitch
        if job.buffer_bytes[i]:
            buffers[i] = Tile(spare, operand.loop_dtype, n[i], 1)
            batch.data[i], batch.pitch[i] = spare, n[i]
            spare += job.buffer_bytes[i]
            if i < lines.inputs:
                copy_tile(buffers[i], homes[i], rows[i], n[i])
    if job.by_column:
        lines.columns(batch, NULL)
    else:
        lines.rows(batch, NULL)
    for i in range(lines.inputs, lines.count):
        if job.buffer_bytes[i]:
            copy_tile(homes[i], buffers[i], rows[i], n[i])


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef char stack[STACK_BYTES + 64]
    cdef Job* job = <Job*>context
    cdef char* memory = stack
    cdef int64_t index, first = chunk * job.batches_per_chunk
    cdef Batch batch
    if job.memory > STACK_BYTES:
        memory = <char*>malloc(job.memory + 64)
        if memory == NULL:
            job.failed = True
            return
    batch.n, batch.chunk, batch.settings = job.lines.operands[0].length, chunk, job.lines.settings
    batch.scratch = <void*>padded(<int64_t>memory)
    for index in range(first, min(job.batches, first + job.batches_per_chunk)):
        run_batch(job, index, &batch)
    if memory != <char*>stack:
        free(memory)


cdef int64_t run_lines(Lines* lines) except -1:
    cdef Job job
    cdef Axis axis
    cdef Operand* operand
    cdef bint buffered = False
    cdef int d, i
    job.lines, job.failed, job.others.depth = lines, False, 0
    for d in range(lines.dim - 1, -1, -1):
        if d != lines.axis:
            axis.size = lines.sizes[d]
            for i in range(3):
                axis.strides[i] = lines.operands[i].strides[d] if i < lines.count else 0
            add_axis(&job.others, axis, False)
    cdef int64_t count = merge_axes(&job.others), n = lines.operands[0].length
    if count == 0 or n == 0:
        return 0
    if n >> 56:  # Only a broadcast line is this long, and its buffers' sizes would overflow.
        raise MemoryError(f"out of memory for a line of {n} elements")
    axis = job.others.axes[0]
    for i in range(lines.count):
        job.steps[i] = lines.operands[i].strides[lines.axis] if lines.dim else 1
    job.by_column = lines.columns != NULL and axis.size >= 8 and job.steps[lines.count - 1] != 1
    for i in range(lines.count):
        operand = &lines.operands[i]
        job.buffer_bytes[i] = operand.dtype != operand.loop_dtype or (
            axis.strides[i] != 1 if job.by_column else job.steps[i] != 1 and operand.length > 1
        )
        buffered |= job.buffer_bytes[i]

    cdef int64_t grain = max(1, GRAIN // lines.cost), elements = BUFFERED if buffered else grain
    job.width = axis.size
    if job.width * n > elements or job.width > MAX_COLUMNS:
        if job.by_column:  # Wide enough for whole cache lines, and for the prefetcher.
            job.width = max(64 if buffered else 256, min(elements // n, MAX_COLUMNS))
            job.width = (pieces(axis.size, pieces(axis.size, job.width)) + 15) // 16 * 16
            if count == axis.size and count * n > 4 * grain:
                job.width = min(job.width, (axis.size + 31) // 32 * 16)
        else:  # Lines that lie side by side are gathered together.
            job.width = max(16 if axis.strides[0] == 1 and axis.size > 16 else 1, elements // n)
        job.width = min(job.width, axis.size)
    job.memory = padded(lines.scratch_bytes)
    for i in range(lines.count):
        operand = &lines.operands[i]
        job.buffer_bytes[i] *= padded(job.width * operand.length * itemsize(operand.loop_dtype))
        job.memory += job.buffer_bytes[i]
    job.batches_per_run = pieces(axis.size, job.width)
    job.batches = job.batches_per_run * (count // axis.size if job.others.depth > 1 else 1)

    cdef int64_t chunks = 1
    job.batches_per_chunk = job.batches
    if count * n < 2 * grain:
        run_chunk(&job, 0)
    else:
        job.batches_per_chunk = max(1, grain // (job.width * n))
        if lines.max_chunks:
            job.batches_per_chunk = max(
                job.batches_per_chunk, pieces(job.batches, lines.max_chunks)
            )
        chunks = pieces(job.batches, job.batches_per_chunk)
        with nogil:
            parallel_for(run_chunk, &job, chunks)
    if job.failed:
        raise MemoryError(f"out of memory for {job.memory} bytes of working space")
    return chunks
