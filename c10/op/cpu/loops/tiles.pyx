"""The register tiles of matrix products.

Every element of a block is summed in the same order, whichever tile it falls in. A `kind` argument
is a null pointer that only selects the vector type.
"""

from c10.guts.dtype cimport BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from c10.op.cpu.loops.arithmetic cimport ceil_div, real
from c10.op.cpu.loops.inner cimport (
    BFLOATS, HALVES, PAIRS, PLAIN, Operands, dot_block, inner_block, load_right,
)
from c10.op.cpu.loops.packing cimport move_sheet, opaque, pack_vectors
from c10.op.cpu.loops.vector cimport (
    REGISTERS, VECTOR_BYTES, doubles, floats, lane_bytes, lanes, load, load_first, load_splat,
    multiply_add_lanes, multiply_add_words, pair_up, prefetch, splat, store, store_first, vector,
)

# Three quarters of the registers hold sums.
cdef enum:
    TILE_VECTORS = REGISTERS // 8
    STREAMS = 8  # rows of a 16-bit `b` that are read at once
    WIDENED_ROWS = 2  # rows of `a` that share each widening of them
    PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES
    WIDENED_VECTORS = WIDENED_SUMS * 4 // VECTOR_BYTES

vector_bytes = VECTOR_BYTES
panel_bytes = PANEL_BYTES


cdef inline bint has_pairs(const vector* kind, const Product* block) noexcept nogil:
    return VECTOR_BYTES == 64 and lane_bytes(kind) == 4 and block.dtype == BFLOAT16


