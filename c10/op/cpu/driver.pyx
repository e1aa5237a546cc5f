"""Runs a pointwise inner loop over operands of any layout and dtype.

Note [Boxes]
Inner loops know only dense runs of one dtype. So the job's shape is cut into boxes of up to three
dimensions that fit the cache, and an operand that the loop can't use where it lies is staged: its
part of the box is gathered, broadcast or converted into a dense tile, and an output's is put back.

A box normally takes the innermost dimensions whole for as long as they fit, so the loop sees long
runs even in an (N, 3) tensor. If an input lies across the output, the box is about square in the
two directions, and whole cache lines of both are used. A tile is kept until its source changes,
which makes scalars and broadcast rows nearly free.
"""

from libc.stdlib cimport llabs

from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport itemsize
from c10.op.cpu.layout cimport Cursor, advance, pad_dims, positions, seek, simplify, swap_dims
from c10.op.cpu.loops.cast cimport convert, move_box

cdef enum:
    BOX_DIMS = 3
    BOX_ELEMENTS = 4096
    # All tiles together. Squares need more room; other tiles leave most of L1 to what streams by.
    SQUARE_TILE_BYTES = 32768
    TILE_BYTES = 12288
    SQUARE_SIDE = 64
    LONG_ROW = 48  # elements for which a call of the loop is cheaper than staging them
    # Times are in picoseconds.
    BYTE_COST = 12
    STAGING_COST = 100
    CHUNK_COST = 2_500_000
    MAX_CHUNKS = 256

cdef struct Plan:
    Job* job  # its layout counts boxes, with strides in bytes
    int64_t sizes[BOX_DIMS]
    int64_t extents[BOX_DIMS]  # of a box away from the edges
    int64_t strides[MAX_OPERANDS][BOX_DIMS]
    int tile_offsets[MAX_OPERANDS]  # -1 for an operand that is not staged
    bint by_rows  # whether the loop is called for each row of a box, or for all of it
    bint relays  # whether a copy goes through a tile
    int64_t boxes
    int64_t chunks

cdef struct Box:
    int64_t extents[BOX_DIMS]
    int64_t dense[BOX_DIMS]  # the strides of a tile
    int64_t volume


cdef inline int64_t ceil_div(int64_t a, int64_t b) noexcept nogil:
    return (a - 1) // b + 1


cdef int turn_to_crossing(Layout* layout) noexcept nogil:
    """If an operand's shortest step isn't along dimension 0, bring it into the box; else 0."""
    cdef int i, d, shortest, place
    for i in range(1, layout.operands):
        shortest = 0
        for d in range(1, layout.dim):
            if 0 < llabs(layout.strides[d][i]) < llabs(layout.strides[shortest][i]):
                shortest = d
        if shortest:
            place = min(shortest, 1 if layout.sizes[0] >= LONG_ROW else 2)
            for d in range(shortest, place, -1):
                swap_dims(layout, d, d - 1)
            return place
    return 0


cdef void choose_extents(Plan* plan, int64_t room, int crossing) noexcept nogil:
    cdef int64_t most
    cdef int d
    for d in range(BOX_DIMS):
        most = room // min(plan.sizes[crossing], SQUARE_SIDE) if d < crossing else room
        if plan.sizes[d] <= most:
            plan.extents[d] = plan.sizes[d]
        else:
            # Whole vectors, so that only the last box has a tail.
            plan.extents[d] = most & -64 or most & -16 or max(most, 1)
        room //= plan.extents[d]


cdef inline bint is_dense(const Plan* plan, const int64_t* strides) noexcept nogil:
    """Whether each box is one run of memory under these strides."""
    cdef int64_t run = 1
    cdef bint whole = True
    cdef int d
    for d in range(BOX_DIMS):
        if plan.extents[d] > 1 and not (whole and strides[d] == run):
            return False
        whole = whole and plan.extents[d] == plan.sizes[d]
        run *= plan.extents[d]
    return True


cdef inline bint has_ready_rows(const Plan* plan, int i) noexcept nogil:
    cdef Operand* operand = &plan.job.operands[i]
    return operand.dtype == operand.loop_dtype and plan.strides[i][0] == 1


