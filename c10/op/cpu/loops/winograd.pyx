"""Winograd's transforms for F(4x4, 3x3), at the points 0, A, -A, B, -B and infinity.

Each is a map of one dimension, applied down and then across. With A = 5/8 and B = 3/2, the
rounding errors are half of those with the textbook's 1 and 2.
"""

from c10.op.cpu.loops.packing cimport move_sheet, opaque
from c10.op.cpu.loops.tiles cimport Sheet, panel_bytes
from c10.op.cpu.loops.vector cimport (
    VECTOR_BYTES, floats, load, load_first, multiply_add_lanes, prefetch, splat, store_first,
)
from c10.op.cpu.loops.windows cimport CHANNELS_LAST, PANELS

cdef extern from *:
    """
    #define C10_A 0.625
    #define C10_B 1.5
    """
    const double A "C10_A"
    const double B "C10_B"

cdef enum:
    LANES = VECTOR_BYTES // 4
    RUN_TILES = 7  # tiles side by side that are transposed together
    RUN_PITCH = 32
    RUN_FILTERS = 16
    AHEAD = 32  # inputs, when filters in panels are prefetched

cdef enum Map:
    FROM_IMAGE  # 6 to 6
    FROM_RESPONSE  # 4 to 6
    FROM_FILTER  # 3 to 6
    TO_RESPONSE  # 6 to 4
    TO_FILTER  # 6 to 3


cdef inline floats times(floats x, double factor) noexcept nogil:
    return x * splat(&x, factor)


cdef inline floats plus(floats x, double factor, floats y) noexcept nogil:
    """x + factor * y."""
    return multiply_add_lanes(y, splat(&x, factor), x)


cdef inline floats minus(floats x, double factor, floats y) noexcept nogil:
    """x - factor * y, with no register for the negated factor."""
    return multiply_add_lanes(-y, splat(&x, factor), x)


cdef inline double lagrange(double point, double other) noexcept nogil:
    """One over the product of the distances from `point` to the other finite points."""
    return 1 / (2 * point * point * (point * point - other * other))


cdef inline int inputs_of(Map map) noexcept nogil:
    return 4 if map == FROM_RESPONSE else 3 if map == FROM_FILTER else 6


cdef inline int outputs_of(Map map) noexcept nogil:
    return 4 if map == TO_RESPONSE else 3 if map == TO_FILTER else 6


cdef inline void interpolate(const floats* x, floats* y, int count) noexcept nogil:
    cdef floats sum_a = x[1] + x[2], sum_b = x[3] + x[4], change_a = x[1] - x[2]
    cdef floats change_b = x[3] - x[4], part_a
    cdef double a = lagrange(A, B), b = lagrange(B, A)
    cdef int i
    for i in range(count):
        part_a = change_a if i % 2 else sum_a
        if i == 0:
            y[i] = plus(times(x[0], 1 / (A * A * B * B)), a, part_a)
        else:
            y[i] = plus(x[5], a, part_a) if i == count - 1 else times(part_a, a)
        y[i], a, b = plus(y[i], b, change_b if i % 2 else sum_b), a * A, b * B


cdef inline void apply(Map map, const floats* x, floats* y) noexcept nogil:
    cdef floats even, odd
    cdef double p, q
    cdef int i
    if map >= TO_RESPONSE:
        interpolate(x, y, outputs_of(map))
        return
    for i in range(2):
        p, q = (B if i else A), (A if i else B)
        if map == FROM_IMAGE:
            even, odd = plus(x[4], -q * q, x[2]), plus(x[3], -q * q, x[1])
            y[5 * i] = plus(plus(x[4 + i], -A * A - B * B, x[2 + i]), A * A * B * B, x[i])
        else:
            even = plus(x[0], p * p, x[2])
            odd = plus(x[1], p * p, x[3]) if map == FROM_RESPONSE else x[1]
            y[5 * i] = x[i * (inputs_of(map) - 1)]
        y[2 * i + 1], y[2 * i + 2] = plus(even, p, odd), minus(even, p, odd)


