"""Convolution into a response whose channels are last, dense or depthwise, with no patches.

The tiles read an image of either layout through two tables of offsets: one to the corner of each
window, and one from a corner to each channel and tap. A task is a run of windows, counted through
the batch, and a run of outputs. If windows overhang the image, the task copies the pixels under
them, with their padding, a block of channels at a time.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from c10.cpu.pool cimport share, thread_count
from c10.cpu.workspace cimport KERNEL, workspace
from c10.guts.dtype cimport itemsize
from c10.op.cpu.engine.joining cimport SplitEpilogue, split_epilogue
from c10.op.cpu.engine.patches cimport channels_in_block, has_few_pixels
from c10.op.cpu.engine.site cimport finish
from c10.op.cpu.loops.arithmetic cimport ceil_div
from c10.op.cpu.loops.direct cimport WindowBlock, convolve_windows
from c10.op.cpu.loops.normalization cimport PixelNorm
from c10.op.cpu.loops.tiles cimport TILE_ROWS, RawMatrix, pack, panel_bytes, vector_bytes
from c10.op.cpu.loops.windows cimport RESPONSE, is_inside, span

cdef enum:
    PARALLEL_WORK = 200_000  # multiply-adds
    MIN_WINDOWS = 48  # that repay packing the weight for a single call
    RUN_WINDOWS = 16 * TILE_ROWS  # of a task, whose pixels then stay in the L2 cache
    LONG_RUN_WINDOWS = 48 * TILE_ROWS  # the same where the weight is larger than the image
    RUN_OUTPUTS = 512
    TASK_WORK = 1 << 19  # multiply-adds, which repay filling a task's tables

cdef struct DirectJob:
    Convolution c
    SplitEpilogue epilogue
    bint is_depthwise, in_place
    bint by_outputs  # Neighbouring tasks, which go to one thread, share outputs and not windows.
    bint failed
    int64_t height, width  # of the image as the tiles see it
    int64_t pixel_bytes  # between pixels there
    int64_t depth  # the rows of a panel
    int64_t block  # channels that are summed, or copied, at a time
    int64_t windows, runs, shares  # all windows; the runs of them; the runs of a group's outputs

# A run of the pixels of all padded images, counted row by row.
cdef struct PixelRun:
    int64_t first, count
    int64_t plane_bytes  # between the channels of its copy


cdef void copy_padded(
    const DirectJob* job, PixelRun run, int64_t channel, int64_t channels, char* copy
) noexcept nogil:
    """Some channels of pixels that have them last; or one channel of planes."""
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), pitch = job.pixel_bytes, total = c.groups * c.channels
    cdef int64_t area = c.down.size * c.across.size, x = run.first % job.width, count, before
    cdef int64_t y = run.first // job.width % job.height, inside
    cdef int64_t image = run.first // job.width // job.height
    cdef RawMatrix row = RawMatrix(NULL, total * size if c.image_last else size, size)
    cdef char* start = c.image + channel * size * (1 if c.image_last else area)
    while run.count:
        count = min(run.count, job.width - x)
        before, inside = min(max(c.across.padding - x, 0), count), 0
        if 0 <= y - c.down.padding < c.down.size:
            inside = max(min(c.across.padding + c.across.size - x, count) - before, 0)
        if inside:
            row.data = start + image * total * area * size + row.row_stride * (
                (y - c.down.padding) * c.across.size + x + before - c.across.padding
            )
            if row.row_stride == channels * size == pitch:
                memcpy(copy + before * pitch, row.data, inside * pitch)
            else:
                pack(c.dtype, row, inside, channels, pitch, copy + before * pitch)
        memset(copy, 0, before * pitch)
        memset(copy + (before + inside) * pitch, 0, (count - before - inside) * pitch)
        copy, run.count, x, y = copy + count * pitch, run.count - count, 0, y + 1
        if y == job.height:
            image, y = image + 1, 0


cdef inline const char* take_channels(
    const DirectJob* job, PixelRun run, int64_t first, int64_t count, char* copy
) noexcept nogil:
    """Where the tiles find these channels."""
    cdef int64_t i
    if job.in_place:
        return job.c.image + first * run.plane_bytes
    if job.c.image_last:
        copy_padded(job, run, first, count, copy)
    for i in range(0 if job.c.image_last else count):
        copy_padded(job, run, first + i, 1, copy + i * run.plane_bytes)
    return copy


cdef inline int64_t corner_of(const DirectJob* job, int64_t window) noexcept nogil:
    """The index of a window's first pixel."""
    cdef const Convolution* c = &job.c
    cdef int64_t row = window // c.across.windows
    cdef int64_t y = row // c.down.windows * job.height + row % c.down.windows * c.down.stride
    return y * job.width + window % c.across.windows * c.across.stride


