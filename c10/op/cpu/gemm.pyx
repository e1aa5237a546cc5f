"""Matrix products on raw pointers: pick a method, cut the work into blocks, share them out.

Note [Order of summation]
A Plan depends on sizes and strides alone, and fixes the order in which each element is summed: the
method, the depth of a block and the slices of k. Cutting rows and columns changes no result, so
only that depends on the number of threads. OpenBLAS promises no such thing, so its grid is fixed.

Our tiles match OpenBLAS on large products with AVX2 and AVX-512, and beat it on the rest. Elsewhere
it has kernels for each processor (AVX, SVE, SME) where we have 16-byte vectors, so it takes the
large ones.
"""

from libc.stdlib cimport llabs

from c10.cpu.pool cimport parallel_for, thread_count
from c10.cpu.workspace cimport PACKING, PARTIAL_SUMS, workspace
from c10.guts.dtype cimport INT64, itemsize
from c10.op.cpu.blas cimport Blas, bind_blas, blas_block, suits_blas
from c10.op.cpu.loops.cast cimport move_box
from c10.op.cpu.loops.tiles cimport (
    TILE_ROWS, add_terms, dots, element, inner_tiles, integer_rows, outer_tiles, pack,
    panel_bytes, transposed, vector_bytes,
)

# Work is counted in vector multiply-adds, of which a core does one or two a cycle.
cdef enum:
    THREAD_WORK = 6_000  # the least that is worth a thread
    SMALL_WORK = 500  # Setting up a tile costs as much as running it.
    CHUNK_WORK = 400_000  # enough to hide the repacking that smaller chunks cause
    SMALL_BATCH = 32
    L1_BYTES = 32 << 10
    BLOCK_DEPTH = 384
    STRIP_BYTES = 192  # of packed `a`: whole cache lines, and whole tiles
    CACHED_BYTES = 4 << 20  # An operand this small is likely to be in some cache.
    INNER_DEPTH_VECTORS = 128
    INNER_MAX_ROWS = 48
    STREAM_MAX_ROWS = 3 * TILE_ROWS  # With more, packing `b` pays.
    SHORT_DOT_BYTES = 512
    SEAM_BYTES = 2048  # Reading this much of `b` costs as much as sharing a row of the result.
    SLICE_DEPTH = 512
    MAX_SLICES = 256
    PARTIAL_ELEMENTS = 1 << 18
    BLAS_MIN_SIDE = 96
    BLAS_BLOCK_SIDE = 384

cdef enum Method:
    OUTER_IN_PLACE
    OUTER_STREAMS  # see `run_streams`
    OUTER_PACKED
    INNER
    DOTS  # one row, whose products with the columns are few or short
    INTEGER
    BLAS

cdef struct Plan:
    Method method
    bint flipped  # compute the transpose, b.T @ a.T
    bint staged  # Outer tiles can't write the result, or read the addend, as it lies.
    int64_t depth  # of a block, along k
    int64_t slices  # of k, summed apart: long sums stay accurate, and small results use threads
    double work

cdef struct Job:
    Product product
    const Plan* plan
    char* terms
    int64_t rows, columns, slice_depth  # of a chunk
    int64_t row_chunks, column_chunks
    bint failed

cdef struct Batch:
    Product first
    Plan plan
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
cdef double per_vector_byte = 1.0 / vector_bytes
cdef Blas blas


cdef inline int64_t ceil_div(int64_t a, int64_t b) noexcept nogil:
    return 1 if a <= b else (a + b - 1) // b


cdef inline int64_t round_up(int64_t a, int64_t power_of_two) noexcept nogil:
    return (a + power_of_two - 1) & -power_of_two


cdef inline void flip(Product* p) noexcept nogil:
    p.m, p.n = p.n, p.m
    p.a, p.b = transposed(p.b), transposed(p.a)
    p.addend, p.out = transposed(p.addend), transposed(p.out)


cdef inline void normalize(Product* p) noexcept nogil:
    """A dimension of one element is dense, whatever its stride says."""
    cdef int64_t size = itemsize(p.dtype)
    if p.m == 1:
        p.a.row_stride = p.addend.row_stride = p.out.row_stride = size
    if p.n == 1:
        p.b.column_stride = p.addend.column_stride = p.out.column_stride = size
    if p.k == 1:
        p.a.column_stride = p.b.row_stride = size


