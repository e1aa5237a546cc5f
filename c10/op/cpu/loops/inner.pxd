# The bodies of `tiles.inner_tiles` and `tiles.dots`: sums along k in the lanes of a vector.

from libc.stdint cimport int64_t, uint16_t

from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.tiles cimport MAX_LANES, STREAM_AHEAD, BatchDim, RawMatrix, Product, element
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, floats, held, interleave, lane_bytes, lanes, load, load_bfloats,
    load_first, load_halves, multiply_add_words, prefetch, splat, store, vector,
)

cdef enum:
    INNER_COLUMNS = 4
    INNER_ROWS = 2 + REGISTERS // 16  # Six rows would fit 32 registers, but GCC spills their sums.
    STREAM_BYTES = 128 << 10

cdef enum Operands:
    PLAIN
    PAIRS  # of bfloat16, in both
    HALVES  # `b` alone is float16
    BFLOATS  # `b` alone is bfloat16


cdef inline vector load_right(
    const vector* kind, const char* b, int64_t at, int64_t count, Operands operands
) noexcept nogil:
    """What multiplies the vector at offset `at` in a row of `a`; `count` lanes, if not 0."""
    cdef vector last = splat(kind, 0)
    cdef volatile uint16_t* into = <uint16_t*>&last  # A call of memcpy would spill a tile's sums.
    if vector is floats:
        if operands >= HALVES:
            b += at >> 1
            if count:
                for i in range(count):
                    into[i] = (<const uint16_t*>b)[i]
                b = <const char*>&last
            return load_halves(b) if operands == HALVES else load_bfloats(b)
    return load_first(kind, b + at, count) if count else load(kind, b + at)


