"""Matrix products on raw pointers: cuts a product into blocks and runs them on the thread pool.

With AVX2 and AVX-512, c10's register tiles match OpenBLAS on large products and beat it on the
rest. On other processors c10 has only 16-byte vectors, while OpenBLAS has tuned kernels (AVX, SVE,
SME), so large products go to OpenBLAS, unless C10_CPU_CAPABILITY ends in `,plain`.
"""

from c10.cpu.pool cimport Task, parallel_for, thread_count
from c10.cpu.workspace cimport PACKING, PARTIAL_SUMS, workspace
from c10.guts.dtype cimport BFLOAT16, FLOAT32, FLOAT64, INT64
from c10.op.cpu.blas.gemm_plan cimport (
    BLAS, BLOCK_DEPTH, DOTS, INNER, INTEGER, L1_BYTES, OUTER_IN_PLACE, OUTER_PACKED, OUTER_STREAMS,
    PANEL_MAX_ROWS, STREAM_MAX_ROWS, THREAD_WORK, GemmPlan, adds_rows, choose, is_outer,
    needs_packed_a, needs_staging, normalize, round_up, suits_panel_order,
)
from c10.op.cpu.blas.openblas cimport Blas, bind_blas, blas_block, suits_blas
from c10.op.cpu.engine.site cimport finish
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.cast cimport convert, move_box
from c10.op.cpu.loops.tiles cimport (
    MAX_LANES, TILE_ROWS, WIDENED_SUMS, add_terms, dots, element, even_share, inner_tiles,
    integer_rows, outer_panel, outer_tiles, pack, panel_bytes, stream_tiles, transposed,
    vector_bytes, word_size,
)

from c10.cpu.capability import is_plain

cdef enum:
    SMALL_WORK = 500  # Below this much work, setting up a tile costs as much as running it.
    CHUNK_WORK = 400_000  # enough to hide the repacking that smaller chunks cause
    STREAMED_BYTES = 512 << 10  # the least part of `b` that memory delivers at full speed
    SMALL_BATCH = 32
    STRIP_ROWS = 48  # rows of `a` packed at a time: a multiple of the vector and tile sizes
    BAND = 64  # columns of a symmetric result that are computed together
    SEAM_BYTES = 2048  # Rereading this much of `b` costs as much as one falsely shared row.
    BLAS_MIN_SIDE = 96
    BLAS_BLOCK_SIDE = 384

cdef struct GemmJob:
    Product product
    const GemmPlan* plan
    char* terms
    int64_t rows, columns, slice_depth  # of a chunk
    int64_t row_chunks, column_chunks
    bint failed

cdef struct GemmBatch:
    Product first
    GemmPlan plan
    const BatchDim* dims
    int ndim, threads
    int64_t count, chunks
    bint failed

cdef extern from "<unistd.h>":
    """
    #ifdef _SC_LEVEL2_CACHE_SIZE
    #define l2_bytes() sysconf(_SC_LEVEL2_CACHE_SIZE)
    #else
    #define l2_bytes() 0
    #endif
    """
    int64_t l2_bytes()

# The packed block of `b` shares the L2 cache with the rows of `a` and `out` that pass through.
cdef int64_t block_bytes = min(max(l2_bytes(), 512 << 10), 2 << 20) * 7 // 16
cdef bint prefers_blas = vector_bytes == 16 and not is_plain()
cdef Blas blas


cdef inline Product part(
    const Product* p, int64_t top, int64_t rows, int64_t left, int64_t columns
) noexcept nogil:
    cdef Product block = p[0]
    block.m, block.n = min(rows, p.m - top), min(columns, p.n - left)
    block.a.data, block.b.data = element(&p.a, top, 0), element(&p.b, 0, left)
    block.out.data = element(&p.out, top, left)
    if p.addend.data:
        block.addend.data = element(&p.addend, top, left)
    return block


cdef inline void finish_block(const Epilogue* epilogue, const Product* p) noexcept nogil:
    if epilogue == NULL:
        return
    if p.out.column_stride == word_size(p.dtype):
        finish(epilogue, p.out.data, p.m, p.out.row_stride, p.n)
    else:
        finish(epilogue, p.out.data, p.n, p.out.column_stride, p.m)