cdef inline bint adds_rows(const Product* p, int64_t size) noexcept nogil:
    return not p.addend.data or p.addend.column_stride == size or p.addend.column_stride == 0


cdef inline double vectors(int64_t elements, int64_t size) noexcept nogil:
    return round_up(elements * size, vector_bytes) * per_vector_byte


cdef inline bint needs_packed_a(const Product* p, int64_t size) noexcept nogil:
    """Whether its columns are dense, and lie too far apart to stay in cache."""
    return p.a.row_stride == size and p.k * llabs(p.a.column_stride) > 4 * L1_BYTES and p.m > 1


cdef inline double outer_work(const Product* p, int64_t size) noexcept nogil:
    cdef double across = vectors(p.n, size), work = across * (p.m + 2) * (p.k + 2)
    if p.b.column_stride != size:
        work += across * p.k * 6 if p.b.row_stride == size else <double>p.n * p.k
    if needs_packed_a(p, size):
        work += vectors(p.m, size) * p.k * 6
    return work + 0.8 * p.m * p.n * ((p.out.column_stride != size) + (not adds_rows(p, size)))


cdef inline double inner_work(const Product* p, int64_t size) noexcept nogil:
    cdef double along = vectors(p.k, size)
    if p.m == 1 and p.n < 4:
        return 2 * along * p.n
    cdef double work = round_up(p.n, 4) * (p.m + 1.0) * (along + 5)
    return work if p.a.column_stride == size else work + <double>p.m * p.k


cdef inline bint is_as_good_as_packed(const Product* p) noexcept nogil:
    """Whether `b` fits the L2 cache, with rows an odd number of cache lines apart."""
    return p.b.row_stride & 127 == 64 and p.k * llabs(p.b.row_stride) <= 12 * L1_BYTES


cdef inline int64_t stream_depth(const Product* p, int64_t size) noexcept nogil:
    """How many rows of `b` to read side by side. Memory prefers few; the sums, many."""
    cdef int64_t b_bytes = p.k * p.n * size
    if p.n * size <= 2 * panel_bytes or b_bytes <= CACHED_BYTES // 8:
        return 128
    return 8 if p.m <= 2 else 64 if b_bytes <= CACHED_BYTES else 16


cdef inline bint is_outer(const Plan* plan) noexcept nogil:
    return plan.method <= OUTER_PACKED


