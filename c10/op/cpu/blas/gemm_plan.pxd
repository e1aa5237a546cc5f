# How gemm picks the method for a product, from an estimate of each one's work.
#
# Note [Order of summation]
# A GemmPlan depends only on sizes and strides, and fixes the order in which each element is summed:
# the method, the depth of a block and the slices of k. Splitting rows and columns changes no
# result, so only that split depends on the number of threads. OpenBLAS gives no such promise, so
# the blocks handed to it are the same for any number of threads.

from libc.stdint cimport int64_t
from libc.stdlib cimport llabs

from c10.guts.dtype cimport BFLOAT16, INT64
from c10.op.cpu.engine.site cimport Epilogue
from c10.op.cpu.loops.tiles cimport (
    TILE_ROWS, Product, panel_bytes, transposed, vector_bytes, word_size,
)

# Work is counted in vector multiply-adds, of which a core does one or two a cycle.
cdef enum:
    THREAD_WORK = 6_000  # the least that is worth a thread
    L1_BYTES = 32 << 10
    BLOCK_DEPTH = 384
    CACHED_BYTES = 4 << 20  # An operand this small is likely to be in some cache.
    INNER_DEPTH_VECTORS = 128
    INNER_MAX_ROWS = 48
    STREAM_MAX_ROWS = 3 * TILE_ROWS  # With more rows, packing `b` pays.
    PANEL_MAX_ROWS = 256  # With more, the wait for a block of `b` is short beside its use.
    LARGE_BYTES = 256 << 10  # An operand this large is unlikely to be in the core's own caches.
    SHORT_DOT_BYTES = 512
    SLICE_DEPTH = 512
    MAX_SLICES = 256
    PARTIAL_ELEMENTS = 1 << 18

cdef enum Method:
    OUTER_IN_PLACE
    OUTER_STREAMS  # reads `b` in place, as a few long sequential runs
    OUTER_PACKED
    INNER
    DOTS  # a single row of `a`, times columns that are few, short or one long run of memory
    INTEGER
    BLAS

cdef struct GemmPlan:
    Method method
    bint flipped  # compute the transpose, b.T @ a.T
    bint staged  # The result or the addend needs a buffer, as its rows are not dense.
    int64_t depth  # of a block, along k
    int64_t slices  # of k, summed apart: long sums stay accurate, and small results use threads
    double work
    bint is_packed  # `b` is in panels already
    bint by_panels  # OUTER_PACKED takes one panel of `b` at a time, and prefetches the next
    const Epilogue* epilogue  # or NULL


cdef inline int64_t round_up(int64_t a, int64_t power_of_two) noexcept nogil:
    return (a + power_of_two - 1) & -power_of_two


cdef inline void flip(Product* p) noexcept nogil:
    p.m, p.n = p.n, p.m
    p.a, p.b = transposed(p.b), transposed(p.a)
    p.addend, p.out = transposed(p.addend), transposed(p.out)


cdef inline void normalize(Product* p) noexcept nogil:
    """A dimension of one element is dense, whatever its stride says."""
    cdef int64_t size = word_size(p.dtype)
    if p.m == 1:
        p.a.row_stride = p.addend.row_stride = p.out.row_stride = size
    if p.n == 1:
        p.b.column_stride = p.addend.column_stride = p.out.column_stride = size
    if p.k == 1 and p.b.column_stride != 2:
        p.a.column_stride = p.b.row_stride = size


cdef inline bint adds_rows(const Product* p, int64_t size) noexcept nogil:
    return not p.addend.data or p.addend.column_stride == size or p.addend.column_stride == 0


cdef inline double vectors(int64_t elements, int64_t size) noexcept nogil:
    return round_up(elements * size, vector_bytes) / <double>vector_bytes


cdef inline bint needs_packed_a(const Product* p, int64_t size) noexcept nogil:
    """Whether `a` has dense columns that lie too far apart to stay in the cache."""
    return p.a.row_stride == size and p.k * llabs(p.a.column_stride) > 4 * L1_BYTES and p.m > 1


cdef inline bint suits_panel_order(const Product* p, int64_t size) noexcept nogil:
    """Whether reading `b` takes long enough, beside the sums, that the two should overlap."""
    return p.k * p.n * size >= LARGE_BYTES and p.m <= PANEL_MAX_ROWS and not needs_packed_a(p, size)


cdef inline bint is_large_layer(const Product* p, int64_t size) noexcept nogil:
    """Whether `b` is the transpose of a large dense matrix, so that each panel is one run of it."""
    return (
        p.b.row_stride == size and p.b.column_stride == p.k * size and suits_panel_order(p, size)
        and p.n * size >= 2 * panel_bytes and p.k < 16 * p.n
    )


cdef inline bint is_one_stream(const Product* p, int64_t size) noexcept nogil:
    """Whether one row is best served by reading `b` from end to end, a column at a time."""
    return (
        is_large_layer(p, size) and p.k * p.n * size >= CACHED_BYTES // 4
        and 2 * SHORT_DOT_BYTES <= p.k * size <= L1_BYTES // 2
    )


cdef inline bint outgrows_inner_tiles(const Product* p, int64_t size) noexcept nogil:
    """For a large layer. Inner tiles read all of `a` for every few columns, so it must be small."""
    if p.dtype == BFLOAT16:  # Its sums are twice as fast, so packing costs more beside them.
        return p.m > 20
    return p.m > 10 or p.m > 7 and p.m * p.k * size > L1_BYTES


