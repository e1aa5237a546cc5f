"""Convolution into a response whose channels are last, dense or depthwise, with no patches.

The tiles read an image of either layout through two tables of offsets: one to the corner of each
window, and one from a corner to each channel and tap. A task is a run of windows, counted through
the batch, and a run of outputs. If windows overhang the image, the task copies the pixels under
them, with their padding, a block of channels at a time.

A depthwise convolution uses each element too seldom to repay a copy. Its one table has an offset
for each window and tap, which for padding leads to a pixel of zeros. Narrow groups that share a
vector are read in the same way. A 3x3 depthwise kernel needs no table, and slides along each row.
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
from c10.op.cpu.loops.direct cimport WindowBlock, convolve_row, convolve_windows
from c10.op.cpu.loops.normalization cimport PixelNorm
from c10.op.cpu.loops.tiles cimport TILE_ROWS, RawMatrix, pack, panel_bytes, vector_bytes
from c10.op.cpu.loops.windows cimport RESPONSE, Axis, is_inside, span

cdef enum:
    PARALLEL_WORK = 200_000  # multiply-adds
    MIN_ROW = 4  # windows that repay loading a depthwise kernel into registers
    MIN_WINDOWS = 48  # that repay packing the weight for a single call
    RUN_WINDOWS = 16 * TILE_ROWS  # of a task, whose pixels then stay in the L2 cache
    LONG_RUN_WINDOWS = 48 * TILE_ROWS  # the same where the weight is larger than the image
    RUN_OUTPUTS = 512
    CACHED_WEIGHTS = 1 << 16  # elements, which every thread may as well read
    DEPTHWISE_BYTES = 32 << 10  # of the response, for which the panels take turns
    TASK_WORK = 1 << 21  # multiply-adds, which repay filling a task's tables

cdef struct DirectJob:
    Convolution c
    SplitEpilogue epilogue
    PixelNorm norm  # of the epilogue; here, it reaches the other threads with the rest
    bint in_place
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


cdef inline void find_steps(
    const DirectJob* job, int64_t plane_bytes, int64_t* steps
) noexcept nogil:
    cdef const Convolution* c = &job.c
    cdef int64_t taps = c.down.kernel * c.across.kernel, i, j
    for i in range(c.down.kernel):
        for j in range(c.across.kernel):
            steps[i * c.across.kernel + j] = job.pixel_bytes * (
                i * c.down.dilation * job.width + j * c.across.dilation
            )
    for i in range(taps):
        for j in range(1, job.block):
            steps[j * taps + i] = steps[i] + j * plane_bytes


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


cdef inline void aim_at(
    WindowBlock* b, const DirectJob* job, int64_t window, int64_t channel
) noexcept nogil:
    """Set the place of a block's first result."""
    cdef int64_t size = itemsize(job.c.dtype), channels = job.c.groups * job.c.outputs
    b.dtype, b.pitch = job.c.dtype, channels * size
    b.channel, b.element = channel, window * channels + channel
    b.out = job.c.response + b.element * size
    b.bias = job.c.bias + channel * size if job.c.bias else NULL


