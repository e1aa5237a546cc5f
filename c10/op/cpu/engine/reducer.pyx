"""The driver of every reduction.

Note [Tiles, parts and blocks]
The axes are sorted into the kept and the reduced. A *tile* is a stretch of the innermost kept
axis: up to WIDTH results computed side by side. When there are too few tiles to share among
threads, each one's reduced elements are cut into *parts*. A part is folded a *block* at a time, in
the elements' own type, and the blocks' results are merged in double or int64. Every cut depends on
the geometry alone, so the thread count can't change a result.
"""

from cpython.object cimport PyObject
from libc.math cimport NAN
from libc.stdlib cimport free, llabs, malloc

cimport c10.guts.inlining  # no-cython-lint
from c10.cpu.pool cimport parallel_for
from c10.guts.cpython cimport items_of
from c10.guts.dtype cimport BOOL, FLOAT64, INT64, is_complex, is_floating, itemsize, real_dtype
from c10.guts.small_vector cimport MAX_DIMS
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of, strides_of
from c10.op.cpu.engine.layout cimport (
    Cursor, Layout, add_strides, advance, begin_layout, coalesce, positions, seek, simplify,
    swap_dims,
)
from c10.op.cpu.engine.tile cimport Tile, copy_tile
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.reduction cimport (
    ARGMAX, ARGMIN, MAGNITUDES, MAX, MAX_ACROSS, MAX_ALONG, MIN, MOMENTS, NARROW_BLOCK, NORM,
    NUMBERS, PRODUCT, SQUARES, SUM, FoldLoop, finish, fold_dtype, fold_loop, merge, needs_finishing,
)
from c10.op.reduction cimport ReductionCall, ReductionKernel

cdef enum:
    WIDTH = 1024
    NARROW = 5  # elements side by side that would waste most of a vector
    TINY = 256  # elements
    BUFFER_WORDS = 2048  # for a block that must be converted or gathered; it stays in L1
    MAX_PARTS = 64  # over all tiles
    GRAIN_BYTES = 131072  # of dense input: a few microseconds of work


cdef struct FoldJob:
    Request* request
    DType dtype  # the dtype that the loop reads
    DType narrow  # the dtype that the loop writes
    DType wide  # of merged results
    int results  # 1 or 2
    FoldLoop loop
    bint across  # the kept axis, not the reduced one, runs along the loop's rows
    bint gathered  # blocks go through a buffer
    int64_t length  # elements reduced into each result
    int64_t block
    int64_t width
    int64_t tiles_per_run
    int64_t tiles
    int64_t tiles_per_chunk
    int64_t parts  # in each tile
    int64_t part_length
    double* partials  # for each part of each tile, if there are several parts
    Layout kept  # strides of the input and of the results
    Layout reduced


cdef struct Place:
    char* data
    int64_t result  # the offset of the tile's first result
    int64_t width


cdef inline Place place_at(FoldJob* job, Cursor* run, int64_t first) noexcept nogil:
    cdef int64_t offset = run.offsets[0] + first * job.kept.strides[0][0]
    return Place(
        job.request.data + offset * itemsize(job.request.data_dtype),
        run.offsets[1] + first * job.kept.strides[0][1],
        min(job.width, job.kept.sizes[0] - first),
    )


