"""The driver of every reduction.

Note [Tiles, parts and blocks]
The axes are sorted into a kept nest and a reduced nest. A *tile* is a stretch of the innermost kept
axis: up to WIDTH results computed side by side. When there are too few tiles to share among
threads, each one's reduced elements are cut into *parts*. A part is folded a *block* at a time, in
the elements' own type, and the blocks' results are merged in double or int64. Every cut depends on
the geometry alone, so the thread count can't change a result.
"""

from libc.math cimport NAN
from libc.stdlib cimport free, malloc

from c10.cpu.pool cimport parallel_for
from c10.guts.dtype cimport BOOL, FLOAT64, INT64, is_floating, itemsize
from c10.op.cpu.axes cimport (
    Axis, Nest, Tile, add_axis, copy_tile, locate, merge_axes, pieces, remoteness,
)
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.reduction cimport (
    ARGMAX, ARGMIN, MAX, MAX_ACROSS, MAX_ALONG, MIN, MOMENTS, PRODUCT, FoldLoop, divide,
    fold_dtype, fold_loop, merge,
)

cdef enum:
    WIDTH = 1024
    BUFFER_BYTES = 16384  # for a block that must be converted or gathered; it stays in L1
    MAX_PARTS = 64  # over all tiles
    GRAIN_BYTES = 131072  # of dense input: a few microseconds of work


cdef struct Job:
    Request* request
    DType dtype  # of the loop
    DType wide  # of merged results
    int results  # 1 or 2
    FoldLoop loop
    bint across  # the kept axis, not the reduced one, runs along the loop's rows
    bint gathered  # blocks go through a buffer
    int64_t length  # elements behind each result
    int64_t block
    int64_t width
    int64_t tiles_per_run
    int64_t tiles
    int64_t tiles_per_chunk
    int64_t parts  # in each tile
    int64_t part_length
    double* partials  # for each part of each tile, if there are several parts
    Nest kept  # strides of the input and of the results
    Nest reduced


cdef struct Place:
    char* data
    int64_t result  # offset of the first
    int64_t width


cdef inline Place place_of(Job* job, int64_t tile) noexcept nogil:
    cdef Axis* axis = job.kept.axes
    cdef int64_t first = 0
    if job.tiles_per_run > 1:
        tile, first = tile // job.tiles_per_run, tile % job.tiles_per_run * job.width
    cdef Axis start = locate(&job.kept, tile)
    cdef int64_t offset = start.strides[0] + first * axis.strides[0]
    return Place(
        job.request.data + offset * itemsize(job.request.data_dtype),
        start.strides[1] + first * axis.strides[1],
        min(job.width, axis.size - first),
    )