cdef bint outer_block(Product block, bint is_packed, const Epilogue* epilogue) noexcept nogil:
    cdef int64_t size = word_size(block.dtype), top = 0, pitch = round_up(block.k * size, 64) | 64
    cdef int64_t b_bytes = 0 if is_packed else block.k * round_up(block.n * size, panel_bytes)
    cdef char* packed = workspace(PACKING, b_bytes + STRIP_ROWS * pitch)
    cdef Product strip
    if not packed:
        return False
    if not is_packed:
        pack(block.dtype, block.b, block.k, block.n, panel_bytes, packed)
        block.b = RawMatrix(packed, panel_bytes, size)
    # Rows that are a multiple of 4 KB apart would compete for the same sets of the L1 cache.
    cdef bint packs_a = (
        needs_packed_a(&block, size) or block.a.row_stride % 4096 == 0 and block.n >= 128
    )
    while top < block.m:
        strip = part(&block, top, STRIP_ROWS if packs_a or epilogue else block.m, 0, block.n)
        if packs_a:
            pack(block.dtype, strip.a, strip.m, strip.k, pitch, packed + b_bytes)
            strip.a = RawMatrix(packed + b_bytes, pitch, size)
        outer_tiles(&strip, True, NULL)
        finish_block(epilogue, &strip)
        top += strip.m
    return True


cdef bint inner_block(Product block) noexcept nogil:
    """Pack `a` if its rows are not dense, or straddle cache lines and will be read often."""
    cdef int64_t size = word_size(block.dtype), width = round_up(block.k * size, vector_bytes)
    cdef bint aligned = not (<int64_t>block.a.data | block.a.row_stride) & (vector_bytes - 1)
    cdef char* packed
    if block.a.column_stride != size or block.m > 1 and block.n >= 32 and not aligned:
        packed = workspace(PACKING, block.m * width)
        if not packed:
            return False
        pack(block.dtype, block.a, block.m, block.k, width, packed)
        block.a = RawMatrix(packed, width, size)
    inner_tiles(&block)
    return True