cdef inline PixelRun pixels_under(const DirectJob* job, int64_t first, int64_t end) noexcept nogil:
    cdef const Convolution* c = &job.c
    cdef PixelRun run = PixelRun(0, 0, itemsize(c.dtype))
    if not job.in_place:
        run.first = corner_of(job, first)
        run.count = corner_of(job, end - 1) - run.first
        run.count += (span(&c.down, 1) - 1) * job.width + span(&c.across, 1)
    if not c.image_last and job.in_place:
        run.plane_bytes *= c.down.size * c.across.size
    elif not c.image_last:  # An odd number of cache lines, so that planes use different sets.
        run.plane_bytes = (run.count * run.plane_bytes + 63) & -64 | 64
    return run


cdef inline void find_corners(
    const DirectJob* job, PixelRun run, int64_t window, int64_t count, int64_t* corners
) noexcept nogil:
    cdef const Convolution* c = &job.c
    cdef int64_t done = 0, step = c.across.stride * job.pixel_bytes, corner, length, i
    while done < count:
        length = min(c.across.windows - window % c.across.windows, count - done)
        corner = (corner_of(job, window) - run.first) * job.pixel_bytes
        if job.in_place and not c.image_last:  # Between two images lie the other planes.
            i = window // (c.down.windows * c.across.windows)
            corner += i * (c.groups * c.channels - 1) * run.plane_bytes
        for i in range(length):
            corners[done + i] = corner + i * step
        window, done = window + length, done + length
    for i in range(count, count + TILE_ROWS):
        corners[i] = corners[0]


cdef inline void find_steps(const DirectJob* job, PixelRun run, int64_t* steps) noexcept nogil:
    cdef const Convolution* c = &job.c
    cdef int64_t taps = c.down.kernel * c.across.kernel, i, j
    for i in range(c.down.kernel):
        for j in range(c.across.kernel):
            steps[i * c.across.kernel + j] = job.pixel_bytes * (
                i * c.down.dilation * job.width + j * c.across.dilation
            )
    for i in range(0 if job.is_depthwise else taps):
        for j in range(1, job.block):
            steps[j * taps + i] = steps[i] + j * run.plane_bytes


