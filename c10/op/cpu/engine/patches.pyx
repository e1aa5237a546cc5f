"""Convolution as matrix products with the patches (im2col).

A large image's windows are cut into tiles, and small images are bundled to fill a tile. The thread
that uses a tile's patches makes them, a block of channels at a time, so they stay in its cache. If
that leaves too few tasks for the pool, the threads share each product instead.

Patches are made from planes. The gradients of a 1x1 convolution with the channels last need none,
as its pixels are the rows of a matrix already. Most responses with the channels last are left to
direct.pyx.

Note [Convolution in pairs]
With AVX512_BF16, a bfloat16 convolution multiplies pairs of elements, and sums in float32. Its
image is float32, as is the weight's gradient. Its response and its weight stay in bfloat16. The
patches and the response are paired, a piece at a time, along the axis that the product sums over.
"""

from libc.stdint cimport int64_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from c10.cpu.pool cimport Task, parallel_for, thread_count
from c10.cpu.storage cimport new_storage
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport BFLOAT16, FLOAT32, itemsize
from c10.guts.storage cimport Storage
from c10.op.cpu.blas.gemm cimport NO_ADDEND, Products, run_product
from c10.op.cpu.engine.site cimport finish
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.cast cimport convert, transpose
from c10.op.cpu.loops.tiles cimport (
    Product, RawMatrix, add_terms, element, even_share, outer_tiles, transposed,
)
from c10.op.cpu.loops.windows cimport (
    IMAGE, RESPONSE, TAPS_LAST, WEIGHT, Axis, Patches, Region, fold, unfold,
)

cdef enum:
    TILE_BYTES = 256 << 10
    MIN_TILE = 256  # windows; fewer would not repay reading a large weight
    BLOCK_DEPTH = 300  # rows of patches
    MIN_DEPTH = 32  # rows of patches in a block that is split only to give more threads work
    MIN_OUTPUTS = 24  # output channels that justify a thread making its own copy of the patches
    PARALLEL_WORK = 200_000  # multiply-adds
    ENOUGH_ITEMS = 8
    MAX_SLICES = 16
    SLICES_BYTES = 8 << 20
    MIN_PAIRED = 32  # along each side of a product, to repay pairing
    NARROW = 64  # output channels
    FEW = 8  # channels or windows, which would fill too little of a vector

cdef struct ConvJob:
    Convolution c
    int64_t taps, depth  # rows of patches for one channel, and for one group
    int64_t tile_rows, tile_columns, tiles_across, tiles
    int64_t pitch  # of the patches
    int64_t bundle, bundles  # images in a bundle, and the number of bundles
    int64_t block, blocks  # channels in a block, and the number of blocks
    int64_t shares  # parts that the output channels, or the weight gradient's sum, are split into
    char* partial_weights
    bint pointwise  # a 1x1 convolution, whose patches are the image itself
    bint in_pairs
    Products products
    const Epilogue* epilogue

# A block of one group's channels, under a tile of one image or of a bundle of small images.
cdef struct ConvPiece:
    Patches patches  # of the first image
    char* image
    char* own_response  # the first image's output; `response` may be a copy, see `is_copied`
    int64_t images, windows, depth, outputs
    RawMatrix weight, columns, response
    char* spare  # room for the patches in bfloat16


cdef inline bint is_copied(const ConvJob* job) noexcept nogil:
    """Whether the products see a copy of the response, with a dense row for each channel."""
    return job.c.wanted == RESPONSE if job.c.response_last else job.bundle > 1 or job.in_pairs


cdef inline int64_t response_size(const ConvJob* job) noexcept nogil:
    return 2 if job.in_pairs else itemsize(job.c.dtype)


cdef inline int64_t in_words(const ConvJob* job, int64_t count) noexcept nogil:
    """The length of a sum of so many elements, as the product counts it."""
    return (count + 1) // 2 if job.in_pairs else count


cdef inline RawMatrix weight_from(const ConvJob* job, int64_t group, int64_t row) noexcept nogil:
    """A group's weight, from the column that meets this row of the patches."""
    cdef int64_t size = itemsize(job.c.dtype), outputs = job.c.outputs
    cdef RawMatrix weight = RawMatrix(job.c.weight, in_words(job, job.depth) * size, size)
    if job.in_pairs and job.c.wanted == IMAGE:
        return RawMatrix(weight.data + (group * job.depth + row) * outputs * 2, 4, outputs * 2)
    weight.data = element(&weight, group * outputs, in_words(job, row))
    return weight