cdef inline floats* beyond(const floats* at, int64_t vectors) noexcept nogil:
    """Otherwise GCC works out all 36 offsets beforehand, and keeps them on the stack."""
    return <floats*>opaque(<const char*>(at + vectors))


cdef inline floats apply_twice(
    Map map, const floats* x, int64_t row_step, int64_t step, floats* y, int64_t row_gap,
    int64_t gap, const floats* addend,
) noexcept nogil:
    """Returns the sum of the results, which is finite only if they all are."""
    cdef floats half[POINTS]
    cdef floats given[6]
    cdef floats found[6]
    cdef floats total = splat(x, 0), part
    cdef floats* at
    cdef int i, j
    for i in range(inputs_of(map)):
        at = <floats*>x
        for j in range(inputs_of(map)):
            given[j], at = at[0], beyond(at, row_step)
        apply(map, given, found)
        for j in range(outputs_of(map)):
            half[6 * j + i] = found[j]
        x = beyond(x, step)
    for i in range(outputs_of(map)):
        apply(map, half + 6 * i, found)
        at, part = y, found[0]
        for j in range(outputs_of(map)):
            at[0] = found[j] + addend[0] if map == TO_RESPONSE else found[j]
            at, part = beyond(at, gap), part + found[j] if j else part
        y, total = beyond(y, row_gap), total + part
    return total


# Elements of `channels` channels, of which one vector takes as many as it has lanes. Either the
# channels or the elements of one are neighbours in memory.
cdef struct Strand:
    float* data
    int64_t channels, length
    int64_t channel_stride, step


cdef inline void move_strand(floats* vectors, int64_t gap, Strand s, bint filling) noexcept nogil:
    """To or from vectors that are `gap` apart."""
    cdef int64_t count = min(s.channels, <int64_t>LANES), i
    if s.channel_stride != 1:
        move_sheet(
            vectors, Sheet(<char*>s.data, NULL, count, s.length, 1, gap - 1), s.channel_stride,
            filling,
        )
        return
    for i in range(s.length):
        if not filling:
            store_first(vectors[i * gap], <char*>(s.data + i * s.step), count)
        elif count == LANES:
            vectors[i * gap] = load(vectors, <char*>(s.data + i * s.step))
        else:
            vectors[i * gap] = load_first(vectors, <char*>(s.data + i * s.step), count)


cdef void into_vectors(floats* vectors, int64_t gap, const Strand* strand) noexcept nogil:
    move_strand(vectors, gap, strand[0], True)


cdef void out_of_vectors(floats* vectors, int64_t gap, const Strand* strand) noexcept nogil:
    move_strand(vectors, gap, strand[0], False)


# Tiles that lie side by side.
cdef struct TileRun:
    float* image
    int64_t top, left, count


cdef inline TileRun run_at(const TiledImages* images, Stretch tiles) noexcept nogil:
    cdef int64_t row = tiles.start // images.across, column = tiles.start % images.across
    return TileRun(
        images.data + row // images.down * images.channels * images.height * images.width,
        4 * (row % images.down) - images.top, 4 * column - images.left,
        1 if images.channels_last else min(tiles.count, images.across - column, <int64_t>RUN_TILES),
    )


cdef inline Strand row_of(
    const TiledImages* images, const TileRun* run, Stretch channels, int64_t y, int64_t x,
    int64_t length,
) noexcept nogil:
    """Pixels from position (y, x) in a run."""
    cdef Strand s = Strand(run.image, channels.count, length, images.height * images.width, 1)
    if images.channels_last:
        s.channel_stride, s.step = 1, images.channels
    s.data += channels.start * s.channel_stride
    s.data += ((run.top + y) * images.width + run.left + x) * s.step
    return s


cdef inline Stretch after(Stretch whole, int64_t count) noexcept nogil:
    return Stretch(whole.start + count, whole.count - count)


cdef inline floats* point(
    const PointMatrices* points, int64_t row, int64_t column
) noexcept nogil:
    return <floats*>(points.data + row * points.row_stride + 4 * column)


