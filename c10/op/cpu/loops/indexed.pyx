"""Gathers and scatters by index tensors. See Note [Indexed copies]."""

from libc.stdint cimport int32_t, int64_t, uint64_t

from c10.cpu.pool cimport parallel_for, thread_count
from c10.guts.dtype cimport FLOAT32, itemsize
from c10.guts.geometry cimport magnitude
from c10.op.cpu.loops.moves cimport move
from c10.op.cpu.loops.picks cimport PickRun, is_direct, move_directly
from c10.op.cpu.loops.taps cimport resample_columns, resample_rows

cdef enum:
    TILE = 256  # offsets worked out at a time
    LONG_TILE = 1 << 24  # the tile's length when no offsets are stored
    SHORT = 12  # an axis this short isn't worth a tile of its own
    CHUNK_COST = 8192  # the least work for a thread, in scattered elements

ctypedef fused position:
    int32_t
    int64_t

# After planning, a job's last three axes are the tiled one, a short one looped over within each
# tile, and the row, along which no index changes. Any of them may have size 1.
cdef struct IndexedTiling:
    IndexedCopy* job
    int split  # the axis that chunks divide
    int64_t chunks
    bint direct  # one int64 index picks single elements, so no offsets are listed
    bint by_owner  # chunks divide the indexed tensor's memory instead


cdef void move_rows(const Rows* rows, Action action, int dtype) noexcept nogil:
    move(rows, action, dtype)


cdef LineLoop resample_loop(int dtype, bint columns) noexcept nogil:
    if dtype == FLOAT32:
        return <LineLoop>resample_columns[float] if columns else <LineLoop>resample_rows[float]
    return <LineLoop>resample_columns[double] if columns else <LineLoop>resample_rows[double]


cdef inline bint add_offsets(
    const Index* index, const position* values, int64_t step, int count, int64_t* offsets
) noexcept nogil:
    """Add one index's term to each offset. False if a value is out of range.

    With no `offsets`, only check.
    """
    cdef int64_t extent = index.extent, least = index.least, stride = index.stride
    cdef int64_t value, outside = 0
    cdef int i
    for i in range(count):
        value = values[i * step]
        outside |= (value - least) | (extent - 1 - value)
        if offsets != NULL:
            offsets[i] += (value + extent if value < 0 else value) * stride
    return outside >= 0


cdef bint find_offsets(
    IndexedCopy* job, const int64_t* origins, const CopyAxis* axis, int count, int64_t* offsets
) noexcept nogil:
    """Offsets in the indexed tensor for `count` positions along `axis`."""
    cdef int64_t step = axis.steps[INDEXED], offset = 0, value = 0
    cdef const Index* index
    cdef const char* values
    cdef bint inside
    cdef int i, k, _
    for i in range(0 if offsets == NULL else count):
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
            for _ in range(count):
                value = (<const int32_t*>values)[0] if index.narrow else (<const int64_t*>values)[0]
                if not index.least <= value < index.extent:
                    break
                values += step
            job.failed, job.culprit = k, value
            return False
    return True


cdef void move_owned(IndexedTiling* tiling, const Rows* rows, int64_t owner) noexcept nogil:
    """Move the rows that start in the 1 KB blocks of memory that hash to thread `owner`."""
    cdef Rows one = rows[0]
    cdef uint64_t stretch
    cdef int i
    one.count = 1
    for i in range(rows.count):
        stretch = <uint64_t>(rows.indexed + rows.offsets[i]) >> 10
        if (stretch * 0x9e3779b97f4a7c15ULL >> 32) * tiling.chunks >> 32 == <uint64_t>owner:
            one.offsets, one.plain = rows.offsets + i, rows.plain + i * rows.step
            move_rows(&one, tiling.job.action, tiling.job.dtype)


