"""Convolution by 3x3 filters with a quarter of the multiplications (Lavin and Gray, 2016).

Note [Winograd's convolution]
A 6x6 tile of an image and a filter are each mapped to 36 points. There, the convolution is a matrix
product for each point, of tiles by channels and channels by outputs, and the result maps back to
4x4 outputs. The gradients have the same form. Whichever of the two factors is smaller is mapped
whole, and the other a block at a time, just before it is used. So a weight that changes costs
nothing more. Mapped filters are four times as large, so reading them would gain little on mapping
them, and plans only keep the filters in the order in which they are read.

The maps mix a tile's elements, which would spread an infinity or a NaN to outputs that don't depend
on it. So if any result is not finite, the direct method runs instead.
"""

from libc.stdint cimport int64_t

from c10.cpu.pool cimport Task, share, thread_count
from c10.cpu.storage cimport new_storage
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport FLOAT32
from c10.guts.storage cimport Storage
from c10.op.cpu.blas.gemm cimport NO_ADDEND, multiply
from c10.op.cpu.engine.site cimport finish, finish_all
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.tiles cimport (
    TILE_ROWS, BatchDim, Product, RawMatrix, even_share, outer_tiles, panel_bytes, transposed,
    vector_bytes,
)
from c10.op.cpu.loops.windows cimport IMAGE, WEIGHT, Axis
from c10.op.cpu.loops.winograd cimport (
    POINTS, Filters, PointMatrices, Stretch, TiledImages, restore_filters, restore_tiles,
    transform_filters, transform_tiles,
)

cdef enum:
    MIN_CHANNELS = 16
    MIN_WORK = 2_000_000  # multiply-adds of the direct method
    BLOCK_TILES = 30  # mapped at a time, when the filters are mapped whole
    SUMMED_TILES = 64  # served by one block of filters, when the tiles are mapped whole
    BLOCK_INPUTS = 32
    FILTER_BYTES = 8 << 10  # of a block of mapped filters, at one point
    GROUP_OUTPUTS = 256  # found at a time, when the filters are mapped whole
    GROUP_CHANNELS = 64
    ROUND_BYTES = 4 << 20  # of mapped tiles, in one round of the weight's gradient
    MAX_WHOLE_BYTES = 256 << 20

cdef struct WinogradJob:
    TiledImages source, target  # for the weight's gradient, the image and the response
    Filters filters
    const float* bias
    const Epilogue* epilogue  # for each task to apply, or NULL
    Stretch tiles
    int64_t block  # the tiles of a task
    int64_t width, panels  # the outputs of a panel, and the number of panels
    PointMatrices mapped_source, mapped_target, mapped_filters  # those that are held whole
    bint maps_filters  # whole
    bint failed, is_finite


cdef inline int64_t odd_lines(int64_t nbytes) noexcept nogil:
    """A stride at which rows don't compete for the same sets of the cache."""
    return (nbytes + 63) & -64 | 64


cdef inline PointMatrices matrices(int64_t rows, int64_t columns) noexcept nogil:
    """Their shape, with no memory yet."""
    cdef int64_t width = 4 * in_vectors(columns)
    width = panel_bytes if width <= panel_bytes else odd_lines(width)
    return PointMatrices(NULL, odd_lines(rows * width), width)


cdef inline PointMatrices offset(PointMatrices m, int64_t row, int64_t column) noexcept nogil:
    m.data += row * m.row_stride + 4 * column
    return m


cdef inline RawMatrix at_point(const PointMatrices* m, int64_t point) noexcept nogil:
    return RawMatrix(m.data + point * m.point_stride, m.row_stride, 4)


cdef inline Stretch part(int64_t index, int64_t each, int64_t total) noexcept nogil:
    return Stretch(index * each, min(each, total - index * each))


cdef inline int64_t filter_block() noexcept nogil:
    """The inputs whose filters are mapped at a time, when the tiles are mapped whole."""
    return FILTER_BYTES // panel_bytes


cdef inline PointMatrices panel_of(const WinogradJob* job, int64_t panel) noexcept nogil:
    cdef PointMatrices m = job.mapped_filters
    m.data += panel * job.filters.inputs * panel_bytes
    return m