cdef void transform_tiles(
    const TiledImages* images, Stretch tiles, Stretch channels, bint is_response,
    PointMatrices points,
) noexcept nogil:
    cdef floats pixels[6 * RUN_PITCH]
    cdef int64_t gap = points.point_stride // VECTOR_BYTES, side = 4 if is_response else 6
    cdef int64_t channel, y, x, top, bottom, first, last, span, tile, step, pitch
    cdef const floats* source
    cdef floats* target
    cdef bint is_whole, in_place
    cdef TileRun run
    cdef Strand row
    while tiles.count:
        run, channel = run_at(images, tiles), 0
        span = 4 * run.count + side - 4
        top, bottom = max(-run.top, 0), min(side, images.height - run.top)
        first, last = max(-run.left, 0), min(span, images.width - run.left)
        is_whole = bottom - top == side and last - first == span
        in_place = is_whole and images.channels_last and images.channels % LANES == 0
        for y in range(0 if is_whole else side):
            for x in range(span):
                pixels[y * RUN_PITCH + x] = splat(pixels, 0)
        while channel < channels.count:
            row = row_of(images, &run, after(channels, channel), top, first, last - first)
            source, step, pitch = pixels, 1, RUN_PITCH
            if in_place:
                source, step = <floats*>row.data, images.channels // LANES
                pitch = images.width * step
            for y in range(top, 0 if in_place or last <= first else bottom):
                into_vectors(pixels + y * RUN_PITCH + first, 1, &row)
                row.data += images.width * row.step
            for tile in range(run.count):
                target = point(&points, tile, channel)
                if is_response:
                    apply_twice(FROM_RESPONSE, source, pitch, step, target, 6 * gap, gap, NULL)
                else:
                    apply_twice(FROM_IMAGE, source, pitch, step, target, 6 * gap, gap, NULL)
                source += 4
            channel += LANES
        tiles = after(tiles, run.count)
        points.data += run.count * points.row_stride


cdef inline bint is_finite(floats zeros) noexcept nogil:
    """Given a sum of values times zero."""
    cdef float total = 0
    for lane in range(LANES):
        total += (<float*>&zeros)[lane]
    return total == 0


cdef bint restore_tiles(
    const TiledImages* images, Stretch tiles, Stretch channels, const float* bias,
    PointMatrices points,
) noexcept nogil:
    cdef floats pixels[4 * RUN_PITCH]
    cdef floats addend, zeros = splat(pixels, 0)
    cdef int64_t step = points.point_stride // VECTOR_BYTES, channel, y, tile, height, width
    cdef int64_t gap, pitch
    cdef floats* target
    cdef bint in_place
    cdef TileRun run
    cdef Strand row
    while tiles.count:
        run, channel = run_at(images, tiles), 0
        height, width = min(images.height - run.top, 4), min(4 * run.count, images.width - run.left)
        in_place = images.channels_last and height == width == 4 and images.channels % LANES == 0
        while channel < channels.count:
            row = row_of(images, &run, after(channels, channel), 0, 0, width)
            target, gap, pitch, addend = pixels, 1, RUN_PITCH, splat(pixels, 0)
            if in_place:
                target, gap = <floats*>row.data, images.channels // LANES
                pitch = images.width * gap
            if bias:
                addend = load_first(
                    pixels, <char*>(bias + channels.start + channel),
                    min(row.channels, <int64_t>LANES),
                )
            for tile in range(run.count):
                zeros = plus(zeros, 0, apply_twice(
                    TO_RESPONSE, point(&points, tile, channel), 6 * step, step, target + 4 * tile,
                    pitch, gap, &addend,
                ))
            for y in range(0 if in_place else height):
                out_of_vectors(pixels + y * RUN_PITCH, 1, &row)
                row.data += images.width * row.step
            channel += LANES
        tiles = after(tiles, run.count)
        points.data += run.count * points.row_stride
    return is_finite(zeros)


