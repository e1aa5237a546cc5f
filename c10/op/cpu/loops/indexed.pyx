"""Copies steered by index tensors. See Note [Indexed copies]."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from c10.cpu.pool cimport parallel_for, thread_count
from c10.guts.dtype cimport DType, itemsize
from c10.guts.geometry cimport magnitude
from c10.op.cpu.loops.arithmetic cimport number, real

cdef enum:
    TILE = 256  # offsets worked out at a time
    SHORT = 12  # an axis this short isn't worth a tile of its own
    CHUNK_COST = 8192  # the least work for a thread, in scattered elements

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused position:
    int32_t
    int64_t

# After planning, a job's last three axes are the tiled one, a short one looped over within each
# tile, and the row, along which no index changes. Any of them may have size 1.
cdef struct Plan:
    IndexedCopy* job
    int split  # the axis that chunks divide
    int64_t chunks
    bint by_owner  # chunks divide the indexed tensor's memory instead


cdef inline void copy_words(Rows rows, bint reading, word item) noexcept nogil:
    cdef int i
    if reading:
        for i in range(rows.count):
            memcpy(&item, rows.indexed + rows.offsets[i], sizeof(word))
            memcpy(rows.plain, &item, sizeof(word))
            rows.plain += rows.step
    else:
        for i in range(rows.count):
            memcpy(&item, rows.plain, sizeof(word))
            memcpy(rows.indexed + rows.offsets[i], &item, sizeof(word))
            rows.plain += rows.step


cdef inline void copy_bytes(char* into, const char* source, int64_t count) noexcept nogil:
    """memcpy, without the call for the short rows that are common."""
    if count > 64 or count < 4:
        memcpy(into, source, count)
    elif count >= 32:
        copy_ends(into, source, count, 32)
    elif count >= 16:
        copy_ends(into, source, count, 16)
    elif count >= 8:
        copy_ends(into, source, count, 8)
    else:
        copy_ends(into, source, count, 4)


cdef inline void copy_ends(char* into, const char* source, int64_t count, int end) noexcept nogil:
    memcpy(into, source, end)
    memcpy(into + count - end, source + count - end, end)


cdef inline void copy_strided(
    char* into, int64_t into_step, const char* source, int64_t step, int64_t count, word item
) noexcept nogil:
    cdef int64_t i
    if step == 0 and into_step == sizeof(word):
        item = (<const word*>source)[0]
        for i in range(count):
            (<word*>into)[i] = item
    else:
        for i in range(count):
            (<word*>(into + i * into_step))[0] = (<const word*>(source + i * step))[0]


cdef void copy_rows(Rows rows, bint reading, int size) noexcept nogil:
    cdef bint dense = rows.length == 1 or rows.indexed_step == rows.plain_step == size
    cdef int64_t row_bytes = rows.length * size
    if dense and row_bytes == 4:
        copy_words(rows, reading, <uint32_t>0)
    elif dense and row_bytes == 8:
        copy_words(rows, reading, <uint64_t>0)
    elif dense and row_bytes == 2:
        copy_words(rows, reading, <uint16_t>0)
    elif dense and row_bytes == 1:
        copy_words(rows, reading, <uint8_t>0)
    else:
        copy_long_rows(rows, reading, size, dense)


cdef void copy_long_rows(Rows rows, bint reading, int size, bint dense) noexcept nogil:
    cdef int64_t into_step = rows.plain_step if reading else rows.indexed_step
    cdef int64_t step = rows.indexed_step if reading else rows.plain_step
    cdef char* into
    cdef char* source
    cdef int i
    for i in range(rows.count):
        into, source = rows.indexed + rows.offsets[i], rows.plain + i * rows.step
        if reading:
            into, source = source, into
        if dense:
            copy_bytes(into, source, rows.length * size)
        elif size == 4:
            copy_strided(into, into_step, source, step, rows.length, <uint32_t>0)
        elif size == 8:
            copy_strided(into, into_step, source, step, rows.length, <uint64_t>0)
        elif size == 2:
            copy_strided(into, into_step, source, step, rows.length, <uint16_t>0)
        else:
            copy_strided(into, into_step, source, step, rows.length, <uint8_t>0)


cdef inline number combined(Action action, number a, number b) noexcept nogil:
    if action == ADD:
        return a + b
    if action == MULTIPLY:
        return a * b
    if number in real:
        if b != b:
            return b
    return b if (b > a if action == MAXIMUM else b < a) else a


cdef void combine_rows(Rows rows, Action action, number* into) noexcept nogil:
    cdef const number* source
    cdef int64_t j
    cdef int i
    if action == ADD and rows.length == 1:
        for i in range(rows.count):
            into = <number*>(rows.indexed + rows.offsets[i])
            into[0] += (<const number*>(rows.plain + i * rows.step))[0]
        return
    for i in range(rows.count):
        into = <number*>(rows.indexed + rows.offsets[i])
        source = <const number*>(rows.plain + i * rows.step)
        if action == ADD and rows.indexed_step == rows.plain_step == sizeof(number):
            for j in range(rows.length):
                into[j] += source[j]
            continue
        for j in range(rows.length):
            into[0] = combined(action, into[0], source[0])
            into = <number*>(<char*>into + rows.indexed_step)
            source = <const number*>(<const char*>source + rows.plain_step)


cdef inline void move(Rows rows, Action action, int dtype) noexcept nogil:
    if action == READ or action == WRITE:
        copy_rows(rows, action == READ, itemsize(dtype))
    elif dtype == DType.FLOAT32:
        combine_rows(rows, action, <float*>NULL)
    elif dtype == DType.FLOAT64:
        combine_rows(rows, action, <double*>NULL)
    elif dtype == DType.INT64:
        combine_rows(rows, action, <int64_t*>NULL)
    elif dtype == DType.INT32:
        combine_rows(rows, action, <int32_t*>NULL)
    elif dtype == DType.INT16:
        combine_rows(rows, action, <int16_t*>NULL)
    elif dtype == DType.INT8:
        combine_rows(rows, action, <int8_t*>NULL)
    elif dtype == DType.BOOL and action == ADD:
        combine_rows(rows, MAXIMUM, <uint8_t*>NULL)
    else:
        combine_rows(rows, action, <uint8_t*>NULL)


cdef inline bint add_offsets(
    const Index* index, const position* values, int64_t step, int count, int64_t* offsets
) noexcept nogil:
    """Add one index's term to each offset. False if a value is out of range."""
    cdef int64_t extent = index.extent, least = index.least, stride = index.stride
    cdef int64_t value, outside = 0
    cdef int i
    for i in range(count):
        value = values[i * step]
        outside |= (value - least) | (extent - 1 - value)
        offsets[i] += (value + extent if value < 0 else value) * stride
    return outside >= 0