cdef void make_plan(Plan* plan, Job* job) noexcept nogil:
    cdef Layout* layout = &job.layout
    cdef int i, d, crossing = 0, tile_bytes = 0, used = 0
    cdef int64_t room, cost = job.cost, numel = positions(layout, 0)
    cdef double total
    cdef bint staged
    if numel == 0:
        plan.chunks = 0
        return
    simplify(layout)
    if numel > SQUARE_SIDE:
        crossing = turn_to_crossing(layout)
    pad_dims(layout, BOX_DIMS)
    plan.job, plan.by_rows = job, False
    for d in range(BOX_DIMS):
        plan.sizes[d] = plan.extents[d] = layout.sizes[d]
        for i in range(layout.operands):
            plan.strides[i][d] = layout.strides[d][i]

    for i in range(layout.operands):
        if not has_ready_rows(plan, i) or plan.sizes[0] < LONG_ROW:
            tile_bytes += itemsize(job.operands[i].loop_dtype)
            cost += STAGING_COST * (plan.strides[i][0] != 1 and plan.strides[i][0] != 0)
        cost += BYTE_COST * itemsize(job.operands[i].dtype)
    if numel > SQUARE_SIDE:
        room = (SQUARE_TILE_BYTES if crossing else TILE_BYTES) // max(tile_bytes, 1)
        choose_extents(plan, min(room, BOX_ELEMENTS), crossing)

    # Written a few bytes at a time, distant rows would evict one another before they were full.
    plan.relays = crossing and plan.sizes[0] >= 4 * SQUARE_SIDE
    if plan.sizes[0] >= LONG_ROW:
        for i in range(layout.operands):
            if has_ready_rows(plan, i) and not is_dense(plan, plan.strides[i]):
                plan.by_rows = True
    room = plan.extents[0] * plan.extents[1] * plan.extents[2]
    for i in range(layout.operands):
        staged = job.operands[i].dtype != job.operands[i].loop_dtype or not (
            plan.strides[i][0] == 1 if plan.by_rows else is_dense(plan, plan.strides[i])
        )
        plan.tile_offsets[i] = used if staged else -1
        if staged:
            used += (room * itemsize(job.operands[i].loop_dtype) + 63) & -64

    for d in range(layout.dim):
        room = plan.extents[d] if d < BOX_DIMS else 1
        layout.sizes[d] = 1 if room == layout.sizes[d] else ceil_div(layout.sizes[d], room)
        for i in range(layout.operands):
            layout.strides[d][i] *= room * itemsize(job.operands[i].dtype)
    plan.boxes = positions(layout, 0)
    total = <double>numel * cost * (1.0 / CHUNK_COST)
    plan.chunks = 1 if total < 2 else min(<int64_t>min(total, MAX_CHUNKS) & -2, plan.boxes)


cdef inline bint is_run(const Box* box, const int64_t* strides) noexcept nogil:
    """Whether the box's elements lie evenly spaced."""
    return (box.extents[1] == 1 or strides[1] == strides[0] * box.dense[1]) and (
        box.extents[2] == 1 or strides[2] == strides[0] * box.dense[2]
    )


cdef void transfer(
    char* dst, int dst_dtype, const int64_t* dst_strides,
    const char* src, int src_dtype, const int64_t* src_strides, const Box* box,
) noexcept nogil:
    cdef int64_t between[BOX_ELEMENTS]
    cdef int64_t row, plane
    if is_run(box, dst_strides) and is_run(box, src_strides):
        convert(dst, dst_dtype, dst_strides[0], src, src_dtype, src_strides[0], box.volume)
    elif dst_dtype == src_dtype:
        move_box(dst, dst_strides, src, src_strides, box.extents, itemsize(dst_dtype))
    elif box.extents[0] >= LONG_ROW and llabs(dst_strides[0]) <= 4 and llabs(src_strides[0]) <= 4:
        for plane in range(box.extents[2]):
            for row in range(box.extents[1]):
                convert(
                    dst + (plane * dst_strides[2] + row * dst_strides[1]) * itemsize(dst_dtype),
                    dst_dtype, dst_strides[0],
                    src + (plane * src_strides[2] + row * src_strides[1]) * itemsize(src_dtype),
                    src_dtype, src_strides[0], box.extents[0],
                )
    elif is_run(box, dst_strides):
        move_box(between, box.dense, src, src_strides, box.extents, itemsize(src_dtype))
        convert(dst, dst_dtype, dst_strides[0], between, src_dtype, 1, box.volume)
    else:
        transfer(<char*>between, dst_dtype, box.dense, src, src_dtype, src_strides, box)
        move_box(dst, dst_strides, between, box.dense, box.extents, itemsize(dst_dtype))


cdef inline void run_rows(Plan* plan, Box* box, char** data) noexcept nogil:
    cdef Job* job = plan.job
    cdef char* rows[MAX_OPERANDS]
    cdef int64_t steps[MAX_OPERANDS]
    cdef const int64_t* strides
    cdef int64_t plane
    cdef int i, size, count = job.layout.operands
    for plane in range(box.extents[2]):
        for i in range(count):
            strides = &plan.strides[i][0] if plan.tile_offsets[i] < 0 else &box.dense[0]
            size = itemsize(job.operands[i].loop_dtype)
            rows[i], steps[i] = data[i] + plane * strides[2] * size, strides[1] * size
        for _ in range(box.extents[1]):
            job.loop(rows, box.extents[0], job.aux)
            for i in range(count):
                rows[i] += steps[i]