cdef inline void advance(
    int64_t* origins, const CopyAxis* axis, int64_t distance, int operands
) noexcept nogil:
    cdef int k
    for k in range(operands):
        origins[k] += distance * axis.steps[k]


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef IndexedTiling* tiling = <IndexedTiling*>context
    cdef IndexedCopy* job = tiling.job
    cdef int operands = FIRST_INDEX + job.index_count, tiled = job.dim - 3, d
    cdef const CopyAxis* axes = job.axes
    cdef int64_t origins[FIRST_INDEX + MAX_DIMS]
    cdef int64_t sizes[MAX_DIMS + 3]
    cdef int64_t counters[MAX_DIMS + 3]
    cdef int64_t offsets[TILE]
    cdef int64_t size, start, stride
    cdef Rows rows
    cdef PickRun run
    cdef bint listless = tiling.direct or job.action == Action.CHECK
    cdef int64_t tile = LONG_TILE if listless and axes[tiled + 1].size == 1 else TILE
    for d in range(operands):
        origins[d] = 0
    for d in range(job.dim):
        sizes[d], counters[d] = axes[d].size, 0
    if tiling.chunks > 1 and not tiling.by_owner:
        size = sizes[tiling.split]
        start = size // tiling.chunks * chunk + min(chunk, size % tiling.chunks)
        sizes[tiling.split] = size // tiling.chunks + (chunk < size % tiling.chunks)
        advance(origins, &axes[tiling.split], start, operands)
    run.lines, run.across = 1, axes
    if tiling.direct and tiled and sizes[tiled] <= tile and sizes[tiled + 1] == 1:
        run.lines, run.across, sizes[tiled - 1] = sizes[tiled - 1], &axes[tiled - 1], 1
    rows.offsets = NULL if listless else offsets
    rows.step, rows.length = axes[tiled].steps[PLAIN], sizes[tiled + 2]
    rows.indexed_step = axes[tiled + 2].steps[INDEXED]
    rows.plain_step = axes[tiled + 2].steps[PLAIN]
    while True:
        rows.count = <int>min(sizes[tiled] - counters[tiled], tile)
        rows.indexed, rows.plain = job.indexed + origins[INDEXED], job.plain + origins[PLAIN]
        if tiling.direct:
            run.indexed, run.plain, run.count = rows.indexed, rows.plain, rows.count
            run.values = job.indices[0].data + origins[FIRST_INDEX]
            if not move_directly(job, &run, &axes[tiled]):
                return
        elif not find_offsets(job, origins, &axes[tiled], rows.count, <int64_t*>rows.offsets):
            return
        elif tiling.by_owner:
            move_owned(tiling, &rows, chunk)
        elif not listless:
            move_rows(&rows, job.action, job.dtype)
        for d in range(tiled + 1, -1, -1):
            stride = tile if d == tiled else 1
            if counters[d] + stride < sizes[d]:
                counters[d] += stride
                advance(origins, &axes[d], stride, operands)
                break
            if counters[d]:
                advance(origins, &axes[d], -counters[d], operands)
                counters[d] = 0
        else:
            return


cdef inline bint moves_an_index(const IndexedCopy* job, const CopyAxis* axis) noexcept nogil:
    cdef int k
    for k in range(job.index_count):
        if axis.steps[FIRST_INDEX + k]:
            return True
    return False


cdef inline bint is_free(const IndexedCopy* job, const CopyAxis* axis) noexcept nogil:
    if job.action == Action.READ or job.action == Action.CHECK:
        return True
    return axis.steps[INDEXED] != 0 or axis.size == 1


cdef inline void copy_axis(
    const IndexedCopy* job, CopyAxis* into, const CopyAxis* axis
) noexcept nogil:
    cdef int k
    into.size = axis.size
    for k in range(FIRST_INDEX + job.index_count):
        into.steps[k] = axis.steps[k]


