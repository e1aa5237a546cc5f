# The bodies of the copies in tiles.pxd, which transpose squares of elements in registers.

from libc.stdint cimport int64_t

from c10.op.cpu.loops.tiles cimport MAX_LANES, RawMatrix, Sheet, element
from c10.op.cpu.loops.vector cimport (
    VECTOR_BYTES, floats, interleave, lane_bytes, lanes, load, load_first, prefetch, splat, store,
    store_first, vector,
)

cdef extern from * nogil:
    """
    #define c10_opaque(p) ({ const char* p_ = (p); __asm__("" : "+r"(p_)); p_; })
    """
    # Returns its argument, but hides the value from the optimiser.
    const char* opaque "c10_opaque" (const char* pointer)


cdef inline void exchange(vector* square, int run) noexcept nogil:
    """One of the log2(lanes) rounds of a transposition."""
    cdef int pair, i
    cdef vector upper
    for pair in range(lanes(square) // 2 if run < lanes(square) else 0):
        i = pair + (pair & -run)
        upper = square[i]
        square[i] = interleave(upper, square[i + run], run, False)
        square[i + run] = interleave(upper, square[i + run], run, True)


cdef inline void transpose_square(vector* square) noexcept nogil:
    exchange(square, 1)
    exchange(square, 2)
    exchange(square, 4)
    exchange(square, 8)


cdef inline void pack_square(
    const vector* kind, const char* source, int64_t stride, int64_t rows, int64_t columns,
    char* target, int64_t width,
) noexcept nogil:
    """Transpose up to lanes by lanes elements, whose columns are dense."""
    cdef vector square[MAX_LANES]
    cdef int i
    for i in range(lanes(kind)):
        square[i] = load_first(kind, source + i * stride, rows if i < columns else 0)
    transpose_square(square)
    for i in range(lanes(kind)):
        if i < rows:
            store(square[i], target + i * width)


cdef inline void copy_panels(
    const vector* kind, RawMatrix source, int64_t rows, int64_t columns, int64_t width, char* panels
) noexcept nogil:
    """Pack four rows at a time, since one row would write only a short piece of each panel."""
    cdef int64_t whole = columns // lanes(kind), rest = columns % lanes(kind), top = 0, offset, i
    cdef int64_t count, stride = source.row_stride
    cdef const char* at
    cdef char* target
    while top < rows:
        count = min(rows - top, 4)
        at, target, offset = element(&source, top, 0), panels + top * width, 0
        for _ in range(whole):
            for i in range(4):
                if i < count:
                    prefetch(at + (i + 4) * stride)
                    store(load(kind, at + i * stride), target + offset + i * width)
            at, offset = at + VECTOR_BYTES, offset + VECTOR_BYTES
            if offset == width:
                target, offset = target + rows * width, 0
        for i in range(count if rest else 0):
            store(load_first(kind, at + i * stride, rest), target + offset + i * width)
        top += count


cdef inline void pack_vectors(
    const vector* kind, RawMatrix source, int64_t rows, int64_t columns, int64_t width, char* panels
) noexcept nogil:
    cdef int64_t size = lane_bytes(kind), step = lanes(kind), i, j = 0, offset = 0, count, lane
    cdef int64_t stride = source.column_stride
    cdef const char* at
    cdef char* target
    if stride == size:
        copy_panels(kind, source, rows, columns, width, panels)
        return
    while j < columns:
        at, target, count = element(&source, 0, j), panels + offset, min(step, columns - j)
        if source.row_stride == size and rows * count >= 3 * step:
            i = 0
            while i < rows:
                if count == step and i + step <= rows:
                    for lane in range(step):
                        prefetch(at + (step + lane) * stride)
                    pack_square(kind, at, stride, step, step, target, width)
                else:
                    pack_square(kind, at, stride, min(step, rows - i), count, target, width)
                at, target, i = at + VECTOR_BYTES, target + step * width, i + step
        else:
            for _ in range(rows):
                store(splat(kind, 0), target)
                for lane in range(count):
                    if vector is floats:
                        (<float*>target)[lane] = (<const float*>(at + lane * stride))[0]
                    else:
                        (<double*>target)[lane] = (<const double*>(at + lane * stride))[0]
                at, target = at + source.row_stride, target + width
        j += step
        offset += VECTOR_BYTES
        if offset == width:
            panels, offset = panels + rows * width, 0


cdef inline void move_sheet(
    vector* vectors, Sheet sheet, int64_t spacing, bint filling
) noexcept nogil:
    """The sheet's planes start `spacing` elements apart."""
    cdef vector square[MAX_LANES]
    cdef int64_t remaining = sheet.area, column = 0, length, stride = spacing * lane_bytes(square)
    cdef int i
    while remaining:
        length = min(remaining, lanes(square))
        if filling:
            for i in range(lanes(square)):
                square[i] = splat(square, 0)
                if i < sheet.count:
                    square[i] = load_first(square, sheet.planes + i * stride, length)
            transpose_square(square)
        for i in range(lanes(square)):
            if i < length:
                if filling:
                    vectors[0] = square[i]
                else:
                    square[i] = vectors[0]
                vectors, column = vectors + 1, column + 1
                if column == sheet.width:
                    vectors, column = vectors + sheet.gap, 0
            elif not filling:
                square[i] = splat(square, 0)
        if not filling:
            transpose_square(square)
            for i in range(lanes(square)):
                if i < sheet.count:
                    store_first(square[i], sheet.planes + i * stride, length)
        sheet.planes += VECTOR_BYTES
        remaining -= length