cdef void multiply_points(
    PointMatrices tiles, PointMatrices filters, PointMatrices sums, int64_t m, int64_t n, int64_t k,
    bint adds,
) noexcept nogil:
    cdef BatchDim points = BatchDim(
        POINTS, tiles.point_stride, filters.point_stride, sums.point_stride, sums.point_stride
    )
    cdef Product p
    p.dtype, p.m, p.n, p.k, p.alpha, p.beta = FLOAT32, m, n, k, 1, 1
    cdef bint is_one_tile = m <= TILE_ROWS and 4 * n <= panel_bytes  # which then takes all points
    for point in range(1 if is_one_tile else POINTS):
        p.a, p.b, p.out = at_point(&tiles, point), at_point(&filters, point), at_point(&sums, point)
        p.addend = p.out if adds else NO_ADDEND
        outer_tiles(&p, True, &points if is_one_tile else NULL)


cdef inline int64_t in_vectors(int64_t channels) noexcept nogil:
    return (channels + vector_bytes // 4 - 1) & -(vector_bytes // 4)


cdef void map_filters(void* context, int64_t task) noexcept nogil:
    cdef WinogradJob* job = <WinogradJob*>context
    cdef Stretch inputs = part(task // job.panels, BLOCK_INPUTS, job.filters.inputs)
    transform_filters(
        &job.filters, inputs, part(task % job.panels, job.width, job.filters.outputs),
        offset(panel_of(job, task % job.panels), inputs.start, 0),
    )


cdef void map_tiles(void* context, int64_t task) noexcept nogil:
    """A block of tiles and a group of channels, of the source or else of the target."""
    cdef WinogradJob* job = <WinogradJob*>context
    cdef int64_t blocks = ceil_div(job.tiles.count, BLOCK_TILES), group = task // blocks
    cdef int64_t groups = ceil_div(job.source.channels, GROUP_CHANNELS)
    cdef bint is_target = group >= groups
    cdef const TiledImages* images = &job.target if is_target else &job.source
    cdef Stretch tiles = part(task % blocks, BLOCK_TILES, job.tiles.count)
    cdef Stretch channels = part(group - groups * is_target, GROUP_CHANNELS, images.channels)
    transform_tiles(
        images, Stretch(job.tiles.start + tiles.start, tiles.count), channels, is_target,
        offset(job.mapped_target if is_target else job.mapped_source, tiles.start, channels.start),
    )


cdef void finish_tiles(const WinogradJob* job, Stretch tiles) noexcept nogil:
    """Apply the epilogue to tiles of a target whose channels are last."""
    cdef const TiledImages* t = &job.target
    cdef int64_t row, left, top, count, pixel
    while tiles.count:
        row, left = tiles.start // t.across, tiles.start % t.across
        top, count = row % t.down * 4, min(tiles.count, t.across - left)
        pixel = (row // t.down * t.height + top) * t.width + 4 * left
        finish(
            job.epilogue, <char*>(t.data + pixel * t.channels), min(t.height - top, 4),
            4 * t.width * t.channels, min(4 * count, t.width - 4 * left) * t.channels,
        )
        tiles = Stretch(tiles.start + count, tiles.count - count)


cdef bint take_workspace(
    WinogradJob* job, PointMatrices* first, PointMatrices* second
) noexcept nogil:
    first.data = workspace(KERNEL, POINTS * (first.point_stride + second.point_stride))
    second.data = first.data + POINTS * first.point_stride
    if not first.data:
        job.failed = True
    return first.data != NULL


cdef void find_tiles(void* context, int64_t task) noexcept nogil:
    """All outputs of a block of tiles, when the filters are mapped whole."""
    cdef WinogradJob* job = <WinogradJob*>context
    cdef int64_t depth = job.filters.inputs, index
    cdef int64_t group = even_share(job.panels, max(GROUP_OUTPUTS // job.width, 1))
    cdef Stretch tiles = part(task, job.block, job.tiles.count), outputs
    cdef PointMatrices own = matrices(tiles.count, depth)
    cdef PointMatrices sums = matrices(tiles.count, group * job.width)
    if not take_workspace(job, &own, &sums):
        return
    transform_tiles(&job.source, tiles, Stretch(0, depth), False, own)
    for index in range(ceil_div(job.panels, group)):
        outputs = part(index, group * job.width, job.filters.outputs)
        multiply_points(
            own, panel_of(job, index * group), sums, tiles.count, in_vectors(outputs.count), depth,
            False,
        )
        if not restore_tiles(&job.target, tiles, outputs, job.bias, sums):
            job.is_finite = False
    if job.epilogue:
        finish_tiles(job, tiles)


cdef void find_panel(void* context, int64_t task) noexcept nogil:
    """One panel of outputs for a block of tiles, when the tiles are mapped whole."""
    cdef WinogradJob* job = <WinogradJob*>context
    cdef Stretch tiles = part(task // job.panels, job.block, job.tiles.count), inputs
    cdef Stretch outputs = part(task % job.panels, job.width, job.filters.outputs)
    cdef int64_t depth = even_share(job.filters.inputs, filter_block())
    cdef PointMatrices own = matrices(depth, job.width)
    cdef PointMatrices sums = matrices(tiles.count, job.width)
    if not take_workspace(job, &own, &sums):
        return
    for index in range(ceil_div(job.filters.inputs, depth)):
        inputs = part(index, depth, job.filters.inputs)
        transform_filters(&job.filters, inputs, outputs, own)
        multiply_points(
            offset(job.mapped_source, tiles.start, inputs.start), own, sums, tiles.count,
            in_vectors(outputs.count), inputs.count, index > 0,
        )
    if not restore_tiles(&job.target, tiles, outputs, job.bias, sums):
        job.is_finite = False


cdef void add_to_point(void* context, int64_t point) noexcept nogil:
    cdef WinogradJob* job = <WinogradJob*>context
    cdef RawMatrix sums = at_point(&job.mapped_filters, point)
    if not multiply(
        FLOAT32, 1, job.filters.inputs, in_vectors(job.filters.outputs), job.tiles.count, 1,
        transposed(at_point(&job.mapped_source, point)), at_point(&job.mapped_target, point),
        sums if job.tiles.start else NO_ADDEND, sums,
    ):
        job.failed = True


cdef void find_filters(void* context, int64_t task) noexcept nogil:
    cdef WinogradJob* job = <WinogradJob*>context
    cdef Stretch inputs = part(task, MIN_CHANNELS, job.filters.inputs)
    if not restore_filters(
        &job.filters, inputs, Stretch(0, job.filters.outputs),
        offset(job.mapped_filters, inputs.start, 0),
    ):
        job.is_finite = False


cdef Storage allocate(PointMatrices* m, int64_t rows, int64_t columns):
    m[0] = matrices(rows, columns)
    cdef Storage storage = new_storage(POINTS * m.point_stride, False)
    m.data = storage.data
    return storage


cdef int run(WinogradJob* job, Task task, int64_t count) except -1:
    share(task, job, count, True)
    if job.failed:
        raise MemoryError("convolution: no memory is left for scratch space")
    return 0


cdef int find_weight(WinogradJob* job) except -1:
    cdef int64_t inputs = job.filters.inputs, outputs = job.filters.outputs, total = job.tiles.count
    cdef int64_t most = max(ROUND_BYTES // (4 * POINTS * (inputs + outputs)), 2 * SUMMED_TILES)
    cdef int64_t count = even_share(total, most)
    cdef int64_t groups = ceil_div(inputs, GROUP_CHANNELS) + ceil_div(outputs, GROUP_CHANNELS)
    _held = (
        allocate(&job.mapped_source, count, inputs),
        allocate(&job.mapped_target, count, outputs),
        allocate(&job.mapped_filters, inputs, outputs),
    )
    for index in range(ceil_div(total, count)):
        job.tiles = part(index, count, total)
        run(job, map_tiles, groups * ceil_div(job.tiles.count, BLOCK_TILES))
        run(job, add_to_point, POINTS)
    return run(job, find_filters, ceil_div(inputs, MIN_CHANNELS))


cdef int find_images(WinogradJob* job) except -1:
    cdef int64_t inputs = job.filters.inputs, total = job.tiles.count, threads = thread_count()
    job.width = panel_bytes // 4
    job.panels = ceil_div(job.filters.outputs, job.width)
    if job.maps_filters:
        job.block = ceil_div(total, ceil_div(ceil_div(total, BLOCK_TILES), threads) * threads)
        job.block = ceil_div(job.block, TILE_ROWS) * TILE_ROWS if total > 500 else job.block
        _held = allocate(&job.mapped_filters, job.panels * inputs, job.width)
        run(job, map_filters, job.panels * ceil_div(inputs, BLOCK_INPUTS))
        return run(job, find_tiles, ceil_div(total, job.block))
    job.block = even_share(total, max(filter_block(), <int64_t>SUMMED_TILES))
    _held = allocate(&job.mapped_source, total, inputs)
    run(job, map_tiles, ceil_div(inputs, GROUP_CHANNELS) * ceil_div(total, BLOCK_TILES))
    return run(job, find_panel, job.panels * ceil_div(total, job.block))


cdef inline bint suits(Axis axis) noexcept:
    return axis.kernel == 3 and axis.stride == axis.dilation == 1 and axis.padding <= 2


cdef bint is_faster(const Convolution* c, int64_t tiles) noexcept:
    """Compares estimates, in multiply-adds. Mapping a tile or a filter costs about 250."""
    cdef double pairs = <double>c.channels * c.outputs
    cdef double direct = 9 * pairs * c.batch * c.down.windows * c.across.windows
    cdef double work = POINTS * <double>tiles * in_vectors(c.channels) * in_vectors(c.outputs)
    work += 250 * (<double>tiles * (c.channels + c.outputs) + pairs * (1 + (c.wanted == WEIGHT)))
    return MIN_WORK < direct > work and 4 * POINTS * pairs < MAX_WHOLE_BYTES


cdef bint suits_winograd(const Convolution* c) noexcept:
    cdef bint is_back = c.wanted == IMAGE
    cdef int64_t down = ceil_div(c.down.size if is_back else c.down.windows, 4)
    cdef int64_t across = ceil_div(c.across.size if is_back else c.across.windows, 4)
    return (
        suits(c.down) and suits(c.across) and c.dtype == FLOAT32 and c.groups == 1
        and min(c.channels, c.outputs) >= MIN_CHANNELS and is_faster(c, c.batch * down * across)
    )


cdef bint convolve_winograd(const Convolution* c, const Epilogue* epilogue) except -1:
    cdef Axis down = c.down, across = c.across
    cdef WinogradJob job
    job.source = TiledImages(
        <float*>c.image, c.channels, down.size, across.size, down.padding, across.padding, 0, 0,
        c.image_last,
    )
    job.target = TiledImages(
        <float*>c.response, c.outputs, down.windows, across.windows, 0, 0, 0, 0, c.response_last
    )
    job.filters = Filters(<float*>c.weight, c.channels, c.outputs, False, c.weight_layout)
    if c.wanted == IMAGE:
        job.source, job.target = job.target, job.source
        job.source.top, job.source.left = 2 - down.padding, 2 - across.padding
        job.target.top = job.target.left = 0
        job.filters = Filters(<float*>c.weight, c.outputs, c.channels, True, c.weight_layout)
    job.source.down = job.target.down = ceil_div(job.target.height, 4)
    job.source.across = job.target.across = ceil_div(job.target.width, 4)
    job.tiles = Stretch(0, c.batch * job.target.down * job.target.across)
    job.bias, job.failed, job.is_finite = <const float*>c.bias, False, True
    job.maps_filters = job.tiles.count > job.filters.outputs
    job.epilogue = epilogue if job.maps_filters and c.response_last else NULL
    if c.wanted == WEIGHT:
        find_weight(&job)
    else:
        find_images(&job)
    if job.is_finite and epilogue != job.epilogue:
        with nogil:
            finish_all(epilogue, c.batch * c.outputs * down.windows * across.windows)
    return job.is_finite
