"""Winograd's transforms for F(4x4, 3x3), at the points 0, A, -A, B, -B and infinity.

Each is a map of one dimension, applied down and then across. With A = 5/8 and B = 3/2, the
rounding errors are half of those with the textbook's 1 and 2.
"""

from c10.op.cpu.loops.packing cimport transpose_square
from c10.op.cpu.loops.vector cimport (
    VECTOR_BYTES, floats, load_first, multiply_add_lanes, prefetch, splat, store_first,
)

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


cdef inline double lagrange(double point, double other) noexcept nogil:
    """One over the product of the distances from `point` to the other finite points."""
    return 1 / (2 * point * point * (point * point - other * other))


cdef inline void apply(
    Map map, const floats* x, int64_t step, floats* y, int64_t gap
) noexcept nogil:
    cdef floats v[6]
    cdef floats even, odd, sum_a, sum_b, change_a, change_b
    cdef double p, q
    cdef int i
    for i in range(inputs_of(map)):
        v[i] = x[i * step]
    if map >= TO_RESPONSE:
        sum_a, sum_b, change_a, change_b = v[1] + v[2], v[3] + v[4], v[1] - v[2], v[3] - v[4]
        if map == TO_FILTER:
            v[0] = times(v[0], 1 / (A * A * B * B))
            sum_a, change_a = times(sum_a, lagrange(A, B)), times(change_a, lagrange(A, B))
            sum_b, change_b = times(sum_b, lagrange(B, A)), times(change_b, lagrange(B, A))
            y[2 * gap] = plus(plus(v[5], A * A, sum_a), B * B, sum_b)
        else:
            y[2 * gap] = plus(times(sum_a, A * A), B * B, sum_b)
            y[3 * gap] = plus(plus(v[5], A * A * A, change_a), B * B * B, change_b)
        y[0], y[gap] = v[0] + sum_a + sum_b, plus(times(change_a, A), B, change_b)
        return
    for i in range(2):
        p, q = (B if i else A), (A if i else B)
        if map == FROM_IMAGE:
            even, odd = plus(v[4], -q * q, v[2]), plus(v[3], -q * q, v[1])
        elif map == FROM_RESPONSE:
            even, odd = plus(v[0], p * p, v[2]), plus(v[1], p * p, v[3])
        else:
            even, odd = times(plus(v[0], p * p, v[2]), lagrange(p, q)), v[1]
            p *= lagrange(p, q)
        y[(2 * i + 1) * gap], y[(2 * i + 2) * gap] = plus(even, p, odd), plus(even, -p, odd)
    if map == FROM_IMAGE:
        for i in range(2):
            y[5 * i * gap] = plus(plus(v[4 + i], -A * A - B * B, v[2 + i]), A * A * B * B, v[i])
    else:
        y[0] = v[0] if map == FROM_RESPONSE else times(v[0], 1 / (A * A * B * B))
        y[5 * gap] = v[inputs_of(map) - 1]


cdef inline int inputs_of(Map map) noexcept nogil:
    return 4 if map == FROM_RESPONSE else 3 if map == FROM_FILTER else 6


cdef inline void apply_twice(
    Map map, const floats* x, int64_t row_step, int64_t step, floats* y, int64_t row_gap,
    int64_t gap,
) noexcept nogil:
    cdef floats half[POINTS]
    cdef int i
    for i in range(inputs_of(map)):
        apply(map, x + i * step, row_step, half + i, 6)
    for i in range(4 if map == TO_RESPONSE else 3 if map == TO_FILTER else 6):
        apply(map, half + 6 * i, 1, y + i * row_gap, gap)


cdef void into_vectors(
    floats* vectors, const float* planes, int64_t stride, int64_t channels, int64_t length
) noexcept nogil:
    """Transpose `length` elements of each plane. Up to a whole square of vectors is written."""
    cdef floats square[LANES]
    cdef int64_t count
    cdef int i
    while length > 0:
        count = min(length, <int64_t>LANES)
        for i in range(LANES):
            square[i] = load_first(square, <char*>(planes + i * stride), count * (i < channels))
        transpose_square(square)
        for i in range(LANES):
            vectors[i] = square[i]
        vectors, planes, length = vectors + LANES, planes + LANES, length - LANES


cdef void out_of_vectors(
    const floats* vectors, float* planes, int64_t stride, int64_t channels, int64_t length
) noexcept nogil:
    cdef floats square[LANES]
    cdef int64_t count
    cdef int i
    while length > 0:
        count = min(length, <int64_t>LANES)
        for i in range(LANES):
            square[i] = vectors[i]
        transpose_square(square)
        for i in range(LANES):
            if i < channels:
                store_first(square[i], <char*>(planes + i * stride), count)
        vectors, planes, length = vectors + LANES, planes + LANES, length - LANES


# Tiles that lie side by side.
cdef struct TileRun:
    float* plane  # the image's first channel
    int64_t top, left, count


cdef inline TileRun run_at(const TiledImages* images, Stretch tiles) noexcept nogil:
    cdef int64_t row = tiles.start // images.across, column = tiles.start % images.across
    return TileRun(
        images.data + row // images.down * images.channels * images.height * images.width,
        4 * (row % images.down) - images.top, 4 * column - images.left,
        min(tiles.count, images.across - column, <int64_t>RUN_TILES),
    )


cdef inline floats* point(
    const PointMatrices* points, int64_t row, int64_t column
) noexcept nogil:
    return <floats*>(points.data + row * points.row_stride + 4 * column)


