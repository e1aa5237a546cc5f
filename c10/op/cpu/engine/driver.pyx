"""Runs a pointwise inner loop over operands of any layout and dtype.

Note [Boxes]
Inner loops handle only dense runs of one dtype. So the job's shape is cut into boxes of up to three
dimensions that fit the cache. An operand that the loop can't use in place is staged: its part of
the box is gathered, broadcast or converted into a dense tile, and an output's tile is written back.

A box normally takes the innermost dimensions whole for as long as they fit, so the loop sees long
runs even in an (N, 3) tensor. If an input is transposed relative to the output, the box is about
square in those two dimensions, so that whole cache lines of both are used. A tile is kept until its
source changes, which makes scalars and broadcast rows nearly free.
"""

from libc.stdlib cimport llabs

from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport Element, itemsize
from c10.op.cpu.engine.layout cimport (
    Cursor, advance, pad_dims, positions, seek, simplify, swap_dims,
)
from c10.op.cpu.loops.cast cimport convert, finish_streams, move_box, stream
from c10.op.cpu.loops.strips cimport STRIP, with_repeats

cdef enum:
    BOX_DIMS = 3
    TINY = 64  # elements that make one box, whatever their layout
    BOX_ELEMENTS = 4096  # the most in a box that needs tiles
    # Bytes for all tiles together. Square boxes need more; other boxes leave most of L1 to the
    # operands that are used in place.
    SQUARE_TILE_BYTES = 32768
    TILE_BYTES = 16384
    # Strided operands are gathered in turn, and small tiles keep all their prefetch streams alive.
    STRIDED_TILE_BYTES = 4096
    SQUARE_SIDE = 64
    LONG_ROW = 48  # elements for which a call of the loop is cheaper than staging them
    # An output this large would be evicted before it is read, so its stores bypass the cache.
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
    STREAMED  # a tile that is written back with non-temporal stores

cdef struct Tiling:
    LoopJob* job  # whose layout is rewritten to count boxes, with strides in bytes
    int64_t sizes[BOX_DIMS]
    int64_t extents[BOX_DIMS]  # of a box away from the edges
    int64_t strides[MAX_OPERANDS][BOX_DIMS]
    Route routes[MAX_OPERANDS]
    int tile_offsets[MAX_OPERANDS]
    size_t repeats  # a bit for each REPEATED operand
    int crossing  # the innermost dimension of a transposed input, or 0 if there is none
    bint by_rows  # whether the loop is called for each row of a box, or for all of it
    int64_t boxes
    int64_t chunks

cdef struct Box:
    int64_t extents[BOX_DIMS]
    int64_t dense[BOX_DIMS]  # the strides of a tile
    int64_t volume

cdef struct BoxTile:
    char* data
    char* source  # the address that the tile was last filled from
    Box box


# Planning

cdef int turn_to_crossing(Layout* layout) noexcept nogil:
    """Move a transposed operand's innermost dimension into the box. Returns its place, or 0."""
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


cdef void choose_extents(Tiling* tiling, int64_t room) noexcept nogil:
    cdef int64_t most, side = min(tiling.sizes[tiling.crossing], SQUARE_SIDE)
    cdef int d
    for d in range(BOX_DIMS):
        most = room // side if d < tiling.crossing else room
        if tiling.sizes[d] > most:
            # Whole vectors, so that only the last box has a tail.
            tiling.extents[d] = most & -64 or most & -16 or max(most, 1)
        room //= tiling.extents[d]


cdef inline bint is_dense(const Tiling* tiling, const int64_t* strides) noexcept nogil:
    """Whether each box is one run of memory under these strides."""
    cdef int64_t run = 1
    cdef bint whole = True
    cdef int d
    for d in range(BOX_DIMS):
        if tiling.extents[d] > 1 and not (whole and strides[d] == run):
            return False
        whole = whole and tiling.extents[d] == tiling.sizes[d]
        run *= tiling.extents[d]
    return True


cdef inline bint may_stream(const Tiling* tiling, int index) noexcept nogil:
    """Whether an output may use non-temporal stores: not in place, nor beside strided loads."""
    cdef const LoopJob* job = tiling.job
    cdef int i
    for i in range(job.layout.operands):
        if i != index and job.operands[i].data == job.operands[index].data:
            return False
        if llabs(tiling.strides[i][0]) > 1:
            return False
    return not tiling.crossing