cdef void choose(Plan* plan, Product* p) noexcept nogil:
    """Plan a product, and leave it normalized and flipped as planned."""
    cdef int64_t size = itemsize(p.dtype), area = p.m * p.n
    cdef Product other
    cdef double work
    normalize(p)
    plan[0] = Plan(OUTER_PACKED, False, False, BLOCK_DEPTH, 1, outer_work(p, size))
    if p.dtype == INT64:
        plan.method, plan.depth, plan.work = INTEGER, p.k, 0.5 * area * p.k
        return
    if plan.work > 100 or area == 1:  # Below this, choosing costs more than it can save.
        other = p[0]
        flip(&other)
        work = outer_work(&other, size)
        if work < 0.9 * plan.work:
            plan.flipped, plan.work = True, work
        # Inner tiles stream the larger operand, and keep the smaller in cache.
        if p.m <= p.n:
            other = p[0]
        if other.m <= INNER_MAX_ROWS and other.b.row_stride == size:
            work = inner_work(&other, size)
            if work < plan.work:
                plan.method, plan.flipped, plan.work = INNER, p.m > p.n, work
        if plan.flipped:
            flip(p)
    if plan.method == INNER:
        plan.depth = INNER_DEPTH_VECTORS * (4 if p.m == 1 else 1) * vector_bytes // size
        if p.m == 1 and p.a.column_stride == size and (p.n < 4 or p.k * size <= SHORT_DOT_BYTES):
            plan.method = DOTS
    elif p.b.column_stride == size:
        if p.k * llabs(p.b.row_stride) <= L1_BYTES or is_as_good_as_packed(p):
            plan.method = OUTER_IN_PLACE
        elif p.m <= STREAM_MAX_ROWS:
            plan.depth = stream_depth(p, size)
            plan.method = OUTER_STREAMS if plan.depth <= 16 and p.m <= TILE_ROWS else OUTER_IN_PLACE
    if p.k >= 2 * SLICE_DEPTH and area <= PARTIAL_ELEMENTS // 16:
        plan.slices = min(p.k // SLICE_DEPTH, MAX_SLICES, PARTIAL_ELEMENTS // area)
        plan.slices = <int64_t>min(plan.slices, plan.work / THREAD_WORK) & -2 or 1
        if plan.method == INNER and p.k < 16 * p.n:
            plan.slices = 1  # Whole columns stream better, and there are enough to share out.
    elif plan.depth <= 64 and p.n * size <= (16 << 10 if p.m <= 4 else 4 << 10):
        # Threads that split the columns would read short runs, and fight over the lines between.
        plan.slices = 2 if plan.work > 2 * THREAD_WORK and p.k >= 64 else 1
    if is_outer(plan) and plan.slices == 1:
        plan.staged = p.out.column_stride != size or not adds_rows(p, size)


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


cdef bint outer_block(Product block) noexcept nogil:
    cdef int64_t size = itemsize(block.dtype), top = 0, width = STRIP_BYTES
    cdef int64_t b_bytes = block.k * round_up(block.n * size, panel_bytes)
    cdef char* packed = workspace(PACKING, b_bytes + block.k * width)
    cdef Product strip
    if not packed:
        return False
    pack(block.dtype, block.b, block.k, block.n, panel_bytes, packed)
    block.b = Matrix(packed, panel_bytes, size)
    if not needs_packed_a(&block, size):
        outer_tiles(&block, True, NULL)
        return True
    while top < block.m:
        strip = part(&block, top, width // size, 0, block.n)
        pack(block.dtype, transposed(strip.a), strip.k, strip.m, width, packed + b_bytes)
        strip.a = Matrix(packed + b_bytes, size, width)
        outer_tiles(&strip, True, NULL)
        top += strip.m
    return True


cdef bint inner_block(Product block) noexcept nogil:
    """Pack `a` if its rows are not dense, or straddle cache lines and will be read often."""
    cdef int64_t size = itemsize(block.dtype), width = round_up(block.k * size, vector_bytes)
    cdef bint aligned = not (<int64_t>block.a.data | block.a.row_stride) & (vector_bytes - 1)
    cdef char* packed
    if block.a.column_stride != size or block.m > 1 and block.n >= 32 and not aligned:
        packed = workspace(PACKING, block.m * width)
        if not packed:
            return False
        pack(block.dtype, block.a, block.m, block.k, width, packed)
        block.a = Matrix(packed, width, size)
    inner_tiles(&block)
    return True


cdef inline void move_on(Product* block, int64_t depth) noexcept nogil:
    """Further along k, to add to what has been summed."""
    block.a.data, block.b.data = element(&block.a, 0, depth), element(&block.b, depth, 0)
    block.addend, block.beta = block.out, 1


cdef void run_streams(Product* block, int64_t streams) noexcept nogil:
    """Read `b` as so many long runs, a row of each at a time: memory is twice as fast that way as
    through neighbouring rows. The block is left with the rows that remain."""
    cdef int64_t length = block.k // streams
    cdef Product rows
    for _ in range(length):
        rows = block[0]
        rows.k = streams
        rows.a.column_stride *= length
        rows.b.row_stride *= length
        outer_tiles(&rows, False, NULL)
        move_on(block, 1)
    block.k -= length * streams
    if length and block.k:
        move_on(block, length * (streams - 1))


cdef inline int64_t block_depth(const Plan* plan, int64_t k) noexcept nogil:
    if k <= plan.depth:
        return k
    return min(round_up(ceil_div(k, ceil_div(k, plan.depth)), 16), plan.depth)


cdef bint run_blocks(const Plan* plan, Product block) noexcept nogil:
    """Walk along k in even steps, adding each block's product to the result."""
    if plan.method == OUTER_STREAMS:
        run_streams(&block, plan.depth)
        if not block.k:
            return True
    cdef int64_t remaining = block.k, depth = block_depth(plan, block.k)
    while True:
        block.k = min(depth, remaining)
        if plan.method < OUTER_PACKED:
            outer_tiles(&block, False, NULL)
        elif plan.method == DOTS:
            dots(&block, BatchDim(
                block.n, 0, block.b.column_stride, block.addend.column_stride,
                block.out.column_stride,
            ))
        elif plan.method == INTEGER:
            integer_rows(&block)
        elif plan.method == BLAS:
            blas_block(&blas, &block)
        elif not (inner_block(block) if plan.method == INNER else outer_block(block)):
            return False
        remaining -= block.k
        if not remaining:
            return True
        move_on(&block, depth)


cdef void copy_block(const Product* p, Matrix target, Matrix source) noexcept nogil:
    """Of the result's shape."""
    cdef int64_t size = itemsize(p.dtype), m = p.m, n = p.n
    if target.column_stride != size:
        target, source, m, n = transposed(target), transposed(source), n, m
    cdef int64_t[3] to = [target.column_stride // size, target.row_stride // size, 0]
    cdef int64_t[3] step = [source.column_stride // size, source.row_stride // size, 0]
    cdef int64_t[3] extents = [n, m, 1]
    move_box(target.data, to, source.data, step, extents, size)


cdef bint run_staged(const Plan* plan, Product block) noexcept nogil:
    cdef int64_t size = itemsize(block.dtype), pitch = round_up(block.n * size, vector_bytes)
    cdef Matrix out = block.out
    if out.column_stride != size:
        block.out = Matrix(workspace(PARTIAL_SUMS, block.m * pitch), pitch, size)
        if not block.out.data:
            return False
    if not adds_rows(&block, size):
        copy_block(&block, block.out, block.addend)
        block.addend = block.out
    if not run_blocks(plan, block):
        return False
    if out.column_stride != size:
        copy_block(&block, out, block.out)
    return True


cdef inline bint run_part(const Plan* plan, Product block) noexcept nogil:
    return run_staged(plan, block) if plan.staged else run_blocks(plan, block)


cdef void run_chunk(void* context, int64_t chunk) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Product p = job.product
    cdef int64_t column = chunk % job.column_chunks, row = chunk // job.column_chunks
    cdef int64_t term = row // job.row_chunks, start = term * job.slice_depth
    cdef int64_t size = itemsize(p.dtype)
    if job.terms:
        p.out = Matrix(job.terms + term * p.m * p.n * size, p.n * size, size)
        p.a.data, p.b.data = element(&p.a, 0, start), element(&p.b, start, 0)
        p.k, p.alpha, p.addend.data = min(job.slice_depth, p.k - start), 1, NULL
    p = part(&p, row % job.row_chunks * job.rows, job.rows, column * job.columns, job.columns)
    if not run_part(job.plan, p):
        job.failed = True


cdef void cut(Job* job, int64_t wanted, int threads) noexcept nogil:
    """Choose a grid of about `wanted` chunks.

    Each row of chunks reads `b` again, which costs more than reading `a` if it is packed. But two
    threads that write next to each other, row after row, take each other's cache lines.
    """
    cdef const Product* p = &job.product
    cdef int64_t size = itemsize(p.dtype), widest = p.n, down = 1, across
    cdef int64_t unit = 64 // size if is_outer(job.plan) else 16  # Threads share no cache line.
    cdef int64_t panels = ceil_div(p.n, unit), strips = ceil_div(p.m, TILE_ROWS)
    cdef double bias, repacking = 1
    if job.plan.method == BLAS:
        down, across = ceil_div(p.m, BLAS_BLOCK_SIDE), max(2, ceil_div(p.n, BLAS_BLOCK_SIDE))
        widest, wanted = ceil_div(panels, across) * unit, 1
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
        if down * across < threads:
            bias = min(bias, p.k * size / <double>SEAM_BYTES)
        if across < panels and (down == strips or p.n * down * bias > p.m * across):
            across += 1
        else:
            down += 1
    job.rows, job.columns = ceil_div(strips, down) * TILE_ROWS, ceil_div(panels, across) * unit
    job.row_chunks, job.column_chunks = ceil_div(p.m, job.rows), ceil_div(p.n, job.columns)


cdef inline int64_t useful_chunks(double work, int threads) noexcept nogil:
    """One for each thread that is worth using; more, where they are large, to even out delays."""
    if threads == 1 or work < 2 * THREAD_WORK:
        return 1
    if work < threads * THREAD_WORK:
        return <int64_t>(work / THREAD_WORK)
    return threads * <int64_t>max(1, min(work / (threads * CHUNK_WORK), 4))


cdef inline bint is_one_small_block(const Plan* plan, const Product* p) noexcept nogil:
    return plan.work < SMALL_WORK and 0 < p.k <= plan.depth and is_outer(plan) and not plan.staged


cdef bint run(const Plan* plan, const Product* p, int threads) noexcept nogil:
    cdef int64_t wanted = useful_chunks(plan.work, threads), slices = 1, chunk, chunks
    cdef Job job
    if p.k == 0 and p.dtype != INT64:
        add_terms(p, NULL, 0)
        return True
    if plan.method == OUTER_IN_PLACE and is_one_small_block(plan, p):
        outer_tiles(p, False, NULL)
        return True
    if plan.work < 2 * THREAD_WORK and plan.slices == 1:
        return run_part(plan, p[0])
    job.product, job.plan, job.terms, job.failed, job.slice_depth = p[0], plan, NULL, False, p.k
    if plan.slices > 1:
        job.slice_depth = round_up(ceil_div(p.k, plan.slices), 16)
        slices = ceil_div(p.k, job.slice_depth)
        job.terms = workspace(PARTIAL_SUMS, slices * p.m * p.n * itemsize(p.dtype))
        if not job.terms:
            return False
    cut(&job, ceil_div(min(wanted, threads) if slices > 1 else wanted, slices), threads)
    chunks = slices * job.row_chunks * job.column_chunks
    if wanted > 1:
        parallel_for(run_chunk, &job, chunks)
    else:
        for chunk in range(chunks):
            run_chunk(&job, chunk)
    if job.terms and not job.failed:
        add_terms(p, job.terms, slices)
    return not job.failed


cdef bint multiply(
    DType dtype, int threads, int64_t m, int64_t n, int64_t k, double alpha, Matrix a, Matrix b,
    Matrix addend, Matrix out,
) noexcept nogil:
    cdef Product p
    cdef Plan plan
    if m == 0 or n == 0:
        return True
    p.dtype, p.m, p.n, p.k, p.alpha, p.beta = dtype, m, n, k, alpha, 1
    p.a, p.b, p.addend, p.out = a, b, addend, out
    choose(&plan, &p)
    return run(&plan, &p, threads)


cdef inline BatchDim oriented(const Batch* batch, int index) noexcept nogil:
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


cdef bint run_small_blocks(const Plan* plan, Product* p, BatchDim* dim) noexcept nogil:
    cdef int64_t size = itemsize(p.dtype), room = p.k * round_up(p.n * size, panel_bytes), item
    cdef char* packed
    if plan.method == OUTER_PACKED:
        packed = workspace(PACKING, room * dim.size)
        if not packed:
            return False
        for item in range(dim.size if dim.b else 1):
            pack(p.dtype, p.b, p.k, p.n, panel_bytes, packed + item * room)
            p.b.data += dim.b
        p.b, dim.b = Matrix(packed, panel_bytes, size), room if dim.b else 0
    outer_tiles(p, plan.method == OUTER_PACKED, dim)
    return True


cdef void run_items(void* context, int64_t chunk) noexcept nogil:
    cdef Batch* batch = <Batch*>context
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
        elif batch.plan.method == DOTS and p.n == 1 and 0 < p.k <= batch.plan.depth:
            dots(&p, BatchDim(length, last.a, last.b, last.addend, last.out))
        else:
            for _ in range(length):
                if not run(&batch.plan, &p, batch.threads):
                    batch.failed = True
                advance(&p, &last, 1)
        item += length


cdef bint multiply_batch(const Product* first, const BatchDim* dims, int ndim) noexcept nogil:
    cdef Batch batch
    cdef int d, threads = thread_count()
    batch.first, batch.dims, batch.ndim, batch.count, batch.failed = first[0], dims, ndim, 1, False
    for d in range(ndim):
        batch.count *= dims[d].size
    if batch.count == 0 or first.m == 0 or first.n == 0:
        return True
    choose(&batch.plan, &batch.first)
    if (
        vector_bytes == 16 and batch.plan.method == OUTER_PACKED and not batch.plan.staged
        and batch.plan.slices == 1 and min(first.m, first.n, first.k) >= BLAS_MIN_SIDE
        and suits_blas(&batch.first) and bind_blas(&blas)
    ):
        batch.plan.method, batch.plan.depth = BLAS, 16 * BLOCK_DEPTH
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
