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
from c10.op.cpu.engine.layout cimport (
    Cursor, advance, pad_dims, positions, seek, simplify, swap_dims,
)
from c10.op.cpu.loops.cast cimport convert, finish_streams, move_box, stream
from c10.op.cpu.loops.strips cimport STRIP, with_repeats

cdef enum:
    BOX_DIMS = 3
    TINY = 64  # elements that make one box, whatever their layout
    BOX_ELEMENTS = 4096  # unless no tile is needed
    # All tiles together. Squares need more room; other tiles leave most of L1 to what streams by.
    SQUARE_TILE_BYTES = 32768
    TILE_BYTES = 16384
    # Strided operands are gathered by turns. Short turns keep all their streams from memory going.
    STRIDED_TILE_BYTES = 4096
    SQUARE_SIDE = 64
    LONG_ROW = 48  # elements for which a call of the loop is cheaper than staging them
    # An output this large won't be in the cache when it is next read, so it is not brought there.
    STREAM_BYTES = 20 << 20
    # Times are in picoseconds.
    BYTE_COST = 12
    GATHER_COST = 100
    CHUNK_COST = 2_500_000
    MAX_CHUNKS = 256
    ONE_RUN = -1  # in place of a count of chunks

# How an operand reaches the loop.
cdef enum Route:
    DIRECT
    TILE
    REPEATED  # see Note [Strips]
    STREAMED  # a tile that is put back past the cache

cdef struct Tiling:
    LoopJob* job  # its layout counts boxes, with strides in bytes
    int64_t sizes[BOX_DIMS]
    int64_t extents[BOX_DIMS]  # of a box away from the edges
    int64_t strides[MAX_OPERANDS][BOX_DIMS]
    Route routes[MAX_OPERANDS]
    int tile_offsets[MAX_OPERANDS]
    size_t repeats  # a bit for each REPEATED operand
    int crossing  # the dimension of the box that an input lies along, if that is not 0
    bint by_rows  # whether the loop is called for each row of a box, or for all of it
    int64_t boxes
    int64_t chunks

cdef struct Box:
    int64_t extents[BOX_DIMS]
    int64_t dense[BOX_DIMS]  # the strides of a tile
    int64_t volume

cdef struct Tile:
    char* data
    char* source  # of what it holds
    Box box


# Planning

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


cdef void choose_extents(Tiling* plan, int64_t room) noexcept nogil:
    cdef int64_t most
    cdef int d
    for d in range(BOX_DIMS):
        most = room // min(plan.sizes[plan.crossing], SQUARE_SIDE) if d < plan.crossing else room
        if plan.sizes[d] > most:
            # Whole vectors, so that only the last box has a tail.
            plan.extents[d] = most & -64 or most & -16 or max(most, 1)
        room //= plan.extents[d]


cdef inline bint is_dense(const Tiling* plan, const int64_t* strides) noexcept nogil:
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


cdef inline bint may_stream(const Tiling* plan, int index) noexcept nogil:
    """Not over an input, nor beside one that is gathered, whose loads the stores would hold up."""
    cdef const LoopJob* job = plan.job
    cdef int i
    for i in range(job.layout.operands):
        if i != index and job.operands[i].data == job.operands[index].data:
            return False
        if llabs(plan.strides[i][0]) > 1:
            return False
    return not plan.crossing


cdef inline Route route_by_rows(const Tiling* plan, int i, int64_t numel) noexcept nogil:
    """The operand's route if the loop is called for each row."""
    cdef Operand* operand = &plan.job.operands[i]
    cdef const int64_t* strides = plan.strides[i]
    if strides[0] == 0 and plan.job.takes_strips and operand.access == READ:
        if plan.sizes[0] >= 2 * STRIP or strides[1] == strides[2] == 0:
            return REPEATED
    if strides[0] != 1 or operand.dtype != operand.loop_dtype:
        return TILE
    if operand.access == WRITE and numel * itemsize(operand.dtype) >= STREAM_BYTES:
        if plan.sizes[0] >= 1024 or is_dense(plan, strides):  # so most lines are written whole
            return STREAMED if may_stream(plan, i) else DIRECT
    return DIRECT