cdef inline void fold_block(
    Job* job, char* data, int64_t width, int64_t length, void* results
) noexcept nogil:
    cdef double buffer[BUFFER_BYTES // 8]
    cdef int64_t rows = width, pitch = job.kept.axes[0].strides[0]
    cdef int64_t n = length, step = job.reduced.axes[0].strides[0]
    if job.across:
        rows, pitch, n, step = n, step, rows, pitch
    if job.gathered:
        copy_tile(
            Tile(<char*>buffer, job.dtype, n, 1),
            Tile(data, job.request.data_dtype, pitch, step), rows, n,
        )
        data, pitch = <char*>buffer, n
    job.loop(data, pitch, rows, n, results, NULL)


cdef void fold_part(Job* job, Place place, int64_t begin, int64_t end, void* totals) noexcept nogil:
    """Fold a range of the reduced elements into `totals`, of the wide type."""
    cdef double narrow[2 * WIDTH]
    cdef double more[2 * WIDTH]
    cdef Axis* axis = job.reduced.axes
    cdef int64_t run = begin // axis.size, index = begin % axis.size, seen = 0, length, offset
    cdef void* wide = totals
    while seen < end - begin:
        length = min(job.block, axis.size - index, end - begin - seen)
        offset = locate(&job.reduced, run).strides[0] + index * axis.strides[0]
        fold_block(
            job, place.data + offset * itemsize(job.request.data_dtype), place.width, length,
            wide if job.dtype == job.wide else <void*>narrow,
        )
        if job.dtype != job.wide:
            convert(wide, job.wide, 1, narrow, job.dtype, 1, job.results * place.width)
        if seen:
            merge(job.request.fold, job.wide, totals, seen, more, length, place.width)
        wide = more
        seen += length
        index += length
        if index == axis.size:
            run, index = run + 1, 0


cdef inline void finish(Job* job, void* values, DType dtype, int64_t n) noexcept nogil:
    if job.request.divisor != 1 or job.request.root:
        divide(values, dtype, n, job.request.divisor, job.request.root)


cdef void emit(Job* job, Place place, void* values, DType dtype) noexcept nogil:
    cdef Request* request = job.request
    cdef int i
    finish(job, values, dtype, place.width)
    for i in range(job.results):
        if request.results[i] != NULL:
            convert(
                request.results[i] + place.result * itemsize(request.result_dtypes[i]),
                request.result_dtypes[i], job.kept.axes[0].strides[1],
                <char*>values + i * place.width * itemsize(dtype), dtype, 1, place.width,
            )


cdef void run_tiles(void* context, int64_t chunk) noexcept nogil:
    cdef double totals[2 * WIDTH]
    cdef Job* job = <Job*>context
    cdef bint one_block = job.reduced.depth == 1 and job.length <= job.block
    cdef bint direct = (
        job.results == 1 and job.dtype == job.request.result_dtypes[0]
        and job.kept.axes[0].strides[1] == 1
    )
    cdef int64_t tile, first = chunk * job.tiles_per_chunk
    cdef Place place
    cdef char* results
    for tile in range(first, min(job.tiles, first + job.tiles_per_chunk)):
        place = place_of(job, tile)
        if not one_block:
            fold_part(job, place, 0, job.length, totals)
            emit(job, place, totals, job.wide)
        elif direct:
            results = job.request.results[0] + place.result * itemsize(job.dtype)
            fold_block(job, place.data, place.width, job.length, results)
            finish(job, results, job.dtype, place.width)
        else:
            fold_block(job, place.data, place.width, job.length, totals)
            emit(job, place, totals, job.dtype)


cdef inline double* partial(Job* job, int64_t index) noexcept nogil:
    return job.partials + index * job.results * job.width


cdef void run_part(void* context, int64_t chunk) noexcept nogil:
    # Tiles vary fastest, so that each thread's share of the chunks is one stretch of memory.
    cdef Job* job = <Job*>context
    cdef int64_t begin = chunk // job.tiles * job.part_length
    cdef int64_t end = min(job.length, begin + job.part_length)
    fold_part(job, place_of(job, chunk % job.tiles), begin, end, partial(job, chunk))


cdef void run_parts(Job* job) noexcept nogil:
    cdef int64_t tile, part, seen
    cdef Place place
    parallel_for(run_part, job, job.tiles * job.parts)
    for tile in range(job.tiles):
        place = place_of(job, tile)
        for part in range(1, job.parts):
            seen = part * job.part_length
            merge(
                job.request.fold, job.wide, partial(job, tile), seen,
                partial(job, part * job.tiles + tile), min(job.part_length, job.length - seen),
                place.width,
            )
        emit(job, place, partial(job, tile), job.wide)


cdef inline int64_t sort_axes(Job* job) noexcept nogil:
    """Build both nests, and return the number of results."""
    cdef Request* request = job.request
    cdef bint any_order = request.fold != ARGMAX and request.fold != ARGMIN
    cdef Axis axis
    cdef Axis* reduced = job.reduced.axes
    cdef int64_t count = 1
    cdef int i
    job.kept.depth = job.reduced.depth = axis.strides[2] = 0
    for i in range(request.dim - 1, -1, -1):
        axis.size, axis.strides[0], axis.strides[1] = request.sizes[i], request.strides[i], 0
        if request.axes >> i & 1:
            if any_order and axis.strides[0] < 0 < axis.size:
                request.data += (axis.size - 1) * axis.strides[0] * itemsize(request.data_dtype)
                axis.strides[0] = -axis.strides[0]
            add_axis(&job.reduced, axis, any_order)
        else:
            axis.strides[1] = count
            count *= axis.size
            add_axis(&job.kept, axis, True)
    merge_axes(&job.kept)
    job.length = merge_axes(&job.reduced)
    # Gathering along a long axis beats a call for every few elements, as in x[:, :3].sum().
    for i in range(1, job.reduced.depth):
        if any_order and reduced[0].size * job.kept.axes[0].size < min(48, reduced[i].size):
            reduced[0], reduced[i] = reduced[i], reduced[0]
    return count


cdef inline void choose_blocks(Job* job) noexcept nogil:
    cdef Axis* kept = job.kept.axes
    cdef Axis* reduced = job.reduced.axes
    cdef int64_t capacity = BUFFER_BYTES // itemsize(job.dtype)
    job.across = kept.size > 1 and (
        reduced.size == 1 or remoteness(kept.strides[0]) < remoteness(reduced.strides[0])
    )
    cdef int64_t step = kept.strides[0] if job.across else reduced.strides[0]
    job.gathered = job.dtype != job.request.data_dtype or step != 1
    job.loop = fold_loop(job.request.fold, job.dtype, job.across)
    job.width, job.block = min(kept.size, WIDTH), MAX_ACROSS if job.across else MAX_ALONG
    if job.request.fold == MOMENTS:  # See Note [Shifted moments].
        job.block = min(job.block, capacity)
    job.block = min(job.block, reduced.size)
    if job.gathered and job.width * job.block > capacity:
        if job.across:
            job.width = min(job.width, max(128, capacity // job.block))
            job.block = capacity // job.width
        else:
            job.block = min(job.block, capacity)
            job.width = capacity // job.block


cdef void share_out(Job* job, int64_t runs, int64_t grain) noexcept nogil:
    """Cut a long job into chunks of about `grain` elements or more."""
    cdef int64_t size = job.kept.axes[0].size, work
    if job.across:  # Equal tiles, in whole vectors.
        job.width = min(job.width, (pieces(size, pieces(size, job.width)) + 15) // 16 * 16)
    else:
        job.width = min(job.width, max(1, grain // job.length, 2048 // job.reduced.axes[0].size))
    job.tiles_per_run = pieces(size, job.width)
    job.tiles = runs * job.tiles_per_run
    work = job.width * job.length
    job.tiles_per_chunk = max(1, grain // work)
    # A part must be long enough to pay for the merging of its results.
    while (
        2 * job.parts * job.tiles <= MAX_PARTS
        and 2 * job.parts <= min(work // grain, job.length // 64)
    ):
        job.parts *= 2
    job.part_length = (pieces(job.length, job.parts) + 15) // 16 * 16
    job.parts = pieces(job.length, job.part_length)


cdef bint decided_early(Job* job) noexcept nogil:
    """Most calls of `any` and `all` on a long mask are settled by its first few elements."""
    cdef Place place = place_of(job, 0)
    cdef char found = 0
    fold_block(job, place.data, 1, min(job.block, 1024), &found)
    if (found != 0) != (job.request.fold == MAX):
        return False
    emit(job, place, &found, BOOL)
    return True


cdef void fill_empty(Request* request, int64_t count) noexcept nogil:
    cdef double values[2]
    cdef int i
    values[0], values[1] = request.fold == PRODUCT or request.fold == MIN, NAN
    values[0] /= request.divisor
    for i in range(2 if request.fold == MOMENTS else 1):
        if request.results[i] != NULL:
            convert(request.results[i], request.result_dtypes[i], 1, values + i, FLOAT64, 0, count)


cdef int reduce(Request* request) except -1:
    cdef Job job
    job.request = request
    cdef int64_t count = sort_axes(&job)
    if count == 0:
        return 0
    if job.length == 0:
        fill_empty(request, count)
        return 0
    job.dtype = fold_dtype(request.fold, request.dtype)
    job.wide = FLOAT64 if is_floating(job.dtype) else INT64
    job.results = 2 if request.fold >= ARGMAX else 1
    choose_blocks(&job)

    cdef int64_t runs = 1 if job.kept.depth == 1 else count // job.kept.axes[0].size
    cdef int64_t grain = GRAIN_BYTES // itemsize(job.dtype)
    if job.gathered or job.results == 2 or job.block < 16 or 1 < runs > count // 16:
        grain = min(grain, GRAIN_BYTES // 16)
    if count * job.length < 4 * grain:
        job.tiles_per_run = pieces(job.kept.axes[0].size, job.width)
        job.tiles = job.tiles_per_chunk = runs * job.tiles_per_run
        run_tiles(&job, 0)
        return 0
    if job.dtype == BOOL and count == 1 and decided_early(&job):
        return 0
    job.parts = 1
    share_out(&job, runs, grain)
    if job.parts == 1:
        with nogil:
            parallel_for(run_tiles, &job, pieces(job.tiles, job.tiles_per_chunk))
        return 0
    job.partials = <double*>malloc(job.tiles * job.parts * job.results * job.width * 8)
    if job.partials == NULL:
        raise MemoryError("out of memory for the partial results of a reduction")
    with nogil:
        run_parts(&job)
    free(job.partials)
    return 0
