"""The register tiles of matrix products.

Every element of a block is summed in the same order, whichever tile it falls in. A `kind` argument
is a null pointer that only selects the vector type.
"""

from c10.guts.dtype cimport FLOAT32
from c10.op.cpu.loops.arithmetic cimport multiply_add, real
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, doubles, floats, held, interleave, lane_bytes, lanes, load,
    load_first, load_splat, multiply_add_lanes, prefetch, splat, store, store_first, vector,
)

# Three quarters of the registers hold sums.
cdef enum:
    TILE_VECTORS = REGISTERS // 8
    PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES
    INNER_COLUMNS = 4
    INNER_ROWS = REGISTERS * 3 // 16
    MAX_LANES = 16
    STREAM_AHEAD = 256
    STREAM_BYTES = 128 << 10

vector_bytes = VECTOR_BYTES
panel_bytes = PANEL_BYTES


cdef inline void exchange(vector* square, int run) noexcept nogil:
    """One of the log2(lanes) rounds of a transposition."""
    cdef int pair, i
    cdef vector upper
    for pair in range(lanes(square) // 2 if run < lanes(square) else 0):
        i = pair + (pair & -run)
        upper = square[i]
        square[i] = interleave(upper, square[i + run], run, False)
        square[i + run] = interleave(upper, square[i + run], run, True)


cdef inline void pack_square(
    const vector* kind, const char* source, int64_t stride, int64_t rows, int64_t columns,
    char* target, int64_t width,
) noexcept nogil:
    """Transpose up to lanes by lanes elements, whose columns are dense."""
    cdef vector square[MAX_LANES]
    cdef int i
    for i in range(lanes(kind)):
        square[i] = load_first(kind, source + i * stride, rows if i < columns else 0)
    exchange(square, 1)
    exchange(square, 2)
    exchange(square, 4)
    exchange(square, 8)
    for i in range(lanes(kind)):
        if i < rows:
            store(square[i], target + i * width)


cdef inline void pack_vectors(
    const vector* kind, Matrix source, int64_t rows, int64_t columns, int64_t width, char* panels
) noexcept nogil:
    cdef int64_t size = lane_bytes(kind), step = lanes(kind), i, j = 0, offset = 0, count, lane
    cdef int64_t stride = source.column_stride, whole = columns * size // VECTOR_BYTES
    cdef const char* at
    cdef char* target
    if stride == size:
        for i in range(rows):
            at, target, offset = element(&source, i, 0), panels + i * width, 0
            for _ in range(whole):
                prefetch(at + 4 * source.row_stride)
                store(load(kind, at), target + offset)
                at += VECTOR_BYTES
                offset += VECTOR_BYTES
                if offset == width:
                    target, offset = target + rows * width, 0
            if whole * step < columns:
                store(load_first(kind, at, columns - whole * step), target + offset)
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


cdef void pack(
    DType dtype, Matrix source, int64_t rows, int64_t columns, int64_t width, char* panels
) noexcept nogil:
    if dtype == FLOAT32:
        pack_vectors(<floats*>NULL, source, rows, columns, width, panels)
    else:
        pack_vectors(<doubles*>NULL, source, rows, columns, width, panels)


# Tiles of one shape at even steps: side by side, one under another, or through a batch.
cdef struct Run:
    const Product* block
    const char* a
    const char* b
    const char* addend
    char* out
    BatchDim steps
    int64_t last_lanes  # in use in the last vector of each row
    bint streaming  # along long rows of `b`
    bint ragged  # reading that vector of `b` whole would leave the matrix


cdef inline void outer_sums(
    vector* sums, const Product* block, const char* a, const char* b, int rows, int vectors,
    int64_t ragged_lanes, bint streaming,
) noexcept nogil:
    cdef vector row[TILE_VECTORS]
    cdef vector factor
    cdef int64_t p
    cdef int i, j
    for p in range(block.k):
        if streaming:
            for j in range((PANEL_BYTES + 63) // 64):
                prefetch(b + STREAM_AHEAD + 64 * j)
        elif p % (64 // lane_bytes(sums)) == 7:  # once for each cache line of the next strip
            for i in range(rows):
                prefetch(a + (rows + i) * block.a.row_stride)
        for j in range(vectors):
            if ragged_lanes and j == vectors - 1:
                row[j] = load_first(sums, b + j * VECTOR_BYTES, ragged_lanes)
            else:
                row[j] = load(sums, b + j * VECTOR_BYTES)
        for i in range(rows):
            factor = load_splat(sums, a + i * block.a.row_stride)
            for j in range(vectors):
                sums[i * vectors + j] = multiply_add_lanes(factor, row[j], sums[i * vectors + j])
        a += block.a.column_stride
        b += block.b.row_stride


cdef inline void finish_row(
    vector* sums, const Product* block, const char* addend, char* out, int i, int rows,
    int vectors, int64_t last_lanes,
) noexcept nogil:
    cdef vector term
    cdef int j, last = vectors - 1
    if i >= rows:
        return
    sums, out = sums + i * vectors, out + i * block.out.row_stride
    if block.alpha != 1:
        for j in range(vectors):
            sums[j] = sums[j] * splat(sums, block.alpha)
    if addend:
        addend += i * block.addend.row_stride
        for j in range(vectors):
            if not block.addend.column_stride:
                term = load_splat(sums, addend)
            elif j < last:
                term = load(sums, addend + j * VECTOR_BYTES)
            else:
                term = load_first(sums, addend + j * VECTOR_BYTES, last_lanes)
            sums[j] = multiply_add_lanes(term, splat(sums, block.beta), sums[j])
    for j in range(last):
        store(sums[j], out + j * VECTOR_BYTES)
    store_first(sums[last], out + last * VECTOR_BYTES, last_lanes)


cdef inline void outer_run(
    const vector* kind, const Run* run, int rows, int vectors
) noexcept nogil:
    cdef Product block = run.block[0]  # A copy, which stores to `out` can't be taken to change.
    cdef vector sums[TILE_ROWS * TILE_VECTORS]
    cdef int64_t last_lanes = run.last_lanes
    cdef const char* a = run.a
    cdef const char* b = run.b
    cdef const char* addend = run.addend
    cdef char* out = run.out
    cdef int i, j
    for _ in range(run.steps.size):
        for i in range(rows):
            for j in range(vectors):
                sums[i * vectors + j] = splat(kind, 0)
        if block.k > 32:
            for i in range(rows):
                for j in range((vectors * VECTOR_BYTES + 63) // 64):
                    prefetch(out + i * block.out.row_stride + 64 * j)
        if run.ragged and last_lanes:
            outer_sums(sums, &block, a, b, rows, vectors, last_lanes, False)
        elif run.streaming and vectors == TILE_VECTORS:
            outer_sums(sums, &block, a, b, rows, vectors, 0, True)
        else:
            outer_sums(sums, &block, a, b, rows, vectors, 0, False)
        # Written out, because compilers won't unroll a loop this large, and would spill the sums.
        finish_row(sums, &block, addend, out, 0, rows, vectors, last_lanes)
        finish_row(sums, &block, addend, out, 1, rows, vectors, last_lanes)
        finish_row(sums, &block, addend, out, 2, rows, vectors, last_lanes)
        finish_row(sums, &block, addend, out, 3, rows, vectors, last_lanes)
        finish_row(sums, &block, addend, out, 4, rows, vectors, last_lanes)
        finish_row(sums, &block, addend, out, 5, rows, vectors, last_lanes)
        a, b, out = a + run.steps.a, b + run.steps.b, out + run.steps.out
        if addend:
            addend += run.steps.addend


cdef inline void outer_run_of_width(
    const vector* kind, const Run* run, int64_t rows, int vectors
) noexcept nogil:
    if rows == 6:
        outer_run(kind, run, 6, vectors)
    elif rows == 4:
        outer_run(kind, run, 4, vectors)
    elif rows == 3:
        outer_run(kind, run, 3, vectors)
    elif rows == 2:
        outer_run(kind, run, 2, vectors)
    else:
        outer_run(kind, run, 1, vectors)


cdef void any_outer_run(
    const vector* kind, const Run* run, int64_t rows, int64_t vectors
) noexcept nogil:
    if vectors == TILE_VECTORS:
        outer_run_of_width(kind, run, rows, TILE_VECTORS)
    elif vectors == 1 or TILE_VECTORS == 2:
        outer_run_of_width(kind, run, rows, 1)
    elif vectors == 2:
        outer_run_of_width(kind, run, rows, 2)
    else:
        outer_run_of_width(kind, run, rows, TILE_VECTORS - 1)


cdef inline int64_t strip_height(int64_t remaining) noexcept nogil:
    """Six rows, but two even strips at the end: a thin one has too few sums to hide latency."""
    if remaining == 5 or remaining == 7:
        return 3
    return 4 if remaining == 8 else min(remaining, TILE_ROWS)


cdef inline void outer_block(
    const vector* kind, const Product* block, bint packed, const BatchDim* batch
) noexcept nogil:
    cdef int64_t step = lanes(kind), width = TILE_VECTORS * step, top = 0, left, rows, columns
    cdef int64_t panel = block.k * PANEL_BYTES if packed else PANEL_BYTES, vectors, strips
    cdef Run run
    run.block, run.addend = block, NULL
    run.streaming = not packed and block.n * lane_bytes(kind) > 4 * STREAM_AHEAD
    while top < block.m:
        rows, strips, left = strip_height(block.m - top), 1, 0
        while left < block.n:
            columns = min(block.n - left, width)
            vectors = (columns + step - 1) // step
            run.last_lanes = columns - (vectors - 1) * step
            run.ragged = run.last_lanes < step and not packed
            run.a, run.b = element(&block.a, top, 0), block.b.data + left // width * panel
            run.out = element(&block.out, top, left)
            if block.addend.data:
                run.addend = element(&block.addend, top, left)
            if batch:
                run.steps = batch[0]
            elif block.n <= width:
                strips = max((block.m - top - 3) // TILE_ROWS, 1)
                run.steps = BatchDim(
                    strips, rows * block.a.row_stride, 0, rows * block.addend.row_stride,
                    rows * block.out.row_stride,
                )
            else:
                run.steps = BatchDim(
                    max((block.n - left) // width, 1), 0, panel, width * block.addend.column_stride,
                    PANEL_BYTES,
                )
                columns *= run.steps.size
            any_outer_run(kind, &run, rows, vectors)
            left += columns
        top += rows * strips


cdef void outer_tiles(const Product* block, bint packed, const BatchDim* batch) noexcept nogil:
    if block.dtype == FLOAT32:
        outer_block(<floats*>NULL, block, packed, batch)
    else:
        outer_block(<doubles*>NULL, block, packed, batch)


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
    vector* sums, const char* a, int64_t stride, const char** b, int64_t at, int rows, int64_t count
) noexcept nogil:
    """Add one vector's worth of products, or `count` lanes if that is not zero."""
    cdef vector left[INNER_ROWS]
    cdef vector right
    cdef int i, j
    for i in range(rows):
        left[i] = held(load_first(sums, a + at, count) if count else load(sums, a + at))
        a += stride
    for j in range(INNER_COLUMNS):
        right = held(load_first(sums, b[j] + at, count) if count else load(sums, b[j] + at))
        for i in range(rows):
            sums[i * INNER_COLUMNS + j] = multiply_add_lanes(
                left[i], right, sums[i * INNER_COLUMNS + j]
            )


cdef inline void inner_tile(
    const vector* kind, const Product* block, const char* a, const char** b, int rows,
    int64_t ahead, int64_t pace, char* totals,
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
        inner_step(sums, a, block.a.row_stride, b, step * VECTOR_BYTES, rows, 0)
    if rest:
        inner_step(sums, a, block.a.row_stride, b, whole * VECTOR_BYTES, rows, rest)
    store_totals(sums, rows * INNER_COLUMNS, totals)


cdef inline void single_inner_product(
    const vector* kind, const char* a, const char* b, int64_t length, char* totals
) noexcept nogil:
    cdef vector sums[4]
    cdef vector left, right
    cdef int64_t count, step = lanes(kind)
    cdef int i
    for i in range(4):
        sums[i] = splat(kind, 0)
    while length >= 4 * step:
        for i in range(4):
            sums[i] = multiply_add_lanes(load(kind, a), load(kind, b), sums[i])
            a, b = a + VECTOR_BYTES, b + VECTOR_BYTES
        length -= 4 * step
    sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3])
    while length:
        count = min(step, length)
        left, right = load_first(kind, a, count), load_first(kind, b, count)
        sums[0] = multiply_add_lanes(left, right, sums[0])
        a, b, length = a + VECTOR_BYTES, b + VECTOR_BYTES, length - count
    store_totals(sums, 1, totals)


cdef inline void finish_rows(
    const Product* block, const real* totals, Matrix addend, Matrix out, int64_t rows, int columns
) noexcept nogil:
    cdef real row[INNER_COLUMNS]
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
    cdef Matrix addend = block.addend if block.addend.data else block.out, out = block.out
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


cdef inline void inner_block(const vector* kind, const Product* block, bint alone) noexcept nogil:
    cdef double buffer[INNER_ROWS * INNER_COLUMNS + MAX_LANES]
    cdef char* totals = <char*>buffer
    cdef const char* b[INNER_COLUMNS]
    cdef const char* a
    # Memory is twice as fast along long runs as along short neighbouring ones, so a tile takes one
    # column from each quarter of a large `b`.
    cdef bint large = block.n * block.k * lane_bytes(kind) > STREAM_BYTES
    cdef int64_t quarter = block.n // INNER_COLUMNS if large else 0, gap
    cdef int64_t i, j = 0, column, rows, ahead, strips = (block.m + INNER_ROWS - 1) // INNER_ROWS
    # The strips of `a` share the fetching of the next columns, so that memory is never idle.
    cdef int64_t pace = VECTOR_BYTES // strips if quarter else 0
    cdef int64_t next_column = block.b.column_stride if strips > 1 else 768
    while j < block.n:
        gap = quarter if j < quarter else 1
        for column in range(INNER_COLUMNS):  # Past the edge, repeat the last column.
            b[column] = element(&block.b, 0, min(j + column * gap, block.n - 1))
        i, ahead = 0, next_column
        while i < block.m:
            a = element(&block.a, i, 0)
            rows = strip_height(block.m - i) if INNER_ROWS == 6 else min(block.m - i, INNER_ROWS)
            if alone:
                single_inner_product(kind, a, b[0], block.k, totals)
            elif rows == INNER_ROWS:
                inner_tile(kind, block, a, b, INNER_ROWS, ahead, pace, totals)
            elif rows == 4:
                inner_tile(kind, block, a, b, min(4, INNER_ROWS), ahead, pace, totals)
            elif rows == 3:
                inner_tile(kind, block, a, b, 3, ahead, pace, totals)
            elif rows == 2:
                inner_tile(kind, block, a, b, 2, ahead, pace, totals)
            else:
                inner_tile(kind, block, a, b, 1, ahead, pace, totals)
            if vector is floats:
                finish_tile(block, <const float*>totals, i, j, gap, rows)
            else:
                finish_tile(block, <const double*>totals, i, j, gap, rows)
            i, ahead = i + rows, ahead + block.k // lanes(kind) * pace
        j = j + 1 if j + 1 < quarter else j + (INNER_COLUMNS - 1) * gap + 1


cdef void inner_tiles(const Product* block, bint alone) noexcept nogil:
    if block.dtype == FLOAT32:
        inner_block(<floats*>NULL, block, alone)
    else:
        inner_block(<doubles*>NULL, block, alone)


cdef void integer_rows(const Product* block) noexcept nogil:
    cdef Matrix a = block.a, b = block.b, out = block.out
    cdef int64_t i, j, p, total, factor, n = block.n, k = block.k
    cdef int64_t* sums
    cdef const int64_t* row
    for i in range(block.m):
        if b.column_stride == 8 and out.column_stride == 8 and n >= 8:
            sums = <int64_t*>element(&out, i, 0)
            for j in range(n):
                sums[j] = 0
            for p in range(k):
                factor, row = (<int64_t*>element(&a, i, p))[0], <int64_t*>element(&b, p, 0)
                for j in range(n):
                    sums[j] += factor * row[j]
            continue
        for j in range(n):
            total = 0
            if a.column_stride == 8 and b.row_stride == 8:
                for p in range(k):
                    total += (<int64_t*>element(&a, i, 0))[p] * (<int64_t*>element(&b, 0, j))[p]
            else:
                for p in range(k):
                    total += (<int64_t*>element(&a, i, p))[0] * (<int64_t*>element(&b, p, j))[0]
            (<int64_t*>element(&out, i, j))[0] = total


cdef inline void add_reals(const Product* whole, const real* terms, int64_t count) noexcept nogil:
    cdef double sums[256]
    cdef Product p = whole[0]
    cdef int64_t i, j, start, term, length
    for i in range(p.m):
        start = 0
        while start < p.n:
            length = min(256, p.n - start)
            for j in range(length):
                sums[j] = terms[j] if count else 0
            for term in range(1, count):
                for j in range(length):
                    sums[j] += terms[term * p.m * p.n + j]
            for j in range(length):
                sums[j] *= p.alpha
            for j in range(length if p.addend.data else 0):
                sums[j] += p.beta * (<real*>element(&p.addend, i, start + j))[0]
            for j in range(length):
                (<real*>element(&p.out, i, start + j))[0] = <real>sums[j]
            start, terms = start + length, terms + length


cdef void add_terms(const Product* product, const char* terms, int64_t count) noexcept nogil:
    if product.dtype == FLOAT32:
        add_reals(product, <const float*>terms, count)
    else:
        add_reals(product, <const double*>terms, count)