cdef inline void swap_axes(IndexedCopy* job, int first, int second) noexcept nogil:
    cdef CopyAxis spare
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
    cdef CopyAxis* axis
    cdef CopyAxis* last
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
    """Bring the axes into the form that IndexedTiling describes."""
    merge_axes(job)
    if job.dim == 0 or moves_an_index(job, &job.axes[job.dim - 1]) or (
        not is_free(job, &job.axes[job.dim - 1])
    ):
        append_unit_axis(job)
    cdef int row = job.dim - 1, inner = job.dim - 2
    cdef CopyAxis* axes = job.axes
    if inner < 0:
        append_unit_axis(job)
        swap_axes(job, 0, 1)
        row, inner = 1, 0
    # Tile the next axis out if this one is short. That changes the order of writes, so one of the
    # two must be free.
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
    if job.action == Action.CHECK:
        return elements // 4
    cdef const CopyAxis* row = &job.axes[job.dim - 1]
    cdef int size = itemsize(job.dtype)
    if row.steps[INDEXED] == size and not moves_an_index(job, row):
        return elements // row.size + elements // (32 // size)
    return elements


cdef bint is_long(const IndexedCopy* job) noexcept nogil:
    cdef int64_t elements = 1
    cdef int d
    for d in range(job.dim):
        elements *= job.axes[d].size
    return elements >= CHUNK_COST


cdef void divide(IndexedTiling* tiling, int64_t wanted) noexcept nogil:
    """Share the work out along the outermost free axis that is long enough, else the longest."""
    cdef IndexedCopy* job = tiling.job
    cdef int64_t pieces
    cdef int d
    # Rows stay whole if there are enough of them to go round.
    for d in range(job.dim - (job.axes[job.dim - 3].size >= 64)):
        if is_free(job, &job.axes[d]) and tiling.chunks < min(wanted, 8):
            # Threads that write close together would falsely share cache lines.
            pieces = magnitude(job.axes[d].steps[PLAIN if job.action == Action.READ else INDEXED])
            pieces = job.axes[d].size // (1 + 1023 // pieces if pieces else 1)
            if min(pieces, wanted) > tiling.chunks:
                tiling.split, tiling.chunks = d, min(pieces, wanted)
    # Otherwise every thread reads all the indices and writes only the rows that it owns. Each
    # element still gets its writes in order, so here the chunks may follow the thread count.
    if tiling.chunks == 1 < wanted and job.axes[job.dim - 1].size >= 128 and thread_count() > 1:
        tiling.by_owner, tiling.chunks = True, min(wanted, min(thread_count(), 8))


cdef bint execute(IndexedCopy* job) noexcept nogil:
    cdef IndexedTiling tiling
    tiling.job, tiling.chunks, tiling.by_owner = job, 1, False
    tiling.direct, job.failed = is_direct(job), -1
    if is_long(job):
        divide(&tiling, min(cost(job) // CHUNK_COST, 64))
    if tiling.chunks > 1:
        parallel_for(run_chunk, &tiling, tiling.chunks)
    else:
        run_chunk(&tiling, 0)
    return job.failed < 0


cdef bint check_indices(IndexedCopy* job) noexcept nogil:
    """Check each index tensor's range, skipping the axes along which it is broadcast."""
    cdef IndexedCopy check
    cdef CopyAxis* axis
    cdef int d, k
    check.indexed = check.plain = job.indexed
    check.action, check.dtype, check.index_count = Action.CHECK, job.dtype, 1
    for k in range(job.index_count):
        check.indices[0], check.dim = job.indices[k], 0
        for d in range(job.dim):
            if job.axes[d].steps[FIRST_INDEX + k]:
                axis = &check.axes[check.dim]
                axis.size, axis.steps[PLAIN], axis.steps[INDEXED] = job.axes[d].size, 0, 0
                axis.steps[FIRST_INDEX] = job.axes[d].steps[FIRST_INDEX + k]
                check.dim += 1
        arrange_axes(&check)
        if not execute(&check):
            job.failed, job.culprit = k, check.culprit
            return False
    return True


cdef bint copy_indexed(IndexedCopy* job) noexcept nogil:
    arrange_axes(job)
    return (job.action == Action.READ or check_indices(job)) and execute(job)
