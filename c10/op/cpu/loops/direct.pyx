"""The register tiles of convolutions whose result has the channels last.

They sum in the order of the loops for planes: a depthwise sum starts from the bias, and any other
from zero, with the bias added last. See Note [Two layouts].
"""

from libc.math cimport INFINITY

from c10.guts.dtype cimport FLOAT32, itemsize
from c10.op.cpu.loops.lanes cimport at, lanes, load_some, reals, splat, store_some
from c10.op.cpu.loops.packing cimport opaque
from c10.op.cpu.loops.pixel_norm cimport load_terms, normalized
from c10.op.cpu.loops.tiles cimport TILE_ROWS
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, doubles, floats, held, load_first, load_splat, multiply_add_lanes,
    prefetch,
)

cdef extern from * nogil:
    """
    #define c10_spread(v, size, index) ({ __auto_type v_ = (v); \\
        __auto_type from = (C10_IOTA(v_) & -(size)) + (index); c10_shuffle(v_, v_, from); })
    #define c10_prefetch_far(at) __builtin_prefetch(at, 0, 2)
    #ifdef __x86_64__
    #define c10_prefetch_to_write(at) __asm__ volatile("prefetchw (%0)" :: "r"(at))
    #else
    #define c10_prefetch_to_write(at) __builtin_prefetch(at, 1)
    #endif
    """
    bint likely(bint condition)
    void prefetch_far "c10_prefetch_far" (const void* at)  # into the L2 cache
    # This also takes the cache line from any other core that has read it.
    void prefetch_to_write "c10_prefetch_to_write" (const void* at)
    # Each run of `size` lanes, a power of two, filled with its lane `index`.
    double spread "c10_spread" (double v, int size, int index)

cdef enum:
    TILE_VECTORS = REGISTERS // 8  # as in tiles.pyx, whose panels these tiles read
    TILE_SIZE = TILE_ROWS * TILE_VECTORS  # A tile's vectors are followed by a depthwise bias.
    PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES


cdef inline void sum_tile(
    const WindowBlock* b, const int64_t* corners, const char* ahead, int64_t pace, reals* tile,
    int rows, int vectors, bint is_depthwise,
) noexcept nogil:
    cdef reals[TILE_SIZE] sums
    cdef reals[TILE_VECTORS] taps
    cdef const char* windows[TILE_ROWS]
    cdef reals* weight = <reals*>b.weight
    cdef reals value
    cdef int64_t p = 0, step = 0
    cdef int i, j
    for j in range(vectors):
        value = held(tile[TILE_SIZE + j]) if is_depthwise else splat(tile, 0)
        for i in range(rows):
            sums[i * vectors + j] = value
    for i in range(0 if is_depthwise else rows):
        windows[i] = opaque(b.image + corners[i])
    while True:  # If the loop could be skipped, GCC would pass the sums through the stack.
        if not is_depthwise:
            step = b.steps[p]
            prefetch(ahead)
        for j in range(vectors):
            taps[j] = held(weight[j])
        for i in range(rows):
            if is_depthwise:
                windows[i] = b.image + corners[p * TILE_ROWS + i]
            for j in range(vectors):
                if not is_depthwise:
                    value = load_splat(tile, windows[i] + step)
                else:
                    value = (<reals*>windows[i])[j]
                sums[i * vectors + j] = multiply_add_lanes(value, taps[j], sums[i * vectors + j])
        weight, ahead, p = weight + TILE_VECTORS, ahead + pace, p + 1
        if p == b.depth:
            break
    for i in range(rows):
        for j in range(vectors):
            tile[j * TILE_ROWS + i] = sums[i * vectors + j]


