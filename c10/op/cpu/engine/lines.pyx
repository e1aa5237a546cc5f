"""The driver of kernels that work on whole lines: softmax, normalisation, scans and sorting.

An operand that is not in the kernel's type, or not contiguous in the direction that the kernel
reads, passes through a buffer one batch of lines at a time.
"""

from libc.stdlib cimport free, malloc

from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport itemsize
from c10.guts.small_vector cimport MAX_DIMS
from c10.op.cpu.engine.layout cimport (
    Cursor, Layout, add_strides, advance, begin_layout, coalesce, positions, seek,
)
from c10.op.cpu.engine.tile cimport Tile, copy_tile
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.batch cimport MAX_COLUMNS, LineBatch

cdef enum:
    # In elements, at a cost of 1.
    GRAIN = 16384
    THREADED = 10240
    BUFFERED = 4096  # elements in a batch that passes through buffers
    STACK_BYTES = 32768


cdef struct LinesJob:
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
    Layout others


cdef inline int64_t padded(int64_t nbytes) noexcept nogil:
    return (nbytes + 63) & -64


cdef inline void run_batch(
    LinesJob* job, Cursor* run, int64_t first, LineBatch* batch
) noexcept nogil:
    cdef Lines* lines = job.lines
    cdef int64_t* apart = job.others.strides[0]
    cdef Tile homes[3]
    cdef Tile buffers[3]
    cdef int64_t rows[3]
    cdef int64_t n[3]
    cdef LineOperand* operand
    cdef char* spare = <char*>batch.scratch + padded(lines.scratch_bytes)
    cdef int64_t offset
    cdef int i
    batch.count = min(job.width, job.others.sizes[0] - first)
    for i in range(lines.count):
        operand = &lines.operands[i]
        offset = (run.offsets[i] + first * apart[i]) * itemsize(operand.dtype)
        if job.by_column:
            homes[i] = Tile(operand.data + offset, operand.dtype, job.steps[i], apart[i])
            rows[i], n[i] = operand.length, batch.count
        else:
            homes[i] = Tile(operand.data + offset, operand.dtype, apart[i], job.steps[i])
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
    cdef LinesJob* job = <LinesJob*>context
    cdef char* memory = stack
    cdef int64_t start = chunk * job.batches_per_chunk, first = 0
    cdef Cursor run
    cdef LineBatch batch
    if job.memory > STACK_BYTES:
        memory = <char*>malloc(job.memory + 64)
        if memory == NULL:
            job.failed = True
            return
    batch.n, batch.chunk, batch.settings = job.lines.operands[0].length, chunk, job.lines.settings
    batch.scratch = <void*>padded(<int64_t>memory)
    seek(&run, &job.others, 1, start // job.batches_per_run if start else 0)
    if start:
        first = start % job.batches_per_run * job.width
    for _ in range(min(job.batches - start, job.batches_per_chunk)):
        run_batch(job, &run, first, &batch)
        first += job.width
        if first >= job.others.sizes[0]:
            first = 0
            advance(&run, &job.others)
    if memory != <char*>stack:
        free(memory)


cdef inline void shape_batches(LinesJob* job, int64_t grain) noexcept nogil:
    """Choose rows or columns, which operands to buffer, and how many lines to take at once."""
    cdef Lines* lines = job.lines
    cdef int64_t* apart = job.others.strides[0]
    cdef int64_t size = job.others.sizes[0], n = lines.operands[0].length, elements = grain
    cdef LineOperand* operand
    cdef int i
    job.by_column = lines.columns != NULL and size >= lines.min_columns and (
        lines.transposes or (
            job.steps[lines.count - 1] != 1 if lines.operands[lines.count - 1].length > 1
            else apart[0] == 1
        )
    )
    for i in range(lines.count):
        operand = &lines.operands[i]
        job.buffer_bytes[i] = operand.dtype != operand.loop_dtype or (
            apart[i] != 1 if job.by_column else job.steps[i] != 1 and operand.length > 1
        )
        if job.buffer_bytes[i]:
            elements = min(grain, BUFFERED)
    job.width = size
    if size * n > elements or (job.by_column and size > MAX_COLUMNS):
        if job.by_column:  # Wide enough for the prefetcher, and in whole vectors.
            job.width = MAX_COLUMNS if elements == grain else 32 if job.steps[0] == 1 else 64
            job.width = max(job.width, min(elements // n, MAX_COLUMNS))
            job.width = (ceil_div(size, ceil_div(size, job.width)) + 15) // 16 * 16
        else:  # Lines that lie side by side are gathered together.
            job.width = max(16 if apart[0] == 1 and size > 16 else 1, elements // n)
        job.width = min(job.width, size)
    job.memory = padded(lines.scratch_bytes)
    for i in range(lines.count):
        operand = &lines.operands[i]
        job.buffer_bytes[i] *= padded(job.width * operand.length * itemsize(operand.loop_dtype))
        job.memory += job.buffer_bytes[i]


cdef int64_t run_lines(Lines* lines) except -1:
    cdef LinesJob job
    cdef int64_t sizes[MAX_DIMS]
    cdef int64_t runs
    cdef int i
    job.lines, job.failed = lines, False
    for i in range(lines.dim):
        sizes[i] = 1 if i == lines.axis else lines.sizes[i]
    begin_layout(&job.others, sizes, lines.dim)
    for i in range(lines.count):
        add_strides(&job.others, sizes, lines.operands[i].strides, lines.dim)
        job.steps[i] = lines.operands[i].strides[lines.axis] if lines.dim else 1
    coalesce(&job.others)
    cdef int64_t count = positions(&job.others, 0), n = lines.operands[0].length
    if count == 0 or n == 0:
        return 0
    if (count * n) >> 56:  # Only a broadcast array is this large; sizes in bytes would overflow.
        raise MemoryError(f"out of memory for {count} lines of {n} elements")
    cdef bint threaded = count * n * lines.cost >= THREADED
    cdef int64_t grain = min(GRAIN // lines.cost, count * n // 4) if threaded else GRAIN, chunks = 1
    shape_batches(&job, grain)
    job.batches_per_run = ceil_div(job.others.sizes[0], job.width)
    job.batches = job.batches_per_chunk = job.batches_per_run * positions(&job.others, 1)
    if not threaded:
        run_chunk(&job, 0)
    else:
        job.batches_per_chunk = max(1, grain // (job.width * n))
        if job.by_column and job.others.sizes[0] < SHARED_ROW and not job.buffer_bytes[0]:
            runs = ceil_div(job.batches_per_chunk, job.batches_per_run)
            job.batches_per_chunk = runs * job.batches_per_run
        if lines.max_chunks:
            job.batches_per_chunk = max(
                job.batches_per_chunk, ceil_div(job.batches, lines.max_chunks)
            )
        chunks = ceil_div(job.batches, job.batches_per_chunk)
        with nogil:
            parallel_for(run_chunk, &job, chunks)
    if job.failed:
        raise MemoryError(f"out of memory for {job.memory} bytes of working space")
    return chunks
