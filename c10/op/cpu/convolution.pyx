"""The CPU kernels of convolution: matrix products with the patches.

A large image's windows are cut into tiles whose patches stay in cache, and small images are bundled
to fill one. Where there are enough of these, the pool shares them out; else it shares each product.
A depthwise convolution would use each patch once, so its kernel slides over the plane instead.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from c10._tensor cimport Tensor
from c10.cpu.pool cimport Task, parallel_for, thread_count
from c10.cpu.storage cimport new_storage
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport DType, arithmetic_dtype, is_floating, itemsize
from c10.guts.storage cimport Storage
from c10.guts.tensor_impl cimport TensorImpl, data_of, dim_of, sizes_of
from c10.op.cpu.axis cimport load_axis
from c10.op.cpu.gemm cimport multiply
from c10.op.cpu.loops.cast cimport convert
from c10.op.cpu.loops.tiles cimport Matrix, Product, add_terms, element, transposed
from c10.op.cpu.loops.windows cimport Axis, Filter, Patches, Region, fold, slide, unfold
from c10.op.cpu.staging cimport copy_elements, dense, dense_room

from c10.op.cpu.backend import kernel
from c10.op.table import ops

cdef enum:
    TILE_BYTES = 256 << 10
    MIN_TILE = 256  # windows; fewer would not repay reading a large weight
    PARALLEL_WORK = 200_000  # multiply-adds
    MAX_SLICES = 16
    SLICES_BYTES = 8 << 20
    NARROW = 64  # output channels
    MAX_SLIDING_DILATION = 4  # beyond it, most of a tile's padded plane would go unread
    SPARE_BYTES = 128  # two of the widest vectors

cdef enum Role:
    IMAGE
    WEIGHT
    RESPONSE

cdef struct Job:
    Patches patches  # of one group
    char* image
    char* weight
    char* response
    char* bias  # of the result; may be null
    int64_t batch, groups
    int64_t outputs, depth  # of one group: its response's channels, and its patches' rows
    int64_t tile_rows, tile_columns, tiles_across, tiles
    int64_t bundle, bundles  # images taken together, and how many times
    int64_t slices  # of the weight's sum over images and tiles
    char* partial_weights
    bint pointwise  # the image is its own patches
    bint sliding  # see `slide_kernel`
    bint backwards  # it slides with its taps reversed
    int threads  # for one product
    bint failed

# One group's part of a tile of one image, or of a bundle of small images.
cdef struct Piece:
    Patches patches  # of the first image
    char* image
    char* own_response  # of the first image; a bundle's `response` is a copy of them, side by side
    int64_t images, windows
    Matrix weight, columns, response

cdef Matrix NOTHING  # null, as every static begins


cdef bint find_piece(Piece* piece, Job* job, int64_t group, int64_t index) noexcept nogil:
    """`index` counts the tiles of all bundles."""
    cdef Patches p = job.patches
    cdef int64_t size = itemsize(p.dtype), plane = p.down.size * p.across.size
    cdef int64_t area = p.down.windows * p.across.windows, tile = index % job.tiles
    cdef int64_t top = tile // job.tiles_across * job.tile_rows
    cdef int64_t left = tile % job.tiles_across * job.tile_columns
    cdef int64_t start = top * p.across.windows + left, first = index // job.tiles * job.bundle
    cdef int64_t before = first * job.groups + group
    p.region = Region(
        top, min(job.tile_rows, p.down.windows - top),
        left, min(job.tile_columns, p.across.windows - left),
    )
    piece.images = min(job.bundle, job.batch - first)
    piece.windows = piece.images * p.region.rows * p.region.columns
    piece.image = job.image + before * p.channels * plane * size
    piece.own_response = job.response + (before * job.outputs * area + start) * size
    piece.response = Matrix(piece.own_response, area * size, size)
    piece.weight = Matrix(job.weight, job.depth * size, size)
    piece.weight.data = element(&piece.weight, group * job.outputs, 0)
    if job.pointwise or job.sliding:
        p.data, p.pitch = piece.image + start * size, plane
    else:
        p.data = workspace(KERNEL, (job.depth + job.outputs * (job.bundle > 1)) * p.pitch * size)
    piece.patches, piece.columns = p, Matrix(p.data, p.pitch * size, size)
    if job.bundle > 1:
        piece.response = Matrix(element(&piece.columns, job.depth, 0), p.pitch * size, size)
    if not p.data:
        job.failed = True
    return p.data != NULL


cdef struct Move:
    const Job* job
    const Piece* piece
    bint folding


cdef void move_channels(void* context, int64_t share) noexcept nogil:
    cdef Move* move = <Move*>context
    cdef const Job* job = move.job
    cdef Patches p = move.piece.patches
    cdef int64_t size = itemsize(p.dtype), plane = p.down.size * p.across.size * size
    cdef int64_t channels = p.channels, first = channels * share // job.threads
    cdef char* image = move.piece.image + first * plane
    p.channels = channels * (share + 1) // job.threads - first
    p.data += first * p.down.kernel * p.across.kernel * p.pitch * size
    for _ in range(move.piece.images):
        if move.folding:
            fold(&p, image)
        else:
            unfold(&p, image)
        p.data += p.region.rows * p.region.columns * size
        image += job.groups * channels * plane


cdef inline void move_patches(const Job* job, const Piece* piece, bint folding) noexcept nogil:
    cdef Move move = Move(job, piece, folding)
    if not job.pointwise:
        parallel_for(move_channels, &move, job.threads)


cdef void move_responses(const Job* job, const Piece* piece, bint gathering) noexcept nogil:
    cdef int64_t length = piece.windows // piece.images * piece.response.column_stride, image, row
    cdef char* own
    cdef char* copy
    for image in range(piece.images if job.bundle > 1 else 0):
        for row in range(job.outputs):
            own = piece.own_response + (image * job.groups * job.outputs + row) * length
            copy = element(&piece.response, row, 0) + image * length
            memcpy(copy if gathering else own, own if gathering else copy, length)


cdef inline void run_product(
    Job* job, int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, Matrix addend, Matrix out
) noexcept nogil:
    if not multiply(job.patches.dtype, job.threads, m, n, k, 1, a, b, addend, out):
        job.failed = True


cdef void find_response(void* context, int64_t item) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t group = item % job.groups, size = itemsize(job.patches.dtype)
    cdef Matrix bias = NOTHING
    cdef Piece p
    if not find_piece(&p, job, group, item // job.groups):
        return
    if job.bias:
        bias = Matrix(job.bias + group * job.outputs * size, size, 0)
    move_patches(job, &p, False)
    run_product(job, job.outputs, p.windows, job.depth, p.weight, p.columns, bias, p.response)
    move_responses(job, &p, False)


cdef inline int64_t span(const Axis* axis, int64_t windows) noexcept nogil:
    return (windows - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


cdef void slide_kernel(void* context, int64_t item) noexcept nogil:
    """`find_response` where a group has one channel on each side."""
    cdef Job* job = <Job*>context
    cdef int64_t group = item % job.groups, size = itemsize(job.patches.dtype)
    cdef Piece piece
    find_piece(&piece, job, group, item // job.groups)
    # The padded plane is the patch of a kernel with a single tap.
    cdef Patches p = piece.patches, padded = p
    padded.region = Region(
        p.region.top * p.down.stride, span(&p.down, p.region.rows),
        p.region.left * p.across.stride, span(&p.across, p.region.columns),
    )
    padded.down.kernel = padded.down.stride = padded.across.kernel = padded.across.stride = 1
    p.pitch = padded.region.columns
    cdef int64_t used = padded.region.rows * p.pitch * size
    p.data = padded.data = workspace(KERNEL, used + p.pitch * size + 2 * SPARE_BYTES)
    if not p.data:
        job.failed = True
        return
    unfold(&padded, piece.image)
    memset(p.data + used, 0, SPARE_BYTES)
    cdef Filter filter = Filter(piece.weight.data, size, NULL, piece.own_response)
    if job.backwards:
        filter.weight, filter.weight_step = element(&piece.weight, 0, job.depth - 1), -size
    if job.bias:
        filter.bias = job.bias + group * size
    slide(&p, filter)


cdef void fill_images(const Job* job, const Piece* piece, Matrix bias) noexcept nogil:
    cdef const Patches* p = &job.patches
    cdef int64_t plane = p.down.size * p.across.size, size = itemsize(p.dtype), image, channel
    cdef char* start
    for image in range(piece.images):
        start = piece.image + image * job.groups * p.channels * plane * size
        if not bias.data:
            memset(start, 0, p.channels * plane * size)
            continue
        for channel in range(p.channels):
            convert(
                start + channel * plane * size, p.dtype, 1, element(&bias, channel, 0), p.dtype, 0,
                plane,
            )


cdef void find_image(void* context, int64_t item) noexcept nogil:
    """Tiles overlap in the image, so one thread takes them all."""
    cdef Job* job = <Job*>context
    cdef int64_t group = item % job.groups, size = itemsize(job.patches.dtype), tile
    cdef Matrix bias = NOTHING
    cdef Piece p
    if job.bias:
        bias = Matrix(job.bias + group * job.patches.channels * size, size, 0)
    for tile in range(job.tiles):
        if not find_piece(&p, job, group, item // job.groups * job.tiles + tile):
            return
        if tile == 0 and not job.pointwise:
            fill_images(job, &p, bias)
        move_responses(job, &p, True)
        run_product(
            job, job.depth, p.windows, job.outputs, transposed(p.weight), p.response,
            bias if job.pointwise else NOTHING, p.columns,
        )
        move_patches(job, &p, True)


cdef void find_partial_weight(void* context, int64_t item) noexcept nogil:
    """One group's sum over a slice of the tiles of all bundles."""
    cdef Job* job = <Job*>context
    cdef int64_t size = itemsize(job.patches.dtype), part = item % job.slices, index
    cdef int64_t count = job.bundles * job.tiles, first = count * part // job.slices
    cdef Matrix out = Matrix(
        job.partial_weights + item * job.outputs * job.depth * size, job.depth * size, size
    )
    cdef Piece p
    if job.outputs <= NARROW:  # Then it is the small response that a product has to transpose.
        out.row_stride, out.column_stride = size, job.outputs * size
    for index in range(first, count * (part + 1) // job.slices):
        if not find_piece(&p, job, item // job.slices, index):
            return
        move_patches(job, &p, False)
        move_responses(job, &p, True)
        run_product(
            job, job.outputs, job.depth, p.windows, p.response, transposed(p.columns),
            NOTHING if index == first else out, out,
        )


cdef void add_partial_weights(void* context, int64_t group) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef int64_t size = itemsize(job.patches.dtype), block = job.outputs * job.depth * size
    cdef Matrix out = Matrix(job.weight + group * block, job.depth * size, size)
    cdef Product total
    total.dtype, total.alpha, total.addend = job.patches.dtype, 1, NOTHING
    total.m, total.n, total.out = job.outputs, job.depth, out
    if job.outputs <= NARROW:
        total.m, total.n, total.out = job.depth, job.outputs, transposed(out)
    add_terms(&total, job.partial_weights + group * job.slices * block, job.slices)


cdef int share_out(Job* job, Task task, int64_t items, double work) except -1:
    cdef int threads = thread_count()
    cdef int64_t item
    job.threads = 1
    if work < PARALLEL_WORK:
        for item in range(items):
            task(job, item)
    else:
        with nogil:
            if items < threads or items < 4 * threads and items % threads and job.outputs > NARROW:
                job.threads = threads
                for item in range(items):
                    task(job, item)
            else:
                parallel_for(task, job, items)
    if job.failed:
        raise MemoryError("convolution: no memory is left for scratch space")
    return 0


cdef inline int64_t even_share(int64_t count, int64_t most) noexcept:
    cdef int64_t parts = (count + most - 1) // most
    return (count + parts - 1) // parts


cdef void cut_tiles(Job* job) noexcept:
    cdef Patches* p = &job.patches
    cdef int64_t most = max(TILE_BYTES // (job.depth * itemsize(p.dtype)), <int64_t>MIN_TILE)
    job.tile_columns = even_share(p.across.windows, most)
    job.tile_rows = even_share(p.down.windows, max(most // p.across.windows, 1))
    job.tiles_across = (p.across.windows + job.tile_columns - 1) // job.tile_columns
    job.tiles = job.tiles_across * ((p.down.windows + job.tile_rows - 1) // job.tile_rows)
    cdef int64_t windows = job.tile_rows * job.tile_columns
    job.bundle = 1
    cdef bint small = job.tiles == 1 and windows <= MIN_TILE // 3
    if small and job.depth >= 32 and job.batch > 1 and not job.sliding:
        job.bundle, job.pointwise = even_share(job.batch, MIN_TILE // windows), False
    job.bundles = (job.batch + job.bundle - 1) // job.bundle
    # An odd number of cache lines, so that rows don't compete for the same sets.
    p.pitch = (job.bundle * windows + min(job.tile_columns, p.across.padding) + 31) & -16 | 16


cdef inline bint is_pointwise(Axis axis) noexcept:
    return axis.kernel == 1 and axis.stride == 1 and axis.padding == 0 and axis.size == axis.windows


cdef int describe(Job* job, list operands, int64_t groups, stride, padding, dilation) except -1:
    cdef TensorImpl image, weight, response
    image, weight, response = operands
    if not (
        dim_of(image) == dim_of(weight) == dim_of(response) == 4 and 0 < groups <= weight.numel
        and sizes_of(image)[0] == sizes_of(response)[0]
        and sizes_of(image)[1] == sizes_of(weight)[1] * groups
        and sizes_of(weight)[0] == sizes_of(response)[1] and sizes_of(weight)[0] % groups == 0
    ):
        raise RuntimeError("convolution: expected an image, a weight and a response that agree")
    job.image, job.weight, job.response = data_of(image), data_of(weight), data_of(response)
    job.batch, job.groups, job.outputs = sizes_of(image)[0], groups, sizes_of(weight)[0] // groups
    job.depth, job.failed = weight.numel // sizes_of(weight)[0], False
    job.patches.dtype, job.patches.channels = <DType>image.dtype, sizes_of(weight)[1]
    kernel_size = sizes_of(weight)[2], sizes_of(weight)[3]
    job.patches.down = load_axis(image, response, 0, kernel_size, stride, padding, dilation)
    job.patches.across = load_axis(image, response, 1, kernel_size, stride, padding, dilation)
    job.pointwise = is_pointwise(job.patches.down) and is_pointwise(job.patches.across)
    return 0


cdef inline Axis adjoint(Axis axis) noexcept:
    """For a stride of 1: from the response to the image, under the reversed kernel."""
    cdef int64_t padding = (axis.kernel - 1) * axis.dilation - axis.padding
    return Axis(axis.windows, axis.size, axis.kernel, 1, padding, axis.dilation)


cdef void choose_sliding(Job* job, Role wanted) noexcept:
    cdef Patches* p = &job.patches
    job.sliding = (
        wanted != WEIGHT and p.channels == job.outputs == 1
        and max(p.down.stride, p.across.stride) <= (2 if wanted == RESPONSE else 1)
        and max(p.down.dilation, p.across.dilation) <= MAX_SLIDING_DILATION
    )
    job.backwards = job.sliding and wanted == IMAGE
    if job.backwards:
        job.image, job.response = job.response, job.image
        p.down, p.across = adjoint(p.down), adjoint(p.across)


cdef int find_weight(Job* job, double work) except -1:
    cdef int64_t size = job.groups * job.outputs * job.depth * itemsize(job.patches.dtype)
    cdef int64_t most = min(MAX_SLICES, max(SLICES_BYTES // size, 1), job.bundles * job.tiles)
    cdef Storage partials
    job.slices = <int64_t>min(most, work / PARALLEL_WORK) & -2 or 1
    if job.slices == 1 and job.outputs > NARROW:
        job.partial_weights = job.weight
        return share_out(job, find_partial_weight, job.groups, work)
    partials = new_storage(size * job.slices, False)
    job.partial_weights = partials.data
    share_out(job, find_partial_weight, job.groups * job.slices, work)
    return share_out(job, add_partial_weights, job.groups, size * job.slices)


cdef int convolve(Role wanted, tuple tensors, Tensor bias, tuple settings) except -1:
    """Compute one of `tensors`, which are in the order of their roles, from the other two."""
    cdef TensorImpl out = (<Tensor?>tensors[<int>wanted]).impl, impl, dense_bias
    cdef int dtype = arithmetic_dtype(out.dtype)
    cdef Job job
    operands = []
    for tensor in tensors:
        impl = (<Tensor?>tensor).impl
        operands.append(dense_room(impl, dtype, "convolution"))
        if impl is not out:
            copy_elements(operands[len(operands) - 1], impl)
    _, stride, padding, dilation, groups = settings
    describe(&job, operands, groups, stride, padding, dilation)
    choose_sliding(&job, wanted)
    cut_tiles(&job)
    job.bias = NULL
    if bias is not None:
        dense_bias = dense(bias.impl, dtype, "convolution")
        if dense_bias.numel != sizes_of(out)[1]:
            raise RuntimeError("convolution: expected a bias for each channel of the result")
        job.bias = data_of(dense_bias)
    # Moving a patch costs about as much as multiplying it for several output channels.
    cdef double work = job.depth * (1 + 8.0 / job.outputs)
    work *= (<TensorImpl>operands[<int>RESPONSE]).numel
    if job.sliding:
        share_out(&job, slide_kernel, job.bundles * job.groups * job.tiles, work)
    elif wanted == RESPONSE:
        share_out(&job, find_response, job.bundles * job.groups * job.tiles, work)
    elif wanted == IMAGE:
        share_out(&job, find_image, job.bundles * job.groups, work)
    else:
        find_weight(&job, work)
    return copy_elements(out, operands[<int>wanted])


cdef inline bint has_loops(Tensor out, Tensor first, Tensor second) noexcept:
    return is_floating(out.impl.dtype) and out.impl.numel and first.impl.numel and second.impl.numel


@kernel("convolve")
def _response(Tensor out not None, Tensor image not None, Tensor weight not None, bias, *rest):
    if has_loops(out, image, weight):
        convolve(RESPONSE, (image, weight, out), bias, rest)
    elif out.impl.numel:
        out.copy_(ops.convolve.definition(image, weight, bias, *rest))


@kernel("convolve_back")
def _image(Tensor out not None, Tensor response not None, Tensor weight not None, bias, *rest):
    if has_loops(out, response, weight):
        convolve(IMAGE, (out, weight, response), bias, rest)
    elif out.impl.numel:
        out.copy_(ops.convolve_back.definition(response, weight, bias, *rest))


@kernel("convolve_weight")
def _weight(Tensor out not None, Tensor image not None, Tensor response not None, *rest):
    if has_loops(out, image, response):
        convolve(WEIGHT, (image, out, response), None, rest)
    elif out.impl.numel:
        out.copy_(ops.convolve_weight.definition(image, response, *rest))