cdef inline const char* weight_at(
    const DirectJob* job, int64_t group, int64_t row, int64_t output
) noexcept nogil:
    cdef int64_t size = itemsize(job.c.dtype), panels = ceil_div(job.c.outputs * size, panel_bytes)
    row += (group * panels + output * size // panel_bytes) * job.depth
    return job.c.weight + row * panel_bytes + output * size % panel_bytes


cdef inline int64_t cut(int64_t total, int64_t unit, int64_t index, int64_t parts) noexcept nogil:
    """Where a part starts, when whole units are dealt evenly."""
    cdef int64_t units = ceil_div(total, unit)
    return min((units // parts * index + units % parts * index // parts) * unit, total)


cdef void find_windows(void* context, int64_t task) noexcept nogil:
    cdef DirectJob* job = <DirectJob*>context
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), lanes = vector_bytes // size, width = panel_bytes // size
    cdef int64_t parts = c.groups * job.shares, taps = c.down.kernel * c.across.kernel
    cdef int64_t index = task % job.runs if job.by_outputs else task // parts
    cdef int64_t part = task // job.runs if job.by_outputs else task % parts
    cdef int64_t top = cut(job.windows, TILE_ROWS, index, job.runs), group = part // job.shares
    cdef int64_t first = cut(c.outputs, lanes, part % job.shares, job.shares), left, channel = 0
    cdef int64_t end = cut(c.outputs, lanes, part % job.shares + 1, job.shares), count
    cdef WindowBlock b
    b.dtype, b.is_depthwise, b.pitch = c.dtype, job.is_depthwise, c.groups * c.outputs * size
    b.windows = cut(job.windows, TILE_ROWS, index + 1, job.runs) - top
    cdef PixelRun run = pixels_under(job, top, top + b.windows)
    cdef int64_t tables = (8 * (b.windows + TILE_ROWS + job.block * taps) + 63) & -64
    count = run.count * job.pixel_bytes if c.image_last else job.block * run.plane_bytes
    cdef char* scratch = workspace(KERNEL, tables + (0 if job.in_place else count))
    if not scratch:
        job.failed = True
        return
    b.corners, b.steps = <int64_t*>scratch, <int64_t*>scratch + b.windows + TILE_ROWS
    find_corners(job, run, top, b.windows, <int64_t*>b.corners)
    find_steps(job, run, <int64_t*>b.steps)
    while channel * taps < job.depth:
        count = 1 if job.is_depthwise else min(job.block, c.channels - channel)
        b.depth, b.adds, left = count * taps, channel > 0, first
        b.norm = job.epilogue.norm if (channel + count) * taps == job.depth else NULL
        if not job.is_depthwise:
            b.image = take_channels(job, run, group * c.channels + channel, count, scratch + tables)
        while left < end:
            b.outputs = min(width - left % width, end - left)
            if job.is_depthwise:
                b.image = take_channels(job, run, left, b.outputs, scratch + tables)
            b.channel = group * c.outputs + left
            b.element = top * c.groups * c.outputs + b.channel
            b.out = c.response + b.element * size
            b.bias = c.bias + b.channel * size if c.bias else NULL
            b.weight = weight_at(job, group, channel * taps, left)
            left += b.outputs
            if left < end:
                b.next_weight = weight_at(job, group, channel * taps, left)
            else:
                b.next_weight = weight_at(job, group, (channel + count) * taps % job.depth, first)
            convolve_windows(&b)
        channel += count
    b.out = c.response + top * b.pitch + (group * c.outputs + first) * size
    finish(job.epilogue.rest, b.out, b.windows, b.pitch, end - first)


cdef bint can_pad(const Convolution* c) noexcept:
    cdef double padded = <double>span(&c.down, c.down.windows) * span(&c.across, c.across.windows)
    return padded <= 9.0 * c.down.size * c.across.size


cdef bint suits_direct(const Convolution* c, bint is_kept) noexcept:
    return (
        c.wanted == RESPONSE and c.response_last and can_pad(c) and not has_few_pixels(c)
        and 2 * c.outputs * itemsize(c.dtype) >= vector_bytes
        and (is_kept or c.batch * c.down.windows * c.across.windows >= MIN_WINDOWS)
    )


cdef void cut_tasks(DirectJob* job, int64_t threads) noexcept:
    cdef const Convolution* c = &job.c
    cdef int64_t vectors = ceil_div(c.outputs * itemsize(c.dtype), vector_bytes), tasks
    cdef int64_t strips = ceil_div(job.windows, TILE_ROWS)
    # Neighbouring runs both copy the pixels under this many windows.
    cdef int64_t overlap = (span(&c.down, 1) - 1) * c.across.windows // c.down.stride
    overlap += span(&c.across, 1) // c.across.stride
    job.by_outputs = c.outputs > job.windows
    cdef int64_t most = LONG_RUN_WINDOWS if job.by_outputs else RUN_WINDOWS
    most = max(most, TASK_WORK // (job.depth * c.outputs))
    if not job.in_place:
        most = max(most, 4 * overlap if job.is_depthwise else overlap)
    job.runs = min(ceil_div(job.windows, most), strips)
    job.shares = 1 if job.is_depthwise else ceil_div(c.outputs, RUN_OUTPUTS)
    while (tasks := c.groups * job.runs * job.shares) % threads and tasks < 8 * threads:
        if job.shares < vectors and (job.by_outputs or job.runs == strips):
            job.shares += 1
        elif job.runs < strips:
            job.runs += 1
        else:
            break


cdef int convolve_directly(Convolution c, bint is_depthwise, const Epilogue* epilogue) except -1:
    cdef int64_t size = itemsize(c.dtype), taps = c.down.kernel * c.across.kernel
    cdef PixelNorm norm
    cdef Epilogue rest
    cdef DirectJob job
    job.depth, job.block = c.channels * taps, channels_in_block(&c)
    if is_depthwise:  # One group, in which each output has a channel of its own.
        c.channels = c.outputs = c.groups
        c.groups, job.block = 1, min(c.channels, panel_bytes // size)
    job.c, job.is_depthwise, job.failed = c, is_depthwise, False
    job.windows = c.batch * c.down.windows * c.across.windows
    job.epilogue = split_epilogue(epilogue, c.groups * c.outputs, &norm, &rest)
    # The taps of wide pixels would compete for the same sets of the cache.
    job.in_place = is_inside(&c.down) and is_inside(&c.across) and not is_depthwise
    job.in_place = job.in_place and (taps == 1 or not c.image_last)
    job.height, job.width = c.down.size, c.across.size
    job.pixel_bytes = c.groups * c.channels * size if c.image_last else size
    if not job.in_place:
        job.height, job.width = span(&c.down, c.down.windows), span(&c.across, c.across.windows)
        if c.image_last and (is_depthwise or job.block < c.groups * c.channels):
            job.pixel_bytes = ceil_div(job.block * size, vector_bytes) * vector_bytes
    cdef double work = <double>job.windows * c.groups * c.outputs * (job.depth + 16)
    cdef bint is_long = work >= PARALLEL_WORK
    cut_tasks(&job, thread_count() if is_long else 1)
    share(find_windows, &job, c.groups * job.runs * job.shares, is_long)
    if job.failed:
        raise MemoryError("convolution: no memory is left for scratch space")
    return 0
