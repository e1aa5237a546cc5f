"""The register tiles of convolutions whose result has the channels last.

They sum in the order of the loops for planes: a depthwise sum starts from the bias, and any other
from zero, with the bias added last. See Note [Two layouts].
"""

from c10.guts.dtype cimport FLOAT32
from c10.op.cpu.loops.lanes cimport at, lanes, load_some, reals, splat, store_some
from c10.op.cpu.loops.packing cimport opaque
from c10.op.cpu.loops.pixel_norm cimport load_terms, normalized
from c10.op.cpu.loops.tiles cimport TILE_ROWS
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, doubles, floats, held, load_first, load_splat, multiply_add_lanes,
    prefetch,
)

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
    if b.is_depthwise:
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
    if b.bias and not b.is_depthwise:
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


cdef inline void convolve_block(const WindowBlock* block, reals* tile) noexcept nogil:
    cdef WindowBlock b = block[0]  # A local copy can't alias the stores.
    cdef PixelNorm norm = b.norm[0] if b.norm else PixelNorm([NULL, NULL, NULL], NULL, 0, 0, 0)
    cdef int64_t strips = (b.windows + TILE_ROWS - 1) // TILE_ROWS, top = 0, rows, i, j
    cdef int64_t whole = b.outputs // lanes(tile), rest = b.outputs % lanes(tile)
    cdef int64_t pace = min((PANEL_BYTES + strips - 1) // strips, 64)  # of each strip's prefetches
    cdef const char* ahead = b.next_weight
    cdef const char* residual = NULL
    if norm.residual:
        residual = <char*>at(<reals*>norm.residual, b.element)
    for j in range(whole + (rest > 0) if b.is_depthwise else 0):
        tile[TILE_SIZE + j] = splat(tile, 0)
        if b.bias:
            tile[TILE_SIZE + j] = load_first(
                tile, b.bias + j * VECTOR_BYTES, lanes(tile) if j < whole else rest
            )
    while top < b.windows:
        rows = min(b.windows - top, <int64_t>TILE_ROWS)
        for i in range(top, top + rows if b.depth > 32 else 0):
            for j in range((b.outputs * (VECTOR_BYTES // lanes(tile)) + 63) // 64):
                prefetch(b.out + i * b.pitch + 64 * j)
                if residual:
                    prefetch(residual + i * b.pitch + 64 * j)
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