cdef inline int fold(vector* sums, int count, int run) noexcept nogil:
    """Halve the number of vectors. After the last round, lane i holds the total of vector i."""
    cdef int i
    cdef vector left, right
    if run >= lanes(sums):
        return count
    for i in range((count + 1) // 2):
        left, right = sums[2 * i], sums[min(2 * i + 1, count - 1)]
        sums[i] = interleave(left, right, run, False) + interleave(left, right, run, True)
    return (count + 1) // 2


cdef inline void store_totals(vector* sums, int count, char* totals) noexcept nogil:
    cdef int i
    for i in range(fold(sums, fold(sums, fold(sums, fold(sums, count, 1), 2), 4), 8)):
        store(sums[i], totals + i * VECTOR_BYTES)


cdef inline void inner_step(
    vector* sums, const char* a, int64_t stride, const char** b, int64_t at, int rows,
    int64_t count, Operands operands,
) noexcept nogil:
    """Add one vector's worth of products, or `count` lanes if that is not zero."""
    cdef vector left[INNER_ROWS]
    cdef vector right
    cdef int i, j
    for i in range(rows):
        left[i] = held(load_first(sums, a + at, count) if count else load(sums, a + at))
        a += stride
    for j in range(INNER_COLUMNS):
        right = held(load_right(sums, b[j], at, count, operands))
        for i in range(rows):
            sums[i * INNER_COLUMNS + j] = multiply_add_words(
                left[i], right, sums[i * INNER_COLUMNS + j], operands == PAIRS
            )


cdef inline void inner_tile(
    const vector* kind, const Product* block, const char* a, const char** b, int rows,
    int64_t ahead, int64_t pace, char* totals, Operands operands,
) noexcept nogil:
    cdef vector sums[INNER_ROWS * INNER_COLUMNS]
    cdef int64_t step, whole = block.k // lanes(kind), rest = block.k % lanes(kind)
    cdef int i, j
    for i in range(rows):
        for j in range(INNER_COLUMNS):
            sums[i * INNER_COLUMNS + j] = splat(kind, 0)
    for step in range(whole):
        if pace:
            for j in range(INNER_COLUMNS):
                prefetch(b[j] + ahead)
            ahead += pace
        inner_step(sums, a, block.a.row_stride, b, step * VECTOR_BYTES, rows, 0, operands)
    if rest:
        inner_step(sums, a, block.a.row_stride, b, whole * VECTOR_BYTES, rows, rest, operands)
    store_totals(sums, rows * INNER_COLUMNS, totals)


cdef inline void finish_rows(
    const Product* block, const real* totals, RawMatrix addend, RawMatrix out, int64_t rows,
    int columns,
) noexcept nogil:
    cdef real row[MAX_LANES]
    cdef real alpha = <real>block.alpha, beta = <real>block.beta
    cdef int64_t i, j
    for i in range(rows):
        for j in range(columns):
            row[j] = alpha * totals[i * INNER_COLUMNS + j]
        if block.addend.data:
            for j in range(columns):
                row[j] = multiply_add((<real*>element(&addend, i, j))[0], beta, row[j])
        for j in range(columns):
            (<real*>element(&out, i, j))[0] = row[j]


cdef inline void finish_tile(
    const Product* block, const real* totals, int64_t top, int64_t left, int64_t gap, int64_t rows
) noexcept nogil:
    cdef RawMatrix addend = block.addend if block.addend.data else block.out, out = block.out
    addend.data, out.data = element(&addend, top, left), element(&out, top, left)
    addend.column_stride *= gap
    out.column_stride *= gap
    # The three calls do the same; the second compiles to vector code.
    if block.n - left < INNER_COLUMNS:
        finish_rows(block, totals, addend, out, rows, <int>(block.n - left))
    elif out.column_stride == sizeof(real) and addend.column_stride == sizeof(real):
        addend.column_stride = out.column_stride = sizeof(real)
        finish_rows(block, totals, addend, out, rows, INNER_COLUMNS)
    else:
        finish_rows(block, totals, addend, out, rows, INNER_COLUMNS)


cdef inline void inner_block(
    const vector* kind, const Product* block, Operands operands
) noexcept nogil:
    cdef double buffer[INNER_ROWS * INNER_COLUMNS + MAX_LANES]
    cdef char* totals = <char*>buffer
    cdef const char* b[INNER_COLUMNS]
    cdef const char* a
    # Long sequential runs load twice as fast as short neighbouring ones, so a tile takes one column
    # from each quarter of a large `b`.
    cdef bint large = block.n * block.k * lane_bytes(kind) > STREAM_BYTES
    cdef int64_t quarter = block.n // INNER_COLUMNS if large else 0, gap
    # With 16 registers, widening beside three rows would spill a sum.
    cdef int most = 2 if operands >= HALVES and REGISTERS == 16 else INNER_ROWS
    cdef int64_t i, j = 0, column, rows, ahead, strips = (block.m + most - 1) // most
    # Each strip of `a` prefetches a share of the next columns, so that memory is never idle.
    cdef int64_t pace = (VECTOR_BYTES >> (operands >= HALVES)) // strips if quarter else 0
    cdef int64_t next_column = block.b.column_stride if strips > 1 else STREAM_AHEAD
    while j < block.n:
        gap = quarter if j < quarter else 1
        for column in range(INNER_COLUMNS):  # Past the edge, repeat the last column.
            b[column] = element(&block.b, 0, min(j + column * gap, block.n - 1))
        i, ahead = 0, next_column
        while i < block.m:
            a = element(&block.a, i, 0)
            rows = 3 if 4 < block.m - i < 7 and most == 4 else min(block.m - i, most)
            if rows >= INNER_ROWS:
                inner_tile(kind, block, a, b, INNER_ROWS, ahead, pace, totals, operands)
            elif rows == 3:
                inner_tile(kind, block, a, b, 3, ahead, pace, totals, operands)
            elif rows == 2:
                inner_tile(kind, block, a, b, 2, ahead, pace, totals, operands)
            else:
                inner_tile(kind, block, a, b, 1, ahead, pace, totals, operands)
            if vector is floats:
                finish_tile(block, <const float*>totals, i, j, gap, rows)
            else:
                finish_tile(block, <const double*>totals, i, j, gap, rows)
            i, ahead = i + rows, ahead + block.k // lanes(kind) * pace
        j = j + 1 if j + 1 < quarter else j + (INNER_COLUMNS - 1) * gap + 1


cdef inline vector dot_lanes(
    const vector* kind, const char* a, const char* b, int64_t length, bint pairs
) noexcept nogil:
    """A vector whose lanes sum to the inner product."""
    cdef vector sums[4]
    cdef int64_t step = lanes(kind), at = 0, end = length // step * VECTOR_BYTES
    cdef int i
    for i in range(4):
        sums[i] = splat(kind, 0)
    if length >= 16 * step:  # A long product needs several sums to hide latency.
        # Prefetching here would slow a stream from memory by a twentieth.
        while at + 4 * VECTOR_BYTES <= end:
            for i in range(4):
                sums[i] = multiply_add_words(load(kind, a + at), load(kind, b + at), sums[i], pairs)
                at += VECTOR_BYTES
        sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3])
    while at < end:
        sums[0] = multiply_add_words(load(kind, a + at), load(kind, b + at), sums[0], pairs)
        at += VECTOR_BYTES
    if length % step:
        sums[0] = multiply_add_words(
            load_first(kind, a + at, length % step), load_first(kind, b + at, length % step),
            sums[0], pairs,
        )
    return sums[0]


cdef inline void dot_block(
    const vector* kind, const Product* first, BatchDim dim, bint pairs
) noexcept nogil:
    cdef Product p = first[0]
    cdef vector sums[MAX_LANES]
    cdef double buffer[MAX_LANES]
    cdef int i, count
    p.addend.column_stride, p.out.column_stride = dim.addend, dim.out
    while dim.size:
        count = <int>min(dim.size, lanes(kind))
        for i in range(count):
            sums[i] = dot_lanes(kind, p.a.data, p.b.data, p.k, pairs)
            p.a.data, p.b.data = p.a.data + dim.a, p.b.data + dim.b
        if count == 1:
            store_totals(sums, 1, <char*>buffer)
        else:
            for i in range(count, lanes(kind)):
                sums[i] = splat(kind, 0)
            store_totals(sums, lanes(kind), <char*>buffer)
        if vector is floats:
            finish_rows(&p, <const float*>buffer, p.addend, p.out, 1, count)
        else:
            finish_rows(&p, <const double*>buffer, p.addend, p.out, 1, count)
        p.out.data += count * dim.out
        if p.addend.data:
            p.addend.data += count * dim.addend
        dim.size -= count
