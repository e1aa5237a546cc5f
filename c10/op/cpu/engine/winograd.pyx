"""Convolution by 3x3 filters with a quarter of the multiplications (Lavin and Gray, 2016).

Note [Winograd's convolution]
A 6x6 tile of an image and a filter are each mapped to 36 points. There, the convolution is a matrix
product for each point, of tiles by channels and channels by outputs, and the result maps back to
4x4 outputs. The gradients have the same form. Whichever of the two factors is smaller is mapped
whole, and the other a block at a time, just before it is used. So a weight that changes costs
nothing more. Mapped filters are four times as large, so reading them would gain little on mapping
them, and plans only keep the filters in the order in which they are read. Whatever comes next from
memory is prefetched between the products.

The maps mix a tile's elements, which would spread an infinity or a NaN to outputs that don't depend
on it. So if any result is not finite, the direct method runs instead.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10.cpu.pool cimport Task, share, thread_count
from c10.cpu.storage cimport new_storage
from c10.cpu.workspace cimport KERNEL, PACKING, Use, workspace
from c10.guts.dtype cimport BFLOAT16, FLOAT32
from c10.guts.storage cimport Storage
from c10.op.cpu.blas.gemm cimport NO_ADDEND
from c10.op.cpu.engine.joining cimport SplitEpilogue, split_epilogue
from c10.op.cpu.engine.site cimport finish, finish_all
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.normalization cimport PixelNorm
from c10.op.cpu.loops.tiles cimport (
    TILE_ROWS, Product, RawMatrix, add_terms, element, even_share, outer_tiles, panel_bytes,
    transposed, vector_bytes,
)
from c10.op.cpu.loops.windows cimport CHANNELS_LAST, IMAGE, NARROW_PANELS, WEIGHT, Axis
from c10.op.cpu.loops.winograd cimport (
    FEW_INPUTS, POINTS, Filters, PointMatrices, Stretch, TiledImages, Upcoming, element_bytes,
    fetch_some, few_tiles, multiply_few, restore_filters, restore_tiles, transform_filters,
    transform_tiles, upcoming,
)

cdef enum:
    MIN_CHANNELS = 16
    MIN_WORK = 2_000_000  # multiply-adds of the direct method
    BLOCK_TILES = 30  # mapped at a time
    GROUP_OUTPUTS = 256  # found at a time, when the filters are mapped whole
    SUMMED_TILES = 64  # served by one block of filters, when the tiles are mapped whole
    FILTER_BYTES = 8 << 10  # of the least such block, at one point
    OWN_FILTER_BYTES = 1 << 20  # Each task maps so few itself, to have them in its own cache.
    OWN_TILES = 200  # that repay that
    OWN_PAIRS = 128 * 128  # of channels, up to which tasks sum the weight's gradient apart
    MAX_DEPTH = 128  # of a sum in registers; a longer one would exceed the stated error
    MAX_TERMS = 16
    SHARED_BYTES = 4 << 20  # of mapped tiles that fit the last cache beside other things
    MAX_WHOLE_BYTES = 256 << 20

# Matrices that are held whole, cut into blocks of columns. Each block has all the points.
cdef struct Blocks:
    PointMatrices first
    int64_t columns, count

cdef struct Outcome:
    bint failed, is_finite

cdef struct WinogradJob:
    TiledImages source, target  # for the weight's gradient, the image and the response
    Filters filters
    const float* bias
    SplitEpilogue epilogue  # for each task to apply
    Stretch tiles
    int64_t block, turn  # the tiles that are multiplied at a time, and such blocks in a task
    int64_t width, panels  # the outputs of a panel, and the number of panels
    Blocks mapped_source, mapped_target, mapped_filters
    char* partial_weights
    bint is_few  # for `multiply_few`
    bint adds  # to the mapped filters
    Outcome* outcome  # which the copies of a job share


cdef inline int64_t odd_lines(int64_t nbytes) noexcept nogil:
    """A stride at which rows don't compete for the same sets of the cache."""
    return (nbytes + 63) & -64 | 64