cdef inline double outer_work(const Product* p, int64_t size) noexcept nogil:
    cdef double across = vectors(p.n, size), work = across * (p.m + 2) * (p.k + 2)
    if p.dtype == BFLOAT16 and across == 1:
        work *= 2  # Six sums hide half of the latency of pairs.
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
    if panel_bytes == 2 * vector_bytes and p.m > TILE_ROWS:
        work *= 1.25  # With 16 registers the tile is 3 by 4, and loads limit it.
    return work if p.a.column_stride == size else work + <double>p.m * p.k


cdef inline bint is_as_good_as_packed(const Product* p) noexcept nogil:
    """Whether `b` fits the L2 cache, with rows an odd number of cache lines apart."""
    return p.b.row_stride & 127 == 64 and p.k * llabs(p.b.row_stride) <= 12 * L1_BYTES


cdef inline int64_t stream_depth(const Product* p, int64_t size) noexcept nogil:
    """How many rows of `b` to read at once: fewer suit the prefetcher, more suit the sums."""
    cdef int64_t b_bytes = p.k * p.n * size
    if p.n * size <= 2 * panel_bytes or b_bytes <= CACHED_BYTES // 8:
        return 128
    return 8 if p.m <= 2 else 64 if b_bytes <= CACHED_BYTES else 16


cdef inline bint is_outer(const GemmPlan* plan) noexcept nogil:
    return plan.method <= OUTER_PACKED


cdef inline bint needs_staging(const GemmPlan* plan, const Product* p) noexcept nogil:
    cdef int64_t size = word_size(p.dtype)
    return is_outer(plan) and plan.slices == 1 and (
        p.out.column_stride != size or not adds_rows(p, size)
    )


cdef inline void choose(GemmPlan* plan, Product* p) noexcept nogil:
    """Choose the plan of a product. `p` is normalized, and transposed if the plan says so."""
    cdef int64_t size = word_size(p.dtype), area = p.m * p.n
    cdef Product other
    cdef double work
    normalize(p)
    cdef bint is_layer = is_large_layer(p, size)
    work = outer_work(p, size)
    plan[0] = GemmPlan(OUTER_PACKED, False, False, BLOCK_DEPTH, 1, work, False, False, NULL)
    if p.dtype == INT64:
        plan.method, plan.depth, plan.work = INTEGER, p.k, 0.5 * area * p.k
        return
    if area == 1:
        plan.method, plan.work = INNER, inner_work(p, size)
    elif p.b.column_stride == 2:  # pairs that only packing can join
        plan.work = vectors(p.n, size) * (p.m + 8) * p.k
    elif plan.work > 100:  # Below this, choosing costs more than it can save.
        other = p[0]
        flip(&other)
        work = outer_work(&other, size)
        if work < 0.9 * plan.work:
            plan.flipped, plan.work = True, work
        # Inner tiles stream the larger operand, and keep the smaller in cache.
        if p.m <= p.n:
            other = p[0]
        if other.m <= INNER_MAX_ROWS and other.b.row_stride == size and not (
            is_layer and outgrows_inner_tiles(p, size)
        ):
            work = inner_work(&other, size)
            if work < plan.work:
                plan.method, plan.flipped, plan.work = INNER, p.m > p.n, work
        if plan.flipped:
            flip(p)
    if plan.method == INNER:
        plan.depth = INNER_DEPTH_VECTORS * (4 if p.m == 1 else 1) * vector_bytes // size
        if p.m == 1 and (p.n < 4 or p.k * size <= SHORT_DOT_BYTES):
            plan.method = DOTS
        elif p.m == 1 and is_one_stream(p, size):
            plan.method, is_layer = DOTS, True
    elif p.b.column_stride == size:
        if p.k * llabs(p.b.row_stride) <= L1_BYTES or is_as_good_as_packed(p):
            plan.method = OUTER_IN_PLACE
        elif p.m <= STREAM_MAX_ROWS:
            plan.depth = stream_depth(p, size)
            plan.method = OUTER_IN_PLACE
            if plan.depth <= 16 and p.m <= TILE_ROWS and p.dtype != BFLOAT16:
                plan.method, plan.depth = OUTER_STREAMS, BLOCK_DEPTH
    else:
        plan.by_panels = is_layer and not plan.flipped
    if p.k >= 2 * SLICE_DEPTH and area <= PARTIAL_ELEMENTS // 16:
        plan.slices = min(p.k // SLICE_DEPTH, MAX_SLICES, PARTIAL_ELEMENTS // area)
        plan.slices = <int64_t>min(plan.slices, plan.work / THREAD_WORK) & -2 or 1
        if is_layer or plan.method == INNER and p.k < 16 * p.n:
            plan.slices = 1  # Whole columns stream better, and there are enough to share out.
    elif (plan.depth <= 64 or plan.method == OUTER_STREAMS) and (
        p.n * size <= (16 << 10 if p.m <= 4 else 4 << 10)
    ):
        # Threads that split the columns would read short runs, and falsely share cache lines.
        plan.slices = 2 if plan.work > 2 * THREAD_WORK and p.k >= 64 else 1
    plan.staged = needs_staging(plan, p)