cdef inline void sum_groups(
    const WindowBlock* b, const int64_t* corners, int64_t first, reals* tile
) noexcept nogil:
    """Two of a tile's vectors, for groups that share a vector."""
    cdef reals[2 * TILE_ROWS] sums
    cdef reals* weight = <reals*>b.weight + first
    cdef reals* image = <reals*>b.image + first
    cdef int64_t taps = b.depth // b.group, p
    cdef int i, j, channel, size = b.group
    cdef reals value
    for i in range(2 * TILE_ROWS):
        sums[i] = splat(tile, 0)
    for channel in range(size):
        for p in range(taps):
            for i in range(TILE_ROWS):
                for j in range(2):
                    value = (<reals*>(<char*>image + corners[p * TILE_ROWS + i]))[j]
                    value = spread(value, size, channel)
                    sums[2 * i + j] = multiply_add_lanes(value, weight[j], sums[2 * i + j])
            weight += TILE_VECTORS
    for i in range(2 * TILE_ROWS):
        tile[(first + i % 2) * TILE_ROWS + i // 2] = sums[i]


cdef inline void sum_tile_of_width(
    const WindowBlock* b, const int64_t* corners, const char* ahead, int64_t pace, reals* tile,
    int rows, bint is_depthwise,
) noexcept nogil:
    if b.outputs > (TILE_VECTORS - 1) * lanes(tile):
        sum_tile(b, corners, ahead, pace, tile, rows, TILE_VECTORS, is_depthwise)
    elif b.outputs <= lanes(tile) or TILE_VECTORS == 2:
        sum_tile(b, corners, ahead, pace, tile, rows, 1, is_depthwise)
    elif b.outputs <= 2 * lanes(tile):
        sum_tile(b, corners, ahead, pace, tile, rows, 2, is_depthwise)
    else:
        sum_tile(b, corners, ahead, pace, tile, rows, TILE_VECTORS - 1, is_depthwise)


cdef void sum_any_tile(
    const WindowBlock* b, int64_t top, const char* ahead, int64_t pace, reals* tile
) noexcept nogil:
    """Not inline, so that its loops have all the general registers."""
    cdef int64_t j
    if b.is_depthwise and b.group > 1:
        for j in range(0, b.outputs // lanes(tile), 2):
            sum_groups(b, b.corners + top * (b.depth // b.group), j, tile)
    elif b.is_depthwise:
        sum_tile_of_width(b, b.corners + top * b.depth, ahead, pace, tile, TILE_ROWS, True)
    elif b.windows - top > TILE_ROWS // 2:
        sum_tile_of_width(b, b.corners + top, ahead, pace, tile, TILE_ROWS, False)
    else:
        sum_tile_of_width(b, b.corners + top, ahead, pace, tile, TILE_ROWS // 2, False)


cdef inline void store_column(
    const WindowBlock* b, const PixelNorm* norm, reals* sums, int64_t top, int64_t rows,
    int64_t left, int64_t count,
) noexcept nogil:
    """Finish `count` outputs, up to a vector's worth, for each row of a tile."""
    cdef reals zero = splat(sums, 0), bias = -zero, y  # Adding -0.0 changes no bit.
    cdef reals[5] terms
    cdef int64_t offset = top * b.pitch, i
    cdef reals* out = at(<reals*>b.out, left)
    cdef char* residual = NULL
    if b.bias and not (b.is_depthwise and b.group == 1):
        bias = load_some(at(<reals*>b.bias, left), count, zero)
    load_terms(norm, terms, b.channel + left, count)
    if norm.residual:
        residual = <char*>at(<reals*>norm.residual, b.element + left)
    for i in range(rows):
        y = sums[i] + (load_some(<reals*>(<char*>out + offset), count, zero) if b.adds else bias)
        if b.norm:
            y = normalized(y, terms, residual, offset, count)
        store_some(<reals*>(<char*>out + offset), count, y)
        offset += b.pitch


cdef inline PixelNorm no_norm() noexcept nogil:
    return PixelNorm([NULL, NULL, NULL], NULL, 0, -INFINITY, INFINITY)


cdef inline void prefetch_terms(const WindowBlock* b, const PixelNorm* norm) noexcept nogil:
    cdef int64_t size = itemsize(b.dtype), line, i
    for line in range((b.outputs * size + 63) // 64 if norm.terms[0] else 0):
        for i in range(3):
            prefetch(norm.terms[i] + b.channel * size + 64 * line)


cdef inline void convolve_block(const WindowBlock* block, reals* tile) noexcept nogil:
    cdef WindowBlock b = block[0]  # A local copy can't alias the stores.
    cdef PixelNorm norm = b.norm[0] if b.norm else no_norm()
    cdef int64_t strips = (b.windows + TILE_ROWS - 1) // TILE_ROWS, top = 0, rows, i, j
    cdef int64_t whole = b.outputs // lanes(tile), rest = b.outputs % lanes(tile)
    cdef int64_t pace = min((PANEL_BYTES + strips - 1) // strips, 64)  # of each strip's prefetches
    cdef int64_t lead = 0 if b.depth > 64 else 3 * TILE_ROWS  # rows of results to prefetch ahead
    cdef const char* ahead = b.next_weight
    cdef const char* residual = NULL
    if norm.residual:
        residual = <char*>at(<reals*>norm.residual, b.element)
    prefetch_terms(&b, &norm)
    for j in range(whole + (rest > 0) if b.is_depthwise else 0):
        tile[TILE_SIZE + j] = splat(tile, 0)
        if b.bias:
            tile[TILE_SIZE + j] = load_first(
                tile, b.bias + j * VECTOR_BYTES, lanes(tile) if j < whole else rest
            )
    while top < b.windows:
        rows = min(b.windows - top, <int64_t>TILE_ROWS)
        for i in range(top + lead, min(top + lead + TILE_ROWS, b.windows)):
            for j in range((PANEL_BYTES + 63) // 64):
                if 64 * j < b.outputs * (VECTOR_BYTES // lanes(tile)):
                    prefetch_to_write(b.out + i * b.pitch + 64 * j)
                    if residual:
                        prefetch(residual + i * b.pitch + 64 * j)
        for i in range(top + TILE_ROWS, min(top + 2 * TILE_ROWS, b.windows) if b.image_pace else 0):
            for j in range(b.image_pace):
                prefetch_far(b.image + b.corners[i] + 64 * j)
        sum_any_tile(block, top, ahead, pace, tile)
        for j in range(whole if rows == TILE_ROWS else 0):
            store_column(
                &b, &norm, tile + j * TILE_ROWS, top, TILE_ROWS, j * lanes(tile), lanes(tile)
            )
        for j in range(whole if rows == TILE_ROWS else 0, whole + (rest > 0)):
            store_column(
                &b, &norm, tile + j * TILE_ROWS, top, rows, j * lanes(tile),
                lanes(tile) if j < whole else rest,
            )
        top, ahead = top + rows, ahead + pace * b.depth


cdef void convolve_windows(const WindowBlock* block) noexcept nogil:
    cdef floats[TILE_SIZE + TILE_VECTORS + 1] room
    cdef size_t tile = (<size_t>room + VECTOR_BYTES - 1) // VECTOR_BYTES * VECTOR_BYTES
    if block.dtype == FLOAT32:
        convolve_block(block, <floats*>tile)
    else:
        convolve_block(block, <doubles*>tile)


cdef inline void take_column(
    reals* values, const char** lines, size_t x, size_t end
) noexcept nogil:
    """Shift a window's values left, and load the pixels `x` bytes along the lines, or padding."""
    cdef int i
    for i in range(3):
        values[3 * i], values[3 * i + 1] = values[3 * i + 1], values[3 * i + 2]
        values[3 * i + 2] = splat(values, 0)
    if likely(x < end):
        for i in range(3):
            values[3 * i + 2] = (<reals*>(lines[i] + x))[0]


cdef inline void slide_taps(
    const WindowBlock* b, const PixelNorm* norm, const char** rows, const Axis* across, int stride,
    int64_t left, reals* like,
) noexcept nogil:
    """Along the row, for the vector of outputs from `left`."""
    cdef int64_t channel = b.channel + left, vector = channel // lanes(like), offset = 0
    cdef reals* weight = <reals*>b.weight + vector + vector // TILE_VECTORS * 8 * TILE_VECTORS
    cdef reals[9] taps
    cdef reals[9] values
    cdef reals[5] terms
    cdef reals zero = splat(like, 0), y, bias = at(<reals*>b.bias, left)[0] if b.bias else zero
    cdef const char* lines[3]
    cdef const char* next_image = <char*>at(<reals*>b.next_image, channel)
    cdef const char* next_out = <char*>at(<reals*>b.next_out, left)
    cdef char* out = <char*>at(<reals*>b.out, left)
    cdef char* residual = NULL
    cdef size_t x = -across.padding * b.pitch, end = across.size * b.pitch
    cdef int i
    for i in range(9):
        taps[i], values[i] = weight[i * TILE_VECTORS], zero
    for i in range(3):
        lines[i] = <char*>at(<reals*>rows[i], channel)
    load_terms(norm, terms, channel, lanes(like))
    if norm.residual:
        residual = <char*>at(<reals*>norm.residual, b.element + left)
    for _ in range(3 - stride):
        take_column(values, lines, x, end)
        x += b.pitch
    while offset < b.windows * b.pitch:
        for _ in range(stride):
            take_column(values, lines, x, end)
            prefetch_far(next_image + x)
            if stride == 2:
                prefetch_far(next_image + end + x)
            x += b.pitch
        prefetch_to_write(next_out + offset)
        y = bias
        for i in range(9):
            y = multiply_add_lanes(values[i], taps[i], y)
        (<reals*>(out + offset))[0] = normalized(y, terms, residual, offset, lanes(like))
        offset += b.pitch


cdef inline void slide_vectors(
    const WindowBlock* b, const PixelNorm* norm, const char** rows, const Axis* across, reals* like
) noexcept nogil:
    cdef int64_t i
    for i in range(b.outputs // lanes(like)):
        if across.stride == 1:
            slide_taps(b, norm, rows, across, 1, i * lanes(like), like)
        else:
            slide_taps(b, norm, rows, across, 2, i * lanes(like), like)


cdef void convolve_row(
    const WindowBlock* block, const char** rows, const Axis* across
) noexcept nogil:
    cdef WindowBlock b = block[0]
    cdef PixelNorm norm = b.norm[0] if b.norm else no_norm()
    cdef int64_t i, size = itemsize(b.dtype)
    if b.next_weight:
        prefetch_terms(&b, &norm)
        for i in range(9 * (b.outputs * size + PANEL_BYTES) // 64):
            prefetch(b.next_weight + 64 * i)
    if b.dtype == FLOAT32:
        slide_vectors(&b, &norm, rows, across, <floats*>NULL)
    else:
        slide_vectors(&b, &norm, rows, across, <doubles*>NULL)