cdef inline int64_t in_vectors(int64_t channels) noexcept nogil:
    return (channels + vector_bytes // 4 - 1) & -(vector_bytes // 4)


cdef inline PointMatrices matrices(int64_t rows, int64_t columns) noexcept nogil:
    """Their shape, with no memory yet."""
    cdef int64_t width = 4 * in_vectors(columns)
    if width > max(panel_bytes, 4 * FEW_INPUTS):
        width = odd_lines(width)
    return PointMatrices(NULL, odd_lines(rows * width), width)


cdef inline PointMatrices from_row(PointMatrices m, int64_t row) noexcept nogil:
    m.data += row * m.row_stride
    return m


cdef inline PointMatrices block_of(const Blocks* blocks, int64_t index, int64_t row) noexcept nogil:
    cdef PointMatrices m = blocks.first
    m.data += index * POINTS * m.point_stride
    return from_row(m, row)


cdef inline RawMatrix at_point(PointMatrices m, int64_t point) noexcept nogil:
    return RawMatrix(m.data + point * m.point_stride, m.row_stride, 4)


cdef inline Stretch part(int64_t index, int64_t each, int64_t total) noexcept nogil:
    return Stretch(index * each, min(each, total - index * each))


cdef inline Blocks blocks_of(int64_t rows, int64_t columns, int64_t total) noexcept nogil:
    return Blocks(matrices(rows, columns), columns, ceil_div(total, columns))


cdef inline int64_t bytes_of(const Blocks* blocks) noexcept nogil:
    return blocks.count * POINTS * blocks.first.point_stride


cdef inline int64_t mapped_bytes(const WinogradJob* job) noexcept nogil:
    return (
        bytes_of(&job.mapped_source) + bytes_of(&job.mapped_target) + bytes_of(&job.mapped_filters)
    )


cdef inline void place_mapped(WinogradJob* job, char* data) noexcept nogil:
    job.mapped_source.first.data = data
    job.mapped_target.first.data = data + bytes_of(&job.mapped_source)
    job.mapped_filters.first.data = job.mapped_target.first.data + bytes_of(&job.mapped_target)


cdef Storage allocate(WinogradJob* job):
    """Layers ask for the same size where they can, and so get a block that is still in cache."""
    cdef Storage storage = new_storage(max(mapped_bytes(job), <int64_t>SHARED_BYTES), False)
    place_mapped(job, storage.data)
    return storage


cdef void multiply_point(
    RawMatrix a, RawMatrix panels, RawMatrix sums, int64_t m, int64_t n, int64_t k, bint adds
) noexcept nogil:
    cdef Product p = Product(
        FLOAT32, m, in_vectors(n), k, a, panels, sums if adds else NO_ADDEND, sums, 1, 1
    )
    cdef int64_t depth = k if k <= MAX_DEPTH else even_share(k, MAX_DEPTH)
    if p.n * 4 > panel_bytes:  # This says how far apart the panels are.
        p.b.column_stride = 4 * k
    while k:
        p.k = min(k, depth)
        outer_tiles(&p, True, NULL)
        p.a.data, p.b.data = element(&p.a, 0, p.k), element(&p.b, p.k, 0)
        p.addend, k = sums, k - p.k


cdef Upcoming filters_ahead(
    const Filters* f, Stretch inputs, Stretch outputs, int64_t turns
) noexcept nogil:
    cdef int64_t pitch = f.outputs if f.is_reversed else f.inputs, taps = 9, lines = 1
    cdef Stretch rows = inputs if f.is_reversed else outputs
    cdef Stretch columns = outputs if f.is_reversed else inputs
    cdef int64_t size = element_bytes(f.is_bfloat)
    cdef char* first = f.data + 9 * rows.start * pitch * size
    if f.layout == NARROW_PANELS:
        return upcoming(
            first + 9 * inputs.start * vector_bytes, ceil_div(4 * outputs.count, vector_bytes),
            9 * pitch * vector_bytes, 9 * inputs.count * vector_bytes, turns,
        )
    if f.layout == CHANNELS_LAST:
        taps, lines = 1, 9
    return upcoming(
        first + size * taps * columns.start, lines * rows.count, size * taps * pitch,
        size * taps * columns.count, turns,
    )


cdef inline int64_t pixels_before(const TiledImages* t, int64_t tile) noexcept nogil:
    """Gives each tile a share of its rows, so that a run of tiles stands for a run of pixels."""
    cdef int64_t row = tile // t.across, top = min(row % t.down * 4, t.height)
    cdef int64_t shared = min(t.height - top, 4) * t.width * (tile % t.across) // t.across
    return (row // t.down * t.height + top) * t.width + shared


cdef Upcoming pixels_ahead(
    const WinogradJob* job, const TiledImages* t, const void* data, int64_t tile, int64_t turns
) noexcept nogil:
    """For the block that starts a row of tiles after `tile`, of an image laid out as `t`."""
    cdef int64_t area = t.height * t.width, size = element_bytes(t.is_bfloat)
    cdef int64_t pixel = size * t.channels
    cdef int64_t first = pixels_before(t, min(tile + t.across, job.tiles.count))
    cdef int64_t end = pixels_before(t, min(tile + t.across + job.block, job.tiles.count))
    if not data:
        return Upcoming(NULL, 0, 0, 0, 0, 0)
    if t.channels_last or t.down * t.across <= job.block:
        return upcoming(<char*>data + first * pixel, 1, 0, (end - first) * pixel, turns)
    return upcoming(
        <char*>data + first // area * area * pixel + size * (first % area),
        t.channels * (first < end), size * area, size * min(end - first, area - first % area),
        turns,
    )


cdef inline int64_t filter_tasks(const WinogradJob* job) noexcept nogil:
    return job.panels * ceil_div(job.filters.inputs, FEW_INPUTS)


cdef void map_filters(void* context, int64_t task) noexcept nogil:
    cdef WinogradJob* job = <WinogradJob*>context
    cdef Stretch inputs = part(task // job.panels, FEW_INPUTS, job.filters.inputs)
    cdef Stretch outputs = part(task % job.panels, job.width, job.filters.outputs)
    cdef Upcoming own = filters_ahead(&job.filters, inputs, outputs, 1)
    fetch_some(&own)
    transform_filters(
        &job.filters, inputs, outputs,
        block_of(&job.mapped_filters, 0, task % job.panels * job.filters.inputs + inputs.start),
    )


cdef inline int64_t tile_tasks(const WinogradJob* job) noexcept nogil:
    cdef int64_t blocks = job.mapped_source.count + job.mapped_target.count
    return blocks * ceil_div(job.tiles.count, BLOCK_TILES)


cdef void map_tiles(void* context, int64_t task) noexcept nogil:
    """Some tiles of one block of channels, of the source or else of the target."""
    cdef WinogradJob* job = <WinogradJob*>context
    cdef int64_t blocks = job.mapped_source.count + job.mapped_target.count, block = task % blocks
    cdef bint is_target = block >= job.mapped_source.count
    cdef const TiledImages* images = &job.target if is_target else &job.source
    cdef const Blocks* mapped = &job.mapped_target if is_target else &job.mapped_source
    cdef Stretch tiles = part(task // blocks, BLOCK_TILES, job.tiles.count)
    block -= job.mapped_source.count * is_target
    transform_tiles(
        images, Stretch(job.tiles.start + tiles.start, tiles.count),
        part(block, mapped.columns, images.channels), is_target,
        block_of(mapped, block, tiles.start),
    )


cdef void write_tiles(
    WinogradJob* job, Stretch tiles, Stretch outputs, PointMatrices sums
) noexcept nogil:
    """Map the sums back to the target, and apply the epilogue."""
    cdef const TiledImages* t = &job.target
    cdef int64_t row, left, top, count, y
    cdef float* first
    if not restore_tiles(t, tiles, outputs, job.bias, job.epilogue.norm, sums):
        job.outcome.is_finite = False
    while tiles.count and job.epilogue.rest:
        row, left = tiles.start // t.across, tiles.start % t.across
        top, count = row % t.down * 4, min(tiles.count, t.across - left)
        for y in range(top, min(top + 4, t.height)):
            first = <float*>t.data
            first += ((row // t.down * t.height + y) * t.width + 4 * left) * t.channels
            finish(
                job.epilogue.rest, <char*>(first + outputs.start),
                min(4 * count, t.width - 4 * left), 4 * t.channels, outputs.count,
            )
        tiles = Stretch(tiles.start + count, tiles.count - count)


cdef char* take_workspace(WinogradJob* job, Use use, int64_t nbytes) noexcept nogil:
    cdef char* data = workspace(use, nbytes)
    if not data:
        job.outcome.failed = True
    return data


cdef void find_block(WinogradJob* job, Stretch tiles) noexcept nogil:
    """All outputs of a block of tiles, when the filters are mapped whole."""
    cdef int64_t depth = job.filters.inputs, index, point, i
    cdef int64_t group = even_share(job.panels, max(GROUP_OUTPUTS // job.width, 1))
    cdef int64_t groups = ceil_div(job.panels, group), turns = POINTS * groups
    cdef PointMatrices own = matrices(tiles.count, depth), filters
    cdef PointMatrices sums = matrices(tiles.count, group * job.width)
    cdef int64_t room = POINTS * sums.point_stride
    cdef Stretch outputs
    cdef const char* residual = NULL
    cdef Upcoming[3] soon
    if job.epilogue.norm:
        residual = job.epilogue.norm.residual
    if groups == 1:  # A point's sums can then replace the tiles of the point before, in cache.
        room = own.point_stride = sums.point_stride = max(own.point_stride, sums.point_stride)
    sums.data = take_workspace(job, KERNEL, room + POINTS * own.point_stride)
    if not sums.data:
        return
    own.data = sums.data + room
    soon[0] = pixels_ahead(job, &job.source, job.source.data, tiles.start + job.block, turns)
    soon[1] = pixels_ahead(job, &job.target, job.target.data, tiles.start, turns)
    soon[2] = pixels_ahead(job, &job.target, residual, tiles.start, turns)
    transform_tiles(&job.source, tiles, Stretch(0, depth), False, own)
    for index in range(groups):
        outputs = part(index, group * job.width, job.filters.outputs)
        filters = block_of(&job.mapped_filters, 0, index * group * depth)
        for point in range(POINTS):
            for i in range(3):
                fetch_some(&soon[i])
            multiply_point(
                at_point(own, point), at_point(filters, point), at_point(sums, point), tiles.count,
                outputs.count, depth, False,
            )
        write_tiles(job, tiles, outputs, sums)


cdef void find_blocks(void* context, int64_t task) noexcept nogil:
    cdef WinogradJob* whole = <WinogradJob*>context
    cdef WinogradJob job = whole[0]
    cdef Stretch blocks = part(task, job.turn, ceil_div(job.tiles.count, job.block))
    cdef int64_t index
    if not job.mapped_filters.first.data:
        job.mapped_filters.first.data = take_workspace(whole, PACKING, mapped_bytes(&job))
        if not job.mapped_filters.first.data:
            return
        for index in range(filter_tasks(&job)):
            map_filters(&job, index)
    for index in range(blocks.start, blocks.start + blocks.count):
        find_block(&job, part(index, job.block, job.tiles.count))


cdef void find_panel(void* context, int64_t task) noexcept nogil:
    """One panel of outputs for a block of tiles, when the tiles are mapped whole."""
    cdef WinogradJob* job = <WinogradJob*>context
    cdef const Filters* f = &job.filters
    cdef Stretch tiles = part(task // job.panels, job.block, job.tiles.count), inputs
    cdef Stretch outputs = part(task % job.panels, job.width, f.outputs)
    cdef int64_t depth = job.mapped_source.columns, blocks = job.mapped_source.count, index, point
    cdef int64_t turns = 6 * 4 * in_vectors(outputs.count) // vector_bytes if job.is_few else POINTS
    cdef PointMatrices own = matrices(depth, job.width), source
    cdef PointMatrices sums = matrices(ceil_div(tiles.count, few_tiles) * few_tiles, job.width)
    cdef Upcoming soon = filters_ahead(f, part(0, depth, f.inputs), outputs, 1)
    sums.data = take_workspace(job, KERNEL, POINTS * (own.point_stride + sums.point_stride))
    if not sums.data:
        return
    own.data = sums.data + POINTS * sums.point_stride
    fetch_some(&soon)
    for index in range(blocks):
        inputs = part(index, depth, f.inputs)
        source = block_of(&job.mapped_source, index, tiles.start)
        if index + 1 < blocks:
            soon = filters_ahead(f, part(index + 1, depth, f.inputs), outputs, turns)
        if job.is_few:
            multiply_few(f, inputs, outputs, source, tiles.count, sums, &soon)
            continue
        transform_filters(f, inputs, outputs, own)
        for point in range(POINTS):
            fetch_some(&soon)
            multiply_point(
                at_point(source, point), at_point(own, point), at_point(sums, point), tiles.count,
                outputs.count, inputs.count, index > 0,
            )
    write_tiles(job, tiles, outputs, sums)


cdef inline void sum_tiles(
    const WinogradJob* job, int64_t piece, int64_t point, PointMatrices sums
) noexcept nogil:
    """A piece of the weight's gradient is a block of inputs by a panel of outputs."""
    cdef int64_t block = piece % job.mapped_source.count, panel = piece // job.mapped_source.count
    multiply_point(
        transposed(at_point(block_of(&job.mapped_source, block, 0), point)),
        at_point(block_of(&job.mapped_target, panel, 0), point), at_point(sums, point),
        part(block, job.mapped_source.columns, job.filters.inputs).count,
        part(panel, job.width, job.filters.outputs).count, job.tiles.count, job.adds,
    )


cdef void add_to_point(void* context, int64_t point) noexcept nogil:
    cdef WinogradJob* job = <WinogradJob*>context
    cdef int64_t piece
    for piece in range(job.mapped_filters.count):
        sum_tiles(job, piece, point, block_of(&job.mapped_filters, piece, 0))


cdef void find_filters(void* context, int64_t piece) noexcept nogil:
    """Map a piece back. Unless all pieces are held whole, it is summed first."""
    cdef WinogradJob* job = <WinogradJob*>context
    cdef int64_t blocks = job.mapped_source.count, depth = job.mapped_source.columns, point
    cdef Stretch inputs = part(piece % blocks, depth, job.filters.inputs)
    cdef Stretch outputs = part(piece // blocks, job.width, job.filters.outputs)
    cdef Upcoming soon = filters_ahead(&job.filters, inputs, outputs, POINTS)
    cdef PointMatrices sums = matrices(depth, job.width)
    if job.mapped_filters.count:
        sums = block_of(&job.mapped_filters, piece, 0)
    else:
        sums.data = take_workspace(job, KERNEL, POINTS * sums.point_stride)
        if not sums.data:
            return
        for point in range(POINTS):
            fetch_some(&soon)
            sum_tiles(job, piece, point, sums)
    if not restore_filters(&job.filters, inputs, outputs, sums):
        job.outcome.is_finite = False


cdef void find_partial_weight(void* context, int64_t task) noexcept nogil:
    """The weight's gradient from some blocks of tiles, with all that is mapped in this thread."""
    cdef WinogradJob* whole = <WinogradJob*>context
    cdef WinogradJob job = whole[0]
    cdef Stretch blocks = part(task, job.turn, ceil_div(job.tiles.count, job.block))
    cdef char* room = take_workspace(whole, KERNEL, mapped_bytes(&job))
    cdef Upcoming[2] soon
    cdef int64_t index, i
    if not room:
        return
    place_mapped(&job, room)
    job.filters.data = job.partial_weights + 4 * 9 * task * job.filters.inputs * job.filters.outputs
    job.filters.is_bfloat = False
    for index in range(blocks.start, blocks.start + blocks.count):
        job.tiles, job.adds = part(index, job.block, whole.tiles.count), index > blocks.start
        for i in range(tile_tasks(&job)):
            map_tiles(&job, i)
        soon[0] = pixels_ahead(whole, &job.source, job.source.data, (index + 1) * job.block, POINTS)
        soon[1] = pixels_ahead(whole, &job.target, job.target.data, (index + 1) * job.block, POINTS)
        for i in range(POINTS):
            fetch_some(&soon[0])
            fetch_some(&soon[1])
            add_to_point(&job, i)
    for i in range(job.mapped_filters.count):
        find_filters(&job, i)


cdef int run(WinogradJob* job, Task task, int64_t count) except -1:
    share(task, job, count, True)
    if job.outcome.failed:
        raise MemoryError("convolution: no memory is left for scratch space")
    return 0


cdef int add_partial_weights(WinogradJob* job) except -1:
    cdef int64_t count = 9 * job.filters.inputs * job.filters.outputs
    cdef int64_t blocks = ceil_div(job.tiles.count, job.block)
    job.turn = ceil_div(blocks, min(max(job.tiles.count // OWN_TILES, 2), <int64_t>MAX_TERMS) & -2)
    cdef int64_t terms = ceil_div(blocks, job.turn)
    cdef Storage partials = new_storage(4 * count * (terms + job.filters.is_bfloat), False)
    cdef RawMatrix none = NO_ADDEND, out = RawMatrix(job.filters.data, 0, 4)
    if job.filters.is_bfloat:
        out.data = partials.data + 4 * count * terms
    cdef Product total = Product(FLOAT32, 1, count, 0, none, none, none, out, 1, 1)
    job.partial_weights = partials.data
    run(job, find_partial_weight, terms)
    add_terms(&total, partials.data, terms)
    if job.filters.is_bfloat:
        convert(job.filters.data, BFLOAT16, 1, out.data, FLOAT32, 1, count)
    return 0


cdef int find_weight(WinogradJob* job) except -1:
    cdef int64_t inputs = job.filters.inputs, outputs = job.filters.outputs, total = job.tiles.count
    cdef int64_t most = max(SHARED_BYTES // (4 * POINTS * (inputs + outputs)), 2 * SUMMED_TILES)
    cdef int64_t pieces = filter_tasks(job)
    cdef bint is_small = inputs * outputs <= OWN_PAIRS and total >= OWN_TILES
    job.block = even_share(total, BLOCK_TILES if is_small else most)
    job.mapped_source = blocks_of(job.block, FEW_INPUTS, inputs)
    job.mapped_target = blocks_of(job.block, job.width, outputs)
    if job.block < total or pieces < 2 * thread_count():
        job.mapped_filters = blocks_of(FEW_INPUTS, job.width, pieces * job.width)
    if is_small:
        return add_partial_weights(job)
    _held = allocate(job)
    for index in range(ceil_div(total, job.block)):
        job.tiles, job.adds = part(index, job.block, total), index > 0
        run(job, map_tiles, tile_tasks(job))
        if job.mapped_filters.count:
            run(job, add_to_point, POINTS)
    return run(job, find_filters, pieces)


cdef int find_by_tiles(WinogradJob* job) except -1:
    cdef int64_t total = job.tiles.count, threads = thread_count(), tasks = 8 * threads
    job.block = ceil_div(total, ceil_div(ceil_div(total, BLOCK_TILES), threads) * threads)
    job.block = ceil_div(job.block, TILE_ROWS) * TILE_ROWS if total > 500 else job.block
    job.mapped_filters = blocks_of(job.panels * job.filters.inputs, job.width, job.width)
    if mapped_bytes(job) <= OWN_FILTER_BYTES and total >= OWN_TILES // 4 * threads:
        tasks = threads * min(ceil_div(total, 2 * OWN_TILES * threads), 8)
    else:
        _held = allocate(job)
        run(job, map_filters, filter_tasks(job))
    job.turn = ceil_div(ceil_div(total, job.block), tasks)
    return run(job, find_blocks, ceil_div(total, job.block * job.turn))


cdef int find_by_panels(WinogradJob* job) except -1:
    cdef int64_t inputs = job.filters.inputs, total = job.tiles.count
    cdef int64_t depth = FILTER_BYTES // panel_bytes
    job.block = even_share(total, max(depth, <int64_t>SUMMED_TILES))
    job.is_few = total <= 2 * few_tiles
    # With more tiles, the sums are larger, and should be passed over less often.
    depth = in_vectors(even_share(inputs, depth * min(max(job.block // 16, 1), 4)))
    job.mapped_source = blocks_of(
        ceil_div(total, few_tiles) * few_tiles, FEW_INPUTS if job.is_few else depth, inputs
    )
    _held = allocate(job)
    if job.is_few and total % few_tiles:  # Subnormals in the spare rows would be slow.
        memset(job.mapped_source.first.data, 0, mapped_bytes(job))
    run(job, map_tiles, tile_tasks(job))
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


cdef bint convolve_winograd(
    const Convolution* c, bint is_bfloat, const Epilogue* epilogue
) except -1:
    cdef Axis down = c.down, across = c.across
    cdef Outcome outcome = Outcome(False, True)
    cdef PixelNorm norm
    cdef Epilogue rest
    cdef WinogradJob job
    memset(&job, 0, sizeof(job))
    job.source = TiledImages(
        c.image, c.channels, down.size, across.size, down.padding, across.padding, 0, 0,
        c.image_last, is_bfloat,
    )
    job.target = TiledImages(
        c.response, c.outputs, down.windows, across.windows, 0, 0, 0, 0, c.response_last, is_bfloat
    )
    job.filters = Filters(
        c.weight, c.channels, c.outputs, False, c.weight_layout,
        is_bfloat and c.weight_layout != NARROW_PANELS,
    )
    if c.wanted == IMAGE:
        job.source, job.target = job.target, job.source
        job.source.top, job.source.left = 2 - down.padding, 2 - across.padding
        job.target.top = job.target.left = 0
        job.filters = Filters(c.weight, c.outputs, c.channels, True, c.weight_layout, is_bfloat)
    job.source.down = job.target.down = ceil_div(job.target.height, 4)
    job.source.across = job.target.across = ceil_div(job.target.width, 4)
    job.tiles = Stretch(0, c.batch * job.target.down * job.target.across)
    job.bias, job.outcome, job.width = <const float*>c.bias, &outcome, panel_bytes // 4
    job.panels = ceil_div(job.filters.outputs, job.width)
    if c.response_last:
        job.epilogue = split_epilogue(epilogue, c.outputs, &norm, &rest)
    if c.wanted == WEIGHT:
        find_weight(&job)
    elif job.tiles.count > job.filters.outputs:
        find_by_tiles(&job)
    else:
        find_by_panels(&job)
    if job.outcome.is_finite and not c.response_last:
        with nogil:
            finish_all(epilogue, c.batch * c.outputs * down.windows * across.windows)
    return job.outcome.is_finite