cdef bint find_offsets(
    IndexedCopy* job, const int64_t* origins, const Axis* axis, int count, int64_t* offsets
) noexcept nogil:
    """Offsets in the indexed tensor for `count` positions along `axis`."""
    cdef int64_t step = axis.steps[INDEXED], offset = 0, value = 0
    cdef const Index* index
    cdef const char* values
    cdef bint inside
    cdef int i, k
    for i in range(count):
        offsets[i] = offset
        offset += step
    for k in range(job.index_count):
        index, step = &job.indices[k], axis.steps[FIRST_INDEX + k]
        values = index.data + origins[FIRST_INDEX + k]
        if index.narrow:
            inside = add_offsets(index, <const int32_t*>values, step // 4, count, offsets)
        elif step == 8:
            inside = add_offsets(index, <const int64_t*>values, 1, count, offsets)
        else:
            inside = add_offsets(index, <const int64_t*>values, step // 8, count, offsets)
        if not inside:
            for i in range(count):
                value = (<const int32_t*>values)[0] if index.narrow else (<const int64_t*>values)[0]
                if not index.least <= value < index.extent:
                    break
                values += step
            job.failed, job.culprit = k, value
            return False
    return True


cdef void move_owned(Plan* plan, Rows rows, int64_t owner) noexcept nogil:
    """Move the rows that start in the stretches of memory that are dealt to `owner`."""
    cdef Rows one = rows
    cdef uint64_t stretch
    cdef int i
    one.count = 1
    for i in range(rows.count):
        stretch = <uint64_t>(rows.indexed + rows.offsets[i]) >> 10
        if (stretch * 0x9e3779b97f4a7c15ULL >> 32) * plan.chunks >> 32 == <uint64_t>owner:
            one.offsets, one.plain = rows.offsets + i, rows.plain + i * rows.step
            move(one, plan.job.action, plan.job.dtype)


cdef inline void advance(
    int64_t* origins, const Axis* axis, int64_t distance, int operands
) noexcept nogil:
    cdef int k
    for k in range(operands):
        origins[k] += distance * axis.steps[k]


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Plan* plan = <Plan*>context
    cdef IndexedCopy* job = plan.job
    cdef int operands = FIRST_INDEX + job.index_count, tiled = job.dim - 3, d
    cdef const Axis* axes = job.axes
    cdef int64_t origins[FIRST_INDEX + MAX_DIMS]
    cdef int64_t sizes[MAX_DIMS + 3]
    cdef int64_t counters[MAX_DIMS + 3]
    cdef int64_t offsets[TILE]
    cdef int64_t size, start, stride
    cdef Rows rows
    for d in range(operands):
        origins[d] = 0
    for d in range(job.dim):
        sizes[d], counters[d] = axes[d].size, 0
    if plan.chunks > 1 and not plan.by_owner:
        size = sizes[plan.split]
        start = size // plan.chunks * chunk + min(chunk, size % plan.chunks)
        sizes[plan.split] = size // plan.chunks + (chunk < size % plan.chunks)
        advance(origins, &axes[plan.split], start, operands)
    rows.offsets, rows.step, rows.length = offsets, axes[tiled].steps[PLAIN], sizes[tiled + 2]
    rows.indexed_step, rows.plain_step = axes[tiled + 2].steps[INDEXED], axes[tiled + 2].steps[PLAIN]
    while True:
        rows.count = <int>min(sizes[tiled] - counters[tiled], TILE)
        if not find_offsets(job, origins, &axes[tiled], rows.count, offsets):
            return
        if job.action != CHECK:
            rows.indexed, rows.plain = job.indexed + origins[INDEXED], job.plain + origins[PLAIN]
            if plan.by_owner:
                move_owned(plan, rows, chunk)
            else:
                move(rows, job.action, job.dtype)
        for d in range(tiled + 1, -1, -1):
            stride = TILE if d == tiled else 1
            if counters[d] + stride < sizes[d]:
                counters[d] += stride
                advance(origins, &axes[d], stride, operands)
                break
            if counters[d]:
                advance(origins, &axes[d], -counters[d], operands)
                counters[d] = 0
        else:
            return


cdef inline bint moves_an_index(const IndexedCopy* job, const Axis* axis) noexcept nogil:
    cdef int k
    for k in range(job.index_count):
        if axis.steps[FIRST_INDEX + k]:
            return True
    return False


cdef inline bint is_free(const IndexedCopy* job, const Axis* axis) noexcept nogil:
    return job.action == READ or job.action == CHECK or axis.steps[INDEXED] != 0 or axis.size == 1


cdef inline void copy_axis(const IndexedCopy* job, Axis* into, const Axis* axis) noexcept nogil:
    cdef int k
    into.size = axis.size
    for k in range(FIRST_INDEX + job.index_count):
        into.steps[k] = axis.steps[k]


cdef inline void swap_axes(IndexedCopy* job, int first, int second) noexcept nogil:
    cdef Axis spare
    copy_axis(job, &spare, &job.axes[first])
    copy_axis(job, &job.axes[first], &job.axes[second])
    copy_axis(job, &job.axes[second], &spare)


cdef inline void append_unit_axis(IndexedCopy* job) noexcept nogil:
    cdef int k
    job.axes[job.dim].size = 1
    for k in range(FIRST_INDEX + job.index_count):
        job.axes[job.dim].steps[k] = 0
    job.dim += 1


cdef void merge_axes(IndexedCopy* job) noexcept nogil:
    """Drop axes of size 1, and join neighbours that every operand walks as one."""
    cdef Axis* axis
    cdef Axis* last
    cdef int kept = 0, d, k
    for d in range(job.dim):
        axis = &job.axes[d]
        if axis.size == 1:
            continue
        if kept:
            last = &job.axes[kept - 1]
            for k in range(FIRST_INDEX + job.index_count):
                if last.steps[k] != axis.size * axis.steps[k]:
                    break
            else:
                axis.size *= last.size
                kept -= 1
        if kept != d:
            copy_axis(job, &job.axes[kept], axis)
        kept += 1
    job.dim = kept


cdef void arrange_axes(IndexedCopy* job) noexcept nogil:
    """Bring the axes into the form that Plan describes."""
    merge_axes(job)
    if job.dim == 0 or moves_an_index(job, &job.axes[job.dim - 1]) or (
        not is_free(job, &job.axes[job.dim - 1])
    ):
        append_unit_axis(job)
    cdef int row = job.dim - 1, inner = job.dim - 2
    cdef Axis* axes = job.axes
    if inner < 0:
        append_unit_axis(job)
        swap_axes(job, 0, 1)
        row, inner = 1, 0
    # Tiling the next axis out visits the two in another order.
    elif (
        inner > 0
        and axes[inner].size < min(SHORT, axes[inner - 1].size)
        and (is_free(job, &axes[inner]) or is_free(job, &axes[inner - 1]))
    ):
        return
    append_unit_axis(job)
    swap_axes(job, row, row + 1)


cdef int64_t cost(const IndexedCopy* job) noexcept nogil:
    """The work, in scattered elements. A dense row moves 32 bytes for the price of one."""
    cdef int64_t elements = 1
    cdef int d
    for d in range(job.dim):
        elements *= job.axes[d].size
    cdef const Axis* row = &job.axes[job.dim - 1]
    cdef int size = itemsize(job.dtype)
    if job.dim and row.steps[INDEXED] == size and not moves_an_index(job, row):
        return elements // row.size + elements // (32 // size)
    return elements


cdef bint is_long(const IndexedCopy* job) noexcept nogil:
    cdef int64_t elements = 1
    cdef int d
    for d in range(job.dim):
        elements *= job.axes[d].size
    return elements >= CHUNK_COST


cdef void divide(Plan* plan, int64_t wanted) noexcept nogil:
    """Share the work out along the outermost free axis that is long enough, else the longest."""
    cdef IndexedCopy* job = plan.job
    cdef int64_t pieces
    cdef int d
    for d in range(job.dim):
        if is_free(job, &job.axes[d]) and plan.chunks < min(wanted, 8):
            # Threads that write close together would fight over cache lines.
            pieces = magnitude(job.axes[d].steps[PLAIN if job.action == READ else INDEXED])
            pieces = job.axes[d].size // (1 if job.action == CHECK else 1 + 1023 // max(pieces, 1))
            if min(pieces, wanted) > plan.chunks:
                plan.split, plan.chunks = d, min(pieces, wanted)
    # Otherwise every thread reads all the indices and writes only the rows that it owns. Each
    # element still gets its writes in order, so here the chunks may follow the thread count.
    if plan.chunks == 1 and job.axes[job.dim - 1].size >= 16 and thread_count() > 1:
        plan.by_owner, plan.chunks = True, min(wanted, min(thread_count(), 8))


cdef bint run(IndexedCopy* job) noexcept nogil:
    cdef Plan plan
    plan.job, plan.chunks, plan.by_owner = job, 1, False
    job.failed = -1
    cdef int64_t wanted = min(cost(job) // CHUNK_COST, 64)
    if wanted > 1:
        divide(&plan, wanted)
    if plan.chunks > 1:
        parallel_for(run_chunk, &plan, plan.chunks)
    else:
        run_chunk(&plan, 0)
    return job.failed < 0


cdef bint check_indices(IndexedCopy* job) noexcept nogil:
    """Visit each index by itself, skipping the axes along which it is broadcast."""
    cdef IndexedCopy check
    cdef Axis* axis
    cdef int d, k
    check.action, check.dtype, check.index_count = CHECK, job.dtype, 1
    for k in range(job.index_count):
        check.indices[0], check.dim = job.indices[k], 0
        for d in range(job.dim):
            if job.axes[d].steps[FIRST_INDEX + k]:
                axis = &check.axes[check.dim]
                axis.size, axis.steps[PLAIN], axis.steps[INDEXED] = job.axes[d].size, 0, 0
                axis.steps[FIRST_INDEX] = job.axes[d].steps[FIRST_INDEX + k]
                check.dim += 1
        arrange_axes(&check)
        if not run(&check):
            job.failed, job.culprit = k, check.culprit
            return False
    return True


cdef bint copy_indexed(IndexedCopy* job) noexcept nogil:
    if job.action == CHECK:
        return check_indices(job)
    arrange_axes(job)
    # A tile's offsets are all found before it is moved, so one tile needs no separate check.
    cdef bint one_tile = job.dim == 3 and job.axes[0].size <= TILE and job.axes[1].size == 1
    if job.action != READ and (is_long(job) or not one_tile) and not check_indices(job):
        return False
    return run(job)