cdef void find_windows(void* context, int64_t task) noexcept nogil:
    cdef DirectJob* job = <DirectJob*>context
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), lanes = vector_bytes // size, width = panel_bytes // size
    cdef int64_t parts = c.groups * job.shares, taps = c.down.kernel * c.across.kernel
    cdef int64_t index = task % job.runs if job.by_outputs else task // parts
    cdef int64_t part = task // job.runs if job.by_outputs else task % parts
    cdef int64_t top = cut(job.windows, TILE_ROWS // 2, index, job.runs), group = part // job.shares
    cdef int64_t first = cut(c.outputs, lanes, part % job.shares, job.shares), left, channel = 0
    cdef int64_t end = cut(c.outputs, lanes, part % job.shares + 1, job.shares), count
    cdef bint is_dense = job.in_place and c.image_last and c.channels * size >= 256
    cdef WindowBlock b
    b.is_depthwise = False
    b.windows = cut(job.windows, TILE_ROWS // 2, index + 1, job.runs) - top
    cdef PixelRun run = pixels_under(job, top, top + b.windows)
    cdef int64_t tables = (8 * (b.windows + TILE_ROWS + job.block * taps) + 63) & -64
    count = run.count * job.pixel_bytes if c.image_last else job.block * run.plane_bytes
    cdef char* scratch = workspace(KERNEL, tables + (0 if job.in_place else count))
    if not scratch:
        job.failed = True
        return
    b.corners, b.steps = <int64_t*>scratch, <int64_t*>scratch + b.windows + TILE_ROWS
    find_corners(job, run, top, b.windows, <int64_t*>b.corners)
    find_steps(job, run.plane_bytes, <int64_t*>b.steps)
    while channel < c.channels:
        count, left = min(job.block, c.channels - channel), first
        b.depth, b.adds = count * taps, channel > 0
        b.norm = job.epilogue.norm if channel + count == c.channels else NULL
        b.image = take_channels(job, run, group * c.channels + channel, count, scratch + tables)
        while left < end:
            aim_at(&b, job, top, group * c.outputs + left)
            b.outputs = min(width - left % width, end - left)
            b.image_pace = count * size // 64 if is_dense and left == first else 0
            b.weight, left = weight_at(job, group, channel * taps, left), left + b.outputs
            if left < end:
                b.next_weight = weight_at(job, group, channel * taps, left)
            else:
                b.next_weight = weight_at(job, group, (channel + count) * taps % job.depth, first)
            convolve_windows(&b)
        channel += count
    aim_at(&b, job, top, group * c.outputs + first)
    finish(job.epilogue.rest, b.out, b.windows, b.pitch, end - first)


cdef inline void find_taps(
    const Convolution* c, int64_t window, int64_t count, const int64_t* steps, int64_t zeros,
    int64_t* offsets,
) noexcept nogil:
    """The table of a depthwise WindowBlock. The windows that fill its last strip get zeros."""
    cdef Axis down = c.down, across = c.across
    cdef int64_t pixel = c.groups * c.channels * itemsize(c.dtype), line = across.size * pixel
    cdef int64_t i, j, y, x, start
    cdef int64_t column = window % across.windows, row = window // across.windows % down.windows
    cdef int64_t image = window // across.windows // down.windows
    cdef int64_t taps = down.kernel * across.kernel
    cdef int64_t lowest = down.size - span(&down, 1), last = across.size - span(&across, 1), left
    cdef int64_t* entry
    cdef size_t width
    for window in range(ceil_div(count, TILE_ROWS) * TILE_ROWS):
        entry = offsets + window // TILE_ROWS * TILE_ROWS * taps + window % TILE_ROWS
        y, left = row * down.stride - down.padding, column * across.stride - across.padding
        start = (image * down.size + y) * line + left * pixel
        if window < count and 0 <= y <= lowest and 0 <= left <= last:
            for i in range(taps):
                entry[i * TILE_ROWS] = start + steps[i]
        else:
            for i in range(down.kernel):
                width, x = across.size if 0 <= y < down.size and window < count else 0, left
                for j in range(i * across.kernel, (i + 1) * across.kernel):
                    entry[j * TILE_ROWS] = start + steps[j] if <size_t>x < width else zeros
                    x += across.dilation
                y += down.dilation
        column += 1
        if column == across.windows:
            column, row = 0, row + 1
        if row == down.windows:
            row, image = 0, image + 1


cdef void find_depthwise(void* context, int64_t task) noexcept nogil:
    cdef DirectJob* job = <DirectJob*>context
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), channels = c.groups * c.channels, pixel = channels * size
    cdef int64_t width = panel_bytes // size, taps = c.down.kernel * c.across.kernel
    cdef int64_t top = cut(job.windows, TILE_ROWS, task, job.runs), left
    cdef int64_t end = cut(job.windows, TILE_ROWS, task + 1, job.runs)
    cdef int64_t most = (DEPTHWISE_BYTES // (pixel * TILE_ROWS) + 2) * TILE_ROWS
    cdef int64_t room = (pixel + 63) & -64, entries, i
    cdef int64_t last = (c.batch * c.down.size * c.across.size - 1) * pixel
    cdef int64_t final = job.windows - c.down.windows * c.across.windows  # in the last image
    cdef char* zeros = workspace(KERNEL, 2 * room + 8 * (most + 1) * job.depth)
    cdef WindowBlock b
    if not zeros:
        job.failed = True
        return
    memset(zeros, 0, 2 * room)
    if pixel % vector_bytes:  # Whole vectors would pass the end of the last pixel, so it is copied.
        memcpy(zeros + room, c.image + last, pixel)
    b.is_depthwise, b.group, b.adds, b.norm = True, c.channels, False, job.epilogue.norm
    b.depth, b.steps, b.image_pace = job.depth, <int64_t*>(zeros + 2 * room), 0
    b.corners = b.steps + job.depth
    find_steps(job, 0, <int64_t*>b.steps)
    while top < end:
        b.windows, left = min(most, end - top), 0
        entries = ceil_div(b.windows, TILE_ROWS) * TILE_ROWS * taps
        find_taps(c, top, b.windows, b.steps, zeros - c.image, <int64_t*>b.corners)
        for i in range(entries if pixel % vector_bytes and top + most > final else 0):
            if b.corners[i] == last:
                (<int64_t*>b.corners)[i] = zeros + room - c.image
        while left < channels:
            aim_at(&b, job, top, left)
            b.image, b.outputs = c.image + left * size, min(width, channels - left)
            b.weight = b.next_weight = c.weight + left * size * job.depth
            convolve_windows(&b)
            left += width
        finish(job.epilogue.rest, c.response + top * pixel, b.windows, pixel, channels)
        top += b.windows


cdef void find_rows(void* context, int64_t task) noexcept nogil:
    """A run of the rows of a 3x3 depthwise convolution, or all rows of a run of its channels."""
    cdef DirectJob* job = <DirectJob*>context
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype), line = c.across.size * c.groups * size, row, i, y
    cdef int64_t total = c.batch * c.down.windows, run = task // job.shares
    cdef int64_t top = cut(total, 1, run, job.runs), end = cut(total, 1, run + 1, job.runs), turn
    # The rows that another thread wrote then come last, when they have been prefetched.
    cdef bint goes_up = 2 * run >= job.runs
    cdef int64_t first = cut(c.groups, vector_bytes // size, task % job.shares, job.shares)
    cdef char* zeros = workspace(KERNEL, line)
    cdef const char* rows[3]
    cdef bint has_zeros = False
    cdef WindowBlock b
    if not zeros:
        job.failed = True
        return
    b.windows, b.weight, b.norm = c.across.windows, c.weight, job.epilogue.norm
    b.outputs = cut(c.groups, vector_bytes // size, task % job.shares + 1, job.shares) - first
    b.next_weight = c.weight + first * size // panel_bytes * 9 * panel_bytes
    for turn in range(top, end):
        row = top + end - 1 - turn if goes_up else turn
        for i in range(3):
            y = row % c.down.windows * c.down.stride - c.down.padding + i * c.down.dilation
            if 0 <= y < c.down.size:
                rows[i] = c.image + (row // c.down.windows * c.down.size + y) * line
            else:
                rows[i], has_zeros = zeros if has_zeros else <char*>memset(zeros, 0, line), True
        aim_at(&b, job, row * b.windows, first)
        b.next_image = rows[0] - c.down.stride * line if goes_up else rows[2] + line
        b.next_out = b.out + (-b.windows if goes_up else b.windows) * b.pitch
        if turn + 1 == end:  # What lies beyond is another thread's.
            b.next_image, b.next_out = rows[1], b.out
        convolve_row(&b, rows, &c.across)
        b.next_weight = NULL
        finish(job.epilogue.rest, b.out, b.windows, b.pitch, b.outputs)


cdef inline bint suits_rows(const Convolution* c) noexcept:
    return (
        c.down.kernel == c.across.kernel == 3 and c.channels == 1 and can_pad(c)
        and c.groups * itemsize(c.dtype) % vector_bytes == 0 and c.across.windows >= MIN_ROW
        and c.across.stride <= 2 and c.across.dilation == 1
    )


cdef inline bint has_few_rows(const Convolution* c, int64_t threads) noexcept:
    """Then threads share out the channels, as they did in the convolution that made the image."""
    cdef int64_t pixels = c.batch * c.down.size * c.across.size
    return c.groups > 4 * pixels or c.batch * c.down.windows < 2 * threads


cdef bint shares_vectors(const Convolution* c) noexcept:
    cdef int64_t size = itemsize(c.dtype), group_bytes = c.channels * size
    return (
        c.channels == c.outputs > 1 and (vector_bytes // 2) % group_bytes == 0
        and c.groups * group_bytes % (2 * vector_bytes) == 0 and not has_few_pixels(c)
        and channels_in_block(c) == c.channels
    )


cdef inline bint can_pad(const Convolution* c) noexcept:
    """Whether padded copies of the image would be of a reasonable size."""
    cdef double padded = <double>span(&c.down, c.down.windows) * span(&c.across, c.across.windows)
    return padded <= 9.0 * c.down.size * c.across.size


cdef bint suits_direct(const Convolution* c, bint is_kept) noexcept:
    return (
        c.wanted == RESPONSE and c.response_last and can_pad(c) and not has_few_pixels(c)
        and (2 if c.groups == 1 else 1) * c.outputs * itemsize(c.dtype) >= vector_bytes
        and (is_kept or c.batch * c.down.windows * c.across.windows >= MIN_WINDOWS)
    )


cdef void cut_tasks(DirectJob* job, int64_t threads) noexcept:
    cdef const Convolution* c = &job.c
    cdef int64_t vectors = ceil_div(c.outputs * itemsize(c.dtype), vector_bytes), tasks
    cdef int64_t strips = ceil_div(job.windows, TILE_ROWS)
    # Neighbouring runs both copy the pixels under this many windows.
    cdef int64_t overlap = (span(&c.down, 1) - 1) * c.across.windows // c.down.stride
    overlap += span(&c.across, 1) // c.across.stride
    job.by_outputs = c.outputs > job.windows and job.depth * c.outputs > CACHED_WEIGHTS
    cdef int64_t most = LONG_RUN_WINDOWS if job.by_outputs else RUN_WINDOWS
    most = max(most, TASK_WORK // (job.depth * c.outputs))
    if not job.in_place:
        most = max(most, overlap)
    job.runs = min(ceil_div(job.windows, most + most // 8), strips)
    job.shares = ceil_div(c.outputs, RUN_OUTPUTS)
    while (tasks := c.groups * job.runs * job.shares) % threads and tasks < 8 * threads:
        if job.shares < vectors and (job.by_outputs or job.runs == strips):
            job.shares += 1
        elif job.runs < strips:
            job.runs += 1
        else:
            break


cdef void choose_reading(DirectJob* job, bint is_depthwise) noexcept:
    cdef const Convolution* c = &job.c
    cdef int64_t size = itemsize(c.dtype)
    job.block, job.in_place = channels_in_block(c), is_inside(&c.down) and is_inside(&c.across)
    if is_depthwise or c.image_last and job.depth > c.channels:
        job.in_place = is_depthwise  # The taps of wide pixels would compete for the cache's sets.
    job.height, job.width = c.down.size, c.across.size
    job.pixel_bytes = c.groups * c.channels * size if c.image_last else size
    if not job.in_place:
        job.height, job.width = span(&c.down, c.down.windows), span(&c.across, c.across.windows)
        if c.image_last and job.block < c.groups * c.channels:
            job.pixel_bytes = ceil_div(job.block * size, vector_bytes) * vector_bytes


cdef int convolve_directly(Convolution c, bint is_depthwise, const Epilogue* epilogue) except -1:
    cdef Epilogue rest
    cdef DirectJob job
    job.c, job.depth, job.failed = c, c.channels * c.down.kernel * c.across.kernel, False
    job.windows = c.batch * c.down.windows * c.across.windows
    job.epilogue = split_epilogue(epilogue, c.groups * c.outputs, &job.norm, &rest)
    cdef double work = <double>job.windows * c.groups * c.outputs * (job.depth + 16)
    cdef bint is_long = work >= PARALLEL_WORK
    cdef int64_t threads = thread_count() if is_long else 1
    choose_reading(&job, is_depthwise)
    if is_depthwise:
        job.runs, job.shares = threads * <int64_t>min(work / (threads * TASK_WORK) + 1, 8), 1
        if suits_rows(&c) and has_few_rows(&c, threads):
            job.runs, job.shares = 1, threads
        share(find_rows if suits_rows(&c) else find_depthwise, &job, job.runs * job.shares, is_long)
    else:
        cut_tasks(&job, threads)
        share(find_windows, &job, c.groups * job.runs * job.shares, is_long)
    if job.failed:
        raise MemoryError("convolution: no memory is left for scratch space")
    return 0