cdef Place place_of(FoldJob* job, int64_t tile) noexcept nogil:
    cdef Cursor run
    seek(&run, &job.kept, 1, tile // job.tiles_per_run)
    return place_at(job, &run, tile % job.tiles_per_run * job.width)


cdef inline void fold_block(
    FoldJob* job, char* data, int64_t width, int64_t length, void* results
) noexcept nogil:
    cdef double buffer[BUFFER_WORDS]
    cdef int64_t rows = width, pitch = job.kept.strides[0][0]
    cdef int64_t n = length, step = job.reduced.strides[0][0]
    if job.across:
        rows, pitch, n, step = n, step, rows, pitch
    if job.gathered:
        copy_tile(
            Tile(<char*>buffer, job.dtype, n, 1),
            Tile(data, job.request.data_dtype, pitch, step), rows, n,
        )
        data, pitch = <char*>buffer, n
    job.loop(data, pitch, rows, n, results, NULL)


cdef void fold_part(
    FoldJob* job, Place place, int64_t begin, int64_t end, void* totals
) noexcept nogil:
    """Fold a range of the reduced elements into `totals`, of the wide type."""
    cdef double narrow[2 * WIDTH]
    cdef double more[2 * WIDTH]
    cdef int64_t size = job.reduced.sizes[0], index = begin % size, seen = 0, length, offset
    cdef void* wide = totals
    cdef Cursor run
    seek(&run, &job.reduced, 1, begin // size)
    while seen < end - begin:
        length = min(job.block, size - index, end - begin - seen)
        offset = run.offsets[0] + index * job.reduced.strides[0][0]
        fold_block(
            job, place.data + offset * itemsize(job.request.data_dtype), place.width, length,
            wide if job.narrow == job.wide else <void*>narrow,
        )
        if job.narrow != job.wide:
            convert(wide, job.wide, 1, narrow, job.narrow, 1, job.results * place.width)
        if seen:
            merge(job.request.fold, job.wide, totals, seen, more, length, place.width)
        wide = more
        seen += length
        index += length
        if index == size:
            index = 0
            advance(&run, &job.reduced)


cdef inline void finish_results(
    Request* request, void* values, DType dtype, int64_t n, int64_t length
) noexcept nogil:
    if needs_finishing(request.fold, request.divisor, request.root):
        finish(request.fold, values, dtype, n, length, request.divisor, request.root)


cdef inline void store_results(
    Request* request, int64_t offset, int64_t step, void* values, DType dtype, int64_t n
) noexcept nogil:
    cdef int i
    for i in range(2):
        if request.results[i] != NULL:
            convert(
                request.results[i] + offset * itemsize(request.result_dtypes[i]),
                request.result_dtypes[i], step,
                <char*>values + i * n * itemsize(dtype), dtype, 1, n,
            )


cdef void emit(FoldJob* job, Place place, void* values, DType dtype) noexcept nogil:
    finish_results(job.request, values, dtype, place.width, job.length)
    store_results(job.request, place.result, job.kept.strides[0][1], values, dtype, place.width)


cdef void run_tiles(void* context, int64_t chunk) noexcept nogil:
    cdef double totals[2 * WIDTH]
    cdef FoldJob* job = <FoldJob*>context
    cdef bint one_block = job.reduced.dim == 1 and job.length <= job.block
    cdef bint direct = (
        job.results == 1 and job.dtype == job.request.result_dtypes[0]
        and job.kept.strides[0][1] == 1
    )
    cdef int64_t start = chunk * job.tiles_per_chunk, first = 0
    cdef Cursor run
    cdef Place place
    cdef char* results
    seek(&run, &job.kept, 1, start // job.tiles_per_run if start else 0)
    if start:
        first = start % job.tiles_per_run * job.width
    for _ in range(min(job.tiles - start, job.tiles_per_chunk)):
        place = place_at(job, &run, first)
        first += job.width
        if first >= job.kept.sizes[0]:
            first = 0
            advance(&run, &job.kept)
        if not one_block:
            fold_part(job, place, 0, job.length, totals)
            emit(job, place, totals, job.wide)
        elif direct:
            results = job.request.results[0] + place.result * itemsize(job.dtype)
            fold_block(job, place.data, place.width, job.length, results)
            finish_results(job.request, results, job.dtype, place.width, job.length)
        else:
            fold_block(job, place.data, place.width, job.length, totals)
            emit(job, place, totals, job.narrow)


cdef inline double* partial(FoldJob* job, int64_t index) noexcept nogil:
    return job.partials + index * job.results * job.width


cdef void run_part(void* context, int64_t chunk) noexcept nogil:
    # Tiles vary fastest, so that each thread's share of the chunks is one stretch of memory.
    cdef FoldJob* job = <FoldJob*>context
    cdef int64_t begin = chunk // job.tiles * job.part_length
    cdef int64_t end = min(job.length, begin + job.part_length)
    fold_part(job, place_of(job, chunk % job.tiles), begin, end, partial(job, chunk))


cdef void run_parts(FoldJob* job) noexcept nogil:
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


cdef inline int64_t sort_axes(FoldJob* job) noexcept nogil:
    """Build both layouts, and return the number of results."""
    cdef Request* request = job.request
    cdef Layout* reduced = &job.reduced
    cdef int64_t kept_sizes[MAX_DIMS]
    cdef int64_t reduced_sizes[MAX_DIMS]
    cdef int64_t result_strides[MAX_DIMS]
    cdef int64_t count = 1
    cdef int i
    for i in range(request.dim - 1, -1, -1):
        kept_sizes[i], reduced_sizes[i], result_strides[i] = request.sizes[i], 1, count
        if request.axes >> i & 1:
            kept_sizes[i], reduced_sizes[i] = 1, request.sizes[i]
            if request.strides[i] == 0 and (request.fold == MAX or request.fold == MIN):
                reduced_sizes[i] = min(reduced_sizes[i], 1)  # Repeats change no extreme.
        count *= kept_sizes[i]
    begin_layout(&job.kept, kept_sizes, request.dim)
    add_strides(&job.kept, kept_sizes, request.strides, request.dim)
    add_strides(&job.kept, kept_sizes, result_strides, request.dim)
    simplify(&job.kept)
    begin_layout(reduced, reduced_sizes, request.dim)
    add_strides(reduced, reduced_sizes, request.strides, request.dim)
    job.length = positions(reduced, 0)
    if request.fold == ARGMAX or request.fold == ARGMIN or count * job.length == 0:
        coalesce(reduced)
        return count
    for i in range(reduced.dim):
        if reduced.strides[i][0] < 0:
            reduced.strides[i][0] = -reduced.strides[i][0]
            request.data -= (
                (reduced.sizes[i] - 1) * reduced.strides[i][0] * itemsize(request.data_dtype)
            )
    simplify(reduced)
    # Gathering along a long axis beats a call for every few elements, as in x[:, :3].sum().
    for i in range(1, reduced.dim):
        if reduced.sizes[0] * job.kept.sizes[0] < min(48, reduced.sizes[i]):
            swap_dims(reduced, 0, i)
    return count


cdef inline void choose_blocks(FoldJob* job) noexcept nogil:
    cdef int64_t kept = job.kept.strides[0][0], reduced = job.reduced.strides[0][0]
    cdef int64_t capacity = 8 * BUFFER_WORDS // itemsize(job.dtype)
    job.across = kept != 0 and (reduced == 0 or llabs(kept) < llabs(reduced))
    # A few elements side by side would waste most of a vector, so the loop runs the other way.
    cdef int64_t inner = job.kept.sizes[0] if job.across else job.reduced.sizes[0]
    cdef int64_t outer = job.reduced.sizes[0] if job.across else job.kept.sizes[0]
    if inner <= (NARROW if job.results == 2 else 0 if job.across else NARROW - 1) and outer >= 64:
        job.across = not job.across
    job.gathered = job.dtype != job.request.data_dtype or (kept if job.across else reduced) != 1
    job.loop = fold_loop(job.request.fold, job.dtype, job.across)
    job.width = min(job.kept.sizes[0], WIDTH)
    job.block = MAX_ACROSS if job.across else MAX_ALONG
    if job.across and job.width == reduced < 8 and job.reduced.sizes[0] > MAX_ACROSS:
        job.block = min(NARROW_BLOCK // reduced, 4 * MAX_ACROSS)
    job.block = min(job.block, job.reduced.sizes[0])
    if job.request.fold == MOMENTS:  # See Note [Shifted moments].
        job.block = min(job.block, capacity)
    if job.gathered and job.width * job.block > capacity:
        if job.across:
            job.width = min(job.width, max(256, capacity // job.block))
            job.block = min(job.block, capacity // job.width)
        else:
            job.block = min(job.block, capacity)
            job.width = capacity // job.block


cdef void share_out(FoldJob* job, int64_t runs, int64_t grain) noexcept nogil:
    """Cut a long job into chunks of about `grain` elements or more."""
    cdef int64_t size = job.kept.sizes[0], work
    if job.across:  # Equal tiles, in whole vectors.
        job.width = min(job.width, (ceil_div(size, ceil_div(size, job.width)) + 15) // 16 * 16)
    else:
        job.width = min(job.width, max(1, grain // job.length, 2048 // job.reduced.sizes[0]))
    job.tiles_per_run = ceil_div(size, job.width)
    job.tiles = runs * job.tiles_per_run
    work = job.width * job.length
    job.tiles_per_chunk = max(1, grain // work)
    # A part must be long enough to pay for the merging of its results.
    while (
        2 * job.parts * job.tiles <= MAX_PARTS
        and 2 * job.parts <= min(work // grain, job.length // 64)
    ):
        job.parts *= 2
    job.part_length = (ceil_div(job.length, job.parts) + 15) // 16 * 16
    job.parts = ceil_div(job.length, job.part_length)


cdef bint decided_early(FoldJob* job) noexcept nogil:
    """Most calls of `any` and `all` on a long mask are settled by its first few elements."""
    job.tiles_per_run = 1  # there is one result, and the job has not been shared out yet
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


cdef inline bint reduce_tiny(Request* request) noexcept nogil:
    """Fast path for a small dense input, reduced over its leading or its trailing dimensions."""
    cdef double totals[2 * TINY]
    cdef int64_t rows = 1, n = 1
    cdef DType dtype = request.data_dtype
    cdef bint across = False
    cdef int i = request.dim - 1
    if i >= 0:
        across = not request.axes >> i & 1
    while i >= 0 and <bint>(request.axes >> i & 1) != across:
        n, i = n * request.sizes[i], i - 1
    while i >= 0 and <bint>(request.axes >> i & 1) == across:
        rows, i = rows * request.sizes[i], i - 1
    if i >= 0 or not 0 < rows * n <= TINY or fold_dtype(request.fold, request.dtype) != dtype:
        return False
    cdef int64_t count = n if across else rows
    cdef bint direct = request.fold < ARGMAX and request.result_dtypes[0] == dtype
    cdef char* values = request.results[0] if direct else <char*>totals
    fold_loop(request.fold, dtype, across)(request.data, n, rows, n, values, NULL)
    dtype = FLOAT64 if request.fold == MOMENTS else dtype
    finish_results(request, values, dtype, count, rows if across else n)
    if not direct:
        store_results(request, 0, 1, values, dtype, count)
    return True


cdef int reduce(Request* request) except -1:
    cdef FoldJob job
    if request.dense and reduce_tiny(request):
        return 0
    job.request = request
    cdef int64_t count = sort_axes(&job)
    if count == 0:
        return 0
    if job.length == 0:
        fill_empty(request, count)
        return 0
    job.dtype = fold_dtype(request.fold, request.dtype)
    job.wide = FLOAT64 if is_floating(job.dtype) else INT64
    job.narrow = FLOAT64 if request.fold == MOMENTS else job.dtype
    job.results = 2 if request.fold >= ARGMAX else 1
    choose_blocks(&job)

    cdef int64_t runs = positions(&job.kept, 1)
    cdef int64_t grain = GRAIN_BYTES // itemsize(job.dtype)
    if job.gathered or job.results == 2 or job.block < 16 or 1 < runs > count // 16:
        grain = min(grain, GRAIN_BYTES // 16)
    if count * job.length < 4 * grain:
        job.tiles_per_run = ceil_div(job.kept.sizes[0], job.width)
        job.tiles = job.tiles_per_chunk = runs * job.tiles_per_run
        run_tiles(&job, 0)
        return 0
    if job.dtype == BOOL and count == 1 and decided_early(&job):
        return 0
    job.parts = 1
    share_out(&job, runs, grain)
    if job.parts == 1:
        with nogil:
            parallel_for(run_tiles, &job, ceil_div(job.tiles, job.tiles_per_chunk))
        return 0
    job.partials = <double*>malloc(job.tiles * job.parts * job.results * job.width * 8)
    if job.partials == NULL:
        raise MemoryError("reduction: no memory is left for scratch space")
    with nogil:
        run_parts(&job)
    free(job.partials)
    return 0


cdef object multiply_along = None  # loaded when first needed
cdef dict FOLDS = {
    "sum": SUM, "nansum": NUMBERS, "prod": PRODUCT, "squares": SQUARES, "moments": MOMENTS,
    "max": MAX, "min": MIN, "argmax": ARGMAX, "argmin": ARGMIN, "norm": NORM,
}


cdef bint reduce_complex(Request* request, TensorImpl out, TensorImpl input, int axis) except -1:
    """The parts are one more dimension, which a sum keeps and a norm reduces."""
    global multiply_along
    cdef int64_t sizes[MAX_DIMS]
    cdef int64_t strides[MAX_DIMS]
    cdef int i, dim = request.dim
    if request.fold == PRODUCT:
        if multiply_along is None:
            from c10.op.cpu.complex._products import multiply_along
        multiply_along(out, input, axis)
        return True
    if dim == MAX_DIMS or request.fold not in (SUM, NORM):
        return False
    for i in range(dim):
        sizes[i], strides[i] = request.sizes[i], 2 * request.strides[i]
    sizes[dim], strides[dim] = 2, 1
    request.dim, request.sizes, request.strides = dim + 1, sizes, strides
    request.axes = request.axes & ~(1ULL << dim) | <uint64_t>(request.fold == NORM) << dim
    request.dtype = request.result_dtypes[0] = real_dtype(out.dtype)
    request.data_dtype = real_dtype(input.dtype)
    reduce(request)
    return True


cdef class FoldKernel(ReductionKernel):
    """The kernel of a reduction: one of FOLDS, and what to do with its results."""

    cdef Fold fold
    cdef bint mean, root, logical

    def __init__(self, str fold, *, mean=False, root=False, logical=False):
        self.fold, self.mean, self.root, self.logical = FOLDS[fold], mean, root, logical

    cdef bint choose_fold(self, Request* request, PyObject** args, int64_t length) except -1:
        """Set the fold, divisor and root for `length` elements a result. False declines."""
        request.fold, request.root = self.fold, self.root
        request.divisor = length if self.mean else 1
        return True

    @property
    def takes_complex(self) -> bool:
        return self.logical or self.fold in (SUM, PRODUCT, NORM)

    def describe(self, tuple args not None, int64_t length):
        """For a plan: the fold, divisor and root that a call would use, or None if it declines."""
        cdef Request request
        args += (None,) * 3  # so that no kernel reads past the end
        if self.choose_fold(&request, items_of(<PyObject*>args), length):
            return request.fold, request.divisor, request.root

    cdef bint launch(
        self, TensorImpl first, TensorImpl second, TensorImpl input, ReductionCall* call
    ) except -1:
        cdef Request request
        cdef bint positions_only = second is None and (self.fold == ARGMAX or self.fold == ARGMIN)
        request.dtype = <DType>(input.dtype if positions_only else first.dtype)
        if self.logical:
            request.dtype = BOOL
        request.data, request.data_dtype = data_of(input), <DType>input.dtype
        request.dim, request.dense, request.axes = dim_of(input), input.contiguous, call.axes
        request.sizes, request.strides = sizes_of(input), strides_of(input)
        request.results[0] = request.results[1] = NULL
        request.results[positions_only] = data_of(first)
        request.result_dtypes[0] = request.result_dtypes[1] = <DType>first.dtype
        if second is not None:
            request.results[1], request.result_dtypes[1] = data_of(second), <DType>second.dtype
        if not self.choose_fold(&request, call.args, call.length):
            return False
        if is_complex(input.dtype) and not self.logical:
            return reduce_complex(&request, first, input, call.axis)
        reduce(&request)
        return True


cdef class VarianceKernel(FoldKernel):
    cdef bint choose_fold(self, Request* request, PyObject** args, int64_t length) except -1:
        request.fold, request.root = self.fold, self.root
        request.divisor = max(0, length - <double><object>args[2])
        return True


cdef class NormKernel(FoldKernel):
    cdef bint choose_fold(self, Request* request, PyObject** args, int64_t length) except -1:
        order = <object>args[1]
        request.fold, request.root, request.divisor = self.fold, self.root, 1
        if order == 1:
            request.fold, request.root = MAGNITUDES, False
        return order == 1 or order == 2