cdef void transform_tiles(
    const TiledImages* images, Stretch tiles, Stretch channels, bint is_response,
    PointMatrices points,
) noexcept nogil:
    cdef floats pixels[7 * RUN_PITCH]
    cdef int64_t area = images.height * images.width, gap = points.point_stride // VECTOR_BYTES
    cdef int64_t side = 4 if is_response else 6, channel, y, x, first, last, span, tile
    cdef const float* source
    cdef floats* row
    cdef TileRun run
    while tiles.count:
        run, channel = run_at(images, tiles), 0
        span = 4 * run.count + side - 4
        while channel < channels.count:
            for y in range(side):
                row, first, last = pixels + y * RUN_PITCH, 0, 0
                if 0 <= run.top + y < images.height and -span < run.left < images.width:
                    first, last = max(-run.left, 0), min(span, images.width - run.left)
                    source = run.plane + (channels.start + channel) * area
                    source += (run.top + y) * images.width + run.left + first
                    into_vectors(row + first, source, area, channels.count - channel, last - first)
                for x in range(first):
                    row[x] = splat(row, 0)
                for x in range(last, span):
                    row[x] = splat(row, 0)
            for tile in range(run.count):
                row = point(&points, tile, channel)
                if is_response:
                    apply_twice(FROM_RESPONSE, pixels + 4 * tile, RUN_PITCH, 1, row, 6 * gap, gap)
                else:
                    apply_twice(FROM_IMAGE, pixels + 4 * tile, RUN_PITCH, 1, row, 6 * gap, gap)
            channel += LANES
        tiles = Stretch(tiles.start + run.count, tiles.count - run.count)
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
    cdef floats values[16]
    cdef floats addend, zeros = splat(pixels, 0)
    cdef int64_t area = images.height * images.width, step = points.point_stride // VECTOR_BYTES
    cdef int64_t channel, y, tile, count
    cdef float* target
    cdef TileRun run
    cdef int i
    while tiles.count:
        run, channel = run_at(images, tiles), 0
        while channel < channels.count:
            count, addend = min(channels.count - channel, <int64_t>LANES), splat(pixels, 0)
            if bias:
                addend = load_first(pixels, <char*>(bias + channels.start + channel), count)
            for tile in range(run.count):
                apply_twice(
                    TO_RESPONSE, point(&points, tile, channel), 6 * step, step, values, 4, 1
                )
                for i in range(16):
                    pixels[i // 4 * RUN_PITCH + 4 * tile + i % 4] = values[i] + addend
                # Each of the 36 points counts in one of the corners.
                zeros = plus(zeros, 0, (values[0] + values[3]) + (values[12] + values[15]))
            target = run.plane + (channels.start + channel) * area + run.left
            for y in range(min(images.height - run.top, 4)):
                out_of_vectors(
                    pixels + y * RUN_PITCH, target + (run.top + y) * images.width, area, count,
                    min(4 * run.count, images.width - run.left),
                )
            channel += LANES
        tiles = Stretch(tiles.start + run.count, tiles.count - run.count)
        points.data += run.count * points.row_stride
    return is_finite(zeros)


cdef void transform_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil:
    cdef floats taps[9 * RUN_FILTERS]
    cdef int64_t gap = points.point_stride // VECTOR_BYTES, output, i, count, stride, lane
    cdef const float* source
    while inputs.count:
        count, output = 1 if filters.is_reversed else min(inputs.count, <int64_t>RUN_FILTERS), 0
        while output < outputs.count:
            if filters.is_reversed:
                source = filters.data + 9 * inputs.start * filters.outputs
                source += 9 * (outputs.start + output)
                for lane in range(9):
                    prefetch(source + 18 * filters.outputs + LANES * lane)
                into_vectors(taps, source, 9, outputs.count - output, 9)
                apply_twice(FROM_FILTER, taps + 8, -3, -1, point(&points, 0, output), 6 * gap, gap)
            else:
                stride = 9 * filters.inputs
                source = filters.data + (outputs.start + output) * stride + 9 * inputs.start
                into_vectors(taps, source, stride, outputs.count - output, 9 * count)
                for i in range(count):
                    for lane in range(9 * LANES // 16):  # the next run of these outputs
                        prefetch(source + i % LANES * stride + 9 * count + 16 * lane)
                    apply_twice(
                        FROM_FILTER, taps + 9 * i, 3, 1, point(&points, i, output), 6 * gap, gap
                    )
            output += LANES
        inputs = Stretch(inputs.start + count, inputs.count - count)
        points.data += count * points.row_stride


cdef bint restore_filters(
    const Filters* filters, Stretch inputs, Stretch outputs, PointMatrices points
) noexcept nogil:
    cdef floats taps[9 * RUN_FILTERS]
    cdef floats zeros = splat(taps, 0)
    cdef int64_t step = points.point_stride // VECTOR_BYTES, stride = 9 * filters.inputs
    cdef int64_t output, i, count
    cdef floats* found
    while inputs.count:
        count, output = min(inputs.count, <int64_t>RUN_FILTERS), 0
        while output < outputs.count:
            for i in range(count):
                found = taps + 9 * i
                apply_twice(TO_FILTER, point(&points, i, output), 6 * step, step, found, 3, 1)
                zeros = plus(zeros, 0, (found[0] + found[2]) + (found[6] + found[8]))
            out_of_vectors(
                taps, filters.data + (outputs.start + output) * stride + 9 * inputs.start, stride,
                outputs.count - output, 9 * count,
            )
            output += LANES
        inputs = Stretch(inputs.start + count, inputs.count - count)
        points.data += count * points.row_stride
    return is_finite(zeros)
