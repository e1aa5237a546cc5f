"""Loops over sliding windows: the patches of a convolution, and pooling.

Pooling puts one plane in each lane of a vector, so that windows of any shape use whole vectors.
Where rows are long, a plane is taken by itself, with neighbouring windows in the lanes. Where the
channels are last, they fill the lanes as they lie.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset

from c10.guts.dtype cimport FLOAT32, itemsize
from c10.op.cpu.loops.arithmetic cimport real
from c10.op.cpu.loops.cast cimport move_box
from c10.op.cpu.loops.depthwise cimport convolve_rows, convolve_sheets, fetch, slide_as
from c10.op.cpu.loops.lanes cimport (
    above, at, first_lane, int32s, int64s, lanes, load_some, reals, set_first, splat, store_some,
    where_equal, where_greater,
)
from c10.op.cpu.loops.tiles cimport Sheet, into_lanes, out_of_lanes
from c10.op.cpu.loops.vector cimport VECTOR_BYTES, doubles, floats, held, load_splat


# Where one tap of the kernel meets the image, along one axis of a region.
cdef struct Reach:
    int64_t before, inside  # how many windows put the tap before the image, and inside it
    int64_t first  # the element of the image at the first position inside


cdef inline Reach reach(const Axis* axis, int64_t tap, int64_t start, int64_t count) noexcept nogil:
    cdef int64_t first = start * axis.stride + tap * axis.dilation - axis.padding
    cdef int64_t before = min(steps_before(first, axis.stride, 0), count)
    cdef int64_t end = min(steps_before(first, axis.stride, axis.size), count)
    return Reach(before, end - before, first + before * axis.stride)


# The rows of one tap that lie inside the image, and their place among the patches.
cdef struct TapRows:
    int64_t count, length
    int64_t image_pitch, patch_pitch


cdef inline void clear(reals* target, int64_t count) noexcept nogil:
    """Zero `count` elements, and perhaps more, up to a whole vector."""
    if count > lanes(target):
        memset(target, 0, count * (VECTOR_BYTES // lanes(target)))
    elif count > 0:
        target[0] = splat(target, 0)


cdef inline void take_rows(reals* target, reals* source, TapRows rows, int stride) noexcept nogil:
    """Copy the rows, with zeros between. Row ends go first, as they spill into the next row."""
    cdef int64_t step = lanes(target), whole = (rows.length - (stride - 1)) // step, i, j
    cdef reals* row
    for j in range((rows.patch_pitch - 1) // step, whole - 1, -1):
        for i in range(rows.count):
            row = at(source, i * rows.image_pitch) + j * stride
            at(target, i * rows.patch_pitch)[j] = fetch(row, rows.length - j * step, stride)
    for i in range(rows.count if whole else 0):
        row = at(source, i * rows.image_pitch)
        for j in range(whole):
            at(target, i * rows.patch_pitch)[j] = held(fetch(row + j * stride, step + 1, stride))


cdef inline void add_rows(reals* target, reals* source, TapRows rows, int64_t apart) noexcept nogil:
    """Add the rows. Their ends are visited `apart` rows apart, to avoid store-forwarding stalls."""
    cdef int64_t step = lanes(target), whole = rows.length // step, rest = rows.length % step
    cdef int64_t i, j, first
    cdef reals* row
    cdef reals total
    for i in range(rows.count if whole else 0):
        row = at(target, i * rows.image_pitch)
        for j in range(whole):
            row[j] = row[j] + at(source, i * rows.patch_pitch)[j]
    for first in range(apart if rest else 0):
        i = first
        while i < rows.count:
            row = at(target, i * rows.image_pitch) + whole
            total = at(source, i * rows.patch_pitch)[whole]
            store_some(row, rest, total + load_some(row, rest, splat(row, 0)))
            i += apart


cdef inline void move_elements(
    real* patches, real* image, TapRows rows, int64_t stride, bint folding
) noexcept nogil:
    cdef int64_t j
    for _ in range(rows.count):
        for j in range(rows.length):
            if folding:
                image[j * stride] += patches[j]
            else:
                patches[j] = image[j * stride]
        patches, image = patches + rows.patch_pitch, image + rows.image_pitch


cdef inline void move_tap(
    const Patches* p, reals* line, reals* image, Reach down, Reach across, bint folding
) noexcept nogil:
    cdef int64_t stride = p.across.stride, windows = p.region.rows * p.region.columns
    cdef int64_t start = down.before * p.region.columns + across.before
    cdef TapRows rows = TapRows(
        down.inside if across.inside else 0, across.inside, p.down.stride * p.across.size,
        p.region.columns,
    )
    cdef int64_t end = start + rows.count * rows.patch_pitch
    cdef int64_t apart = min((lanes(line) - 1) // rows.image_pitch + 1, rows.count)
    image = at(image, down.first * p.across.size + across.first if rows.count else 0)
    for _ in range(p.channels):
        if folding and stride == 1:
            add_rows(image, at(line, start), rows, apart)
        elif not folding and stride <= 2 and rows.count:
            clear(line, start)
            if stride == 1:
                take_rows(at(line, start), image, rows, 1)
            else:
                take_rows(at(line, start), image, rows, 2)
            clear(at(line, end), windows - end)
        else:
            clear(line, 0 if folding else windows)
            if reals is floats:
                move_elements(<float*>line + start, <float*>image, rows, stride, folding)
            else:
                move_elements(<double*>line + start, <double*>image, rows, stride, folding)
        line = at(line, p.down.kernel * p.across.kernel * p.pitch)
        image = at(image, p.down.size * p.across.size)


cdef inline void move_patches(const Patches* patches, reals* image, bint folding) noexcept nogil:
    cdef Patches p = patches[0]
    cdef int64_t i, j
    cdef Reach down, across
    cdef reals* line = <reals*>p.data
    for i in range(p.down.kernel):
        down = reach(&p.down, i, p.region.top, p.region.rows)
        for j in range(p.across.kernel):
            across = reach(&p.across, j, p.region.left, p.region.columns)
            move_tap(&p, line, image, down, across, folding)
            line = at(line, p.pitch)


cdef void transpose_row(
    const Patches* p, char* lines, const char* row, int64_t rows
) noexcept nogil:
    """Fill the patches of one kernel row, which meets `rows` rows of the image from `row`."""
    cdef const Axis* x = &p.across
    cdef int64_t size = itemsize(p.dtype), column = 0, first, skipped, last
    cdef int64_t[3] to = [1, p.pitch, p.region.columns]
    cdef int64_t[3] step = [x.stride, x.dilation, p.down.stride * x.size]
    cdef int64_t[3] extents = [0, 0, rows]
    while column < p.region.columns:
        first = (p.region.left + column) * x.stride - x.padding
        skipped, last = steps_before(first, x.dilation, 0), first + span(x, 1) - 1
        extents[0], extents[1] = 1, min(steps_before(first, x.dilation, x.size), x.kernel) - skipped
        if extents[1] == x.kernel:  # The whole windows go together, the others one by one.
            extents[0] = min(steps_before(last, x.stride, x.size), p.region.columns - column)
        if extents[1] > 0:
            move_box(
                lines + (skipped * p.pitch + column) * size, to,
                row + (first + skipped * x.dilation) * size, step, extents, size,
            )
        column += extents[0]


cdef void transpose_patches(const Patches* p, const char* image) noexcept nogil:
    """im2col for a large stride and a wide kernel, where each kernel row is a transposition."""
    cdef int64_t size = itemsize(p.dtype), row_bytes = p.across.size * size, i, j
    cdef bint padded = not (is_inside(&p.down) and is_inside(&p.across))
    cdef char* lines = p.data
    cdef Reach down
    for _ in range(p.channels):
        for i in range(p.down.kernel):
            for j in range(p.across.kernel if padded else 0):
                memset(lines + j * p.pitch * size, 0, p.region.rows * p.region.columns * size)
            down = reach(&p.down, i, p.region.top, p.region.rows)
            if down.inside:
                transpose_row(
                    p, lines + down.before * p.region.columns * size,
                    image + down.first * row_bytes, down.inside,
                )
            lines += p.across.kernel * p.pitch * size
        image += p.down.size * row_bytes


cdef void unfold(const Patches* patches, const char* image) noexcept nogil:
    if patches.across.stride > 2 and patches.across.kernel >= 4:
        transpose_patches(patches, image)
    elif patches.dtype == FLOAT32:
        move_patches(patches, <floats*>image, False)
    else:
        move_patches(patches, <doubles*>image, False)


cdef void fold(const Patches* patches, char* image) noexcept nogil:
    if patches.dtype == FLOAT32:
        move_patches(patches, <floats*>image, True)
    else:
        move_patches(patches, <doubles*>image, True)


cdef void slide(const Patches* patches, Filter filter) noexcept nogil:
    if patches.dtype == FLOAT32:
        slide_as(patches, <floats*>patches.data, filter)
    else:
        slide_as(patches, <doubles*>patches.data, filter)


cdef void convolve_lanes(
    const Convolution* c, int64_t image, int64_t first, char* scratch
) noexcept nogil:
    if c.dtype == FLOAT32:
        convolve_sheets(c[0], image, first, <floats*>scratch)
    else:
        convolve_sheets(c[0], image, first, <doubles*>scratch)


cdef void convolve_pixels(const Convolution* c, Region part) noexcept nogil:
    if c.dtype == FLOAT32:
        convolve_rows(c[0], part, <floats*>NULL)
    else:
        convolve_rows(c[0], part, <doubles*>NULL)


# What the lanes of a vector hold.
cdef enum Lanes:
    ONE_WINDOW = 0
    NEIGHBOURS = 1  # successive windows of a row; the value is their stride
    FAR_NEIGHBOURS = 2
    PLANES = 3
    CHANNELS = 4  # of one pixel, which has at least a vector's worth


cdef inline reals get(const Pooling* p, reals* data, int64_t index, Lanes kind) noexcept nogil:
    if kind == CHANNELS:
        return at(data, index * p.channels)[0]
    if kind == ONE_WINDOW:
        return load_splat(data, <char*>at(data, index))
    return data[index] if kind == PLANES else fetch(at(data, index), lanes(data) + 1, kind)


cdef inline void put(
    const Pooling* p, reals* data, int64_t index, reals value, Lanes kind
) noexcept nogil:
    if kind == CHANNELS:
        at(data, index * p.channels)[0] = value
    elif kind == ONE_WINDOW:
        set_first(at(data, index), value)
    else:
        (data + index if kind == PLANES else at(data, index))[0] = value


cdef inline reals index_bits(reals* like, int64_t index) noexcept nogil:
    if reals is floats:
        return <floats>splat(<int32s*>like, index)
    else:
        return <doubles>splat(<int64s*>like, index)


cdef inline reals window_maximum(
    const Pooling* p, reals* plane, Extent down, Extent across, Lanes kind, reals* where
) noexcept nogil:
    """The first of the largest elements, or the last NaN."""
    cdef int64_t start = down.first * p.across.size + across.first, index, i, j
    cdef reals best = splat(plane, -INFINITY), found = index_bits(plane, start), value, here
    cdef bint is_long = kind == ONE_WINDOW and across.taps >= 16
    for _ in range(down.layers):
        for i in range(down.taps):
            for j in range(across.taps):
                index = start + i * p.down.dilation * p.across.size + j * p.across.dilation
                value, here = get(p, plane, index, kind), index_bits(plane, index)
                # In a long window few elements beat the best so far, so this branch is predicted.
                if is_long and first_lane(value) <= first_lane(best):
                    continue
                found = where_greater(value, best, here, where_equal(value, value, found, here))
                best = where_equal(value, value, above(value, best), value)
        start += p.layer_step
    where[0] = found
    return best


cdef inline reals window_sum(
    const Pooling* p, reals* plane, Extent down, Extent across, Lanes kind
) noexcept nogil:
    cdef int64_t start = down.first * p.across.size + across.first, i, j, end
    cdef reals total = splat(plane, 0), layer, part
    for _ in range(down.layers):
        layer = splat(plane, 0)
        for i in range(down.taps):
            j = 0
            while j < across.taps:  # Short partial sums keep the error of a large window down.
                part, end = splat(plane, 0), min(j + 256, across.taps)
                while j < end:
                    part = part + get(p, plane, start + i * p.across.size + j, kind)
                    j += 1
                layer = layer + part
        total, start = total + layer, start + p.layer_step
    return total


cdef inline void window_add(
    const Pooling* p, reals* plane, Extent down, Extent across, Lanes kind, reals value
) noexcept nogil:
    cdef int64_t start = down.first * p.across.size + across.first, index
    cdef int64_t whole = across.taps // lanes(plane) if kind == ONE_WINDOW else 0
    for _ in range(down.taps):
        for index in range(whole):
            at(plane, start)[index] = at(plane, start)[index] + value
        for index in range(start + whole * lanes(plane), start + across.taps):
            put(p, plane, index, get(p, plane, index, kind) + value, kind)
        start += p.across.size


cdef inline void pool_window(
    const Pooling* p, reals* plane, reals* pooled, void* indices, int64_t row, int64_t column,
    Lanes kind,
) noexcept nogil:
    cdef bint is_even = kind == NEIGHBOURS or kind == FAR_NEIGHBOURS
    cdef Extent down = p.rows[row], across = p.columns[p.first_even if is_even else column]
    if is_even:
        across.first += (column - p.first_even) * <int>kind
    cdef int64_t window = row * p.across.windows + column, lane, place
    cdef reals where, unused, value
    if p.form == MAXIMUM and not indices:
        put(p, pooled, window, window_maximum(p, plane, down, across, kind, &unused), kind)
    elif p.form == MAXIMUM:
        put(p, pooled, window, window_maximum(p, plane, down, across, kind, &where), kind)
        if kind == PLANES:
            (<reals*>indices)[window] = where
            return
        for lane in range(1 if kind == ONE_WINDOW else lanes(plane)):
            place = (<int32_t*>&where)[lane] if reals is floats else (<int64_t*>&where)[lane]
            if kind == CHANNELS:
                (<int64_t*>indices)[window * p.channels + lane] = place
            else:
                (<int64_t*>indices)[window + lane] = place + lane * <int>kind
    elif p.form == AVERAGE:
        value = window_sum(p, plane, down, across, kind)
        put(p, pooled, window, value / splat(plane, down.share * across.share), kind)
    elif kind == ONE_WINDOW or kind >= PLANES:
        value = get(p, pooled, window, kind) / splat(plane, down.share * across.share)
        for _ in range(down.layers):
            window_add(p, plane, down, across, kind, value)
            across.first += p.layer_step


cdef inline void pool_windows(
    const Pooling* pooling, reals* plane, reals* pooled, void* indices, Lanes kind
) noexcept nogil:
    cdef Pooling p = pooling[0]
    cdef int64_t row, column
    for row in range(p.down.windows):
        column = 0
        while column < p.across.windows:
            if kind == PLANES or not p.first_even <= column < p.end_even:
                pool_window(&p, plane, pooled, indices, row, column, kind)
                column += 1
                continue
            column = min(column, p.end_even - lanes(plane))  # The last vector steps back.
            if p.across.stride == 1:
                pool_window(&p, plane, pooled, indices, row, column, NEIGHBOURS)
            else:
                pool_window(&p, plane, pooled, indices, row, column, FAR_NEIGHBOURS)
            column += lanes(plane)


cdef inline void pool_planes(
    const Pooling* p, reals* planes, reals* pooled, int64_t* indices, int64_t count, reals* scratch
) noexcept nogil:
    cdef int64_t area = p.down.size * p.across.size, windows = p.down.windows * p.across.windows
    if not scratch:
        if p.form == SPREAD:
            memset(planes, 0, area * (VECTOR_BYTES // lanes(planes)))
        pool_windows(p, planes, pooled, indices, ONE_WINDOW)
        return
    cdef reals* results = scratch + area
    cdef reals* places = results + windows
    cdef Sheet of_planes = Sheet(<char*>planes, <char*>scratch, count, area, area, 0)
    cdef Sheet of_windows = Sheet(<char*>pooled, <char*>results, count, windows, windows, 0)
    cdef int64_t i
    if p.form == SPREAD:
        clear(scratch, area * lanes(planes))
    into_lanes(p.dtype, of_windows if p.form == SPREAD else of_planes)
    pool_windows(p, scratch, results, places if indices else <reals*>NULL, PLANES)
    out_of_lanes(p.dtype, of_planes if p.form == SPREAD else of_windows)
    if indices:  # int32 indices go through the space of the results, and are then widened.
        of_windows.planes = <char*>results if reals is floats else <char*>indices
        of_windows.vectors = <char*>places
        out_of_lanes(p.dtype, of_windows)
        for i in range(count * windows if reals is floats else 0):
            indices[i] = (<int32_t*>results)[i]


cdef void pool(
    const Pooling* pooling, char* planes, char* pooled, int64_t* indices, int64_t count,
    char* scratch,
) noexcept nogil:
    if pooling.dtype == FLOAT32:
        pool_planes(pooling, <floats*>planes, <floats*>pooled, indices, count, <floats*>scratch)
    else:
        pool_planes(pooling, <doubles*>planes, <doubles*>pooled, indices, count, <doubles*>scratch)


cdef inline void pool_channels(
    Pooling p, reals* image, reals* pooled, int64_t* indices, int64_t top, int64_t rows
) noexcept nogil:
    cdef int64_t row, column, first
    for row in range(top, top + rows):
        for column in range(p.across.windows):
            first = 0
            while first < p.channels:
                first = min(first, p.channels - lanes(image))  # The last vector steps back.
                pool_window(
                    &p, at(image, first), at(pooled, first), indices + first if indices else NULL,
                    row, column, CHANNELS,
                )
                first += lanes(image)


cdef void pool_pixels(
    const Pooling* pooling, char* image, char* pooled, int64_t* indices, int64_t top, int64_t rows
) noexcept nogil:
    if pooling.dtype == FLOAT32:
        pool_channels(pooling[0], <floats*>image, <floats*>pooled, indices, top, rows)
    else:
        pool_channels(pooling[0], <doubles*>image, <doubles*>pooled, indices, top, rows)