cdef bint dot_block(Product p) noexcept nogil:
    """`b` may be strided along k only if it is a single column."""
    cdef int64_t size = word_size(p.dtype), length = round_up(p.k * size, vector_bytes)
    cdef char* packed = NULL
    cdef DType word = FLOAT32 if size == 4 else FLOAT64
    if p.a.column_stride != size or p.b.row_stride != size:
        packed = workspace(PACKING, 2 * length)
        if not packed:
            return False
    if p.a.column_stride != size:
        convert(packed, word, 1, p.a.data, word, p.a.column_stride // size, p.k)
        p.a.data = packed
    if p.b.row_stride != size:
        convert(packed + length, word, 1, p.b.data, word, p.b.row_stride // size, p.k)
        p.b.data = packed + length
    dots(&p, BatchDim(p.n, 0, p.b.column_stride, p.addend.column_stride, p.out.column_stride))
    return True


cdef inline void move_on(Product* block, int64_t depth) noexcept nogil:
    """Advance `depth` along k, and make the next block add to the sums so far."""
    block.a.data, block.b.data = element(&block.a, 0, depth), element(&block.b, depth, 0)
    block.addend, block.beta = block.out, 1


cdef void run_streams(const Product* block) noexcept nogil:
    cdef int64_t most = (WIDENED_SUMS * 4 // word_size(block.dtype) // block.m) & -MAX_LANES
    cdef int64_t width = round_up(even_share(block.n, most), MAX_LANES), left = 0
    cdef Product columns
    while left < block.n:
        columns = part(block, 0, block.m, left, width)
        stream_tiles(&columns)
        left += width


cdef inline int64_t block_depth(const GemmPlan* plan, int64_t k) noexcept nogil:
    if k <= plan.depth:
        return k
    return min(round_up(ceil_div(k, ceil_div(k, plan.depth)), 16), plan.depth)


cdef bint run_panels(const GemmPlan* plan, const Product* block) noexcept nogil:
    """Walk `b` in the order of memory, so that its next part is fetched during the sums."""
    cdef int64_t size = word_size(block.dtype), width = panel_bytes // size, left = 0, top
    cdef int64_t depth = block_depth(plan, block.k)
    cdef char* packed = NULL if plan.is_packed else workspace(PACKING, depth * panel_bytes)
    cdef Product panel, piece
    if not (packed or plan.is_packed):
        return False
    while left < block.n:
        panel, left, top = part(block, 0, block.m, left, width), left + width, 0
        while top < block.k:
            panel.k = min(depth, block.k - top)
            piece = panel
            if packed:
                pack(piece.dtype, panel.b, piece.k, piece.n, panel_bytes, packed)
                piece.b = RawMatrix(packed, panel_bytes, size)
                outer_panel(&piece, element(&block.b, 0, left) + top * panel_bytes)
            else:
                outer_panel(&piece, piece.b.data + piece.k * panel_bytes)
            move_on(&panel, depth)
            top += depth
    return True


cdef bint run_blocks(const GemmPlan* plan, Product block, const Epilogue* epilogue) noexcept nogil:
    """Walk along k in even steps, adding each block's product to the result.

    Only OUTER_PACKED takes an epilogue.
    """
    if plan.by_panels:
        if not run_panels(plan, &block):
            return False
        finish_block(epilogue, &block)
        return True
    cdef int64_t remaining = block.k, depth = block_depth(plan, block.k)
    while True:
        block.k = min(depth, remaining)
        if plan.method == OUTER_STREAMS:
            run_streams(&block)
        elif plan.method == OUTER_IN_PLACE:
            outer_tiles(&block, False, NULL)
        elif plan.method == DOTS:
            if not dot_block(block):
                return False
        elif plan.method == INTEGER:
            integer_rows(&block)
        elif plan.method == BLAS:
            blas_block(&blas, &block)
        elif plan.method == INNER:
            if not inner_block(block):
                return False
        elif not outer_block(block, plan.is_packed, epilogue if block.k == remaining else NULL):
            return False
        remaining -= block.k
        if not remaining:
            return True
        move_on(&block, depth)


cdef void copy_block(const Product* p, RawMatrix target, RawMatrix source) noexcept nogil:
    """Copy between two matrices that have the shape of the product's result."""
    cdef int64_t size = word_size(p.dtype), m = p.m, n = p.n
    if target.column_stride != size:
        target, source, m, n = transposed(target), transposed(source), n, m
    cdef int64_t[3] to = [target.column_stride // size, target.row_stride // size, 0]
    cdef int64_t[3] step = [source.column_stride // size, source.row_stride // size, 0]
    cdef int64_t[3] extents = [n, m, 1]
    move_box(target.data, to, source.data, step, extents, size)


cdef bint run_staged(const GemmPlan* plan, Product block) noexcept nogil:
    cdef int64_t size = word_size(block.dtype), pitch = round_up(block.n * size, vector_bytes)
    cdef RawMatrix out = block.out
    if out.column_stride != size:
        block.out = RawMatrix(workspace(PARTIAL_SUMS, block.m * pitch), pitch, size)
        if not block.out.data:
            return False
    if not adds_rows(&block, size):
        copy_block(&block, block.out, block.addend)
        block.addend = block.out
    if not run_blocks(plan, block, NULL):
        return False
    if out.column_stride != size:
        copy_block(&block, out, block.out)
    return True


cdef inline bint run_part(const GemmPlan* plan, Product block) noexcept nogil:
    cdef const Epilogue* epilogue = plan.epilogue if plan.slices == 1 else NULL
    if plan.method == OUTER_PACKED and not plan.staged:
        return run_blocks(plan, block, epilogue)
    if not (run_staged(plan, block) if plan.staged else run_blocks(plan, block, NULL)):
        return False
    finish_block(epilogue, &block)
    return True


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef GemmJob* job = <GemmJob*>context
    cdef Product p = job.product
    cdef int64_t column = chunk % job.column_chunks, row = chunk // job.column_chunks
    cdef int64_t term = row // job.row_chunks, start = term * job.slice_depth
    cdef int64_t size = word_size(p.dtype)
    if job.terms:
        p.out = RawMatrix(job.terms + term * p.m * p.n * size, p.n * size, size)
        p.a.data, p.b.data = element(&p.a, 0, start), element(&p.b, start, 0)
        p.k, p.alpha, p.addend.data = min(job.slice_depth, p.k - start), 1, NULL
    p = part(&p, row % job.row_chunks * job.rows, job.rows, column * job.columns, job.columns)
    if not run_part(job.plan, p):
        job.failed = True


cdef inline bint is_worth_mirroring(const GemmPlan* plan, const Product* p) noexcept nogil:
    """Whether the product is a @ a.T, so that half of it can be copied from the other half."""
    return (
        p.a.data == p.b.data and p.m == p.n >= 3 * BAND and p.k >= BAND and not p.addend.data
        and p.a.row_stride == p.b.column_stride and p.a.column_stride == p.b.row_stride
        and is_outer(plan) and plan.slices == 1 and not plan.epilogue
    )


cdef void run_band(void* context, int64_t band) noexcept nogil:
    """Compute a band of columns down to the diagonal, and copy it to its mirror image."""
    cdef GemmJob* job = <GemmJob*>context
    cdef int64_t left = band * job.columns
    cdef Product p = part(&job.product, 0, left + job.columns, left, job.columns)
    if not run_part(job.plan, p):
        job.failed = True
    p.m = left
    if left:
        copy_block(&p, transposed(part(&job.product, left, p.n, 0, left).out), p.out)


cdef void cut(GemmJob* job, int64_t wanted, int threads) noexcept nogil:
    """Choose a grid of about `wanted` chunks.

    Each row of chunks reads `b` again, which favours splitting columns when `b` must be packed. But
    two threads that write neighbouring columns falsely share a cache line in every row.
    """
    cdef const Product* p = &job.product
    cdef int64_t size = word_size(p.dtype), widest = p.n, down = 1, across
    cdef int64_t unit = 64 // size if is_outer(job.plan) else 16  # Threads share no cache line.
    cdef int64_t tiles = ceil_div(p.n * size, panel_bytes)
    if job.plan.is_packed or job.plan.by_panels or (
        # A narrow tile has too few sums to hide the latency of pairs, so keep to whole ones if the
        # threads can share them evenly.
        p.dtype == BFLOAT16 and is_outer(job.plan) and (tiles % threads == 0 or tiles > 8 * threads)
    ):
        unit = max(unit, panel_bytes // size)
    cdef int64_t panels = ceil_div(p.n, unit), strips = ceil_div(p.m, TILE_ROWS)
    cdef double bias, repacking = 1
    if job.plan.method == BLAS:
        down, across = ceil_div(p.m, BLAS_BLOCK_SIDE), max(2, ceil_div(p.n, BLAS_BLOCK_SIDE))
        widest, wanted = ceil_div(panels, across) * unit, 1
    elif job.plan.by_panels:
        repacking = p.m  # Reading `b` from memory again costs more than any seam.
    elif job.plan.method == OUTER_PACKED:
        widest = block_bytes // (block_depth(job.plan, job.slice_depth) * size)
        repacking = 1 if needs_packed_a(p, size) else 4
    elif job.plan.method != INNER and job.plan.method != DOTS:
        widest = 4 * L1_BYTES // (min(p.m, <int64_t>STREAM_MAX_ROWS) * size)
    across = ceil_div(panels, max(widest // unit, 1))
    while down * across % wanted and (down < strips or across < panels):
        if down * across > 8 * wanted:
            break  # The last, uneven round is a small part of the whole.
        bias = repacking
        if down * across < threads and not (job.plan.is_packed or job.plan.by_panels):
            bias = min(bias, p.k * size / <double>SEAM_BYTES)
        if across < panels and (down == strips or p.n * down * bias > p.m * across):
            across += 1
        else:
            down += 1
    job.rows, job.columns = ceil_div(strips, down) * TILE_ROWS, ceil_div(panels, across) * unit
    job.row_chunks, job.column_chunks = ceil_div(p.m, job.rows), ceil_div(p.n, job.columns)


cdef inline int64_t useful_chunks(double work, int threads) noexcept nogil:
    """One chunk for each thread worth using, or several if they are large, to balance the load."""
    if threads == 1 or work < 2 * THREAD_WORK:
        return 1
    if work < threads * THREAD_WORK:
        return <int64_t>(work / THREAD_WORK)
    return threads * <int64_t>max(1, min(work / (threads * CHUNK_WORK), 4))


cdef inline bint is_one_small_block(const GemmPlan* plan, const Product* p) noexcept nogil:
    return plan.work < SMALL_WORK and 0 < p.k <= plan.depth and is_outer(plan) and not plan.staged


cdef inline bint is_one_dense_dot(const GemmPlan* plan, const Product* p) noexcept nogil:
    return (
        plan.method == DOTS and p.n == 1 and 0 < p.k <= plan.depth
        and p.a.column_stride == p.b.row_stride == word_size(p.dtype)
    )


cdef inline void run_chunks(Task task, GemmJob* job, int64_t chunks, int64_t wanted) noexcept nogil:
    cdef int64_t chunk
    if wanted > 1:
        parallel_for(task, job, chunks)
    else:
        for chunk in range(chunks):
            task(job, chunk)


cdef bint run(const GemmPlan* plan, const Product* p, int threads) noexcept nogil:
    cdef int64_t wanted = useful_chunks(plan.work, threads), slices = 1
    cdef int64_t b_bytes = p.k * p.n * word_size(p.dtype)
    cdef GemmJob job
    if p.k == 0 and p.dtype != INT64:
        add_terms(p, NULL, 0)
        return True
    if (plan.method == OUTER_IN_PLACE or plan.is_packed) and is_one_small_block(plan, p):
        outer_tiles(p, plan.is_packed, NULL)
        finish_block(plan.epilogue, p)
        return True
    if plan.work < 2 * THREAD_WORK and plan.slices == 1:
        return run_part(plan, p[0])
    job.product, job.plan, job.terms, job.failed, job.slice_depth = p[0], plan, NULL, False, p.k
    if is_worth_mirroring(plan, p):
        job.columns = BAND * min(max(p.n // (8 * BAND), 1), 16 // word_size(p.dtype))
        run_chunks(run_band, &job, ceil_div(p.n, job.columns), wanted)
        return not job.failed
    if plan.slices > 1:
        job.slice_depth = round_up(ceil_div(p.k, plan.slices), 16)
        slices = ceil_div(p.k, job.slice_depth)
        job.terms = workspace(PARTIAL_SUMS, slices * p.m * p.n * word_size(p.dtype))
        if not job.terms:
            return False
    elif p.m == 1 and wanted > 1 and (plan.method == INNER or plan.method == DOTS):
        # Memory serves the threads unevenly, and short chunks let them end together.
        wanted = max(wanted, min(b_bytes // (threads * STREAMED_BYTES), 64) * threads)
    cut(&job, ceil_div(min(wanted, threads) if slices > 1 else wanted, slices), threads)
    run_chunks(run_chunk, &job, slices * job.row_chunks * job.column_chunks, wanted)
    if job.terms and not job.failed:
        add_terms(p, job.terms, slices)
        finish_block(plan.epilogue, p)
    return not job.failed


cdef bint multiply(
    DType dtype, int threads, int64_t m, int64_t n, int64_t k, double alpha, RawMatrix a,
    RawMatrix b, RawMatrix addend, RawMatrix out,
) noexcept nogil:
    cdef Product p
    cdef GemmPlan plan
    if m == 0 or n == 0:
        return True
    p.dtype, p.m, p.n, p.k, p.alpha, p.beta = dtype, m, n, k, alpha, 1
    p.a, p.b, p.addend, p.out = a, b, addend, out
    choose(&plan, &p)
    return run(&plan, &p, threads)


cdef inline BatchDim oriented(const GemmBatch* batch, int index) noexcept nogil:
    cdef BatchDim dim = batch.dims[index]
    if batch.plan.flipped:
        dim.a, dim.b = dim.b, dim.a
    return dim


cdef inline void advance(Product* p, const BatchDim* dim, int64_t steps) noexcept nogil:
    p.a.data += steps * dim.a
    p.b.data += steps * dim.b
    p.out.data += steps * dim.out
    if p.addend.data:
        p.addend.data += steps * dim.addend


cdef bint run_small_blocks(const GemmPlan* plan, Product* p, BatchDim* dim) noexcept nogil:
    cdef int64_t size = word_size(p.dtype), room = p.k * round_up(p.n * size, panel_bytes), item
    cdef char* packed
    if plan.method == OUTER_PACKED:
        packed = workspace(PACKING, room * dim.size)
        if not packed:
            return False
        for item in range(dim.size if dim.b else 1):
            pack(p.dtype, p.b, p.k, p.n, panel_bytes, packed + item * room)
            p.b.data += dim.b
        p.b, dim.b = RawMatrix(packed, panel_bytes, size), room if dim.b else 0
    outer_tiles(p, plan.method == OUTER_PACKED, dim)
    return True


cdef void run_items(void* context, int64_t chunk) noexcept nogil:
    cdef GemmBatch* batch = <GemmBatch*>context
    cdef BatchDim dim, last = oriented(batch, batch.ndim - 1)
    cdef int64_t share = ceil_div(batch.count, batch.chunks), item = chunk * share, rest, length
    cdef int64_t end = min(item + share, batch.count)
    cdef Product p
    cdef int d
    while item < end:
        p, rest = batch.first, item
        for d in range(batch.ndim - 1, -1, -1):
            dim = oriented(batch, d)
            advance(&p, &dim, rest % dim.size)
            rest //= dim.size
        length = min(end - item, last.size - item % last.size)
        if is_one_small_block(&batch.plan, &p):
            dim = last
            dim.size = length = min(length, SMALL_BATCH)
            if not run_small_blocks(&batch.plan, &p, &dim):
                batch.failed = True
        elif is_one_dense_dot(&batch.plan, &p):
            dots(&p, BatchDim(length, last.a, last.b, last.addend, last.out))
        else:
            for _ in range(length):
                if not run(&batch.plan, &p, batch.threads):
                    batch.failed = True
                advance(&p, &last, 1)
        item += length


cdef inline bint is_blas_size(const Product* p) noexcept nogil:
    return prefers_blas and min(p.m, p.n, p.k) >= BLAS_MIN_SIDE


cdef inline void consider_blas(GemmPlan* plan, const Product* p) noexcept nogil:
    if (
        is_blas_size(p) and plan.method == OUTER_PACKED and not plan.staged and plan.slices == 1
        and suits_blas(p) and bind_blas(&blas)
    ):
        plan.method, plan.depth, plan.by_panels = BLAS, 16 * BLOCK_DEPTH, False


cdef bint multiply_batch(const Product* first, const BatchDim* dims, int ndim) noexcept nogil:
    cdef GemmBatch batch
    cdef int d, threads = thread_count()
    batch.first, batch.dims, batch.ndim, batch.count, batch.failed = first[0], dims, ndim, 1, False
    for d in range(ndim):
        batch.count *= dims[d].size
    if batch.count == 0 or first.m == 0 or first.n == 0:
        return True
    choose(&batch.plan, &batch.first)
    consider_blas(&batch.plan, &batch.first)
    if ndim == 0:
        return run(&batch.plan, &batch.first, threads)
    if batch.count < 8 * threads and batch.count % threads and batch.plan.work > CHUNK_WORK:
        batch.threads, batch.chunks = threads, 1
    else:
        batch.threads = 1
        batch.chunks = useful_chunks((batch.plan.work + 20) * batch.count, threads)
        batch.chunks = min(batch.chunks, batch.count)
    parallel_for(run_items, &batch, batch.chunks)
    return not batch.failed


cdef bint suits_panels(const Product* p) noexcept nogil:
    cdef Product chosen = p[0]
    cdef GemmPlan plan
    choose(&plan, &chosen)
    if plan.method == OUTER_IN_PLACE and not plan.flipped:
        if p.m <= TILE_ROWS or p.k * p.n * word_size(p.dtype) <= L1_BYTES:
            return False
    if plan.flipped and p.m <= STRIP_ROWS and p.m * word_size(p.dtype) % panel_bytes == 0:
        return False  # The rows of `a` fill whole panels, and `b` streams past them as it is.
    if plan.flipped or p.k * panel_bytes > L1_BYTES:
        if p.m == 1 or p.n * word_size(p.dtype) < 2 * vector_bytes:
            return False
    return (
        is_outer(&plan) and plan.method != OUTER_STREAMS and not is_blas_size(p)
        and p.m <= PANEL_MAX_ROWS  # With more, packing costs too little to be worth a copy of `b`.
    )


cdef void settle(SettledProduct* settled, const Product* p, bint has_panels) noexcept nogil:
    cdef GemmPlan* plan = &settled.plan
    cdef Product* product = &settled.product
    cdef int64_t size = word_size(p.dtype)
    product[0] = p[0]
    choose(plan, product)
    if has_panels:  # The depth and the slices stay, and with them the order of each sum.
        product[0] = p[0]
        normalize(product)
        product.b = RawMatrix(NULL, panel_bytes, p.k * size)
        plan.method, plan.is_packed, plan.flipped = OUTER_PACKED, True, False
        plan.by_panels, plan.staged = suits_panel_order(product, size), needs_staging(plan, product)
    else:
        consider_blas(plan, product)


cdef bint multiply_settled(
    const SettledProduct* settled, char* a, char* b, char* addend, char* out,
    const Epilogue* epilogue,
) noexcept nogil:
    cdef Product p = settled.product
    cdef GemmPlan plan = settled.plan
    p.a.data, p.b.data = b if plan.flipped else a, a if plan.flipped else b
    p.addend.data, p.out.data, plan.epilogue = addend, out, epilogue
    return run(&plan, &p, thread_count())