cdef inline Route route_by_rows(const Tiling* tiling, int i, int64_t numel) noexcept nogil:
    """The operand's route if the loop is called for each row."""
    cdef LoopOperand* operand = &tiling.job.operands[i]
    cdef const int64_t* strides = tiling.strides[i]
    if strides[0] == 0 and tiling.job.takes_strips and operand.access == READ:
        if tiling.sizes[0] >= 2 * STRIP or strides[1] == strides[2] == 0:
            return REPEATED
    if strides[0] != 1 or operand.dtype != operand.loop_dtype:
        return TILE
    if operand.access == WRITE and numel * itemsize(operand.dtype) >= STREAM_BYTES:
        if tiling.sizes[0] >= 1024 or is_dense(tiling, strides):  # so most lines are written whole
            return STREAMED if may_stream(tiling, i) else DIRECT
    return DIRECT


cdef void choose_routes(Tiling* tiling, int64_t numel) noexcept nogil:
    """Choose each operand's route, and then the size of a box, which depends on its tiles."""
    cdef LoopJob* job = tiling.job
    cdef int i, tile_bytes = 0, used = 0
    cdef int64_t room = TILE_BYTES, length
    cdef bint long_rows = tiling.sizes[0] >= LONG_ROW
    cdef Route route
    tiling.by_rows, tiling.repeats = False, 0
    for i in range(job.layout.operands):
        tiling.routes[i] = route = route_by_rows(tiling, i, numel)
        if route == DIRECT and not long_rows and not is_dense(tiling, tiling.strides[i]):
            tiling.routes[i] = route = TILE
        if route == REPEATED:
            tiling.repeats |= 1 << i
            tiling.by_rows |= tiling.strides[i][1] != 0 or tiling.strides[i][2] != 0
        elif route != DIRECT:
            tile_bytes += itemsize(job.operands[i].loop_dtype)
            if long_rows and llabs(tiling.strides[i][0]) > 1:
                room = STRIDED_TILE_BYTES
    # Even a few hundred elements of a very costly loop are worth sharing among threads.
    cdef int64_t most = BOX_ELEMENTS
    if job.cost > 4 * CHUNK_COST // BOX_ELEMENTS:
        most = max(128, 4 * CHUNK_COST // job.cost)
    if numel > TINY and tile_bytes:
        room = (SQUARE_TILE_BYTES if tiling.crossing or not job.loop else room) // tile_bytes
        choose_extents(tiling, min(room, most))
    elif numel > TINY:
        # Small enough to share out evenly, and for a costly loop that reads twice to stay in L1.
        most = min(most, BOX_ELEMENTS // 2) if job.cost else max(most, numel >> 9)
        choose_extents(tiling, most)

    room = tiling.extents[0] * tiling.extents[1] * tiling.extents[2]
    for i in range(job.layout.operands):
        tiling.tile_offsets[i] = used
        if tiling.routes[i] == DIRECT:
            tiling.by_rows |= not is_dense(tiling, tiling.strides[i])
        else:
            length = STRIP if tiling.routes[i] == REPEATED else room
            used += (length * itemsize(job.operands[i].loop_dtype) + 63) & -64


cdef inline bint is_one_run(const LoopJob* job, int64_t numel) noexcept nogil:
    """Whether one call of the loop does a small job, with every operand used in place."""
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


cdef void choose_tiling(Tiling* tiling, LoopJob* job) noexcept nogil:
    cdef Layout* layout = &job.layout
    cdef int64_t extent, cost = job.cost, numel = positions(layout, 0)
    cdef int i, d
    tiling.job, tiling.chunks = job, 0
    if numel == 0:
        return
    simplify(layout)
    if is_one_run(job, numel):
        tiling.chunks = ONE_RUN
        return
    tiling.crossing = turn_to_crossing(layout) if numel > TINY else 0
    pad_dims(layout, BOX_DIMS)
    for d in range(BOX_DIMS):
        tiling.sizes[d] = tiling.extents[d] = layout.sizes[d]
        for i in range(layout.operands):
            tiling.strides[i][d] = layout.strides[d][i]
    choose_routes(tiling, numel)

    for d in range(layout.dim):
        extent = tiling.extents[d] if d < BOX_DIMS else 1
        layout.sizes[d] = 1 if extent == layout.sizes[d] else (layout.sizes[d] - 1) // extent + 1
        for i in range(layout.operands):
            layout.strides[d][i] *= extent * itemsize(job.operands[i].dtype)
    for i in range(layout.operands):
        if tiling.routes[i] != REPEATED:
            cost += BYTE_COST * itemsize(job.operands[i].dtype)
            cost += 0 if 0 <= tiling.strides[i][0] <= 1 else GATHER_COST
    cdef double chunks = <double>numel * cost * (1.0 / CHUNK_COST)
    tiling.boxes = positions(layout, 0)
    tiling.chunks = 1 if chunks < 2 else min(<int64_t>min(chunks, MAX_CHUNKS) & -2, tiling.boxes)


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
    cdef Element between[BOX_ELEMENTS]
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


cdef inline void put_back(
    const Tiling* tiling, int i, char* at, char* tile, Box* box
) noexcept nogil:
    cdef LoopOperand* operand = &tiling.job.operands[i]
    if tiling.routes[i] == STREAMED:
        stream_out(at, tiling.strides[i], tile, itemsize(operand.dtype), box)
    else:
        transfer(at, operand.dtype, tiling.strides[i], tile, operand.loop_dtype, box.dense, box)


cdef inline bint covers(const Box* held, const Box* box, const int64_t* strides) noexcept nogil:
    """Whether a tile staged for one box serves another that starts at the same element."""
    if box.volume > held.volume:
        return False
    return is_run(held, strides) and is_run(box, strides) or (
        held.extents[0] == box.extents[0] and held.extents[1] == box.extents[1]
    )


cdef inline void call_loop(
    const Tiling* tiling, char** data, int64_t n, BoxTile* tiles
) noexcept nogil:
    cdef LoopJob* job = tiling.job
    cdef char* operands[MAX_OPERANDS]
    cdef LoopOperand* operand
    cdef int i
    if not tiling.repeats:
        job.loop(data, n, job.aux)
        return
    for i in range(job.layout.operands):
        operands[i] = data[i]
        if tiling.routes[i] == REPEATED:
            operand, operands[i] = &job.operands[i], tiles[i].data
            if tiles[i].source != data[i]:
                tiles[i].source = data[i]
                convert(operands[i], operand.loop_dtype, 1, data[i], operand.dtype, 0, STRIP)
    job.loop(operands, n, with_repeats(job.aux, tiling.repeats))


cdef void call_by_rows(Tiling* tiling, char** data, Box* box, BoxTile* tiles) noexcept nogil:
    cdef LoopOperand* operands = tiling.job.operands
    cdef char* rows[MAX_OPERANDS]
    cdef int64_t steps[MAX_OPERANDS]
    cdef int64_t* strides
    cdef int64_t plane
    cdef int i, size, count = tiling.job.layout.operands
    for plane in range(box.extents[2]):
        for i in range(count):
            if data[i] == tiles[i].data:
                strides, size = box.dense, itemsize(operands[i].loop_dtype)
            else:
                strides, size = tiling.strides[i], itemsize(operands[i].dtype)
            rows[i], steps[i] = data[i] + plane * strides[2] * size, strides[1] * size
        for _ in range(box.extents[1]):
            call_loop(tiling, rows, box.extents[0], tiles)
            for i in range(count):
                rows[i] += steps[i]


cdef inline void compute_box(
    Tiling* tiling, int64_t* offsets, Box* box, BoxTile* tiles
) noexcept nogil:
    cdef LoopOperand* operands = tiling.job.operands
    cdef char* data[MAX_OPERANDS]
    cdef char* at
    cdef int i, count = tiling.job.layout.operands
    for i in range(count):
        data[i] = at = operands[i].data + offsets[i]
        if tiling.routes[i] == DIRECT or tiling.routes[i] == REPEATED:
            continue
        data[i] = tiles[i].data
        if operands[i].access == WRITE:
            continue
        if at != tiles[i].source or not covers(&tiles[i].box, box, tiling.strides[i]):
            tiles[i].source, tiles[i].box = at, box[0]
            transfer(
                data[i], operands[i].loop_dtype, box.dense,
                at, operands[i].dtype, tiling.strides[i], box,
            )
    if tiling.by_rows:
        call_by_rows(tiling, data, box, tiles)
    else:
        call_loop(tiling, data, box.volume, tiles)
    for i in range(count):
        if operands[i].access != READ and tiling.routes[i] != DIRECT:
            put_back(tiling, i, operands[i].data + offsets[i], data[i], box)


cdef inline void copy_box(Tiling* tiling, int64_t* offsets, Box* box, char* tile) noexcept nogil:
    cdef LoopOperand* operands = tiling.job.operands
    cdef char* dst = operands[0].data + offsets[0]
    cdef char* src = operands[1].data + offsets[1]
    cdef int dst_dtype = operands[0].dtype, src_dtype = operands[1].dtype
    cdef bint streamed = tiling.routes[0] == STREAMED
    if streamed and tiling.routes[1] == DIRECT and is_run(box, tiling.strides[1]):
        put_back(tiling, 0, dst, src, box)
    # Without a tile, rows far apart would evict each other's half-written cache lines.
    elif streamed or tiling.crossing and tiling.sizes[0] >= 4 * SQUARE_SIDE:
        transfer(tile, dst_dtype, box.dense, src, src_dtype, tiling.strides[1], box)
        put_back(tiling, 0, dst, tile, box)
    else:
        transfer(dst, dst_dtype, tiling.strides[0], src, src_dtype, tiling.strides[1], box)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Tiling* tiling = <Tiling*>context
    cdef Layout* layout = &tiling.job.layout
    cdef char room[SQUARE_TILE_BYTES + (16 * STRIP + 64) * MAX_OPERANDS]
    cdef char* aligned = <char*>((<size_t>room + 63) & ~<size_t>63)
    cdef BoxTile tiles[MAX_OPERANDS]
    cdef Cursor cursor
    cdef Box box
    cdef int i, d
    cdef int64_t first = 0, end = tiling.boxes
    if tiling.chunks > 1:
        first, end = end * chunk // tiling.chunks, end * (chunk + 1) // tiling.chunks
    for i in range(layout.operands):
        tiles[i].data, tiles[i].source = aligned + tiling.tile_offsets[i], NULL
    seek(&cursor, layout, 0, first)
    while True:
        box.volume = 1
        for d in range(BOX_DIMS):
            box.extents[d] = min(
                tiling.extents[d], tiling.sizes[d] - cursor.index[d] * tiling.extents[d]
            )
            box.dense[d] = box.volume
            box.volume *= box.extents[d]
        if tiling.job.loop == NULL:
            copy_box(tiling, cursor.offsets, &box, aligned)
        else:
            compute_box(tiling, cursor.offsets, &box, tiles)
        first += 1
        if first == end:
            break
        advance(&cursor, layout)
    if STREAMED in tiling.routes[:layout.operands]:
        finish_streams()


cdef inline void run_whole(LoopJob* job) noexcept nogil:
    cdef char* data[MAX_OPERANDS]
    cdef int i
    for i in range(job.layout.operands):
        data[i] = job.operands[i].data
    job.loop(data, job.layout.sizes[0], job.aux)


cdef void run_job(LoopJob* job) noexcept:
    cdef Tiling tiling
    choose_tiling(&tiling, job)
    if tiling.chunks == ONE_RUN:
        run_whole(job)
    elif tiling.chunks == 1:
        run_chunk(&tiling, 0)
    elif tiling.chunks:
        with nogil:
            parallel_for(run_chunk, &tiling, tiling.chunks)


cdef void run_job_nogil(LoopJob* job) noexcept nogil:
    cdef Tiling tiling
    choose_tiling(&tiling, job)
    if tiling.chunks == ONE_RUN:
        run_whole(job)
    else:
        parallel_for(run_chunk, &tiling, tiling.chunks)


cdef void copy_strided(
    void* dst, int dst_dtype, const int64_t* dst_strides,
    const void* src, int src_dtype, const int64_t* src_strides, const int64_t* sizes, int dim,
) noexcept nogil:
    cdef LoopJob job
    begin_job(&job, NULL, NULL, 0, sizes, dim)
    add_operand(&job, WRITE, dst, dst_dtype, dst_dtype, sizes, dst_strides, dim)
    add_operand(&job, READ, src, src_dtype, dst_dtype, sizes, src_strides, dim)
    run_job_nogil(&job)