cdef void choose_routes(Tiling* plan, int64_t numel) noexcept nogil:
    """Settle the size of a box too, which depends on the tiles that it needs."""
    cdef LoopJob* job = plan.job
    cdef int i, tile_bytes = 0, used = 0
    cdef int64_t room = TILE_BYTES, length
    cdef bint long_rows = plan.sizes[0] >= LONG_ROW
    cdef Route route
    plan.by_rows, plan.repeats = False, 0
    for i in range(job.layout.operands):
        plan.routes[i] = route = route_by_rows(plan, i, numel)
        if route == DIRECT and not long_rows and not is_dense(plan, plan.strides[i]):
            plan.routes[i] = route = TILE
        if route == REPEATED:
            plan.repeats |= 1 << i
            plan.by_rows |= plan.strides[i][1] != 0 or plan.strides[i][2] != 0
        elif route != DIRECT:
            tile_bytes += itemsize(job.operands[i].loop_dtype)
            if long_rows and llabs(plan.strides[i][0]) > 1:
                room = STRIDED_TILE_BYTES
    if numel > TINY and tile_bytes:
        room = (SQUARE_TILE_BYTES if plan.crossing or not job.loop else room) // tile_bytes
        choose_extents(plan, min(room, BOX_ELEMENTS))
    elif numel > TINY:
        # Small enough to share out evenly, and for a costly loop that reads twice to stay in L1.
        choose_extents(plan, BOX_ELEMENTS // 2 if job.cost else max(BOX_ELEMENTS, numel >> 9))

    room = plan.extents[0] * plan.extents[1] * plan.extents[2]
    for i in range(job.layout.operands):
        plan.tile_offsets[i] = used
        if plan.routes[i] == DIRECT:
            plan.by_rows |= not is_dense(plan, plan.strides[i])
        else:
            length = STRIP if plan.routes[i] == REPEATED else room
            used += (length * itemsize(job.operands[i].loop_dtype) + 63) & -64


cdef inline bint is_one_run(const LoopJob* job, int64_t numel) noexcept nogil:
    """Whether one call of the loop does a small job, with every operand where it lies."""
    cdef int i
    if job.loop == NULL or job.layout.dim != 1 or numel > BOX_ELEMENTS // 2:
        return False
    if numel * job.cost >= 2 * CHUNK_COST:
        return False
    for i in range(job.layout.operands):
        if job.operands[i].dtype != job.operands[i].loop_dtype:
            return False
        if job.layout.strides[0][i] != 1 and numel > 1:
            return False
    return True


cdef void make_plan(Tiling* plan, LoopJob* job) noexcept nogil:
    cdef Layout* layout = &job.layout
    cdef int64_t extent, cost = job.cost, numel = positions(layout, 0)
    cdef int i, d
    plan.job, plan.chunks = job, 0
    if numel == 0:
        return
    simplify(layout)
    if is_one_run(job, numel):
        plan.chunks = ONE_RUN
        return
    plan.crossing = turn_to_crossing(layout) if numel > TINY else 0
    pad_dims(layout, BOX_DIMS)
    for d in range(BOX_DIMS):
        plan.sizes[d] = plan.extents[d] = layout.sizes[d]
        for i in range(layout.operands):
            plan.strides[i][d] = layout.strides[d][i]
    choose_routes(plan, numel)

    for d in range(layout.dim):
        extent = plan.extents[d] if d < BOX_DIMS else 1
        layout.sizes[d] = 1 if extent == layout.sizes[d] else (layout.sizes[d] - 1) // extent + 1
        for i in range(layout.operands):
            layout.strides[d][i] *= extent * itemsize(job.operands[i].dtype)
    for i in range(layout.operands):
        if plan.routes[i] != REPEATED:
            cost += BYTE_COST * itemsize(job.operands[i].dtype)
            cost += 0 if 0 <= plan.strides[i][0] <= 1 else GATHER_COST
    cdef double chunks = <double>numel * cost * (1.0 / CHUNK_COST)
    plan.boxes = positions(layout, 0)
    plan.chunks = 1 if chunks < 2 else min(<int64_t>min(chunks, MAX_CHUNKS) & -2, plan.boxes)


# Running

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


cdef void stream_out(
    char* dst, const int64_t* strides, const char* tile, int size, const Box* box
) noexcept nogil:
    cdef int64_t row, plane
    if is_run(box, strides):
        stream(dst, tile, box.volume * size)
        return
    for plane in range(box.extents[2]):
        for row in range(box.extents[1]):
            stream(dst + (plane * strides[2] + row * strides[1]) * size, tile, box.dense[1] * size)
            tile += box.dense[1] * size


cdef inline void put_back(const Tiling* plan, int i, char* at, char* tile, Box* box) noexcept nogil:
    cdef Operand* operand = &plan.job.operands[i]
    if plan.routes[i] == STREAMED:
        stream_out(at, plan.strides[i], tile, itemsize(operand.dtype), box)
    else:
        transfer(at, operand.dtype, plan.strides[i], tile, operand.loop_dtype, box.dense, box)


cdef inline bint covers(const Box* held, const Box* box, const int64_t* strides) noexcept nogil:
    """Whether a tile staged for one box serves another that starts at the same element."""
    if box.volume > held.volume:
        return False
    return is_run(held, strides) and is_run(box, strides) or (
        held.extents[0] == box.extents[0] and held.extents[1] == box.extents[1]
    )


cdef inline void call_loop(const Tiling* plan, char** data, int64_t n, Tile* tiles) noexcept nogil:
    cdef LoopJob* job = plan.job
    cdef char* operands[MAX_OPERANDS]
    cdef Operand* operand
    cdef int i
    if not plan.repeats:
        job.loop(data, n, job.aux)
        return
    for i in range(job.layout.operands):
        operands[i] = data[i]
        if plan.routes[i] == REPEATED:
            operand, operands[i] = &job.operands[i], tiles[i].data
            if tiles[i].source != data[i]:
                tiles[i].source = data[i]
                convert(operands[i], operand.loop_dtype, 1, data[i], operand.dtype, 0, STRIP)
    job.loop(operands, n, with_repeats(job.aux, plan.repeats))


cdef void call_by_rows(Tiling* plan, char** data, Box* box, Tile* tiles) noexcept nogil:
    cdef Operand* operands = plan.job.operands
    cdef char* rows[MAX_OPERANDS]
    cdef int64_t steps[MAX_OPERANDS]
    cdef int64_t* strides
    cdef int64_t plane
    cdef int i, size, count = plan.job.layout.operands
    for plane in range(box.extents[2]):
        for i in range(count):
            if data[i] == tiles[i].data:
                strides, size = box.dense, itemsize(operands[i].loop_dtype)
            else:
                strides, size = plan.strides[i], itemsize(operands[i].dtype)
            rows[i], steps[i] = data[i] + plane * strides[2] * size, strides[1] * size
        for _ in range(box.extents[1]):
            call_loop(plan, rows, box.extents[0], tiles)
            for i in range(count):
                rows[i] += steps[i]


cdef inline void compute_box(Tiling* plan, int64_t* offsets, Box* box, Tile* tiles) noexcept nogil:
    cdef Operand* operands = plan.job.operands
    cdef char* data[MAX_OPERANDS]
    cdef char* at
    cdef int i, count = plan.job.layout.operands
    for i in range(count):
        data[i] = at = operands[i].data + offsets[i]
        if plan.routes[i] == DIRECT or plan.routes[i] == REPEATED:
            continue
        data[i] = tiles[i].data
        if operands[i].access == WRITE:
            continue
        if at != tiles[i].source or not covers(&tiles[i].box, box, plan.strides[i]):
            tiles[i].source, tiles[i].box = at, box[0]
            transfer(
                data[i], operands[i].loop_dtype, box.dense,
                at, operands[i].dtype, plan.strides[i], box,
            )
    if plan.by_rows:
        call_by_rows(plan, data, box, tiles)
    else:
        call_loop(plan, data, box.volume, tiles)
    for i in range(count):
        if operands[i].access != READ and plan.routes[i] != DIRECT:
            put_back(plan, i, operands[i].data + offsets[i], data[i], box)


cdef inline void copy_box(Tiling* plan, int64_t* offsets, Box* box, char* tile) noexcept nogil:
    cdef Operand* operands = plan.job.operands
    cdef char* dst = operands[0].data + offsets[0]
    cdef char* src = operands[1].data + offsets[1]
    cdef int dst_dtype = operands[0].dtype, src_dtype = operands[1].dtype
    if plan.routes[0] == STREAMED and plan.routes[1] == DIRECT and is_run(box, plan.strides[1]):
        put_back(plan, 0, dst, src, box)
    # Written a few bytes at a time, distant rows would evict one another before they were full.
    elif plan.routes[0] == STREAMED or plan.crossing and plan.sizes[0] >= 4 * SQUARE_SIDE:
        transfer(tile, dst_dtype, box.dense, src, src_dtype, plan.strides[1], box)
        put_back(plan, 0, dst, tile, box)
    else:
        transfer(dst, dst_dtype, plan.strides[0], src, src_dtype, plan.strides[1], box)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Tiling* plan = <Tiling*>context
    cdef Layout* layout = &plan.job.layout
    cdef char room[SQUARE_TILE_BYTES + (8 * STRIP + 64) * MAX_OPERANDS]
    cdef char* aligned = <char*>((<size_t>room + 63) & ~<size_t>63)
    cdef Tile tiles[MAX_OPERANDS]
    cdef Cursor cursor
    cdef Box box
    cdef int i, d
    cdef int64_t first = 0, end = plan.boxes
    if plan.chunks > 1:
        first, end = end * chunk // plan.chunks, end * (chunk + 1) // plan.chunks
    for i in range(layout.operands):
        tiles[i].data, tiles[i].source = aligned + plan.tile_offsets[i], NULL
    seek(&cursor, layout, 0, first)
    while True:
        box.volume = 1
        for d in range(BOX_DIMS):
            box.extents[d] = min(plan.extents[d], plan.sizes[d] - cursor.index[d] * plan.extents[d])
            box.dense[d] = box.volume
            box.volume *= box.extents[d]
        if plan.job.loop == NULL:
            copy_box(plan, cursor.offsets, &box, aligned)
        else:
            compute_box(plan, cursor.offsets, &box, tiles)
        first += 1
        if first == end:
            break
        advance(&cursor, layout)
    if STREAMED in plan.routes[:layout.operands]:
        finish_streams()


cdef inline void run_whole(LoopJob* job) noexcept nogil:
    cdef char* data[MAX_OPERANDS]
    cdef int i
    for i in range(job.layout.operands):
        data[i] = job.operands[i].data
    job.loop(data, job.layout.sizes[0], job.aux)


cdef void run_job(LoopJob* job) noexcept:
    cdef Tiling plan
    make_plan(&plan, job)
    if plan.chunks == ONE_RUN:
        run_whole(job)
    elif plan.chunks == 1:
        run_chunk(&plan, 0)
    elif plan.chunks:
        with nogil:
            parallel_for(run_chunk, &plan, plan.chunks)


cdef void run_job_nogil(LoopJob* job) noexcept nogil:
    cdef Tiling plan
    make_plan(&plan, job)
    if plan.chunks == ONE_RUN:
        run_whole(job)
    else:
        parallel_for(run_chunk, &plan, plan.chunks)


cdef void copy_strided(
    void* dst, int dst_dtype, const int64_t* dst_strides,
    const void* src, int src_dtype, const int64_t* src_strides, const int64_t* sizes, int dim,
) noexcept nogil:
    cdef LoopJob job
    begin_job(&job, NULL, NULL, 0, sizes, dim)
    add_operand(&job, WRITE, dst, dst_dtype, dst_dtype, sizes, dst_strides, dim)
    add_operand(&job, READ, src, src_dtype, dst_dtype, sizes, src_strides, dim)
    run_job_nogil(&job)
