"""Depthwise convolution.

With long rows, the filter slides over a padded plane and each vector lane holds a neighbouring
window. Otherwise each lane holds a channel, which works for any size and stride and for both
gradients. Planes must be transposed for that, and images whose channels are last need not. The
response of such images is left to direct.pyx.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10.cpu.pool cimport Task, share
from c10.cpu.storage cimport new_storage
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport itemsize
from c10.guts.storage cimport Storage
from c10.op.cpu.blas.gemm cimport NO_ADDEND
from c10.op.cpu.engine.site cimport finish
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.cast cimport convert, transpose
from c10.op.cpu.loops.tiles cimport Product, RawMatrix, add_terms, even_share, vector_bytes
from c10.op.cpu.loops.windows cimport (
    IMAGE, RESPONSE, TAPS_LAST, WEIGHT, Axis, Filter, Patches, Region, convolve_lanes,
    convolve_pixels, lanes_scratch, slide, span, unfold,
)

cdef enum:
    TILE_BYTES = 32 << 10
    SCRATCH_BYTES = 2 << 20
    PARALLEL_WORK = 30_000  # multiply-adds
    MAX_SLIDING_DILATION = 4  # with more, most of a tile's padded plane would go unread
    SPARE_BYTES = 128  # two of the widest vectors
    SLICE_CHANNELS = 64  # of one task, for the image's gradient with the channels last
    MAX_SLICES = 128  # partial sums of the weight's gradient

cdef struct DepthwiseJob:
    Convolution c
    int64_t lanes, sheets  # of one image
    int64_t tile_rows, tile_columns, tiles_across, tiles
    const Epilogue* epilogue
    bint failed


cdef void take_sheet(void* context, int64_t item) noexcept nogil:
    cdef DepthwiseJob* job = <DepthwiseJob*>context
    cdef char* scratch = workspace(KERNEL, <int64_t>lanes_scratch(&job.c) * vector_bytes)
    cdef const Convolution* c = &job.c
    cdef int64_t image = item // job.sheets, first = item % job.sheets * job.lanes
    cdef int64_t windows = c.down.windows * c.across.windows
    if not scratch:
        job.failed = True
        return
    convolve_lanes(c, image, first, scratch)
    finish(
        job.epilogue, c.response + (image * c.groups + first) * windows * itemsize(c.dtype), 1, 0,
        min(job.lanes, c.groups - first) * windows,
    )


cdef void slide_kernel(void* context, int64_t item) noexcept nogil:
    cdef DepthwiseJob* job = <DepthwiseJob*>context
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), plane = item // job.tiles, tile = item % job.tiles
    cdef int64_t top = tile // job.tiles_across * job.tile_rows, group = plane % c.groups
    cdef int64_t left = tile % job.tiles_across * job.tile_columns
    cdef int64_t taps = c.down.kernel * c.across.kernel
    cdef Patches p
    p.dtype, p.down, p.across, p.channels = c.dtype, c.down, c.across, 1
    p.region = Region(
        top, min(job.tile_rows, c.down.windows - top),
        left, min(job.tile_columns, c.across.windows - left),
    )
    p.pitch = span(&c.across, p.region.columns)
    cdef int64_t rows = span(&c.down, p.region.rows), used = rows * p.pitch * size
    p.data = workspace(KERNEL, used + p.pitch * size + 2 * SPARE_BYTES)
    if not p.data:
        job.failed = True
        return
    # The padded plane is the patch of a kernel with a single tap.
    cdef Patches padded = p
    padded.region = Region(top * c.down.stride, rows, left * c.across.stride, p.pitch)
    padded.down.kernel = padded.down.stride = padded.across.kernel = padded.across.stride = 1
    unfold(&padded, c.image + plane * c.down.size * c.across.size * size)
    memset(p.data + used, 0, SPARE_BYTES)
    cdef Filter filter = Filter(
        c.weight + group * taps * size, size, NULL,
        c.response + ((plane * c.down.windows + top) * c.across.windows + left) * size,
    )
    if c.bias:
        filter.bias = c.bias + group * size
    if c.wanted == IMAGE:
        filter.weight, filter.weight_step = filter.weight + (taps - 1) * size, -size
    slide(&p, filter)
    finish(job.epilogue, filter.response, p.region.rows, c.across.windows * size, p.region.columns)


cdef void take_rows(void* context, int64_t item) noexcept nogil:
    """A gradient with the channels last: from some rows, or all for a slice of one image."""
    cdef DepthwiseJob* job = <DepthwiseJob*>context
    cdef Convolution c = job.c
    cdef int64_t size = itemsize(c.dtype), pixel
    cdef int64_t top = item // job.tiles_across * job.tile_rows, area = c.down.size * c.across.size
    cdef int64_t left = item % job.tiles_across * job.tile_columns
    cdef int64_t weight_bytes = c.down.kernel * c.across.kernel * c.groups * size
    cdef Region part = Region(
        top, min(job.tile_rows, c.batch * c.down.windows - top),
        left, min(job.tile_columns, c.groups - left),
    )
    cdef char* start
    if c.wanted == WEIGHT:
        c.weight = <char*>memset(c.weight + item * weight_bytes, 0, weight_bytes)
    for pixel in range(area if c.wanted == IMAGE else 0):
        start = c.image + ((top // c.down.windows * area + pixel) * c.groups + left) * size
        if c.bias:
            convert(start, c.dtype, 1, c.bias + left * size, c.dtype, 1, part.columns)
        else:
            memset(start, 0, part.columns * size)
    convolve_pixels(&c, part)


cdef int convolve_last(DepthwiseJob* job, bint is_long) except -1:
    cdef Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), taps = c.down.kernel * c.across.kernel
    cdef int64_t rows = c.batch * c.down.windows, row_bytes = c.across.windows * c.groups * size
    cdef Product total
    total.dtype, total.m, total.n, total.alpha, total.addend = c.dtype, taps, c.groups, 1, NO_ADDEND
    total.out = RawMatrix(c.weight, size, taps * size)
    job.tile_rows, job.tile_columns = max(TILE_BYTES // row_bytes, 1), c.groups
    if c.wanted == IMAGE:
        job.tile_rows, job.tile_columns = c.down.windows, SLICE_CHANNELS
    elif c.wanted == WEIGHT:
        job.tile_rows = max(job.tile_rows, ceil_div(rows, MAX_SLICES))
    job.tiles_across = ceil_div(c.groups, job.tile_columns)
    job.tiles = job.tiles_across * ceil_div(rows, job.tile_rows)
    cdef int64_t copies = job.tiles if c.wanted == WEIGHT else 1
    cdef Storage by_tap = new_storage(copies * taps * c.groups * size, False)
    if c.wanted != WEIGHT:
        transpose(by_tap.data, c.groups, c.weight, taps, taps, c.groups, size)
    c.weight = by_tap.data
    share(take_rows, job, job.tiles, is_long)
    if c.wanted == WEIGHT:
        add_terms(&total, by_tap.data, copies)
    return 0


cdef inline Axis adjoint(Axis axis) noexcept:
    """The axis on which the reversed filter gives the transposed convolution, for stride 1."""
    cdef int64_t padding = (axis.kernel - 1) * axis.dilation - axis.padding
    return Axis(axis.windows, axis.size, axis.kernel, 1, padding, axis.dilation)


cdef int64_t prepare_to_slide(DepthwiseJob* job) noexcept:
    """Returns the number of tiles."""
    cdef Convolution* c = &job.c
    cdef int64_t most = TILE_BYTES // itemsize(c.dtype)
    if c.wanted == IMAGE:
        c.image, c.response = c.response, c.image
        c.down, c.across = adjoint(c.down), adjoint(c.across)
    job.tile_columns = even_share(c.across.windows, most)
    job.tile_rows = even_share(c.down.windows, max(most // c.across.windows, 1))
    job.tiles_across = ceil_div(c.across.windows, job.tile_columns)
    job.tiles = job.tiles_across * ceil_div(c.down.windows, job.tile_rows)
    return c.batch * c.groups * job.tiles


cdef inline bint can_slide(const Convolution* c) noexcept:
    return (
        c.wanted != WEIGHT
        and max(c.down.stride, c.across.stride) <= (2 if c.wanted == RESPONSE else 1)
        and max(c.down.dilation, c.across.dilation) <= MAX_SLIDING_DILATION
    )


cdef inline bint fills_lanes(const Convolution* c) noexcept:
    return 2 * c.groups * itemsize(c.dtype) >= vector_bytes


cdef inline bint has_sheets(const Convolution* c) noexcept:
    return fills_lanes(c) and lanes_scratch(c) * vector_bytes <= SCRATCH_BYTES


cdef bint choose_depthwise(Convolution* c) noexcept:
    cdef bint last = fills_lanes(c) and (c.response_last if c.wanted == RESPONSE else c.image_last)
    if not c.channels == c.outputs == 1:
        return False
    # A response must be summed as that of planes is; see Note [Two layouts].
    if not (can_slide(c) or has_sheets(c) or last and c.wanted != RESPONSE):
        return False
    c.image_last = c.response_last = last
    c.weight_layout = TAPS_LAST
    return True


cdef int convolve_depthwise(Convolution c, const Epilogue* epilogue) except -1:
    cdef int64_t lanes = vector_bytes // itemsize(c.dtype), items
    cdef double work = <double>c.batch * c.groups * c.down.windows * c.across.windows
    cdef bint is_long = work * c.down.kernel * c.across.kernel >= PARALLEL_WORK
    cdef DepthwiseJob job
    cdef Task task
    job.c, job.lanes, job.sheets, job.failed = c, lanes, ceil_div(c.groups, lanes), False
    job.epilogue = epilogue
    if c.image_last:
        return convolve_last(&job, is_long)
    if has_sheets(&c) and not (can_slide(&c) and c.across.windows >= 2 * lanes):
        task, items = take_sheet, job.sheets * (1 if c.wanted == WEIGHT else c.batch)
    else:
        task, items = slide_kernel, prepare_to_slide(&job)
    share(task, &job, items, is_long)
    if job.failed:
        raise MemoryError("convolution: no memory is left for scratch space")
    return 0
