"""Depthwise convolution.

With long rows, the filter slides over a padded plane and each vector lane holds a neighbouring
window. Otherwise each lane holds a channel, which works for any size and stride and for both
gradients.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from c10.cpu.pool cimport Task, share
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport itemsize
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.tiles cimport even_share, vector_bytes
from c10.op.cpu.loops.windows cimport (
    IMAGE, RESPONSE, WEIGHT, Axis, Filter, Patches, Region, convolve_lanes, lanes_scratch, slide,
    span, unfold,
)

cdef enum:
    TILE_BYTES = 32 << 10
    SCRATCH_BYTES = 2 << 20
    PARALLEL_WORK = 30_000  # multiply-adds
    MAX_SLIDING_DILATION = 4  # with more, most of a tile's padded plane would go unread
    SPARE_BYTES = 128  # two of the widest vectors

cdef struct DepthwiseJob:
    Convolution c
    int64_t lanes, sheets  # of one image
    int64_t tile_rows, tile_columns, tiles_across, tiles
    bint failed


cdef void take_sheet(void* context, int64_t item) noexcept nogil:
    cdef DepthwiseJob* job = <DepthwiseJob*>context
    cdef char* scratch = workspace(KERNEL, <int64_t>lanes_scratch(&job.c) * vector_bytes)
    if scratch:
        convolve_lanes(&job.c, item // job.sheets, item % job.sheets * job.lanes, scratch)
    else:
        job.failed = True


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


cdef bint convolve_depthwise(Convolution c) except -1:
    cdef int64_t lanes = vector_bytes // itemsize(c.dtype), items
    cdef double work = <double>c.batch * c.groups * c.down.windows * c.across.windows
    cdef bint can_slide = (
        c.wanted != WEIGHT
        and max(c.down.stride, c.across.stride) <= (2 if c.wanted == RESPONSE else 1)
        and max(c.down.dilation, c.across.dilation) <= MAX_SLIDING_DILATION
    )
    cdef bint fills_lanes = (
        2 * c.groups >= lanes and lanes_scratch(&c) * vector_bytes <= SCRATCH_BYTES
    )
    cdef DepthwiseJob job
    cdef Task task
    job.c, job.lanes, job.sheets, job.failed = c, lanes, ceil_div(c.groups, lanes), False
    if fills_lanes and not (can_slide and c.across.windows >= 2 * lanes):
        task, items = take_sheet, job.sheets * (1 if c.wanted == WEIGHT else c.batch)
    elif can_slide:
        task, items = slide_kernel, prepare_to_slide(&job)
    else:
        return False
    share(task, &job, items, work * c.down.kernel * c.across.kernel >= PARALLEL_WORK)
    if job.failed:
        raise MemoryError("convolution: no memory is left for scratch space")
    return True