cdef inline void move_filters(
    floats* taps, const Filters* f, Stretch inputs, Stretch outputs, bint filling
) noexcept nogil:
    """Nine vectors for each input, with an output in each lane. Reversed filters come singly."""
    cdef int64_t channels = f.outputs if f.is_reversed else f.inputs, tap
    cdef int64_t row = inputs.start if f.is_reversed else outputs.start
    cdef int64_t column = outputs.start if f.is_reversed else inputs.start
    cdef bint is_last = f.layout == CHANNELS_LAST, by_tap = is_last and not f.is_reversed
    cdef Strand s = Strand(
        f.data + 9 * row * channels + column * (1 if is_last else 9), outputs.count,
        inputs.count * (1 if by_tap else 9), 9 * channels, 1,
    )
    if f.is_reversed:
        s.channel_stride, s.step = (1 if is_last else 9), (channels if is_last else 1)
    for tap in range(9 if by_tap else 1):
        if filling:
            into_vectors(taps + tap, 9 if by_tap else 1, &s)
        else:
            out_of_vectors(taps + tap, 9 if by_tap else 1, &s)
        s.data += channels


cdef inline void prefetch_filters(const Filters* f, int64_t input, int64_t output) noexcept nogil:
    """Fetch as many elements as one vector of filters has, from those that come soon after."""
    cdef int64_t i, lines = (9 * LANES + 15) // 16, turn = input % RUN_FILTERS * lines, row
    cdef int64_t next_run = input - input % RUN_FILTERS + RUN_FILTERS
    for i in range(lines):
        if f.layout == PANELS:
            row = output & panel_bytes // 4 - 1
            prefetch(
                f.data + 9 * (output - row) * f.inputs
                + 9 * ((input + AHEAD) * (panel_bytes // 4) + row) + 16 * i
            )
        elif f.is_reversed:
            row = 9 * (input + 4) * f.outputs
            prefetch(
                f.data + row + (i % 9 * f.outputs + output if f.layout == CHANNELS_LAST
                                else 9 * output + 16 * i)
            )
        else:  # A run has nine cache lines for each output.
            row = 9 * (output + (turn + i) // 9) * f.inputs
            prefetch(
                f.data + row + ((turn + i) % 9 * f.inputs + next_run if f.layout == CHANNELS_LAST
                                else 9 * next_run + (turn + i) % 9 * 16)
            )


cdef void transform_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil:
    cdef floats taps[9 * RUN_FILTERS]
    cdef int64_t gap = points.point_stride // VECTOR_BYTES, output, i, count, step
    cdef Filters f = filters[0]
    cdef const floats* source
    while inputs.count:
        count, output = min(inputs.count, <int64_t>RUN_FILTERS), 0
        if f.is_reversed or f.layout == PANELS:
            count = 1
        while output < outputs.count:
            if f.layout == PANELS:
                step = panel_bytes // VECTOR_BYTES
                source = <floats*>(f.data + 9 * outputs.start * f.inputs + output)
                source += 9 * inputs.start * step
            else:
                move_filters(taps, &f, Stretch(inputs.start, count), after(outputs, output), True)
                source, step = taps + 8 * f.is_reversed, -1 if f.is_reversed else 1
            for i in range(count):
                prefetch_filters(&f, inputs.start + i, outputs.start + output)
                apply_twice(
                    FROM_FILTER, source + 9 * i, 3 * step, step, point(&points, i, output),
                    6 * gap, gap, NULL,
                )
            output += LANES
        inputs = after(inputs, count)
        points.data += count * points.row_stride


cdef bint restore_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil:
    cdef floats taps[9 * RUN_FILTERS]
    cdef floats zeros = splat(taps, 0)
    cdef int64_t step = points.point_stride // VECTOR_BYTES, output, i, count
    while inputs.count:
        count, output = min(inputs.count, <int64_t>RUN_FILTERS), 0
        while output < outputs.count:
            for i in range(count):
                zeros = plus(zeros, 0, apply_twice(
                    TO_FILTER, point(&points, i, output), 6 * step, step, taps + 9 * i, 3, 1, NULL
                ))
            move_filters(taps, filters, Stretch(inputs.start, count), after(outputs, output), False)
            output += LANES
        inputs = after(inputs, count)
        points.data += count * points.row_stride
    return is_finite(zeros)