cdef inline bint covers(const Box* held, const Box* box, const int64_t* strides) noexcept nogil:
    """Whether a tile staged for one box serves another that starts at the same element."""
    if box.volume > held.volume:
        return False
    return is_run(held, strides) and is_run(box, strides) or (
        held.extents[0] == box.extents[0] and held.extents[1] == box.extents[1]
    )


cdef inline void copy_box(Plan* plan, const Cursor* cursor, Box* box, char* tile) noexcept nogil:
    cdef Operand* to = &plan.job.operands[0]
    cdef Operand* source = &plan.job.operands[1]
    cdef char* at = source.data + cursor.offsets[1]
    cdef int64_t* strides = plan.strides[1]
    if plan.relays:
        transfer(tile, source.dtype, box.dense, at, source.dtype, strides, box)
        at, strides = tile, box.dense
    transfer(to.data + cursor.offsets[0], to.dtype, plan.strides[0], at, source.dtype, strides, box)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Plan* plan = <Plan*>context
    cdef Job* job = plan.job
    cdef int i, d, count = job.layout.operands
    cdef char room[SQUARE_TILE_BYTES + 64 * (MAX_OPERANDS + 1)]
    cdef char* tiles = <char*>((<size_t>room + 63) & ~<size_t>63)
    cdef char* data[MAX_OPERANDS]
    cdef char* sources[MAX_OPERANDS]  # of what each tile holds
    cdef Box held[MAX_OPERANDS]
    cdef char* at
    cdef Operand* operand
    cdef Cursor cursor
    cdef Box box
    cdef int64_t first = 0, end = plan.boxes
    if plan.chunks > 1:
        first, end = end * chunk // plan.chunks, end * (chunk + 1) // plan.chunks
    for i in range(count):
        sources[i] = NULL
    seek(&cursor, &job.layout, 0, first)
    for _ in range(first, end):
        box.volume = 1
        for d in range(BOX_DIMS):
            box.extents[d] = min(plan.extents[d], plan.sizes[d] - cursor.index[d] * plan.extents[d])
            box.dense[d] = box.volume
            box.volume *= box.extents[d]
        if job.loop == NULL:
            copy_box(plan, &cursor, &box, tiles)
            advance(&cursor, &job.layout)
            continue

        for i in range(count):
            operand = &job.operands[i]
            data[i] = at = operand.data + cursor.offsets[i]
            if plan.tile_offsets[i] < 0:
                continue
            data[i] = tiles + plan.tile_offsets[i]
            if operand.access != WRITE and not (
                at == sources[i] and covers(&held[i], &box, plan.strides[i])
            ):
                transfer(
                    data[i], operand.loop_dtype, box.dense, at, operand.dtype, plan.strides[i], &box
                )
                sources[i], held[i] = at, box
        if plan.by_rows:
            run_rows(plan, &box, data)
        else:
            job.loop(data, box.volume, job.aux)
        for i in range(count):
            operand = &job.operands[i]
            if operand.access != READ and plan.tile_offsets[i] >= 0:
                transfer(
                    operand.data + cursor.offsets[i], operand.dtype, plan.strides[i],
                    data[i], operand.loop_dtype, box.dense, &box,
                )
        advance(&cursor, &job.layout)


cdef void run_job(Job* job) noexcept:
    cdef Plan plan
    make_plan(&plan, job)
    if plan.chunks == 1:
        run_chunk(&plan, 0)
    elif plan.chunks:
        with nogil:
            parallel_for(run_chunk, &plan, plan.chunks)


cdef void run_job_nogil(Job* job) noexcept nogil:
    cdef Plan plan
    make_plan(&plan, job)
    parallel_for(run_chunk, &plan, plan.chunks)


cdef void copy_strided(
    void* dst, int dst_dtype, const int64_t* dst_strides,
    const void* src, int src_dtype, const int64_t* src_strides, const int64_t* sizes, int dim,
) noexcept nogil:
    cdef Job job
    begin_job(&job, NULL, NULL, 0, sizes, dim)
    add_operand(&job, WRITE, dst, dst_dtype, dst_dtype, sizes, dst_strides, dim)
    add_operand(&job, READ, src, src_dtype, dst_dtype, sizes, src_strides, dim)
    run_job_nogil(&job)