cdef bint find_piece(
    ConvPiece* piece, ConvJob* job, int64_t group, int64_t block, int64_t index
) noexcept nogil:
    """Describe one piece. `index` counts the tiles of all bundles. False if memory ran out."""
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), plane = c.down.size * c.across.size
    cdef int64_t area = c.down.windows * c.across.windows, tile = index % job.tiles
    cdef int64_t top = tile // job.tiles_across * job.tile_rows
    cdef int64_t left = tile % job.tiles_across * job.tile_columns
    cdef int64_t start = top * c.across.windows + left, first = index // job.tiles * job.bundle
    cdef int64_t before = first * c.groups + group, channel = block * job.block
    cdef int64_t rows = job.block * job.taps + job.in_pairs, line = job.pitch * size
    cdef Patches p
    p.dtype, p.down, p.across, p.pitch = c.dtype, c.down, c.across, job.pitch
    p.channels = min(job.block, c.channels - channel)
    p.region = Region(
        top, min(job.tile_rows, c.down.windows - top),
        left, min(job.tile_columns, c.across.windows - left),
    )
    piece.images, piece.outputs = min(job.bundle, c.batch - first), c.outputs
    piece.windows = piece.images * p.region.rows * p.region.columns
    piece.depth = p.channels * job.taps
    piece.image = c.image + (before * c.channels + channel) * plane * size
    piece.own_response = c.response + (before * c.outputs * area + start) * response_size(job)
    piece.response = RawMatrix(piece.own_response, area * size, size)
    if c.response_last:
        piece.own_response = c.response
        piece.own_response += ((first * area + start) * c.groups + group) * c.outputs * size
        piece.response = RawMatrix(piece.own_response, size, c.groups * c.outputs * size)
    piece.weight = weight_from(job, group, channel * job.taps)
    # The scratch holds any patches, any copy of the response, and any spare room.
    cdef int64_t copy = 0 if job.pointwise else rows * line
    cdef int64_t spare = copy + c.outputs * is_copied(job) * line
    cdef int64_t end = spare + (rows * line // 2 if job.in_pairs and c.wanted == WEIGHT else 0)
    cdef char* scratch = workspace(KERNEL, end) if end else c.image
    if not scratch:
        job.products.failed = True
        return False
    p.data, piece.spare = scratch, scratch + spare
    if job.pointwise:
        p.data, p.pitch = piece.image + start * size, plane
    piece.patches, piece.columns = p, RawMatrix(p.data, p.pitch * size, size)
    if is_copied(job):
        piece.response = RawMatrix(scratch + copy, line, size)
    return True


cdef void pair_patch_rows(const ConvPiece* piece) noexcept nogil:
    """In place. Their elements are exact in bfloat16, so the lower half of each word is zero."""
    cdef const RawMatrix* rows = &piece.columns
    cdef uint32_t words[16]
    cdef const uint32_t* first
    cdef const uint32_t* second
    cdef int64_t row, left, i
    memset(element(rows, piece.depth, 0), 0, piece.depth % 2 * rows.row_stride)
    for row in range(0, piece.depth, 2):
        for left in range(0, piece.windows, 16):
            first = <uint32_t*>(rows.data + row * rows.row_stride) + left
            second = <uint32_t*>(<char*>first + rows.row_stride)
            for i in range(16):
                words[i] = first[i] >> 16 | second[i]
            memcpy(rows.data + row // 2 * rows.row_stride + 4 * left, words, 64)


cdef void pair_rows(
    uint32_t* pairs, const uint16_t* first, const uint16_t* second, int64_t count
) noexcept nogil:
    cdef uint32_t words[8]
    cdef int64_t left, i
    for left in range(0, count - 7, 8):
        for i in range(8):
            words[i] = first[left + i] | <uint32_t>second[left + i] << 16
        memcpy(pairs + left, words, 32)
    for i in range(count & -8, count):
        pairs[i] = first[i] | <uint32_t>second[i] << 16


cdef void pair_windows(ConvPiece* piece, int64_t pitch) noexcept nogil:
    """Narrow the patches, and end each odd row of them and of the response with a zero."""
    cdef RawMatrix narrow = RawMatrix(piece.spare, 2 * pitch, 4)
    cdef int64_t row, count = piece.windows
    cdef uint16_t* line
    for row in range(piece.depth):
        line = <uint16_t*>element(&narrow, row, 0)
        convert(line, BFLOAT16, 1, element(&piece.columns, row, 0), FLOAT32, 1, count)
        line[count] = 0
    for row in range(piece.outputs):
        (<uint16_t*>element(&piece.response, row, 0))[count] = 0
    piece.columns = narrow


cdef inline int64_t image_bytes(const Convolution* c) noexcept nogil:
    return c.groups * c.channels * c.down.size * c.across.size * itemsize(c.dtype)


cdef void move_patches(const ConvJob* job, const ConvPiece* piece, bint folding) noexcept nogil:
    cdef Patches p = piece.patches
    cdef int64_t image
    for image in range(0 if job.pointwise else piece.images):
        if folding:
            fold(&p, piece.image + image * image_bytes(&job.c))
        else:
            unfold(&p, piece.image + image * image_bytes(&job.c))
        p.data += p.region.rows * p.region.columns * itemsize(p.dtype)


cdef void move_responses(const ConvJob* job, const ConvPiece* piece, bint gathering) noexcept nogil:
    """Between the response and its copy, if it has one. A result also gets its epilogue."""
    cdef const Convolution* c = &job.c
    cdef int64_t size = response_size(job), channels = c.groups * c.outputs, image, row
    cdef int64_t windows = piece.windows // piece.images, length = windows * size
    cdef int64_t plane_bytes = c.down.windows * c.across.windows * size
    cdef char* own = piece.own_response
    cdef char* plane
    cdef char* copy
    if c.response_last:
        if not gathering:
            transpose(
                own, channels, piece.response.data, job.pitch, piece.windows, piece.outputs, size
            )
            finish(job.epilogue, own, piece.windows, channels * size, piece.outputs)
        return
    for image in range(piece.images):
        for row in range(piece.outputs if is_copied(job) else 0):
            plane, copy = own + row * plane_bytes, element(&piece.response, row, 0)
            if job.in_pairs and c.wanted == IMAGE:
                if row % 2:
                    pair_rows(
                        <uint32_t*>element(&piece.response, row // 2, image * windows),
                        <uint16_t*>(plane - plane_bytes), <uint16_t*>plane, windows,
                    )
            elif gathering:
                memcpy(copy + image * length, plane, length)
            elif job.in_pairs:
                convert(plane, BFLOAT16, 1, copy + 4 * image * windows, FLOAT32, 1, windows)
            else:
                memcpy(plane, copy + image * length, length)
        finish(job.epilogue, own, piece.outputs, plane_bytes, windows)
        own += channels * plane_bytes


cdef inline RawMatrix bias_from(const Convolution* c, int64_t channel) noexcept nogil:
    cdef int64_t size = itemsize(c.dtype)
    return RawMatrix(c.bias + channel * size, size, 0) if c.bias else NO_ADDEND


cdef void find_response(void* context, int64_t item) noexcept nogil:
    cdef ConvJob* job = <ConvJob*>context
    cdef const Convolution* c = &job.c
    cdef int64_t share = item % job.shares, group = item // job.shares % c.groups, block
    cdef int64_t first = c.outputs * share // job.shares
    cdef int64_t skipped = first * (1 if c.response_last else c.down.windows * c.across.windows)
    cdef RawMatrix addend = bias_from(c, group * c.outputs + first)
    cdef Product product
    cdef ConvPiece p
    product.dtype, product.alpha, product.beta = job.products.dtype, 1, 1
    for block in range(job.blocks):
        if not find_piece(&p, job, group, block, item // job.shares // c.groups):
            return
        if job.pointwise:
            run_product(
                &job.products, c.outputs, p.windows, p.depth, 1, p.weight, p.columns, addend,
                p.response,
            )
            break
        p.outputs = c.outputs * (share + 1) // job.shares - first
        p.weight.data = element(&p.weight, first, 0)
        p.response.data = element(&p.response, first, 0)
        p.own_response += skipped * response_size(job)
        move_patches(job, &p, False)
        if job.in_pairs:
            pair_patch_rows(&p)
        # The patches need no packing, and outer tiles give the same sums for any thread count.
        product.m, product.n, product.k = p.outputs, p.windows, in_words(job, p.depth)
        product.a, product.b, product.addend, product.out = p.weight, p.columns, addend, p.response
        outer_tiles(&product, False, NULL)
        addend = p.response
    move_responses(job, &p, False)


cdef void find_pixel_gradient(void* context, int64_t unused) noexcept nogil:
    """Either gradient of a 1x1 convolution with the channels last is a single product."""
    cdef ConvJob* job = <ConvJob*>context
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), pixels = c.batch * c.across.windows
    cdef RawMatrix image = RawMatrix(c.image, c.channels * size, size)
    cdef RawMatrix weight = RawMatrix(c.weight, c.channels * size, size)
    cdef RawMatrix response = RawMatrix(c.response, c.outputs * size, size)
    if c.wanted == IMAGE:
        run_product(
            &job.products, pixels, c.channels, c.outputs, 1, response, weight,
            transposed(bias_from(c, 0)), image,
        )
    else:
        run_product(
            &job.products, c.outputs, c.channels, pixels, 1, transposed(response), image, NO_ADDEND,
            weight,
        )


cdef void fill_images(const Convolution* c, const ConvPiece* piece, RawMatrix bias) noexcept nogil:
    cdef int64_t plane = c.down.size * c.across.size, size = itemsize(c.dtype), image, channel
    cdef char* start
    for image in range(piece.images):
        start = piece.image + image * image_bytes(c)
        if not bias.data:
            memset(start, 0, piece.patches.channels * plane * size)
            continue
        for channel in range(piece.patches.channels):
            convert(
                start + channel * plane * size, c.dtype, 1, element(&bias, channel, 0), c.dtype, 0,
                plane,
            )


cdef void find_image(void* context, int64_t item) noexcept nogil:
    """The input's gradient. An image's tiles overlap, so one thread handles all of them."""
    cdef ConvJob* job = <ConvJob*>context
    cdef int64_t block = item % job.blocks, group = item // job.blocks % job.c.groups, tile
    cdef int64_t bundle = item // job.blocks // job.c.groups
    cdef RawMatrix bias = bias_from(&job.c, group * job.c.channels + block * job.block)
    cdef ConvPiece p
    for tile in range(job.tiles):
        if not find_piece(&p, job, group, block, bundle * job.tiles + tile):
            return
        if tile == 0 and not job.pointwise:
            fill_images(&job.c, &p, bias)
        move_responses(job, &p, True)
        run_product(
            &job.products, p.depth, p.windows, in_words(job, p.outputs), 1, transposed(p.weight),
            p.response, bias if job.pointwise else NO_ADDEND, p.columns,
        )
        move_patches(job, &p, True)


cdef inline bint sums_transposed(const ConvJob* job) noexcept nogil:
    """Whether to compute the weight's gradient transposed, as patches @ response.T.

    gemm must repack the transposed factor, and with few output channels the response is far smaller
    than the patches.
    """
    return job.c.outputs <= NARROW


cdef void find_partial_weight(void* context, int64_t item) noexcept nogil:
    """The weight's gradient for one block of channels, summed over a share of the tiles."""
    cdef ConvJob* job = <ConvJob*>context
    cdef int64_t size = itemsize(job.c.dtype), outputs = job.c.outputs, index
    cdef int64_t block = item % job.blocks, term = item // job.blocks, share = term % job.shares
    cdef int64_t count = job.bundles * job.tiles, first = count * share // job.shares
    cdef RawMatrix out = RawMatrix(
        job.partial_weights + term * outputs * job.depth * size, job.depth * size, size
    )
    cdef ConvPiece p
    if sums_transposed(job):
        out.row_stride, out.column_stride = size, outputs * size
    out.data = element(&out, 0, block * job.block * job.taps)
    for index in range(first, count * (share + 1) // job.shares):
        if not find_piece(&p, job, term // job.shares, block, index):
            return
        move_patches(job, &p, False)
        move_responses(job, &p, True)
        if job.in_pairs:
            pair_windows(&p, job.pitch)
        run_product(
            &job.products, outputs, p.depth, in_words(job, p.windows), 1, p.response,
            transposed(p.columns), NO_ADDEND if index == first else out, out,
        )


cdef void add_partial_weights(void* context, int64_t group) noexcept nogil:
    cdef ConvJob* job = <ConvJob*>context
    cdef int64_t size = itemsize(job.c.dtype), length = job.c.outputs * job.depth * size
    cdef RawMatrix out = RawMatrix(job.c.weight + group * length, job.depth * size, size)
    cdef Product total
    total.dtype, total.alpha, total.addend = job.c.dtype, 1, NO_ADDEND
    total.m, total.n, total.out = job.c.outputs, job.depth, out
    if sums_transposed(job):
        total.m, total.n, total.out = job.depth, job.c.outputs, transposed(out)
    add_terms(&total, job.partial_weights + group * job.shares * length, job.shares)


cdef int share_out(ConvJob* job, Task task, int64_t items, double work) except -1:
    cdef int threads = thread_count()
    cdef int64_t item
    cdef bint uneven = items < threads or items < 4 * threads and items % threads
    job.products.threads = 1
    if work < PARALLEL_WORK:
        for item in range(items):
            task(job, item)
    else:
        with nogil:
            if items == 1 or uneven and job.pointwise:
                job.products.threads = threads
                for item in range(items):
                    task(job, item)
            else:
                parallel_for(task, job, items)
    if job.products.failed:
        raise MemoryError("convolution: no memory is left for scratch space")
    return 0


cdef inline bint is_plain(Axis axis) noexcept:
    return axis.kernel == 1 and axis.stride == 1 and axis.padding == 0 and axis.size == axis.windows


cdef inline bint is_pointwise(const Convolution* c) noexcept:
    return is_plain(c.down) and is_plain(c.across)


cdef bint has_few_pixels(const Convolution* c) noexcept:
    return c.wanted == RESPONSE and is_pointwise(c) and c.down.size * c.across.size < FEW


cdef inline bint is_one_product(const Convolution* c) noexcept:
    return c.wanted != RESPONSE and is_pointwise(c) and c.groups == 1 and c.image_last


cdef bint suits_pairs(const Convolution* c) noexcept:
    return (
        min(c.outputs, c.channels * c.down.kernel * c.across.kernel) >= MIN_PAIRED
        and c.batch * c.down.windows * c.across.windows >= MIN_PAIRED and c.outputs % 2 == 0
        and not (has_few_pixels(c) or is_one_product(c))
    )


cdef void choose_patches(Convolution* c) noexcept:
    c.image_last = is_one_product(c)
    if c.image_last:
        c.response_last = True
    elif has_few_pixels(c) or c.groups > 1 and c.outputs < 2 * FEW:
        c.response_last = False
    c.weight_layout = TAPS_LAST


cdef void cut_tiles(ConvJob* job) noexcept:
    cdef const Convolution* c = &job.c
    cdef int64_t across = c.across.windows, depth = min(job.depth, <int64_t>BLOCK_DEPTH)
    cdef int64_t most = max(TILE_BYTES // (depth * itemsize(c.dtype)), <int64_t>MIN_TILE)
    cdef int64_t whole = 16 // min(across & -across, 16)  # rows whose windows fill whole vectors
    job.pointwise = is_pointwise(c)
    if c.wanted == RESPONSE:
        job.pointwise = has_few_pixels(c)
    job.tile_columns = min((even_share(across, most) + 15) & -16, across)
    job.tile_rows = even_share(c.down.windows, max(most // across, 1))
    if job.tile_columns == across and 1 < whole <= job.tile_rows + 1 < c.down.windows:
        job.tile_rows = (job.tile_rows + 1) & -whole
    job.tiles_across = ceil_div(across, job.tile_columns)
    job.tiles = job.tiles_across * ceil_div(c.down.windows, job.tile_rows)
    cdef int64_t windows = job.tile_rows * job.tile_columns
    job.bundle = 1
    if job.tiles == 1 and windows <= MIN_TILE // 3 and job.depth >= 32 and c.batch > 1:
        job.bundle, job.pointwise = even_share(c.batch, MIN_TILE // windows), False
    job.bundles = ceil_div(c.batch, job.bundle)
    # An odd number of cache lines, so that rows don't compete for the same sets.
    job.pitch = (job.bundle * windows + min(job.tile_columns, c.across.padding) + 31) & -16 | 16


cdef inline int64_t fewest_blocks(const Convolution* c) noexcept:
    return ceil_div(c.channels, max(BLOCK_DEPTH // (c.down.kernel * c.across.kernel), 1))


cdef int64_t channels_in_block(const Convolution* c) noexcept:
    return ceil_div(c.channels, fewest_blocks(c))


cdef void cut_channels(ConvJob* job, int64_t items, double work) noexcept:
    """Cut the channels into blocks that fit the cache, or smaller ones if threads lack work."""
    cdef int64_t channels = job.c.channels, blocks = fewest_blocks(&job.c)
    if items < ENOUGH_ITEMS and work >= PARALLEL_WORK:
        blocks = max(blocks, min(ENOUGH_ITEMS // 2 // items, job.depth // MIN_DEPTH))
        blocks += items * blocks % 2
    job.block = channels if job.pointwise else ceil_div(channels, blocks)
    if job.in_pairs and job.block < channels:
        job.block += job.block * job.taps % 2
    job.blocks = ceil_div(channels, job.block)


cdef int find_weight(ConvJob* job, double work) except -1:
    cdef const Convolution* c = &job.c
    cdef int64_t size = c.groups * c.outputs * job.depth * itemsize(c.dtype)
    cdef int64_t count = job.bundles * job.tiles
    cdef Storage partials
    cut_channels(job, c.groups * count, work)
    # Enough partial sums to occupy the threads, and to keep a long sum accurate.
    cdef int64_t most = max(MAX_SLICES // (c.groups * job.blocks), count // 16, 2)
    most = min(most, MAX_SLICES, max(SLICES_BYTES // size, 1), count)
    job.shares = <int64_t>min(most, work / PARALLEL_WORK) & -2 or 1
    if job.shares == 1 and not sums_transposed(job):
        job.partial_weights = c.weight
        return share_out(job, find_partial_weight, c.groups * job.blocks, work)
    partials = new_storage(size * job.shares, False)
    job.partial_weights = partials.data
    share_out(job, find_partial_weight, c.groups * job.shares * job.blocks, work)
    return share_out(job, add_partial_weights, c.groups, size * job.shares)


cdef int convolve_patches(Convolution c, bint in_pairs, const Epilogue* epilogue) except -1:
    cdef int64_t threads = thread_count(), items
    cdef ConvJob job
    if is_pointwise(&c):  # A plane is one long row.
        c.across.size = c.across.windows = c.down.size * c.across.size
        c.down.size = c.down.windows = 1
    job.epilogue, job.in_pairs = epilogue, in_pairs
    job.c, job.taps, job.shares = c, c.down.kernel * c.across.kernel, 1
    job.products = Products(BFLOAT16 if in_pairs else c.dtype, 1, False)
    job.depth = c.channels * job.taps
    # Moving a patch costs about as much as multiplying it for several output channels.
    cdef double work = job.depth * (c.outputs + 8.0) * c.down.windows * c.across.windows
    work *= c.batch * c.groups
    if is_one_product(&c):
        job.pointwise = False
        return share_out(&job, find_pixel_gradient, 1, work)
    cut_tiles(&job)
    if c.wanted == WEIGHT:
        return find_weight(&job, work)
    if c.wanted == IMAGE:
        cut_channels(&job, job.bundles * c.groups, work)
        return share_out(&job, find_image, job.bundles * c.groups * job.blocks, work)
    cut_channels(&job, ENOUGH_ITEMS, work)
    items = job.bundles * c.groups * job.tiles
    while (
        not job.pointwise and work >= PARALLEL_WORK and job.shares < c.outputs // MIN_OUTPUTS
        and items * job.shares % threads and items * job.shares < 4 * threads
    ):
        job.shares += 1
    return share_out(&job, find_response, items * job.shares, work)