cdef void pack_pairs(RawMatrix source, int64_t rows, int64_t columns, char* panels) noexcept nogil:
    cdef floats* kind = NULL
    cdef int64_t left, top, row, count, at
    cdef floats lower, upper
    for top in range(0, rows, 4):  # One row would write only a short piece of each panel.
        left = 0
        while left < columns:
            count = (columns - left) * (columns - left < lanes(kind))
            at = 4 * left // PANEL_BYTES * rows * PANEL_BYTES + 4 * left % PANEL_BYTES
            for row in range(top, min(top + 4, rows)):
                prefetch(element(&source, row + 4, left))
                prefetch(element(&source, row + 4, left) + source.row_stride // 2)
                lower = load_right(kind, element(&source, row, left), 0, count, BFLOATS)
                upper = load_right(
                    kind, element(&source, row, left) + source.row_stride // 2, 0, count, BFLOATS
                )
                store(pair_up(lower, upper), panels + at + row * PANEL_BYTES)
            left += lanes(kind)


cdef void pack(
    DType dtype, RawMatrix source, int64_t rows, int64_t columns, int64_t width, char* panels
) noexcept nogil:
    if VECTOR_BYTES == 64 and source.column_stride == 2:
        pack_pairs(source, rows, columns, panels)
    elif dtype != FLOAT64:
        pack_vectors(<floats*>NULL, source, rows, columns, width, panels)
    else:
        pack_vectors(<doubles*>NULL, source, rows, columns, width, panels)


cdef void into_lanes(DType dtype, Sheet sheet) noexcept nogil:
    if dtype == FLOAT32:
        move_sheet(<floats*>sheet.vectors, sheet, sheet.area, True)
    else:
        move_sheet(<doubles*>sheet.vectors, sheet, sheet.area, True)


cdef void out_of_lanes(DType dtype, Sheet sheet) noexcept nogil:
    if dtype == FLOAT32:
        move_sheet(<floats*>sheet.vectors, sheet, sheet.area, False)
    else:
        move_sheet(<doubles*>sheet.vectors, sheet, sheet.area, False)


# Evenly spaced tiles of one shape: side by side, one under another, or through a batch.
cdef struct TileRun:
    const Product* block
    const char* a
    const char* b
    const char* addend
    char* out
    BatchDim steps
    int64_t last_lanes  # lanes in use in the last vector of each row
    # Unless `pace` is 0, each tile prefetches from `ahead` bytes past its `b`, `pace` bytes further
    # for each step along k, and the next tile starts `stagger` bytes further on.
    int64_t ahead, pace, stagger
    bint ragged  # whether loading the last vector of `b` whole would read past the matrix


cdef inline void outer_sums(
    vector* sums, const Product* block, const char* a, const char* b, int rows, int vectors,
    int64_t ragged_lanes, const char* ahead, int64_t pace, bint streaming, bint pairs,
) noexcept nogil:
    cdef vector row[TILE_VECTORS]
    cdef vector factor
    cdef int64_t p, stride = block.a.row_stride
    cdef const char* lower = a + 3 * stride
    cdef int i, j
    for p in range(block.k, 0, -1):
        # Otherwise GCC keeps an offset for each row and spills them to vector registers.
        a, lower = opaque(a), opaque(lower) if rows > 3 else lower
        if streaming:
            for j in range((PANEL_BYTES + 63) // 64):
                prefetch(ahead + 64 * j)
            ahead += pace
        elif p % (64 // lane_bytes(sums)) == 7:  # once for each cache line of the next strip
            ahead = (lower + (rows - 4) * stride) if rows > 3 else a + (rows - 1) * stride
            for _ in range(rows):
                ahead = opaque(ahead + stride)
                prefetch(ahead)
        for j in range(vectors):
            if ragged_lanes and j == vectors - 1:
                row[j] = load_first(sums, b + j * VECTOR_BYTES, ragged_lanes)
            else:
                row[j] = load(sums, b + j * VECTOR_BYTES)
        for i in range(rows):
            factor = load_splat(sums, (a if i < 3 else lower) + i % 3 * stride)
            for j in range(vectors):
                sums[i * vectors + j] = multiply_add_words(
                    factor, row[j], sums[i * vectors + j], pairs
                )
        a, lower = a + block.a.column_stride, lower + block.a.column_stride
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
    const vector* kind, const TileRun* run, int rows, int vectors, bint pairs
) noexcept nogil:
    cdef Product block = run.block[0]  # A local copy can't alias the stores to `out`.
    cdef vector sums[TILE_ROWS * TILE_VECTORS]
    cdef int64_t last_lanes = run.last_lanes, ahead = run.ahead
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
            outer_sums(sums, &block, a, b, rows, vectors, last_lanes, NULL, 0, False, pairs)
        elif run.pace and vectors == TILE_VECTORS:
            outer_sums(sums, &block, a, b, rows, vectors, 0, b + ahead, run.pace, True, pairs)
            ahead += run.stagger
        else:
            outer_sums(sums, &block, a, b, rows, vectors, 0, NULL, 0, False, pairs)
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
    const vector* kind, const TileRun* run, int64_t rows, int vectors, bint pairs
) noexcept nogil:
    if rows == 6:
        outer_run(kind, run, 6, vectors, pairs)
    elif rows == 4:
        outer_run(kind, run, 4, vectors, pairs)
    elif rows == 3:
        outer_run(kind, run, 3, vectors, pairs)
    elif rows == 2:
        outer_run(kind, run, 2, vectors, pairs)
    else:
        outer_run(kind, run, 1, vectors, pairs)


cdef inline void outer_run_of_shape(
    const vector* kind, const TileRun* run, int64_t rows, int64_t vectors, bint pairs
) noexcept nogil:
    if vectors == TILE_VECTORS:
        outer_run_of_width(kind, run, rows, TILE_VECTORS, pairs)
    elif vectors == 1 or TILE_VECTORS == 2:
        outer_run_of_width(kind, run, rows, 1, pairs)
    elif vectors == 2:
        outer_run_of_width(kind, run, rows, 2, pairs)
    else:
        outer_run_of_width(kind, run, rows, TILE_VECTORS - 1, pairs)


cdef void any_outer_run(
    const vector* kind, const TileRun* run, int64_t rows, int64_t vectors
) noexcept nogil:
    if has_pairs(kind, run.block):
        outer_run_of_pairs(run, rows, vectors)
    else:
        outer_run_of_shape(kind, run, rows, vectors, False)


cdef void outer_run_of_pairs(const TileRun* run, int64_t rows, int64_t vectors) noexcept nogil:
    outer_run_of_shape(<floats*>NULL, run, rows, vectors, True)


cdef inline void outer_block(
    const vector* kind, const Product* block, bint packed, const BatchDim* batch, const char* next
) noexcept nogil:
    cdef int64_t step = lanes(kind), width = TILE_VECTORS * step, top = 0, left, rows, columns
    cdef int64_t panel = PANEL_BYTES, vectors, strips
    if packed:  # Panels that are deeper than the block have a column stride that says so.
        panel = max(block.k * PANEL_BYTES, width * block.b.column_stride)
    cdef TileRun run
    run.block, run.addend = block, NULL
    run.ahead, run.pace, run.stagger = STREAM_AHEAD, 0, 0
    if not packed and block.n * lane_bytes(kind) > 4 * STREAM_AHEAD:
        run.pace = block.b.row_stride
    while top < block.m:
        rows, strips, left = strip_height(block.m - top), 1, 0
        if next:  # Each strip fetches its share.
            run.pace = ceil_div(PANEL_BYTES * rows, block.m)
            run.ahead = (next - block.b.data) + block.k * PANEL_BYTES * top // block.m
            run.stagger = block.k * PANEL_BYTES * rows // block.m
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


cdef void any_outer_block(
    const Product* block, bint packed, const BatchDim* batch, const char* next
) noexcept nogil:
    if block.dtype != FLOAT64:
        outer_block(<floats*>NULL, block, packed, batch, next)
    else:
        outer_block(<doubles*>NULL, block, packed, batch, next)


cdef void outer_tiles(const Product* block, bint packed, const BatchDim* batch) noexcept nogil:
    any_outer_block(block, packed, batch, NULL)


cdef void outer_panel(const Product* block, const char* next) noexcept nogil:
    any_outer_block(block, True, NULL, next)


cdef void inner_tiles(const Product* block) noexcept nogil:
    if has_pairs(<floats*>NULL, block):
        inner_block(<floats*>NULL, block, PAIRS)
    elif block.dtype == FLOAT32:
        inner_block(<floats*>NULL, block, PLAIN)
    else:
        inner_block(<doubles*>NULL, block, PLAIN)


cdef inline void add_rows(
    vector* sums, const Product* p, int64_t first, int rows, int64_t top, int64_t gap, int count,
    Operands operands,
) noexcept nogil:
    """Add `count` rows of `b` that are `gap` apart, times their factors, to `rows` rows of sums.

    This leaves out the last columns, if they don't fill a vector.
    """
    cdef int64_t vectors = (p.n + lanes(sums) - 1) // lanes(sums), j
    cdef int64_t step = VECTOR_BYTES >> (operands != PLAIN)
    cdef int64_t ahead = STREAM_AHEAD if operands == PLAIN else p.b.row_stride
    cdef vector factors[WIDENED_ROWS * STREAMS]
    cdef vector totals[WIDENED_ROWS]
    cdef const char* b[STREAMS]
    cdef vector term
    cdef int i, r
    for r in range(count):
        b[r] = element(&p.b, top + r * gap, 0)
        for i in range(rows):
            factors[i * STREAMS + r] = load_splat(sums, element(&p.a, first + i, top + r * gap))
    sums += first * vectors
    for j in range(p.n // lanes(sums)):
        if not (first or j * step & 63):  # once for each cache line
            for r in range(count):
                prefetch(b[r] + ahead + j * step)
        for i in range(rows):
            totals[i] = sums[i * vectors + j]
        for r in range(count):
            term = load_right(sums, b[r], j * VECTOR_BYTES, 0, operands)
            for i in range(rows):
                totals[i] = multiply_add_lanes(factors[i * STREAMS + r], term, totals[i])
        for i in range(rows):
            sums[i * vectors + j] = totals[i]


cdef inline void add_last_columns(vector* sums, const Product* p, Operands operands) noexcept nogil:
    """What `add_rows` leaves out, in the same order."""
    cdef int64_t whole = p.n // lanes(sums), gap = p.k // STREAMS, step, top, i, at
    cdef vector term
    for step in range(p.k):
        top = step // STREAMS + step % STREAMS * gap if step < gap * STREAMS else step
        term = load_right(
            sums, element(&p.b, top, 0), whole * VECTOR_BYTES, p.n % lanes(sums), operands
        )
        for i in range(p.m):
            at = i * (whole + 1) + whole
            sums[at] = multiply_add_lanes(load_splat(sums, element(&p.a, i, top)), term, sums[at])


cdef inline void stream_block(
    const vector* kind, const Product* block, Operands operands
) noexcept nogil:
    cdef vector sums[WIDENED_VECTORS]
    cdef Product p = block[0]
    cdef int64_t vectors = (p.n + lanes(sums) - 1) // lanes(sums), gap = p.k // STREAMS, i, top
    for i in range(p.m * vectors):
        sums[i] = splat(sums, 0)
    for top in range(gap):
        for i in range(p.m // WIDENED_ROWS):
            add_rows(sums, &p, i * WIDENED_ROWS, WIDENED_ROWS, top, gap, STREAMS, operands)
        for i in range(p.m - p.m % WIDENED_ROWS, p.m):
            add_rows(sums, &p, i, 1, top, gap, STREAMS, operands)
    for top in range(gap * STREAMS, p.k):
        for i in range(p.m):
            add_rows(sums, &p, i, 1, top, 0, 1, operands)
    if p.n % lanes(sums):
        add_last_columns(sums, &p, operands)
    p.m = 1
    for i in range(block.m):
        p.out.data = element(&block.out, i, 0)
        p.addend.data = element(&block.addend, i, 0) if block.addend.data else NULL
        add_terms(&p, <const char*>(sums + i * vectors), 1)


cdef void stream_tiles(const Product* block) noexcept nogil:
    if block.dtype == FLOAT32:
        stream_block(<floats*>NULL, block, PLAIN)
    else:
        stream_block(<doubles*>NULL, block, PLAIN)


cdef inline void widening_block(const Product* block, Operands operands) noexcept nogil:
    if block.b.row_stride == 2:
        inner_block(<floats*>NULL, block, operands)
    else:
        stream_block(<floats*>NULL, block, operands)


cdef void widening_tiles(const Product* block, DType dtype) noexcept nogil:
    if VECTOR_BYTES > 16 and dtype == FLOAT16:
        widening_block(block, HALVES)
    elif VECTOR_BYTES > 16:
        widening_block(block, BFLOATS)


cdef void dots(const Product* first, BatchDim dim) noexcept nogil:
    if has_pairs(<floats*>NULL, first):
        dot_block(<floats*>NULL, first, dim, True)
    elif first.dtype == FLOAT32:
        dot_block(<floats*>NULL, first, dim, False)
    else:
        dot_block(<doubles*>NULL, first, dim, False)


cdef void integer_rows(const Product* block) noexcept nogil:
    cdef RawMatrix a = block.a, b = block.b, out = block.out
    cdef int64_t i, j, p, total, n = block.n, k = block.k
    cdef int64_t* sums
    cdef int64_t factors[4]
    cdef const int64_t* rows[4]
    for i in range(block.m):
        if b.column_stride == 8 and out.column_stride == 8 and n >= 8:
            sums = <int64_t*>element(&out, i, 0)
            for j in range(n):
                sums[j] = 0
            for p in range(0, k, 4):  # Four rows of `b` at a time spare loads and stores of sums.
                for j in range(4):
                    factors[j] = (<int64_t*>element(&a, i, p + j))[0] if p + j < k else 0
                    rows[j] = <int64_t*>element(&b, min(p + j, k - 1), 0)
                for j in range(n):
                    total = factors[0] * rows[0][j] + factors[1] * rows[1][j]
                    sums[j] += total + factors[2] * rows[2][j] + factors[3] * rows[3][j]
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
            if p.out.column_stride == sizeof(real):
                for j in range(length):
                    (<real*>element(&p.out, i, start))[j] = <real>sums[j]
            else:
                for j in range(length):
                    (<real*>element(&p.out, i, start + j))[0] = <real>sums[j]
            start, terms = start + length, terms + length


cdef void add_terms(const Product* product, const char* terms, int64_t count) noexcept nogil:
    if product.dtype != FLOAT64:
        add_reals(product, <const float*>terms, count)
    else:
        add_reals(product, <const double*>terms, count)
